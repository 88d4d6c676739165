"""`port`, on small projects of each shape. Those that only need Python's headers compile in a moment."""

import shutil
import socket
import sys

import pytest
import tomllib
from harness import CPU, CUDA, ROOT, build, commit, evaluate, kernel_builder, read_tree, run, write_tree
from wheels import install, metadata, pack

OPENING = "import os, torch\nfrom setuptools import setup\nfrom torch.utils.cpp_extension import *\n"
PYBIND = '#include <pybind11/pybind11.h>\n%s\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("answer", &answer); }\n'
# The oldest release that has variants for CUDA.
WITH_CUDA = {"torch": ["--torch=2.14"]}
ANSWER = PYBIND % "int answer() { return 42; }"


def project(folder, extensions, files, before="", options="packages=['demo']"):
    call = f"setup(name='demo', license='MIT', ext_modules=[{extensions}], {options}, "
    setup = f"{OPENING}{before}\n{call}cmdclass={{'build_ext': BuildExtension}})\n"
    return write_tree(folder / "source", {"setup.py": setup.encode(), **files})


def port(source, *arguments, torch=("--torch=2.13",), **options):
    """Ports into the folder `kernel` beside the project, which must stay as it is. One torch takes half the time."""
    before = read_tree(source)
    arguments = (*torch, *arguments)
    outcome = kernel_builder("port", source, "--out", source.with_name("kernel"), *arguments, **options)
    assert read_tree(source) == before
    return outcome


def manifest(kernel, name="build.toml"):
    return tomllib.loads((kernel / name).read_text())


def loaded(kernel, expression):
    build(kernel)
    return evaluate(expression, kernel / "build" / CPU)


def test_the_example_ports_and_passes_its_own_tests_as_a_kernel_and_as_a_wheel(tmp_path):
    source, kernel = shutil.copytree(ROOT / "extensions/smooth", tmp_path / "smooth"), tmp_path / "kernel"
    assert "Ported smooth (cpu, cuda)" in port(source, torch=()).stderr
    assert read_tree(kernel / "csrc") == read_tree(source / "csrc")
    assert read_tree(kernel / "tests") == read_tree(source / "tests")
    run(sys.executable, "-c", "import sys, kernels._rust as loader; loader.Build.open(sys.argv[1])", kernel)
    assert "2 passed" in kernel_builder("test", kernel, "--python", sys.executable).stdout
    (wheel,) = pack(kernel, tmp_path / "dist")
    installed = install(tmp_path / "site", wheel)
    assert "2 passed" in run(sys.executable, "-m", "pytest", "tests", cwd=kernel, env=installed).stdout
    shown = run(
        sys.executable, "-c", "import smooth._C; print(smooth._C.__file__)", env=installed, cwd=tmp_path / "dist"
    )
    assert shown.stdout.startswith(str(tmp_path / "site"))
    build(kernel, "--archs", "9.0", variant=CUDA)


