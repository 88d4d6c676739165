"""Limits on memory and jobs."""

import os
import signal
import time
import uuid
from pathlib import Path

import pytest
from benchmark.measure import tree_memory
from harness import BINARY, CPU, build, counts, run, tiny_kernel
from running import ENDLESS, until

MIB = 1 << 20


def hungry(folder, units):
    """Each unit makes the compiler join a string so long that it takes some 700 MiB."""
    doublings = "".join(f"#define S{n + 1} S{n} S{n}\n" for n in range(17))
    source = f'// {uuid.uuid4()}\n#define S0 "{"x" * 1800}"\n{doublings}static_assert(sizeof(S17) > 1);\n'
    return tiny_kernel(folder, {f"unit{n}.cpp": source for n in range(units)})


def test_eight_large_units_stay_under_max_memory(tmp_path, start_build):
    child = start_build(hungry(tmp_path, 8), "-j8", "--max-memory", "2G", "-v")
    peak = 0
    while child.process.poll() is None:
        peak = max(peak, tree_memory(child.process.pid))
        time.sleep(0.01)
    lines = child.finish().stderr.splitlines()
    sizes = [float(line.split(" and ")[1].split()[0]) for line in lines if "Compiled unit" in line]
    assert len(sizes) == 8 and min(sizes) > 650
    assert 650 * MIB < peak < 2048 * MIB


@pytest.fixture
def in_cgroup():
    """Gives a command prefix that runs a program under a memory limit, in a new cgroup below our own."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    root, limit_file = (
        ("/sys/fs/cgroup/memory", "memory.limit_in_bytes") if "memory" in groups else ("/sys/fs/cgroup", "memory.max")
    )
    folder = Path(root + groups.get("memory", groups.get("")), f"kernel-builder-{uuid.uuid4()}")
    try:
        folder.mkdir()
    except OSError as cause:
        pytest.skip(f"this user cannot make a cgroup: {cause}")

    def prefix(limit):
        if not (folder / limit_file).exists():
            pytest.skip("our cgroup does not hand on the memory controller")
        (folder / limit_file).write_text(str(limit))
        return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', folder / "cgroup.procs"]

    yield prefix
    until(lambda: not (folder / "cgroup.procs").read_text())
    folder.rmdir()


def test_eight_large_units_finish_in_a_2_gib_cgroup(tmp_path, in_cgroup):
    outcome = run(*in_cgroup(2048 * MIB), BINARY, "build", hungry(tmp_path, 8), "--variant", CPU, "-j8", "--json")
    assert counts(outcome) in [("built", 9, 0), ("built", 8, 1)] and "killed" not in outcome.stderr


def test_a_killed_compiler_is_tried_again_alone_and_then_reported(tmp_path, start_build):
    child = start_build(tiny_kernel(tmp_path, {"slow.cpp": ENDLESS}), "-j2", "--max-memory", "8G")
    (first,) = until(lambda: child.compilers("slow.cpp"))
    os.kill(first, signal.SIGKILL)
    (second,) = until(lambda: set(child.compilers("slow.cpp")) - {first})
    os.kill(second, signal.SIGKILL)
    stderr = child.finish(1).stderr
    assert "trying again alone" in stderr and "though it ran alone" in stderr


def test_the_usual_variables_limit_jobs(tmp_path):
    kernel = tiny_kernel(tmp_path)
    assert "with 7 jobs" in build(kernel, "--no-cache", env={"MAX_JOBS": 7}).stderr
    assert "NVCC_THREADS is `many`" in build(kernel, "--no-cache", env={"NVCC_THREADS": "many"}, status=1).stderr
