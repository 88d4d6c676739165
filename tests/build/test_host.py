"""The host engine, with this machine's compiler."""

import importlib.util
import json
import sys
from pathlib import Path

import pytest
from harness import CPU, CUDA, counts, evaluate, example, kernel_builder, metadata, run, tiny_kernel, write_tree
from installed import empty_library, host, host_build, stand_in_torch, tool

TWO_FILES = {"a.cpp": '#include "a.h"\nextern "C" int answer() { return A; }\n', "a.h": "#define A 1\n", "b.cpp": ""}


def test_a_real_kernel_builds_with_the_installed_torch_and_passes_its_tests(tmp_path):
    kernel = example("stable-scale", tmp_path / "scale")
    report = host_build(kernel).json
    assert (report["engine"], report["variants"][0]["status"]) == ("host", "built")
    local = {"LOCAL_KERNELS": f"examples/stable-scale={kernel}/build"}
    run(sys.executable, "-m", "pytest", "-q", "tests", cwd=kernel, env=local)


def test_only_what_changed_is_compiled_again(tmp_path):
    kernel = tiny_kernel(tmp_path / "a $b é;[", TWO_FILES)
    assert counts(host_build(kernel, "--unit", "b.*")) == ("skipped", 1, 0)
    first = host_build(kernel)
    assert counts(first) == ("built", 2, 1) and "differs from the pin" not in first.stderr
    assert counts(host_build(kernel)) == ("fresh", 0, 3)
    (kernel / "a.h").write_text("#define A 2\n")
    assert counts(host_build(kernel)) == ("built", 2, 1)
    assert counts(host_build(kernel, "--no-cache")) == ("built", 3, 0)
    assert evaluate("kernel.library.answer()", kernel) == "2"
    versions = metadata(kernel, CPU)["toolchain"]
    assert versions["torch"].startswith("2.13.") and versions["python"] == sys.version.split()[0]
    assert versions["compiler"] == run("c++", "--version").stdout.splitlines()[0]
    kernel_builder("check-builds", kernel)


def test_a_torch_that_is_built_again_under_its_version_compiles_everything_again(tmp_path):
    torch = importlib.util.find_spec("torch").submodule_search_locations[0]
    (tmp_path / "site").mkdir()
    run("cp", "-as", torch, tmp_path / "site")
    kernel, variables = tiny_kernel(tmp_path / "kernel"), host(PYTHONPATH=tmp_path / "site")
    first = counts(host_build(kernel, env=variables))
    assert counts(host_build(kernel, env=variables))[0] == "fresh"
    write_tree(tmp_path / "site", {"torch/lib/libnew.so": ""})
    assert counts(host_build(kernel, env=variables)) == first


def test_a_virtual_environment_on_conda_has_condas_torch(tmp_path):
    run(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", tmp_path / "venv")
    kernel = tiny_kernel(tmp_path / "kernel")
    host_build(kernel, env=host(KERNEL_BUILDER_PYTHON=tmp_path / "venv/bin/python"))
    assert evaluate("kernel.library.answer()", kernel) == "42"


def test_compilers_get_the_environment_without_credentials(tmp_path):
    secrets = "HF_TOKEN HUGGING_FACE_HUB_TOKEN HF_OIDC_RESOURCE ACTIONS_ID_TOKEN_REQUEST_URL GH_TOKEN npm_authToken"
    spy = write_tree(tmp_path, {"spy": f'#!/bin/sh\nenv >> {tmp_path}/seen\nexec c++ "$@"\n'}) / "spy"
    spy.chmod(0o755)
    variables = dict.fromkeys(secrets.split(), "hush") | {"CXX": spy, "MY_SETTING": "kept"}
    host_build(tiny_kernel(tmp_path / "k"), env=host(**variables))
    seen = (tmp_path / "seen").read_text()
    assert "MY_SETTING=kept" in seen and "hush" not in seen


def test_long_lines_go_in_response_files_and_clang_works_too(tmp_path):
    flags = [f"-DUNUSED{index}={'x' * 100}" for index in range(1500)] + ['-DTEXT="a b;#"']
    kernel = tiny_kernel(tmp_path, {"a.cpp": "static_assert(sizeof TEXT == 6);"}, f"cxx-flags = {json.dumps(flags)}")
    assert counts(host_build(kernel, env=host(CXX=tool("clang++")))) == ("built", 2, 0)


def test_portability_is_a_warning_here_and_an_error_in_upload(tmp_path, hub):
    source = 'extern "C" void PyType_GetName();\nextern "C" void later() { PyType_GetName(); }\n'
    kernel = tiny_kernel(tmp_path, {"a.cpp": source})
    built = host_build(kernel)
    assert "warning: " in built.stderr and "PyType_GetName was added in 3.11" in built.stderr
    refused = kernel_builder("upload", kernel, "--repo-id", "acme/tiny", env=hub.env(), status=1)
    assert "PyType_GetName was added in 3.11" in refused.stderr


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("void f() {\n  oops;\n}\n", ["cannot compile a.cpp", "/a.cpp:2:3: error"]),
        ('#include "unlisted.h"\n', ['add "unlisted.h" to `src`']),
        ("void absent(); void f() { absent(); }\n", ["absent(), wanted by a.cpp"]),
    ],
)
def test_failures_name_the_source(tmp_path, source, expected):
    kernel = write_tree(tiny_kernel(tmp_path, {"a.cpp": source}), {"unlisted.h": ""})
    failed = host_build(kernel, status=1)
    assert all(text in failed.stderr for text in expected), failed.stderr
    assert not (kernel / "build" / CPU).exists()


