"""The audit of ROCm and XPU libraries. Real Clang makes the HIP bundles."""

import pytest
from harness import run, write_tree
from installed import tool
from test_audit import MACHINE, findings, module, needing, passes

ROCM, XPU = (f"torch213-cxx11-{compute}-{MACHINE}-linux" for compute in ("rocm72", "xpu20253"))
HIP = """
    struct dim3 { unsigned x, y, z; };
    extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, struct ihipStream_t *);
    static __attribute__((global)) void fill(int *x) { *x = 1; }
    __attribute__((used)) static auto *kept = fill;
    """


def hip_objects(folder, *flags):
    """Two, since a library has a bundle for each."""
    source = write_tree(folder, {"fill.hip": HIP}) / "fill.hip"
    for name, archs in [("a", ["gfx942"]), ("b", ["gfx90a:xnack+", "gfx1100"])]:
        options = ["-nogpuinc", "-nogpulib", "-fPIC", *(f"--offload-arch={arch}" for arch in archs), *flags]
        run(tool("clang++"), *options, "-c", source, "-o", folder / f"{name}.o")
    return folder / "a.o", folder / "b.o"


@pytest.mark.parametrize("flags", [[], ["--offload-compress"]])
def test_hip_code_must_equal_the_list(tmp_path, flags):
    objects = hip_objects(tmp_path, *flags)
    library = module(
        tmp_path, "", *objects, name=ROCM, backend={"type": "rocm", "archs": ["gfx1100", "gfx90a", "gfx942"]}
    )
    assert (b"CCOB" in library.read_bytes()) == bool(flags)
    passes(tmp_path)
    module(tmp_path, "", *objects, name=ROCM, backend={"type": "rocm", "archs": ["gfx1100", "gfx942", "gfx950"]})
    said = findings(tmp_path)
    assert "gfx950 is listed, but missing" in said and "gfx90a is there, but not listed" in said


def test_sycl_code_must_equal_the_list(tmp_path):
    source = '__attribute__((used, section("__CLANG_OFFLOAD_BUNDLE__sycl-spir64"))) static const char image[] = "a";'
    module(tmp_path, source, name=XPU, backend={"type": "xpu", "archs": ["spir64"]})
    passes(tmp_path)
    module(tmp_path, source, name=XPU, backend={"type": "xpu", "archs": ["spir64", "spir64_gen"]})
    assert "code for spir64_gen is listed, but missing" in findings(tmp_path)


@pytest.mark.parametrize(("name", "soname"), [(ROCM, "libc10_cuda.so"), (XPU, "libcudart.so.13")])
def test_a_library_for_another_gpu_may_not_need_cuda(tmp_path, name, soname):
    module(tmp_path, "", *needing(tmp_path, soname), name=name)
    said = findings(tmp_path)
    assert "but needs CUDA's libraries" in said and said.count(soname) == 1
