"""What a kernel's library is linked with, in which order, and whose definitions it uses."""

import json
import re

import pytest
from harness import CPU, CUDA, build, evaluate, kernel_builder, library, run, tiny_kernel, write_tree

CALLS = {
    "libcuda.so.1": ("cuda.h", "cuInit(0)"),
    "libnvrtc.so.13": ("nvrtc.h", "nvrtcVersion(nullptr, nullptr)"),
    "libcusolver.so.12": ("cusolverDn.h", "cusolverDnCreate(nullptr)"),
    "libcublas.so.13": ("cublas_v2.h", "cublasCreate(nullptr)"),
}


def answer(kernel, function="answer"):
    return evaluate(f"kernel.library.{function}()", kernel / "build" / CPU)


def section(name, source, *flags):
    keys = f'backend = "cpu"\ndepends = []\nsrc = ["{source}", "shared.h"]\ncxx-flags = {json.dumps(flags)}'
    return f"\n[kernel.{name}]\n{keys}\n"


def test_a_kernel_needs_the_toolkit_libraries_that_it_calls_and_no_others(tmp_path):
    def needed(*libraries):
        includes = "".join(f"#include <{CALLS[name][0]}>\n" for name in libraries)
        calls = "".join(f"{CALLS[name][1]};" for name in libraries)
        files = {"a.cpp": f"{includes}void call() {{ {calls} }}\n"}
        kernel = tiny_kernel(tmp_path, files, 'cxx-flags = ["-lcuda", "-lcurand"]', "cuda")
        build(kernel, variant=CUDA)
        listed = re.findall(r"NEEDED.*\[(lib(?:cu|nv).*)\]", run("readelf", "-d", library(kernel, CUDA)).stdout)
        return set(listed) - {"libcudart.so.13"}

    assert needed() == set()
    assert needed("libcuda.so.1") == {"libcuda.so.1"}
    assert needed(*CALLS) == set(CALLS)


def test_no_function_is_trusted_for_its_prefix(tmp_path):
    # The last two exist, but in a later CUDA and a later torch.
    absent = ["cuFrobnicate", "cudaFrobnicate", "cublasFrobnicate", "cudnnFrobnicate", "ncclFrobnicate"]
    absent += ["omp_get_frobs", "nvrtcGetTileIR", "cudnnFFTCausalConv1dBackward"]
    present = ["cudnnCreate", "ncclAllReduce", "omp_get_max_threads"]
    names = absent + present
    source = "".join(f'extern "C" void {name}();\nvoid use_{name}() {{ {name}(); }}\n' for name in names)
    shown = build(tiny_kernel(tmp_path, {"a.cpp": source}, backend="cuda"), variant=CUDA, status=1).stderr
    assert [name for name in names if name in shown] == absent


def test_openmp_beyond_what_torch_brings_is_refused(tmp_path):
    source = """
        #include <omp.h>
        extern "C" int answer() {
          int sum = 0;
        #pragma omp parallel for reduction(+ : sum) schedule(runtime)
          for (int i = 0; i < 10; ++i) sum += i;
          return FUNCTION() < 0 ? 0 : sum;
        }
        """

    def calling(function):
        return tiny_kernel(
            tmp_path, {"a.cpp": source.replace("FUNCTION", function)}, 'cxx-flags = ["-fopenmp", "-lgomp"]'
        )

    assert "omp_get_max_teams" in build(calling("omp_get_max_teams"), status=1).stderr
    build(calling("omp_get_max_threads"))
    assert answer(tmp_path) == "45"


def test_cusolver_is_found_under_a_torch_that_loads_it_late(tmp_path):
    source = '#include <cusolverDn.h>\nextern "C" int answer() { return cusolverDnCreate(nullptr); }\n'
    kernel = tiny_kernel(tmp_path / "kernel", {"a.cpp": source}, backend="cuda")
    build(kernel, variant=CUDA)
    # As in torch 2.9: only the library for linear algebra, which nothing has loaded yet, knows where cuSOLVER is.
    loaded = ["libtorch_cpu.so", "libc10.so", "libtorch_cuda.so", "libc10_cuda.so", "libcudart.so.13"]
    script = f"import ctypes, unittest.mock\nops = unittest.mock.Mock()\nfor name in {loaded}:\n"
    site = write_tree(
        tmp_path / "site",
        {
            "torch/__init__.py": script + "    ctypes.CDLL(f'{__path__[0]}/lib/{name}')\n",
            "torch/lib/empty.c": "",
            "nvidia/solver.c": "int cusolverDnCreate() { return 42; }",
        },
    )
    solver = site / "nvidia/libcusolver.so.12"
    run("cc", "-shared", "-fPIC", site / "nvidia/solver.c", f"-Wl,-soname,{solver.name}", "-o", solver)
    for name in [*loaded, "libtorch_cuda_linalg.so"]:
        more = [] if name in loaded else ["-Wl,--no-as-needed", solver, f"-Wl,-rpath,{solver.parent}"]
        run("cc", "-shared", "empty.c", f"-Wl,-soname,{name}", *more, "-o", name, cwd=site / "torch/lib")
    (site / "tiny").symlink_to(kernel / "build" / CUDA)
    assert run("python3", "-Bc", "import tiny; print(tiny.library.answer())", cwd=site).stdout == "42\n"


