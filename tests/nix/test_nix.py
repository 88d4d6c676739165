"""`build --engine nix`."""

import json
import shutil
import uuid

import pytest
import tomllib
from harness import CPU, build, commit, counts, evaluate, example, kernel_builder, read_tree, tiny_kernel, write_tree
from nix_rig import add_flake

SOURCES = {
    "a.cpp": '#include "a.h"\nextern "C" int a() { return A; }\n',
    "b.cpp": 'extern "C" const char* b() { return __FILE__; }\n',
    "a.h": "#define A 1\n",
}
OTHER_CPU = "torch214-cxx11-cpu-x86_64-linux"


def fresh_kernel(folder, **files):
    """No other test has these units, so no store has them."""
    mark = f"// {uuid.uuid4()}\n"
    kernel = tiny_kernel(folder, {name: text + mark for name, text in {**SOURCES, **files}.items()})
    return write_tree(kernel, {"torch-ext/binding.cpp": (kernel / "torch-ext/binding.cpp").read_text() + mark})


def compiled(outcome):
    return sorted(line.split()[1] for line in outcome.stderr.splitlines() if line.lstrip().startswith("Compiled "))


def test_relu_equals_locals_and_the_flakes(nix, first_build, tmp_path):
    relu = example("relu", tmp_path / "relu")
    outcome = nix.engine(relu, "--no-cache")
    assert (outcome.json["engine"], counts(outcome)) == ("nix", ("built", 2, 0))
    assert "Unpacking" not in outcome.stderr, "the flake's toolchain is the engine's"
    build(relu, "--engine", "local", "--out", tmp_path / "local")
    assert read_tree(relu / "build" / CPU) == read_tree(tmp_path / "local" / CPU) == read_tree(first_build.output / CPU)
    assert evaluate("kernel.relu(torch.tensor([-1.0, 2.0])).tolist()", relu / "build") == "[0.0, 2.0]"
    assert counts(nix.engine(relu, "--out", tmp_path / "again")) == ("built", 0, 2), "the flake's units are reused"


def test_an_edit_compiles_its_unit_alone(nix, tmp_path):
    kernel = fresh_kernel(tmp_path / "kernel")
    assert counts(nix.engine(kernel)) == ("built", 3, 0)
    write_tree(kernel, {"a.h": f"#define A 2 // {uuid.uuid4()}\n"})
    outcome = nix.engine(kernel, "-v")
    assert (counts(outcome), compiled(outcome)) == (("built", 1, 2), ["a.cpp"])
    assert outcome.stderr.count("-compile.drv") == 1

    write_tree(kernel, {"torch-ext/tiny/more.py": ""})
    assert compiled(nix.engine(kernel, "-v")) == []

    revision = commit(kernel)
    elsewhere = shutil.copytree(kernel, tmp_path / "elsewhere", ignore=shutil.ignore_patterns("build"))
    (elsewhere / "a.cpp").chmod(0o755)
    assert counts(nix.engine(elsewhere)) == ("built", 0, 3)
    assert revision in (elsewhere / "build" / CPU / "metadata.json").read_text()


def test_odd_names_includes_and_pinned_headers_give_locals_bytes(nix, tmp_path):
    files = {
        "a $b/it's ${x} é.cpp": '#include "../a.h"\n#include "../b.cpp"\n#include <pinned.h>\nint c = A + PINNED;\n',
        "b.cpp": "inline const char* b() { return __FILE__; }\n",
    }
    kernel = fresh_kernel(tmp_path / """a "b" 'c' ${d} é""", **files)
    write_tree(kernel, {"vendor/include/pinned.h": "#define PINNED 3\n", "vendor/empty": ""})
    (kernel / "vendor/empty").chmod(0o755)
    (kernel / "vendor/link").symlink_to("empty")
    # The build checks this hash with our own NAR writer, and then Nix does with its.
    nar_hash = nix("hash", "path", kernel / "vendor").stdout.strip()
    with (kernel / "kernel-builder.toml").open("a") as settings:
        settings.write(f'[headers.vendor]\npath = "vendor"\nsha256 = "{nar_hash}"\n')
    nix.engine(kernel)
    build(kernel, "--engine", "local", "--out", tmp_path / "local")
    assert read_tree(kernel / "build") == read_tree(tmp_path / "local")


