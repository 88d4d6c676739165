"""Written by kernel-builder: picks one of this wheel's variants by the rules of the `kernels` loader, and runs it.

It needs only the standard library of Python 3.9, and never starts a GPU.
"""

from __future__ import annotations

import ctypes
import ctypes.util
import importlib.abc
import importlib.machinery
import importlib.util
import json
import os
import re
import sys
import zipfile
import zipimport
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

HERE = Path(__file__).parent
Variant = dict[str, Any]


class Runtime(NamedTuple):
    """Versions are `major.minor`."""

    backend: str
    toolkit: str | None = None
    torch: str | None = None
    cxx11_abi: bool | None = None
    tvm_ffi: str | None = None

    def __str__(self) -> str:
        frameworks = f"torch {self.torch}" if self.torch else "no torch"
        frameworks += f" and tvm-ffi {self.tvm_ffi}" if self.tvm_ffi else ""
        return f"{frameworks}, for {self.backend}" + (f" {self.toolkit}" if self.toolkit else "")


def numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def short(version: str) -> str:
    return ".".join(map(str, numbers(version)))


def torch_compute(torch: Any) -> tuple[str, str | None]:
    """What torch is built for, whatever the hardware is."""
    # Neither is a build of torch: each is an extension that may sit on a CUDA one.
    if hasattr(torch, "accelerator") and getattr(torch.accelerator.current_accelerator(), "type", None) == "tpu":
        return "tpu", None
    if hasattr(torch, "neuron"):
        return "neuron", None
    if torch.version.cuda:
        return "cuda", short(torch.version.cuda)
    if torch.version.hip:
        return "rocm", short(getattr(torch.version, "rocm", None) or torch.version.hip)
    if torch.backends.mps.is_available():
        return "metal", None
    if xpu := getattr(torch.version, "xpu", None):
        # Written 20250301 for 2025.3.1.
        return "xpu", f"{xpu[:4]}.{xpu[5]}"
    if hasattr(torch, "npu"):
        return "cann", short(importlib.import_module("torch_npu.utils.collect_env").get_cann_version())
    return "cpu", None


def system_compute() -> tuple[str, str | None]:
    """Without torch, the system's CUDA runtime decides."""
    library, version = ctypes.util.find_library("cudart"), ctypes.c_int()
    try:
        if library and ctypes.CDLL(library).cudaRuntimeGetVersion(ctypes.byref(version)) == 0:
            return "cuda", f"{version.value // 1000}.{version.value % 1000 // 10}"
    except OSError:
        pass
    return "cpu", None


def installed(name: str) -> Any:
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


def find_runtime(variants: list[Variant]) -> Runtime:
    tvm_ffi = installed("tvm_ffi") if any(variant["framework"] == "tvm-ffi" for variant in variants) else None
    if torch := installed("torch"):
        runtime = Runtime(*torch_compute(torch), short(torch.__version__), torch.compiled_with_cxx11_abi())
    else:
        runtime = Runtime(*system_compute())
    return runtime._replace(tvm_ffi=tvm_ffi and short(tvm_ffi.__version__))


def refusal(variant: Variant, runtime: Runtime) -> str | None:
    framework, version, backend, toolkit = (variant[key] for key in ("framework", "version", "backend", "toolkit"))
    if framework == "torch" and version != runtime.torch:
        return f"it is for torch {version}"
    if framework == "torch-stable-abi" and numbers(version) > numbers(runtime.torch or ""):
        return f"it needs torch {version} or later"
    if framework == "tvm-ffi" and version != runtime.tvm_ffi:
        return f"it needs tvm-ffi {version}"
    if variant["cxx11_abi"] and not runtime.cxx11_abi:
        return "it is for the other C++ ABI"
    fits = backend == runtime.backend
    if fits and toolkit:
        built, found = numbers(toolkit), numbers(runtime.toolkit or "")
        fits = built[:1] == found[:1] and built <= found if backend in ("cuda", "rocm") else built == found
    return None if fits else f"it is for {backend} {toolkit or ''}".rstrip()


