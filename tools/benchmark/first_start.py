"""Times a newcomer's first commands: `uvx` runs the tool's wheel, with an empty cache and no Rust on PATH.

    python3 tools/benchmark/first_start.py target/dist/kernel_builder-*.whl [--uv PROGRAM]

Prints a Markdown table. The bytes are all that the machine receives meanwhile, so let it do nothing else.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from measure import measure

ROOT = Path(__file__).resolve().parents[2]


def received() -> int:
    return sum(int(path.read_text()) for path in Path("/sys/class/net").glob("*/statistics/rx_bytes"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--uv", default=shutil.which("uv"), required=shutil.which("uv") is None)
    arguments = parser.parse_args()
    folders = [folder for folder in os.get_exec_path() if not shutil.which("cargo", path=folder)]
    with tempfile.TemporaryDirectory() as work:
        caches = {"KERNEL_BUILDER_CACHE": Path(work, "cache"), "UV_CACHE_DIR": Path(work, "uv")}
        env = {**caches, "PATH": os.pathsep.join(folders), "KERNEL_BUILDER_ENGINE": "local"}
        shutil.copytree(ROOT / "kernels/relu", Path(work, "relu"), ignore=shutil.ignore_patterns("build"))

        def step(title: str, *words: str) -> None:
            before = received()
            tool = [arguments.uv, "tool", "run", "--from", arguments.wheel.resolve(), "kernel-builder"]
            cost = measure(*tool, *words, cwd=Path(work), env=env)
            print(f"| {title} | {(received() - before) / 1e6:.0f} | {cost.wall:.0f} |", flush=True)

        print("| Step | MB | Wall s |\n| --- | --- | --- |")
        step("The first CPU variant of `relu`", "build", "relu", "--variant", "torch213-*-cpu-*")
        step("One more torch release", "build", "relu", "--variant", "torch214-*-cpu-*")
        step("`init`", "init", "me/op")
        step("Its first `test`, on a machine without a GPU", "test", "op")
        step("The first CUDA variant of `relu`", "build", "relu", "--variant", "torch213-*-cu130-*", "--archs", "9.0")


if __name__ == "__main__":
    main()
