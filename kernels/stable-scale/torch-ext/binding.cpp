#include <torch/csrc/stable/library.h>

#include "../cpu/scale.h"
#include "registration.h"

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) { ops.def("scale(Tensor input, float factor) -> Tensor"); }

STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CPU, ops) { ops.impl("scale", TORCH_BOX(&scale)); }

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
