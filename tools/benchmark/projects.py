"""Builds a project's matrix of wheels three ways on the same compilers: by pip, by pip with sccache, and by us.

    python3 tools/benchmark/projects.py PROJECT [--variant V --variant V] [--archs "8.0;9.0"] [--env NAME=VALUE]...

Prints a Markdown table. A peer's cells are alike, so only some are timed: pip's first, and sccache's first, its second
Python and its second torch. What it installs stays in target/benchmark/, and so do the wheels.
"""

import argparse
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

from measure import Cost, empty_cache, measure
from pip_peer import Peer

ROOT = Path(__file__).resolve().parents[2]
VARIANTS = ["torch212-cxx11-cu130-x86_64-linux", "torch213-cxx11-cu130-x86_64-linux"]
# The matrix has all but the last.
PYTHONS = ["3.12", "3.13", "3.11", "3.10", "3.14"]


def show(case: str, cost: Cost, remark: str = "") -> None:
    print(f"| {case} | {cost.cpu:.1f} | {cost.wall:.1f} | {remark} |", flush=True)


def torch_of(variant: str) -> str:
    return re.sub(r"torch(\d)(\d+)-.*", r"\1.\2", variant)


class Benchmark:
    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options, self.work = options, work
        self.variants: list[str] = options.variants or VARIANTS
        self.has_cuda = "-cpu-" not in self.variants[0]
        self.project = Path(shutil.copytree(options.project, work / options.project.resolve().name, symlinks=True))
        self.wheels = options.folder / "wheels" / self.project.name
        shutil.rmtree(self.wheels, ignore_errors=True)
        empty_cache(work / "cache", options.folder / "cache")

    def ours(self, *arguments: object) -> Cost:
        variables = {"KERNEL_BUILDER_CACHE": self.work / "cache", "KERNEL_BUILDER_SHARED_CACHE": ""}
        return measure(self.options.binary, *arguments, env=variables)

    def cells(self, variants: list[str], pythons: list[str]) -> list[str]:
        chosen = [f"--variant={variant}" for variant in variants] + [f"--python={python}" for python in pythons]
        return chosen + [f"--env={variable}" for variable in self.options.variables]

    def our_wheels(self, case: str, variants: list[str], pythons: list[str]) -> Cost:
        archs = [f"--archs={self.options.archs}"] if self.has_cuda else []
        options = ["--offline", "--json", "--max-jobs", self.options.jobs, "--out", self.wheels / "ours"]
        cost = self.ours("wheel", self.project, *self.cells(variants, pythons), *archs, *options)
        cells = json.loads(cost.stdout)["cells"]
        counts = {f"{key} units": sum(cell[key] for cell in cells) for key in ("compiled", "fell_back", "passed_on")}
        for step in ("cicc", "ptxas"):
            counts[step] = sum(cell["steps"].get(step, {}).get("run", 0) for cell in cells)
        show(case, cost, ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts.items()))
        return cost

    def time_ours(self) -> tuple[Cost, Cost]:
        """The first wheel, and the matrix with it."""
        self.ours("fetch", self.project, *self.cells(self.variants, PYTHONS))
        first = self.our_wheels("One wheel from cold", self.variants[:1], PYTHONS[:1])
        rest = self.our_wheels("The rest of the matrix", self.variants, PYTHONS[:-1])
        self.our_wheels("Nothing changed", self.variants, PYTHONS[:-1])
        self.our_wheels("One more Python, one wheel", self.variants[:1], PYTHONS[-1:])
        with min(self.project.glob("*/__init__.py")).open("a") as file:
            file.write("\n# An edit.\n")
        self.our_wheels("A Python file edited, one wheel", self.variants[:1], PYTHONS[:1])
        return first, first + rest

    def peer(self) -> Peer:
        planned = self.ours("plan", ROOT / "kernels/relu", "--variant", self.variants[0], "--json")
        toolchain = json.loads(planned.stdout)["variants"][0]["toolchain"]
        versions = {mount: name.split("-")[1] for mount, name in toolchain.items() if mount in ("cc", "cuda")}
        tools = {it: Path(self.ours("fetch", "--tool", it).stdout.strip(), "bin", it) for it in ("micromamba", "uv")}
        return Peer(self.options.folder, self.work / "peer", tools, versions["cc"], versions.get("cuda"))

    def time_peer(self, peer: Peer, case: str, variant: str, python: str) -> Cost:
        variables: dict[str, object] = {"MAX_JOBS": self.options.jobs, "CMAKE_BUILD_PARALLEL_LEVEL": self.options.jobs}
        if self.has_cuda:
            archs = self.options.archs
            for_cmake = ";".join(f"{arch.replace('.', '')}-real" for arch in archs.split(";"))
            variables |= {"TORCH_CUDA_ARCH_LIST": archs, "CUDAARCHS": for_cmake}
        variables |= dict(variable.split("=", 1) for variable in self.options.variables)
        out = self.wheels / case.split(",")[0] / variant
        interpreter = peer.install(torch_of(variant), python)
        cost = peer.wheel(self.options.project, interpreter, out, variables, case.startswith("sccache"))
        show(
            case,
            cost,
            ", ".join(" ".join(it.split()) for it in re.findall(r"(?m)^Cache (?:hits|misses) +\d+$", cost.stdout)),
        )
        return cost

    def run(self) -> None:
        peer = self.peer()
        print("| Case | CPU s | Wall s | |\n| --- | --- | --- | --- |")
        first, matrix = self.time_ours()
        pips = self.time_peer(peer, "pip, one wheel", self.variants[0], PYTHONS[0]).cpu
        cold = self.time_peer(peer, "sccache, one wheel from cold", self.variants[0], PYTHONS[0]).cpu
        python = self.time_peer(peer, "sccache, one more Python", self.variants[0], PYTHONS[1]).cpu
        torch = self.time_peer(peer, "sccache, one more torch", self.variants[1], PYTHONS[0]).cpu
        releases, pythons = len(self.variants), len(PYTHONS) - 1
        by_pip = pips * releases * pythons
        by_sccache = cold + torch * (releases - 1) + python * releases * (pythons - 1)
        print(f"\nOne wheel: {pips / first.cpu:.2f} times as fast as pip.")
        print(f"The matrix: {matrix.cpu:.0f} CPU s. pip takes {by_pip:.0f} ({by_pip / matrix.cpu:.2f} times as much),")
        print(f"and with sccache {by_sccache:.0f} ({by_sccache / matrix.cpu:.2f} times).")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("project", type=Path)
    parser.add_argument("--variant", dest="variants", action="append", help="two or more, of one toolkit")
    parser.add_argument("--archs", default="8.0;9.0")
    parser.add_argument("--env", dest="variables", action="append", default=[])
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/kernel-builder")
    parser.add_argument("--folder", type=lambda text: Path(text).resolve(), default=ROOT / "target/benchmark")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.folder) as work:
        Benchmark(options, Path(work)).run()


if __name__ == "__main__":
    main()
