// Written by kernel-builder. Converts arguments and results as pybind11 and torch do.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "objects.h"

namespace KERNEL_BUILDER_PYBIND11 {

// Python's None, as a default.
struct none {};

namespace detail {

// The state of one attempt to load a call's arguments.
struct Loading {
  // Whether a value may change its type, as an int does for a float.
  bool may_convert = true;
  // What views such as IntArrayRef point to, until the call ends.
  std::vector<std::shared_ptr<void>> kept;

  template <class T>
  const T& keep_for_call(T value) {
    auto copy = std::make_shared<T>(std::move(value));
    kept.push_back(copy);
    return *copy;
  }
};

template <class T>
inline constexpr bool is_never = false;

// Each type has `spelled` for signatures, `from_python`, which gives nothing for a value of another type, and `to_python`.
template <class T, class = void>
struct Converter {
  static_assert(is_never<T>, "pybind11 on Python's stable ABI cannot convert this type");
};

template <class T>
Ref as_python(const T& value) {
  return Converter<std::decay_t<const T>>::to_python(value);
}

template <>
struct Converter<none> {
  static std::string spelled() { return "None"; }
  static Ref to_python(none) { return Ref::shared(Py_None); }
};
template <>
struct Converter<void> : Converter<none> {};
template <>
struct Converter<std::nullopt_t> {
  static Ref to_python(std::nullopt_t) { return Ref::shared(Py_None); }
};
template <>
struct Converter<std::nullptr_t> {
  static Ref to_python(std::nullptr_t) { return Ref::shared(Py_None); }
};

// Numbers.

template <>
struct Converter<bool> {
  static std::string spelled() { return "bool"; }
  static std::optional<bool> from_python(PyObject* object, Loading& loading) {
    if (object == Py_True || object == Py_False) return object == Py_True;
    bool may_ask = loading.may_convert || is_of_type(object, "numpy", "bool") || is_of_type(object, "numpy", "bool_");
    if (!may_ask || !PyObject_HasAttrString(reinterpret_cast<PyObject*>(Py_TYPE(object)), "__bool__")) return {};
    int truth = PyObject_IsTrue(object);
    if (truth >= 0) return truth == 1;
    PyErr_Clear();
    return {};
  }
  static Ref to_python(bool value) { return Ref::shared(value ? Py_True : Py_False); }
};

template <class T>
struct Converter<T, std::enable_if_t<std::is_integral_v<T> && !std::is_same_v<T, bool> && !std::is_same_v<T, char>>> {
  static std::string spelled() { return "int"; }
  static std::optional<T> from_python(PyObject* object, Loading& loading) {
    if (PyFloat_Check(object)) return {};
    // An unsigned type takes `__index__` only as a conversion.
    Ref number = Ref::if_any(std::is_signed_v<T> || PyLong_Check(object) ? PyNumber_Index(object) : nullptr);
    if (!number && loading.may_convert && PyNumber_Check(object)) number = Ref::if_any(PyNumber_Long(object));
    if (!number) return {};
    std::conditional_t<std::is_signed_v<T>, long long, unsigned long long> wide;
    if constexpr (std::is_signed_v<T>) {
      wide = PyLong_AsLongLong(number.pointer());
    } else {
      wide = PyLong_AsUnsignedLongLong(number.pointer());
    }
    if (!PyErr_Occurred() && wide == static_cast<T>(wide)) return static_cast<T>(wide);
    PyErr_Clear();
    return {};
  }
  static Ref to_python(T value) {
    return Ref::checked(std::is_signed_v<T> ? PyLong_FromLongLong(value) : PyLong_FromUnsignedLongLong(value));
  }
};

template <class T>
struct Converter<T, std::enable_if_t<std::is_floating_point_v<T>>> {
  static std::string spelled() { return "float"; }
  static std::optional<T> from_python(PyObject* object, Loading& loading) {
    if (!loading.may_convert && !PyFloat_Check(object)) return {};
    double value = PyFloat_AsDouble(object);
    if (!PyErr_Occurred()) return static_cast<T>(value);
    PyErr_Clear();
    return {};
  }
  static Ref to_python(T value) { return Ref::checked(PyFloat_FromDouble(static_cast<double>(value))); }
};

// Strings.

template <>
struct Converter<std::string> {
  static std::string spelled() { return "str"; }
  static std::optional<std::string> from_python(PyObject* object, Loading&) {
    Ref bytes;
    if (PyUnicode_Check(object)) bytes = Ref::if_any(PyUnicode_AsUTF8String(object));
    if (PyBytes_Check(object) || PyByteArray_Check(object)) bytes = Ref::checked(PyBytes_FromObject(object));
    if (!bytes) return {};
    return bytes_of(bytes.pointer());
  }
  static Ref to_python(std::string_view text) {
    return Ref::checked(PyUnicode_DecodeUTF8(text.data(), text.size(), nullptr));
  }
};

template <>
struct Converter<std::string_view> : Converter<std::string> {
  static std::optional<std::string_view> from_python(PyObject* object, Loading& loading) {
    auto text = Converter<std::string>::from_python(object, loading);
    if (!text) return {};
    return std::string_view(loading.keep_for_call(std::move(*text)));
  }
};

template <>
struct Converter<const char*> : Converter<std::string> {
  static std::optional<const char*> from_python(PyObject* object, Loading& loading) {
    if (object == Py_None && loading.may_convert) return std::optional<const char*>(std::in_place, nullptr);
    auto text = Converter<std::string_view>::from_python(object, loading);
    if (!text) return {};
    return text->data();
  }
  static Ref to_python(const char* text) { return text ? as_python(std::string_view(text)) : Ref::shared(Py_None); }
};

// Containers.

template <class T>
struct Converter<std::optional<T>> {
  static std::string spelled() { return Converter<std::decay_t<T>>::spelled() + " | None"; }
  static std::optional<std::optional<T>> from_python(PyObject* object, Loading& loading) {
    if (object == Py_None) return std::optional<std::optional<T>>(std::in_place);
    auto value = Converter<std::decay_t<T>>::from_python(object, loading);
    if (!value) return {};
    return std::optional<std::optional<T>>(std::in_place, std::move(*value));
  }
  static Ref to_python(const std::optional<T>& value) { return value ? as_python(*value) : Ref::shared(Py_None); }
};

template <class T>
struct Converter<std::vector<T>> {
  static std::string spelled() { return "list[" + Converter<T>::spelled() + "]"; }
  static std::optional<std::vector<T>> from_python(PyObject* object, Loading& loading) {
    if (!holds_items(object, loading)) return {};
    if (PySequence_Check(object) && PySequence_Size(object) < 0) throw PythonFailed();
    Ref items = Ref::checked(PySequence_Tuple(object));
    std::vector<T> values;
    for (Py_ssize_t index = 0; index < PyTuple_Size(items.pointer()); ++index) {
      auto value = Converter<T>::from_python(PyTuple_GetItem(items.pointer(), index), loading);
      if (!value) return {};
      values.push_back(std::move(*value));
    }
    return values;
  }
  template <class Values>
  static Ref to_python(const Values& values) {
    Ref list = Ref::checked(PyList_New(0));
    for (const T& value : values) {
      if (PyList_Append(list.pointer(), as_python(value).pointer()) != 0) throw PythonFailed();
    }
    return list;
  }

