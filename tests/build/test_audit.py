"""`check-abi`, `check-builds` and `hash`, on tiny libraries. Each rule is made to fail."""

import base64
import hashlib
import json
import os
import platform
import random
import struct
import subprocess

import pytest
from harness import BINARY, kernel_builder, run, write_tree

MACHINE = platform.machine()
CPU = f"torch213-cxx11-cpu-{MACHINE}-linux"
CUDA = f"torch213-cxx11-cu130-{MACHINE}-linux"
ENTRY_POINT = 'extern "C" void PyInit__k() {}\n'
METADATA = {"name": "k", "id": "_k", "version": 1, "license": "MIT", "python-depends": [], "backend": {"type": "cpu"}}


def variant(root, name=CPU, files=None, **metadata):
    return write_tree(root / "build" / name, {"metadata.json": json.dumps(METADATA | metadata), **(files or {})})


def compile_library(path, source, *flags):
    text = path.with_name("source.cpp")
    text.write_text(source)
    run("c++", "-std=c++17", "-shared", "-fPIC", "-s", text, "-o", path, *flags)
    text.unlink()
    return path


def module(root, source="", *flags, name=CPU, **metadata):
    """Compiles a stripped module into a variant."""
    return compile_library(variant(root, name, **metadata) / "_k.abi3.so", ENTRY_POINT + source, *flags)


def calling(*functions):
    return "".join(f'extern "C" void {name}(); void call_{name}() {{ {name}(); }}\n' for name in functions)


def needing(root, soname, *flags):
    """The linker flags that make a module need a library called `soname`, which defines `lent`."""
    library = compile_library(root / soname, 'extern "C" void lent() {}', f"-Wl,-soname,{soname}", *flags)
    return "-Wl,--no-as-needed", library


def passes(root, *flags):
    return kernel_builder("check-abi", root, *flags).stderr


def findings(root, *flags):
    stderr = kernel_builder("check-abi", root, *flags, status=1).stderr
    assert stderr.count("hint:") >= stderr.count("error:") > 0, stderr
    return stderr


def test_a_clean_module_passes_and_a_noarch_variant_has_nothing_to_check(tmp_path):
    module(tmp_path, calling("PyModule_Create2", "_Py_Dealloc", "Pyramid"))
    variant(tmp_path, "torch-cuda", backend={"type": "cuda", "archs": ["9.0"]})
    report = passes(tmp_path, "--strict")
    assert f"Passed {tmp_path}/build/{CPU}" in report and "torch-cuda: it has no native code" in report


@pytest.mark.parametrize("version", ["GLIBC_2.34", "GLIBCXX_3.4.29", "CXXABI_1.3.13"])
def test_manylinux(tmp_path, version):
    (tmp_path / "versions").write_text(f"{version} {{ lent; }};")
    module(tmp_path, calling("lent"), *needing(tmp_path, "libutil.so.1", f"-Wl,--version-script={tmp_path}/versions"))
    assert f"lent needs {version}" in findings(tmp_path)
    assert "than manylinux_2_17" in findings(tmp_path, "-m", "manylinux2014")
    passes(tmp_path, "--manylinux", "manylinux_2_35")


def test_python_stable_abi(tmp_path):
    module(tmp_path, calling("PyType_GetName"))
    assert "PyType_GetName was added in 3.11" in findings(tmp_path)
    passes(tmp_path, "-p", "3.11")
    module(tmp_path, calling("_PyObject_GetState", "PyFrame_GetBack"))
    report = findings(tmp_path, "--python-abi", "3.13")
    assert "_PyObject_GetState is not in the stable ABI" in report and "PyFrame_GetBack is not" in report


@pytest.mark.parametrize("flag, value", [("-m", "manylinux_2_29"), ("-p", "3.99"), ("-p", "2.7")])
def test_a_policy_without_a_table_is_refused(tmp_path, flag, value):
    assert "there is no table for" in kernel_builder("check-abi", tmp_path, flag, value, status=2).stderr


