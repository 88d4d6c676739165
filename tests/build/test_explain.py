"""`explain`, held to the real loader's choice."""

import itertools
import json
import random
import re
import sys

import pytest
from harness import CPU, CUDA, kernel_builder, tiny_kernel, write_tree
from kernels._internals import archs, backends, variants
from packaging.version import Version

LINUX = "x86_64-linux"
NAMES = [
    *(
        f"{framework}-{compute}-{system}"
        for framework in ["torch212-cxx11", "torch213-cxx11", "torch213-cxx98", "torch213", "tvm-ffi01"]
        + ["torch-stable-abi29", "torch-stable-abi213", "torch-stable-abi210-cxx11"]
        for compute in [
            "cpu",
            "cu126",
            "cu128",
            "cu130",
            "cu132",
            "xpu20253",
            "rocm71",
            "rocm713",
            "rocm714",
            "rocm100",
        ]
        for system in [LINUX, "x86_64-windows"]
    ),
    *(
        f"{framework}-{compute}-cpython-{python}-{LINUX}"
        for framework in ["torch-2.13", "torch-2.13-cxx11", "torch-stable-abi-2.12", "sdk"]
        for compute in ["cpu", "cuda-13.0", "rocm-7.2", "rocm-7.13", "rocm-10.0", "cuda", "cpu-1.0"]
        for python in ["3.9-abi3", "3.10-abi3", "3.13-abi3", "3.15-abi3t"]
    ),
    *["torch-cpu", "torch-cuda", "torch-rocm", "torch-universal", "mlx-metal", "sdk", "sdk-cuda", "notes", "torch"] * 3,
]
TOOLKITS = ["cpu", "cuda-12.6", "cuda-12.9", "cuda-13.0", "cuda-13.2", "rocm-7.2", "rocm-7.14", "xpu-2025.3"]
TOOLKITS += ["rocm-7.13", "rocm-10.0", "rocm-10.1", "rocm-71.3"]


def loaders_choices(folder, torch, toolkit, system):
    cpu, os = system.split("-")
    accepted, _ = variants._resolve_variant_for_system(
        variants=sorted(variants.get_variants_local(folder), key=lambda variant: variant.variant_str),
        selected_backend=backends.parse_backend(toolkit.split("-"), legacy=False),
        cpu=cpu,
        os=os,
        torch_version=Version(torch),
        torch_cxx11_abi=True if os == "linux" else None,
        tvm_ffi_version=None,
        python_version=Version("3.12"),
        has_mlx=False,
    )
    return [variant.variant_str for variant in accepted]


def test_the_choice_is_the_loaders(tmp_path):
    generator, chosen = random.Random(1), set()
    for number in range(300):
        folder = tmp_path / str(number)
        for name in [CPU, *generator.sample(NAMES, generator.choice([3, 10, 60]))]:
            (folder / name).mkdir(parents=True, exist_ok=True)
        torch, toolkit = generator.choice(["2.12", "2.13", "2.14"]), generator.choice(TOOLKITS)
        system = generator.choice([LINUX] * 3 + ["x86_64-windows"])
        expected, *_ = [*loaders_choices(folder, torch, toolkit, system), ""]
        machine = ["--torch", torch, "--toolkit", toolkit, "--system", system]
        assert kernel_builder("explain", folder, *machine, status=int(not expected)).stdout.strip() == expected
        chosen.add(expected)
    assert "" in chosen and len(chosen) > 30


def test_a_damaged_name_is_read_as_the_loader_reads_it(tmp_path):
    generator = random.Random(1)
    words = sorted({word for name in NAMES for word in name.split("-")})
    for name in NAMES * 3:
        parts = name.split("-")
        place = generator.randrange(len(parts))
        parts[place : place + generator.randrange(2)] = generator.sample(words, generator.randrange(2))
        (tmp_path / "-".join(parts)).mkdir(exist_ok=True)
    for toolkit in TOOLKITS:
        outcome = kernel_builder("explain", tmp_path, "--torch", "2.13", "--toolkit", toolkit)
        taken = {outcome.stdout.strip(), *re.findall(r"Passed over (\S+):", outcome.stderr)}
        assert taken == set(loaders_choices(tmp_path, "2.13", toolkit, LINUX))


@pytest.mark.parametrize("built", [["8.0", "9.0a"], ["8.6+PTX"], ["10.0f", "12.0a"], ["later"]])
def test_the_gpu_is_judged_as_the_loader_judges_it(tmp_path, built):
    write_tree(tmp_path, {f"build/{CUDA}/metadata.json": json.dumps({"backend": {"archs": built}})})
    for major, minor in itertools.product([8, 9, 10, 12], [0, 1, 9]):
        fits = archs._supports_cuda_capability(built, (major, minor))
        machine = ["--torch", "2.13.0+cu130", "--toolkit", "cuda-13.0", "--gpu", f"{major}.{minor}"]
        outcome = kernel_builder("explain", tmp_path, *machine, status=int(not fits))
        assert fits or "and then refuses it" in outcome.stderr


def test_each_refusal_has_its_reason(tmp_path):
    for name in [CPU, CUDA, "torch212-cxx11-cu126-x86_64-linux"]:
        (tmp_path / name).mkdir()
    told = kernel_builder("explain", tmp_path, "--torch", "2.13", "--toolkit", "cuda-12.6", status=1).stderr
    assert f"{CUDA}: it is for cuda-13.0" in told and "it is for torch 2.12" in told and 'backend="cpu"' in told


def test_a_python_is_asked_for_its_torch(tmp_path):
    kernel = tiny_kernel(tmp_path)
    assert "build` first" in kernel_builder("explain", kernel, status=1).stderr
    for name in [CPU, CUDA]:
        (kernel / "build" / name).mkdir(parents=True)
    assert kernel_builder("explain", kernel, "--python", sys.executable).stdout == CPU + "\n"
