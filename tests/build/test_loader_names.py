"""The real loader reads each variant name that we write as what was built, and sees a machine as we do."""

import json
import runpy
import shutil
import sys

import pytest
from harness import ROOT, kernel_builder, listed, run, tiny_kernel, write_tree
from installed import empty_library, host, host_build, stand_in_torch, tool
from kernels._internals import backends, variants
from mock_hub.variants import make_compiled
from wheels import install, pack

PIN = f'path = "a.tar", sha256 = "{"0" * 64}"'
GENERAL = '[general]\nname = "kk"\nversion = 1\nedition = 5\nlicense = "MIT"\n'
GENERAL += 'backends = ["cpu", "cuda", "rocm", "xpu", "metal"]\n'
SDKS = [f"rocm-{major}.{minor}" for major in (6, 7, 10, 71) for minor in (*range(16), 100)]
SDKS += [f"xpu-{year}.{minor}" for year in (2025, 2026) for minor in (0, 3, 9, 10)]
# Each table, with the loader's class for it and the version in its names. None is the torch's.
FRAMEWORKS = {
    "[torch]": (variants.Torch, None),
    '[torch]\nstable-abi = "2.10"': (variants.TorchStableAbi, "2.10"),
    '[torch]\nstable-abi = " 2.09"': (variants.TorchStableAbi, "2.9"),
    '[torch]\nstable-abi = "10"': (variants.TorchStableAbi, "10.0"),
    "[tvm-ffi]\nsrc = []": (variants.TvmFfi, "0.1"),
}
ROCM_7_13 = "torch-2.13-cxx11-rocm-7.13-cpython-3.9-abi3-x86_64-linux"


def with_sdks(folder, sdks, torches, framework="[torch]", settings=""):
    wheels = ", ".join(f'torch."{torch}" = {{ {PIN} }}' for torch in torches)
    settings += "".join(f'\nsdk."{sdk}" = {{ {PIN}, {wheels} }}' for sdk in sdks)
    files = {"build.toml": GENERAL + framework, "kernel-builder.toml": settings, "torch-ext/kk/__init__.py": ""}
    return write_tree(folder, files)


def described(backend):
    version = getattr(backend, "version", None)
    return backend.name, version and f"{version.major}.{version.minor}"


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_every_name_reads_back(tmp_path, framework):
    kind, version = FRAMEWORKS[framework]
    releases = f"matrix.torch = {json.dumps([f'2.{minor}' for minor in range(6, 17)])}"
    kernel = with_sdks(tmp_path, SDKS, ["2.9", "2.13", "3.0", "10.1"], framework, releases)
    seen = set()
    for system in ["x86_64-linux", "aarch64-linux", "x86_64-windows", "aarch64-darwin"]:
        for ours in kernel_builder("list-variants", kernel, "--system", system, "--json").json["variants"]:
            if ours["name"] == ours["backend"]:
                continue  # A backend with no variant on this system.
            read = variants.parse_variant(ours["name"])
            # The loader finds the folder by spelling the name again.
            assert read.variant_str == ours["name"]
            if ours["system"]:
                assert (type(read.framework), str(read.framework.version)) == (kind, version or ours["torch"])
                assert described(read.backend) == (ours["backend"], ours["toolkit"])
                assert read.system.variant_str == system
                seen.add(f"{ours['backend']}-{ours['toolkit']}")
    assert seen > set(SDKS)


def test_a_name_is_dotted_only_where_it_must_be(tmp_path):
    kernel = with_sdks(tmp_path, ["rocm-7.13", "rocm-7.14", "rocm-10.0"], ["2.13"])
    assert {ROCM_7_13, *(f"torch213-cxx11-rocm{digits}-x86_64-linux" for digits in (714, 100))} < set(listed(kernel))


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_flake_writes_the_same_names(empty_nix, tmp_path, framework):
    settings = 'matrix.exclude = ["*-rocm71[01]-*", "*-rocm-6.12-*"]'
    kernel = with_sdks(tmp_path / "kernel", SDKS, ["2.13", "10.1"], framework, settings)
    names = empty_nix.listing(kernel)["x86_64-linux"]
    assert sorted(names["variants"]) == sorted(listed(kernel))
    assert sorted(names["archVariants"]) == sorted(listed(kernel, "--arch"))