def test_torch_stable_abi_follows_the_name_unless_the_flag_is_given(tmp_path):
    source = calling("aoti_torch_get_dim", "torch_parallel_for")
    source += "namespace torch::stable { void fine(); } void at(); void f() { torch::stable::fine(); at(); }"
    module(tmp_path, source, name=f"torch-stable-abi29-cpu-{MACHINE}-linux")
    assert "torch_parallel_for was added in 2.10" in findings(tmp_path)
    passes(tmp_path, "--torch-stable-abi", "2.10")


def test_torch_cxx_symbols_are_not_stable(tmp_path):
    module(
        tmp_path,
        """
        namespace c10 { struct Error { virtual ~Error(); int code() const; }; }
        namespace at { template <class T> T* data(); }
        int f() { at::data<float>(); return c10::Error().code(); }
        """,
    )
    passes(tmp_path)
    report = findings(tmp_path, "--torch-stable-abi", "2.13")
    assert "c10::Error::code() const is not" in report and "float* at::data<float>() is not" in report
    assert "vtable" in report


@pytest.mark.parametrize(
    "name, soname, allowed",
    [
        (CPU, "libtorch_cpu.so", True),
        (CPU, "libgomp.so.1", True),
        (CPU, "libopenblas.so.0", False),
        (CPU, "libpython3.12.so.1.0", False),
        (CPU, "libcudart.so.13", False),
        (CPU, "libtorch_cuda.so", False),
        (CUDA, "libtorch_cuda.so", True),
        (CUDA, "libcudart.so.13", True),
        (CUDA, "libcudart.so.12", False),
        (CUDA, "libcublas.so.12", False),
    ],
)
def test_needed_libraries(tmp_path, name, soname, allowed):
    module(tmp_path, "", *needing(tmp_path, soname), name=name)
    assert "Passed" in passes(tmp_path) if allowed else f"\n  {soname}\n" in findings(tmp_path)


def test_the_machine_must_match_the_name(tmp_path):
    module(tmp_path, name=CPU.replace(MACHINE, "aarch64" if MACHINE == "x86_64" else "x86_64"))
    assert f"is built for {MACHINE}-linux, but its variant is for" in findings(tmp_path)


@pytest.mark.parametrize("tags", ["--enable-new-dtags", "--disable-new-dtags"])
def test_search_paths(tmp_path, tags):
    module(tmp_path, "", f"-Wl,{tags},-rpath,/opt/toolchain/lib")
    assert "has an RPATH or RUNPATH\n  /opt/toolchain/lib" in findings(tmp_path)


def test_executable_stack(tmp_path):
    module(tmp_path, "", "-Wl,-z,execstack")
    assert "asks for an executable stack" in findings(tmp_path)


def test_unique_symbols(tmp_path):
    source = "inline int& counter() { static int calls; return calls; } int next() { return ++counter(); }"
    module(tmp_path, source)
    assert "counter()::calls" in findings(tmp_path, "--strict")
    assert "warning:" in passes(tmp_path)
    module(tmp_path, source, "-fno-gnu-unique")
    passes(tmp_path, "--strict")


def test_entry_point(tmp_path):
    module(tmp_path, "", "-DPyInit__k=PyInit_other")
    assert "does not export PyInit__k, so Python cannot import it\n  it exports PyInit_other" in findings(tmp_path)


def test_only_compiled_variants_have_a_library(tmp_path):
    variant(tmp_path / "compiled")
    assert "has no library" in findings(tmp_path / "compiled")
    module(tmp_path / "noarch", name="torch-cpu")
    assert "claims to run on every system" in findings(tmp_path / "noarch", "--strict")


def fatbin(root, payload_size):
    """Source that embeds the headers of one image for 9.0, as nvcc writes them."""
    entry = struct.pack("<HHIQ12xI32x", 2, 0x101, 64, payload_size, 90)
    (root / "fatbin").write_bytes(struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry) + payload_size) + entry)
    return rf'asm(".pushsection .nv_fatbin,\"a\"\n.incbin \"{root}/fatbin\"\n.zero {payload_size}\n.popsection");'


