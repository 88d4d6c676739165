"""What an installed wheel does at import. Its choice is held to the real loader's."""

import itertools
import json
import random
import runpy
import shutil
import sys

import pytest
from harness import CPU, CUDA, build, run, tiny_kernel, write_tree
from kernels._internals import backends, variants
from mock_hub.variants import NOARCH, make_compiled, make_variant
from packaging.version import Version
from wheels import install, metadata, pack

FRAMEWORKS = ["torch212-cxx11", "torch213-cxx11", "torch213", "torch-stable-abi29", "torch-stable-abi213", "tvm-ffi01"]
COMPUTES = ["cpu", "cu126", "cu128", "cu130", "cu132", "rocm71", "rocm714", "xpu20253"]
TOOLKITS = ["cpu", "cuda-12.6", "cuda-12.9", "cuda-13.0", "cuda-13.2", "rocm-7.2", "rocm-7.14", "xpu-2025.3"]
WHICH = "import pathlib, triple; assert triple.triple(2) == 6; print(pathlib.Path(triple.__file__).parent.name)"
TORCH = """
    from types import SimpleNamespace as Facts
    __version__ = {version!r}
    version = Facts(**{{"cuda": None, "hip": None, **{toolkit!r}}})
    backends = Facts(mps=Facts(is_available=lambda: False))
    compiled_with_cxx11_abi = lambda: True
    """


def installed(folder, site):
    install(site, *pack(folder, site.with_name("dist")))
    return site


def python(site, code, torch="2.13.0+cpu", status=0, env=None, **toolkit):
    """Runs `code` in a Python that has only `site`, and a torch that does no more than describe itself."""
    (site / "torch.py").unlink(missing_ok=True)
    if torch:
        write_tree(site, {"torch.py": TORCH.format(version=torch, toolkit=toolkit)})
    return run(sys.executable, "-SB", "-c", code, env={"PYTHONPATH": site, **(env or {})}, status=status)


@pytest.fixture(scope="module")
def every_variant(tmp_path_factory):
    folder = tmp_path_factory.mktemp("every")
    model = make_compiled(folder / "model")
    for framework, compute in itertools.product(FRAMEWORKS, COMPUTES):
        shutil.copytree(model, folder / f"build/{framework}-{compute}-x86_64-linux")
    for backend in ["cpu", "cuda", "rocm"]:
        make_variant(folder / f"build/torch-{backend}")
    install(folder / "site", *(wheel for wheel in pack(folder, folder / "dist") if "linux" in wheel.name))
    return folder / "site"


def test_the_choice_is_the_loaders(every_variant):
    ours = runpy.run_path(every_variant / "triple/_kernel_wheel.py")
    listed = json.loads((every_variant / "triple/variants.json").read_text())["variants"]
    theirs = {variant.variant_str: variant for variant in variants.get_variants_local(every_variant / "triple")}
    generator, chosen = random.Random(1), set()
    for _ in range(3000):
        names = {CUDA, *generator.sample(sorted(theirs), generator.choice([2, 6, 20]))}
        torch, tvm_ffi = generator.choice([None, "2.12", "2.13", "2.14"]), generator.choice([None, "0.1", "0.2"])
        toolkit, cxx11_abi = generator.choice(TOOLKITS), torch and generator.random() < 0.9
        accepted, _ = variants._resolve_variant_for_system(
            variants=[theirs[name] for name in sorted(names)],
            selected_backend=backends.parse_backend(toolkit.split("-"), legacy=False),
            cpu="x86_64",
            os="linux",
            torch_version=torch and Version(torch),
            torch_cxx11_abi=cxx11_abi,
            tvm_ffi_version=tvm_ffi and Version(tvm_ffi),
        )
        runtime = ours["Runtime"](*toolkit.split("-"), torch=torch, cxx11_abi=cxx11_abi, tvm_ffi=tvm_ffi)
        try:
            choice = ours["choose"]("triple", [it for it in listed if it["name"] in names], runtime)["name"]
        except ImportError:
            choice = None
        assert choice == (accepted[0].variant_str if accepted else None), (runtime, names)
        chosen.add(choice)
    assert None in chosen and len(chosen) > 45


@pytest.mark.parametrize(
    "toolkit, compute",
    [
        ({}, "cpu"),
        ({"cuda": "12.9"}, "cu128"),
        ({"cuda": "13.0"}, "cu130"),
        ({"hip": "7.2.26015-fc0010cf6a"}, "rocm71"),
        ({"hip": "7.2.1", "rocm": "7.14.0"}, "rocm714"),
        ({"xpu": "20250301"}, "xpu20253"),
    ],
)
def test_torch_is_asked_for_its_toolkit(every_variant, toolkit, compute):
    outcome = python(every_variant, WHICH, torch="2.14.0a0+git1", **toolkit)
    assert outcome.stdout == f"torch-stable-abi213-{compute}-x86_64-linux\n"


def test_a_tvm_ffi_variant_needs_no_torch(tmp_path):
    site = installed(make_compiled(tmp_path / "build/tvm-ffi01-cpu-x86_64-linux").parent, tmp_path / "site")
    assert "it needs tvm-ffi 0.1" in python(site, WHICH, torch=None, status=1).stderr
    write_tree(site, {"tvm_ffi.py": "__version__ = '0.1.9'"})
    assert python(site, WHICH, torch=None).stdout == "tvm-ffi01-cpu-x86_64-linux\n"


