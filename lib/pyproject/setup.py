# Written by kernel-builder. It has kernel-builder build for this Python's torch.
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Command, Extension, setup
from setuptools.command.build_ext import build_ext

PROJECT = Path(__file__).absolute().parent
SETTINGS = json.loads((PROJECT / "cmake/kernel-builder.json").read_text(encoding="utf-8"))
MODULE = SETTINGS["module"]


def build(*arguments: str) -> None:
    builder = shutil.which(SETTINGS["builder"]) or shutil.which("kernel-builder")
    if builder is None:
        sys.exit("kernel-builder is not on PATH")
    environment = {**os.environ, "KERNEL_BUILDER_PYTHON": sys.executable}
    if subprocess.run([builder, "build-pyproject", str(PROJECT), *arguments], env=environment).returncode != 0:
        sys.exit("kernel-builder failed")


class BuildPackage(build_ext):
    def run(self) -> None:
        build("--in-place" if self.inplace or self.editable_mode else f"--package={Path(self.build_lib, MODULE)}")

    def get_outputs(self) -> "list[str]":
        return []

    def get_output_mapping(self) -> "dict[str, str]":
        return {}


class BuildKernel(Command):
    description = "build the variant into build/"
    user_options = [("backends=", None, "backends, with commas between them")]

    def initialize_options(self) -> None:
        self.backends = ""

    def finalize_options(self) -> None:
        pass

    def run(self) -> None:
        build(*([f"--backend={self.backends}"] if self.backends else []))


setup(
    packages=[MODULE],
    package_dir={MODULE: os.path.relpath(PROJECT / SETTINGS["kernel"] / "torch-ext" / MODULE, PROJECT)},
    ext_modules=[Extension(f"{MODULE}._ops", [])],
    cmdclass={"build_ext": BuildPackage, "build_kernel": BuildKernel},
    options={"bdist_wheel": {"py_limited_api": "cp39"}},
)
