"""The pin, the variants and their plans: everything that needs no compiler."""

import json

import pytest
from harness import CPU, CUDA, example, kernel_builder, listed, plan, tiny_kernel, write_tree


def lock(last_modified):
    builder = {"locked": {"type": "github", "repo": "kernels", "rev": "a" * 40, "lastModified": last_modified}}
    return json.dumps(
        {"version": 7, "root": "root", "nodes": {"root": {"inputs": {"kernel-builder": "b"}}, "b": builder}}
    )


@pytest.fixture
def unpinned(tmp_path):
    kernel = tiny_kernel(tmp_path)
    (kernel / "kernel-builder.toml").unlink()
    return kernel


@pytest.mark.parametrize(
    ("date", "releases"),
    [(1783417137, [211, 212, 213]), (1785313231, [211, 212, 213]), (1785313232, [212, 213]), (1769180267, [29, 210])],
)
def test_the_locks_date_picks_the_matrix(unpinned, date, releases):
    write_tree(unpinned, {"flake.lock": b"\xef\xbb\xbf" + lock(date).encode() + b"\r\n"})
    assert listed(unpinned) == [f"torch{release}-cxx11-cpu-x86_64-linux" for release in releases]


def test_no_pin_or_a_far_later_one_takes_the_newest_with_a_notice(unpinned):
    bare = kernel_builder("list-variants", unpinned)
    write_tree(unpinned, {"flake.lock": lock(4_000_000_000)})
    late = kernel_builder("list-variants", unpinned)
    assert bare.stdout == late.stdout != ""
    assert "the kernel has no pin" in bare.stderr and "upgrade kernel-builder" in late.stderr


def test_a_recorded_snapshot_wins_over_the_lock(unpinned):
    write_tree(unpinned, {"flake.lock": lock(1783417137), "kernel-builder.toml": 'snapshot = "2026-09-02"\n'})
    outcome = kernel_builder("list-variants", unpinned, "--json")
    assert outcome.json["snapshot"] == "2026-09-02" and "flake.lock picks snapshot 2026-07-03" in outcome.stderr


def test_an_unknown_snapshot_says_to_upgrade(unpinned):
    write_tree(unpinned, {"kernel-builder.toml": '# Pinned.\nsnapshot = "2099-01-01"\n'})
    shown = kernel_builder("plan", unpinned, status=1).stderr
    assert "kernel-builder.toml:2" in shown and "upgrade kernel-builder" in shown
    write_tree(unpinned, {"kernel-builder.toml": 'snapshot = "02.09.2026"\n'})
    shown = kernel_builder("plan", unpinned, status=1).stderr
    assert "write its date like" in shown and "upgrade" not in shown


def test_bounds_and_settings_leave_variants_out_and_say_why(tmp_path):
    kernel = tiny_kernel(tmp_path, backend="cuda", general='cuda.minver = "12.8"')
    write_tree(
        kernel,
        {"kernel-builder.toml": 'snapshot = "2026-09-02"\n[matrix]\ntorch = ["2.11", "2.13"]\nexclude = ["*cu132*"]\n'},
    )
    outcome = kernel_builder("list-variants", kernel)
    assert outcome.stdout.split() == ["torch211-cxx11-cu128-x86_64-linux", "torch211-cxx11-cu130-x86_64-linux", CUDA]
    assert (
        "CUDA 12.6 is below `general.cuda.minver` (12.8)" in outcome.stderr and "excludes `*cu132*`" in outcome.stderr
    )


def test_an_exact_name_may_leave_the_pin_and_a_glob_may_not(tmp_path):
    kernel = tiny_kernel(tmp_path)
    outcome = kernel_builder("list-variants", kernel, "--variant", "torch27-cxx11-cpu-x86_64-linux")
    assert outcome.stdout == "torch27-cxx11-cpu-x86_64-linux\n" and "outside the kernel's pin" in outcome.stderr
    assert CPU in kernel_builder("list-variants", kernel, "--variant", "torch27*", status=1).stderr
    assert (
        f"did you mean {CPU}"
        in kernel_builder("plan", kernel, "--variant", CPU.replace("x86_", "x86-"), status=1).stderr
    )


