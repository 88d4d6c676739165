"""`upload` publishes only what has loaded, and nothing that would break the callers of a version."""

import os
import shutil
import sys
import uuid

import pytest
from harness import CUDA, kernel_builder, python_kernel, tiny_kernel, write_tree
from mock_hub.variants import make_variant

HUB = '[general.hub]\nrepo-id = "acme/tiny"'
API = """
    import torch

    from . import layers
    from ._ops import add_op_namespace_prefix, ops

    __all__ = ["LIMIT", "Table", "layers", "norm", "scale"]
    LIMIT = 3
    torch.library.define(add_op_namespace_prefix("scale"), "(Tensor x, float by=2.0) -> Tensor")
    torch.library.define(add_op_namespace_prefix("fill"), "(Tensor(a!) out, int value) -> ()")
    torch.library.define(add_op_namespace_prefix("sum"), "(Tensor x) -> Tensor")
    torch.library.define(add_op_namespace_prefix("_inner"), "(Tensor y) -> Tensor")

    def norm(x, eps=1e-5): ...
    def scale(x, by): ...
    def helper(x): ...

    class Table:
        def __init__(self, size): ...
        def find(self, key): ...
    """
LAYERS = """
    from torch import nn

    class Norm(nn.Module):
        can_torch_compile = True
        def forward(self, x): ...

    class Gate(nn.Module):
        def forward(self, y): ...
    """


@pytest.fixture
def command(hub):
    def run(*arguments, status=0, **variables):
        variables = {"KERNEL_BUILDER_PYTHON": sys.executable} | variables
        return kernel_builder(*arguments, status=status, env=hub.env(**variables))

    return run


def edit(path, changes):
    text = path.read_text()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    path.write_text(text)


def counting(log):
    """Source that no earlier run has loaded, and that notes each import in `log`."""
    return f"print('{uuid.uuid4()}', file=open({str(log)!r}, 'a'))\n"


def test_a_library_that_ends_python_is_not_published_and_the_cause_is_shown(hub, command, tmp_path):
    binding = """
        #include <torch/library.h>
        #include "registration.h"
        static double same(double x) { return x; }
        TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) { ops.def("same(int x) -> float"); ops.impl("same", &same); }
        REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
        """
    kernel = write_tree(tiny_kernel(tmp_path / "kernel", general=HUB), {"torch-ext/binding.cpp": binding})
    write_tree(kernel, {"kernel-builder.toml": 'snapshot = "2026-09-02"\nmatrix.torch = ["2.13"]\n'})
    command("build", kernel)
    # With no torch of the user's, the cache's environment is used or made.
    for arguments in (["upload"], ["upload", "--dry-run"], ["build-and-upload"]):
        told = command(*arguments, kernel, status=1, KERNEL_BUILDER_PYTHON="false").stderr
        cause = told[told.index("error: ") :]
        assert "Type mismatch in argument 1" in cause and "hint" not in cause and len(cause.splitlines()) < 18
    assert hub.writes() == []


@pytest.mark.parametrize(
    "source, cause",
    [
        ("raise SystemExit(0)", "SystemExit"),
        ("import os; os._exit(0)", "ends Python"),
        ("import atexit, os; atexit.register(os.abort)", "SIGABRT"),
    ],
)
def test_an_import_that_ends_quietly_has_not_loaded(hub, command, tmp_path, source, cause):
    assert cause in command("build-and-upload", python_kernel(tmp_path / "op", source), status=1).stderr
    assert hub.writes() == []


def test_what_has_loaded_in_a_test_or_an_upload_is_not_loaded_again(command, tmp_path):
    log = tmp_path / "imports"
    kernel = python_kernel(tmp_path / "op", counting(log))
    # A cache without environments, in which only this Python's torch is at hand.
    alone = {"KERNEL_BUILDER_CACHE": tmp_path / "cache"}
    command("test", kernel, "--python", sys.executable, "--allow-no-tests", **alone)
    assert "Loaded torch-cpu before" in command("upload", kernel, **alone).stderr
    assert len(log.read_text().splitlines()) == 1
    write_tree(kernel, {"torch-ext/op/__init__.py": counting(log)})
    for _ in range(2):
        command("build-and-upload", kernel, **alone)
        assert len(log.read_text().splitlines()) == 2
    command("cache", "prune", "--all", **alone)
    assert list((tmp_path / "cache/loaded").iterdir()) == []


def test_without_a_torch_an_offline_upload_is_refused(hub, command, tmp_path):
    kernel = python_kernel(tmp_path / "op", "")
    machine = {"KERNEL_BUILDER_CACHE": tmp_path / "cache", "KERNEL_BUILDER_PYTHON": "false"}
    told = command("build-and-upload", kernel, "--offline", status=1, **machine).stderr
    assert "nothing is uploaded until it has loaded" in told and hub.writes() == []


def test_what_cannot_be_loaded_here_is_named_with_the_reason(command, tmp_path):
    make_variant(tmp_path / "build/torch213-cpu-aarch64-darwin")
    needs_rocm = {"__init__.py": "import torch\nassert torch.version.hip\n"}
    make_variant(tmp_path / "build/torch-rocm", needs_rocm, backend={"type": "rocm"})
    told = command("upload", tmp_path / "build", "--repo-id", "acme/triple").stderr
    assert "warning: not loaded, since this machine is not aarch64-darwin: torch213-cpu-aarch64-darwin" in told
    assert "warning: not loaded, since the import fails under torch 2." in told and "AssertionError" in told


