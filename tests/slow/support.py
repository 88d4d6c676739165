"""What the rigs of the backends share."""

import hashlib
import os
import shutil
from pathlib import Path

from harness import ROOT, build, read_tree

FOLDER = ROOT / "target/test/rigs"


def made_once(name, make):
    """A folder that `make` has filled, in this run or an earlier one."""
    folder = FOLDER / name
    stamp = FOLDER / f"{name}.made"
    if not stamp.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        stamp.touch()
    return folder


def pinned(archive):
    """The lines of kernel-builder.toml that pin it."""
    with archive.open("rb") as file:
        return f'path = "{archive}"\nsha256 = "{hashlib.file_digest(file, "sha256").hexdigest()}"\n'


def chosen_kernel(folder, settings=""):
    """A copy of the kernel that RIG_KERNEL names, or of our relu, with `settings` added."""
    source = os.environ.get("RIG_KERNEL", ROOT / "kernels/relu")
    kernel = Path(shutil.copytree(source, folder / "kernel", ignore=shutil.ignore_patterns("build")))
    if settings:
        with (kernel / "kernel-builder.toml").open("a") as file:
            file.write(settings)
    return kernel


def build_in_both_engines(kernel, variant, nix, *flags):
    """The variant's folder. `local` and `nix` must give the same bytes, and leave the sources alone."""
    before = read_tree(kernel)
    local, other = kernel.with_name("local"), kernel.with_name("nix")
    built = build(kernel, *flags, "--out", local, variant=variant)
    assert "no sandbox" not in built.stderr and built.json["variants"][0]["fell_back"] == 0
    nix.kernel_builder("build", kernel, "--engine", "nix", "--variant", variant, *flags, "--out", other)
    assert read_tree(other) == read_tree(local) and read_tree(kernel) == before
    return local / variant
