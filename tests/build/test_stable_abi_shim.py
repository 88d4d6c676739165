"""`torch-stable-abi-shim`: our headers build on every engine, and each function computes what torch's does."""

import json

from harness import CUDA, build, counts, evaluate, tiny_kernel, write_tree

# C++, and the same in Python. `x` is 2 by 3 and float32, `n` is [2, 0, 1] and `mask` is [True, False, True].
SINCE_2_9 = {
    "s::fill_(s::empty_like(x), 2.5)": "torch.full_like(x, 2.5)",
    "s::clone(x)": "x",
    "s::zero_(x)": "x * 0",
    "s::copy_(x, n)": "x.copy_(n)",
    "s::transpose(x, 0, 1)": "x.T",
    "s::flatten(x)": "x.flatten()",
    "s::squeeze(s::unsqueeze(s::unsqueeze(x, 0), 2), 0)": "x[:, None]",
    "s::select(x, 1, 2)": "x[:, 2]",
    "s::narrow(x, 1, 1, 2)": "x[:, 1:]",
    's::pad(x, {1, 0}, "constant", 7)': "torch.nn.functional.pad(x, (1, 0), value=7)",
    "s::amax(x, 1, true)": "x.amax(1, True)",
    "s::amax(x, {0, 1})": "x.amax()",
    "s::matmul(x, s::transpose(x, 0, 1))": "x @ x.T",
    "s::fill_(s::new_empty(n, {2, 1}), 3)": "n.new_full((2, 1), 3)",
    "s::new_zeros(x, {4}, Dtype::Int)": "torch.zeros(4, dtype=torch.int32)",
}
SINCE_2_10 = {
    "s::fill_(s::empty({2}, Dtype::Double), 1)": "torch.ones(2).double()",
    "s::full({2}, 4)": "torch.full((2,), 4.0)",
    "s::full({2}, 4, Dtype::Int, std::nullopt, x.device(), false)": "torch.full((2,), 4).int()",
    's::from_file("bytes", false, 3, Dtype::Byte)': "torch.tensor([97, 98, 99]).byte()",
    "s::clone(s::from_blob(x.data_ptr(), {2}, {2}, x.device(), Dtype::Float, 1))": "x.flatten()[1:4:2]",
    "s::reshape(x, {3, 2})": "x.reshape(3, 2)",
    "s::view(x, {6, 1})": "x.view(6, 1)",
    "s::view(x, Dtype::Int)": "x.view(torch.int32)",
    "s::permute(x, {1, 0})": "x.T",
    "s::flip(x, {1})": "x.flip(1)",
    "s::view(s::contiguous(s::transpose(x, 0, 1)), {6})": "x.T.flatten()",
    "s::to(x, Dtype::Double)": "x.double()",
    "s::to(x, x.device())": "x",
    "s::is_pinned(x) ? n : x": "x",
    "s::index_select(x, 1, n)": "x[:, n]",
    "s::masked_select(x, mask)": "x.masked_select(mask)",
    "std::get<0>(s::sort(x, 1, true))": "x.sort(1, True).values",
    "std::get<1>(s::sort(x, std::optional(true), 0))": "x.sort(stable=True, dim=0).indices",
    "s::subtract(x, n, 2)": "x - 2 * n",
    "s::floor_divide(n, s::select(x, 0, 0))": "n // x[0]",
    "s::bitwise_and(n, mask)": "n & mask",
    "s::bitwise_or(n, mask)": "n | mask",
    "s::bitwise_left_shift(n, mask)": "n << mask",
    "s::bitwise_right_shift(n, mask)": "n >> mask",
    "s::sum(x)": "x.sum()",
    "s::sum(x, Ints({1}), true, Dtype::Double)": "x.sum(1, True).double()",
    "s::sum_out(out, x, Ints({0}))": "x.sum(0)",
    "s::mm_out(out, x, s::transpose(x, 0, 1))": "x @ x.T",
    "s::bmm_out(out, s::view(x, {1, 2, 3}), s::view(x, {1, 3, 2}))": "x[None] @ x.view(1, 3, 2)",
    "s::full({1}, s::get_num_threads())": "torch.tensor([float(torch.get_num_threads())])",
    "s::parallel_for(1, 6, 1, [&](int64_t a, int64_t b) { for (; a < b; ++a) ((float *)x.data_ptr())[a] = a; }), x": (
        "torch.tensor([[3.0, 1, 2], [3, 4, 5]])"
    ),
}
SINCE_2_11 = {
    "s::from_blob(x.data_ptr(), {1}, {1}, x.device(), Dtype::Float, [&](void *) { s::zero_(n); }), n": "n * 0",
}
SOURCE = """
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>
#include <torch_stable_abi_shim/csrc/stable/ops.h>

#include "../torch-ext/registration.h"

namespace s = torch_stable_abi_shim;
namespace values = torch::stable::detail;
using torch::stable::Tensor;
using Dtype = torch::headeronly::ScalarType;
using Ints = torch::headeronly::IntHeaderOnlyArrayRef;

void boxed(StableIValue *stack, uint64_t, uint64_t) {
  const auto tensor = [&](int place) { return values::to<Tensor>(stack[place]); };
  Tensor x = tensor(1), n = tensor(2), mask = tensor(3), out = s::new_empty(x, {0});
  switch (values::to<int64_t>(stack[0])) {
    @CASES@
    default: s::transpose(x, 0, 9);
  }
}

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) {
  ops.def("run(int which, Tensor x, Tensor n, Tensor mask) -> Tensor");
}
STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CPU, ops) { ops.impl("run", &boxed); }
"""
PACKAGE = """
import torch

from ._ops import ops

def inputs():
    n = torch.tensor([2, 0, 1])
    return {"x": torch.tensor([[3.0, 1, 2], [0, 5, 4]]), "n": n, "mask": n > 0}

def differing(expressions):
    wrong = []
    for which, expression in enumerate(expressions):
        found, expected = ops.run(which, *inputs().values()), eval(expression, {"torch": torch, **inputs()})
        if found.dtype != expected.dtype or not found.equal(expected):
            wrong.append(expression)
    return wrong

def failure():
    try:
        ops.run(-1, *inputs().values())
    except RuntimeError as error:
        return str(error)
"""


