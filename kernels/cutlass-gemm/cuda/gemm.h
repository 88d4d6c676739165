#pragma once

#include <cuda_runtime.h>

// out = left * right, all row-major. Returns null, or what went wrong.
const char *gemm(float *out, const float *left, const float *right, int rows, int columns, int depth,
                 cudaStream_t stream);
