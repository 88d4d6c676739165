"""The shared cache, and the shards that pass their work on through it."""

import gzip
import shutil
import tempfile
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import servers
from harness import BINARY, CPU, CUDA, build, counts, example, kernel_builder, read_tree, run, tiny_kernel, write_tree
from installed import host, host_build

SHARED = "KERNEL_BUILDER_SHARED_CACHE"
SOURCES = {f"{name}.cpp": f'extern "C" int {name}() {{ return {len(name)}; }}\n' for name in ("a", "bb", "ccc")}
GPU_SOURCES = {f"{name}.cu": f"__global__ void {name}(int* x) {{ *x = {len(name)}; }}\n" for name in ("a", "bb", "ccc")}


def gpu_kernel(folder, sources=GPU_SOURCES):
    return tiny_kernel(folder, sources, backend="cuda", section='cuda-capabilities = ["8.0", "9.0"]')


def built_on(machine, kernel, *arguments, **options):
    """The outcome of a build into a new folder, and what is in that."""
    out = Path(tempfile.mkdtemp(dir=kernel.parent))
    return build(kernel, "--out", out, *arguments, env=machine, **options), read_tree(out)


@pytest.fixture(scope="module")
def filled(tmp_path_factory, new_machine):
    """A kernel, what it builds to, and a folder that has shared that build."""
    folder = tmp_path_factory.mktemp("filled")
    kernel = tiny_kernel(folder / "kernel", SOURCES)
    machine = new_machine()
    _, files = built_on(machine | {SHARED: folder / "shared"}, kernel)
    return SimpleNamespace(kernel=kernel, files=files, shared=folder / "shared", machine=machine)


@pytest.mark.parametrize(
    "server", [lambda folder: nullcontext({SHARED: folder}), servers.nginx, servers.s3], ids=["folder", "nginx", "s3"]
)
def test_a_second_machine_compiles_nothing_and_gets_the_same_bytes(tmp_path, new_machine, server):
    kernel = gpu_kernel(tmp_path / "kernel", {"a.cu": GPU_SOURCES["a.cu"]})
    with server(tmp_path / "server") as shared:
        first, ours = built_on(new_machine() | shared, kernel, "-v", variant=CUDA)
        second, theirs = built_on(new_machine() | shared, kernel, "-v", variant=CUDA)
    assert (counts(first), counts(second)) == (("built", 2, 0), ("built", 0, 2))
    assert ours == theirs
    for text in (first.stderr, second.stderr):
        assert "warning" not in text and servers.PASSWORD not in text


def test_units_with_torchs_headers_are_shared_too(tmp_path, new_machine):
    relu, shared = example("relu", tmp_path / "relu"), {SHARED: tmp_path / "shared"}
    # The usual cache may have them already. What a machine finds there it shares as well.
    _, ours = built_on(shared, relu)
    outcome, theirs = built_on(new_machine() | shared, relu)
    assert (counts(outcome), theirs) == (("built", 0, 2), ours)


def test_what_was_built_earlier_is_shared_and_compressed(tmp_path, filled):
    outcome, _ = built_on(filled.machine | {SHARED: tmp_path / "new"}, filled.kernel)
    assert counts(outcome) == ("built", 0, 4)
    assert read_tree(tmp_path / "new") == read_tree(filled.shared)
    (library,) = (content for name, content in filled.files.items() if name.endswith(".so"))
    assert library in map(gzip.decompress, read_tree(filled.shared).values())


def test_a_read_only_cache_is_read_and_never_written(tmp_path, filled, new_machine):
    kernel = write_tree(shutil.copytree(filled.kernel, tmp_path / "kernel"), {"a.cpp": "int other;\n"})
    with servers.faulty(filled.shared, None) as (shared, requests):
        outcome, _ = built_on(new_machine() | shared | {f"{SHARED}_READ_ONLY": "1"}, kernel)
    assert counts(outcome) == ("built", 1, 3) and "warning" not in outcome.stderr
    assert set(requests) == {("GET", f"Bearer {servers.PASSWORD}")}


@pytest.mark.parametrize("fault", ["silent", "stalls", "error", "cut"])
def test_a_faulty_server_costs_a_warning(filled, new_machine, fault):
    with servers.faulty(filled.shared, fault) as (shared, _):
        outcome, files = built_on(new_machine() | shared, filled.kernel, timeout=120)
    assert (counts(outcome), files) == (("built", 4, 0), filled.files)
    assert outcome.stderr.count("warning: cannot read the shared cache") == 1
    assert outcome.stderr.count("warning: cannot write to the shared cache") == 1
    assert servers.PASSWORD not in outcome.stderr


def test_an_absent_cache_costs_a_warning(filled, new_machine):
    closed = f"https://ci:{servers.PASSWORD}@127.0.0.1:{servers.free_port()}/"
    for place in (closed, filled.kernel / "build.toml/below"):
        outcome, files = built_on(new_machine() | {SHARED: place, "no_proxy": "127.0.0.1"}, filled.kernel)
        assert files == filled.files and "warning: cannot read the shared cache" in outcome.stderr
        assert servers.PASSWORD not in outcome.stderr