def test_imports_and_op_names_are_the_builds_own(tmp_path):
    ops = """
        #include <torch/library.h>
        int64_t twice(int64_t x) { return 2 * x; }
        namespace inner {
        TORCH_LIBRARY(demo_ops, m) { m.def("demo_ops::twice(int x) -> int"); }
        }
        TORCH_LIBRARY_IMPL(demo_ops, CompositeExplicitAutograd, m) { m.impl("twice", &twice); }
        TORCH_LIBRARY(more, m) { m.def("again", &twice); }
        """
    inner = """
        'demo_ops::twice is a docstring'
        import importlib, demo.sub.leaf, helper as aid
        import demo.sub.leaf as leaf
        import torch
        from demo import _C
        SPACE = "py_ops"
        ops = "taken"

        @torch.library.custom_op(f"{SPACE}::same", mutates_args=())
        def same(x: torch.Tensor) -> torch.Tensor:
            return x.clone()

        library = torch.library.Library("py_library", "DEF")
        library.define("one() -> int")
        library.impl("one", lambda: 1, "CompositeExplicitAutograd")

        def values():
            found = importlib.import_module("demo.sub.leaf")
            numbers = [demo.sub.leaf.N, leaf.N, found.N, aid.N, torch.ops.demo_ops.twice(2), torch.ops.more.again(3)]
            return [*numbers, getattr(torch.ops, SPACE).same(torch.ones(())).item(), torch.ops.py_library.one(), ops]
        """
    files = {
        "ops.cpp": ops,
        "demo/__init__.py": b"\xef\xbb\xbffrom demo.sub.inner import values\r\nkept = 1\r\n",
        "demo/sub/__init__.py": "",
        "demo/sub/inner.py": inner,
        "demo/sub/leaf.py": "from helper import N\nTEXT = 'é'\n",
        "demo/tiles.json": "{}",
        "helper.py": "N = 7\n",
        "unrelated.py": "",
        "test/test_it.py": "import torch, demo.sub.inner\nfrom demo.sub import leaf\n"
        "def test(): assert demo.sub.inner.values()[0] == leaf.N and not hasattr(torch.ops.more, 'again')\n",
    }
    options = "packages=['demo', 'demo.sub'], py_modules=['helper', 'unrelated'], package_data={'demo': ['*.json']}"
    source, kernel = (
        project(tmp_path, "CppExtension('demo._C', ['ops.cpp'])", files, options=options),
        tmp_path / "kernel",
    )
    assert "`unrelated` is left out" in port(source).stderr
    package = kernel / "torch-ext/demo"
    assert (package / "__init__.py").read_bytes() == b"\xef\xbb\xbffrom .sub.inner import values\r\nkept = 1\r\n"
    assert (package / "sub/leaf.py").read_bytes() == "from ..helper import N\nTEXT = 'é'\n".encode()
    assert (package / "sub/inner.py").read_text().startswith("'demo_ops::twice is a docstring'\n")

    build(kernel, "--out", tmp_path / "first")
    assert (tmp_path / "first" / CPU / "tiles.json").exists()
    write_tree(package, {"helper.py": "N = 8\n"})
    build(kernel)
    both = evaluate("[it.values() for it in loaded]", tmp_path / "first" / CPU, kernel / "build" / CPU)
    assert both == str([[n, n, n, n, 4, 6, 1.0, 1, "taken"] for n in (7, 8)])
    write_tree(package, {"helper.py": "N = 7\n"})
    assert "1 passed" in kernel_builder("test", kernel, "--python", sys.executable).stdout


def test_a_module_with_no_package_is_the_kernel(tmp_path):
    files = {"a.cpp": ANSWER, "wrapper.py": "from plain_ext import answer\n"}
    files["test_a.py"] = "import wrapper\ndef test(): assert wrapper.answer() == 42\n"
    port(project(tmp_path, "CppExtension('plain_ext', ['a.cpp'])", files, options="packages=[]"))
    assert manifest(tmp_path / "kernel")["general"]["name"] == "plain-ext"
    assert "1 passed" in kernel_builder("test", tmp_path / "kernel", "--python", sys.executable).stdout
    assert loaded(tmp_path / "kernel", "kernel.answer()") == "42"


def test_several_modules_keep_their_own_definitions_and_a_shared_source(tmp_path):
    own = "[[gnu::noipa]] inline int own() { return %d; }\nint shared();\nint answer() { return own() + shared(); }"
    files = {"a.cpp": PYBIND % (own % 1), "b.cpp": PYBIND % (own % 2), "shared.cpp": "int shared() { return SHARE; }\n"}
    files["demo/__init__.py"] = "import second\nfrom demo import first\n"
    modules = [("demo.first", "a", 10), ("second", "b", 20)]
    listed = [
        f"CppExtension('{it}', ['{own}.cpp', 'shared.cpp'], define_macros=[('SHARE', {n})])" for it, own, n in modules
    ]
    port(project(tmp_path, ", ".join(listed), files))
    assert loaded(tmp_path / "kernel", "kernel.first.answer(), kernel.second.answer()") == "11 22"


