"""C, Rust, GPU code that is linked across sources, NVIDIA's rarer libraries, and sections that keep their symbols."""

import sys

import pytest
from harness import (
    CPU,
    CUDA,
    build,
    commit,
    counts,
    evaluate,
    example,
    kernel_builder,
    library,
    read_tree,
    run,
    tiny_kernel,
    write_tree,
)
from installed import host, host_build, stand_in_torch
from nix_rig import add_flake

RUST = "tvm-ffi01-cpu-x86_64-linux"
HOPPER = 'cuda-capabilities = ["9.0"]\n'
LINKED = {
    "helper.cu": "__device__ float doubled(float x) { return 2 * x; }\n",
    "main.cu": "__device__ float doubled(float);\n__global__ void child(float *x) { *x = doubled(*x); }\n"
    "__global__ void parent(float *x) { child<<<1, 1>>>(x); }\n",
}


def test_c_is_compiled_as_c_with_the_sections_flags(tmp_path, engine):
    files = {
        "a.c": '#include "table.c"\nint answer(void) { int class = N; void *p = &class; int *q = p; return *q + T; }\n',
        "table.c": "enum { T = 2 };\n#ifndef N\n#error a file that is included is not compiled\n#endif\nint table;\n",
        "b.cpp": "static_assert(__cplusplus >= 201703);\n",
    }
    build(tiny_kernel(tmp_path, files, 'cxx-flags = ["-DN=40", "-std=c++17", "-std=c11", "-Werror"]'), env=engine)
    assert evaluate("kernel.library.answer()", tmp_path / "build" / CPU) == "42"


@pytest.mark.parametrize("spelling", ['"registration.h"', "<registration.h>"])
def test_any_section_finds_registration_h(tmp_path, spelling):
    source = f"#if __has_include({spelling})\n#include {spelling}\nREGISTER_EXTENSION(TORCH_EXTENSION_NAME)\n#endif\n"
    build(write_tree(tiny_kernel(tmp_path, {"deep/a.cpp": source}), {"torch-ext/binding.cpp": ""}))
    evaluate("kernel", tmp_path / "build" / CPU)


def test_a_kernels_own_registration_h_wins(tmp_path):
    files = {
        "csrc/registration.h": "#define OWN 5\n",
        "a.cpp": '#include <registration.h>\nextern "C" int own() { return OWN; }\n',
    }
    build(tiny_kernel(tmp_path, files))
    assert evaluate("kernel.library.own()", tmp_path / "build" / CPU) == "5"


def test_a_separate_section_keeps_its_functions_and_statics(tmp_path, engine):
    source = """
        [[gnu::noipa]] inline int next() { static int count = %d; return ++count; }
        int plain() { return next(); }
        extern "C" int kernel_builder_%s() { return plain(); }
        """
    second = '[kernel.second]\nbackend = "cpu"\ndepends = []\nsrc = ["b.cpp"]'
    kernel = write_tree(tiny_kernel(tmp_path, {"a.cpp": source % (10, "a")}, second), {"b.cpp": source % (20, "b")})
    assert "multiple definition" in build(kernel, env=engine, status=1).stderr
    write_tree(kernel, {"kernel-builder.toml": 'snapshot = "2026-09-02"\nlink.separate = ["second"]\n'})
    build(kernel, env=engine)
    assert (
        evaluate("kernel.library.kernel_builder_a(), kernel.library.kernel_builder_b()", kernel / "build" / CPU)
        == "11 21"
    )
    assert "CMake alone" in kernel_builder("plan", kernel, "--cmake", tmp_path / "cmake", status=1).stderr


