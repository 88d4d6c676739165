"""In a project, trimmed headers serve <torch/extension.h> with the real pybind11, or with nothing of Python."""

import fnmatch
import os
import re

import pytest
from harness import CPU, CUDA, ROOT, with_torch
from scripted import members, scripted, unique, units, unlisted_headers, wheel

FLAGS = """
    eval "$(python -c '
    import sysconfig
    print("include=" + sysconfig.get_path("include"), "torch=" + sysconfig.get_path("platlib") + "/torch")')"
    flags="-std=c++20 -fPIC -I$torch/include -I$torch/include/torch/csrc/api/include -I$include"
    """
SCRIPT = """
    for name in binding plain asks; do c++ $flags -DTORCH_API_INCLUDE_EXTENSION_H -c $name.cpp -o $name.o; done
    c++ -shared binding.o plain.o asks.o -L$torch/lib -lc10 -ltorch_cpu -ltorch_python -o made/casters.so
    echo __COUNTER__ | c++ $flags -include torch/extension.h -E -x c++ - | tail -1 > made/counter
    """
# It names few of the types whose casters it needs. Without one it would compile, and fail when called.
BINDING = """
    #include <torch/extension.h>
    std::vector<double> plain(at::Tensor), asks();

    struct Box : c10::intrusive_ptr_target { int64_t size = 3; };
    enum class Side { left, right };

    PYBIND11_MODULE(casters, m) {
      m.def("plain", &plain);
      m.def("asks", &asks);
      m.def("describe", [](at::Tensor x) { return std::make_tuple(x.scalar_type(), x.device(), x.sizes(), x.item()); });
      m.def("add", [](std::vector<at::Tensor> all, std::optional<at::Tensor> other) { return all[0] + other.value_or(all[1]); },
            py::arg("all"), py::arg("other") = py::none());
      m.def("seed", [](at::Generator generator) { return generator.current_seed(); });
      m.def("is_cpu", [](c10::DispatchKey key) { return key == c10::DispatchKey::CPU; });
      py::class_<Box, c10::intrusive_ptr<Box>>(m, "Box").def_readonly("size", &Box::size);
      m.def("box", [] { return c10::make_intrusive<Box>(); });
      py::enum_<Side>(m, "Side").value("right", Side::right);
    }
    """  # noqa: E501
PLAIN = """
    #include <Python.h>
    #include <torch/torch.h>
    constexpr int counter = __COUNTER__;

    #ifdef _WIN32
    PyMODINIT_FUNC PyInit_plain(void) { return NULL; }
    #endif
    #ifdef KERNEL_BUILDER_PYTHON_STAND_IN
    constexpr bool has_python = false;
    #else
    constexpr bool has_python = true;
    #endif

    #define DETECT(name) template <class T> auto has(int) -> decltype(std::declval<T>().name(), 1) { return 1; }
    DETECT(erfinv)
    template <class T> int has(long) { return 0; }

    // Only <math.h> and <stdlib.h>, which Python.h includes, give these their overloads.
    std::vector<double> plain(at::Tensor x) {
      return {has_python, sizeof(sqrt(2.0f)), double(abs(-1.5)), double(has<at::Tensor>(0)), counter};
    }
    """
ASKS = """
    #include <torch/csrc/api/include/torch/types.h>
    #include <Python.h>
    #if HAVE_FORK
    std::vector<double> asks() { return {1}; }
    #else
    std::vector<double> asks() { return {0}; }
    #endif
    """


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("casters")
    files = {"binding.cpp": BINDING, "plain.cpp": PLAIN, "asks.cpp": ASKS}
    outcome = wheel(scripted(folder / "project", FLAGS + SCRIPT, files))
    (cell,) = outcome.json["cells"]
    assert (cell["compiled"] + cell["cached"], cell["fell_back"]) == (3, 0)
    for name, content in members(outcome).items():
        (folder / name).write_bytes(content)
    return folder


def value_of(expression, folder):
    script = f"import sys, torch; sys.path.append({str(folder)!r}); from casters import *; print({expression})"
    return with_torch(script).strip()


def test_a_binding_has_torchs_own_casters(made):
    calls = {
        "describe(torch.full([1, 1], 7))": "(torch.int64, device(type='cpu'), (1, 1), 7)",
        "add([torch.ones(1), torch.ones(1)])": "tensor([2.])",
        "add([torch.ones(1)] * 2, other=torch.zeros(1))": "tensor([1.])",
        "seed(torch.Generator().manual_seed(5))": "5",
        "is_cpu('CPU')": "True",
        "box().size": "3",
        "int(Side.right)": "1",
    }
    assert value_of(", ".join(calls), made) == " ".join(calls.values())


