// Written by kernel-builder.
#pragma once

#include <Python.h>

#define _CONCAT(A, B) A##B
#define _STRINGIFY(A) #A

// One more level, so that arguments which are macros are expanded first.
#define CONCAT(A, B) _CONCAT(A, B)
#define STRINGIFY(A) _STRINGIFY(A)
#define TORCH_LIBRARY_EXPAND(NAME, MODULE) TORCH_LIBRARY(NAME, MODULE)
#define TORCH_LIBRARY_IMPL_EXPAND(NAME, DEVICE, MODULE) TORCH_LIBRARY_IMPL(NAME, DEVICE, MODULE)
#define STABLE_TORCH_LIBRARY_EXPAND(NAME, MODULE) STABLE_TORCH_LIBRARY(NAME, MODULE)
#define STABLE_TORCH_LIBRARY_IMPL_EXPAND(NAME, DEVICE, MODULE) \
  STABLE_TORCH_LIBRARY_IMPL(NAME, DEVICE, MODULE)

// Makes the library an empty Python module. Importing it registers its ops.
#define REGISTER_EXTENSION(NAME)                              \
  PyMODINIT_FUNC CONCAT(PyInit_, NAME)() {                    \
    static PyModuleDef definition = {                         \
        PyModuleDef_HEAD_INIT, STRINGIFY(NAME), nullptr, 0,   \
        nullptr, nullptr, nullptr, nullptr, nullptr};         \
    return PyModule_Create(&definition);                      \
  }
