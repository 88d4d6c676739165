#include "scale.h"

#include <torch/csrc/stable/ops.h>

torch::stable::Tensor scale(const torch::stable::Tensor &input, double factor) {
  STD_TORCH_CHECK(input.scalar_type() == torch::headeronly::ScalarType::Float, "scale takes float32");
  STD_TORCH_CHECK(input.is_contiguous(), "scale takes a contiguous tensor");
  torch::stable::Tensor out = torch::stable::empty_like(input);
  const auto *source = static_cast<const float *>(input.data_ptr());
  auto *target = static_cast<float *>(out.data_ptr());
  const int64_t count = input.numel();
  for (int64_t i = 0; i < count; ++i) {
    target[i] = source[i] * static_cast<float>(factor);
  }
  return out;
}