def test_a_compile_error_is_ours_and_keep_going_keeps_the_rest(nix, tmp_path):
    kernel = fresh_kernel(tmp_path / "kernel", **{"a.cpp": '#include "unlisted.h"\n'})
    write_tree(kernel, {"unlisted.h": ""})
    outcome = nix.engine(kernel, "--keep-going", status=1)
    assert counts(outcome) == ("failed", 2, 0)
    assert outcome.stderr.count("error: cannot compile a.cpp") == 1
    assert 'add "unlisted.h" to `src`' in outcome.stderr
    assert "builder for" not in outcome.stderr and "@nix" not in outcome.stderr


def test_the_audit_sees_the_link(nix, tmp_path):
    kernel = fresh_kernel(tmp_path / "kernel", **{"b.cpp": "int absent();\nint b() { return absent(); }\n"})
    outcome = nix.engine(kernel, status=1)
    assert counts(outcome)[0] == "failed"
    assert "absent()" in outcome.stderr and "b.cpp" in outcome.stderr
    assert not (kernel / "build" / CPU).exists()


def test_unit_logs_and_memory(nix, tmp_path):
    kernel = fresh_kernel(tmp_path / "kernel", **{"b.cpp": '#warning "look here"\n'})
    outcome = nix.engine(kernel, "--unit", "[ab].cpp", "-L", "--max-jobs", "8", "--max-memory", "1500M")
    assert counts(outcome) == ("skipped", 2, 0)
    assert "look here" in outcome.stderr and "2 units with 8 jobs and 1.46 GiB" in outcome.stderr
    assert counts(nix.engine(kernel)) == ("built", 1, 2)


def test_a_remote_builder_does_the_work(nix, empty_nix, tmp_path):
    kernel = fresh_kernel(tmp_path / "kernel")
    outcome = nix.engine(kernel, "-v", "--max-jobs", "0", "--nix-option", f"builders={empty_nix.store} x86_64-linux")
    assert counts(outcome) == ("built", 3, 0)
    assert len(list(empty_nix.real("/nix/store").glob("*-compile/out/unit.o"))) == 3
    assert outcome.stderr.count(f"-compile.drv on {empty_nix.store}") == 3
    assert "no remote builder" in nix.engine(kernel, "--no-cache", "--max-jobs", "0", status=1).stderr


def test_offline_names_what_is_missing(empty_nix, tmp_path):
    outcome = empty_nix.engine(
        tiny_kernel(tmp_path / "kernel"), "--offline", env={"KERNEL_BUILDER_CACHE": tmp_path / "cache"}, status=1
    )
    assert "is not in the cache, and --offline is given" in outcome.stderr


def test_auto_takes_nix_or_says_why_not(nix, tmp_path):
    kernel = fresh_kernel(tmp_path / "kernel")
    auto = {**nix.env, "KERNEL_BUILDER_ENGINE": None}
    assert build(kernel, env=auto).json["engine"] == "nix"
    assert "Engine" not in build(kernel, env=auto).stderr, "nothing to build, so no probe"

    unusable = {**auto, "NIX_CONFIG": f"store = {kernel}/build.toml/store"}
    for env, why in [({**auto, "PATH": tmp_path}, "Nix is not installed"), (unusable, "Nix cannot build here")]:
        outcome = build(kernel, "--no-cache", env=env)
        assert outcome.json["engine"] == "local" and f"Engine local ({why}" in outcome.stderr
        refused = build(kernel, "--no-cache", "--engine", "nix", env=env, status=1).stderr
        assert f"error: {why}" in refused and "hint:" in refused


def test_a_nix_without_its_sandbox_is_refused(tmp_path, empty_nix):
    # Nix forces the sandbox on for a store that is not where its paths say.
    store = f"store=local?store={tmp_path}/store&state={tmp_path}/state&log={tmp_path}/log"
    options = ("--nix-option", store, "--nix-option", "sandbox=false")
    outcome = empty_nix.engine(tiny_kernel(tmp_path / "kernel"), *options, status=1)
    assert "without its sandbox" in outcome.stderr and "sandbox = true" in outcome.stderr


