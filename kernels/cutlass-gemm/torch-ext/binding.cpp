#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/all.h>
#include <torch/library.h>

#include "../cuda/gemm.h"
#include "registration.h"

static torch::Tensor matmul(const torch::Tensor &left, const torch::Tensor &right) {
  TORCH_CHECK(left.dim() == 2 && right.dim() == 2 && left.size(1) == right.size(0), "the shapes do not match");
  TORCH_CHECK(left.is_contiguous() && right.is_contiguous(), "matmul takes contiguous matrices");
  TORCH_CHECK(left.device() == right.device(), "the matrices are on different devices");
  const c10::cuda::CUDAGuard guard(left.device());
  torch::Tensor out = torch::empty({left.size(0), right.size(1)}, left.options());
  const char *failure = gemm(out.data_ptr<float>(), left.const_data_ptr<float>(), right.const_data_ptr<float>(),
                             left.size(0), right.size(1), left.size(1), c10::cuda::getCurrentCUDAStream());
  TORCH_CHECK(failure == nullptr, "CUTLASS: ", failure);
  return out;
}

TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) {
  ops.def("matmul(Tensor left, Tensor right) -> Tensor");
  ops.impl("matmul", torch::kCUDA, &::matmul);
}

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
