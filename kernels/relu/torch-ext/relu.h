#pragma once

#include <torch/all.h>

// Both tensors are contiguous float32, on one device and of one size.
void relu_into(torch::Tensor &out, const torch::Tensor &input);