def test_flags_architectures_and_requirements_carry_over(tmp_path):
    nvcc = [
        "-O3",
        "-std=c++17",
        "-U__CUDA_NO_HALF_OPERATORS__",
        "--threads",
        "4",
        "-I",
        "/kernel-builder/project/inc",
        "-Xptxas",
        "-v",
    ]
    nvcc += ["-gencode", "arch=compute_80,code=sm_80", "-gencode=arch=compute_100f,code=sm_100"]
    nvcc += ["-gencode", "arch=compute_90,code=[sm_90,compute_90]"]
    arguments = {"cxx": ["-march=native", "-DPy_LIMITED_API=0x03090000", "-fopenmp"], "nvcc": nvcc}
    arguments["cxx"] += ["-Wl,-rpath,/here,--as-needed", "-Wl,-rpath", "-Wl,/there"]
    extension = f"CUDAExtension('demo._C', ['a.cpp', 'b.cu'], libraries=['cufft'], extra_compile_args={arguments})"
    files = {"a.cpp": ANSWER, "b.cu": "#include <b.h>\n", "inc/b.h": "#define CHECK assert(1)\n", "inc/unused.h": ""}
    files["demo/__init__.py"] = "import einops\n"
    options = "packages=['demo'], install_requires=['torch>=2', 'ninja', 'einops', 'scipy>=1']"
    shown = port(project(tmp_path, extension, files, "", options), **WITH_CUDA).stderr
    assert "`-march=native` is left out" in shown and "does not build for the CPU" in shown
    written = manifest(tmp_path / "kernel")
    assert (written["general"]["backends"], written["general"]["python-depends"]) == (["cuda"], ["einops"])
    names = ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")
    macros = [*(f"-D__CUDA_NO_{name}__" for name in names), "-U__CUDA_NO_HALF_OPERATORS__"]
    common = {"backend": "cuda", "depends": ["torch"]}
    assert list(written["kernel"].values()) == [
        common | {"src": ["a.cpp"], "cxx-flags": ["-fno-strict-overflow", "-fopenmp", "-O2", "-lcufft"]},
        common
        | {
            "src": ["b.cu", "inc/b.h"],
            "include": ["inc"],
            "cuda-flags": [*macros, "-Xptxas", "-v", "-std=c++17", "-UNDEBUG"],
            "cuda-capabilities": ["8.0", "9.0+PTX", "10.0f"],
        },
    ]
    assert manifest(tmp_path / "kernel", "kernel-builder.toml")["python"] == {"requires": ["scipy>=1"]}


def test_no_library_or_choice_of_code_is_dropped_in_silence(tmp_path):
    libraries = ["rtree", "torchvision", "pthread", "python3.12"]
    link = ["-Xlinker", "--wrap", "-Xlinker", "malloc", "-Wl,-rpath,/wrappers", "-Wl,-O1,--defsym=a=b"]
    nvcc = {"cxx": [], "nvcc": ["-arch=compute_80", "-code=sm_90"]}
    more = f"libraries={libraries}, extra_link_args={link}, extra_compile_args={nvcc}"
    files = {"a.cpp": ANSWER, "b.cu": "", "demo/__init__.py": ""}
    source = project(tmp_path, f"CUDAExtension('demo._C', ['a.cpp', 'b.cu'], {more})", files)
    shown = port(source, "--backends=cuda", **WITH_CUDA, status=1).stderr
    assert "`-lrtree` names a library that this variant cannot have" in shown
    assert "`-code=sm_90` builds one GPU's code for another" in shown
    flags = manifest(tmp_path / "kernel")["kernel"]["C_cuda"]["cxx-flags"]
    assert flags[flags.index("-lrtree") :] == ["-lrtree", "-ltorchvision", "-Wl,--wrap=malloc", "-Wl,--defsym=a=b"]


