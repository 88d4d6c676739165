#include <tvm/ffi/error.h>
#include <tvm/ffi/extra/c_env_api.h>

#include "../tvm-ffi-ext/square.h"

namespace {

constexpr int kThreads = 256;

__global__ void square(float *target, const float *source, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i < count) {
    target[i] = source[i] * source[i];
  }
}

}  // namespace

void square_into(float *target, const float *source, int64_t count, DLDevice device) {
  if (count == 0) {
    return;
  }
  const auto stream = static_cast<cudaStream_t>(TVMFFIEnvGetStream(device.device_type, device.device_id));
  square<<<static_cast<unsigned>((count + kThreads - 1) / kThreads), kThreads, 0, stream>>>(target, source, count);
  if (const cudaError_t status = cudaGetLastError(); status != cudaSuccess) {
    TVM_FFI_THROW(RuntimeError) << cudaGetErrorString(status);
  }
}
