#include <c10/xpu/XPUStream.h>

#include <sycl/sycl.hpp>

#include "../torch-ext/relu.h"

void relu_into(torch::Tensor &out, const torch::Tensor &input) {
  const auto count = static_cast<size_t>(input.numel());
  float *target = out.data_ptr<float>();
  const float *source = input.const_data_ptr<float>();
  sycl::queue &queue = c10::xpu::getCurrentXPUStream(input.device().index()).queue();
  queue.parallel_for(sycl::range<1>(count), [=](sycl::id<1> i) { target[i] = source[i] < 0.0f ? 0.0f : source[i]; });
}