def test_with_no_match_the_error_says_what_there_is_and_what_was_found(tmp_path):
    for name in [CPU, CUDA]:
        make_compiled(tmp_path / "build" / name)
    site = installed(tmp_path, tmp_path / "site")
    assert python(site, WHICH, cuda="12.8", status=1).stderr.endswith(
        "ImportError: no variant of triple suits this Python, which has torch 2.13, for cuda 12.8. The wheel has:\n"
        f"  {CUDA}: it is for cuda 13.0\n"
        f"  {CPU}: it is for cpu\n"
        "Install a torch that one of these is for, or another wheel.\n"
        "For the CPU variant, set TRIPLE_WHEEL_BACKEND=cpu.\n"
    )
    assert python(site, WHICH, cuda="12.8", env={"TRIPLE_WHEEL_BACKEND": "cpu"}).stdout == CPU + "\n"
    assert "is 'gpu'" in python(site, WHICH, env={"TRIPLE_WHEEL_BACKEND": "gpu"}, status=1).stderr
    assert f"{CPU}: it is for torch 2.13" in python(site, WHICH, torch="2.12.1", status=1).stderr


def test_a_wheel_for_the_cpu_alone_loads_under_any_toolkit(tmp_path):
    site = installed(make_compiled(tmp_path / "build" / CPU).parent, tmp_path / "site")
    assert python(site, WHICH, cuda="13.0").stdout == CPU + "\n"


@pytest.mark.parametrize("layout, snapshot", [("files", "2026-07-01"), ("zip", "2026-09-02")])
def test_the_kernel_is_an_ordinary_package(tmp_path, layout, snapshot):
    kernel = tiny_kernel(tmp_path / "kernel", general=f'build-layout = "{layout}"')
    manifest = (kernel / "build.toml").read_text().replace("edition = 5", "edition = 6")
    manifest = manifest.replace('backend = "cpu"', 'language = "cpp-cpu"')
    write_tree(kernel, {"build.toml": manifest, "kernel-builder.toml": f'snapshot = "{snapshot}"'})
    write_tree(kernel / "torch-ext/tiny", {"layers/__init__.py": "from .. import library\nclass Layer: ...\n"})
    build(kernel)
    assert (kernel / "build" / CPU / "tiny").is_dir() == (layout == "files")
    site = installed(kernel, tmp_path / "site")
    code = """
import importlib.resources, inspect, pickle
layer = pickle.loads(b"ctiny.layers\\nLayer\\n.")
import tiny
assert layer is tiny.layers.Layer and tiny.layers.library is tiny.library and not hasattr(tiny, "load")
assert "ctypes" in inspect.getsource(tiny) and (importlib.resources.files(tiny) / "_ops.py").is_file()
print(tiny.library.answer(), layer.__module__)
"""
    assert run(sys.executable, "-c", code, env={"PYTHONPATH": site}).stdout == "42 tiny.layers\n"


def test_the_loader_can_load_a_python_only_build_after_its_wheel(tmp_path):
    site = installed(make_variant(tmp_path / "build" / NOARCH).parent, tmp_path / "site")
    code = "import triple, kernels, pathlib; print(kernels.get_local_kernel(pathlib.Path('build')).triple(2))"
    assert run(sys.executable, "-c", code, env={"PYTHONPATH": site}, cwd=tmp_path).stdout == "6\n"


def test_a_missing_extra_is_named(tmp_path):
    make_variant(tmp_path / "build" / NOARCH)
    depends = {"python-depends": ["nvidia-cutlass-dsl"]}
    make_variant(tmp_path / "build/torch-cuda", {"__init__.py": "import cutlass"}, **depends)
    site = installed(tmp_path, tmp_path / "site")
    assert python(site, WHICH).stdout == NOARCH + "\n"
    assert 'pip install "triple[cuda]"' in python(site, WHICH, cuda="13.0", status=1).stderr


def test_kernel_dependencies_come_through_the_loader(tmp_path, hub):
    base = make_variant(tmp_path / "base" / NOARCH, name="base", id="_base_cpu_0").parent
    source = "import kernels\nfrom . import layers\ntriple = kernels.get_kernel_dep('acme/base').triple\n"
    depends = {"kernel-depends": [{"repo-id": "acme/base", "version": 1}], "kernels-minver": "0.19.0"}
    make_variant(tmp_path / "build" / NOARCH, {"__init__.py": source, "layers.py": "class Layer: ..."}, **depends)
    [wheel] = pack(tmp_path, tmp_path / "dist")
    assert metadata(wheel).get_all("Requires-Dist") == ["kernels>=0.19.0", "torch"]
    variables = hub.env(LOCAL_KERNELS=f"acme/base={base}", **install(tmp_path / "site", wheel))
    code = "from triple.layers import Layer; import triple; print(triple.triple(2), Layer is triple.layers.Layer)"
    assert run(sys.executable, "-c", code, env=variables).stdout == "6 True\n"
