"""Times the edit loop on a new CPU kernel: from saving a file under `build --watch` to the built variant.

    python3 tools/benchmark/edit_loop.py [--binary target/release/kernel-builder]

Prints a Markdown table. Each figure is the median of five edits.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from measure import children, measure, read

ROOT = Path(__file__).resolve().parents[2]
EDITS = 5


class Watcher:
    def __init__(self, binary: Path, kernel: Path) -> None:
        self.process = subprocess.Popen([binary, "build", kernel, "--watch"], stderr=subprocess.PIPE, text=True)
        self.wait_for("Watching")

    def wait_for(self, word: str) -> None:
        assert self.process.stderr
        if not any(word in line for line in self.process.stderr):
            raise SystemExit(f"the watcher ended without saying {word}")

    def seconds_after(self, path: Path, text: str, word: str = "Built") -> float:
        """Waits for the watcher to be idle, as an author who thinks does, and saves the file."""
        runs = children(self.process.pid)
        while any("--watch-run" in read(Path(f"/proc/{pid}/cmdline")) for pid in runs):
            time.sleep(0.05)
        started = time.monotonic()
        path.write_text(text)
        self.wait_for(word)
        seconds = time.monotonic() - started
        self.wait_for("Watching")
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/kernel-builder")
    binary = parser.parse_args().binary
    with tempfile.TemporaryDirectory() as work:
        kernel = Path(work, "kernel")
        measure(binary, "init", kernel, "--name", "me/op", "--backends", "cpu")
        package, source = kernel / "torch-ext/op/__init__.py", kernel / "op_cpu/add_one.cpp"
        python, cxx = package.read_text(), source.read_text()
        watcher = Watcher(binary, kernel)

        def edits(path: Path, text: str, word: str = "Built") -> float:
            # No earlier run may have compiled the same.
            texts = (text.replace("NUMBER", str(time.time_ns())) for _ in range(EDITS))
            return statistics.median(watcher.seconds_after(path, each, word) for each in texts)

        try:
            print("| Edit | Seconds |\n| --- | --- |")
            print(f"| Python | {edits(package, python + '# NUMBER'):.2f} |")
            first = watcher.seconds_after(source, cxx.replace("1.0f", f"{time.time_ns()}.0f"))
            print(f"| The first of the `.cpp` | {first:.2f} |")
            print(f"| Each later one | {edits(source, cxx.replace('1.0f', 'NUMBER.0f')):.2f} |")
            print(f"| A typo, until its error | {edits(source, cxx.replace('1.0f', 'oNUMBER'), 'error'):.2f} |")
        finally:
            watcher.process.kill()


if __name__ == "__main__":
    main()