def test_a_dotted_name_also_answers_to_its_joined_spelling(tmp_path):
    kernel = tiny_kernel(tmp_path, backend="rocm")
    settings = f'sdk."rocm-7.13" = {{ {PIN}, torch."2.13" = {{ {PIN} }} }}\n'
    write_tree(kernel, {"kernel-builder.toml": settings})
    for wanted in [ROCM_7_13, "torch213-cxx11-rocm713-x86_64-linux", "*rocm713*", "*rocm-7.13*"]:
        (planned,) = kernel_builder("plan", kernel, "--variant", wanted, "--json").json["variants"]
        assert planned["name"] == ROCM_7_13
    assert ROCM_7_13 in kernel_builder("ci", "matrix", kernel).stdout
    assert ROCM_7_13 not in kernel_builder("ci", "matrix", kernel, "--exclude", "torch213-*").stdout
    write_tree(kernel, {"kernel-builder.toml": settings + 'matrix.exclude = ["torch213-*"]'})
    assert ROCM_7_13 not in listed(kernel)


TORCH = """
from types import SimpleNamespace as Facts
__version__ = "2.13.0"
version = Facts(**{{"cuda": None, "hip": None, **{facts!r}}})
backends = Facts(mps=Facts(is_available=lambda: False))
cuda = Facts(is_available=lambda: False)
compiled_with_cxx11_abi = lambda: True
_C = None
{more}
"""


@pytest.mark.parametrize(
    ("facts", "more"),
    [
        ({}, ""),
        ({"cuda": "13.0"}, ""),
        ({"hip": "6.4.43482-0f2d60242"}, ""),
        ({"hip": "7.13.1", "rocm": None}, ""),
        ({"hip": "7.15.0", "rocm": "10.0.0a20261101"}, ""),
        ({"xpu": "20250301"}, ""),
        ({"xpu": "20261000"}, ""),
        ({}, "backends.mps.is_available = lambda: True"),
        ({"cuda": "13.0"}, "neuron = None"),
        ({}, "accelerator = Facts(current_accelerator=lambda: Facts(type='tpu'))"),
    ],
)
def test_explain_and_wheels_see_the_backend_that_the_loader_sees(tmp_path, monkeypatch, facts, more):
    write_tree(stand_in_torch(tmp_path, **facts), {"torch-universal/__init__.py": ""})
    write_tree(tmp_path, {"torch/__init__.py": TORCH.format(facts=facts, more=more)})
    torch = type(sys)("torch")
    vars(torch).update(runpy.run_path(tmp_path / "torch/__init__.py"))
    monkeypatch.setitem(sys.modules, "torch", torch)
    expected = described(backends._backend())

    assert runpy.run_path(ROOT / "lib/wheel/_kernel_wheel.py")["torch_compute"](torch) == expected
    told = kernel_builder("explain", tmp_path, "--python", sys.executable, env={"PYTHONPATH": tmp_path}).stderr
    assert f"torch 2.13 for {'-'.join(filter(None, expected))} on" in told


def on_rocm(facts, code, **options):
    """Runs `code` under the real torch, once that calls itself a ROCm build."""
    start = f"import pathlib, torch, kernels\nvars(torch.version).update({facts!r})\n"
    return run(sys.executable, "-B", "-c", start + code, **options).stdout.split()


