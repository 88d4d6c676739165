// Written by kernel-builder. A source that only needs torch's types is not given the binding code, which is slow to parse.
#pragma once

#include <Python.h>

#if __has_include(<kernel_builder/pybind11.h>)
#include <kernel_builder/pybind11.h>
#endif
