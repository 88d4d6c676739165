// Written by kernel-builder, in place of torch's own, which is tied to one version of Python.
#pragma once

#include <torch/csrc/utils/pybind.h>
#include <torch/nn/module.h>
#include <torch/types.h>