def test_a_kernels_names_are_its_own(tmp_path, engine):
    # The C library has a function `step`, and `Py_GetVersion` is the interpreter's.
    files = {
        "a.cpp": 'int step = 20;\nextern "C" int Py_GetVersion() { return 22; }\n',
        "b.cpp": 'extern int step;\nextern "C" int Py_GetVersion();\n'
        'extern "C" int answer() { return step + Py_GetVersion(); }\n',
    }
    build(tiny_kernel(tmp_path, files), env=engine)
    assert answer(tmp_path) == "42"


def test_statics_are_initialised_in_the_order_of_src(tmp_path, engine):
    files = {f"{name}.cpp": f"extern int seen;\nstatic int mine = seen = seen * 10 + {name};\n" for name in (3, 1, 2)}
    files["answer.cpp"] = 'int seen;\nextern "C" int answer() { return seen; }\n'
    # A source that another section lists too has a recipe of its own, and keeps its place.
    other = '[kernel.other]\nbackend = "cpu"\ndepends = []\nsrc = ["1.cpp"]\ncxx-flags = ["-DOTHER"]'
    build(tiny_kernel(tmp_path, files, other), env=engine)
    assert answer(tmp_path) == "312"


def test_no_instruction_set_runs_anothers_inline_function(tmp_path, engine):
    """Each copy says which set it was compiled for, and has no instruction that this machine could lack."""
    shared = """
        constexpr int compiled_for = 0
        #ifdef __AVX2__
            + 1
        #endif
        #ifdef __AVX512F__
            + 10
        #endif
        #ifdef __SHA__
            + 100
        #endif
            ;
        __attribute__((noipa)) inline int everyones() { return compiled_for; }
        struct Made {
          __attribute__((noipa)) Made() : by(compiled_for) {}
          virtual int said() { return compiled_for; }
          int by;
        };
        __attribute__((noipa)) inline int ask(Made &made) { return made.said(); }
        __attribute__((noipa)) inline int count() { static int calls; return ++calls; }
        """
    user = """
        #include "shared.h"
        extern "C" int NAME(int what) {
          Made made;
          return what == 0 ? everyones() : what == 1 ? made.by : what == 2 ? ask(made) : count();
        }
        """
    sets = {"a_avx512": ["-march=x86-64-v4"], "b_avx2": ["-mavx2", "-mfma", "-mf16c"], "c_sha": ["-msha"]}
    files = {"plain.cpp": '#include "shared.h"\nint plain() { return everyones(); }\n', "shared.h": shared}
    tiny_kernel(tmp_path, files, "".join(section(name, f"{name}.cpp", *flags) for name, flags in sets.items()))
    write_tree(tmp_path, {f"{name}.cpp": user.replace("NAME", name) for name in sets})
    build(tmp_path, env=engine)
    asked = f"[[getattr(kernel.library, name)(what) for what in range(4)] for name in {list(sets)}]"
    assert json.loads(evaluate(asked, tmp_path / "build" / CPU)) == [[0, 11, 11, 1], [0, 1, 1, 2], [0, 100, 100, 3]]


def test_wide_atomics_need_no_flag(tmp_path):
    source = """
        #include <atomic>
        struct Pair { long first, second; };
        std::atomic<Pair> last;
        extern "C" int answer() { last.store({40, 2}); return last.load().first + last.load().second; }
        """
    for flags in ([], ["-latomic"]):
        build(tiny_kernel(tmp_path, {"a.cpp": source}, f"cxx-flags = {json.dumps(flags)}"))
        assert answer(tmp_path) == "42"