def with_shim(kernel, abi):
    manifest = (kernel / "build.toml").read_text().replace("depends = []", 'depends = ["torch-stable-abi-shim"]')
    return write_tree(kernel, {"build.toml": manifest.replace("[torch]", f'[torch]\nstable-abi = "{abi}"')})


def check(folder, abi, cases, env=None):
    lines = [f"case {which}: stack[0] = values::from(Tensor(({code}))); break;" for which, code in enumerate(cases)]
    kernel = with_shim(tiny_kernel(folder, {"cpu/ops.cpp": SOURCE.replace("@CASES@", "\n".join(lines))}), abi)
    write_tree(kernel, {"torch-ext/tiny/__init__.py": PACKAGE, "bytes": "abc"})
    (report,) = build(kernel, env=env).json["variants"]
    assert (report["status"], report["fell_back"]) == ("built", 0)
    said = evaluate(f"kernel.differing({json.dumps(list(cases.values()))}), kernel.failure()", kernel, cwd=kernel)
    # The reason comes from a function that is newer than the target, and is looked up at run time.
    assert said.startswith("[] Dimension out of range") and "aten::transpose API call failed" in said


def test_every_function_computes_what_torch_does(tmp_path, engine):
    check(tmp_path, "2.11", SINCE_2_9 | SINCE_2_10 | SINCE_2_11, env=engine)


def test_the_oldest_abi_has_its_functions(tmp_path):
    check(tmp_path, "2.9", SINCE_2_9)


def test_cuda_calls_are_checked(tmp_path):
    source = """
        #include <cuda_runtime.h>
        #include <torch_stable_abi_shim/csrc/stable/ops.h>
        __global__ void fill(int *x) { *x = 1; }
        extern "C" void launch(int *x) {
          fill<<<1, 1>>>(x);
          TORCH_STABLE_ABI_SHIM_CUDA_KERNEL_LAUNCH_CHECK();
        }
        """
    kernel = with_shim(tiny_kernel(tmp_path, {"fill.cu": source}, backend="cuda"), "2.10")
    assert counts(build(kernel, "--archs", "8.0", variant=CUDA))[0] == "built"
    (library,) = kernel.glob("build/*/*.so")
    assert b"torch_c10_cuda_check_msg" in library.read_bytes()
