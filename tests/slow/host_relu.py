"""Builds kernels/relu on the host engine with this Python's torch, and runs it: `host_relu.py BINARY [cuda|cpu]`.

It needs torch, a C++ compiler, CMake, Ninja and for CUDA nvcc; no network, no pytest and no loader.
"""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

binary, device = Path(sys.argv[1]).absolute(), (sys.argv[2:] or ["cuda"])[0]
with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
    source = Path(__file__).resolve().parents[2] / "kernels/relu"
    kernel = Path(shutil.copytree(source, Path(scratch, "my $kernel é"), ignore=shutil.ignore_patterns("build")))
    variables = {"KERNEL_BUILDER_PYTHON": sys.executable, "KERNEL_BUILDER_CACHE": str(Path(scratch, "cache"))}
    command = [binary, "build", kernel, "--engine", "host", "--backend", device, "--offline"]
    subprocess.run(command, env={**os.environ, **variables}, check=True)

    (variant,) = kernel.glob("build/torch*")
    metadata = json.loads((variant / "metadata.json").read_text())
    spec = importlib.util.spec_from_file_location(metadata["id"], variant / "__init__.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    for shape in [(0,), (1,), (257,), (33, 1025)]:
        x = torch.randn(shape, device=device)
        assert torch.equal(module.relu(x), torch.relu(x)), shape
    assert module.relu(torch.tensor([float("nan")], device=device)).isnan().all()
    try:
        module.relu(torch.ones(3, dtype=torch.float64, device=device))
    except RuntimeError as error:
        assert "float32" in str(error)
    else:
        sys.exit("relu took float64")
    where = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
    print(variant.name, "passes on", where, metadata["toolchain"], metadata["backend"])
