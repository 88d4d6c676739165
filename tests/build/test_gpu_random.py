"""Whatever the cache holds, each GPU function is what plain nvcc makes of its source."""

import os
import random
import re
import sys
from pathlib import Path

import pytest
from device_edits import LARGE, cuda_kernel
from harness import BINARY, CUDA, ROOT, kernel_builder, run

ARCHS = ["7.5", "8.0", "8.6", "8.7", "8.9", "9.0", "9.0a", "10.0", "11.0", "12.0"]
# A function whose parameters and result are plain numbers, or the toolkit's small floats.
TYPE = r"(?:unsigned int|int|float|double|__half2?|__nv_bfloat162?)"
DECLARATION = re.compile(rf"\b{TYPE} +(?:__CRTDECL +)?(\w+)\(((?:(?:const )?{TYPE} \w+(?:, )?)+)\)")
# Each header, with the functions of it that are taken. Those of the last two need no newer GPU than ARCHS has.
HEADERS = {
    "crt/device_functions.h": r"__v\w+",
    "crt/math_functions.h": r"[a-z]\w+f",
    "cuda_fp16.h": r"__h(add|sub|mul|fma|div)2?(_sat|_rn)?|h2?(exp|log|sin|sqrt|rcp)",
    "cuda_bf16.h": r"__h(add|sub|mul|div)2?(_rn)?",
}
# Units are small and of one kind: a single function that tests `__CUDA_ARCH__` would hide a wrong key from the rest.
UNITS = [("crt/device_functions.h", "crt/math_functions.h"), ("cuda_fp16.h", "cuda_bf16.h")]
CALLS_PER_HEADER = 2
# An edit adds or removes one of these. They compute nothing, and yet change the code.
HINTS = ["__builtin_unreachable();", "__builtin_assume(false);"]


@pytest.fixture(scope="module")
def declared():
    """By header, the toolkit's device functions with their parameters' types."""
    toolkit = kernel_builder("fetch", ROOT / "kernels/relu", "--variant", CUDA, "--json").json[CUDA]["cuda"]
    by_header = {}
    for header, wanted in HEADERS.items():
        found = DECLARATION.findall(next(Path(toolkit).glob(f"targets/*/include/{header}")).read_text())
        functions = {(name, tuple(re.findall(rf"({TYPE}) \w+", parameters))) for name, parameters in found}
        by_header[header] = sorted(function for function in functions if re.fullmatch(wanted, function[0]))
        assert len(by_header[header]) > 10, header
    return by_header


def random_unit(chance, declared, headers):
    """Its text, with a kernel for each call."""
    text = "".join(f"#include <{header}>\n" for header in headers if not header.startswith("crt/"))
    for header in headers:
        for name, types in chance.sample(declared[header], CALLS_PER_HEADER):
            call = f"{name}({', '.join(f'*({type} *)p[{place + 1}]' for place, type in enumerate(types))})"
            body = f"auto result = {call}; *(decltype(result) *)p[0] = result;"
            text += f"__global__ void k{len(text)}_{name.strip('_')}(void **p) {{ {body} }}\n"
    return text


def random_builds(seed, declared):
    """Each build's source and architectures, in order."""
    chance, sources = random.Random(seed), []
    for headers in UNITS:
        unit = random_unit(chance, declared, headers)
        sources += [
            f"{unit}__global__ void hinted(int *p) {{ if (*p < 0) {{ {hint} }} *p /= 4; }}\n"
            for hint in ("", chance.choice(HINTS))
        ]
    chance.shuffle(sources)
    # Lists that overlap find each other's work in the cache.
    archs = chance.sample(ARCHS, 3)
    return [(source, chance.sample(archs, chance.randint(1, 2))) for source in sources]


@pytest.mark.parametrize("seed", os.environ.get("GPU_TEST_SEEDS", "655").split())
def test_random_units_in_random_order_on_one_cache(tmp_path, own_cache, declared, seed):
    for number, (source, archs) in enumerate(random_builds(seed, declared)):
        # The host code differs each time, and moves every line. LARGE gives the PTX its second key.
        host = f"int host() {{ return {number}; }}\n" + "\n" * number
        arguments = [cuda_kernel(tmp_path, host + LARGE + source, archs), "--variant", CUDA, "--binary", BINARY]
        done = run(sys.executable, ROOT / "tools/compare_machine_code.py", *arguments, env=own_cache.variables)
        assert done.stdout == f"a.cu: {source.count('__global__') * len(archs)} functions, 0 differ\n"


def test_code_that_takes_addresses_is_the_same_with_torchs_headers_trimmed(tmp_path):
    """Machine code numbers the module's globals, among which are unused ones of the headers that torch includes."""
    source = """
        #include <c10/core/ScalarType.h>
        __device__ int calls;
        __global__ void checked(c10::Half *x) { CUDA_KERNEL_ASSERT(*x > 0); calls++; printf("%f", sinf(*x)); }
        """
    arguments = [cuda_kernel(tmp_path, source, ["9.0"]), "--variant", CUDA, "--binary", BINARY]
    assert run(sys.executable, ROOT / "tools/compare_machine_code.py", *arguments).stdout.endswith(" 0 differ\n")