def test_a_unit_without_python_means_the_same(made):
    counter = float((made / "counter").read_text())
    assert counter > 0
    assert value_of("plain(torch.ones(1))", made) == str([0.0, 4.0, 1.5, 1.0, counter])


def test_a_unit_that_tests_a_macro_of_pythons_finds_it(made):
    assert value_of("asks()", made) == "[1.0]"


def test_one_more_python_generates_gpu_code_only_where_that_can_tell_the_python(tmp_path):
    script = """
    flags="${flags/-fPIC/-Xcompiler=-fPIC} -arch=sm_90"
    for name in binds asks plain; do nvcc $flags -c $name.cu -o $name.o; done
    for name in binds asks; do cuobjdump -ptx $name.o > made/$name.ptx; done
    c++ -shared binds.o asks.o plain.o -L$CUDA_HOME/lib64 -lcudart -o made/all.so
    """
    salt = unique()
    fill = """
        template <int N> __global__ void fill(int *out) { *out = N; }
        void %s(int *out) { fill<%s><<<1, 1>>>(out); }
        """
    module = 'PYBIND11_MODULE(all, m) { m.def("binds", &binds, py::arg("out")); }\n'
    files = {
        "binds.cu": "#include <torch/extension.h>\n" + fill % ("binds", salt) + module,
        "asks.cu": "#include <Python.h>\n" + fill % ("asks", f"{salt} * 0 + 7000 + PY_MINOR_VERSION"),
        "plain.cu": "#include <vector>\n" + fill % ("plain", salt + 1),
    }
    project = scripted(tmp_path / "project", FLAGS + script, files)
    first, second = (wheel(project, "--archs", "9.0", variant=CUDA, python=it) for it in ("3.13", "3.12"))
    (cell,) = second.json["cells"]
    assert (cell["compiled"], cell["cached"], cell["fell_back"]) == (2, 1, 0)
    # The host's side of two sources, and the GPU's side of one.
    assert (cell["steps"]["cicc"]["run"], cell["steps"]["preprocess"]["run"]) == (1, 3)
    first, second = members(first), members(second)
    assert str(salt).encode() in first["binds.ptx"]
    assert first["binds.ptx"] == second["binds.ptx"]
    assert b"7013" in first["asks.ptx"]
    assert b"7012" in second["asks.ptx"]
    # pybind11 refuses any Python but the one whose headers the host code had.
    assert b"\0003.13\0" in first["all.so"]


def test_torchs_pybind11_finds_the_headers_that_a_project_brings(tmp_path):
    script = FLAGS + "c++ $flags -Iown -c uses.cpp -o uses.o"
    files = {
        "uses.cpp": f"#include <pybind11/stl.h>\npybind11::object *x; int own = OWN + {unique()};\n",
        # pybind11 includes this name, as it does Eigen's.
        "own/valarray": "#define OWN 1\n#include_next <valarray>\n",
    }
    assert units(wheel(scripted(tmp_path / "project", script, files))) == (1, 0, 0)


def test_a_folder_within_pythons_keeps_its_headers(tmp_path):
    script = FLAGS + "c++ $flags -I$include/cpython -c asks.cpp -o asks.o && cp asks.o made"
    source = f"int salt = {unique()};\n#if __has_include(<initconfig.h>)\nint was_found;\n#endif\n"
    outcome = wheel(scripted(tmp_path / "project", script, {"asks.cpp": source}))
    assert units(outcome) == (1, 0, 0) and b"was_found" in members(outcome)["asks.o"]


def test_every_header_of_python_is_listed(tmp_path):
    assert unlisted_headers(tmp_path, CPU, "3.12") == set()


@pytest.mark.parametrize("python", os.environ.get("TRIM_TEST_PYTHONS", "3.12").split())
def test_every_macro_that_the_stand_in_lacks_is_listed(tmp_path, python):
    script = """
        include=$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')
        c++ -E -dM -I$include real.cpp > made/real
        c++ -E -dM stand-in.cpp > made/stand-in
        """
    real = "".join(f"#include <{name}.h>\n" for name in ("Python", "frameobject", "pythread", "structseq"))
    files = {"real.cpp": real, "stand-in.cpp": (ROOT / "lib/trim/python-stand-in.h").read_text()}
    made = members(wheel(scripted(tmp_path / "project", script, files), python=python))
    differing = set(made["real"].decode().splitlines()) ^ set(made["stand-in"].decode().splitlines())
    names = {re.split(r"[ (]", line)[1] for line in differing}
    assert "PY_VERSION_HEX" in names
    for pattern in re.sub(r"#.*", "", (ROOT / "lib/trim/python-names.txt").read_text()).split():
        names -= set(fnmatch.filter(names, pattern))
    assert names - {"__need___va_list"} == {"KERNEL_BUILDER_PYTHON_STAND_IN"}
