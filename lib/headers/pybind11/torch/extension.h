// Written by kernel-builder, in place of torch's own, which is tied to one version of Python.
#pragma once

#include <torch/all.h>
#include <torch/python.h>
