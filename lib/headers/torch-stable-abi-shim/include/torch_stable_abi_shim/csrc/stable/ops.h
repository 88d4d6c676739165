// Torch's stable operators, whichever release's headers a kernel is compiled with.
//
// Each function means what its namesake in `torch::stable` does. Most are one call to torch's dispatcher, which is far
// older than their wrappers, so a function is here whenever the target ABI can run it.
#pragma once

#include <torch/csrc/inductor/aoti_torch/generated/c_shim_aten.h>
#include <torch/csrc/stable/stableivalue_conversions.h>
#include <torch/headeronly/core/ScalarType.h>
#include <torch/headeronly/util/HeaderOnlyArrayRef.h>
#include <torch_stable_abi_shim/csrc/stable/macros.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

namespace torch_stable_abi_shim {

using DeleterFnPtr = void (*)(void *);

namespace detail {

// Short names for this file. They are kept here, so that `using namespace torch_stable_abi_shim` brings none along.
using Tensor = torch::stable::Tensor;
using Ints = torch::headeronly::IntHeaderOnlyArrayRef;
using Dtype = torch::headeronly::ScalarType;

// Runs an operator. `stack` has every argument of its schema, and gets its results.
inline void run(const char *name, const char *overload, StableIValue *stack) {
#if TORCH_STABLE_ABI_SHIM_TARGETS(2, 10)
  const AOTITorchError status = torch_call_dispatcher(name, overload, stack, TORCH_ABI_VERSION);
#else
  const AOTITorchError status = aoti_torch_call_dispatcher(name, overload, stack);
#endif
  if (status != AOTI_TORCH_SUCCESS) {
    fail(name, __FILE__, __LINE__);
  }
}

// An operator with one result.
template <class Result = Tensor, class... Arguments>
Result call(const char *name, const char *overload, const Arguments &...arguments) {
  StableIValue stack[] = {torch::stable::detail::from(arguments)...};
  run(name, overload, stack);
  return torch::stable::detail::to<Result>(stack[0]);
}

// An operator with two tensors as its results.
template <class... Arguments>
std::tuple<Tensor, Tensor> call_for_two(const char *name, const char *overload, const Arguments &...arguments) {
  StableIValue stack[] = {torch::stable::detail::from(arguments)...};
  run(name, overload, stack);
  return {torch::stable::detail::to<Tensor>(stack[0]), torch::stable::detail::to<Tensor>(stack[1])};
}

// The dispatcher takes no `Scalar`, and before 2.10 no list. Such operators have C functions, which end in their result.
template <class Function, class... Arguments>
Tensor make(const char *name, Function function, Arguments... arguments) {
  AtenTensorHandle result = nullptr;
  if (function(arguments..., &result) != AOTI_TORCH_SUCCESS) {
    fail(name, __FILE__, __LINE__);
  }
  return Tensor(result);
}

// The number by which the C functions know a dtype, a layout or a kind of device.
template <class Enum>
int32_t code(Enum value) {
  return torch::stable::detail::to<int32_t>(torch::stable::detail::from(value));
}

// An optional argument of a C function, which is null when it is absent.
class OptionalCode {
public:
  template <class Value>
  explicit OptionalCode(const std::optional<Value> &value) : is_present(value.has_value()) {
    if (is_present) {
      number = code(*value);
    }
  }

