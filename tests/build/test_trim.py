"""Trimmed headers must never change what a unit means. Each trap has a wrong reading that would also compile."""

import os
import re
from pathlib import Path

import pytest
from harness import BINARY, CPU, CUDA, build, evaluate, run, tiny_kernel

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

# Each source can tell that something was cut, and would compile all the same.
ASK_ABOUT_MACROS = """
    #include <ATen/ATen.h>
    #define GLUED(left, right) left##right
    #define FEATURE(name) GLUED(__cpp_lib_, name)
    #define CONVERTS __cpp_lib_to_chars
    #ifdef __cpp_lib_span
    extern "C" int has_span() { return 1; }
    #else
    extern "C" int has_span() { return 0; }
    #endif
    #if CONVERTS
    extern "C" int through_a_macro() { return 1; }
    #else
    extern "C" int through_a_macro() { return 0; }
    #endif
    #if FEATURE(jthread)
    extern "C" int by_a_pasted_name() { return 1; }
    #else
    extern "C" int by_a_pasted_name() { return 0; }
    #endif
    """
ASK_ABOUT_CUDAS_MACROS = """
    #include <c10/core/ScalarType.h>
    #ifdef __CUDA_FP8_TYPES_EXIST__
    extern "C" int has_fp8() { return 1; }
    #else
    extern "C" int has_fp8() { return 0; }
    #endif
    #ifndef FLT_EPSILON
    #define FLT_EPSILON 1.0f
    #endif
    extern "C" int epsilon() { return FLT_EPSILON * 1e9; }
    """
ASK_WITH_REQUIRES = """
    #include <ATen/DeviceGuard.h>
    template <class T> constexpr bool has_device = requires(T value) { at::device_of(value); };
    extern "C" int list_has_device() { return has_device<std::vector<at::Tensor>>; }
    #define DETECT(name) template <class T> constexpr bool has_it = requires(T value) { value.name(); }
    DETECT(mean);
    float unrelated(float mean) { return mean; }
    extern "C" int tensor_has_mean() { return has_it<at::Tensor>; }
    """
ASK_WITH_DECLTYPE = """
    #include <ATen/core/Tensor.h>
    #define DETECT(name) template <class T> auto has(int) -> decltype(std::declval<T>().name(), 1) { return 1; }
    DETECT(erfinv)
    template <class T> int has(long) { return 0; }
    float unrelated(float erfinv) { return erfinv; }
    extern "C" int detected_method() { return has<at::Tensor>(0); }
    """
ASK_WITH_COUNTER = """
    #include <torch/library.h>
    extern "C" int counter() { return __COUNTER__ + 1; }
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


@pytest.mark.parametrize(
    "name, source, stays_trimmed",
    [
        ("macros.cpp", ASK_ABOUT_MACROS, True),
        ("macros.cu", ASK_ABOUT_CUDAS_MACROS, True),
        ("requires.cpp", ASK_WITH_REQUIRES, False),
        ("decltype.cpp", ASK_WITH_DECLTYPE, False),
        ("counter.cpp", ASK_WITH_COUNTER, False),
    ],
    ids=lambda value: value if str(value).endswith((".cpp", ".cu")) else "",
)
def test_a_unit_that_can_observe_the_cut_compiles_as_with_full_headers(tmp_path, name, source, stays_trimmed):
    backend, variant, archs = ("cuda", CUDA, ["--archs", "9.0"]) if name.endswith(".cu") else ("cpu", CPU, [])
    kernel = tiny_kernel(tmp_path / "kernel", {name: source}, backend=backend)
    answers = []
    for out, flags in (tmp_path / "trimmed", []), (tmp_path / "full", ["--full-headers"]):
        (report,) = build(kernel, "--out", out, *archs, *flags, variant=variant).json["variants"]
        assert report["fell_back"] == (0 if flags or stays_trimmed else 1)
        (library,) = (out / variant).glob("*.so")
        answers.append({each: returned_constant(library, each) for each in re.findall(r'"C" int (\w+)', source)})
    trimmed, full = answers
    assert trimmed == full and any(full.values())


def returned_constant(library, function):
    """Read from its instructions, since a CUDA library does not load without a GPU's torch."""
    listing = run("objdump", f"--disassemble={function}", "--no-show-raw-insn", library).stdout
    (instruction,) = re.findall(r"(?:mov +\$(0x\w+),%eax|xor +%eax,%eax)\n.*\bret", listing)
    return int(instruction or "0", 16)


def class_layouts(dump):
    """From GCC's dump: the size of each class, and the functions in each vtable, in order."""
    layouts = dict(re.findall(r"^(Class .+)\n +(size=\d+ align=\d+)", dump, re.MULTILINE))
    for name, slots in re.findall(r"^(Vtable for .+)\n.*\n((?:\d+ .*\n)+)", dump, re.MULTILINE):
        layouts[name] = slots
    return {name: layout for name, layout in layouts.items() if "<lambda" not in name and "<unnamed" not in name}


@pytest.mark.parametrize("release", os.environ.get("TRIM_TEST_RELEASES", "213").split())
def test_classes_keep_their_sizes_and_vtables(tmp_path, no_user_namespaces, release):
    source = """
        #include <torch/all.h>
        #include <torch/library.h>
        struct Twice : torch::autograd::Function<Twice> {
          static at::Tensor forward(torch::autograd::AutogradContext *, at::Tensor x) { return x * 2; }
          static torch::autograd::variable_list backward(torch::autograd::AutogradContext *, torch::autograd::variable_list g) { return g; }
        };
        at::Tensor f(at::Tensor x, at::Generator) { return Twice::apply(torch::zeros({1}, x.options())); }
        TORCH_LIBRARY(layouts, ops) { ops.def("f", &f); }
        """  # noqa: E501
    dump = tmp_path / "classes"
    kernel = tiny_kernel(tmp_path / "kernel", {"a.cpp": source}, f'cxx-flags = ["-O0", "-fdump-lang-class={dump}"]')
    layouts = []
    for flags in [], ["--full-headers"]:
        # Without the sandbox, the compiler can write the dump where we can read it.
        chosen = ["--variant", CPU.replace("213", release), "--unit", "a.cpp", "--json", "--no-cache"]
        outcome = run(*no_user_namespaces, BINARY, "build", kernel, *chosen, *flags)
        assert outcome.json["variants"][0]["fell_back"] == 0
        layouts.append(class_layouts(dump.read_text()))
    trimmed, full = layouts
    assert "Vtable for c10::TensorImpl" in trimmed.keys() & full.keys() and len(trimmed) < len(full) / 2
    assert [name for name in trimmed if trimmed[name] != full.get(name, trimmed[name])] == []