def test_gpu_code(tmp_path):
    module(tmp_path, fatbin(tmp_path, 8), name=CUDA, backend={"type": "cuda", "archs": ["9.0"]})
    passes(tmp_path)
    variant(tmp_path, CUDA, backend={"type": "cuda", "archs": ["8.0"]})
    report = findings(tmp_path)
    assert "8.0 is listed, but missing" in report and "9.0 is there, but not listed" in report


def test_memory_does_not_grow_with_the_library(tmp_path):
    library = module(tmp_path, fatbin(tmp_path, 8), name=CUDA, backend={"type": "cuda", "archs": ["9.0"]})
    # Moves the GPU code to the end of the file, where 2 GB of payload can be a hole.
    data, payload = bytearray(library.read_bytes()), 2 << 30
    start = data.index((tmp_path / "fatbin").read_bytes())
    struct.pack_into("<QQ", data, data.rindex(struct.pack("<QQ", start, 88)), len(data), 80 + payload)
    data += struct.pack("<IHHQHHIQ12xI32x", 0xBA55ED50, 1, 16, 64 + payload, 2, 0x101, 64, payload, 90)
    library.write_bytes(data)
    os.truncate(library, len(data) + payload)
    limited = ["sh", "-c", 'ulimit -d 50000 && exec "$@"', "sh", BINARY, "check-abi", tmp_path]
    assert "Passed" in subprocess.run(limited, capture_output=True, text=True).stderr
    library.unlink()


def test_every_finding_of_every_variant_is_reported(tmp_path):
    for name in (CPU, CUDA):
        module(tmp_path, calling("_PyWrong"), "-Wl,-z,execstack,-rpath,/lib", name=name)
    report = findings(tmp_path)
    assert report.count(f"error: {CPU}/_k.abi3.so") == report.count(f"error: {CUDA}/_k.abi3.so") == 3


def test_old_metadata_and_unknown_names_still_get_the_other_rules(tmp_path):
    library = module(tmp_path, calling("_PyWrong"), name=f"torch26-cxx98-cu118-{MACHINE}-linux")
    library.with_name("metadata.json").write_text('{"python-depends": []}')
    assert "_PyWrong is not in the stable ABI" in findings(tmp_path)


