// No torch header is included here, so one object serves every torch release.
#include <cutlass/gemm/device/gemm.h>

#include "gemm.h"

const char *gemm(float *out, const float *left, const float *right, int rows, int columns, int depth,
                 cudaStream_t stream) {
  using Rows = cutlass::layout::RowMajor;
  using Gemm = cutlass::gemm::device::Gemm<float, Rows, float, Rows, float, Rows>;
  const Gemm::Arguments arguments({rows, columns, depth}, {left, depth}, {right, columns}, {out, columns},
                                  {out, columns}, {1.0f, 0.0f});
  const cutlass::Status status = Gemm()(arguments, nullptr, stream);
  return status == cutlass::Status::kSuccess ? nullptr : cutlass::cutlassGetStatusString(status);
}
