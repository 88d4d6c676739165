"""Memory limits, interruptions, and builds that run at the same time."""

import json
import os
import signal
import subprocess
import time
import uuid
from pathlib import Path

import pytest
from benchmark.measure import read, tree_memory
from harness import BINARY, CPU, build, counts, environment, evaluate, read_tree, run, tiny_kernel, write_tree

MIB = 1 << 20


def hungry(folder, units):
    """Each unit makes the compiler join a string so long that it takes some 700 MiB."""
    doublings = "".join(f"#define S{n + 1} S{n} S{n}\n" for n in range(17))
    source = f'// {uuid.uuid4()}\n#define S0 "{"x" * 1800}"\n{doublings}static_assert(sizeof(S17) > 1);\n'
    return tiny_kernel(folder, {f"unit{n}.cpp": source for n in range(units)})


def waiting(folder):
    """`slow.cpp` makes the compiler wait for ever on its own output."""
    return tiny_kernel(folder, {"a.cpp": f"// {uuid.uuid4()}\n", "slow.cpp": '#include "/proc/self/fd/2"\n'})


def start(kernel, *arguments, prefix=(), **variables):
    words = [*prefix, BINARY, "build", kernel, "--variant", CPU, "--json", *arguments]
    return subprocess.Popen(
        list(map(str, words)),
        env=environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def compilers(source):
    """The process ids of the compilers proper that work on `source`."""
    commands = {int(path.parent.name): read(path) for path in Path("/proc").glob("[0-9]*/cmdline")}
    return [pid for pid, command in commands.items() if "cc1plus\0" in command and f"src/{source}\0" in command]


def until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def test_eight_large_units_stay_under_max_memory(tmp_path):
    child = start(hungry(tmp_path, 8), "-j8", "--max-memory", "2G", "-v")
    peak = 0
    while child.poll() is None:
        peak = max(peak, tree_memory(child.pid))
        time.sleep(0.01)
    stdout, stderr = child.communicate()
    assert json.loads(stdout)["variants"][0]["status"] == "built", stderr
    sizes = [float(line.split(" and ")[1].split()[0]) for line in stderr.splitlines() if "Compiled unit" in line]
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
    assert counts(outcome) == ("built", 9, 0) and "killed" not in outcome.stderr


def test_a_killed_compiler_is_tried_again_alone_and_then_reported(tmp_path):
    child = start(waiting(tmp_path), "-j2", "--max-memory", "8G")
    (first,) = until(lambda: compilers("slow.cpp"))
    os.kill(first, signal.SIGKILL)
    (second,) = until(lambda: set(compilers("slow.cpp")) - {first})
    os.kill(second, signal.SIGKILL)
    stderr = child.communicate()[1]
    assert child.returncode == 1 and "trying again alone" in stderr and "though it ran alone" in stderr


@pytest.mark.parametrize(("how", "sandboxed"), [(signal.SIGINT, True), (signal.SIGKILL, True), (signal.SIGKILL, False)])
def test_an_interrupted_build_leaves_no_child_and_keeps_its_finished_units(
    tmp_path, no_user_namespaces, how, sandboxed
):
    kernel = waiting(tmp_path)
    child = start(kernel, "-j3", "-v", prefix=() if sandboxed else no_user_namespaces)
    until(lambda: "Compiled a.cpp" in child.stderr.readline())
    until(lambda: compilers("slow.cpp"))
    os.kill(child.pid if sandboxed else int(read(Path(f"/proc/{child.pid}/task/{child.pid}/children"))), how)
    child.communicate()
    until(lambda: not compilers("slow.cpp"))
    write_tree(kernel, {"slow.cpp": f"// {uuid.uuid4()}\n"})
    assert counts(build(kernel)) == ("built", 2, 1)


def test_a_second_build_of_one_kernel_waits_and_says_so(tmp_path):
    kernel = waiting(tmp_path)
    first = start(kernel)
    until(lambda: compilers("slow.cpp"))
    write_tree(kernel, {"slow.cpp": 'extern "C" int answer() { return 5; }\n'})
    second = start(kernel)
    assert "Waiting for another build into" in second.stderr.readline()
    first.kill(), first.communicate(), second.communicate()
    assert evaluate("kernel.library.answer()", kernel) == "5"


def test_builds_share_one_cache(tmp_path):
    files = {f"u{n}.cpp": f"// {uuid.uuid4()}\nint u{n};\n" for n in range(6)}
    kernels = [tiny_kernel(tmp_path / name, files) for name in "abc"]
    for child in [start(kernel) for kernel in kernels]:
        assert json.loads(child.communicate()[0])["variants"][0]["status"] == "built"
    assert read_tree(kernels[0] / "build") == read_tree(kernels[1] / "build") == read_tree(kernels[2] / "build")


def test_the_usual_variables_limit_jobs(tmp_path):
    kernel = tiny_kernel(tmp_path)
    assert "with 7 jobs" in build(kernel, "--no-cache", env={"MAX_JOBS": 7}).stderr
    assert "NVCC_THREADS is `many`" in build(kernel, "--no-cache", env={"NVCC_THREADS": "many"}, status=1).stderr