def test_a_backend_is_passed_over_only_if_the_matrix_has_no_variant_for_it(tmp_path):
    source = project(tmp_path, "CppExtension('demo._C', ['a.cpp'])", {"a.cpp": ANSWER, "demo/__init__.py": ""})
    shown = port(source, "--public-env=TORCH_CUDA_ARCH_LIST=3.0", **WITH_CUDA, status=1).stderr
    assert "cannot build for 3.0" in shown and "no variant" not in shown and not (tmp_path / "kernel").exists()
    assert "the matrix has no variant for cuda" in port(source).stderr


def test_a_file_of_settings_reaches_the_build_and_is_needed_again(tmp_path):
    extension = "CppExtension('demo._C', ['a.cpp'], define_macros=[('TILE', os.getenv('TILE', '1'))])"
    source = project(tmp_path, extension, {"a.cpp": ANSWER, "demo/__init__.py": ""})
    settings = write_tree(tmp_path, {"own.toml": '[build.env]\nTILE = "64"\n'}) / "own.toml"
    port(source, "--settings", settings)
    assert "give --settings again" in port(source, status=1).stderr
    assert "-DTILE=64" in manifest(tmp_path / "kernel")["kernel"]["C_cpu"]["cxx-flags"]


def test_a_wheel_requires_what_the_project_did(tmp_path):
    options = "packages=['demo'], install_requires=['scipy>=1']"
    port(
        project(tmp_path, "CppExtension('demo._C', ['a.cpp'])", {"a.cpp": ANSWER, "demo/__init__.py": ""}, "", options)
    )
    build(tmp_path / "kernel")
    assert "scipy>=1" in metadata(pack(tmp_path / "kernel", tmp_path / "dist")[0]).get_all("Requires-Dist")


def test_each_backend_has_its_own_modules_and_the_twin_for_the_cpu_gives_way(tmp_path):
    ops = '#include <torch/library.h>\nTORCH_LIBRARY(demo, m) { m.def("gpu", [] { return int64_t(GPU); }); }\n'
    package = """
        import os, torch
        from importlib.machinery import PathFinder

        specs = [PathFinder.find_spec(name, [os.path.dirname(__file__)]) for name in ("_ops_cuda", "_ops_cpu")]
        torch.ops.load_library((specs[0] or specs[1]).origin)
        try:
            from . import _ops_cuda
        except ImportError:
            _ops_cuda = None
        said = torch.ops.demo.gpu(), _ops_cuda, specs[0]
        """
    for_cpu = "CppExtension('demo._ops_cpu', ['ops.cpp'], define_macros=[('GPU', 0)])"
    for_gpu = "CUDAExtension('demo._ops_cuda', ['ops.cpp', 'k.cu'], define_macros=[('GPU', 1)])"
    before = f"more = [{for_gpu}] if torch.cuda.is_available() else []"
    files = {"ops.cpp": ops, "k.cu": "", "demo/__init__.py": package}
    port(project(tmp_path, f"{for_cpu}, *more", files, before), **WITH_CUDA)
    sections = manifest(tmp_path / "kernel")["kernel"]
    assert {name: sorted(it["src"]) for name, it in sections.items()} == {
        "ops_cpu": ["ops.cpp"],
        "ops_cuda": ["k.cu", "ops.cpp"],
    }
    assert "-DGPU=1" in sections["ops_cuda"]["cuda-flags"] and "cuda-capabilities" not in sections["ops_cuda"]
    assert loaded(tmp_path / "kernel", "kernel.said") == "(0, None, None)"


