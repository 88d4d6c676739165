// The error checks of `torch-stable-abi-shim`, and its way to reach a function that is newer than the target ABI.
#pragma once

#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/c/shim.h>
#include <torch/csrc/stable/version.h>

#include <cstdint>
#include <stdexcept>
#include <string>

#ifdef _WIN32
#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#include <windows.h>
#else
#include <dlfcn.h>
#endif

// Torch's own constants exist only in the headers of that release and later ones.
#define TORCH_STABLE_ABI_SHIM_VERSION(major, minor) (((0ULL + major) << 56) | ((0ULL + minor) << 48))
#define TORCH_STABLE_ABI_SHIM_TARGETS(major, minor) \
  (TORCH_FEATURE_VERSION >= TORCH_STABLE_ABI_SHIM_VERSION(major, minor))

namespace torch_stable_abi_shim::detail {

// The function `name` of the running torch, if that is at least `since` and has it. Otherwise `fallback`.
template <class Function>
Function *running_or(uint64_t since, const char *name, Function *fallback) {
  if (aoti_torch_abi_version() < since) {
    return fallback;
  }
#ifdef _WIN32
  FARPROC found = nullptr;
  for (const char *library : {"torch_cpu.dll", "torch_cuda.dll"}) {
    const HMODULE loaded = GetModuleHandleA(library);
    if (found == nullptr && loaded != nullptr) {
      found = GetProcAddress(loaded, name);
    }
  }
#else
  void *found = dlsym(RTLD_DEFAULT, name);
#endif
  return found == nullptr ? fallback : reinterpret_cast<Function *>(found);
}

} // namespace torch_stable_abi_shim::detail

// Calls `function` if the running torch has it, and else `fallback`, which must have the same type.
#define TORCH_STABLE_ABI_SHIM_DYNAMIC_VERSION_CALL(since, function, fallback, ...) \
  (::torch_stable_abi_shim::detail::running_or(since, #function, &fallback)(__VA_ARGS__))

#if TORCH_STABLE_ABI_SHIM_TARGETS(2, 13)
#define TORCH_STABLE_ABI_SHIM_DYNAMIC_VERSION_CALL_2_13_0(function, fallback, ...) (function(__VA_ARGS__))
#else
#define TORCH_STABLE_ABI_SHIM_DYNAMIC_VERSION_CALL_2_13_0(function, fallback, ...) \
  TORCH_STABLE_ABI_SHIM_DYNAMIC_VERSION_CALL(TORCH_STABLE_ABI_SHIM_VERSION(2, 13), function, fallback, __VA_ARGS__)
#endif

namespace torch_stable_abi_shim::detail {

inline const char *no_reason() { return nullptr; }

// Throws for a call that has just failed. Since 2.13, torch also says why.
[[noreturn]] inline void fail(const char *call, const char *file, int line) {
  const char *reason =
      TORCH_STABLE_ABI_SHIM_DYNAMIC_VERSION_CALL_2_13_0(torch_exception_get_what_without_backtrace, no_reason);
  const std::string failed = std::string(call) + " API call failed at " + file + ", line " + std::to_string(line);
  throw std::runtime_error(reason == nullptr ? failed : reason + (" (" + failed + ")"));
}

} // namespace torch_stable_abi_shim::detail

// A plain `if`, as torch's own check is, so the semicolon after it may be left out.
#define TORCH_STABLE_ABI_SHIM_TORCH_ERROR_CODE_CHECK(call)            \
  if ((call) != AOTI_TORCH_SUCCESS) {                                 \
    ::torch_stable_abi_shim::detail::fail(#call, __FILE__, __LINE__); \
  }

#if TORCH_STABLE_ABI_SHIM_TARGETS(2, 10)

namespace torch_stable_abi_shim::detail {

// It is handed torch's two functions, since only a CUDA build declares them.
template <class Describe>
void check_cuda(Describe describe, void (*release)(char *), int32_t status, const char *file, const char *function,
                uint32_t line) {
  char *described = nullptr;
  describe(status, file, function, line, true, &described);
  if (described != nullptr) {
    const std::runtime_error error(described);
    release(described);
    throw error;
  }
}

} // namespace torch_stable_abi_shim::detail

// Both need <cuda_runtime.h>.
#define TORCH_STABLE_ABI_SHIM_CUDA_CHECK(call)                                                          \
  ::torch_stable_abi_shim::detail::check_cuda(torch_c10_cuda_check_msg, torch_c10_cuda_free_error_msg, \
                                              static_cast<int32_t>(call), __FILE__, __func__, __LINE__)
#define TORCH_STABLE_ABI_SHIM_CUDA_KERNEL_LAUNCH_CHECK() TORCH_STABLE_ABI_SHIM_CUDA_CHECK(cudaGetLastError())

#endif
