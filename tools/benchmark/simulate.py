"""Simulates a sharded build of all of a kernel's variants, from the measured steps of some of its units.

    python3 tools/benchmark/simulate.py path/to/kernel-builder KERNEL [--sample 4] [--machines 1,4,16,64]

It compiles a seeded sample of the units for each list of GPU architectures. Every unit then takes the steps of one of
its list's. Downloads, transfers and the link are left out. Prints two Markdown tables.
"""

import argparse
import heapq
import json
import random
import re
import statistics
import tempfile
from collections import defaultdict, deque
from pathlib import Path
from typing import NamedTuple

import upstream
from measure import measure

GIB = 2**30
UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": GIB}
# A row of `--timings`: runs, wall seconds, CPU seconds, peak memory and the name.
ROW = re.compile(r"(?m)^ *\d+ +[\d.]+ +([\d.]+) +([\d.]+) (\w+)  (.+)$")
# What the scheduler reserves for a step, over what it needed last time.
MEMORY_MARGIN = 1.12
DRAWS = 21


class Unit(NamedTuple):
    variant: str
    source: str
    targets: tuple[str, ...]


class Step(NamedTuple):
    name: str
    seconds: float
    memory: float


def planned_units(binary: Path, kernel: Path) -> list[Unit]:
    return [
        Unit(variant["name"], unit["source"], tuple(sorted(upstream.gpu_targets(" ".join(unit["command"])))))
        for variant in json.loads(measure(binary, "plan", kernel, "--json").stdout)["variants"]
        for unit in variant.get("units", [])
    ]


def measured_steps(binary: Path, kernel: Path, unit: Unit) -> list[Step]:
    with tempfile.TemporaryDirectory() as out:
        chosen = ["--variant", unit.variant, "--unit", unit.source, "--out", out]
        cold = ["--engine", "local", "--no-cache", "--max-jobs", "1", "--timings"]
        printed = measure(binary, "build", kernel, *chosen, *cold).stderr
    table = printed[printed.index("Peak memory  Step") : printed.index("Peak memory  Unit")]
    return [Step(name, float(cpu), float(size) * UNITS[unit]) for cpu, size, unit, name in ROW.findall(table)]


def wall_seconds(share: list[list[Step]], cores: int, memory: float) -> float:
    """One machine. A unit's steps run in turn, and a step starts when there is a core and memory for it."""
    waiting = [deque(steps) for steps in share]
    running: list[tuple[float, int, float, deque[Step]]] = []
    now = 0.0
    while waiting or running:
        free = memory - sum(reserved for _, _, reserved, _ in running)
        passed_over = []
        for steps in waiting:
            needed = steps[0].memory * MEMORY_MARGIN
            if len(running) < cores and (needed <= free or not running):
                heapq.heappush(running, (now + steps.popleft().seconds, id(steps), needed, steps))
                free -= needed
            else:
                passed_over.append(steps)
        now, _, _, rest = heapq.heappop(running)
        waiting = [*passed_over, rest] if rest else passed_over
    return now


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("kernel", type=Path)
    parser.add_argument("--sample", type=int, default=4, help="units to compile for each list of architectures")
    parser.add_argument("--machines", default="1,4,16,64")
    parser.add_argument("--sizes", default="4x16,16x64,32x128", help="each as cores x GiB")
    options = parser.parse_args()
    chance = random.Random(0)

    units = planned_units(options.binary, options.kernel)
    by_targets = defaultdict(list)
    for unit in units:
        by_targets[unit.targets].append(unit)
    samples = defaultdict(list)
    print("| Variant | Unit | CPU s | Peak GiB | Steps of a second or more |\n" + "| --- " * 5 + "|")
    for targets, alike in by_targets.items():
        sources = len({unit.source for unit in alike})
        for unit in chance.sample(alike, min(options.sample, sources)):
            steps = measured_steps(options.binary, options.kernel, unit)
            samples[targets].append(steps)
            seconds, peak = sum(step.seconds for step in steps), max(step.memory for step in steps) / GIB
            parts = ", ".join(f"{step.name} {step.seconds:.0f}" for step in steps if step.seconds >= 1)
            print(f"| {unit.variant} | {unit.source} | {seconds:.0f} | {peak:.1f} | {parts} |", flush=True)

    # As `--shard` deals them: those with the most architectures first.
    units.sort(key=lambda unit: -len(unit.targets))
    draws = [[chance.choice(samples[unit.targets]) for unit in units] for _ in range(DRAWS)]
    hours = statistics.median(sum(step.seconds for steps in draw for step in steps) for draw in draws) / 3600
    counts = [int(count) for count in options.machines.split(",")]
    print(f"\n{len(units):,} units, {hours:.1f} CPU hours. Minutes by machines, the median of {DRAWS} draws:\n")
    print("| Cores x GiB | " + " | ".join(map(str, counts)) + " |\n" + "| --- " * (len(counts) + 1) + "|")
    for size in options.sizes.split(","):
        cores, memory = map(int, size.split("x"))
        cells = [size]
        for count in counts:
            slowest = (max(wall_seconds(it[n::count], cores, memory * GIB) for n in range(count)) for it in draws)
            cells.append(f"{statistics.median(slowest) / 60:.0f}")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
