// Written by kernel-builder.
// Kernels know these macros by the names that the vLLM project gave them.
#pragma once

#include <Python.h>

#define _CONCAT(A, B) A##B
#define _STRINGIFY(A) #A

// One more level, so that arguments which are macros are expanded first.
#define CONCAT(A, B) _CONCAT(A, B)
#define STRINGIFY(A) _STRINGIFY(A)

// The body of a function that returns an empty Python module. Importing it registers the library's ops.
#define KERNEL_BUILDER_MODULE(TEXT)                                                     \
  {                                                                                     \
    static PyModuleDef definition = {                                                   \
        PyModuleDef_HEAD_INIT, TEXT, nullptr, 0, nullptr, nullptr, nullptr, nullptr, nullptr}; \
    return PyModule_Create(&definition);                                                \
  }

#ifndef KERNEL_BUILDER_NAME_AT_LINK

#define TORCH_LIBRARY_EXPAND(NAME, MODULE) TORCH_LIBRARY(NAME, MODULE)
#define TORCH_LIBRARY_IMPL_EXPAND(NAME, DEVICE, MODULE) TORCH_LIBRARY_IMPL(NAME, DEVICE, MODULE)
#define STABLE_TORCH_LIBRARY_EXPAND(NAME, MODULE) STABLE_TORCH_LIBRARY(NAME, MODULE)
#define STABLE_TORCH_LIBRARY_IMPL_EXPAND(NAME, DEVICE, MODULE) \
  STABLE_TORCH_LIBRARY_IMPL(NAME, DEVICE, MODULE)
#define REGISTER_EXTENSION(NAME) PyMODINIT_FUNC CONCAT(PyInit_, NAME)() KERNEL_BUILDER_MODULE(STRINGIFY(NAME))

#else

// The link supplies the name, so this unit's object serves every build. Another first argument does not compile.
extern "C" __attribute__((visibility("hidden"))) const char kernel_builder_ops_name[];
#define KERNEL_BUILDER_TEXT_OF_TORCH_EXTENSION_NAME kernel_builder_ops_name

#define KERNEL_BUILDER_BLOCK(INIT, LIBRARY, KIND, TEXT, KEY, MODULE, NUMBER) \
  static void CONCAT(kernel_builder_block_, NUMBER)(LIBRARY&);               \
  static const INIT CONCAT(kernel_builder_registration_, NUMBER)(            \
      LIBRARY::Kind::KIND, &CONCAT(kernel_builder_block_, NUMBER), TEXT, KEY, __FILE__, __LINE__); \
  void CONCAT(kernel_builder_block_, NUMBER)(LIBRARY & MODULE)
#define KERNEL_BUILDER_TORCH_BLOCK(KIND, TEXT, KEY, MODULE) \
  KERNEL_BUILDER_BLOCK(torch::detail::TorchLibraryInit, torch::Library, KIND, TEXT, KEY, MODULE, C10_UID)
#define KERNEL_BUILDER_STABLE_BLOCK(KIND, TEXT, KEY, MODULE)                                               \
  KERNEL_BUILDER_BLOCK(torch::stable::detail::StableTorchLibraryInit, torch::stable::detail::StableLibrary, \
                       KIND, TEXT, KEY, MODULE, C10_UID)

#define TORCH_LIBRARY_EXPAND(NAME, MODULE) \
  KERNEL_BUILDER_TORCH_BLOCK(DEF, KERNEL_BUILDER_TEXT_OF_##NAME, std::nullopt, MODULE)
#define TORCH_LIBRARY_IMPL_EXPAND(NAME, DEVICE, MODULE) \
  KERNEL_BUILDER_TORCH_BLOCK(IMPL, KERNEL_BUILDER_TEXT_OF_##NAME, std::make_optional(c10::DispatchKey::DEVICE), MODULE)
#define STABLE_TORCH_LIBRARY_EXPAND(NAME, MODULE) \
  KERNEL_BUILDER_STABLE_BLOCK(DEF, KERNEL_BUILDER_TEXT_OF_##NAME, nullptr, MODULE)
#define STABLE_TORCH_LIBRARY_IMPL_EXPAND(NAME, DEVICE, MODULE) \
  KERNEL_BUILDER_STABLE_BLOCK(IMPL, KERNEL_BUILDER_TEXT_OF_##NAME, STRINGIFY(DEVICE), MODULE)
#define REGISTER_EXTENSION(NAME)                                                      \
  extern "C" __attribute__((visibility("hidden"))) void* kernel_builder_create_module() \
      KERNEL_BUILDER_MODULE(KERNEL_BUILDER_TEXT_OF_##NAME)

#endif
