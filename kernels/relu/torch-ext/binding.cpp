#include <torch/library.h>

#include "registration.h"
#include "relu.h"

static void relu(torch::Tensor &out, const torch::Tensor &input) {
  TORCH_CHECK(input.scalar_type() == torch::kFloat && out.scalar_type() == torch::kFloat, "relu takes float32");
  TORCH_CHECK(input.is_contiguous() && out.is_contiguous(), "relu takes contiguous tensors");
  TORCH_CHECK(input.sizes() == out.sizes() && input.device() == out.device(), "out must be like the input");
  relu_into(out, input);
}

TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) {
  ops.def("relu(Tensor! out, Tensor input) -> ()");
#if defined(CPU_KERNEL)
  ops.impl("relu", torch::kCPU, &relu);
#elif defined(CUDA_KERNEL) || defined(ROCM_KERNEL)
  ops.impl("relu", torch::kCUDA, &relu);
#elif defined(XPU_KERNEL)
  ops.impl("relu", torch::kXPU, &relu);
#endif
}

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