def test_a_library_that_cannot_be_had_is_refused_by_name(tmp_path):
    shown = build(tiny_kernel(tmp_path, section='cxx-flags = ["-l", "blas"]'), status=1)
    assert "`-lblas` names a library that this variant cannot have" in shown.stderr
    assert shown.json["variants"][0]["compiled"] == 0


@pytest.mark.parametrize(
    ("second", "reason", "cure"),
    [
        ("char filler[2300000000];", "relocation truncated to fit", "span more than 2 GB"),
        ('extern "C" int answer() { return 1; }', "multiple definition of `answer'", "one source only"),
    ],
)
def test_a_failed_link_gives_the_linkers_reason(tmp_path, second, reason, cure):
    files = {"first.cpp": second, "answer.cpp": 'static int last;\nextern "C" int answer() { return ++last; }\n'}
    shown = build(tiny_kernel(tmp_path, files), status=1).stderr
    assert reason in shown and cure in shown


@pytest.mark.parametrize(
    ("source", "flag", "finding"),
    [
        ('[[gnu::tls_model("initial-exec")]] thread_local int a[9999]; int *f() { return a; }', "-O2", "static TLS"),
        ("", "-Wl,-z,nodlopen", "not for dlopen"),
        ("", "-Wl,-z,execstack", "executable stack"),
        ("int f(); void *p = &p;", "-Wl,-z,pack-relative-relocs", "packed relocations"),
        ("", "-Wl,-z,x86-64-v4", "needing a newer x86-64"),
        ("", "-Wl,-z,max-page-size=1024,-z,common-page-size=1024", "smaller pages"),
        ('asm(".text\\n1: .quad 1b");', "-O2", "change its own code"),
    ],
)  # fmt: skip
def test_what_dlopen_would_refuse_fails_the_audit(tmp_path, source, flag, finding):
    kernel = tiny_kernel(tmp_path, {"a.cpp": source + "\n"}, f'cxx-flags = ["{flag}"]')
    assert finding in build(kernel, status=1).stderr
    assert not (kernel / "build" / CPU).exists()


def test_a_library_that_is_cut_short_fails_the_audit(tmp_path):
    build(tiny_kernel(tmp_path))
    whole = bytearray(library(tmp_path).read_bytes())
    # The first segment's size in the file.
    whole[64 + 32 : 64 + 40] = (len(whole) + 1).to_bytes(8, "little")
    library(tmp_path).write_bytes(whole)
    assert "cut short" in kernel_builder("check-abi", tmp_path, status=1).stderr


def test_an_op_namespace_that_is_fixed_in_cxx_is_refused_at_its_line(tmp_path):
    source = """
        #include <torch/library.h>
        #include "torch-ext/registration.h"
        TORCH_LIBRARY(my_ops, ops) { ops.def("f(int a) -> int"); }
        TORCH_LIBRARY_IMPL(other_ops, CompositeExplicitAutograd, ops) {}
        TORCH_LIBRARY_IMPL(aten, PrivateUse1, ops) {}
        TORCH_LIBRARY_IMPL(c10d, PrivateUse1, ops) {}
        TORCH_LIBRARY_EXPAND(CONCAT(TORCH_EXTENSION_NAME, _more), ops) {}
        #if 0
        TORCH_LIBRARY(never, ops) {}
        #endif
        """
    shown = build(tiny_kernel(tmp_path, {"ops.cpp": source}), status=1).stderr
    assert sorted(re.findall(r"fixed op namespace `(\w+)`", shown)) == ["my_ops", "other_ops"]
    assert "ops.cpp:3:15" in shown
    assert sorted(re.findall(r"warning: .* in `(\w+)`", shown)) == ["aten", "c10d"]


def test_exceptions_and_types_cross_between_a_kernel_and_torch(tmp_path):
    source = """
        #include <torch/library.h>
        #include "torch-ext/registration.h"
        int64_t fail(int64_t how) {
          TORCH_CHECK_INDEX(how != 0, "thrown here");
          try {
            c10::Device("nonsense");
          } catch (const std::exception &error) {
            return dynamic_cast<const c10::Error *>(&error) ? 42 : 0;
          }
          return 0;
        }
        TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) { ops.def("fail", &fail); }
        """
    build(tiny_kernel(tmp_path, {"ops.cpp": source}))
    folder = tmp_path / "build" / CPU
    caught = "__import__('pytest').raises(IndexError, kernel._ops.ops.fail, 0).value"
    assert evaluate(f"kernel._ops.ops.fail(1), {caught}", folder) == "42 thrown here"
