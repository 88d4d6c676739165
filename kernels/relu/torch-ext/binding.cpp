#include <torch/library.h>

#include "registration.h"
#include "relu.h"

static void relu(torch::Tensor &out, const torch::Tensor &input) {
  TORCH_CHECK(input.scalar_type() == torch::kFloat && out.scalar_type() == torch::kFloat, "relu takes float32");
  TORCH_CHECK(input.is_contiguous() && out.is_contiguous(), "relu takes contiguous tensors");
  TORCH_CHECK(input.sizes() == out.sizes() && input.device() == out.device(), "out must be like the input");
  relu_into(out, input);
}

// The builder defines one such macro, for the backend that it compiles. Torch calls an AMD GPU a CUDA device.
#if defined(CPU_KERNEL)
constexpr auto device = c10::DispatchKey::CPU;
#elif defined(XPU_KERNEL)
constexpr auto device = c10::DispatchKey::XPU;
#else
constexpr auto device = c10::DispatchKey::CUDA;
#endif

// The `!` tells torch that the op writes to `out`.
TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, library) {
  library.def("relu(Tensor! out, Tensor input) -> ()", torch::dispatch(device, &relu));
}

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
