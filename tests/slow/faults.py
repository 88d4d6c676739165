"""Kills a CUDA build at any moment, beside a second build and pruning: `tests/run tests/slow/faults.py`.

Whatever is built afterwards must equal a cold build. FAULT_ROUNDS sets how often.
"""

import os
import random
import signal
import time

from harness import CUDA, build, kernel_builder, read_tree, tiny_kernel, write_tree
from running import birth, descendants

ROUNDS = int(os.environ.get("FAULT_ROUNDS", "24"))
ARCHS = ["--archs", "8.0;8.9;9.0"]


def sources(number):
    device = f"__global__ void add(float *x) {{ x[threadIdx.x] += {number}; }}\n"
    return {"a.cu": device, "b.cpp": f'extern "C" int number() {{ return {number}; }}\n'}


def test_a_build_that_is_killed_at_any_moment_harms_no_other(tmp_path, own_cache, start):
    chance, env = random.Random(1), own_cache.variables
    kernels = [tiny_kernel(tmp_path / name, sources(0), backend="cuda") for name in ("killed", "other")]
    started = time.monotonic()
    build(kernels[0], *ARCHS, variant=CUDA, env=env)
    duration, kills = time.monotonic() - started, 0
    for number in range(1, ROUNDS + 1):
        for kernel in kernels:
            write_tree(kernel, sources(number))
        victim, other = (start("build", kernel, "--variant", CUDA, *ARCHS, env=env) for kernel in kernels)
        time.sleep(chance.uniform(0, duration * 1.5))
        pruning = start("cache", "prune", "--max-size", "0", env=env) if chance.random() < 0.3 else None
        if victim.process.poll() is None:
            children = {pid: birth(pid) for pid in descendants(victim.process.pid)}
            victim.process.send_signal(chance.choice([signal.SIGKILL, signal.SIGTERM]))
            kills += victim.finish(None).status != 0
            other.finish()
            assert not [pid for pid, born in children.items() if born and birth(pid) == born]
        else:
            other.finish()
        build(kernels[0], *ARCHS, variant=CUDA, env=env)
        if pruning:
            pruning.finish()
        build(kernels[0], *ARCHS, "--no-cache", "--out", tmp_path / "cold", variant=CUDA, env=env)
        for kernel in kernels:
            assert read_tree(kernel / "build" / CUDA) == read_tree(tmp_path / "cold" / CUDA)
            kernel_builder("check-builds", kernel)
    assert kills > ROUNDS / 3
