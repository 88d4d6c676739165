"""<torch/extension.h> and PYBIND11_MODULE on Python's stable ABI."""

import sys
import sysconfig
from pathlib import Path

import pytest
import torch
from harness import CPU, ROOT, build, counts, evaluate, kernel_builder, need, run, tiny_kernel, write_tree

MODULE = ROOT / "tests/support/pybind11_module.cpp"
PLAIN = '#include <pybind11/pybind11.h>\nPYBIND11_MODULE(%s, m) { m.def("answer", [] { return %d; }); }\n'


def bound_kernel(folder, files, binding=""):
    """A kernel whose package has `extension`."""
    package = {"torch-ext/tiny/__init__.py": "from ._ops import extension\n", "torch-ext/binding.cpp": binding}
    return write_tree(tiny_kernel(folder, files), package)


def with_real_pybind11(library):
    prefix = Path(sys.prefix)
    folders = [prefix / "include", prefix / "include/torch/csrc/api/include", sysconfig.get_path("include")]
    libraries = [prefix / "lib", Path(torch.__file__).parent / "lib"]
    flags = ["-std=c++20", "-shared", "-fPIC", f"-DTORCH_EXTENSION_NAME={library.stem}", *(f"-I{it}" for it in folders)]
    linked = [*(f"-L{it}" for it in libraries), "-lc10", "-ltorch_cpu", "-ltorch_python"]
    run(need("c++"), *flags, MODULE, *linked, "-o", library)
    return library


def test_every_result_and_error_is_that_of_the_real_pybind11(tmp_path):
    kernel = bound_kernel(tmp_path / "kernel", {"module.cpp": MODULE.read_bytes()})
    assert build(kernel).json["variants"][0]["fell_back"] == 0
    ours, real = (
        run(sys.executable, ROOT / "tests/support/pybind11_calls.py", module).json
        for module in (kernel / "build" / CPU, with_real_pybind11(tmp_path / "real.so"))
    )
    assert len(real) > 2000 and real["m.scale(t, 3)"] == "Tensor: tensor([0., 3., 6., 9.])"
    assert real["references(m)"] == "bool: True"
    assert {call: (ours.get(call), real[call]) for call in real if ours.get(call) != real[call]} == {}
    kernel_builder("check-abi", kernel, "--strict")


def test_an_edit_to_python_compiles_no_binding_and_two_builds_share_a_process(tmp_path):
    kernel = bound_kernel(tmp_path / "kernel", {"module.cpp": PLAIN % ("TORCH_EXTENSION_NAME", 1)})
    build(kernel, "--out", tmp_path / "first")
    write_tree(kernel, {"torch-ext/tiny/more.py": ""})
    assert counts(build(kernel))[1] == 0
    build(write_tree(kernel, {"module.cpp": PLAIN % ("TORCH_EXTENSION_NAME", 2)}))
    folders = tmp_path / "first" / CPU, kernel / "build" / CPU
    assert evaluate("[it.extension.answer() for it in loaded]", *folders) == "[1, 2]"


def test_a_module_of_another_name_is_a_submodule(tmp_path, engine):
    files = {"first.cpp": PLAIN % ("TORCH_EXTENSION_NAME", 1), "second.cpp": PLAIN % ("part", 2)}
    build(bound_kernel(tmp_path, files), env=engine)
    assert evaluate("kernel.extension.answer(), kernel.extension.part.answer()", tmp_path / "build" / CPU) == "1 2"


def test_a_class_is_refused_at_its_line_before_anything_is_compiled(tmp_path):
    source = "#include <torch/extension.h>\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {\n  py::class_<int>(m, 0);\n}\n"
    shown = build(bound_kernel(tmp_path, {"module.cpp": source}), status=1).stderr
    assert "module.cpp:3:3" in shown and "write the class in Python" in shown and "Compiling" not in shown


@pytest.mark.parametrize(
    "statement", ["\n#if 1\npybind11::object x;\n#endif\n", '\n\nm.def("f", [](int*) {});'], ids=["object", "pointer"]
)
def test_what_only_the_compiler_can_tell_gets_the_line_and_the_way_out(tmp_path, statement):
    source = f"#include <pybind11/pybind11.h>\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{{statement}}}\n"
    shown = build(bound_kernel(tmp_path, {"module.cpp": source}), status=1).stderr
    assert "module.cpp:4:" in shown and "or register an op with torch" in shown


def test_a_class_in_code_that_is_not_compiled_does_no_harm(tmp_path):
    source = PLAIN % ("TORCH_EXTENSION_NAME", 1) + "#ifdef UNSET\npy::class_<int> x;\n#endif\n// py::object\n"
    build(bound_kernel(tmp_path, {"module.cpp": source}))
