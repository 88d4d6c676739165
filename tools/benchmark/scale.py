"""Measures how time and memory grow when a kernel is ten times the usual size.

    python3 tools/benchmark/scale.py path/to/kernel-builder [--cases plan,build]

Prints a Markdown table. Linear growth is a ratio of at most 10. Use a release build.
"""

import argparse
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path

import large
from measure import Cost, measure

VARIANT = "torch213-cxx11-cpu-x86_64-linux"
# What takes a moment is run this often, and the cheapest run counts.
REPEATS = 3


def cheapest(run: Callable[[], Cost]) -> Cost:
    return min((run() for _ in range(REPEATS)), key=lambda cost: cost.cpu)


def planning(binary: Path, folder: Path, sources: int) -> dict[str, Cost]:
    kernel = large.write(folder, sources)
    return {
        "`check-config`": cheapest(lambda: measure(binary, "check-config", kernel)),
        "`plan`": cheapest(lambda: measure(binary, "plan", kernel, "--variant", VARIANT)),
    }


def building(binary: Path, folder: Path, sources: int) -> dict[str, Cost]:
    kernel = large.write(folder, sources, salt=uuid.uuid4().hex)
    measure(binary, "fetch", kernel, "--variant", VARIANT)
    command = [binary, "build", kernel, "--variant", VARIANT, "--engine", "local"]
    return {
        "Cold build": measure(*command),
        "Every object cached": cheapest(lambda: measure(*command, "--out", tempfile.mkdtemp(dir=folder))),
        "Nothing changed": cheapest(lambda: measure(*command)),
    }


CASES = {"plan": (planning, 3000), "build": (building, 60)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--cases", default=",".join(CASES))
    arguments = parser.parse_args()
    print("| Case | Sources | CPU s | Ratio | The builder's own MB | Ratio |\n" + "| --- " * 6 + "|")
    for case, usual in (CASES[name] for name in arguments.cases.split(",")):
        with tempfile.TemporaryDirectory() as folder:
            small, big = (case(arguments.binary, Path(folder, str(size)), size) for size in (usual, usual * 10))
        for name, before in small.items():
            after = big[name]
            cells = [
                name,
                f"{usual:,} → {usual * 10:,}",
                f"{before.cpu:.3f} → {after.cpu:.3f}",
                f"{after.cpu / before.cpu:.1f}",
                f"{before.own_memory / 1e6:.0f} → {after.own_memory / 1e6:.0f}",
                f"{after.own_memory / before.own_memory:.1f}",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
