"""Commands delete and overwrite only what kernel-builder made."""

import hashlib
import json
import os
import shutil
import sys
import zipfile

import pytest
from faulty_mirror import FaultyMirror, pin, tar
from harness import CPU, build, counts, kernel_builder, read_tree, run, tiny_kernel, write_tree
from installed import host
from mock_hub.variants import NOARCH, make_variant
from wheels import pack

HASH = "ab" * 32
# Each is where the cache keeps something of its own, and many are named like that.
THEIRS = {
    "downloads/paper.pdf": "a paper",
    f"downloads/{HASH}": "named by its hash",
    "downloads/film.part": "half a film",
    "downloads/film.lock": "",
    "toolchains/stable-x86_64/bin/rustc": "a compiler",
    "toolchains/stable-x86_64.lock": "",
    "toolchains/llvm-0123456789ab/bin/clang": "named by its commit",
    "environments/mine/bin/python": "an interpreter",
    "environments/packages/list.txt": "a list",
    "objects/teapot.obj": "a model",
    "objects/meshes/teapot": "a model",
    f"objects/ab/{HASH[2:40]}": "git's",
    f"objects/ab/{HASH}": "another store's",
    f"objects/ab/{HASH}.json": json.dumps({"sha256": HASH}),
    "host/0123456789ab/config": "a container's",
    "nix/flake.nix": "{}",
    "history/shell/2026.json": "{}",
    f"history/tiny/{CPU.replace('213', '214')}.json": '{"speed": 1}',
    f"verified/{HASH[:32]}": "yes",
    "logs/train.log": "loss 0.1",
    f"logs/tiny/{CPU}/test.log": "$ pytest\n",
    "work/backup/thesis.tex": "years",
    "work/backup.lock": "",
    "work/poetry/pyproject.toml": "[project]",
    "work/poetry.lock": "[[package]]",
    "tmp/notes": "notes",
}


def test_a_cache_among_other_files_removes_all_of_its_own_and_nothing_else(tmp_path, own_cache):
    cache, variables = write_tree(own_cache.folder, THEIRS), own_cache.variables
    (cache / "logs/empty").mkdir()
    theirs = {name: text.encode() for name, text in THEIRS.items()}

    def sizes(*arguments):
        parts = kernel_builder("cache", *arguments, "--json", env=variables).json["parts"]
        return {part["part"] for part in parts if part["bytes"]}

    assert sizes() == {"toolchains"}
    kernel = tiny_kernel(tmp_path / "kernel")
    with FaultyMirror() as mirror:
        mirror.content = tar({"include/library.h": ""})
        pin(kernel, f'url = "{mirror.url}/library.tar.gz"', hashlib.sha256(mirror.content).hexdigest())
        build(kernel, env={**variables, "KERNEL_BUILDER_CACHE_SIZE": 0})
    assert counts(build(kernel, env=variables))[0] == "fresh"
    assert sizes() == {"downloads", "toolchains", "history", "verified"}
    write_tree(kernel, {"answer.cpp": "#error broken\n"})
    build(kernel, "--keep-going", env=variables, status=1)
    build(tiny_kernel(tmp_path / "other"), "--engine", "host", env=host(**variables))
    assert sizes() == {"downloads", "toolchains", "history", "verified", "objects", "logs", "host"}

    assert sizes("prune") == {"toolchains", "history", "objects"}
    assert sizes("prune", "--all") == set()
    assert read_tree(cache) == {**theirs, "in-use.lock": b""}
    assert (cache / "logs/empty").is_dir()


def test_pruning_removes_the_flake_for_nix(tmp_path, own_cache, nix):
    nix.engine(tiny_kernel(tmp_path), env=own_cache.variables)
    assert os.listdir(own_cache.folder / "nix") != []
    kernel_builder("cache", "prune", env=own_cache.variables)
    assert os.listdir(own_cache.folder / "nix") == []


def test_a_part_of_the_cache_may_be_a_link_or_a_file(tmp_path):
    write_tree(
        tmp_path, {"disk/mine": "kept", f"disk/{HASH}": "ours", f"disk/{HASH}.lock": "", "cache/objects": "kept"}
    )
    (tmp_path / "cache/downloads").symlink_to(tmp_path / "disk")
    kernel_builder("cache", "prune", env={"KERNEL_BUILDER_CACHE": tmp_path / "cache"})
    assert read_tree(tmp_path / "cache/downloads") == {"mine": b"kept"}
    assert (tmp_path / "cache/objects").read_text() == "kept"


