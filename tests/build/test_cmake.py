"""The CMake project of a plan runs the plan's command lines, and nothing else."""

import json
import shlex

import pytest
from harness import CPU, CUDA, build, evaluate, kernel_builder, read_tree, run, tiny_kernel
from installed import tool

TEXTS = [
    "a;b",
    "two  words",
    "it's",
    "$HOME",
    "${CMAKE_SOURCE_DIR}",
    "$<CONFIG>",
    "$(make)",
    "#1",
    "[x]",
    "é\\\\n",
    "@A@",
]
# CMake gives the ops name to the compiler. With this, so does `build`, and the two make the same library.
NAMED = "int TORCH_EXTENSION_NAME;\n"
ODD_FLAGS = [f'-DTEXT{index}="{text}"' for index, text in enumerate(TEXTS)] + ["-O1", "-DTWICE", "-UTWICE", "-DTWICE"]
JOINED = ' "|" '.join(f"TEXT{index}" for index in range(len(TEXTS)))
PRINTER = f"""
    #include <string>
    #include "where.h"
    extern "C" const char *texts() {{
      static std::string joined = std::string(__FILE__ "|") + where() + {JOINED};
      return joined.c_str() + TWICE - 1;
    }}
    """
WHERE = 'inline const char *where() { return __FILE__ "|"; }\n'


def configured(kernel, variant, *flags):
    """The plan of `variant`, its project's build folder, and the folders that the plan's names stand for."""
    chosen = [kernel, "--variant", variant]
    mounts = kernel_builder("fetch", *chosen, "--json").json[variant]
    projects = kernel.parent / "projects"
    (plan,) = kernel_builder("plan", *chosen, *flags, "--cmake", projects, "--json").json["variants"]
    project = projects / variant
    noise = {"CXXFLAGS": "-DNOISE", "CUDAFLAGS": "-DNOISE", "LDFLAGS": "-s", "CMAKE_BUILD_TYPE": "Debug"}
    run(tool("cmake"), "-GNinja", f"-DCMAKE_MAKE_PROGRAM={tool('ninja')}", "-S.", "-Bbuild", cwd=project, env=noise)
    own = {"src": kernel, "generated": project / "generated", "overlay": project / "build/overlay"}
    return plan, project / "build", mounts | own


def assert_same_commands(plan, folder, mounts):
    def named(word):
        for name, path in sorted(mounts.items(), key=lambda mount: -len(str(mount[1]))):
            word = word.replace(str(path), name)
        return word

    entries = json.loads((folder / "compile_commands.json").read_text())
    found = {named(entry["file"]): entry["command"] for entry in entries}
    assert sorted(found) == sorted(f"src/{unit['source']}" for unit in plan["units"])
    for unit in plan["units"]:
        # The entries are written for Make or Ninja, which halve `$$`, and for a shell.
        line = found[f"src/{unit['source']}"].replace("\\$$", "\\$").replace("\\$", "$")
        words = [named(word) for word in shlex.split(line) if not word.endswith("@prefix-map.txt")]
        program, *options = [word for word in unit["command"][:-4] if not word.startswith("-ccbin=")]
        start = words.index(options[0])
        assert (words[0], words[start : start + len(options)]) == (program, options)
        harmless = {"-fPIC", "-Xcompiler=-fPIC", "-forward-unknown-to-host-compiler", "-x", "c++", "cu", "-c", "-o"}
        extra = set(words[1:start] + words[start + len(options) :]) - harmless - set(unit["command"])
        assert all(word.startswith("CMakeFiles/") for word in extra), extra


def test_cpu_gives_the_bytes_of_build(tmp_path):
    files = {"a b/print #1.cpp": PRINTER, "a b/where.h": WHERE, "z.cc": "#include <stdexcept>\nvoid f() { throw 1; }\n"}
    kernel = tiny_kernel(
        tmp_path / "my $kernel é", files | {"named.cpp": NAMED}, f"cxx-flags = {json.dumps(ODD_FLAGS)}"
    )
    plan, folder, mounts = configured(kernel, CPU)
    assert_same_commands(plan, folder, mounts)
    run(tool("cmake"), "--build", folder)
    build(kernel, "--full-headers")
    library = f"{plan['id']}.abi3.so"
    assert (folder / library).read_bytes() == (kernel / "build" / CPU / library).read_bytes()
    printed = evaluate("ctypes.cast(kernel.library.texts, ctypes.CFUNCTYPE(ctypes.c_char_p))().decode()", kernel)
    assert printed == "|".join(["src/a b/print #1.cpp", "src/a b/where.h", *TEXTS]).replace("\\\\", "\\")


def test_cuda_gives_the_device_code_of_build(tmp_path):
    files = {"k.cu": "__global__ void fill(int *x) { *x = VALUE; }\n", "host.cpp": "#include <cuda_runtime.h>\n"}
    section = 'cuda-flags = ["-DVALUE=40 + 2", "--use_fast_math", "-DTEXT=\\"a;b#\\""]\ncxx-flags = ["-O1"]'
    kernel = tiny_kernel(tmp_path / "my kernel", files | {"named.cpp": NAMED}, section, backend="cuda")
    plan, folder, mounts = configured(kernel, CUDA, "--archs", "9.0")
    assert_same_commands(plan, folder, mounts)
    run(tool("cmake"), "--build", folder)
    build(kernel, "--full-headers", "--archs", "9.0", variant=CUDA)

    def contents(library):
        out = library.parent / "extracted"
        out.mkdir()
        run(f"{mounts['cuda']}/bin/cuobjdump", "-xelf", "all", library, cwd=out)
        needed = [
            line.split()[-1] for line in run("readelf", "-d", library).stdout.splitlines() if "Shared lib" in line
        ]
        sections = [run("readelf", "-x", ".text._Z4fillPi", cubin).stdout for cubin in out.iterdir()]
        return needed, [section for section in sections if section]

    library = f"{plan['id']}.abi3.so"
    ours, builds = contents(folder / library), contents(kernel / "build" / CUDA / library)
    assert ours == builds and "[libcudart.so.13]" in ours[0] and len(ours[1]) == 1


def test_only_paths_cmake_depends_on_the_machine(tmp_path):
    projects = []
    for name in ("one", "other place"):
        kernel = tiny_kernel(tmp_path / name, section=f"cxx-flags = {json.dumps(ODD_FLAGS)}")
        kernel_builder(
            "plan", kernel, "--variant", CPU, "--cmake", kernel / "out", env={"KERNEL_BUILDER_CACHE": kernel}
        )
        projects.append(read_tree(kernel / "out" / CPU))
    assert [name for name in projects[0] if projects[0][name] != projects[1][name]] == ["paths.cmake"]


@pytest.mark.parametrize(
    ("folder", "flag", "message"),
    [
        ("a;b", "-O2", "cannot use the path"),
        ("k", "-DX=[", "cannot pass on `-DX=[`"),
        ("k", "-DX=\\", "final backslash"),
    ],
)
def test_what_cmake_cannot_hold_is_refused(tmp_path, folder, flag, message):
    kernel = tiny_kernel(tmp_path / folder, section=f"cxx-flags = {json.dumps([flag])}")
    assert message in kernel_builder("plan", kernel, "--variant", CPU, "--cmake", tmp_path / "out", status=1).stderr