 private:
  static bool holds_items(PyObject* object, const Loading& loading) {
    if (PySequence_Check(object)) return !PyUnicode_Check(object) && !PyBytes_Check(object);
    if (!loading.may_convert) return false;
    for (const char* name : {"generator", "dict_keys", "dict_values", "dict_items", "map", "zip"}) {
      if (is_of_type(object, "builtins", name)) return true;
    }
    return PyAnySet_Check(object);
  }
};

template <class T, size_t size>
struct Converter<std::array<T, size>> : Converter<std::vector<T>> {
  static std::optional<std::array<T, size>> from_python(PyObject* object, Loading& loading) {
    auto values = Converter<std::vector<T>>::from_python(object, loading);
    if (!values || values->size() != size) return {};
    std::array<T, size> fixed;
    std::move(values->begin(), values->end(), fixed.begin());
    return fixed;
  }
};

template <class Tuple, class... Items>
struct TupleConverter {
  static std::string spelled() {
    std::string names;
    ((names += (names.empty() ? "" : ", ") + Converter<std::decay_t<Items>>::spelled()), ...);
    return "tuple[" + names + "]";
  }
  static std::optional<Tuple> from_python(PyObject* object, Loading& loading) {
    if (!PySequence_Check(object)) return {};
    if (PySequence_Size(object) < 0) throw PythonFailed();
    Ref items = Ref::checked(PySequence_Tuple(object));
    if (PyTuple_Size(items.pointer()) != sizeof...(Items)) return {};
    return from_items(items.pointer(), loading, std::index_sequence_for<Items...>());
  }
  static Ref to_python(const Tuple& values) {
    auto pack = [](const auto&... each) { return PyTuple_Pack(sizeof...(each), as_python(each).pointer()...); };
    return Ref::checked(std::apply(pack, values));
  }