def test_gpu_code_keeps_its_architecture_and_gets_no_macro_of_ours(tmp_path):
    before = "assert torch.cuda.get_device_capability() == (9, 0)\nopen('demo/info.py', 'w').write('')"
    flags = {"cxx": [], "nvcc": ["-gencode", "arch=compute_90a,code=sm_90a"]}
    extension = f"CUDAExtension('demo._C', ['a.cpp', 'b.cu'], extra_compile_args={flags})"
    checks = "#if defined(ENABLE_FP8) || defined(USE_CUDA) || defined(CUDA_KERNEL) || defined(NDEBUG)\n#error\n#endif\n"
    files = {"a.cpp": ANSWER, "b.cu": checks + "__global__ void k() {}\n", "demo/__init__.py": ""}
    port(project(tmp_path, extension, files, before), "--backends=cuda", **WITH_CUDA)
    assert manifest(tmp_path / "kernel")["kernel"]["C_cuda"]["cuda-capabilities"] == ["9.0a"]
    build(tmp_path / "kernel", variant=CUDA)


def test_what_differs_between_releases_of_torch_or_backends_is_listed(tmp_path):
    before = "open('demo/info.py', 'w').write(f'GPU = {bool(torch.version.cuda)}')"
    extension = "CppExtension('demo._C', ['a.cpp'], define_macros=[('MINOR', torch.__version__.split('.')[1])])"
    options = "packages=['demo'], entry_points={'old': ['a = demo'] if '2.13' in torch.__version__ else []}"
    source = project(tmp_path, extension, {"a.cpp": ANSWER, "demo/__init__.py": ""}, before, options)
    shown = port(source, "--backends=cpu", torch=(), status=1).stderr
    assert "the project has entry points" in shown and "this is so with torch 2.13" in shown
    assert "build.toml is as the project builds with torch" in shown and '"-DMINOR=13"' in shown
    shown = port(source, "--backends=cpu,cuda", **WITH_CUDA, status=1).stderr
    assert "demo/info.py differs for cpu" in shown and "build.toml is as" not in shown
    assert manifest(tmp_path / "kernel", "kernel-builder.toml")["matrix"] == {"torch": ["2.14"]}


def test_a_cmake_project_ports_with_what_it_generates(tmp_path):
    lists = """
        cmake_minimum_required(VERSION 3.20)
        project(demo C CXX)
        find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
        execute_process(COMMAND ${Python_EXECUTABLE} -c "import torch; print(torch.__path__[0], end='')"
                        OUTPUT_VARIABLE TORCH)
        add_executable(generate generate.c)
        add_custom_command(OUTPUT made.c COMMAND generate > made.c DEPENDS generate)
        add_library(made STATIC made.c)
        set_target_properties(made PROPERTIES POSITION_INDEPENDENT_CODE ON)
        configure_file(config.h.in config.h)
        Python_add_library(_C MODULE a.cpp)
        target_include_directories(_C PRIVATE ${TORCH}/include ${CMAKE_BINARY_DIR})
        target_link_libraries(_C PRIVATE made)
        install(TARGETS _C DESTINATION demo)
        """
    answer = '#include "config.h"\nextern "C" int made();\nint answer() { return made() + sizeof NAME; }'
    files = {
        "pyproject.toml": '[build-system]\nrequires = ["scikit-build-core", "cmake"]\n'
        'build-backend = "scikit_build_core.build"\n[project]\nname = "demo"\nversion = "1"\n',
        "CMakeLists.txt": lists,
        "generate.c": '#include <stdio.h>\nint main(void) { puts("int made(void) { return 37; }"); }\n',
        "config.h.in": '#define NAME "@PROJECT_NAME@"\n',
        "a.cpp": (PYBIND % answer).replace("TORCH_EXTENSION_NAME", "_C"),
        "demo/__init__.py": "from demo._C import answer\n",
    }
    source = write_tree(tmp_path / "top/bindings", files).parent
    for written in ("files written", "0 files written"):
        assert written in port(source, "--backends=cpu", "--subfolder=bindings").stderr
    assert loaded(tmp_path / "kernel", "kernel.answer()") == "42"


