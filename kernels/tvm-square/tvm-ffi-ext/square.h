#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>

// Both arrays are on `device`.
void square_into(float *target, const float *source, int64_t count, DLDevice device);