  int32_t *pointer() { return is_present ? &number : nullptr; }

private:
  bool is_present;
  int32_t number = 0;
};

inline int64_t length(Ints list) { return static_cast<int64_t>(list.size()); }

} // namespace detail

inline detail::Tensor empty_like(const detail::Tensor &self) {
  const auto none = std::nullopt;
  return detail::call("aten::empty_like", "", self, none, none, none, none, none);
}

inline detail::Tensor clone(const detail::Tensor &self) { return detail::call("aten::clone", "", self, std::nullopt); }

inline detail::Tensor zero_(detail::Tensor &self) { return detail::call("aten::zero_", "", self); }

inline detail::Tensor fill_(const detail::Tensor &self, double value) {
  TORCH_STABLE_ABI_SHIM_TORCH_ERROR_CODE_CHECK(aoti_torch_aten_fill__Scalar(self.get(), value));
  return self;
}

inline detail::Tensor copy_(detail::Tensor &self, const detail::Tensor &source,
                            std::optional<bool> non_blocking = std::nullopt) {
  return detail::call("aten::copy_", "", self, source, non_blocking.value_or(false));
}

inline detail::Tensor transpose(const detail::Tensor &self, int64_t dim0, int64_t dim1) {
  return detail::call("aten::transpose", "int", self, dim0, dim1);
}

inline detail::Tensor flatten(const detail::Tensor &self, int64_t start_dim = 0, int64_t end_dim = -1) {
  return detail::call("aten::flatten", "using_ints", self, start_dim, end_dim);
}

inline detail::Tensor squeeze(const detail::Tensor &self, int64_t dim) {
  return detail::call("aten::squeeze", "dim", self, dim);
}

inline detail::Tensor unsqueeze(const detail::Tensor &self, int64_t dim) {
  return detail::call("aten::unsqueeze", "", self, dim);
}

inline detail::Tensor select(const detail::Tensor &self, int64_t dim, int64_t index) {
  return detail::call("aten::select", "int", self, dim, index);
}

inline detail::Tensor narrow(detail::Tensor &self, int64_t dim, int64_t start, int64_t length) {
  return detail::make("aten::narrow", aoti_torch_aten_narrow, self.get(), dim, start, length);
}

inline detail::Tensor pad(const detail::Tensor &self, detail::Ints widths, const std::string &mode = "constant",
                          double value = 0.0) {
  return detail::make("aten::pad", aoti_torch_aten_pad, self.get(), widths.data(), detail::length(widths), mode.c_str(),
                      &value);
}

inline detail::Tensor amax(const detail::Tensor &self, detail::Ints dims, bool keepdim = false) {
  return detail::make("aten::amax", aoti_torch_aten_amax, self.get(), dims.data(), detail::length(dims), keepdim);
}

inline detail::Tensor amax(const detail::Tensor &self, int64_t dim, bool keepdim = false) {
  return torch_stable_abi_shim::amax(self, detail::Ints(&dim, 1), keepdim);
}

inline detail::Tensor matmul(const detail::Tensor &self, const detail::Tensor &other) {
  return detail::call("aten::matmul", "", self, other);
}

#if !TORCH_STABLE_ABI_SHIM_TARGETS(2, 10)

namespace detail {

// What is absent is taken from `self`.
template <class Function>
Tensor make_like(const char *name, Function function, const Tensor &self, Ints size, std::optional<Dtype> dtype) {
  return make(name, function, self.get(), size.data(), length(size), OptionalCode(dtype).pointer(), nullptr, nullptr, 0,
              nullptr);
}

} // namespace detail

inline detail::Tensor new_empty(const detail::Tensor &self, detail::Ints size,
                                std::optional<detail::Dtype> dtype = std::nullopt) {
  return detail::make_like("aten::new_empty", aoti_torch_aten_new_empty, self, size, dtype);
}

inline detail::Tensor new_zeros(const detail::Tensor &self, detail::Ints size,
                                std::optional<detail::Dtype> dtype = std::nullopt) {
  return detail::make_like("aten::new_zeros", aoti_torch_aten_new_zeros, self, size, dtype);
}

#else

namespace detail {

using Device = torch::stable::Device;
using Layout = torch::headeronly::Layout;
using MemoryFormat = torch::headeronly::MemoryFormat;

} // namespace detail

// Threads.

template <class Body>
void parallel_for(int64_t begin, int64_t end, int64_t grain_size, const Body &body) {
  const Body *pointer = &body;
  const auto run_range = [](int64_t first, int64_t last, void *context) {
    (**static_cast<const Body **>(context))(first, last);
  };
  TORCH_STABLE_ABI_SHIM_TORCH_ERROR_CODE_CHECK(torch_parallel_for(begin, end, grain_size, run_range, &pointer));
}

inline uint32_t get_num_threads() {
  uint32_t count = 0;
  TORCH_STABLE_ABI_SHIM_TORCH_ERROR_CODE_CHECK(torch_get_num_threads(&count));
  return count;
}

// New tensors.

inline detail::Tensor empty(detail::Ints size, std::optional<detail::Dtype> dtype = std::nullopt,
                            std::optional<detail::Layout> layout = std::nullopt,
                            std::optional<detail::Device> device = std::nullopt,
                            std::optional<bool> pin_memory = std::nullopt,
                            std::optional<detail::MemoryFormat> memory_format = std::nullopt) {
  return detail::call("aten::empty", "memory_format", size, dtype, layout, device, pin_memory, memory_format);
}

inline detail::Tensor new_empty(const detail::Tensor &self, detail::Ints size,
                                std::optional<detail::Dtype> dtype = std::nullopt,
                                std::optional<detail::Layout> layout = std::nullopt,
                                std::optional<detail::Device> device = std::nullopt,
                                std::optional<bool> pin_memory = std::nullopt) {
  return detail::call("aten::new_empty", "", self, size, dtype, layout, device, pin_memory);
}

inline detail::Tensor new_zeros(const detail::Tensor &self, detail::Ints size,
                                std::optional<detail::Dtype> dtype = std::nullopt,
                                std::optional<detail::Layout> layout = std::nullopt,
                                std::optional<detail::Device> device = std::nullopt,
                                std::optional<bool> pin_memory = std::nullopt) {
  return detail::call("aten::new_zeros", "", self, size, dtype, layout, device, pin_memory);
}

inline detail::Tensor full(detail::Ints size, double value, std::optional<detail::Dtype> dtype = std::nullopt,
                           std::optional<detail::Layout> layout = std::nullopt,
                           std::optional<detail::Device> device = std::nullopt,
                           std::optional<bool> pin_memory = std::nullopt) {
  using detail::OptionalCode;
  OptionalCode device_type(device ? std::make_optional(device->type()) : std::nullopt);
  return detail::make("aten::full", aoti_torch_aten_full, size.data(), detail::length(size), value,
                      OptionalCode(dtype).pointer(), OptionalCode(layout).pointer(), device_type.pointer(),
                      device ? device->index() : 0, OptionalCode(pin_memory).pointer());
}

inline detail::Tensor from_file(const std::string &filename, std::optional<bool> shared = std::nullopt,
                                std::optional<int64_t> size = 0, std::optional<detail::Dtype> dtype = std::nullopt,
                                std::optional<detail::Layout> layout = std::nullopt,
                                std::optional<detail::Device> device = std::nullopt,
                                std::optional<bool> pin_memory = std::nullopt) {
  return detail::call("aten::from_file", "", filename, shared, size, dtype, layout, device, pin_memory);
}

// `data` must outlive the tensor.
inline detail::Tensor from_blob(void *data, detail::Ints sizes, detail::Ints strides, detail::Device device,
                                detail::Dtype dtype, int64_t storage_offset = 0,
                                detail::Layout layout = detail::Layout::Strided) {
  AtenTensorHandle result = nullptr;
  TORCH_STABLE_ABI_SHIM_TORCH_ERROR_CODE_CHECK(aoti_torch_create_tensor_from_blob_v2(
      data, detail::length(sizes), sizes.data(), strides.data(), storage_offset, detail::code(dtype),
      detail::code(device.type()), device.index(), &result, detail::code(layout), nullptr, 0));
  return detail::Tensor(result);
}

#if TORCH_STABLE_ABI_SHIM_TARGETS(2, 11)
// `deleter` is called with `data` when the last tensor that uses it has gone.
template <class Deleter, class = std::enable_if_t<std::is_invocable_v<Deleter, void *>>>
detail::Tensor from_blob(void *data, detail::Ints sizes, detail::Ints strides, detail::Device device,
                         detail::Dtype dtype, Deleter deleter, int64_t storage_offset = 0,
                         detail::Layout layout = detail::Layout::Strided) {
  const auto release = [](void *blob, void *context) {
    const std::unique_ptr<Deleter> owned(static_cast<Deleter *>(context));
    (*owned)(blob);
  };
  AtenTensorHandle result = nullptr;
  // Torch owns the copy from here on: a call that fails may already have released it.
  TORCH_STABLE_ABI_SHIM_TORCH_ERROR_CODE_CHECK(torch_from_blob(
      data, detail::length(sizes), sizes.data(), strides.data(), storage_offset, detail::code(dtype),
      detail::code(device.type()), device.index(), &result, detail::code(layout), nullptr, 0, release,
      new Deleter(std::move(deleter))));
  return detail::Tensor(result);
}
#endif

// Shapes, types and places.

inline detail::Tensor reshape(const detail::Tensor &self, detail::Ints shape) {
  return detail::call("aten::reshape", "", self, shape);
}

inline detail::Tensor view(const detail::Tensor &self, detail::Ints size) {
  return detail::call("aten::view", "", self, size);
}

inline detail::Tensor view(const detail::Tensor &self, detail::Dtype dtype) {
  return detail::call("aten::view", "dtype", self, dtype);
}

inline detail::Tensor permute(const detail::Tensor &self, detail::Ints dims) {
  return detail::call("aten::permute", "", self, dims);
}

inline detail::Tensor flip(const detail::Tensor &self, detail::Ints dims) {
  return detail::call("aten::flip", "", self, dims);
}

inline detail::Tensor contiguous(const detail::Tensor &self,
                                 detail::MemoryFormat memory_format = detail::MemoryFormat::Contiguous) {
  return detail::call("aten::contiguous", "", self, memory_format);
}

inline detail::Tensor to(const detail::Tensor &self, std::optional<detail::Dtype> dtype = std::nullopt,
                         std::optional<detail::Layout> layout = std::nullopt,
                         std::optional<detail::Device> device = std::nullopt,
                         std::optional<bool> pin_memory = std::nullopt, bool non_blocking = false, bool copy = false,
                         std::optional<detail::MemoryFormat> memory_format = std::nullopt) {
  return detail::call("aten::to", "dtype_layout", self, dtype, layout, device, pin_memory, non_blocking, copy,
                      memory_format);
}

inline detail::Tensor to(const detail::Tensor &self, detail::Device device, bool non_blocking = false,
                         bool copy = false) {
  return torch_stable_abi_shim::to(self, std::nullopt, std::nullopt, device, std::nullopt, non_blocking, copy);
}

inline bool is_pinned(const detail::Tensor &self) {
  return detail::call<bool>("aten::is_pinned", "", self, std::nullopt);
}

// Selecting and sorting.

inline detail::Tensor index_select(const detail::Tensor &self, int64_t dim, const detail::Tensor &index) {
  return detail::call("aten::index_select", "", self, dim, index);
}

inline detail::Tensor masked_select(const detail::Tensor &self, const detail::Tensor &mask) {
  return detail::call("aten::masked_select", "", self, mask);
}

inline std::tuple<detail::Tensor, detail::Tensor> sort(const detail::Tensor &self, int64_t dim = -1,
                                                       bool descending = false) {
  return detail::call_for_two("aten::sort", "", self, dim, descending);
}

inline std::tuple<detail::Tensor, detail::Tensor> sort(const detail::Tensor &self, std::optional<bool> stable,
                                                       int64_t dim = -1, bool descending = false) {
  return detail::call_for_two("aten::sort", "stable", self, stable, dim, descending);
}

// Arithmetic. A function that ends in `_out` takes its output first, and its operator takes it last.

#if TORCH_STABLE_ABI_SHIM_TARGETS(2, 16)
inline detail::Tensor add(const detail::Tensor &self, const detail::Tensor &other, double alpha = 1.0) {
  return detail::make("aten::add", aoti_torch_aten_add_Tensor, self.get(), other.get(), alpha);
}
#endif

inline detail::Tensor subtract(const detail::Tensor &self, const detail::Tensor &other, double alpha = 1.0) {
  return detail::make("aten::subtract", aoti_torch_aten_subtract_Tensor, self.get(), other.get(), alpha);
}

inline detail::Tensor floor_divide(const detail::Tensor &self, const detail::Tensor &other) {
  return detail::call("aten::floor_divide", "", self, other);
}

inline detail::Tensor bitwise_and(const detail::Tensor &self, const detail::Tensor &other) {
  return detail::call("aten::bitwise_and", "Tensor", self, other);
}

inline detail::Tensor bitwise_or(const detail::Tensor &self, const detail::Tensor &other) {
  return detail::call("aten::bitwise_or", "Tensor", self, other);
}

inline detail::Tensor bitwise_left_shift(const detail::Tensor &self, const detail::Tensor &other) {
  return detail::call("aten::bitwise_left_shift", "Tensor", self, other);
}

inline detail::Tensor bitwise_right_shift(const detail::Tensor &self, const detail::Tensor &other) {
  return detail::call("aten::bitwise_right_shift", "Tensor", self, other);
}

inline detail::Tensor sum(const detail::Tensor &self, std::optional<detail::Ints> dims = std::nullopt,
                          bool keepdim = false, std::optional<detail::Dtype> dtype = std::nullopt) {
  return detail::call("aten::sum", "dim_IntList", self, dims, keepdim, dtype);
}

inline detail::Tensor &sum_out(detail::Tensor &out, const detail::Tensor &self,
                               std::optional<detail::Ints> dims = std::nullopt, bool keepdim = false,
                               std::optional<detail::Dtype> dtype = std::nullopt) {
  detail::call("aten::sum", "IntList_out", self, dims, keepdim, dtype, out);
  return out;
}

inline detail::Tensor &mm_out(detail::Tensor &out, const detail::Tensor &self, const detail::Tensor &other) {
  detail::call("aten::mm", "out", self, other, out);
  return out;
}

inline detail::Tensor &mm_out(detail::Tensor &out, const detail::Tensor &self, const detail::Tensor &other,
                              detail::Dtype out_dtype) {
  detail::call("aten::mm", "dtype_out", self, other, out_dtype, out);
  return out;
}

inline detail::Tensor &bmm_out(detail::Tensor &out, const detail::Tensor &self, const detail::Tensor &other) {
  detail::call("aten::bmm", "out", self, other, out);
  return out;
}

inline detail::Tensor &bmm_out(detail::Tensor &out, const detail::Tensor &self, const detail::Tensor &other,
                               detail::Dtype out_dtype) {
  detail::call("aten::bmm", "dtype_out", self, other, out_dtype, out);
  return out;
}

#endif

} // namespace torch_stable_abi_shim
