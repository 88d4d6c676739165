"""Prints, as JSON, what the `kernels` loader would look at in this Python."""

import importlib.metadata
import importlib.util
import json
import re
import sys
import sysconfig

import torch


def short(version: str) -> str:
    return ".".join(re.findall(r"\d+", version)[:2])


def compute() -> str:
    # Neither is a build of torch: each is an extension that may sit on a CUDA one.
    if hasattr(torch, "accelerator") and getattr(torch.accelerator.current_accelerator(), "type", None) == "tpu":
        return "tpu"
    if hasattr(torch, "neuron"):
        return "neuron"
    if torch.version.cuda:
        return f"cuda-{short(torch.version.cuda)}"
    if torch.version.hip:
        return f"rocm-{short(getattr(torch.version, 'rocm', None) or torch.version.hip)}"
    if torch.backends.mps.is_available():
        return "metal"
    if xpu := getattr(torch.version, "xpu", None):
        # Written 20250301 for 2025.3.1.
        return f"xpu-{xpu[:4]}.{xpu[5]}"
    if hasattr(torch, "npu"):
        return f"cann-{short(importlib.import_module('torch_npu.utils.collect_env').get_cann_version())}"
    return "cpu"


def gpu() -> "str | None":
    if not torch.cuda.is_available():
        return None
    properties = torch.cuda.get_device_properties(torch.cuda.current_device())
    return properties.gcnArchName if torch.version.hip else f"{properties.major}.{properties.minor}"


def installed(distribution: str) -> "str | None":
    try:
        return short(importlib.metadata.version(distribution))
    except importlib.metadata.PackageNotFoundError:
        return None


if __name__ == "__main__":
    runtime = {
        "torch": short(torch.__version__),
        "compute": compute(),
        "cxx11_abi": torch.compiled_with_cxx11_abi(),
        "python": short(sys.version),
        "free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "tvm_ffi": installed("apache-tvm-ffi"),
        "has_mlx": importlib.util.find_spec("mlx") is not None,
        "gpu": gpu(),
    }
    print(json.dumps(runtime))
