"""What tests of the host engine share: its environment, stand-in installations, and programs from conda-forge."""

import os
import shutil
import sys
from functools import cache
from pathlib import Path

from harness import ROOT, kernel_builder, locked, run, write_tree

PACKAGES = [
    "actionlint",
    *(f"{name}=20.1.8" for name in ("clangxx", "clang-tools", "lld", "llvm-tools")),
    "powershell=7.6.6",
]


def host(**changes):
    """The variables that make the host engine take the tests' Python, and no toolkit of this machine."""
    toolkits = dict.fromkeys(["CXX", "CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "ROCM_HOME", "HIP_PATH", "CMPLR_ROOT"])
    return toolkits | {"KERNEL_BUILDER_PYTHON": sys.executable} | changes


def host_build(kernel, *arguments, env=None, **options):
    return kernel_builder("build", kernel, "--engine", "host", "--json", *arguments, env=env or host(), **options)


def conda(prefix, *arguments, env=None):
    """A conda-forge environment at `prefix`, made once for these arguments."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    # Another worker may be making it.
    with locked(prefix.parent / "conda.lock"):
        return conda_unlocked(prefix, arguments, env)


def conda_unlocked(prefix, arguments, env):
    stamp = prefix / "arguments.txt"
    if not stamp.is_file() or stamp.read_text() != " ".join(arguments):
        shutil.rmtree(prefix, ignore_errors=True)
        micromamba = Path(kernel_builder("fetch", "--tool", "micromamba").stdout.strip()) / "bin/micromamba"
        channel = ["--override-channels", "--channel", os.environ.get("KERNEL_BUILDER_CONDA_CHANNEL", "conda-forge")]
        variables = {"MAMBA_ROOT_PREFIX": ROOT / "target/test/conda", **(env or {})}
        run(micromamba, "create", "--yes", "--quiet", "--prefix", prefix, *channel, *arguments, env=variables)
        stamp.write_text(" ".join(arguments))
    return prefix


@cache
def tool(name):
    """A program of `PACKAGES`, or the catalogue's CMake or Ninja."""
    if name in ("cmake", "ninja"):
        return Path(kernel_builder("fetch", "--tool", "cmake").stdout.strip()) / "bin" / name
    return conda(ROOT / "target/test/tools", *PACKAGES) / "bin" / name


@cache
def workflow_programs():
    """The folder of what a workflow's scripts need beyond a shell, and of what judges them."""
    return conda(ROOT / "target/test/workflow", "actionlint", "jq", "shellcheck") / "bin"


@cache
def cosign():
    return conda(ROOT / "target/test/cosign", "cosign=3.0.4") / "bin/cosign"


def empty_library(path, functions=()):
    """A library whose `functions` do nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    source = write_tree(path.parent, {"empty.c": "".join(f"void {name}() {{}}\n" for name in functions)}) / "empty.c"
    run("cc", "-shared", source, f"-Wl,-soname,{path.name}", "-o", path)
    source.unlink()


def stand_in_torch(folder, version="2.13.0", libraries=(), **toolkit):
    """A folder for PYTHONPATH with a torch that has a version and empty libraries: enough for a tiny kernel."""
    facts = "".join(f"{name} = {value!r}\n" for name, value in {"__version__": version, **toolkit}.items())
    write_tree(folder / "torch", {"__init__.py": "", "version.py": facts, "include/torch/library.h": ""})
    for name in ("torch_cpu", "c10", *libraries):
        empty_library(folder / f"torch/lib/lib{name}.so")
    return folder
