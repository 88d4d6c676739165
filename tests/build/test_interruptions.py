"""Builds that are interrupted, or that meet another run. Those stopped in a download are in `test_fetch.py`."""

import os
import signal
import sys
import uuid
from types import SimpleNamespace

import pytest
from benchmark.measure import children
from harness import CPU, build, counts, evaluate, kernel_builder, locked, read_tree, tiny_kernel, write_tree
from running import ENDLESS, Gate, until


def answering(value):
    return f'// {uuid.uuid4()}\nextern "C" int answer() {{ return {value}; }}\n'


def test_an_interrupted_compile_leaves_no_child_and_keeps_what_was_finished(
    tmp_path, engine, start_build, interruption
):
    name = engine["KERNEL_BUILDER_ENGINE"]
    kernel = tiny_kernel(tmp_path, {"a.cpp": answering(1), "slow.cpp": ""})
    build(kernel, env=engine)
    good = read_tree(kernel / "build")

    write_tree(kernel, {"a.cpp": answering(2), "slow.cpp": ENDLESS})
    first = start_build(kernel, "-j3", "-v", env=engine)
    first.says("Compiling" if name == "host" else "Compiled", " a.cpp")
    until(lambda: first.compilers("slow.cpp"))
    first.interrupt(interruption)
    assert read_tree(kernel / "build") == good

    second = build(write_tree(kernel, {"slow.cpp": f"// {uuid.uuid4()}\n"}), env=engine)
    assert "Waiting" not in second.stderr
    # Nix may not have registered an output yet when its builder says that it is done.
    # Only the host engine compiles the binding again, for its new name.
    expected = {"local": [(1, 2)], "nix": [(1, 2), (2, 1)], "host": [(2, 1)]}
    assert counts(second) in [("built", *it) for it in expected[name]]


def test_no_child_survives_a_kill_without_the_sandbox(tmp_path, no_user_namespaces, start_build):
    first = start_build(tiny_kernel(tmp_path, {"slow.cpp": ENDLESS}), prefix=no_user_namespaces)
    first.says("there is no sandbox")
    until(lambda: first.compilers("slow.cpp"))
    first.interrupt(signal.SIGKILL, *children(first.process.pid))


@pytest.fixture
def installing(tmp_path, own_cache, start_build):
    """A second build of a kernel, which has linked and is held while it lays the variant out."""
    kernel = tiny_kernel(tmp_path / "kernel", {"a.cpp": answering(1)})
    build(kernel, env=own_cache.variables)
    good = read_tree(kernel / "build")
    write_tree(kernel, {"a.cpp": answering(2)})
    # By the time it asks for the cache it has planned, and only the layout reads the package again.
    with locked(own_cache.folder / "in-use.lock"):
        running = start_build(kernel, env=own_cache.variables)
        running.says("Waiting for `kernel-builder cache prune` to finish")
        gate = Gate(kernel / "torch-ext/tiny/__init__.py")
    gate.await_reader()
    # Whoever else reads the package gets a new file, which has no gate.
    package = kernel / "torch-ext/tiny/__init__.py"
    (tiny_kernel(tmp_path / "twin") / package.relative_to(kernel)).replace(package)

    def finish():
        gate.open()
        return running.finish()

    def interrupt(how):
        running.interrupt(how)
        gate.open()

    yield SimpleNamespace(kernel=kernel, good=good, interrupt=interrupt, finish=finish)
    gate.open()


def test_an_interrupted_install_leaves_the_last_good_variant(installing, own_cache, interruption):
    kernel = installing.kernel
    installing.interrupt(interruption)
    assert read_tree(kernel / "build") == installing.good and len(os.listdir(kernel / "build")) == 2

    second = build(kernel, env=own_cache.variables)
    assert counts(second) == ("built", 0, 2) and "Waiting" not in second.stderr
    assert os.listdir(kernel / "build") == [CPU] and os.listdir(own_cache.folder / "work") == []


def test_a_variant_that_had_been_moved_aside_is_put_back(tmp_path):
    # What a kill leaves where the file system cannot swap two folders in one step.
    kernel = tiny_kernel(tmp_path)
    build(kernel)
    good = read_tree(kernel / "build")
    (kernel / "build" / CPU).rename(kernel / f"build/.unfinished-{CPU}.old")
    write_tree(kernel, {f"build/.unfinished-{CPU}/__init__.py": "", "answer.cpp": "#error broken\n"})
    build(kernel, status=1)
    assert read_tree(kernel / "build") == good


def test_a_second_build_of_one_kernel_waits_and_says_so(installing, own_cache, start_build):
    second = start_build(installing.kernel, env=own_cache.variables)
    second.says(f"Waiting for another build into {installing.kernel}/build")
    assert counts(installing.finish()) == ("built", 1, 1)
    assert counts(second.finish()) == ("fresh", 0, 2)
    assert evaluate("kernel.library.answer()", installing.kernel) == "2"


def test_pruning_waits_for_a_build_and_eviction_does_not_harm_it(installing, own_cache, start, tmp_path):
    build(tiny_kernel(tmp_path / "other"), env={**own_cache.variables, "KERNEL_BUILDER_CACHE_SIZE": 0})
    assert list(own_cache.folder.glob("objects/*/*")) == []
    pruning = start("cache", "prune", "--all", "--json", env=own_cache.variables)
    pruning.says("Waiting for the builds that use this cache")
    assert counts(installing.finish()) == ("built", 1, 1)
    assert pruning.finish().json["bytes"] == 0
    kernel_builder("check-builds", installing.kernel)


def test_builds_share_one_cache(tmp_path, start_build):
    files = {f"u{n}.cpp": f"// {uuid.uuid4()}\nint u{n};\n" for n in range(6)}
    kernels = [tiny_kernel(tmp_path / name, files) for name in "abc"]
    for running in [start_build(kernel) for kernel in kernels]:
        assert counts(running.finish())[0] == "built"
    assert read_tree(kernels[0] / "build") == read_tree(kernels[1] / "build") == read_tree(kernels[2] / "build")


def test_pytest_ends_with_the_run_that_started_it(tmp_path, start, interruption):
    waits = "import os, signal\ndef test_waits():\n    os.write(2, b'waiting\\n')\n    signal.pause()\n"
    kernel = write_tree(tiny_kernel(tmp_path), {"tests/test_waits.py": waits})
    testing = start("test", kernel, "--python", sys.executable, "--", "-s")
    testing.says("waiting")
    testing.interrupt(interruption)
