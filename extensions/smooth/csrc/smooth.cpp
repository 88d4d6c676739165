#include "smooth.h"

#include <torch/extension.h>

void step_on_gpu(const float* x, float* out, int64_t size, float width, int device);

torch::Tensor smooth_step(const torch::Tensor& input, float width) {
  TORCH_CHECK_VALUE(width > 0, "the width must be positive");
  auto x = input.contiguous();
  auto out = at::empty_like(x);
#ifdef WITH_CUDA
  if (x.is_cuda()) {
    step_on_gpu(x.data_ptr<float>(), out.data_ptr<float>(), x.numel(), width, x.get_device());
    return out;
  }
#endif
  TORCH_CHECK(x.is_cpu(), "this build is for the CPU");
  const float* values = x.data_ptr<float>();
  std::transform(values, values + x.numel(), out.data_ptr<float>(), [&](float it) { return smoothstep(it, width); });
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("step", &smooth_step, py::arg("x"), py::arg("width") = 1.0); }
