#pragma once

#include <torch/csrc/stable/tensor.h>

torch::stable::Tensor scale(const torch::stable::Tensor &input, double factor);
