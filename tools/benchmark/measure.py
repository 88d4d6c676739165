"""Measures a command and everything that it starts. Linux only."""

import contextlib
import ctypes
import os
import subprocess
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

SAMPLE_SECONDS = 0.05
PAGE = os.sysconf("SC_PAGE_SIZE")
PR_SET_CHILD_SUBREAPER = 36


@dataclass
class Cost:
    wall: float = 0.0
    cpu: float = 0.0
    # Of all its processes together, sampled.
    memory: int = 0
    # Of the command's own process.
    own_memory: int = 0
    stdout: str = ""
    stderr: str = ""

    def __add__(self, other: "Cost") -> "Cost":
        memories = max(self.memory, other.memory), max(self.own_memory, other.own_memory)
        return Cost(self.wall + other.wall, self.cpu + other.cpu, *memories)


def empty_cache(folder: Path, lasting: Path) -> Path:
    """Makes `folder` a cache in which nothing is compiled yet. Its toolchains are those of the cache `lasting`."""
    folder.mkdir(exist_ok=True)
    for part in ("toolchains", "downloads"):
        (lasting / part).mkdir(parents=True, exist_ok=True)
        (folder / part).symlink_to(lasting / part)
    return folder


def read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def children(pid: int) -> list[int]:
    try:
        tasks = list(Path(f"/proc/{pid}/task").iterdir())
    except OSError:
        return []
    return [int(child) for task in tasks for child in read(task / "children").split()]


def tree_memory(pid: int) -> int:
    """The resident memory of a process and its descendants."""
    fields = read(Path(f"/proc/{pid}/statm")).split()
    return (int(fields[1]) * PAGE if fields else 0) + sum(map(tree_memory, children(pid)))


def own_peak(pid: int) -> int:
    lines = read(Path(f"/proc/{pid}/status")).splitlines()
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:")), 0)


def orphans_seconds(known: list[int]) -> float:
    """The CPU time of what a command has left behind. A sandbox may end before it has counted its own processes."""
    seconds = 0.0
    for pid in set(children(os.getpid())) - set(known):
        with contextlib.suppress(ChildProcessError):
            usage = os.wait4(pid, os.WNOHANG)[2]
            seconds += usage.ru_utime + usage.ru_stime
    return seconds


def measure(*command: object, cwd: Path | None = None, env: Mapping[str, object] | None = None) -> Cost:
    """Runs `command`, which must succeed. `env` adds to our environment."""
    words = [str(word) for word in command]
    variables = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    cost = Cost()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    known = children(os.getpid())
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        started = time.monotonic()
        child = subprocess.Popen(words, cwd=cwd, env=variables, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            cost.memory = max(cost.memory, tree_memory(child.pid))
            cost.own_memory = max(cost.own_memory, own_peak(child.pid))
            # Short commands are sampled more often, or the wait itself would be their time.
            time.sleep(min(SAMPLE_SECONDS, max(0.001, (time.monotonic() - started) / 50)))
        _, status, usage = ended
        child.returncode = os.waitstatus_to_exitcode(status)
        cost.wall, cost.cpu = time.monotonic() - started, usage.ru_utime + usage.ru_stime
        cost.cpu += orphans_seconds(known)
        stdout.seek(0)
        stderr.seek(0)
        cost.stdout, cost.stderr = stdout.read(), stderr.read()
        if child.returncode:
            raise SystemExit(f"{' '.join(words)} exited {child.returncode}\n{cost.stdout[-3000:]}{cost.stderr[-3000:]}")
    return cost