def test_generated_headers_and_those_of_submodules_are_found(tmp_path):
    before = """
import subprocess
subprocess.run(["git", "submodule", "update", "--init"], check=True)
folders = [os.path.abspath(it) for it in ('build/made', 'third/lib/include')]
Base = BuildExtension
class BuildExtension(Base):
    def run(self):
        os.makedirs("build/made", exist_ok=True)
        open("build/made/made.h", "w").write("#define MADE 40")
        super().run()
"""
    extension = "CppExtension('demo._C', ['a.cpp'], include_dirs=folders)"
    answer = "#include <made.h>\n#include <lib.h>\nint answer() { return MADE + LIB; }"
    files = {"a.cpp": PYBIND % answer, "demo/__init__.py": "from demo._C import answer\n"}
    source = project(tmp_path, extension, files | {".gitmodules": '[submodule "lib"]\n\tpath = third/lib\n'}, before)
    commit(source)
    assert "the submodule third/lib is empty" in port(source, status=1).stderr
    port(write_tree(source, {"third/lib/include/lib.h": "#define LIB 2\n"}))
    assert loaded(tmp_path / "kernel", "kernel.answer()") == "42"


def test_setup_py_has_no_network_and_sees_no_file_or_variable_of_the_users(tmp_path):
    secret = write_tree(tmp_path, {"secret.h": "hush"}) / "secret.h"
    with socket.create_server(("127.0.0.1", 0)) as server:
        before = f"""
import socket
assert socket.socket().connect_ex({server.getsockname()}) != 0
assert not os.path.exists("{secret}") and "MY_TOKEN" not in os.environ and os.environ["GIVEN"] == "a b"
open("a.cpp", "a").write('#include "link.h"' + chr(10))
os.path.islink("link.h") or os.symlink("{secret}", "link.h")
"""
        source = project(
            tmp_path, "CppExtension('demo._C', ['a.cpp'])", {"a.cpp": ANSWER, "demo/__init__.py": ""}, before
        )
        port(source, "--env", "GIVEN=a b", "--backends=cpu", env={"MY_TOKEN": "hush"})
    assert not any(b"hush" in content for content in read_tree(tmp_path / "kernel").values())


def test_a_setup_py_that_fails_or_builds_nothing_says_what_to_try(tmp_path):
    source = project(tmp_path, "", {"demo/__init__.py": ""}, "import not_installed")
    shown = port(source, status=1).stderr
    assert '"setup.py", line 4' in shown and "--with not_installed" in shown
    shown = port(project(tmp_path, "", {}, "os.getenv('DEMO_BUILD')")).stderr
    assert "the kernel is only Python" in shown and "DEMO_BUILD" in shown
    assert "is inside the project" in kernel_builder("port", source, "--out", source / "k", status=1).stderr


def test_what_cannot_be_converted_is_listed_until_it_is_done(tmp_path):
    module = PYBIND % "int answer();\nvoid more(pybind11::module m) { pybind11::class_<int>(m, 0); }"
    package = (
        "import torch\ntorch.ops.load_library('x.so')\nfrom torch.utils.cpp_extension import load\nload('x', [])\n"
    )
    extension = "CppExtension('demo._C', ['a.cpp'], extra_objects=['prebuilt.a'])"
    source, kernel = project(tmp_path, extension, {"a.cpp": module, "demo/__init__.py": package}), tmp_path / "kernel"
    (source / "prebuilt.a").write_bytes(b"!<arch>\n")
    shown = port(source, status=1).stderr
    for place in ("kernel/a.cpp:3:33", "demo/__init__.py:2:1", "demo/__init__.py:4:1", "source/setup.py:5:"):
        assert place in shown, shown
    assert shown.count("error:") == 5
    write_tree(kernel, {"a.cpp": ANSWER, "torch-ext/demo/__init__.py": ""})
    (kernel / "build.toml").write_text((kernel / "build.toml").read_text() + "# prebuilt.a is not needed.\n")
    assert "your changes to a.cpp, build.toml, torch-ext/demo/__init__.py kept" in port(source).stderr


