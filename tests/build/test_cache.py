"""Nothing is compiled twice, and nothing stale is used."""

import os
import re
import shutil
import uuid
from pathlib import Path

import pytest
from harness import CPU, build, counts, evaluate, kernel_builder, read_tree, tiny_kernel, write_tree


@pytest.fixture
def kernel(tmp_path):
    """New to the cache. `inner.h` is used by `user.cpp` alone, through `outer.h`."""
    unique = f"struct Unique{uuid.uuid4().hex};\n"
    files = {
        "user.cpp": unique + '#include <outer.h>\nextern "C" int answer() { return VALUE; }\n',
        "other.cpp": unique + "int other;\n",
        "include/outer.h": '#include "deep/inner.h"\n',
        "include/deep/inner.h": "#define VALUE 1\n",
    }
    kernel = tiny_kernel(tmp_path / "kernel", files, 'include = ["include"]')
    # The last build is remembered by the kernel's name, and other tests build their `tiny` meanwhile.
    name, manifest = f"tiny{uuid.uuid4().hex[:8]}", kernel / "build.toml"
    manifest.write_text(manifest.read_text().replace('"tiny"', f'"{name}"'))
    (kernel / "torch-ext/tiny").rename(kernel / "torch-ext" / name)
    return kernel


def compiled(kernel, **options):
    """Why each unit was compiled."""
    return dict(re.findall(r"Compiling (\S+) \(\S+\): (.*)", build(kernel, "-v", **options).stderr))


def test_editing_a_nested_header_rebuilds_exactly_its_users(kernel):
    build(kernel)
    header = kernel / "include/deep/inner.h"
    before = header.stat()
    header.write_text("#define VALUE 2\n")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    reasons = compiled(kernel)
    assert reasons == {"user.cpp": "include/deep/inner.h changed"}
    assert evaluate("kernel.library.answer()", kernel) == "2"

    header.touch()
    assert counts(build(kernel)) == ("fresh", 0, 3)


def test_editing_python_compiles_only_what_spells_out_the_ops_name(kernel):
    [package] = (path.parent for path in kernel.glob("torch-ext/*/__init__.py"))
    build(write_tree(kernel, {"other.cpp": "/*\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {}\n*/\n"}))
    write_tree(package, {"more.py": ""})
    assert compiled(kernel) == {}
    build(write_tree(kernel, {"other.cpp": "int TORCH_EXTENSION_NAME;\n"}))
    write_tree(package, {"yet_more.py": ""})
    reasons = compiled(kernel)
    assert sorted(reasons) == ["other.cpp", "torch-ext/binding.cpp"] and "ops name" in reasons["other.cpp"]


def test_a_header_that_only_the_toolchain_includes_is_tracked(tmp_path):
    files = {
        "a.cpp": '#include <cfenv>\nextern "C" int answer() { return VALUE; }\n',
        "own/fenv.h": "#include_next <fenv.h>\n#define VALUE 1\n",
    }
    kernel = tiny_kernel(tmp_path, files, 'include = ["own"]')
    build(kernel)
    write_tree(kernel, {"own/fenv.h": files["own/fenv.h"].replace("1", "2")})
    build(kernel)
    assert evaluate("kernel.library.answer()", kernel) == "2"


def test_a_second_checkout_compiles_nothing_and_equals_a_cold_build(kernel, tmp_path):
    second = Path(shutil.copytree(kernel, tmp_path / "second"))
    build(kernel)
    assert counts(build(second)) == ("built", 0, 3)
    assert counts(build(kernel, "--no-cache")) == ("built", 3, 0)
    assert read_tree(second / "build") == read_tree(kernel / "build")


def test_units_that_read_no_torch_header_serve_other_torch_releases(kernel):
    build(kernel)
    assert counts(build(kernel, variant=CPU.replace("213", "216"))) == ("built", 0, 3)