DAMAGE = {
    "altered": lambda packed, _: gzip.compress(gzip.decompress(packed)[:-2] + b"?}"),
    "truncated": lambda packed, _: packed[:-9],
    "swapped": lambda _, other: other,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", ["action", "output"])
def test_damaged_entries_are_made_again_and_mended(tmp_path, filled, new_machine, damage, kind):
    shared = shutil.copytree(filled.shared, tmp_path / "shared")
    paths = sorted(shared.rglob(f"*.{kind}"))
    contents = [path.read_bytes() for path in paths]
    for index, path in enumerate(paths):
        path.write_bytes(DAMAGE[damage](contents[index], contents[index - 1]))
    outcome, files = built_on(new_machine() | {SHARED: shared}, filled.kernel)
    assert (counts(outcome), files) == (("built", 4, 0), filled.files)
    assert outcome.stderr.count("damaged entry") == 1
    assert read_tree(shared) == read_tree(filled.shared)


def test_nothing_is_shared_that_had_no_sandbox_or_is_tuned(tmp_path, filled, new_machine, no_user_namespaces):
    machine = new_machine() | {SHARED: tmp_path / "shared"}
    command = [BINARY, "build", filled.kernel, "--variant", CPU, "--out", tmp_path / "out"]
    assert "is not shared" in run(*no_user_namespaces, *command, env=machine).stderr
    # Nor does a later build that has a sandbox share those objects, or link them for others.
    write_tree(shutil.copytree(filled.kernel, tmp_path / "edited"), {"torch-ext/tiny/more.py": ""})
    assert counts(built_on(machine, tmp_path / "edited")[0]) == ("built", 0, 4)
    tuned = tiny_kernel(tmp_path / "tuned", section='cxx-flags = ["-march=native"]')
    assert "is not shared" in built_on(new_machine() | {SHARED: tmp_path / "shared"}, tuned)[0].stderr
    assert read_tree(tmp_path / "shared") == {}


def test_no_compiler_of_the_host_engine_sees_the_credentials(tmp_path):
    compiler = write_tree(tmp_path, {"c++": f'#!/bin/sh\nenv >> {tmp_path}/seen\nexec c++ "$@"\n'}) / "c++"
    compiler.chmod(0o755)
    names = [SHARED, f"{SHARED}_TOKEN", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
    host_build(tiny_kernel(tmp_path / "kernel"), env=host(CXX=compiler, **dict.fromkeys(names, servers.PASSWORD)))
    seen = (tmp_path / "seen").read_text()
    assert "PATH=" in seen and servers.PASSWORD not in seen


def test_offline_asks_no_server(filled):
    with servers.faulty(filled.shared, None) as (shared, requests):
        outcome, _ = built_on(filled.machine | shared, filled.kernel, "--offline")
    assert requests == [] and "--offline is given" in outcome.stderr


@pytest.mark.parametrize(
    "variables, message",
    [
        ({SHARED: "http://cache.invalid/"}, "is plain HTTP"),
        ({SHARED: "ftp://127.0.0.1/"}, "not supported"),
        ({SHARED: "s3:///prefix"}, "names no bucket"),
        ({SHARED: "https://["}, "is not an address"),
        ({SHARED: "folder", f"{SHARED}_READ_ONLY": "please"}, "set it to 1"),
    ],
)
def test_a_setting_that_cannot_be_meant_is_refused(tmp_path, filled, variables, message):
    assert message in built_on(filled.machine | variables, filled.kernel, status=1, cwd=tmp_path)[0].stderr


def test_three_shards_and_a_link_give_the_bytes_of_one_machine(tmp_path, new_machine):
    kernel, shared = gpu_kernel(tmp_path / "kernel"), {SHARED: tmp_path / "shared"}
    shards = [built_on(new_machine() | shared, kernel, "--shard", f"{number}/3", variant=CUDA) for number in (1, 2, 3)]
    assert [counts(outcome) for outcome, _ in shards] == [("skipped", 2, 0), ("skipped", 1, 0), ("skipped", 1, 0)]
    assert [files for _, files in shards] == [{}] * 3
    outcome, files = built_on(new_machine() | shared, kernel, variant=CUDA)
    assert (counts(outcome), files) == (("built", 0, 4), built_on(new_machine(), kernel, variant=CUDA)[1])


def test_a_shard_has_a_source_for_all_torch_releases(tmp_path, new_machine):
    kernel = tiny_kernel(tmp_path / "kernel", SOURCES)
    both = ["--variant", "torch214-cxx11-cpu-x86_64-linux", "-v"]
    shares = []
    for number in (1, 2):
        outcome, _ = built_on(new_machine(), kernel, *both, "--shard", f"{number}/2")
        assert [variant["compiled"] + variant["cached"] for variant in outcome.json["variants"]] == [2, 2]
        shares.append(
            {line.split()[1] for line in outcome.stderr.splitlines() if "Compiled " in line and ".cpp" in line}
        )
    assert sorted([*shares[0], *shares[1]]) == [*SOURCES, "torch-ext/binding.cpp"]


def test_a_shard_may_be_empty_but_must_make_sense(filled):
    assert counts(built_on(filled.machine, filled.kernel, "--shard", "9/9")[0]) == ("skipped", 0, 0)
    for text in ("0/3", "4/3", "3", "1/0", "1/99999999999"):
        assert "write K/N" in build(filled.kernel, "--shard", text, status=2).stderr
    assert "--engine local" in kernel_builder("build", filled.kernel, "--shard=1/2", "--engine=host", status=1).stderr
