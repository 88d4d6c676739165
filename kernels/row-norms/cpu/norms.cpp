#include "norms.h"

#include <cmath>
#include <concepts>
#include <format>
#include <span>
#include <stdexcept>

template <std::floating_point T>
static T norm(std::span<const T> row, bool squared) {
  double sum = 0;
  for (const double value : row) {
    sum += squared ? value * value : std::abs(value);
  }
  return static_cast<T>(squared ? std::sqrt(sum) : sum);
}

void row_norms(float *out, const float *matrix, std::size_t rows, std::size_t columns, double order) {
  if (order != 1 && order != 2) {
    throw std::invalid_argument(std::format("the order is {}, not 1 or 2", order));
  }
#pragma omp parallel for
  for (std::size_t row = 0; row < rows; ++row) {
    out[row] = norm(std::span(matrix + row * columns, columns), order == 2);
  }
}
