"""The flake: plain `nix build`, `nix develop` and `nix run`."""

import json
import shutil

import pytest
from harness import (
    CPU,
    ROOT,
    build,
    commit,
    counts,
    evaluate,
    example,
    kernel_builder,
    read_tree,
    tiny_kernel,
    write_tree,
)
from nix_rig import URL, add_flake, built

VARIANT = f"redistributable.{CPU}"
ONLY_CPU = 'torchVersions = builtins.filter (row: row ? cpu && row.torchVersion == "2.13");'


def test_relu_builds_from_an_empty_store_and_cache(first_build):
    assert first_build.built == ["cpu/relu.cpp", "the library", "torch-ext/binding.cpp"]
    assert any(name.startswith("torch-2.13") for name in first_build.served)
    assert len(first_build.served) == len(set(first_build.served))
    assert evaluate("kernel.relu(torch.tensor([-1.0, 2.0])).tolist()", first_build.output) == "[0.0, 2.0]"
    assert f'"{URL}"' in (first_build.relu / "flake.nix").read_text()


def test_rebuilding_finds_no_difference(nix, first_build):
    assert nix.build_flake(first_build.relu, VARIANT, "--rebuild")[0] == first_build.output
    # That redoes the last derivation alone. The engine's test compiles the units again.
    done = nix.legacy("--realise", "--check", nix.variant_derivation(first_build.relu, "relu"))
    assert built(done) == ["the library"]


def test_what_fetch_has_is_not_downloaded_again(fetched_nix, tmp_path):
    done = fetched_nix.on_flake("build", example("relu", tmp_path / "relu"), VARIANT, "--dry-run")
    assert "gcc-13.4-x86_64-linux.drv" in done.stderr
    assert not any(suffix in done.stderr for suffix in (".conda.drv", ".bz2.drv", ".whl.drv"))


def test_a_released_archive_is_an_input_that_needs_no_other(nix, tmp_path):
    archive = shutil.make_archive(tmp_path / "flake", "tar", nix.flake.parent, nix.flake.name)
    kernel = add_flake(tiny_kernel(tmp_path / "kernel"), ONLY_CPU, url=f"file://{archive}")
    (output,) = json.loads(nix("build", "--no-link", "--json", cwd=kernel).stdout)
    assert evaluate("kernel.library.answer()", nix.real(output["outputs"]["out"])) == "42"
    assert set(json.loads((kernel / "flake.lock").read_text())["nodes"]) == {"root", "kernel-builder"}


def test_a_new_commit_compiles_nothing(nix, tmp_path):
    kernel = add_flake(tiny_kernel(tmp_path / "kernel", {"commit.cpp": ""}), ONLY_CPU, url=f"path:{nix.flake}")
    # Other tests have put the usual binding's object in the store.
    binding = kernel / "torch-ext/binding.cpp"
    binding.write_text(f"{binding.read_text()}// A new commit\n")
    nix("flake", "lock", cwd=kernel)
    write_tree(kernel, {"CARD.md": "# {{ 1 + 1 }}", "benchmarks/benchmark.py": ""})
    commit(kernel)
    assert nix.build_flake(kernel, "")[1] == ["commit.cpp", "the library", "torch-ext/binding.cpp"]
    write_tree(kernel, {"README.md": "New"})
    revision = commit(kernel)
    bundle, compiled = nix.build_flake(kernel, "bundle")
    assert compiled == []
    assert sorted(path.name for path in bundle.iterdir()) == ["CARD.md", "benchmarks", CPU]
    assert revision in (bundle / CPU / "metadata.json").read_text()
    build(kernel, "--engine", "local", "--out", tmp_path / "local")
    assert read_tree(tmp_path / "local").items() < read_tree(bundle).items()
    for attribute in ("ci", "backendCi.cpu", "backendBundle.cpu"):
        assert read_tree(nix.build_flake(kernel, attribute)[0]) == read_tree(bundle)


def test_editing_a_header_compiles_only_its_users(nix, tmp_path):
    files = {"user.cpp": '#include "a.h"\n', "bystander.cpp": '#include "b.h"\n', "a.h": "int a;\n", "b.h": "int b;\n"}
    kernel = add_flake(tiny_kernel(tmp_path / "kernel", files))
    nix.build_flake(kernel, VARIANT)
    assert nix.build_flake(write_tree(kernel, {"a.h": "int edited;\n"}), VARIANT)[1] == ["the library", "user.cpp"]