def test_gpu_code_is_linked_across_sources_with_the_same_bytes_each_time(tmp_path, toolchains):
    section = 'cuda-capabilities = ["8.0", "9.0+PTX"]\ncuda-flags = ["-rdc=true"]'
    kernel = tiny_kernel(tmp_path / "first", LINKED, section, "cuda")
    assert build(kernel, variant=CUDA).json["variants"][0]["steps"]["nvlink"] in (
        {"run": 2, "cached": 0},
        {"run": 0, "cached": 2},
    )
    cuobjdump = next(path for path in toolchains if path.name.startswith("cuda-")) / "bin/cuobjdump"
    functions = run(cuobjdump, "--dump-elf-symbols", "--gpu-architecture=sm_80", library(kernel, CUDA)).stdout
    assert "_Z7doubledf" in functions and "_Z6parentPf" in functions and " U _Z7doubledf" not in functions
    again = tiny_kernel(tmp_path / "second", LINKED, section, "cuda")
    build(again, "--no-cache", variant=CUDA)
    assert library(again, CUDA).read_bytes() == library(kernel, CUDA).read_bytes()


@pytest.mark.parametrize(
    "files, section, told",
    [
        (LINKED, HOPPER, 'add "-rdc=true"'),
        ({"main.cu": LINKED["main.cu"]}, HOPPER + 'cuda-flags = ["-dc"]', "Undefined reference to '_Z7doubledf'"),
        (
            {"main.cu": LINKED["main.cu"]},
            f'{HOPPER}cuda-flags = ["-dc"]\n[kernel.other]\nbackend = "cuda"\ndepends = []\nsrc = ["helper.cu"]\n'
            'cuda-flags = ["-dc"]\ncuda-capabilities = ["8.0"]',
            "the same `cuda-capabilities`",
        ),
    ],
)
def test_a_device_link_that_cannot_work_says_why(tmp_path, files, section, told):
    kernel = write_tree(tiny_kernel(tmp_path, files, section, "cuda"), LINKED)
    assert told in build(kernel, variant=CUDA, status=1).stderr


@pytest.mark.parametrize(
    "name, header, call, needed",
    [
        ("cufft", "cufft.h", "cufftGetVersion(&version)", "libcufft.so.12"),
        ("nvml", "nvml.h", "nvmlSystemGetCudaDriverVersion(&version)", "libnvidia-ml.so.1"),
        ("nvjitlink", "nvJitLink.h", "nvJitLinkDestroy(nullptr)", "libnvJitLink.so.13"),
        ("nvtx", "nvtx3/nvToolsExt.h", 'nvtxMarkA("here")', None),
        ("nvtx", "nvToolsExt.h", 'nvtxMarkA("here")', None),
        ("cudnn", "cudnn.h", "cudnnGetVersion()", None),
        ("nccl", "nccl.h", "ncclGetVersion(&version)", None),
    ],
)
def test_a_library_of_nvidias_is_fetched_and_linked_only_where_it_is_used(tmp_path, name, header, call, needed):
    def toolchain():
        return kernel_builder("plan", tmp_path, "--variant", CUDA, "--json").json["variants"][0]["toolchain"]

    tiny_kernel(tmp_path, {"a.cpp": f"// #include <{header}>\n"}, backend="cuda")
    before = toolchain()
    write_tree(tmp_path, {"a.cpp": f"#include <{header}>\nvoid call(int version) {{ {call}; }}\n"})
    assert set(toolchain()) - set(before) == {f"headers-{name}"}
    build(tmp_path, variant=CUDA)
    assert not needed or f"[{needed}]" in run("readelf", "--dynamic", library(tmp_path, CUDA)).stdout


def test_the_rust_example_loads_and_passes_its_tests_offline_once_fetched(tmp_path):
    kernel = example("rust-cube", tmp_path / "cube")
    kernel_builder("fetch", kernel)
    build(kernel, "--offline", variant=RUST)
    assert "3 passed" in kernel_builder("test", kernel, "--python", sys.executable).stdout
    write_tree(kernel, {"tvm-ffi-ext/rust_cube/more.py": ""})
    assert counts(build(kernel, variant=RUST)) == ("built", 0, 1)