def test_nix_options_are_refused_elsewhere(tmp_path):
    kernel = tiny_kernel(tmp_path / "kernel")
    assert "for the nix engine" in build(kernel, "--engine", "local", "--nix-option", "a=b", status=1).stderr
    assert "NAME=VALUE" in build(kernel, "--nix-option", "builders", status=2).stderr


UNREAD = "flake.nix sets `torchVersions`"


def test_lock_carries_torch_versions_into_the_settings(nix, tmp_path):
    narrowing = 'torchVersions = builtins.filter (row: row.torchVersion != "2.14");'
    kernel = add_flake(tiny_kernel(tmp_path / "kernel"), narrowing, url="github:huggingface/kernels")
    assert UNREAD in nix.engine(kernel).stderr
    assert UNREAD in build(kernel, "--out", tmp_path / "local").stderr
    assert "Nix is not installed" in kernel_builder("lock", kernel, env={"PATH": tmp_path}).stderr
    assert kernel_builder("list-variants", kernel).stdout.split() == [CPU, OTHER_CPU]

    nix.kernel_builder("lock", kernel)
    assert kernel_builder("list-variants", kernel).stdout.split() == [CPU]
    assert UNREAD not in build(kernel, "--out", tmp_path / "carried").stderr
    flake = kernel / "flake.nix"
    flake.write_text(flake.read_text().replace("2.14", "2.13"))
    assert UNREAD in build(kernel, "--out", tmp_path / "edited").stderr


def test_systems_and_ptxas_are_carried_beside_the_authors_settings(empty_nix, tmp_path):
    function = """torchVersions = map (row:
      if row ? cpu then row // { systems = builtins.filter (it: it == "x86_64-linux") row.systems; }
      else if row.cudaVersion or "" == "12.6" then row // { ptxasVersion = "12.8"; } else row);"""
    kernel = add_flake(example("relu", tmp_path / "kernel"), function, url="github:huggingface/kernels")
    own = 'snapshot = "2026-09-02"\r\n\r\n[matrix]\r\n# Mine.\r\nsystems = ["x86_64-linux", "aarch64-linux"]\r\n'
    path = kernel / "kernel-builder.toml"
    path.write_bytes(own.encode())
    empty_nix.kernel_builder("lock", kernel)
    written = path.read_bytes()
    settings = tomllib.loads(written.decode())
    assert settings["ptxas"] == {"12.6": "12.8"} and "exclude" not in settings["matrix"]
    assert settings["matrix"]["systems"]["cpu"] == ["x86_64-linux"]
    assert settings["matrix"]["systems"]["cuda"] == ["x86_64-linux", "aarch64-linux"]
    assert b"# Mine.\r\n" in written and b"\n" not in written.replace(b"\r\n", b"")
    empty_nix.kernel_builder("lock", kernel)
    assert path.read_bytes() == written


@pytest.mark.parametrize("has_nix", [True, False])
def test_lock_writes_and_moves_flake_lock(empty_nix, tmp_path, has_nix):
    builder = write_tree(tmp_path / "builder", {"flake.nix": "{ outputs = _: { }; }"})
    first = commit(builder)
    kernel = add_flake(tiny_kernel(tmp_path / "kernel"), url=f"git+file://{builder}")
    env = {"KERNEL_BUILDER_NO_FLAKE_LOCK": None, **({} if has_nix else {"PATH": tmp_path})}

    def lock(*flags):
        empty_nix.kernel_builder("lock", kernel, *flags, env=env)
        if (kernel / "flake.lock").exists():
            return json.loads((kernel / "flake.lock").read_text())["nodes"]["kernel-builder"]["locked"]["rev"]

    assert lock("--no-flake-lock") is None
    assert lock() == (first if has_nix else None)
    second = commit(builder)
    assert [lock(), lock("--update")] == ([first, second] if has_nix else [None, None])
