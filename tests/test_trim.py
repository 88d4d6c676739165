"""Trimmed headers must never change what a unit means. Each trap has a wrong reading that would also compile."""

import os
import re
from pathlib import Path

import pytest
from harness import CPU, build, evaluate, tiny_kernel

TRAPS = """
    #include <c10/util/BFloat16-math.h>
    #include <torch/all.h>

    #define GLUED(left, right) left##right

    // Chosen whenever torch's own declaration is missing.
    template <class... T> int square(const T &...) { return 0; }
    template <class... T> int GLUED(sig, moid)(const T &...) { return 0; }
    template <class T> constexpr bool is_tensor = std::is_same_v<T, at::Tensor>;

    extern "C" int pasted_name() { return is_tensor<decltype(GLUED(sig, moid)(std::declval<const at::Tensor &>()))>; }

    extern "C" int argument_dependent() { return is_tensor<decltype(square(std::declval<const at::Tensor &>()))>; }

    template <class T> auto has_method(int) -> decltype(std::declval<T>().erfinv(), 1) { return 1; }
    template <class T> int has_method(long) { return 0; }
    extern "C" int detected_method() { return has_method<at::Tensor>(0); }

    extern "C" int specialisation() { return std::numeric_limits<at::BFloat16>::digits == 8; }

    extern "C" int overload_in_std() { return std::is_same_v<decltype(std::exp(at::BFloat16())), at::BFloat16>; }

    // Without its operator, the enumerator would be printed as a number.
    extern "C" int unnamed_operator() { return c10::str(at::kFloat) == "Float"; }

    // A virtual call into torch's library, through a class that has lost most of its methods.
    extern "C" int layout() { return at::empty({2, 3}).unsafeGetTensorImpl()->stride(0) == 3; }

    // The place where the check is written, as the header itself would give it.
    extern "C" const char *place() {
      static std::string text;
      try {
        at::IntArrayRef({1}).at(5);
      } catch (const c10::Error &error) {
        text = error.what();
      }
      return text.c_str();
    }
    """

NETWORK = """
    #include <torch/all.h>
    extern "C" int parameters() { return torch::nn::Linear(4, 2)->parameters().size(); }
    """

# Torch's headers happen to include <iomanip>; no single word of this unit says that it counts on that.
UNFORESEEN = """
    #include <c10/util/hash.h>
    #define GLUED(left, right) left##right
    extern "C" int answer() { return (std::ostringstream() << std::GLUED(se, tw)(42)).width(); }
    """


def built(folder, source):
    """The variant's folder, and how many units fell back to the full headers."""
    kernel = tiny_kernel(folder, {"unit.cpp": source}, section='cxx-flags = ["-O0"]')
    (report,) = build(kernel).json["variants"]
    return kernel / "build" / CPU, report["fell_back"]


@pytest.fixture(scope="module")
def traps(tmp_path_factory):
    variant, fell_back = built(tmp_path_factory.mktemp("traps"), TRAPS)
    assert fell_back == 0
    return variant


def test_names_that_a_unit_does_not_spell_keep_their_meaning(traps):
    names = re.findall(r'extern "C" int (\w+)', TRAPS)
    assert evaluate(f"[name for name in {names} if getattr(kernel.library, name)() != 1]", traps) == "[]"


def test_errors_point_at_the_line_of_the_real_header(traps):
    text = evaluate("ctypes.CFUNCTYPE(ctypes.c_char_p)(('place', kernel.library))().decode()", traps)
    path, line = re.search(r" at torch/(include/\S+\.h):(\d+)", text).groups()
    header = next(Path(os.environ["KERNEL_BUILDER_CACHE"]).glob(f"toolchains/torch-2.13*/**/{path}"))
    assert "_CHECK(" in header.read_text().splitlines()[int(line) - 1]


def test_a_unit_that_needs_torch_nn_gets_it(tmp_path):
    variant, fell_back = built(tmp_path, NETWORK)
    assert (fell_back, evaluate("kernel.library.parameters()", variant)) == (0, "2")


def test_a_unit_that_trimming_breaks_is_built_with_full_headers(tmp_path):
    variant, fell_back = built(tmp_path, UNFORESEEN)
    assert (fell_back, evaluate("kernel.library.answer()", variant)) == (1, "42")
