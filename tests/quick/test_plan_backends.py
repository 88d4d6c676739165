"""Plans for ROCm, XPU, aarch64 and tvm-ffi, and the settings that they take."""

import pytest
from backend_settings import NEW_ONEAPI, PIN, ROCM, XPU, with_settings
from harness import CPU, example, kernel_builder, plan, tiny_kernel, write_tree
from recorded import assert_as_recorded

ARM = "torch213-cxx11-cpu-aarch64-linux"

ROCM_SDK = f'sdk."rocm-7.2" = {{ {PIN}, torch."2.13" = {{ {PIN} }} }}\n'


def commands(planned):
    return {unit["source"]: unit["command"] for unit in planned["units"]}


@pytest.mark.parametrize(
    ("name", "kernel", "variant", "settings"),
    [
        ("rocm", "relu", ROCM, ROCM_SDK),
        ("xpu", "relu", XPU, ""),
        ("xpu-sdk", "relu", XPU.replace("20253", "20260"), NEW_ONEAPI),
        ("aarch64", "relu", ARM, ""),
        ("tvm-ffi-cpu", "tvm-square", "tvm-ffi01-cpu-x86_64-linux", ""),
        ("tvm-ffi-cuda", "tvm-square", "tvm-ffi01-cu130-x86_64-linux", ""),
    ],
)
def test_plans_are_as_recorded(tmp_path, name, kernel, variant, settings):
    assert_as_recorded(f"linux-{name}", plan(with_settings(example(kernel, tmp_path / "k"), settings), variant))


def test_rocm_archs_take_families(tmp_path):
    section = 'rocm-archs = ["gfx94X-dcgpu;gfx120X-all", "gfx110X-dgpu", "gfx90a:xnack+", "gfx940"]'
    kernel = with_settings(tiny_kernel(tmp_path, {"a.hip": ""}, section, backend="rocm"), ROCM_SDK)
    planned = plan(kernel, ROCM)
    assert planned["archs"] == ["gfx1100", "gfx1101", "gfx1102", "gfx1200", "gfx1201", "gfx90a", "gfx942"]
    assert "--offload-arch=gfx90a:xnack+" in commands(planned)["a.hip"] and "gfx940" in planned["notices"][0]
    assert plan(kernel, ROCM, "--archs", "gfx110X-all;gfx950-dcgpu")["archs"] == ["gfx1100", "gfx1101", "gfx1102"]
    assert "`gfx94X-igpu` is not" in kernel_builder("plan", kernel, "--archs", "gfx94X-igpu", status=2).stderr


def test_a_rocm_architecture_that_we_do_not_know_is_left_to_the_compiler(tmp_path):
    section = 'rocm-archs = ["gfx942", "gfx1310"]'
    kernel = with_settings(tiny_kernel(tmp_path, {"a.hip": ""}, section, backend="rocm"), ROCM_SDK)
    assert plan(kernel, ROCM)["archs"] == ["gfx1310", "gfx942"]
    shown = kernel_builder("plan", kernel, "--variant", ROCM, "--archs", "gfx942;gfx950").stderr
    assert "warning: no section of the kernel has code for gfx950\n" in shown


def test_a_stable_abi_variant_takes_the_torch_that_is_pinned(tmp_path):
    kernel = tiny_kernel(tmp_path, backend="rocm")
    manifest = (kernel / "build.toml").read_text().replace("[torch]", '[torch]\nstable-abi = "2.10"')
    with_settings(write_tree(kernel, {"build.toml": manifest}), ROCM_SDK.replace("2.13", "2.12"))
    assert plan(kernel, "torch-stable-abi210-rocm72-x86_64-linux")["torch"] == "2.12"


def test_settings_by_processor_and_system(tmp_path):
    wide = '\n[kernel.wide]\nbackend = "cpu"\ndepends = []\nsrc = ["wide.cpp"]'
    kernel = write_tree(tiny_kernel(tmp_path, section='cxx-flags = ["-mavx2"]' + wide), {"wide.cpp": ""})
    with_settings(kernel, '[arch.aarch64]\ncxx-flags = ["-DARM"]\nomit = ["wide"]\nkernel.main.cxx-flags = ["-DOWN"]')
    both = kernel_builder("plan", kernel, "--variant", CPU, "--variant", ARM, "--json").json["variants"]
    x86, arm = map(commands, both)
    assert "-mavx2" in x86["answer.cpp"] and "wide.cpp" in x86 and "-DARM" not in x86["answer.cpp"]
    assert arm["answer.cpp"][-6:-4] == ["-DARM", "-DOWN"] and "-mavx2" not in arm["answer.cpp"]
    assert "wide.cpp" not in arm and "-DARM" in arm["torch-ext/binding.cpp"]

    for systems, left in [('= ["x86_64-linux"]', 0), ('.cpu = ["x86_64-linux"]', 0), (".cuda = []", 2)]:
        listed = kernel_builder(
            "list-variants", with_settings(kernel, f"matrix.systems{systems}"), "--system", "aarch64-linux"
        )
        assert len(listed.stdout.split()) == left


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ('arch.aarch64.omit = ["mian"]', "build.toml has no [kernel.mian]"),
        ("arch.aarch64.kernel.other.cxx-flags = []", "it has main"),
        ("arch.arm64.omit = []", "aarch64"),
        ('matrix.systems = ["x86-64-linux"]', "x86_64-linux"),
        ('ptxas = { 12.6 = "12.8" }', 'in quotes, such as "12.6"'),
        ('ptxas = { "12.6" = "13.0" }', "name a later 12.x"),
        (f"sdk.rocm = {{ {PIN} }}", '[sdk."rocm-7.2"]'),
        (f'sdk."rocm-7.2" = {{ {PIN} }}', "torch's wheel for this ROCm"),
        ('ocloc.path = "a"', "sha256"),
    ],
)
def test_a_wrong_setting_gets_its_line_and_a_cure(tmp_path, settings, expected):
    said = kernel_builder("check-config", with_settings(tiny_kernel(tmp_path), settings), status=1).stderr
    assert "kernel-builder.toml:2" in said and expected in said, said
