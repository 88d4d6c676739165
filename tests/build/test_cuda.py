"""CUDA variants with the real nvcc, as far as that goes without a GPU."""

import json
import re
from pathlib import Path

import pytest
import tomllib
from harness import CUDA, ROOT, build, counts, example, kernel_builder, library, run, tiny_kernel

ROWS = tomllib.loads((ROOT / "lib/toolchains/rows.toml").read_text())["row"]
TOOLKITS = {row["compute"]: row["archs"] for row in ROWS if row["compute"].startswith("cuda")}
KERNEL = "__global__ void fill(float *x) { *x = 1; }\nvoid launch(float *x) { fill<<<1, 1>>>(x); }\n"


def toolkit(kernel, variant):
    return Path(kernel_builder("fetch", kernel, "--variant", variant, "--json").json[variant]["cuda"])


@pytest.mark.parametrize("compute", TOOLKITS)
def test_each_rows_architectures_are_those_of_its_nvcc(compute):
    folder = Path(kernel_builder("fetch", "--tool", compute).stdout.strip())
    listed = set(re.findall(r"'sm_(\w+)'", run(folder / "bin/nvcc", "--help").stdout))
    for row in ROWS:
        if row["compute"] == compute:
            assert {arch.replace(".", "") for arch in row["archs"]} == listed


@pytest.mark.parametrize(
    ("variant", "cudart"),
    [
        ("torch27-cxx11-cu126-x86_64-linux", "libcudart.so.12"),
        ("torch213-cxx11-cu126-x86_64-linux", "libcudart.so.12"),
        ("torch216-cxx11-cu132-x86_64-linux", "libcudart.so.13"),
    ],
)
def test_relu_builds_from_the_oldest_torch_to_the_newest(tmp_path, variant, cudart):
    kernel = example("relu", tmp_path / "relu")
    assert build(kernel, "--archs", "9.0", variant=variant).json["variants"][0]["fell_back"] == 0
    assert set(re.findall(rb"libcudart\.so\.\d+", library(kernel, variant).read_bytes())) == {cudart.encode()}
    assert json.loads((kernel / "build" / variant / "metadata.json").read_text())["trial"]


def test_the_gpu_code_is_what_the_metadata_says(tmp_path):
    archs = 'cuda-capabilities = ["8.0+PTX", "10.3a", "12.0f", "12.0+PTX"]'
    kernel = tiny_kernel(tmp_path, {"a.cu": KERNEL}, archs, "cuda")
    build(kernel, variant=CUDA)
    path = kernel / "build" / CUDA / "metadata.json"
    assert json.loads(path.read_text())["backend"]["archs"] == ["10.3a", "12.0+PTX", "12.0f", "8.0+PTX"]
    images = run(toolkit(kernel, CUDA) / "bin/cuobjdump", "--list-elf", "--list-ptx", library(kernel, CUDA)).stdout
    assert sorted(re.findall(r"sm_(\d+)[af]?\.(\w+)", images)) == [
        ("103", "cubin"),
        ("120", "cubin"),
        ("120", "ptx"),
        ("80", "cubin"),
        ("80", "ptx"),
    ]


def test_gpu_code_that_the_metadata_lacks_fails_the_audit(tmp_path):
    other = tiny_kernel(
        tmp_path / "other", {"b.cu": "__global__ void older() {}"}, 'cuda-capabilities = ["8.0"]', "cuda"
    )
    build(other, "--unit", "b.cu", "--objects", tmp_path, variant=CUDA)
    files = {"a.cu": KERNEL, "b.o": (tmp_path / CUDA / "b.cu.o").read_bytes()}
    kernel = tiny_kernel(tmp_path / "kernel", files, 'cuda-capabilities = ["9.0"]', "cuda")
    shown = build(kernel, variant=CUDA, status=1).stderr
    assert "archs" in shown and "8.0" in shown


def test_an_error_on_one_architecture_is_shown_once(tmp_path):
    source = "__global__ void k() {\n#if __CUDA_ARCH__ >= 800\n  nonsense();\n#endif\n}\n"
    kernel = tiny_kernel(tmp_path, {"a.cu": source}, 'cuda-capabilities = ["7.5", "8.0", "9.0"]', "cuda")
    assert build(kernel, variant=CUDA, status=1).stderr.count('a.cu(3): error: identifier "nonsense" is undefined') == 1


def test_odd_names_and_flags_get_through_nvcc(tmp_path):
    text = "a;b 'c' $d #e `f`"
    files = {'a, $b/it\'s "1".cu': "#include <h.h>\nconst char *text = TEXT;\n", "in, $c/h.h": ""}
    section = 'cuda-capabilities = ["9.0"]\ninclude = ["in, $c"]\ncuda-flags = ' + json.dumps([f'-DTEXT="{text}"'])
    kernel = tiny_kernel(tmp_path, files, section, "cuda")
    build(kernel, variant=CUDA)
    assert text.encode() + b"\0" in library(kernel, CUDA).read_bytes()


def test_the_cutlass_example_builds(tmp_path):
    kernel = example("cutlass-gemm", tmp_path / "kernel")
    assert counts(build(kernel, "--archs", "9.0", variant=CUDA))[0] == "built"
    assert b"N7cutlass4gemm" in library(kernel, CUDA).read_bytes()
