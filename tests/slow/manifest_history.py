"""Plans and migrates every build.toml in the history of a git repository of kernels.

    python tests/slow/manifest_history.py REPOSITORY

Each version gets the files of its commit, empty. It must plan or be refused without a panic. One that plans must
plan the same after `update-build`, and the `kernels` loader must read the result. Refusals are listed for judging.
"""

import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

sys.path.extend(str(Path(__file__).resolve().parents[2] / name) for name in ("tests/support", "tools"))

from harness import kernel_builder, run, write_tree
from kernels._rust import Build


def versions(repository: str) -> Iterator[tuple[str, str, str]]:
    """The commit, path and blob of each distinct version."""
    arguments = ["--raw", "--no-abbrev", "--no-renames", "-m", "--format=%H", "--diff-filter=AM", "--", "*build.toml"]
    seen, commit = set(), ""
    for line in run("git", "-C", repository, "log", "--all", *arguments).stdout.splitlines():
        if not line.startswith(":"):
            commit = line or commit
            continue
        blob, path = line.split()[3], line.split("\t")[1]
        if blob not in seen and Path(path).name == "build.toml":
            seen.add(blob)
            yield commit, path, blob


def judge(kernel: Path) -> str:
    planning = ["plan", kernel, "--json", "--quiet"]
    before = kernel_builder(*planning, status=None)
    if before.status != 0:
        assert before.status == 1, before.stderr
        return next(line for line in before.stderr.splitlines() if line.startswith("error"))
    has_license = re.search(r"^license", (kernel / "build.toml").read_text(), re.MULTILINE)
    kernel_builder("update-build", kernel, "--license", "MIT")
    Build.open(kernel)
    after = kernel_builder(*planning).stdout
    # The ops name covers the license.
    same = (lambda text: text) if has_license else (lambda text: re.sub(r"_[0-9a-f]{10}\b", "", text))
    assert same(after) == same(before.stdout), "the plan has changed"
    return "planned"


def main(repository: str) -> None:
    outcomes: Counter[str] = Counter()
    for commit, path, blob in versions(repository):
        text = run("git", "-C", repository, "cat-file", "blob", blob).stdout
        tree = f"{commit}:{path.removesuffix('build.toml')}"
        names = run("git", "-C", repository, "ls-tree", "-r", "--name-only", "-z", tree).stdout.split("\0")[:-1]
        with tempfile.TemporaryDirectory() as folder:
            sources = [name for name in names if not name.startswith("build/") and name != "flake.lock"]
            kernel = write_tree(folder, dict.fromkeys(sources, b"") | {"build.toml": text.encode()})
            print(commit[:8], path, end=" ", flush=True)
            print(outcome := judge(kernel))
        outcomes[re.sub("`.*`", "`...`", outcome)] += 1
    print(*(f"{count:5} {outcome}" for outcome, count in outcomes.most_common()), sep="\n")


if __name__ == "__main__":
    main(sys.argv[1])
