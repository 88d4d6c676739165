"""Loads a variant with the `kernels` loader, and writes what its callers can rely on.

The argument is a request in JSON. The answer goes to a file, since the kernel may print. If the kernel ends the
process, there is none.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import importlib.metadata
import importlib.util
import inspect
import json
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

Json = dict[str, Any]

# The first release whose `get_local_kernel` takes all that we give it.
LOADER = "kernels>=0.19"
# What a layer promises to `kernelize`, and whether it does so unless it says otherwise.
LAYER_PROMISES = {"has_backward": True, "can_torch_compile": False}
# The modules in which torch and Triton find out that there is no GPU.
GPU_MODULES = ("torch.cuda", "torch.xpu", "triton.runtime.driver", "triton.backends")
SHOWN_FRAMES = 4


def lacking(requirements: list[str]) -> list[str]:
    try:
        from packaging.requirements import Requirement
    except ImportError:
        return [LOADER]

    def is_met(requirement: Requirement) -> bool:
        if requirement.marker and not requirement.marker.evaluate():
            return True
        try:
            return requirement.specifier.contains(importlib.metadata.version(requirement.name), prereleases=True)
        except importlib.metadata.PackageNotFoundError:
            return False

    return [text for text in [LOADER, *requirements] if not is_met(Requirement(text))]


def read_metadata(variant: Path) -> Json:
    metadata: Json = json.loads((variant / "metadata.json").read_text(encoding="utf-8"))
    return metadata


def find_dependencies(variant: Path, backend: str | None, found: dict[str, str]) -> None:
    """Adds the folder of each kernel that the variant depends on. Its author trusts them, having listed them."""
    from huggingface_hub.constants import HF_HUB_OFFLINE

    from kernels import install_kernel

    for dependency in read_metadata(variant).get("kernel-depends", []):
        repo_id = dependency["repo-id"]
        if repo_id not in found:
            at = {key: dependency[key] for key in ("version", "revision") if key in dependency}
            folder = install_kernel(
                repo_id, **at, backend=backend, local_files_only=HF_HUB_OFFLINE, trust_remote_code=True
            )
            found[repo_id] = str(folder)
            find_dependencies(folder, backend, found)


def stand_in_for_driver(stubs: list[str]) -> None:
    """A library that links NVIDIA's driver loads against its stubs, whose functions all return an error."""
    import torch

    if not torch.cuda.is_available():
        for stub in stubs:
            ctypes.CDLL(stub)


def backend_for(variant: Path) -> str | None:
    """Under a torch for a GPU, the loader takes dependencies for the CPU only if it is told to."""
    return "cpu" if read_metadata(variant)["backend"]["type"] == "cpu" else None


def fetch(request: Json) -> dict[str, str]:
    """The folders of the variant's dependencies, by repository. None of their code runs."""
    variant = Path(request["variant"])
    local = dict(entry.split("=", 1) for entry in os.environ.get("LOCAL_KERNELS", "").split(":") if "=" in entry)
    dependencies = {**request["dependencies"], **local}
    find_dependencies(variant, backend_for(variant), dependencies)
    return dependencies


def load(request: Json, dependencies: dict[str, str]) -> ModuleType:
    import kernels

    variant = Path(request["variant"])
    if dependencies:
        # The loader splits this at every colon, so Windows's drive is left out.
        entries = (f"{repo_id}={os.path.splitdrive(folder)[1]}" for repo_id, folder in dependencies.items())
        os.environ["LOCAL_KERNELS"] = ":".join(entries)
    if request["driver_stubs"]:
        stand_in_for_driver(request["driver_stubs"])
    # The variant's folder gets no bytecode. Torch does, or it would take many times as long to start.
    if importlib.util.find_spec("torch"):
        importlib.import_module("torch")
    sys.dont_write_bytecode = True
    return kernels.get_local_kernel(
        variant, backend=backend_for(variant), trust_remote_code=True, check_arch=request["checks_gpu"]
    )


def literal(value: object) -> str:
    """A default, as text that is the same in every process and build. All other objects count as equal."""
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(literal, value))}]"
    is_plain = value is None or isinstance(value, (bool, int, float, str, bytes))
    return repr(value) if is_plain or type(value).__name__ in ("dtype", "device") else "..."


