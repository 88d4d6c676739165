// Written by kernel-builder, in place of torch's own, which is tied to one version of Python.
#pragma once

#include <ATen/core/Tensor.h>
#include <kernel_builder/if_used.h>

namespace pybind11 {}
namespace py = pybind11;