def plain_crate(folder, dependency):
    """The example's manifest, with a crate that needs no tvm-ffi and has its `dependency` in a git repository."""
    package = '[package]\nname = "%s"\nversion = "0.1.0"\nedition = "2021"\n'
    repository = write_tree(dependency, {"Cargo.toml": package % "number", "src/lib.rs": "pub const N: i32 = 42;\n"})
    source = f"git+file://{repository}#{commit(repository)}"
    lock = '[[package]]\nname = "%s"\nversion = "0.1.0"\n'
    files = {
        "cube/Cargo.toml": package % "cube" + f'[dependencies]\nnumber.git = "file://{repository}"\n',
        "cube/Cargo.lock": f'version = 4\n{lock % "cube"}dependencies = ["number"]\n'
        f'{lock % "number"}source = "{source}"\n',
        "cube/build.rs": 'fn main() { println!("cargo::rustc-env=MADE=yes"); }\n',
        "cube/src/lib.rs": '#[no_mangle]\nextern "C" fn answer() -> i32 { number::N + env!("MADE").len() as i32 }\n',
    }
    kernel = write_tree(example("rust-cube", folder), files)
    (kernel / "build.toml").write_text(
        (kernel / "build.toml").read_text().replace("src = [", 'src = ["cube/build.rs", ')
    )
    write_tree(repository, {"src/lib.rs": "pub const N: i32 = 0;\n"})
    commit(repository)
    return kernel


def test_a_git_dependency_has_its_locked_commit_and_nix_gives_the_same_bytes(tmp_path, nix):
    kernel = plain_crate(tmp_path / "cube", tmp_path / "number")
    build(kernel, variant=RUST)
    assert evaluate(f"ctypes.CDLL({str(library(kernel, RUST))!r}).answer()", kernel / "build" / RUST) == "45"
    nix.kernel_builder("build", kernel, "--engine", "nix", "--no-cache", "--out", tmp_path / "nix")
    assert read_tree(tmp_path / "nix" / RUST) == read_tree(kernel / "build" / RUST)

    refused = nix.on_flake("build", add_flake(kernel), f"redistributable.{RUST}", status=100)
    assert "run `kernel-builder lock`" in refused.stderr
    kernel_builder("lock", kernel)
    nix.kernel_builder("fetch", kernel, "--nix")
    output, _ = nix.build_flake(kernel, f"redistributable.{RUST}")
    assert next(output.rglob("*.so")).read_bytes() == library(kernel, RUST).read_bytes()


def test_faults_in_a_rust_section_are_told(tmp_path):
    kernel = plain_crate(tmp_path / "cube", tmp_path / "number")
    write_tree(kernel, {"cube/src/lib.rs": "fn f() -> i32 { undeclared }\n"})
    assert "cube/src/lib.rs:1:17" in build(kernel, variant=RUST, status=1).stderr
    (kernel / "cube/Cargo.lock").unlink()
    assert "cargo generate-lockfile" in build(kernel, variant=RUST, status=1).stderr


def test_a_kernel_with_no_licence_builds_and_loads_but_is_not_published(tmp_path):
    manifest = tiny_kernel(tmp_path) / "build.toml"
    manifest.write_text(manifest.read_text().replace('license = "MIT"', ""))
    assert "builds but cannot be published" in build(tmp_path).stderr
    assert evaluate("kernel.library.answer()", tmp_path / "build" / CPU) == "42"
    assert "has no licence" in kernel_builder("wheel", tmp_path, "--out", tmp_path / "dist", status=1).stderr


def test_the_host_engine_makes_the_device_link_too(tmp_path):
    kernel = tiny_kernel(tmp_path / "kernel", LINKED, HOPPER + 'cuda-flags = ["-rdc=true"]', "cuda")
    toolkit = kernel_builder("fetch", kernel, "--variant", CUDA, "--json").json[CUDA]["cuda"]
    torch = stand_in_torch(tmp_path, "2.13.0+cu130", ["torch_cuda", "c10_cuda"], cuda="13.0")
    host_build(kernel, env=host(PYTHONPATH=torch, CUDA_HOME=toolkit))
    assert ".nv_fatbin" in run("readelf", "--sections", "--wide", library(kernel, CUDA)).stdout