def describe_function(function: Any, skipped: int = 0) -> Json:
    """`skipped` counts the parameters that the caller does not give, such as `self`."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return {}
    given = list(signature.parameters.values())[skipped:]
    if given and all(it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD) for it in given):
        # A wrapper that hides what it takes.
        return {}
    parameters = [
        {"name": it.name, "kind": it.kind.name, "default": None if it.default is it.empty else literal(it.default)}
        for it in given
    ]
    return {"parameters": parameters}


def describe_op(schema: Any) -> Json:
    parameters = [
        {
            "name": argument.name,
            "kind": "KEYWORD_ONLY" if argument.kwarg_only else "POSITIONAL_OR_KEYWORD",
            "default": literal(argument.default_value) if argument.has_default_value() else None,
            "type": str(argument.type),
            "is_written": bool(argument.alias_info and argument.alias_info.is_write),
        }
        for argument in schema.arguments
    ]
    return {"parameters": parameters, "returns": [str(result.type) for result in schema.returns]}


class Interface:
    """What a caller can reach of a loaded kernel, by the name that they write."""

    def __init__(self, kernel: ModuleType) -> None:
        self.package = kernel.__name__
        self.items: dict[str, Json] = {}
        self.add_ops()
        self.add_module(kernel, "", is_public=True, around=[])

    def add_ops(self) -> None:
        if "torch" not in sys.modules:
            return
        for schema in sys.modules["torch"]._C._jit_get_all_schemas():
            namespace, _, name = schema.name.partition("::")
            if namespace == self.package:
                overload = f".{schema.overload_name}" if schema.overload_name else ""
                self.items[f"op {name}{overload}"] = {"is_public": not name.startswith("_"), **describe_op(schema)}

    def is_own(self, value: object) -> bool:
        """Whether the kernel made it, and did not just import it."""
        if type(value).__name__ == "CustomOpDef":
            return True
        module = getattr(value, "__module__", None)
        return isinstance(module, str) and self.package in module.split(".")

    def members(self, module: ModuleType) -> Iterator[tuple[str, object, bool]]:
        """Each name with its value, and whether it is public. Without `__all__`, what the kernel defines is."""
        listed = getattr(module, "__all__", None)
        for name in sorted({*vars(module), *(listed or [])}):
            is_listed = listed is not None and name in listed
            if (is_listed or not name.startswith("_")) and hasattr(module, name):
                value = getattr(module, name)
                is_defined = listed is None and not isinstance(value, ModuleType) and self.is_own(value)
                yield name, value, is_listed or is_defined or name == "layers"

    def add_module(self, module: ModuleType, prefix: str, is_public: bool, around: list[ModuleType]) -> None:
        for name, value, is_exported in self.members(module):
            item: Json = {"is_public": is_public and is_exported}
            self.items[prefix + name] = item
            if isinstance(value, ModuleType):
                is_part = value.__name__.startswith(f"{self.package}.") and value not in [*around, module]
                # A part that is no longer listed may still be there for those who knew it.
                if is_part and (item["is_public"] or not prefix):
                    self.add_module(value, f"{prefix}{name}.", item["is_public"], [*around, module])
            elif inspect.isclass(value):
                if self.is_own(value):
                    self.add_class(value, prefix + name, is_layer=prefix == "layers.")
            elif callable(value):
                item.update(describe_function(value))

    def add_class(self, cls: type, name: str, is_layer: bool) -> None:
        item = self.items[name]
        own = {member for base in cls.__mro__ if self.is_own(base) for member in vars(base)}
        item.update(describe_function(cls))
        for member in sorted(own):
            if member == "__call__" or not member.startswith("_"):
                value = inspect.getattr_static(cls, member)
                described: Json = {"is_public": item["is_public"]}
                if isinstance(value, (staticmethod, classmethod)):
                    described.update(describe_function(getattr(cls, member)))
                elif inspect.isfunction(value):
                    described.update(describe_function(value, skipped=1))
                    described["is_layer_forward"] = is_layer and member == "forward"
                elif is_layer and member in LAYER_PROMISES:
                    continue
                self.items[f"{name}.{member}"] = described
        if is_layer:
            item["promises"] = [promise for promise, usual in LAYER_PROMISES.items() if getattr(cls, promise, usual)]


def needs_gpu(error: BaseException) -> bool:
    """Whether the kernel asked for a GPU or its driver on a machine that has neither."""
    torch = sys.modules.get("torch")
    if torch is None or torch.cuda.is_available():
        return False
    if isinstance(error, (ImportError, OSError)) and any(name in str(error) for name in ("libcuda.", "libnvidia-ml.")):
        return True
    innermost, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    return str(innermost.f_globals.get("__name__")).startswith(GPU_MODULES)


def cause(error: BaseException, variant: str) -> str:
    """The error, after the last few frames of the kernel's own code."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(variant)]
    with contextlib.suppress(AttributeError):
        # The loader's note names the variant, as we do.
        del error.__notes__
    return "".join(traceback.format_list(frames[-SHOWN_FRAMES:]) + traceback.format_exception_only(type(error), error))


def answer(request: Json) -> Json:
    if missing := lacking(request["requirements"]):
        return {"lacks": missing}
    if request["needs_gil"] and sysconfig.get_config_var("Py_GIL_DISABLED"):
        return {"unsuited": f"{sys.executable} is free-threaded"}
    try:
        dependencies = fetch(request)
        kernel = None if request["only_fetches"] else load(request, dependencies)
    except (Exception, SystemExit) as error:
        return {"needs_gpu" if needs_gpu(error) else "failed": cause(error, request["variant"])}
    return {"loaded": {"interface": Interface(kernel).items if kernel else {}, "dependencies": dependencies}}


if __name__ == "__main__":
    # The collector would take a quarter of the time, most of it among torch's objects at the exit.
    gc.disable()
    atexit.register(gc.freeze)
    given = json.loads(sys.argv[1])
    Path(given["answer"]).write_text(json.dumps(answer(given)), encoding="utf-8")