def test_the_shell_replaces_only_its_own_compile_commands(tmp_path):
    kernel = tiny_kernel(tmp_path)
    database = kernel / "build/compile_commands.json"
    kernel_builder("devshell", kernel, "--variant", CPU, "--print-env")
    tiny_kernel(kernel, {"renamed.cpp": ""})
    kernel_builder("devshell", kernel, "--variant", CPU, "--print-env")
    assert "renamed.cpp" in database.read_text()

    theirs = json.dumps([{"directory": ".", "file": "a.cpp", "arguments": ["c++", "-c", "a.cpp"]}])
    database.write_text(theirs)
    shown = kernel_builder("devshell", kernel, "--variant", CPU, "--print-env").stderr
    assert f"{database} stays" in shown and database.read_text() == theirs


def test_a_cmake_project_replaces_only_an_earlier_one(tmp_path):
    command = ["plan", tiny_kernel(tmp_path / "kernel"), "--variant", CPU, "--cmake", tmp_path / "out"]
    kernel_builder(*command)
    kernel_builder(*command)
    before = read_tree(write_tree(tmp_path / "out" / CPU, {"CMakeLists.txt": "project(mine)"}))
    assert "is not a project that kernel-builder wrote" in kernel_builder(*command, status=1).stderr
    assert read_tree(tmp_path / "out" / CPU) == before


def test_a_wheel_replaces_only_an_earlier_one(tmp_path):
    make_variant(tmp_path / "build" / NOARCH)
    [wheel] = pack(tmp_path / "build", tmp_path / "dist")
    assert pack(tmp_path / "build", tmp_path / "dist") == [wheel]
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("triple/__init__.py", "")
    before = wheel.read_bytes()
    shown = kernel_builder("wheel", tmp_path / "build", "--out", tmp_path / "dist", status=1).stderr
    assert f"{wheel} is in the way of a wheel" in shown and wheel.read_bytes() == before


@pytest.fixture
def project(tmp_path):
    """Its source is in a folder that has the package's name, as is usual."""
    kernel = tiny_kernel(tmp_path, {"tiny/answer.cpp": "int answer = 1;\n"})
    kernel_builder("create-pyproject", kernel)
    return kernel


def setup(project, *arguments, **options):
    return run(sys.executable, "setup.py", *arguments, cwd=project, env=host(), **options)


def test_setuptools_replaces_only_an_earlier_package(project):
    write_tree(project, {"torch-ext/tiny/old.py": ""})
    setup(project, "build", "--build-lib", "lib")
    (project / "torch-ext/tiny/old.py").rename(project / "torch-ext/tiny/new.py")
    setup(project, "build", "--build-lib", "lib")
    assert len(list(project.glob("lib/tiny/*.so"))) == 1 and not (project / "lib/tiny/old.py").exists()

    before = read_tree(project)
    assert "tiny has answer.cpp" in setup(project, "build_ext", "--build-lib", ".", status=1).stderr
    assert "the kernel's own package" in setup(project, "build_ext", "--build-lib", "torch-ext", status=1).stderr
    assert read_tree(project) == before


def test_a_build_in_place_and_its_cleaning_keep_the_authors_files(project):
    package = write_tree(project / "torch-ext/tiny", {"_ops.py": "mine = 1\n", "_tiny_cpu_helper.abi3.so": "mine"})
    before = read_tree(package)
    assert "_ops.py is in the way" in setup(project, "build_ext", "--inplace", status=1).stderr
    assert read_tree(package) == before

    shutil.move(package / "_ops.py", package / "mine.py")
    before = read_tree(package)
    for answer in (1, 2):
        write_tree(project, {"tiny/answer.cpp": f"int answer = {answer};\n"})
        setup(project, "build_ext", "--inplace")
        assert len(list(package.glob("*.so"))) == 2
    kernel_builder("clean-pyproject", project, "--force")
    assert read_tree(package) == before