 private:
  template <size_t... index>
  static std::optional<Tuple> from_items(PyObject* items, Loading& loading, std::index_sequence<index...>) {
    std::tuple<std::optional<std::decay_t<Items>>...> values{
        Converter<std::decay_t<Items>>::from_python(PyTuple_GetItem(items, index), loading)...};
    if (!(std::get<index>(values) && ...)) return {};
    return Tuple(std::move(*std::get<index>(values))...);
  }
};
template <class... Items>
struct Converter<std::tuple<Items...>> : TupleConverter<std::tuple<Items...>, Items...> {};
template <class First, class Second>
struct Converter<std::pair<First, Second>> : TupleConverter<std::pair<First, Second>, First, Second> {};

template <class Map, class Key, class Value>
struct MapConverter {
  static std::string spelled() { return "dict[" + Converter<Key>::spelled() + ", " + Converter<Value>::spelled() + "]"; }
  static std::optional<Map> from_python(PyObject* object, Loading& loading) {
    bool is_mapping = loading.may_convert && PyMapping_Check(object) && PyObject_HasAttrString(object, "items");
    if (!PyDict_Check(object) && !is_mapping) return {};
    Ref items = Ref::checked(PyMapping_Items(object));
    auto pairs = Converter<std::vector<std::pair<Key, Value>>>::from_python(items.pointer(), loading);
    if (!pairs) return {};
    return Map(pairs->begin(), pairs->end());
  }
  static Ref to_python(const Map& values) {
    Ref dict = Ref::checked(PyDict_New());
    for (const auto& [key, value] : values) {
      if (PyDict_SetItem(dict.pointer(), as_python(key).pointer(), as_python(value).pointer())) throw PythonFailed();
    }
    return dict;
  }
};
template <class Key, class Value>
struct Converter<std::map<Key, Value>> : MapConverter<std::map<Key, Value>, Key, Value> {};
template <class Key, class Value>
struct Converter<std::unordered_map<Key, Value>> : MapConverter<std::unordered_map<Key, Value>, Key, Value> {};

// Torch's types. The library that converts them for the real pybind11 is tied to one Python, so we go through Python.

// Looks `name` up once. The interpreter's lock guards `known`; a C++ guard could deadlock with that lock.
inline PyObject* of_torch(PyObject*& known, const char* module, const char* name) {
  if (!known) known = imported(module, name).give_up();
  return known;
}

inline bool is_instance(PyObject* object, PyObject* type) {
  return PyType_IsSubtype(Py_TYPE(object), reinterpret_cast<PyTypeObject*>(type));
}

template <>
struct Converter<at::Tensor> {
  static std::string spelled() { return "torch.Tensor"; }
  static std::optional<at::Tensor> from_python(PyObject* object, Loading&) {
    static PyObject *type = nullptr, *unwrap = nullptr;
    if (!is_instance(object, of_torch(type, "torch", "Tensor"))) return {};
    Ref handle = called_with(of_torch(unwrap, "torch._C", "_tensor_impl_raw_handle"), object);
    auto* tensor = static_cast<c10::TensorImpl*>(PyCapsule_GetPointer(handle.pointer(), nullptr));
    if (!tensor) throw PythonFailed();
    return at::Tensor(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(tensor));
  }
  static Ref to_python(const at::Tensor& tensor) {
    static PyObject* wrap = nullptr;
    if (!tensor.defined()) return Ref::shared(Py_None);
    Ref handle = Ref::checked(PyCapsule_New(tensor.unsafeGetTensorImpl(), nullptr, nullptr));
    return called_with(of_torch(wrap, "torch._C", "_wrap_tensor_impl"), handle.pointer());
  }
};

template <>
struct Converter<c10::IntArrayRef> {
  static std::string spelled() { return "tuple[int, ...]"; }
  static std::optional<c10::IntArrayRef> from_python(PyObject* object, Loading& loading) {
    if (!PyTuple_Check(object) && !PyList_Check(object)) return {};
    Ref items = Ref::checked(PySequence_Tuple(object));
    std::vector<int64_t> values;
    for (Py_ssize_t index = 0; index < PyTuple_Size(items.pointer()); ++index) {
      PyObject* item = PyTuple_GetItem(items.pointer(), index);
      if (auto tensor = Converter<at::Tensor>::from_python(item, loading)) {
        values.push_back(tensor->item().toLong());
      } else if (auto value = PyLong_Check(item) ? Converter<int64_t>::from_python(item, loading) : std::nullopt) {
        values.push_back(*value);
      } else {
        return {};
      }
    }
    return c10::IntArrayRef(loading.keep_for_call(std::move(values)));
  }
  static Ref to_python(c10::IntArrayRef values) {
    return Ref::checked(PySequence_Tuple(Converter<std::vector<int64_t>>::to_python(values).pointer()));
  }
};

template <>
struct Converter<c10::ScalarType> {
  static std::string spelled() { return "torch.dtype"; }
  static std::optional<c10::ScalarType> from_python(PyObject* object, Loading&) {
    static PyObject* type = nullptr;
    if (!is_instance(object, of_torch(type, "torch", "dtype"))) return {};
    std::string name = text_of(Ref::checked(PyObject_Str(object))).substr(std::string_view("torch.").size());
    for (int number = 0; number < static_cast<int>(c10::ScalarType::Undefined); ++number) {
      auto candidate = static_cast<c10::ScalarType>(number);
      if (c10::getDtypeNames(candidate).first == name) return candidate;
    }
    return {};
  }
  static Ref to_python(c10::ScalarType type) {
    return imported("torch", std::string(c10::getDtypeNames(type).first).c_str());
  }
};

template <>
struct Converter<c10::Device> {
  static std::string spelled() { return "torch.device"; }
  static std::optional<c10::Device> from_python(PyObject* object, Loading&) {
    if (!is_instance(object, python_type())) return {};
    return c10::Device(text_of(Ref::checked(PyObject_Str(object))));
  }
  static Ref to_python(c10::Device device) { return called_with(python_type(), as_python(device.str()).pointer()); }

 private:
  static PyObject* python_type() {
    static PyObject* type = nullptr;
    return of_torch(type, "torch", "device");
  }
};

// As an argument only.
template <>
struct Converter<at::Generator> {
  static std::string spelled() { return "torch.Generator"; }
  static std::optional<at::Generator> from_python(PyObject* object, Loading&) {
    static PyObject* type = nullptr;
    if (!is_instance(object, of_torch(type, "torch", "Generator"))) return {};
    auto* generator = static_cast<c10::GeneratorImpl*>(PyLong_AsVoidPtr(attribute_of(object, "_cdata").pointer()));
    return at::Generator(c10::intrusive_ptr<c10::GeneratorImpl>::reclaim_copy(generator));
  }
};

}  // namespace detail
}  // namespace pybind11