def test_porting_again_takes_the_projects_changes_and_keeps_the_authors(tmp_path):
    lines = "".join(f"line{number} = {number}\n" for number in range(9))
    names = ["plain", "merged", "clashing", "gone", "gone_but_changed", "deleted"]
    files = {"a.cpp": ANSWER, "demo/__init__.py": ""} | {f"demo/{name}.py": lines for name in names}
    source = project(tmp_path, "CppExtension('demo._C', ['a.cpp'])", files, "assert os.environ['WANTED']")
    port(source, "--env", "WANTED=1", "--backends", "cpu")
    package = tmp_path / "kernel/torch-ext/demo"
    mine, theirs = lines.replace("= 0", "= 'mine'"), lines.replace("= 8", "= 'theirs'")
    write_tree(
        package, {"merged.py": mine, "clashing.py": lines.replace("= 8", "= 'mine'"), "gone_but_changed.py": mine}
    )
    (package / "deleted.py").unlink()
    write_tree(
        source / "demo", dict.fromkeys(["plain.py", "merged.py", "clashing.py", "added.py", "deleted.py"], theirs)
    )
    for name in ("gone", "gone_but_changed"):
        (source / f"demo/{name}.py").unlink()

    for _ in range(2):
        assert "both you and the project have changed" in port(source, status=1).stderr
        found = {name: text.decode() for name, text in read_tree(package).items() if not name.startswith("_")}
        assert found == {
            "added.py": theirs,
            "clashing.py": lines.replace("= 8", "= 'mine'"),
            "clashing.py.new": theirs,
            "gone_but_changed.py": mine,
            "merged.py": mine.replace("= 8", "= 'theirs'"),
            "plain.py": theirs,
        }
    (package / "clashing.py.new").unlink()
    assert "0 files written" in port(source).stderr


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    kernel = write_tree(tmp_path / "kernel", {"build.toml": "mine"})
    source = write_tree(tmp_path / "source", {"a.cpp": ANSWER})
    assert "has files that `port` did not write" in port(source, status=1).stderr
    assert read_tree(kernel) == {"build.toml": b"mine"}


LOOSE = {
    "main.cpp": '#include "factor.h"\ntorch::Tensor scale(torch::Tensor x);\nint factor() { return FACTOR; }\n',
    "more.cpp": "int factor();\nstatic at::Tensor inner(at::Tensor x) { return x * factor(); }\n"
    'at::Tensor scale(at::Tensor x) { return AT_DISPATCH_ALL_TYPES(x.type(), "x", [&] { return inner(x); }); }\n',
    "factor.h": "#define FACTOR 3\n",
}


def test_loose_files_are_bound_as_load_inline_would(tmp_path):
    source = write_tree(tmp_path / "source", LOOSE)
    assert "Binding scale\n" in port(source).stderr
    shown = port(source, "--functions", "scale,facter", status=1).stderr
    assert "did you mean `factor`?" in shown
    kernel_builder(
        "port", source / "main.cpp", source / "more.cpp", "--out", tmp_path / "kernel", "--functions", "scale,factor"
    )
    assert loaded(tmp_path / "kernel", "kernel.scale(torch.ones(())).item(), kernel.factor()") == "3.0 3"


@pytest.mark.parametrize("ending, backend", [("cu", "cuda"), ("hip", "rocm")])
def test_a_loose_gpu_file_chooses_the_backend_and_binds_no_kernel(tmp_path, ending, backend):
    text = "__global__ void run(torch::Tensor x) {}\nvoid launch(torch::Tensor x) {}\n"
    assert "Binding launch\n" in port(write_tree(tmp_path / "source", {f"a.{ending}": text})).stderr
    assert manifest(tmp_path / "kernel")["general"]["backends"] == [backend]
