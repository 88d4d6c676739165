// Written by kernel-builder. Python objects, the interpreter's lock and exceptions, on Python's stable ABI.
#pragma once

#include <Python.h>
#include <c10/util/Exception.h>
#include <torch/version.h>

#include <cstdlib>
#include <new>
#include <stdexcept>
#include <string>
#include <utility>

// Hidden, since torch's own libraries have the real pybind11 under the same names.
#ifdef _MSC_VER
#define KERNEL_BUILDER_PYBIND11 pybind11
#else
#define KERNEL_BUILDER_PYBIND11 pybind11 __attribute__((visibility("hidden")))
#endif

namespace KERNEL_BUILDER_PYBIND11 {
namespace detail {

// Thrown when a call to Python has failed, and has set Python's error.
struct PythonFailed {};

// A counted reference, or null.
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) : object_(other.object_) { Py_IncRef(object_); }
  Ref(Ref&& other) noexcept : object_(other.give_up()) {}
  Ref& operator=(Ref other) {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() { Py_DecRef(object_); }

  // These take what a function of Python's returns. `checked` throws for null, and `if_any` drops the error.
  static Ref checked(PyObject* object) {
    if (!object) throw PythonFailed();
    return Ref(object);
  }
  static Ref if_any(PyObject* object) {
    if (!object) PyErr_Clear();
    return Ref(object);
  }
  static Ref shared(PyObject* object) {
    Py_IncRef(object);
    return Ref(object);
  }

  PyObject* pointer() const { return object_; }
  PyObject* give_up() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  explicit Ref(PyObject* object) : object_(object) {}
  PyObject* object_ = nullptr;
};

inline Ref attribute_of(PyObject* object, const char* name) { return Ref::checked(PyObject_GetAttrString(object, name)); }

inline void set_attribute(PyObject* object, const char* name, const Ref& value) {
  if (PyObject_SetAttrString(object, name, value.pointer()) != 0) throw PythonFailed();
}

inline Ref imported(const char* module, const char* name) {
  return attribute_of(Ref::checked(PyImport_ImportModule(module)).pointer(), name);
}

inline Ref called_with(PyObject* function, PyObject* argument) {
  return Ref::checked(PyObject_CallFunctionObjArgs(function, argument, nullptr));
}

inline std::string bytes_of(PyObject* bytes) {
  return {PyBytes_AsString(bytes), static_cast<size_t>(PyBytes_Size(bytes))};
}

inline std::string text_of(const Ref& text) {
  return bytes_of(Ref::checked(PyUnicode_AsEncodedString(text.pointer(), "utf-8", "backslashreplace")).pointer());
}

// Whether the object's type is one of those that are in C and have this name.
inline bool is_of_type(PyObject* object, const char* module, const char* name) {
  auto* type = reinterpret_cast<PyObject*>(Py_TYPE(object));
  return text_of(attribute_of(type, "__name__")) == name && text_of(attribute_of(type, "__module__")) == module;
}

// The base of the exceptions that name their Python type.
class BuiltinError : public std::runtime_error {
 public:
  BuiltinError(PyObject* type, const std::string& message) : std::runtime_error(message), python_type(type) {}
  PyObject* python_type;
};

inline void raise_error(PyObject* type, const char* message) {
  std::string text = message;
  PyErr_SetObject(type, Ref::checked(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace")).pointer());
}

template <class Error>
bool is_error(const c10::Error& error) {
  return dynamic_cast<const Error*>(&error) != nullptr;
}

inline Ref python_type_of(const c10::Error& error) {
  if (is_error<c10::IndexError>(error)) return Ref::shared(PyExc_IndexError);
  if (is_error<c10::ValueError>(error)) return Ref::shared(PyExc_ValueError);
  if (is_error<c10::TypeError>(error)) return Ref::shared(PyExc_TypeError);
  if (is_error<c10::NotImplementedError>(error)) return Ref::shared(PyExc_NotImplementedError);
  if (is_error<c10::SyntaxError>(error)) return Ref::shared(PyExc_SyntaxError);
  if (is_error<c10::LinAlgError>(error)) return imported("torch.linalg", "LinAlgError");
  if (is_error<c10::OutOfMemoryError>(error)) return imported("torch", "OutOfMemoryError");
  if (is_error<c10::DistBackendError>(error)) return imported("torch.distributed", "DistBackendError");
  if (is_error<c10::DistNetworkError>(error)) return imported("torch.distributed", "DistNetworkError");
  if (is_error<c10::DistStoreError>(error)) return imported("torch.distributed", "DistStoreError");
  if (is_error<c10::DistError>(error)) return imported("torch.distributed", "DistError");
#ifdef TORCH_CHECK_BUFFER
  if (is_error<c10::BufferError>(error)) return Ref::shared(PyExc_BufferError);
#endif
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 8
  if (is_error<c10::AcceleratorError>(error)) return imported("torch", "AcceleratorError");
#endif
  return Ref::shared(PyExc_RuntimeError);
}

inline PyObject* python_type_of(const std::exception& error) {
  if (auto* builtin = dynamic_cast<const BuiltinError*>(&error)) return builtin->python_type;
  if (dynamic_cast<const std::bad_alloc*>(&error)) return PyExc_MemoryError;
  if (dynamic_cast<const std::out_of_range*>(&error)) return PyExc_IndexError;
  if (dynamic_cast<const std::overflow_error*>(&error)) return PyExc_OverflowError;
  bool is_about_value = dynamic_cast<const std::domain_error*>(&error) ||
                        dynamic_cast<const std::invalid_argument*>(&error) ||
                        dynamic_cast<const std::length_error*>(&error) || dynamic_cast<const std::range_error*>(&error);
  return is_about_value ? PyExc_ValueError : PyExc_RuntimeError;
}

// Sets Python's error from the C++ exception that is being handled.
inline void raise_current() {
  try {
    try {
      throw;
    } catch (const c10::Error& error) {
      const char* wanted = std::getenv("TORCH_SHOW_CPP_STACKTRACES");
      bool has_trace = wanted && std::string(wanted) == "1";
      raise_error(python_type_of(error).pointer(), has_trace ? error.what() : error.what_without_backtrace());
    } catch (const std::exception& error) {
      // If torch has called back into Python and that has failed, the error is set already.
      if (!PyErr_Occurred()) raise_error(python_type_of(error), error.what());
    }
  } catch (const PythonFailed&) {
  } catch (...) {
    PyErr_SetString(PyExc_RuntimeError, "Caught an unknown exception!");
  }
}

}  // namespace detail

#define KERNEL_BUILDER_EXCEPTION(NAME, TYPE)                                                  \
  struct NAME : detail::BuiltinError {                                                        \
    explicit NAME(const std::string& message = "") : detail::BuiltinError(TYPE, message) {} \
  };
KERNEL_BUILDER_EXCEPTION(attribute_error, PyExc_AttributeError)
KERNEL_BUILDER_EXCEPTION(index_error, PyExc_IndexError)
KERNEL_BUILDER_EXCEPTION(key_error, PyExc_KeyError)
KERNEL_BUILDER_EXCEPTION(type_error, PyExc_TypeError)
KERNEL_BUILDER_EXCEPTION(value_error, PyExc_ValueError)

class gil_scoped_release {
 public:
  gil_scoped_release() : state_(PyEval_SaveThread()) {}
  gil_scoped_release(const gil_scoped_release&) = delete;
  ~gil_scoped_release() { PyEval_RestoreThread(state_); }

 private:
  PyThreadState* state_;
};

class gil_scoped_acquire {
 public:
  gil_scoped_acquire() : state_(PyGILState_Ensure()) {}
  gil_scoped_acquire(const gil_scoped_acquire&) = delete;
  ~gil_scoped_acquire() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

}  // namespace pybind11
