"""What is pinned by `path` is held to its hash by every build."""

import hashlib
import os
import shutil

import pytest
from faulty_mirror import pin, tar
from harness import CPU, build, counts, evaluate, kernel_builder, tiny_kernel, write_tree
from nix_rig import add_flake

SOURCE = '#include <lib.h>\nextern "C" int answer() { return VALUE; }\n'
WRONG = "does not have the pinned hash"


def fetch(kernel, **options):
    return kernel_builder("fetch", kernel, "--variant", CPU, **options)


def accept(kernel):
    """Pins the folder `third` by the hash that it has now."""
    shown = fetch(pin(kernel, 'path = "third"', "0" * 64), status=1).stderr
    return pin(kernel, 'path = "third"', shown.split("found:")[1].split()[0])


def edit(path, content):
    """Leaves the file's time as it was."""
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def kernel(tmp_path):
    return accept(write_tree(tiny_kernel(tmp_path, {"a.cpp": SOURCE}), {"third/include/lib.h": "#define VALUE 1\n"}))


def test_an_edit_to_a_pinned_folder_stops_the_next_build(kernel, engine):
    build(kernel, env=engine)
    assert counts(build(kernel, env=engine))[0] == "fresh"
    edit(kernel / "third/include/lib.h", b"#define VALUE 2\n")
    for flags in ([], ["--no-cache"], ["--out", kernel / "elsewhere"]):
        assert f"third {WRONG}" in build(kernel, *flags, env=engine, status=1).stderr
    build(accept(kernel), env=engine)
    assert evaluate("kernel.library.answer()", kernel) == "2"


def test_a_flake_notices_the_edit_too(kernel, nix):
    nix.build_flake(add_flake(kernel), f"redistributable.{CPU}")
    edit(kernel / "third/include/lib.h", b"#define VALUE 2\n")
    assert WRONG in nix.on_flake("build", kernel, f"redistributable.{CPU}", "--no-link", "-L", status=100).stderr


def test_a_pinned_archive_must_stay_and_stay_the_same(kernel):
    archive = tar({"include/lib.h": "#define VALUE 1\n"})
    build(pin(write_tree(kernel, {"lib.tgz": archive}), 'path = "lib.tgz"', hashlib.sha256(archive).hexdigest()))
    edit(kernel / "lib.tgz", archive[::-1])
    assert WRONG in build(kernel, status=1).stderr and WRONG in fetch(kernel, status=1).stderr
    (kernel / "lib.tgz").unlink()
    assert "kernel-builder.toml pins it by `path`" in build(kernel, status=1).stderr


@pytest.mark.parametrize(
    "change",
    [
        lambda third: edit(third / "include/lib.h", b"#define VALUE 2\n"),
        lambda third: (third / "include/lib.h").chmod(0o755),
        lambda third: (third / "include/empty").mkdir(),
        lambda third: shutil.rmtree(third / "include"),
        lambda third: pin(third.parent, 'path = "third"', "1" * 64),
    ],
    ids=["content", "mode", "added", "removed", "hash"],
)
def test_a_pin_that_is_too_large_to_hash_each_time_is_held_as_well(kernel, change):
    fetch(accept(write_tree(kernel, {"third/large": bytes(16 << 20)})))
    change(kernel / "third")
    assert WRONG in fetch(kernel, status=1).stderr