@pytest.mark.parametrize(
    ("backend", "general", "flags", "reason"),
    [
        ("cpu", "", [], "cuda is not in `general.backends`"),
        ("cpu", "", ["--backend", "xpu"], "xpu is not in `general.backends`"),
        ("cuda", 'cuda.minver = "13.2"', ["--backend", "cuda"], "CUDA 13.0 is below `general.cuda.minver`"),
    ],
)
def test_a_kernel_that_excludes_the_installation_is_skipped(tmp_path, backend, general, flags, reason):
    kernel = tiny_kernel(tmp_path / "k", backend=backend, general=general)
    variables = host(PYTHONPATH=stand_in_torch(tmp_path, cuda="13.0"), CUDA_HOME=tmp_path / "not needed")
    skipped = host_build(kernel, *flags, env=variables)
    assert counts(skipped)[0] == "skipped" and reason in skipped.stderr
    assert reason in skipped.json["variants"][0]["reason"]


def test_what_is_missing_is_named(tmp_path):
    kernel = tiny_kernel(tmp_path / "k", backend="cuda")
    cuda_torch = stand_in_torch(tmp_path, cuda="13.0")
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")
    for flags, variables, message in [
        ([], {"KERNEL_BUILDER_PYTHON": tmp_path / "bare/bin/python"}, "bare/bin/python has no torch"),
        (["--backend", "cuda"], {}, "the installed torch is for cpu"),
        ([], {"PYTHONPATH": cuda_torch, "CUDA_PATH": tmp_path}, "which has no bin/nvcc"),
        (["--system", "x86_64-windows"], {}, "cannot build for x86_64-windows"),
    ]:
        assert message in host_build(kernel, *flags, env=host(**variables), status=1).stderr
    kernel = tiny_kernel(tmp_path / "cpu")
    assert "CXX is `ccache g++`" in host_build(kernel, env=host(CXX="ccache g++"), status=1).stderr
    assert f"it builds {CPU}" in host_build(kernel, "--variant", "torch211*", status=1).stderr


def test_cuda_is_named_after_the_toolkit_which_must_agree_with_torch(tmp_path):
    kernel = tiny_kernel(tmp_path / "k", {"k.cu": "__global__ void fill(int *x) { *x = 1; }\n"}, backend="cuda")
    toolkit = kernel_builder("fetch", kernel, "--variant", CUDA, "--json").json[CUDA]["cuda"]

    def variables(cuda):
        torch = stand_in_torch(tmp_path / cuda, f"2.11.0+cu{cuda}", ["torch_cuda", "c10_cuda"], cuda=cuda)
        return host(PYTHONPATH=torch, CUDA_HOME=toolkit)

    assert "is for cuda-12.8" in host_build(kernel, env=variables("12.8"), status=1).stderr
    built = host_build(kernel, "--archs", "8.0,9.0a", "-j2", env=variables("13.2"))
    assert "torch 2.11 with cuda-13.0 differs from the pin" in built.stderr
    written = metadata(kernel, "torch211-cxx11-cu130-x86_64-linux")
    assert written["backend"]["archs"] == ["8.0", "9.0a"] and written["toolchain"]["cuda"].startswith("13.0.")


def test_rocm_converts_cuda_sources_and_compiles_code_for_amd_gpus(tmp_path):
    # Real Clang and torch's real hipify. AMD's headers and libraries are stand-ins.
    runtime = """
        #define __global__ __attribute__((global))
        struct dim3 { unsigned x, y, z; };
        typedef struct ihipStream_t *hipStream_t;
        extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, hipStream_t);
        """
    version = "".join(f"#define HIP_VERSION_{part}\n" for part in ("MAJOR 7", "MINOR 2", "PATCH 1"))
    rocm = write_tree(tmp_path / "rocm", {"include/hip/hip_runtime.h": runtime, "include/hip/hip_version.h": version})
    (rocm / "llvm").symlink_to(tool("clang++").parent.parent)
    hidden = ["PopCallConfiguration", "RegisterFatBinary", "RegisterFunction", "UnregisterFatBinary"]
    empty_library(rocm / "lib/libamdhip64.so", ["hipLaunchKernel", *(f"__hip{name}" for name in hidden)])
    torch = stand_in_torch(tmp_path, libraries=["torch_hip", "c10_hip"], hip="7.2.1")
    (torch / "torch/utils").symlink_to(Path(importlib.util.find_spec("torch").origin).with_name("utils"))

    files = {
        "k_cuda/fill.cu": '#include <cuda_runtime.h>\n#include "stream.h"\n__global__ void fill(int *x) { *x = 1; }\n',
        "k_cuda/stream.h": "extern cudaStream_t stream;\n",
        "copy.hip": "#include <hip/hip_runtime.h>\n__global__ void copy(int *x) { x[0] = x[1]; }\n",
    }
    section = 'rocm-archs = ["gfx942", "gfx1100", "gfx940"]\nhip-flags = ["-nogpuinc", "-nogpulib"]'
    kernel = tiny_kernel(tmp_path / "k", files, section, backend="rocm")
    variables = host(PYTHONPATH=torch, ROCM_PATH=rocm)
    host_build(kernel, env=variables)
    variant = "torch213-cxx11-rocm72-x86_64-linux"
    assert metadata(kernel, variant)["backend"] == {"type": "rocm", "archs": ["gfx1100", "gfx942"]}
    (library,) = (kernel / "build" / variant).glob("*.so")
    assert library.read_bytes().count(b"hipv4-amdgcn-amd-amdhsa--gfx942") == 2
    assert (kernel / "k_cuda/fill.cu").read_text() == files["k_cuda/fill.cu"]
    refused = kernel_builder("plan", kernel, "--installed", "--cmake", tmp_path / "out", env=variables, status=1)
    assert "cannot convert k_cuda/fill.cu" in refused.stderr
