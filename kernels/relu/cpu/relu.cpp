#include "../torch-ext/relu.h"

void relu_into(torch::Tensor &out, const torch::Tensor &input) {
  const float *source = input.const_data_ptr<float>();
  float *target = out.data_ptr<float>();
  const int64_t count = input.numel();
  for (int64_t i = 0; i < count; ++i) {
    // In this order a NaN stays a NaN.
    target[i] = source[i] < 0.0f ? 0.0f : source[i];
  }
}