def test_damage_is_an_error_and_never_a_crash(tmp_path):
    good = module(tmp_path, calling("puts") + fatbin(tmp_path, 8), "-fno-builtin").read_bytes()
    unreadable = {"empty.so": b"", "pointer.so": b"version https://git-lfs\n", "cut.so": good[: len(good) // 2]}
    variant(tmp_path, files=unreadable)
    assert findings(tmp_path).count("is not a readable library") == len(unreadable)

    chance, mutants = random.Random(1), {}
    for index, original in enumerate([good, mach_o(), pe()] * 100):
        data = bytearray(original)
        for _ in range(12):
            data[chance.randrange(-min(2000, len(data)), min(1500, len(data)))] = chance.choice([0, 1, 0x7F, 0xFF])
        mutants[f"{index}.so"] = bytes(data)
    variant(tmp_path, files=mutants)
    findings(tmp_path)


def mach_o(macos=14, imported="PyList_New"):
    """The headers of an arm64 bundle with one import and an entry point."""
    names = f"\0_PyInit__k\0_{imported}\0".encode()
    commands = struct.pack("<6I", 0x32, 24, 1, macos << 16, 0, 0) + struct.pack("<6I", 2, 24, 80, 2, 112, len(names))
    symbols = struct.pack("<IBBHQ", 1, 0x0F, 1, 0, 0) + struct.pack("<IBBHQ", 12, 0x01, 0, 0, 0)
    return struct.pack("<8I", 0xFEEDFACF, 0x0100000C, 0, 8, 2, len(commands), 0, 0) + commands + symbols + names


def test_macos(tmp_path):
    name = "torch213-metal-aarch64-darwin"
    variant(tmp_path, name, {"_k.abi3.so": mach_o(macos=26)})
    assert "needs macOS 26.0; the limit is 15.0" in findings(tmp_path)
    passes(tmp_path, "--macos", "26.0")
    variant(tmp_path, name, {"_k.abi3.so": mach_o(imported="PyType_GetName")})
    assert "PyType_GetName was added in 3.11" in findings(tmp_path)


def pe(dll="python3.dll", imported="PyList_New"):
    """The headers of an x86-64 DLL with one import and an entry point. Addresses equal offsets."""
    pieces = {
        0: b"MZ" + struct.pack("<58xI4sHH12xHH", 64, b"PE", 0x8664, 1, 240, 0x2022),
        88: struct.pack("<H106xI4I", 0x20B, 16, 0x200, 0x60, 0x280, 40),
        328: struct.pack("<8s4I", b".rdata", 0x200, 0x200, 0x200, 0x200),
        0x200: struct.pack("<16x6I", 1, 1, 1, 0x230, 0x234, 0x238),
        0x230: struct.pack("<IIH6x", 0x3F0, 0x240, 0) + b"PyInit__k",
        0x280: struct.pack("<5I", 0x2B0, 0, 0, 0x2C0, 0x2B0),
        0x2B0: struct.pack("<Q8x", 0x2E0) + dll.encode(),
        0x2E2: imported.encode(),
    }
    data = bytearray(0x400)
    for offset, piece in pieces.items():
        data[offset : offset + len(piece)] = piece
    return bytes(data)


def test_windows(tmp_path):
    name = "torch-stable-abi210-cpu-x86_64-windows"
    variant(tmp_path, name, {"_k.pyd": pe()})
    passes(tmp_path)
    for library, finding in [
        (pe(dll="Python312.dll"), "is tied to one version of Python"),
        (pe(imported="PyType_GetName"), "was added in 3.11"),
        (pe("c10.dll", "?warn@c10@@YAXXZ"), "?warn@c10@@YAXXZ is not in the stable ABI"),
    ]:
        variant(tmp_path, name, {"_k.pyd": library})
        assert finding in findings(tmp_path)


def test_hash_writes_the_digest_and_keeps_other_keys(tmp_path):
    extra = {"later": {"z": 1, "a": "é"}, "provenance": {"kernel-builder": {"version": "1", "unknown": True}}}
    folder = variant(tmp_path, files={"a/.b": "text", "__pycache__/c.pyc": "", "metadata.json.sigstore": ""}, **extra)
    assert "has no digest" in kernel_builder("check-builds", tmp_path).stderr
    assert "signs the old digest" in kernel_builder("hash", tmp_path).stderr
    written = json.loads((folder / "metadata.json").read_bytes())
    digest = {"algorithm": "sha256", "files": {"a/.b": base64.b64encode(hashlib.sha256(b"text").digest()).decode()}}
    assert written == METADATA | extra | {"digest": digest}
    assert list(written) == [*METADATA, "later", "digest", "provenance"]
    assert "warning" not in kernel_builder("hash", tmp_path).stderr + kernel_builder("check-builds", tmp_path).stderr


def test_check_builds_names_every_difference(tmp_path):
    folder = variant(tmp_path, files={"changed.py": "", "missing.py": ""})
    kernel_builder("hash", cwd=tmp_path)
    write_tree(folder, {"changed.py": "x", "extra.py": ""})
    (folder / "missing.py").unlink()
    variant(tmp_path, CUDA, version="1")
    report = kernel_builder("check-builds", tmp_path, status=1).stderr
    for line in ["changed.py has changed", "missing.py is missing", "extra.py is not in", "metadata.json is not valid"]:
        assert line in report


@pytest.mark.parametrize("command", ["check-abi", "check-builds", "hash"])
def test_a_folder_without_variants_is_a_failure(tmp_path, command):
    assert "found no built variants" in kernel_builder(command, tmp_path, status=1).stderr
