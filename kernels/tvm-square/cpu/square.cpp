#include "../tvm-ffi-ext/square.h"

void square_into(float *target, const float *source, int64_t count, DLDevice) {
  for (int64_t i = 0; i < count; ++i) {
    target[i] = source[i] * source[i];
  }
}
