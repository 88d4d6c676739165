"""Simulates a project's matrix of wheels on many machines, from the measured units of one shard.

    python3 tools/benchmark/simulate_project.py BINARY PROJECT --variant V --variant V [--shard 1/24] [-- WHEEL OPTIONS]

It builds that shard three times in an empty store: cold, for one more Python, and for the second variant, which is
one more torch. Every GPU unit then takes the time and memory of one of the sample. Transfers are left out.
"""

import argparse
import math
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from measure import empty_cache, measure
from simulate import GIB, ROW, UNITS, Step, wall_seconds


class Sample(NamedTuple):
    # By source, as far as a step ran for it.
    gpu_units: dict[str, Step]
    # The project's own build, and its sources for the host. Each shard has all of that.
    rest: Step
    all_gpu_units: int


def measured(command: list[object], variant: str, python: str, variables: dict[str, object]) -> Sample:
    cost = measure(*command, "--variant", variant, "--python", python, env=variables)
    rows = ROW.findall(cost.stderr[cost.stderr.index("Peak memory  Unit") :])
    steps = [Step(name.split(" (")[0], float(cpu), float(size) * UNITS[unit]) for cpu, size, unit, name in rows]
    gpu_units = {step.name: step for step in steps if step.name.endswith((".cu", ".hip"))}
    memory = max(step.memory for step in steps if step.name not in gpu_units)
    rest = Step("rest", cost.cpu - sum(step.seconds for step in gpu_units.values()), memory)
    others = re.search(r"(\d+) left to other shards", cost.stderr)
    shown = ", ".join(f"{Path(it.name).name} {it.seconds:.0f} s {it.memory / GIB:.1f} GiB" for it in gpu_units.values())
    print(f"| {variant} | {python} | {shown} | {rest.seconds:.0f} |", flush=True)
    return Sample(gpu_units, rest, len(gpu_units) + (int(others[1]) if others else 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("project", type=Path)
    parser.add_argument("--variant", dest="variants", action="append", required=True)
    parser.add_argument("--shard", default="1/24")
    parser.add_argument("--archs", default="8.0")
    parser.add_argument("--matrix", default="3x2x5", help="torch releases x toolkits x Pythons")
    parser.add_argument("--machines", default="1,16,64")
    parser.add_argument("--size", default="16x64", help="cores x GiB")
    own = sys.argv[1 : sys.argv.index("--")] if "--" in sys.argv else sys.argv[1:]
    options, for_wheel = parser.parse_args(own), sys.argv[len(own) + 2 :]

    usual = Path(os.environ.get("KERNEL_BUILDER_CACHE", Path.home() / ".cache/kernel-builder"))
    print("| Variant | Python | GPU units | The rest, CPU s |\n" + "| --- " * 4 + "|")
    with tempfile.TemporaryDirectory(dir=usual.parent) as folder:
        work = Path(folder)
        empty_cache(work / "cache", usual)
        variables: dict[str, object] = {"KERNEL_BUILDER_CACHE": work / "cache", "KERNEL_BUILDER_SHARED_CACHE": work}
        cells = [f"--variant={variant}" for variant in options.variants] + ["--python=3.12,3.13"]
        measure(
            options.binary,
            "fetch",
            options.project,
            *cells,
            *for_wheel,
            env=variables,
        )
        command = [
            options.binary,
            "wheel",
            options.project,
            "--offline",
            "--shard",
            options.shard,
            "--timings",
            "--out",
            work,
        ]
        runs = [(options.variants[0], "3.12"), (options.variants[0], "3.13"), (options.variants[1], "3.12")]
        cold, python, torch = (
            measured([*command, "--archs", options.archs, *for_wheel], *run, variables) for run in runs
        )

    releases, toolkits, pythons = map(int, options.matrix.split("x"))
    cores, memory = map(int, options.size.split("x"))
    # The runs of one toolkit's cells.
    shared = [cold] + [torch] * (releases - 1) + [python] * (releases * (pythons - 1))
    sources = [list(cold.gpu_units)[index % len(cold.gpu_units)] for index in range(cold.all_gpu_units)]

    def machine(runs: list[Sample], own_sources: list[str]) -> float:
        """A unit's cells follow each other, since the later ones wait for the first."""
        units = [[run.gpu_units[source] for run in runs if source in run.gpu_units] for source in own_sources]
        return wall_seconds([*units, *([run.rest] for run in runs)], cores, memory * GIB)

    def hours(runs: list[Sample]) -> float:
        of_units = sum(run.gpu_units[it].seconds for run in runs for it in sources if it in run.gpu_units)
        return (of_units + sum(run.rest.seconds for run in runs)) / 3600

    cells_count = releases * toolkits * pythons
    print(f"\n{len(sources)} GPU units, {cells_count} wheels. CPU hours: {hours(shared) * toolkits:.1f} shared,")
    print(f"{hours([cold]) * cells_count:.1f} with each wheel alone. Minutes on machines of {options.size}:\n")
    print("| Machines | Shared steps | Each wheel alone |\n| --- | --- | --- |")
    for count in map(int, options.machines.split(",")):
        shards = count // toolkits
        # After the shards, one job for each toolkit runs every cell's build again, and links.
        together = machine(shared, sources[::shards]) + machine([python] * len(shared), []) if shards > 1 else None
        together = together or machine(shared, sources) * math.ceil(toolkits / count)
        alone = machine([cold], sources) * math.ceil(cells_count / count)
        print(f"| {count} | {together / 60:.0f} | {alone / 60:.0f} |")


if __name__ == "__main__":
    main()
