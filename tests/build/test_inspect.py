"""`inspect`, held to what ptxas and cuobjdump say."""

import re
from pathlib import Path

import pytest
from harness import CUDA, build, kernel_builder, run, tiny_kernel

SOURCE = """
    __global__ void __launch_bounds__(1024, 2) crowded(float *p, int n) {
      float a[COUNT];
      _Pragma("unroll") for (int i = 0; i < COUNT; i++) a[i] = p[i * n + threadIdx.x];
      __syncthreads();
      _Pragma("unroll") for (int i = 0; i < COUNT; i++) p[i * n + threadIdx.x] = a[COUNT - 1 - i] * a[i];
    }
    namespace ns {
    template <class T> __global__ void indexed(T *p, int n) {
      __shared__ T tile[64];
      T own[40];
      for (int i = 0; i < n; i++) own[i] = tile[i] = p[i];
      __syncthreads();
      *p = own[n / 2] + tile[n / 3];
    }
    template __global__ void indexed(float *, int);
    template __global__ void indexed(double *, int);
    }
"""
REPORT = (
    r"function '(\w+)' for 'sm_(\w+)'\n.*\n +(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) .*\n.*Used (\d+)"
)


def built(folder, count, archs, variant=CUDA):
    kernel = tiny_kernel(folder, {"k.cu": SOURCE}, f'cuda-flags = ["-Xptxas=-v", "-DCOUNT={count}"]', "cuda")
    return kernel, build(kernel, "--archs", archs, variant=variant).stderr


@pytest.mark.parametrize("variant, archs", [(CUDA, "8.0;9.0a;10.0f"), (CUDA.replace("cu130", "cu126"), "7.0;9.0")])
def test_the_figures_are_those_of_ptxas_and_cuobjdump(tmp_path, variant, archs):
    kernel, said = built(tmp_path, 96, archs, variant)
    found = kernel_builder("inspect", kernel, "--json").json
    functions = found["functions"]
    keys = ("stack", "spill_stores", "spill_loads", "registers")
    ours = {(it["symbol"], it["arch"].replace(".", ""), *(str(it[key]) for key in keys)) for it in functions}
    assert ours == set(re.findall(REPORT, said)) and len(ours) == 3 * len(archs.split(";"))
    assert {(it["name"], it["stack"] > 0, it["spill_stores"] > 0) for it in functions} == {
        ("crowded(float*, int)", True, True),
        ("void ns::indexed<float>(float*, int)", True, False),
        ("void ns::indexed<double>(double*, int)", True, False),
    }

    (library,) = (kernel / "build" / variant).glob("*.so")
    cuobjdump = Path(
        kernel_builder("fetch", kernel, "--variant", variant, "--json").json[variant]["cuda"], "bin/cuobjdump"
    )
    usage = re.findall(r"Function (\w+):\n(.*)", run(cuobjdump, "-res-usage", library).stdout)
    theirs = [
        (symbol, int(re.search(r"SHARED:(\d+)", line)[1]), sum(map(int, re.findall(r"CONSTANT\[\d+\]:(\d+)", line))))
        for symbol, line in usage
    ]
    assert sorted((it["symbol"], it["shared"], it["constant"]) for it in functions) == sorted(theirs)
    assert sum(part["bytes"] for part in found["parts"]) == found["size"] == library.stat().st_size


def test_the_code_is_printed_and_two_builds_are_compared(tmp_path):
    (before, _), (after, _) = built(tmp_path / "before", 96, "9.0"), built(tmp_path / "after", 4, "9.0+PTX")
    (crowded,) = kernel_builder("inspect", "crowded", "--json", cwd=after).json["functions"]
    sass = kernel_builder("inspect", after, "crowded", "--sass").stdout
    assert len(re.findall(r"/\*[0-9a-f]{4}\*/", sass)) * 16 == crowded["code"] and "indexed" not in sass
    ptx = kernel_builder("inspect", after, "indexed<float>", "--ptx").stdout
    assert ptx.count(".entry") == 1 and ptx.rstrip().endswith("}") and "ret;" in ptx
    assert "--archs 9.0+PTX" in kernel_builder("inspect", before, "--ptx", status=1).stderr
    assert "with `absent` in its name" in kernel_builder("inspect", before, "absent", status=1).stderr

    table = kernel_builder("inspect", before).stdout
    assert "GPU code for 9.0" in table and "ns::indexed, compiled 2 times" in table
    (change,) = kernel_builder("inspect", after, "--against", before, "--json").json["changes"]
    assert change["name"] == "crowded(float*, int)" and change["after"]["spill_stores"] == 0
    shown = kernel_builder("inspect", after, "--against", before).stdout
    assert f"spill stores {change['before']['spill_stores']} -> 0" in shown and "indexed" not in shown


def test_a_library_without_gpu_code_has_only_a_size(tmp_path):
    build(tiny_kernel(tmp_path))
    assert kernel_builder("inspect", tmp_path, "--offline").stdout.startswith("The library has")