def test_a_long_list_is_compiled_in_batches(nix, tmp_path):
    kernel = add_flake(tiny_kernel(tmp_path / "kernel", {f"s/{number}.cpp": "" for number in range(300)}))
    listed = nix.on_flake("build", kernel, VARIANT, "--dry-run").stderr
    assert 64 < listed.count(".cpp.o.drv") <= 130


def test_an_empty_store_gets_the_variant_from_a_binary_cache(nix, first_build, empty_nix, tmp_path):
    output = nix.legacy("--query", "--outputs", nix.variant_derivation(first_build.relu, "relu")).stdout.strip()
    nix("copy", "--to", f"file://{tmp_path}/cache", output)

    settings = {"substituters": f"file://{tmp_path}/cache", "require-sigs": "false"}
    relu = example("relu", tmp_path / "relu")
    outcome = empty_nix.engine(relu, *(f"--nix-option={name}={value}" for name, value in settings.items()))
    assert counts(outcome) == ("built", 0, 2)
    empty_nix.remove()
    flags = [word for name, value in settings.items() for word in ("--option", name, value)]
    folder, compiled = empty_nix.build_flake(first_build.relu, VARIANT, *flags)
    assert compiled == [] and not list(empty_nix.real("/nix/store").glob("*gcc-13.4-x86_64-linux"))
    assert read_tree(folder / CPU) == read_tree(relu / "build" / CPU) == read_tree(first_build.output / CPU)


def test_develop_compiles_the_kernel_and_runs_its_tests(nix, mirror, tmp_path):
    relu = example("relu", tmp_path / "relu")
    # The shell's own Python packages do not come from the mirror.
    nix.build_flake(relu, "devShells.x86_64-linux.default", env=mirror.env)
    script = f"kernel-builder build --variant {CPU} && python -m pytest tests && cmake --version && echo $LOCAL_KERNELS"
    done = nix.on_flake("develop", relu, f"devShells.{CPU}", "-c", "sh", "-c", script)
    assert "6 passed" in done.stdout and f"examples/relu={relu}/build" in done.stdout
    assert (relu / "build/compile_commands.json").exists()
    assert "6 passed" in nix.on_flake("run", relu, f"ciTests.{CPU}").stdout
    tested = nix.on_flake("develop", relu, f"testShells.{CPU}", "-c", "sh", "-c", "echo $LOCAL_KERNELS")
    assert "examples/relu=/nix/store/" in tested.stdout


def test_scripts_copy_and_upload_a_kernel_in_an_odd_folder(nix, hub, tmp_path):
    name = """a "b" ${c}"""
    tiny_kernel(tmp_path / "flake" / name, general='hub = { repo-id = "acme/tiny" }')
    write_tree(tmp_path / "flake" / name, {"CARD.md": "# {{ repo_id }}", "benchmarks/benchmark.py": ""})
    flake = add_flake(tmp_path / "flake", ONLY_CPU)
    text = (flake / "flake.nix").read_text()
    write_tree(
        flake,
        {"flake.nix": text.replace("./.", "./. + " + json.dumps(f"/{name}").replace("$", "\\$")), "build/other": ""},
    )
    nix.on_flake("run", flake, "build-and-copy")
    assert sorted(path.name for path in (flake / "build").iterdir()) == ["CARD.md", "benchmarks", "other", CPU]
    assert evaluate("kernel.library.answer()", flake / "build") == "42"
    done = nix.on_flake("run", flake, "build-and-upload", env=hub.env())
    assert "acme/tiny" in done.stdout and hub.files("acme/tiny", "main") == {"README.md": b"# acme/tiny"}
    assert {"benchmarks/benchmark.py", f"build/{CPU}/metadata.json"} <= set(hub.files("acme/tiny", "v1"))


def test_the_projects_flake_takes_a_built_binary_and_needs_no_nixpkgs(nix, mirror, tmp_path):
    project = tmp_path / "project"
    shutil.copytree(ROOT / "lib", project / "lib")
    for name in ("flake.nix", "flake.lock"):
        shutil.copy(ROOT / name, project)
    kernel = tiny_kernel(tmp_path / "kernel")
    shutil.copytree(nix.flake, kernel / "exported")
    add_flake(kernel, "prebuilt = ./exported; pythonCheckInputs = ps: with ps; [ py-cpuinfo ];", url=f"path:{project}")
    # Should anything ask for nixpkgs, the mirror refuses it as a proxy.
    env = {"https_proxy": f"http://127.0.0.1:{mirror.server_port}"}
    done = nix("build", f"path:.#{VARIANT}", "--no-link", "--json", cwd=kernel, env=env)
    hook = nix("eval", "path:.#devShells.x86_64-linux.default.shellHook", cwd=kernel, env=env).stdout
    assert (nix.real(done.json[0]["outputs"]["out"]) / CPU / "metadata.json").exists()
    assert "KERNEL_BUILDER_TEST_PACKAGES='py-cpuinfo'" in hook


