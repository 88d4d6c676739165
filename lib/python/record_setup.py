"""Runs a project's setup.py as if to build for one backend, and records its extensions in place of compiling them.

It runs in the sandbox, in a copy of the project, with a torch for the CPU. That torch is made to answer as the
backend's would. The packages land in OUT/lib, and the rest in OUT/answer.json.
"""

import argparse
import json
import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import setuptools
import torch
from setuptools.command.build_ext import build_ext
from torch.utils import cpp_extension

TEST_EXTRAS = ("test", "tests", "testing")

answer: dict[str, Any] = {"extensions": [], "variables": [], "asked_for_gpu": False}


def answer_as(backend: str, toolkit: str, home: str) -> None:
    torch.__version__ = torch.torch_version.TorchVersion(torch.__version__.split("+")[0])
    cpp_extension.CUDA_HOME = home if backend == "cuda" else None
    if backend == "cuda":
        torch.version.cuda = toolkit
        os.environ["CUDA_HOME"] = home
    elif backend == "rocm":
        torch.version.hip = f"{toolkit}.0"
        cpp_extension.ROCM_HOME = os.environ["ROCM_PATH"] = os.environ["ROCM_HOME"] = home
        cpp_extension.HIP_HOME, cpp_extension.IS_HIP_EXTENSION = f"{home}/hip", True
    elif backend == "xpu":
        cpp_extension.SYCL_HOME = home
        torch.xpu.is_available = torch.xpu._is_compiled = lambda: True
    if backend in ("cuda", "rocm"):
        answer_for_gpu()


def answer_for_gpu() -> None:
    def about_gpu(value: object) -> Callable[..., Any]:
        def ask(*_: object, **__: object) -> object:
            answer["asked_for_gpu"] = True
            return value

        return ask

    torch.cuda.is_available = torch.cuda._is_compiled = torch.backends.cuda.is_built = lambda: True
    torch.cuda.device_count = lambda: 1
    torch.cuda.current_device = lambda: 0
    torch.cuda.get_device_capability = about_gpu((9, 0))
    torch.cuda.get_device_name = about_gpu("GPU")
    torch.cuda.get_device_properties = about_gpu(SimpleNamespace(name="GPU", major=9, minor=0, gcnArchName="gfx942"))
    torch.cuda.get_arch_list = about_gpu(["sm_90"])
    cpp_extension._get_cuda_arch_flags = lambda *_, **__: []


def extension_maker(is_for_gpu: bool) -> Callable[..., setuptools.Extension]:
    """Torch's own makers add its folders and libraries, which the builder gives every kernel."""

    def make(name: str, sources: list[str], *arguments: Any, **options: Any) -> setuptools.Extension:
        options.pop("dlink", None)
        options["libraries"] = [*options.get("libraries", []), *options.pop("dlink_libraries", [])]
        extension = setuptools.Extension(name, [os.fspath(path) for path in sources], *arguments, **options)
        extension.is_for_gpu = is_for_gpu
        return extension

    return make


def record_extension(command: build_ext, extension: setuptools.Extension) -> None:
    def texts(values: Any) -> list[str]:
        return [str(value) for value in values or []]

    macros = [*(command.define or []), *extension.define_macros]
    common = [f"-D{name}" if value is None else f"-D{name}={value}" for name, value in macros]
    common += [f"-U{name}" for name in extension.undef_macros]
    given = extension.extra_compile_args
    by_compiler = given if isinstance(given, dict) else dict.fromkeys(["cxx", "nvcc", "sycl"], given)
    device = by_compiler.get("sycl" if torch.xpu.is_available() else "nvcc")
    answer["extensions"].append(
        {
            "name": command.get_ext_fullname(extension.name),
            "is_for_gpu": getattr(extension, "is_for_gpu", False),
            "sources": texts(extension.sources),
            "include_folders": texts([*extension.include_dirs, *(command.distribution.include_dirs or [])]),
            "cxx_flags": common + texts(by_compiler.get("cxx")),
            "device_flags": common + texts(device),
            "link_flags": [f"-l{name}" for name in extension.libraries] + texts(extension.extra_link_args),
            "objects": texts(extension.extra_objects),
        }
    )


def record_extensions(command: build_ext) -> None:
    for extension in command.extensions:
        record_extension(command, extension)


def record_project(project: setuptools.Distribution) -> None:
    metadata, extras = project.metadata, project.extras_require or {}
    addresses = [metadata.url, *(metadata.project_urls or {}).values()]
    answer.update(
        name=metadata.name,
        license=getattr(metadata, "license_expression", None) or metadata.license,
        addresses=[address for address in addresses if address],
        requires=[str(need) for need in project.install_requires or []],
        test_requires=[str(need) for name in TEST_EXTRAS for need in extras.get(name, [])],
        arch_list=os.environ.get("TORCH_CUDA_ARCH_LIST") or None,
    )


def note_variables() -> None:
    """Lists the variables that setup.py itself asks for, since they often choose what is built."""
    get = type(os.environ).__getitem__

    def noting(environment: Any, name: str) -> str:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_name in ("get", "getenv", "__contains__"):
            frame = frame.f_back
        if frame.f_code.co_filename == sys.argv[0] and name not in answer["variables"]:
            answer["variables"].append(name)
        return str(get(environment, name))

    type(os.environ).__getitem__ = noting  # type: ignore[assignment, method-assign]


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("backend", "toolkit", "home", "out"):
        parser.add_argument(name)
    parser.add_argument("rest", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    out = Path(arguments.out)
    answer_as(arguments.backend, arguments.toolkit, arguments.home)

    cpp_extension.CppExtension = extension_maker(False)
    cpp_extension.CUDAExtension = cpp_extension.SyclExtension = extension_maker(True)
    # The project's own commands still run, since they may generate sources.
    cpp_extension.BuildExtension.build_extensions = record_extensions
    build_ext.build_extension = record_extension
    setuptools._install_setup_requires = lambda _: None
    run_commands = setuptools.Distribution.run_commands

    def run_and_record(project: setuptools.Distribution) -> None:
        run_commands(project)
        record_project(project)

    setuptools.Distribution.run_commands = run_and_record
    note_variables()
    sys.argv = [os.path.abspath("setup.py"), "build", f"--build-base={out}/build", f"--build-lib={out}/lib"]
    sys.argv += arguments.rest
    sys.path.insert(0, os.getcwd())
    runpy.run_path(sys.argv[0], run_name="__main__")
    (out / "answer.json").write_text(json.dumps(answer))


if __name__ == "__main__":
    main()
