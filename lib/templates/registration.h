
// Kernels know these macros by the names that the vLLM project gave them.
#pragma once

#define _CONCAT(A, B) A##B
#define _STRINGIFY(A) #A

// One more level, so that arguments which are macros are expanded first.
#define CONCAT(A, B) _CONCAT(A, B)
#define STRINGIFY(A) _STRINGIFY(A)

#ifndef KERNEL_BUILDER_NAME_AT_LINK

#define TORCH_LIBRARY_EXPAND(NAME, MODULE) TORCH_LIBRARY(NAME, MODULE)
#define TORCH_LIBRARY_IMPL_EXPAND(NAME, DEVICE, MODULE) TORCH_LIBRARY_IMPL(NAME, DEVICE, MODULE)
#define STABLE_TORCH_LIBRARY_EXPAND(NAME, MODULE) STABLE_TORCH_LIBRARY(NAME, MODULE)
#define STABLE_TORCH_LIBRARY_IMPL_EXPAND(NAME, DEVICE, MODULE) \
  STABLE_TORCH_LIBRARY_IMPL(NAME, DEVICE, MODULE)
#define REGISTER_EXTENSION(NAME) KERNEL_BUILDER_ENTRY(NAME)

#else

// With the name that the link supplies, another first argument does not compile.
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
#define REGISTER_EXTENSION(NAME) KERNEL_BUILDER_ENTRY_NAMED_AT_LINK(KERNEL_BUILDER_TEXT_OF_##NAME)

#endif
