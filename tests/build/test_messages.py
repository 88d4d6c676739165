"""What the compilers say reaches the author: once, with real paths, and without work that cannot help."""

import shutil

import pytest
from harness import CPU, CUDA, build, counts, kernel_builder, tiny_kernel

CARELESS = """
    __global__ void k(float *p) { int unused; *p = 1; }
    int run(float *p) { k<<<1, 1>>>(p); }
"""
WITH_TORCH = "#include <torch/all.h>\n#include <c10/util/Half.h>\nint f(at::Tensor t, float *p) {\n%s\n}\n"


def test_a_warning_is_shown_once_and_again_when_nothing_is_compiled(tmp_path):
    kernel = tiny_kernel(tmp_path / "a kernel", {"k.cu": CARELESS}, 'cuda-flags = ["-Xptxas=-v"]', "cuda")
    arguments = ["--archs", "8.0;9.0", "--variant", CUDA.replace("torch213", "torch212")]

    def check(outcome):
        assert outcome.stderr.count('a kernel/k.cu(1): warning #177-D: variable "unused"') == 1
        assert outcome.stderr.count("a kernel/k.cu(2): warning #940-D: missing return") == 1
        assert [outcome.stderr.count(f"'_Z1kPf' for 'sm_{arch}'") for arch in (80, 90)] == [1, 1]
        return [(it["status"], it["compiled"]) for it in outcome.json["variants"]]

    check(build("a kernel", *arguments, variant=CUDA, cwd=tmp_path))
    assert check(build("a kernel", *arguments, variant=CUDA, cwd=tmp_path)) == [("fresh", 0)] * 2
    shutil.rmtree(kernel / "build")
    assert check(build("a kernel", *arguments, variant=CUDA, cwd=tmp_path)) == [("built", 0)] * 2
    quiet = build(kernel, *arguments, "-q", variant=CUDA).stderr
    assert "missing return" in quiet and "ptxas" not in quiet


def test_every_engine_repeats_the_warnings_of_units_that_it_does_not_compile(tmp_path, engine):
    files = {"a.cpp": '#include "a.h"\n', "b.cpp": '#include "a.h"\n', "a.h": "inline int f() {}\n", "c.cpp": ""}
    kernel = tiny_kernel(tmp_path, files)
    chosen = ["--backend", "cpu"] if engine["KERNEL_BUILDER_ENGINE"] == "host" else ["--variant", CPU]
    for text in ("int c;", "int d;", "int d;"):
        (kernel / "c.cpp").write_text(text)
        said = kernel_builder("build", kernel, *chosen, env=engine).stderr
        assert said.count(f"{kernel}/a.h:1:17: warning: no return statement") == 1


def test_errors_name_real_paths_and_all_are_shown(tmp_path):
    kernel = tiny_kernel(
        tmp_path, {"sub/a.cpp": '#include "a.h"\nint g() { return two; }\n', "sub/a.h": "int f = one;"}
    )
    said = build(kernel, status=1).stderr
    assert f"In file included from {kernel}/sub/a.cpp:1:\n  {kernel}/sub/a.h:1:9: error: 'one'" in said
    assert f"{kernel}/sub/a.cpp:2:18: error: 'two'" in said
    assert "\n  sub/a.cpp:2:18: error" in build(".", status=1, cwd=kernel).stderr


@pytest.mark.parametrize(
    "name, line",
    [
        ("a.cpp", "return t.numel()"),
        ("a.cpp", "return t.numle();"),
        ("a.cpp", "return cuont;"),
        ("a.cpp", "int *q = p; return 0;"),
        ("a.cpp", '#include "mispelt.h"'),
        ("a.cu", "return cuont;"),
    ],
)
def test_a_typo_is_not_compiled_again_with_full_headers(tmp_path, name, line):
    is_cuda = name.endswith(".cu")
    kernel = tiny_kernel(tmp_path, {name: WITH_TORCH % line}, backend="cuda" if is_cuda else "cpu")
    variant = CUDA if is_cuda else CPU
    failed = build(kernel, "--unit", name, "--archs", "9.0", "-j1", "--no-cache", variant=variant, status=1)
    assert f"{kernel}/{name}" in failed.stderr
    assert failed.json["variants"][0]["steps"]["dry run" if is_cuda else "compile"]["run"] == 1


def test_the_edited_file_is_compiled_first(tmp_path):
    files = {f"{name}.cpp": f"int {name};" for name in "abcd"}
    kernel = tiny_kernel(tmp_path, files, 'cxx-flags = ["-DA"]')
    build(kernel, "--no-cache")
    (kernel / "build.toml").write_text((kernel / "build.toml").read_text().replace("-DA", "-DB"))
    (kernel / "c.cpp").write_text("int c = ;")
    assert counts(build(kernel, "-j1", status=1))[:2] == ("failed", 0)


def test_torchs_list_of_architectures_counts_in_the_edit_loop_alone(tmp_path):
    kernel = tiny_kernel(tmp_path, {"k.cu": "__global__ void k() {}"}, 'cuda-capabilities = ["8.0", "9.0"]', "cuda")

    def archs(*arguments, listed="Hopper"):
        said = build(kernel, *arguments, variant=CUDA, env={"TORCH_CUDA_ARCH_LIST": listed}).stderr
        found = kernel_builder("inspect", kernel, "--json").json["functions"]
        return [it["arch"] for it in found], said.count("TORCH_CUDA_ARCH_LIST is ignored")

    assert archs() == (["8.0", "9.0"], 1)
    assert archs("--lineinfo") == (["9.0"], 0)
    assert archs("--lineinfo", "--archs", "8.0") == (["8.0"], 0)
    wrong = build(kernel, "--lineinfo", variant=CUDA, env={"TORCH_CUDA_ARCH_LIST": "sm_90"}, status=1)
    assert "TORCH_CUDA_ARCH_LIST: `sm_90` is not a CUDA capability" in wrong.stderr