def test_a_stable_abi_kernel_is_built_once_with_the_newest_torch(tmp_path):
    kernel = example("stable-scale", tmp_path / "kernel")
    name = "torch-stable-abi210-cpu-x86_64-linux"
    assert listed(kernel) == [name]
    assert listed(kernel, "--arch") == [CPU, "torch214-cxx11-cpu-x86_64-linux"]
    planned = plan(kernel, name)
    assert planned["torch"] == "2.14" and "-DTORCH_TARGET_VERSION=0x20a000000000000" in planned["units"][0]["command"]
    older = kernel_builder("plan", kernel, "--variant", "torch29-cxx11-cpu-x86_64-linux", status=1)
    assert "older than the stable ABI 2.10" in older.stderr


def test_any_host_lists_any_system(tmp_path):
    assert listed(tiny_kernel(tmp_path), "--system", "aarch64-darwin") == [
        "torch213-cpu-aarch64-darwin",
        "torch214-cpu-aarch64-darwin",
    ]


def test_a_file_in_two_sections_is_compiled_once_with_the_flags_and_architectures_of_both(tmp_path):
    second = '[kernel.other]\nbackend = "cuda"\ndepends = []\nsrc = ["a.cu"]\n'
    second += 'cuda-capabilities = ["10.3a"]\ncuda-flags = ["-DB"]'
    kernel = tiny_kernel(
        tmp_path, {"a.cu": ""}, f'cuda-capabilities = ["9.0a"]\ncuda-flags = ["-DA"]\n{second}', "cuda"
    )
    planned = plan(kernel, CUDA)
    (command,) = [unit["command"] for unit in planned["units"] if unit["source"] == "a.cu"]
    codes = ["-gencode=arch=compute_90a,code=sm_90a", "-gencode=arch=compute_103a,code=sm_103a"]
    assert command[-10:-8] == codes and command[-6:-4] == ["-DA", "-DB"]
    assert planned["archs"] == ["10.3a", "9.0a"]


def test_no_architecture_is_dropped_silently(tmp_path):
    kernel = tiny_kernel(tmp_path, {"a.cu": ""}, 'cuda-capabilities = ["7.0", "10.0", "11.8"]', "cuda")
    shown = kernel_builder("plan", kernel, "--variant", CUDA).stderr
    assert "not built for 7.0" in shown and "not built for 11.8" in shown
    none = tiny_kernel(tmp_path / "none", {"a.cu": ""}, 'cuda-capabilities = ["10.0"]', "cuda")
    assert "cuda-minver" in kernel_builder("plan", none, "--variant", CUDA.replace("130", "126"), status=1).stderr


@pytest.mark.parametrize(
    "entries, cuda, built, warning",
    [
        # Only the plain entry serves a 12.1, and only PTX the GPUs to come.
        ("12.0 12.0a", "128", "12.0 12.0a", None),
        ("9.0+PTX 9.0a", "126", "9.0+PTX 9.0a", None),
        # Those GPUs cannot run this variant's torch, and another variant has their code.
        ("9.0 10.0", "126", "9.0", None),
        ("7.0 9.0", "130", "9.0", None),
        ("10.0 10.3", "128", "10.0", None),
        ("9.0 12.0f", "128", "9.0", "with CUDA 12.8, [kernel.main] is not built for 12.0f, and fails"),
        ("8.5 9.0", "130", "9.0", "[kernel.main] is not built for 8.5 in any variant"),
    ],
)
def test_a_capability_is_built_or_warned_of_if_a_gpu_needs_it(tmp_path, entries, cuda, built, warning):
    kernel = tiny_kernel(tmp_path, {"a.cu": ""}, f"cuda-capabilities = {json.dumps(entries.split())}", "cuda")
    variant = CUDA.replace("213", "211").replace("130", cuda)
    assert plan(kernel, variant)["archs"] == built.split()
    shown = kernel_builder("plan", kernel, "--variant", variant).stderr
    assert f"warning: {warning}" in shown if warning else "warning" not in shown