def test_nothing_changed_needs_no_engine_and_no_toolchain(kernel, tmp_path):
    build(kernel)
    outcome = build(kernel, "--offline", env={"KERNEL_BUILDER_CACHE": tmp_path / "empty"})
    assert counts(outcome)[0] == "fresh" and outcome.json["engine"] is None


def test_a_tampered_variant_is_not_fresh(kernel):
    build(kernel), build(kernel)
    good = read_tree(kernel / "build" / CPU)
    shipped = kernel / "build" / CPU / "__init__.py"
    before = shipped.stat()
    shipped.write_bytes(b"#" * before.st_size)
    os.utime(shipped, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert counts(build(kernel)) == ("built", 0, 3)
    assert read_tree(kernel / "build" / CPU) == good


def test_the_cache_can_be_moved(kernel, own_cache):
    build(kernel, env=own_cache.variables)
    shutil.rmtree(kernel / "build")
    moved = own_cache.folder.rename(own_cache.folder.with_name("moved, with spaces"))
    variables = {"KERNEL_BUILDER_CACHE": moved}
    assert counts(build(kernel, "--offline", env=variables)) == ("built", 0, 3)
    assert counts(build(kernel, "--offline", "--no-cache", env=variables)) == ("built", 3, 0)


@pytest.mark.parametrize("damage", [lambda data: data[:20], lambda data: data[::-1]], ids=["truncated", "altered"])
def test_damaged_entries_are_compiled_again(kernel, own_cache, damage):
    build(kernel, env=own_cache.variables)
    good = read_tree(kernel / "build")
    for pattern in ["objects/*/*.output", "objects/*/*.action"]:
        shutil.rmtree(kernel / "build")
        for path in [*own_cache.folder.glob(pattern), *own_cache.folder.glob("history/*/*.json")]:
            path.write_bytes(damage(path.read_bytes()))
        assert counts(build(kernel, env=own_cache.variables)) == ("built", 3, 0)
        assert read_tree(kernel / "build") == good


def test_a_damaged_toolchain_is_noticed_though_nothing_needs_compiling(kernel, own_cache):
    build(kernel, env=own_cache.variables)
    shutil.rmtree(kernel / "build")
    (library,) = own_cache.folder.glob("toolchains/*/lib/libc10.so")
    library.unlink()
    library.write_bytes(b"\x7fELF")
    shown = build(kernel, "--offline", env=own_cache.variables, status=1).stderr
    assert "is damaged in the cache" in shown and "once without --offline" in shown


def test_a_damaged_flake_is_written_again(kernel, own_cache, nix):
    nix.engine(kernel, env=own_cache.variables)
    (step,) = own_cache.folder.glob("nix/*/lib/nix/step.nix")
    step.write_bytes(step.read_bytes()[:200])
    assert counts(nix.engine(kernel, "--out", kernel / "again", env=own_cache.variables)) == ("built", 0, 3)


def test_the_cache_is_bounded_and_can_be_pruned(kernel, own_cache):
    def sizes(*arguments):
        return {
            part["part"]: part["bytes"]
            for part in kernel_builder("cache", *arguments, "--json", env=own_cache.variables).json["parts"]
        }

    write_tree(own_cache.folder, {"work/not-ours/empty": ""})
    build(kernel, env={**own_cache.variables, "KERNEL_BUILDER_CACHE_SIZE": "4K"})
    assert sizes()["objects"] <= 4096 + 1000
    build(kernel, "--no-cache", env=own_cache.variables)
    assert sizes("prune")["objects"] > 10_000
    pruned = sizes("prune", "--max-size", "0")
    assert pruned["objects"] == 0 and pruned["toolchains"] > 0
    write_tree(own_cache.folder, {"not-ours.txt": "kept"})
    assert set(sizes("prune", "--all").values()) == {0}
    assert (own_cache.folder / "not-ours.txt").exists() and (own_cache.folder / "work/not-ours/empty").exists()
