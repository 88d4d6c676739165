#pragma once

#include <cstddef>

// Throws std::invalid_argument unless `order` is 1 or 2.
void row_norms(float *out, const float *matrix, std::size_t rows, std::size_t columns, double order);
