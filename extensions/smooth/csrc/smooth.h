#pragma once

#include <c10/macros/Macros.h>

// 0 below 0, 1 above `width`, and a smooth curve between them.
C10_HOST_DEVICE inline float smoothstep(float x, float width) {
  float t = x < 0 ? 0 : x > width ? 1 : x / width;
  return t * t * (3 - 2 * t);
}
