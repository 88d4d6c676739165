#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/dtype.h>
#include <tvm/ffi/function.h>

#include "square.h"

#if defined(CUDA_KERNEL)
constexpr DLDeviceType kDevice = kDLCUDA;
#elif defined(ROCM_KERNEL)
constexpr DLDeviceType kDevice = kDLROCM;
#else
constexpr DLDeviceType kDevice = kDLCPU;
#endif

static bool is_usable(const tvm::ffi::TensorView &tensor) {
  return tensor.dtype() == DLDataType{kDLFloat, 32, 1} && tensor.IsContiguous() &&
         tensor.device().device_type == kDevice;
}

static void square(tvm::ffi::TensorView out, tvm::ffi::TensorView input) {
  if (!is_usable(out) || !is_usable(input) || out.numel() != input.numel()) {
    TVM_FFI_THROW(ValueError) << "square takes contiguous float32 tensors of one size, on this build's device";
  }
  square_into(static_cast<float *>(out.data_ptr()), static_cast<const float *>(input.data_ptr()), input.numel(),
              input.device());
}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(square, square);