def choose(name: str, variants: list[Variant], runtime: Runtime) -> Variant:
    """`variants` are in the loader's order of preference."""
    variable = f"{name.upper()}_WHEEL_BACKEND"
    asked = os.environ.get(variable)
    if asked and asked not in ("cpu", runtime.backend):
        raise ImportError(f"{variable} is {asked!r}, but found {runtime}: unset it, or set it to cpu", name=name)
    on_cpu = runtime._replace(backend="cpu", toolkit=None)
    # Whoever installs a wheel that is for the CPU alone has asked for the CPU.
    wanted = on_cpu if asked == "cpu" or all(variant["backend"] == "cpu" for variant in variants) else runtime
    for variant in variants:
        if refusal(variant, wanted) is None:
            return variant
    lines = [f"no variant of {name} suits this Python, which has {runtime}. The wheel has:"]
    lines += [f"  {variant['name']}: {refusal(variant, wanted)}" for variant in variants]
    lines.append("Install a torch that one of these is for, or another wheel.")
    if any(refusal(variant, on_cpu) is None for variant in variants):
        lines.append(f"For the CPU variant, set {variable}=cpu.")
    raise ImportError("\n".join(lines), name=name)


class ArchiveLoader(importlib.abc.SourceLoader):
    """Loads a package whose `__init__.py` is at the root of a zip file."""

    def __init__(self, archive: Path) -> None:
        self.archive = archive

    def get_filename(self, fullname: str) -> str:
        return str(self.archive / "__init__.py")

    def get_data(self, path: str) -> bytes:
        return zipimport.zipimporter(str(self.archive)).get_data(path)

    def get_resource_reader(self, fullname: str) -> ArchiveLoader:
        return self

    def files(self) -> zipfile.Path:
        return zipfile.Path(self.archive)


def run_as(module: ModuleType, variant: Variant) -> None:
    """Runs the variant in `module` itself, so that submodules, pickles and waiting threads all see one package."""
    name, spec, folder = module.__name__, module.__spec__, HERE / variant["name"]
    assert spec is not None
    loader: importlib.abc.SourceLoader = importlib.machinery.SourceFileLoader(name, str(folder / "__init__.py"))
    spec.submodule_search_locations = [str(folder)]
    if variant["layout"] == "zip":
        loader = ArchiveLoader(folder / f"{variant['id']}.zip")
        spec.submodule_search_locations.append(str(loader.archive))
    spec.loader, spec.origin, spec.cached = loader, loader.get_filename(name), None
    vars(module).pop("load")
    vars(module).update(vars(importlib.util.module_from_spec(spec)))
    loader.exec_module(module)


def load(name: str) -> None:
    contents = json.loads((HERE / "variants.json").read_text(encoding="utf-8"))
    variant = choose(name, contents["variants"], find_runtime(contents["variants"]))
    module, build = sys.modules[name], variant["id"]
    try:
        if variant["needs_loader"]:
            backend = "cpu" if variant["backend"] == "cpu" else None
            importlib.import_module("kernels").get_local_kernel(
                HERE / variant["name"], backend=backend, check_arch=False
            )
        if sys.modules.get(build, module) is module:
            run_as(module, variant)
            # Registering compiled ops twice ends the process. The loader knows a loaded build by this key.
            if variant["framework"] in ("torch", "torch-stable-abi"):
                sys.modules[build] = module
    except ModuleNotFoundError as error:
        if not variant["extra"]:
            raise
        install = f'pip install "{contents["name"]}[{variant["extra"]}]"'
        raise ModuleNotFoundError(f"{error}. For what {variant['name']} needs: {install}", name=error.name) from error
    for loaded in [key for key in sys.modules.copy() if key.partition(".")[0] == build]:
        sys.modules[name + loaded[len(build) :]] = sys.modules[loaded]
