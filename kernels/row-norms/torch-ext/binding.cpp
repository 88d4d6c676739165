#include <torch/all.h>
#include <torch/library.h>

#include "../cpu/norms.h"
#include "registration.h"

static torch::Tensor norms(const torch::Tensor &matrix, double order) {
  TORCH_CHECK(matrix.dim() == 2 && matrix.scalar_type() == torch::kFloat, "row_norms takes a float32 matrix");
  const torch::Tensor packed = matrix.contiguous();
  torch::Tensor out = torch::empty({packed.size(0)}, packed.options());
  row_norms(out.data_ptr<float>(), packed.const_data_ptr<float>(), packed.size(0), packed.size(1), order);
  return out;
}

TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) {
  ops.def("row_norms(Tensor matrix, float order) -> Tensor");
  ops.impl("row_norms", torch::kCPU, &norms);
}

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
