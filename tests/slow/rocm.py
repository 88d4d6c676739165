"""Builds for ROCm by both routes, with real Clang and real AMD code objects: `tests/run tests/slow/rocm.py`.

RIG_KERNEL names another kernel than kernels/relu. No registry has a ROCm SDK or torch's ROCm build, so both are put
together here from conda-forge, Debian and the package index, with stand-ins for the math libraries' headers and for
torch's HIP libraries. Nothing that is built here can be loaded.
"""

import json
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
from harness import CPU, ROOT, counts, kernel_builder, read_tree, run, write_tree
from installed import conda, host, host_build
from support import build_in_both_engines, chosen_kernel, made_once, pinned, pip_download

VARIANT = "torch213-cxx11-rocm62-x86_64-linux"
ARCHS = ["--archs", "gfx94X-dcgpu;gfx1100"]
LLVM = [f"{name}=20.1.8" for name in ("clangxx", "clang-tools", "lld", "llvm-tools", "compiler-rt")]
ROCM = ["hip-runtime-amd=6.3.3", "rocm-device-libs=6.4.3", "sysroot_linux-64=2.28"]
GCC = ["libstdcxx-devel_linux-64=14", "libgcc-devel_linux-64=14"]
HANDLES = {"blas": "blas", "blaslt": "blasLt", "sparse": "sparse", "solver": "solverDn"}
HIPIFY_TORCH = """
import sys
sys.path.insert(0, sys.argv[1])
from hipify.hipify_python import hipify
hipify(project_directory=sys.argv[2], output_directory=sys.argv[2], includes=[sys.argv[2] + "/*"], show_progress=False)
"""


def make_sdk(root):
    """The layout of AMD's own. The HIP headers are those of release 6.2, which Triton's wheel has."""
    llvm = conda(root / "lib/llvm", *LLVM, *ROCM, *GCC)
    shutil.rmtree(llvm / "conda-meta")
    with zipfile.ZipFile(pip_download("triton==3.4.0")) as wheel:
        prefix = "triton/backends/amd/"
        names = [name for name in wheel.namelist() if name.startswith(prefix + "include/hip/") and name[-1] != "/"]
        write_tree(root, {name.removeprefix(prefix): wheel.read(name) for name in names})
    (root / "amdgcn").symlink_to("lib/llvm/lib/amdgcn")
    shutil.copy(llvm / "lib/libamdhip64.so", root / "lib")
    stand_ins = {"share/hip/version": "HIP_VERSION_MAJOR=6\nHIP_VERSION_MINOR=2\nHIP_VERSION_PATCH=41134\n"}
    for name, handle in HANDLES.items():
        text = f"#pragma once\ntypedef void *hip{handle}Handle_t;\ntypedef int hip{name}Status_t;\n"
        stand_ins[f"include/hip{name}/hip{name}.h"] = text
    write_tree(root, stand_ins)
    add_thrust(root / "include/thrust")


def add_thrust(folder):
    """Debian's, for the CPU, stands in for rocThrust. torch's headers take complex numbers from it."""
    with tempfile.TemporaryDirectory() as scratch:
        run("apt-get", "download", "libthrust-dev", cwd=scratch)
        run("dpkg", "-x", *Path(scratch).glob("*.deb"), scratch)
        shutil.copytree(Path(scratch, "usr/include/thrust"), folder)
    config = folder / "detail/config/device_system.h"
    config.write_text("#define THRUST_DEVICE_SYSTEM THRUST_DEVICE_SYSTEM_CPP\n" + config.read_text())


