"""Known compiler failures, and the hint that each earns. The sources are as small as the failure allows."""

import pytest
from harness import CUDA, build, tiny_kernel, write_tree


@pytest.mark.parametrize(
    "listed, unlisted, told",
    [
        ({}, {"inner/answer.h": ""}, 'add "inner/answer.h" to `src`'),
        ({"inner/answer.h": ""}, {}, "add its folder to `include`"),
        ({"Answer.h": ""}, {}, "letter case matters: the file is Answer.h"),
        ({}, {}, "pin its library under [headers]"),
    ],
)
def test_a_header_that_is_not_found(tmp_path, listed, unlisted, told):
    kernel = write_tree(tiny_kernel(tmp_path, {"a.cpp": '#include "answer.h"\n', **listed}), unlisted)
    shown = build(kernel, status=1).stderr
    assert told in shown and "a.cpp:1:" in shown


@pytest.mark.parametrize(
    "source, told",
    [
        ("#include <cutlass/cutlass.h>\n", "to the section's `depends`"),
        ("#include <cufft.h>\n", "this variant has no CUDA"),
        ("#include <Python.h>\nauto *type(PyObject *it) { return Py_TYPE(it)->tp_name; }\n", "limited API"),
        ("#include <cuda_runtime.h>\n", "this variant has no CUDA"),
        ("#define JOIN(a, b) a##b\nint JOIN(TORCH_EXTENSION, _NAME);\n", "name it in a comment"),
        ("int a = undeclared;\n", None),
    ],
)
def test_what_a_kernel_cannot_use(tmp_path, source, told):
    shown = build(tiny_kernel(tmp_path, {"a.cpp": source}), "--full-headers", status=1).stderr
    hints = [line for line in shown.splitlines() if "hint:" in line and "log" not in line]
    assert [told in hint for hint in hints] == ([True] if told else []), shown


def test_a_full_abi_header_in_a_stable_abi_kernel(tmp_path):
    manifest = tiny_kernel(tmp_path, {"a.cpp": "#include <c10/core/DeviceType.h>\n"}) / "build.toml"
    manifest.write_text(manifest.read_text().replace("[torch]", '[torch]\nstable-abi = "2.10"'))
    assert "may include only torch/csrc/stable/" in build(tmp_path, "--full-headers", status=1).stderr


@pytest.mark.parametrize(
    "statement",
    ["*out = __reduce_add_sync(~0u, *out);", 'asm volatile("cp.async.commit_group;");'],
    ids=["intrinsic", "instruction"],
)
def test_an_architecture_that_is_too_old(tmp_path, statement):
    source = {"a.cu": f"__global__ void run(unsigned *out) {{ {statement} }}\n"}
    kernel = tiny_kernel(tmp_path, source, 'cuda-capabilities = ["7.5"]', backend="cuda")
    shown = build(kernel, "--full-headers", variant=CUDA, status=1).stderr
    assert "from 7.5 on" in shown and "`cuda-capabilities`" in shown
