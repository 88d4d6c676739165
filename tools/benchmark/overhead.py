"""Measures what each way of running a step adds to it, on sources that take the compiler next to no time.

    python3 tools/benchmark/overhead.py path/to/kernel-builder [--shared-cache ADDRESS] [--nix] [--builder URI]...

It writes entries to the shared cache, and to the stores of Nix and its builders. Prints a Markdown table.
"""

import argparse
import json
import tempfile
import uuid
from pathlib import Path

import large
from measure import empty_cache, measure

VARIANT = "torch213-cxx11-cpu-x86_64-linux"
# The difference between two builds leaves out what a build pays once.
FEW, MANY = 5, 55


class Builds:
    def __init__(self, binary: Path, work: Path) -> None:
        self.binary, self.work = binary, work
        fetched = measure(binary, "fetch", self.new_kernel(1), "--variant", VARIANT, "--json")
        self.toolchains = Path(json.loads(fetched.stdout)[VARIANT]["cc"]).parent

    def new_kernel(self, sources: int) -> Path:
        return large.write(Path(tempfile.mkdtemp(dir=self.work)), sources, salt=uuid.uuid4().hex)

    def seconds(self, kernel: Path, flags: list[str], shared_cache: str) -> float:
        """Builds as a machine that has only the toolchains."""
        cache = empty_cache(Path(tempfile.mkdtemp(dir=self.work)), self.toolchains.parent)
        variables = {"KERNEL_BUILDER_CACHE": cache, "KERNEL_BUILDER_SHARED_CACHE": shared_cache}
        chosen = ["--variant", VARIANT, "--out", tempfile.mkdtemp(dir=self.work)]
        return measure(self.binary, "build", kernel, *chosen, *flags, env=variables).wall

    def show(
        self, case: str, flags: list[str], shared_cache: str = "", kernels: list[Path] | None = None
    ) -> list[Path]:
        # The first build also brings the toolchain to where the steps run.
        kernels = kernels or [self.new_kernel(sources) for sources in (1, FEW, MANY)]
        _, few, many = (self.seconds(kernel, flags, shared_cache) for kernel in kernels)
        print(f"| {case} | {(many - few) / (MANY - FEW) * 1000:.0f} |", flush=True)
        return kernels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--shared-cache")
    parser.add_argument("--nix", action="store_true")
    parser.add_argument("--builder", dest="builders", action="append", default=[], help="such as ssh://host")
    options = parser.parse_args()
    print("| One step at a time | Wall ms for each |\n| --- | --- |")
    with tempfile.TemporaryDirectory() as work:
        builds = Builds(options.binary, Path(work))
        local = ["--engine", "local", "--max-jobs", "1"]
        builds.show("Compiled by `local`", local)
        if options.shared_cache:
            uploaded = builds.show("Compiled, and uploaded to the shared cache", local, options.shared_cache)
            builds.show("Taken from the shared cache", local, options.shared_cache, uploaded)
        if options.nix:
            builds.show("Compiled by `nix`", ["--engine", "nix", "--max-jobs", "1"])
        for builder in options.builders:
            remote = ["--engine", "nix", "--max-jobs", "0", "--nix-option", f"builders={builder} x86_64-linux - 1"]
            builds.show(f"Compiled on {builder}", remote)


if __name__ == "__main__":
    main()
