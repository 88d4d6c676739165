"""Locks CUDA versions that have no row, from NVIDIA's real wheels: tests/run tests/slow/locked_cuda.py"""

import pytest
from harness import build, example, kernel_builder


# The wheels of 13.1 have no cuobjdump.
@pytest.mark.parametrize("cuda", ["13.1", "13.3"])
def test_relu_is_compiled_by_the_locked_nvcc(tmp_path, cuda):
    kernel = example("relu", tmp_path / "relu")
    variant = f"torch211-cxx11-cu{cuda.replace('.', '')}-x86_64-linux"
    kernel_builder("lock", kernel, "--torch", "2.11", "--cuda", cuda)
    build(kernel, "--archs", "9.0", variant=variant)
    (plan,) = kernel_builder("plan", kernel, "--variant", variant, "--json").json["variants"]
    assert plan["toolchain"]["cuda"].startswith(f"locked-cuda-{cuda}")
    assert "rectify" in kernel_builder("inspect", kernel, "--variant", variant).stdout