def test_a_trial_has_code_for_the_gpus_that_it_is_for(tmp_path):
    kernel = tiny_kernel(tmp_path, {"a.cu": ""}, 'cuda-capabilities = ["8.0", "10.0f"]', "cuda")
    assert plan(kernel, CUDA, "--archs", "10.3")["archs"] == ["10.0f"]
    chosen = ["plan", kernel, "--variant", CUDA, "--archs"]
    assert "no section of the kernel has code for 9.0\n" in kernel_builder(*chosen, "9.0", status=1).stderr
    assert "warning: no section of the kernel has code for 9.0\n" in kernel_builder(*chosen, "8.6;9.0").stderr


def test_the_default_architectures_follow_the_snapshot(tmp_path):
    kernel = tiny_kernel(tmp_path, {"a.cu": ""}, backend="cuda")
    assert plan(kernel, CUDA)["archs"] == ["10.0", "11.0", "12.0", "12.1+PTX", "7.5", "8.0", "8.6", "8.7", "8.9", "9.0"]
    write_tree(kernel, {"kernel-builder.toml": 'snapshot = "2026-05-20"\n'})
    assert plan(kernel, CUDA)["archs"][:3] == ["10.0", "11.0", "12.0+PTX"]


def test_the_ops_name_follows_the_inputs_and_not_the_folder(tmp_path):
    first, second = example("relu", tmp_path / "first"), example("relu", tmp_path / "second")
    name = plan(first, CPU)["id"]
    write_tree(second, {"cuda/relu.cu": "// Another backend's file.\n", "README.md": ""})
    assert plan(second, CPU)["id"] == name
    others = []
    for path in ["cpu/relu.cpp", "torch-ext/relu.h", "torch-ext/relu/__init__.py"]:
        write_tree(second, {path: "\n\n"})
        others.append(plan(second, CPU))
    assert len({name, *(other["id"] for other in others)}) == 4


def test_the_ops_name_follows_which_sections_share_their_symbols(tmp_path):
    sections = "".join(f'[kernel.{it}]\nbackend = "cpu"\ndepends = []\nsrc = ["{it}.cpp"]\n' for it in "bcd")
    write_tree(tiny_kernel(tmp_path, {"a.cpp": ""}, sections), dict.fromkeys(["b.cpp", "c.cpp", "d.cpp"], ""))

    def name(*separate):
        write_tree(tmp_path, {"kernel-builder.toml": f'snapshot = "2026-09-02"\nlink.separate = {list(separate)}\n'})
        return plan(tmp_path, CPU)["id"]

    assert name("b", "c", "d") == name(["b"], "d", ["c"])
    assert name(["b", "c"], "d") == name("d", ["c", "b"])
    assert len({name("b", "c", "d"), name(["b", "c"], "d"), name("b", ["c", "d"]), name(["b", "c", "d"])}) == 4


@pytest.mark.parametrize(
    "bounds, twelve",
    [("", "cu126"), ('[general.cuda]\nminver = "12.7"', "cu128"), ('[general.cuda]\nminver = "13"', "")],
)
def test_a_stable_abi_kernel_gets_every_cuda_major_that_its_torches_have(tmp_path, bounds, twelve):
    manifest = tiny_kernel(tmp_path, {"a.cu": ""}, backend="cuda", general=bounds) / "build.toml"
    manifest.write_text(manifest.read_text().replace("[torch]", '[torch]\nstable-abi = "2.10"'))
    (tmp_path / "kernel-builder.toml").write_text('snapshot = "2026-12-30"\n')
    toolkits = [name.split("-")[3] for name in kernel_builder("list-variants", tmp_path).stdout.split()]
    assert sorted(toolkits) == [*twelve.split(), "cu130", "cu132", "cu134"]