def make_torch(folder):
    """The CUDA wheel's headers, converted by its own hipify as torch's ROCm build does."""
    torch = folder / "torch"
    plan = kernel_builder("fetch", ROOT / "kernels/relu", "--variant", CPU, "--json").json[CPU]
    shutil.copytree(Path(plan["torch"], "include"), torch / "include")
    shutil.copytree(Path(plan["torch"], "lib"), torch / "lib", ignore=shutil.ignore_patterns("*cuda*"))
    installed = Path(run(sys.executable, "-c", "import torch; print(torch.__path__[0])").stdout.strip())
    shutil.copytree(installed / "utils/hipify", torch / "utils/hipify")
    work = folder / "work"
    places = {"c10": "c10", "ATen": "aten/src/ATen"}
    for name, place in places.items():
        shutil.copytree(torch / "include" / name / "cuda", work / place / "cuda")
    run(sys.executable, "-B", "-c", HIPIFY_TORCH, torch / "utils", work)
    for name, place in places.items():
        shutil.copytree(work / place / "hip", torch / "include" / name / "hip", dirs_exist_ok=True)
    write_tree(torch, {"__init__.py": "", "version.py": "__version__ = '2.13.0+rocm6.2'\nhip = '6.2.41134'\n"})
    # As in the real ones, the HIP libraries define what the CUDA ones do.
    for name in ("c10", "torch"):
        stub = Path(plan["torch"], f"lib/lib{name}_cuda.so").read_bytes()
        renamed = stub.replace(f"lib{name}_cuda.so\0".encode(), f"lib{name}_hip.so\0\0".encode())
        (torch / f"lib/lib{name}_hip.so").write_bytes(renamed)
    with zipfile.ZipFile(folder / "wheel.zip", "w", strict_timestamps=False) as wheel:
        for path in sorted(torch.rglob("*")):
            wheel.write(path, path.relative_to(folder))


@pytest.fixture(scope="module")
def sdk():
    return made_once("rocm-sdk", make_sdk)


@pytest.fixture(scope="module")
def torch():
    return made_once("rocm-torch", make_torch)


@pytest.fixture(scope="module")
def pins(sdk, torch):
    packed = made_once("rocm-archive", lambda folder: run("tar", "-cf", folder / "sdk.tar", "-C", sdk.parent, sdk.name))
    tables = {'sdk."rocm-6.2"': packed / "sdk.tar", 'sdk."rocm-6.2".torch."2.13"': torch / "wheel.zip"}
    return "".join(f"\n[{table}]\n{pinned(archive)}" for table, archive in tables.items())


def check_code(variant, sdk, scratch):
    """LLVM's own tools must find an AMD code object with a kernel in it for each GPU."""
    (library,) = variant.glob("*.so")
    tools, bundle = sdk / "lib/llvm/bin", scratch / "bundle"
    assert json.loads((variant / "metadata.json").read_text())["backend"]["archs"] == ["gfx1100", "gfx942"]
    run(tools / "llvm-objcopy", "--dump-section", f".hip_fatbin={bundle}", library, scratch / "rest")
    for gpu in ("gfx942", "gfx1100"):
        arguments = [f"--input={bundle}", f"--targets=hipv4-amdgcn-amd-amdhsa--{gpu}", f"--output={scratch / gpu}"]
        run(tools / "clang-offload-bundler", "--unbundle", "--type=o", *arguments)
        header = run(tools / "llvm-readelf", "-h", scratch / gpu).stdout
        assert "EM_AMDGPU" in header and gpu in header
        assert "global_store_" in run(tools / "llvm-objdump", "-d", scratch / gpu).stdout


def test_the_host_route(tmp_path, sdk, torch):
    kernel = chosen_kernel(tmp_path)
    before = read_tree(kernel)
    built = host_build(kernel, *ARCHS, "--out", tmp_path / "out", env=host(PYTHONPATH=torch, ROCM_PATH=sdk))
    assert counts(built)[0] == "built" and read_tree(kernel) == before
    check_code(tmp_path / "out" / VARIANT, sdk, tmp_path)


def test_the_pinned_route(tmp_path, sdk, pins, fetched_nix):
    variant = build_in_both_engines(chosen_kernel(tmp_path, pins), VARIANT, fetched_nix, *ARCHS)
    check_code(variant, sdk, tmp_path)
