"""Prints, as JSON, what the builder must know of this Python and its torch.

With `--import` it also imports torch, to see what the `kernels` loader would. That takes seconds.
"""

import importlib.util
import json
import re
import runpy
import sys
import sysconfig
from pathlib import Path
from typing import Any


def short(version: str) -> str:
    return ".".join(re.findall(r"\d+", version)[:2])


def installed_torch() -> "dict[str, Any] | None":
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    folder = Path(spec.origin).absolute().parent
    facts = runpy.run_path(str(folder / "version.py"))
    toolkits = {name: str(facts[name]) for name in ("cuda", "hip", "rocm", "xpu") if facts.get(name)}
    return {"folder": str(folder), "version": facts["__version__"], **toolkits}


def installed(distribution: str) -> "str | None":
    # Only here, since it takes longer than all else that runs without `--import`.
    import importlib.metadata

    try:
        return short(importlib.metadata.version(distribution))
    except importlib.metadata.PackageNotFoundError:
        return None


def device_backend(torch: Any) -> "str | None":
    """The loader's backend, where torch's build does not tell it."""
    # Each of these two is an extension that may sit on a CUDA build.
    if hasattr(torch, "accelerator") and getattr(torch.accelerator.current_accelerator(), "type", None) == "tpu":
        return "tpu"
    if hasattr(torch, "neuron"):
        return "neuron"
    if torch.version.cuda or torch.version.hip:
        return None
    if torch.backends.mps.is_available():
        return "metal"
    if hasattr(torch, "npu") and not getattr(torch.version, "xpu", None):
        return f"cann-{short(importlib.import_module('torch_npu.utils.collect_env').get_cann_version())}"
    return None


def imported_torch() -> "dict[str, Any]":
    import torch

    gpu = None
    if torch.cuda.is_available():
        properties = torch.cuda.get_device_properties(torch.cuda.current_device())
        gpu = properties.gcnArchName if torch.version.hip else f"{properties.major}.{properties.minor}"
    return {
        "backend": device_backend(torch),
        "cxx11_abi": torch.compiled_with_cxx11_abi(),
        "tvm_ffi": installed("apache-tvm-ffi"),
        "has_mlx": importlib.util.find_spec("mlx") is not None,
        "gpu": gpu,
    }


if __name__ == "__main__":
    # A folder called torch beside the user is not the installed one.
    sys.path[:] = [folder for folder in sys.path if folder]
    found = installed_torch()
    description = {
        "executable": sys.executable,
        "version": sys.version.split()[0],
        "prefix": sys.prefix,
        "base_prefix": sys.base_prefix,
        "import_path": sys.path,
        "include": sysconfig.get_path("include"),
        "is_free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "torch": found,
        "imported": imported_torch() if found and "--import" in sys.argv else None,
    }
    print(json.dumps(description))