def installed_rocm(folder, hip, release, facts):
    """The host engine's variables for real Clang, with stand-ins for AMD's files and for torch."""
    parts = zip(["MAJOR", "MINOR"], hip.split("."), strict=True)
    header = "".join(f"#define HIP_VERSION_{part} {number}\n" for part, number in parts)
    rocm = write_tree(folder / "rocm", {"include/hip/hip_version.h": header})
    if release:
        write_tree(rocm, {".info/version": f"{release}\n"})
    (rocm / "llvm").symlink_to(tool("clang++").parent.parent)
    empty_library(rocm / "lib/libamdhip64.so")
    torch = stand_in_torch(folder, libraries=["torch_hip", "c10_hip"], **facts)
    # conda-forge's settings for Clang add a search path, which no wheel may have.
    return host(PYTHONPATH=torch, ROCM_PATH=rocm, CLANG_NO_DEFAULT_CONFIG=1)


@pytest.mark.parametrize(
    ("hip", "release", "facts", "expected"),
    [
        ("7.15", "10.0.0", {"hip": "7.15.1", "rocm": "10.0.0"}, "10.0"),
        ("7.15", None, {"hip": "7.15.1", "rocm": "10.0.0"}, "10.0"),
        ("7.15", "10.0.0", {"hip": "7.16.0", "rocm": "10.1.0"}, "10.0"),
        ("7.2", "7.11.0", {"hip": "7.2.1"}, "7.2"),
        ("7.13", "7.13.0", {"hip": "7.14.0", "rocm": "7.14.0"}, "7.13"),
        ("7.14", None, {"hip": "7.14.0", "rocm": None}, "7.14"),
    ],
)
def test_the_host_engine_names_rocm_as_the_loader_sees_the_machine(
    tmp_path, monkeypatch, hip, release, facts, expected
):
    import torch

    kernel, variables = tiny_kernel(tmp_path / "k", backend="rocm"), installed_rocm(tmp_path, hip, release, facts)
    outcome = kernel_builder("plan", kernel, "--installed", "--json", env=variables)
    assert "will not choose" not in outcome.stderr
    for name, value in facts.items():
        monkeypatch.setattr(torch.version, name, value, raising=False)
    chosen, _ = variants.resolve_variant([variants.parse_variant(outcome.json["variants"][0]["name"])])
    assert described(chosen.backend) == ("rocm", expected)


def test_a_dotted_variant_builds_and_loads_through_the_loader_and_from_its_wheel(tmp_path):
    facts = {"hip": "7.13.0", "rocm": "7.13.0"}
    kernel = tiny_kernel(tmp_path / "k", backend="rocm")
    host_build(kernel, env=installed_rocm(tmp_path, "7.13", "7.13.0", facts))
    assert kernel_builder("explain", kernel, "--torch", "2.13", "--toolkit", "rocm-7.14").stdout == ROCM_7_13 + "\n"
    variables = install(tmp_path / "site", *pack(kernel, tmp_path / "dist", "--variant", "*rocm713*"))
    variables["LD_LIBRARY_PATH"] = f"{tmp_path}/rocm/lib"
    for name in ["libtorch_hip.so", "libc10_hip.so"]:
        shutil.copy(tmp_path / "torch/lib" / name, tmp_path / "rocm/lib")
    code = "import tiny; print(tiny.library.answer())"
    assert on_rocm(facts, code, env=variables) == ["42"]
    code = "print(kernels.get_local_kernel(pathlib.Path('build')).library.answer())"
    assert on_rocm(facts, code, env=variables, cwd=kernel) == ["42"]


def test_a_wheel_serves_a_variant_whose_name_the_loader_misreads(tmp_path):
    names = ["torch213-cxx11-rocm713-x86_64-linux", "torch213-cxx11-rocm75-x86_64-linux"]
    for name in names:
        make_compiled(tmp_path / "build" / name)
    variables = install(tmp_path / "site", *pack(tmp_path, tmp_path / "dist"))
    code = "import triple; print(pathlib.Path(triple.__file__).parent.name)"
    assert on_rocm({"hip": "7.13.0"}, code, env=variables) == names[:1]
