// Written by kernel-builder. The library's one Python module, and the list of what adds to it.
#ifndef KERNEL_BUILDER_MODULE_H
#define KERNEL_BUILDER_MODULE_H

#include <Python.h>

#ifdef _MSC_VER
#define KERNEL_BUILDER_ONE_COPY __declspec(selectany)
#else
#define KERNEL_BUILDER_ONE_COPY __attribute__((weak, visibility("hidden")))
#endif

extern "C" {
// One for each PYBIND11_MODULE. `fill` returns false, with a Python error, if it fails.
struct kernel_builder_filler {
  bool (*fill)(PyObject* module);
  kernel_builder_filler* next;
};
KERNEL_BUILDER_ONE_COPY kernel_builder_filler* kernel_builder_fillers = nullptr;
}

// The body of a function that returns the module. Importing it also registers the library's ops.
#define KERNEL_BUILDER_MODULE(TEXT)                                                            \
  {                                                                                            \
    static PyModuleDef definition = {                                                          \
        PyModuleDef_HEAD_INIT, TEXT, nullptr, 0, nullptr, nullptr, nullptr, nullptr, nullptr}; \
    PyObject* module = PyModule_Create(&definition);                                           \
    for (auto* filler = kernel_builder_fillers; module && filler; filler = filler->next) {     \
      if (!filler->fill(module)) {                                                             \
        Py_DecRef(module);                                                                     \
        module = nullptr;                                                                      \
      }                                                                                        \
    }                                                                                          \
    return module;                                                                             \
  }

#ifndef KERNEL_BUILDER_NAME_AT_LINK

#define KERNEL_BUILDER_NAMED_ENTRY(NAME) PyMODINIT_FUNC PyInit_##NAME() KERNEL_BUILDER_MODULE(#NAME)
#define KERNEL_BUILDER_ENTRY(NAME) KERNEL_BUILDER_NAMED_ENTRY(NAME)

#else

// The link supplies the name, so this unit's object serves every build.
extern "C" __attribute__((visibility("hidden"))) const char kernel_builder_ops_name[];
#define KERNEL_BUILDER_ENTRY_NAMED_AT_LINK(TEXT) \
  extern "C" __attribute__((visibility("hidden"))) void* kernel_builder_create_module() KERNEL_BUILDER_MODULE(TEXT)

#endif

#endif