def test_a_cuda_variant_loads_without_a_gpu_or_a_driver(hub, command, tmp_path):
    source = '#include <cuda.h>\n__global__ void run() {}\nextern "C" int start() { return cuInit(0); }\n'
    kernel = tiny_kernel(tmp_path / "kernel", {"a.cu": source}, 'cuda-capabilities = ["9.0"]', "cuda", HUB)
    settings = 'snapshot = "2026-09-02"\nmatrix.torch = ["2.13"]\nmatrix.exclude = ["*-cu12*", "*-cu132-*"]\n'
    write_tree(kernel, {"kernel-builder.toml": settings})
    package = kernel / "torch-ext/tiny/__init__.py"
    working = package.read_text() + counting(tmp_path / "imports")
    no_gpu = {"CUDA_VISIBLE_DEVICES": ""}

    package.write_text(working + "library.no_such_function\n")
    assert "no_such_function" in command("build-and-upload", kernel, status=1, **no_gpu).stderr and hub.writes() == []
    package.write_text(working)
    assert f"Loaded {CUDA} under torch 2.13" in command("build-and-upload", kernel, **no_gpu).stderr
    package.write_text(working + "import torch; torch.cuda.get_device_capability()\n")
    assert f"not loaded, since the import needs a GPU: {CUDA}" in command("build-and-upload", kernel, **no_gpu).stderr


def test_a_change_that_breaks_callers_needs_a_new_version_and_an_addition_does_not(hub, command, tmp_path):
    kernel = python_kernel(tmp_path / "op", API, {"torch-ext/op/layers.py": LAYERS})
    package, layers = kernel / "torch-ext/op/__init__.py", kernel / "torch-ext/op/layers.py"
    machine = {"KERNEL_BUILDER_CACHE": tmp_path / "cache"}
    command("build-and-upload", kernel, **machine)

    additions = {
        "float by=2.0)": "float by=2.0, *, Tensor? bias=None)",
        "int value": "int? value",
        "(Tensor y) -> Tensor": "() -> ()",
        "norm(x, eps=1e-5)": "norm(x, eps=1e-5, offset=0)",
        "def helper(x)": "def extra(x)",
        '"scale"]': '"scale", "extra"]',
    }
    edit(package, additions)
    command("build-and-upload", kernel, **machine)

    breaks = {
        "float by=2.0": "int by=2",
        "(Tensor(a!) out": "(Tensor out",
        '"(Tensor x) -> Tensor"': '"(Tensor x) -> (Tensor, Tensor)"',
        "eps=1e-5": "eps=1e-6",
        "scale(x, by)": "scale(by, x)",
        "self, size": "self, size, fill",
        "def find": "def look_up",
        '"LIMIT", ': "",
        "LIMIT = 3": "",
    }
    edit(package, breaks)
    edit(layers, {"can_torch_compile = True": "has_backward = False", "self, y": "self, y, bias=None"})
    # A machine that has never seen version 1 downloads and loads it.
    shutil.rmtree(tmp_path / "cache")
    written = len(hub.writes())
    told = command("build-and-upload", kernel, status=1, **machine).stderr
    assert "Comparing with torch-cpu on v1" in told and "raise `version`" in told and len(hub.writes()) == written
    found = [line.strip() for line in told[told.index("error: ") :].splitlines()[1:-1] if not line.startswith("    ")]
    assert found == [
        "LIMIT is gone",
        "Table.find is gone",
        "Table: `fill` is new, and has no default",
        "layers.Gate.forward: `kernelize` needs the same number and kinds of parameters",
        "layers.Norm: can_torch_compile is no longer true",
        "layers.Norm: has_backward is no longer true",
        "norm: `eps` has another default",
        "op fill: `out` is no longer written to",
        "op scale: `by` has another type",
        "op sum: it returns something else",
        "scale: `x` has moved",
    ]
    assert "was (x, by)\n    now (by, x)" in told

    command("upload", kernel, "--branch", "experiment", **machine)
    edit(kernel / "build.toml", {"version = 1": "version = 2"})
    command("build-and-upload", kernel, **machine)
    assert b"look_up" in hub.files("acme/op", "v2")["build/torch-cpu/__init__.py"]


def test_the_ops_of_a_library_are_compared_too(command, tmp_path):
    binding = """
        #include <torch/library.h>
        #include "registration.h"
        TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) { ops.def("fill(Tensor! out, float value) -> ()"); }
        REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
        """
    kernel = write_tree(tiny_kernel(tmp_path / "kernel", general=HUB), {"torch-ext/binding.cpp": binding})
    write_tree(kernel, {"kernel-builder.toml": 'snapshot = "2026-09-02"\nmatrix.torch = ["2.13"]\n'})
    command("build-and-upload", kernel)
    edit(kernel / "torch-ext/binding.cpp", {"float value": "float value, bool clamp"})
    assert "op fill: `clamp` is new, and has no default" in command("build-and-upload", kernel, status=1).stderr


def test_a_broken_version_can_be_mended(hub, command, tmp_path):
    folder = tmp_path / "build/torch-cpu"
    needed = write_tree(tmp_path, {"needed": ""}) / "needed"
    source = f"import os\nassert os.path.exists('{needed}')\ndef old(): ...\n" + counting(os.devnull)
    make_variant(folder, {"__init__.py": source})
    command("upload", folder.parent, "--repo-id", "acme/triple")
    make_variant(folder)
    needed.unlink()
    machine = {"KERNEL_BUILDER_CACHE": tmp_path / "cache"}
    told = command("upload", folder.parent, "--repo-id", "acme/triple", **machine).stderr
    assert "were not compared with those on v1" in told and "AssertionError" in told
    assert b"triple" in hub.files("acme/triple", "v1")["build/torch-cpu/__init__.py"]