def test_showing_the_flake_plans_and_compiles_nothing(empty_nix, tmp_path):
    override = ("--override-input", "kernel-builder", f"path:{empty_nix.flake}", "--no-write-lock-file")
    relu = example("relu", tmp_path / "relu")
    shown = empty_nix("flake", "show", "--json", "--allow-import-from-derivation", f"path:{relu}", *override).json
    assert {"default", "bundle", "redistributable", "ci-test"} < set(shown["packages"]["x86_64-linux"])
    assert not list(empty_nix.real("/nix/store").glob("*-graph"))


def lock_at(date):
    nodes = {"root": {"inputs": {"a": "b", "builder": ["a", "c"]}}, "b": {"inputs": {"c": "d"}, "locked": {}}}
    return json.dumps({"root": "root", "nodes": {**nodes, "d": {"locked": {"repo": "kernels", "lastModified": date}}}})


GENERAL = '[general]\nname = "kk"\nversion = 1\nedition = 5\nlicense = "MIT"\n'
GENERAL += 'backends = ["cpu", "cuda", "rocm", "xpu", "metal"]\n'
PIN = f'path = "a.tar", sha256 = "{"0" * 64}"'
KERNELS = {
    "no pin": {"build.toml": GENERAL + "[torch]\n"},
    "lock": {"build.toml": GENERAL + "[torch]\n", "flake.lock": lock_at(1_782_921_862)},
    "early lock": {"build.toml": GENERAL + "[torch]\n", "flake.lock": lock_at(1000)},
    "bounds, with BOM and CRLF": {
        "build.toml": "\ufeff" + (GENERAL + 'cuda.maxver = "13.0"\n[torch]\nminver = "2.14"\n').replace("\n", "\r\n"),
        "kernel-builder.toml": 'snapshot = "2026-09-02"',
    },
    "matrix": {
        "build.toml": GENERAL + "[torch]\n",
        "kernel-builder.toml": '[matrix]\ntorch = ["2.9", "2.16"]\nexclude = ["*-cu12[!6]-*", "*216-*-cp?-aarch*"]',
    },
    "SDKs and systems": {
        "build.toml": GENERAL + "[torch]\n",
        "kernel-builder.toml": 'snapshot = "2026-09-02"\nmatrix.systems.cpu = ["x86_64-linux"]\n'
        f'sdk."rocm-7.2" = {{ {PIN}, torch."2.13" = {{ {PIN} }}, torch."2.16" = {{ {PIN} }} }}',
    },
    "a whole number, a bare date and a table over several lines": {
        "build.toml": GENERAL + 'cuda.minver = "13"\n[torch]\n',
        "kernel-builder.toml": 'snapshot = 2026-09-02\nmatrix = {\n  torch = ["2.13"],\n}\n',
    },
    "one system": {"build.toml": GENERAL + "[torch]\n", "kernel-builder.toml": 'matrix.systems = ["aarch64-linux"]'},
    "stable ABI": {"build.toml": GENERAL + '[torch]\nstable-abi = { cuda = "2.16", cpu = "2.10" }\n'},
    "noarch": {"build.toml": GENERAL + "[torch-noarch]\n", "kernel-builder.toml": 'matrix.exclude = ["*xpu"]'},
    "tvm-ffi": {"build.toml": GENERAL + "[tvm-ffi]\nsrc = []\n"},
    "universal": {"build.toml": '[general]\nname = "kk"\nuniversal = true\n'},
    "edition 1": {
        "build.toml": '[general]\nname = "kk"\n[torch]\n'
        '[kernel.k]\nlanguage = "cuda-hipify"\ndepends = []\nsrc = ["k.cu"]\n',
        "k.cu": "",
    },
}


@pytest.mark.parametrize("case", KERNELS)
def test_the_flake_names_the_variants_that_the_binary_does(empty_nix, tmp_path, case):
    kernel = write_tree(tmp_path / "kernel", {"torch-ext/kk/__init__.py": "", **KERNELS[case]})
    for system, names in empty_nix.listing(kernel).items():
        for key, flags in [("variants", []), ("archVariants", ["--arch"])]:
            assert sorted(names[key]) == sorted(
                kernel_builder("list-variants", kernel, "--system", system, *flags).stdout.split()
            )
