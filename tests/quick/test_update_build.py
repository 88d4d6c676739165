"""`update-build`, and whether the newest loader reads what it writes."""

import sys
import textwrap

import pytest
from harness import ROOT, example, kernel_builder, run, write_tree

FIRST = """\
    # The first edition.
    [general]
    name = "my_op"  # as it was

    [torch]
    src = ["torch-ext/binding.cpp"]

    # For two makers' GPUs.
    [kernel.op]
    cuda-capabilities = [
      "8.0",  # A100
    ]
    language = "cuda-hipify"
    rocm-archs = ["gfx90a"]
    src = ["op.cu"]
    depends = ["torch"]
    """
FIRST_UPDATED = """\
    # The first edition.
    [general]
    name = "my-op"  # as it was
    version = 1
    edition = 6
    license = "MIT"
    backends = ["cuda", "rocm"]

    [torch]
    src = ["torch-ext/binding.cpp"]

    # For two makers' GPUs.
    [kernel.op]
    cuda-capabilities = [
      "8.0",  # A100
    ]
    language = "cpp-cuda"
    src = ["op.cu"]
    depends = ["torch"]

    [kernel.op_rocm]
    language = "cpp-rocm"
    rocm-archs = ["gfx90a"]
    src = ["op.cu"]
    depends = ["torch"]
    """
SECOND = """\
    [general]
    name = "op"
    universal = true  # only Python
    cuda-minver = "13"
    python-depends = ["einops", "nvidia-cutlass-dsl"]

    [torch]
    pyext = ["py", "json"]
    minver = "2.9"
    """
SECOND_UPDATED = """\
    [general]
    name = "op"
    version = 1
    edition = 6
    license = "MIT"
    backends = ["cpu", "cuda", "metal", "rocm", "xpu"]  # only Python
    python-depends = ["einops"]

    [general.cuda]
    minver = "13.0"
    python-depends = ["nvidia-cutlass-dsl"]

    [torch-noarch]
    pyext = ["py", "json"]

    # Left over from edition 2:
    # torch.minver = "2.9"
    """


def assert_the_loader_reads(*kernels):
    script = "import sys, kernels._rust as rust\nfor kernel in sys.argv[1:]: rust.Build.open(kernel)"
    assert run(sys.executable, "-c", script, *kernels).stderr == ""


def test_old_editions_keep_their_comments_order_and_line_endings(tmp_path):
    savings = [("utf-8", "\n"), ("utf-8-sig", "\r\n")]
    for name, old, new in [("first", FIRST, FIRST_UPDATED), ("second", SECOND, SECOND_UPDATED)]:
        for encoding, newline in savings:
            old_bytes, new_bytes = (textwrap.dedent(it).replace("\n", newline).encode(encoding) for it in (old, new))
            kernel = write_tree(tmp_path / encoding / name, {"build.toml": old_bytes})
            outcome = kernel_builder("update-build", kernel, "--license", "MIT")
            assert (kernel / "build.toml").read_bytes() == new_bytes
            assert ("had no effect" in outcome.stderr) == (name == "second")
            assert "Current" in kernel_builder("update-build", kernel).stderr
    assert_the_loader_reads(*tmp_path.glob("*/*"))


def test_the_plans_of_our_kernels_do_not_change(tmp_path):
    kernels = [example(path.parent.name, tmp_path / path.parent.name) for path in ROOT.glob("kernels/*/build.toml")]
    for kernel in kernels:
        before = kernel_builder("plan", kernel, "--json").json
        kernel_builder("update-build", kernel)
        assert "edition = 6" in (kernel / "build.toml").read_text()
        assert kernel_builder("plan", kernel, "--json").json == before
    assert_the_loader_reads(*kernels)


@pytest.mark.parametrize("text, told", [(FIRST, "--license"), (FIRST + "colour = 1\n", "build.toml:17")])
def test_a_file_that_cannot_be_migrated_is_left_alone(tmp_path, text, told):
    manifest = write_tree(tmp_path, {"build.toml": text}) / "build.toml"
    before = manifest.read_bytes()
    assert told in kernel_builder("update-build", tmp_path, status=1).stderr
    assert manifest.read_bytes() == before
