#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>

#include "../torch-ext/relu.h"

namespace {

constexpr int kThreads = 256;

__global__ void rectify(float *target, const float *source, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i < count) {
    target[i] = source[i] < 0.0f ? 0.0f : source[i];
  }
}

}  // namespace

void relu_into(torch::Tensor &out, const torch::Tensor &input) {
  const int64_t count = input.numel();
  if (count == 0) {
    return;
  }
  const c10::cuda::CUDAGuard guard(input.device());
  const auto blocks = static_cast<unsigned>((count + kThreads - 1) / kThreads);
  rectify<<<blocks, kThreads, 0, at::cuda::getCurrentCUDAStream()>>>(out.data_ptr<float>(),
                                                                     input.const_data_ptr<float>(), count);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}
