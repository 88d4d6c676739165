"""What `wheel` adds to the wheel that a project's backend wrote, and what it refuses."""

import re
import sys
import zipfile

import pytest
from harness import CUDA, run, write_tree
from raw_wheels import binary, contents, gcc, make_wheel, modes, only_wheel, pinned, raw_project
from wheels import audited_tag, install, metadata

SANDBOX = "/kernel-builder"
TORCH_LIB = f"{SANDBOX}/python/lib/python3.12/site-packages/torch/lib"


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    return {"demo/_C.so": binary(tmp_path_factory.mktemp("module") / "_C.so", "int one() { return 1; }", "-shared")}


def search_path(library):
    return re.findall(r"path: \[(.*)\]", run(gcc("readelf"), "--dynamic", library).stdout)


def call(library, function):
    return run(sys.executable, "-c", f"import ctypes; print(ctypes.CDLL({str(library)!r}).{function}())").stdout.strip()


def test_a_wheel_gains_a_local_version_a_requirement_and_a_tag_and_keeps_the_rest(tmp_path, module):
    files = module | {
        "demo/a,b.txt": "see https://example.org/kernel-builder/docs",
        "demo/bin/tool": f"#!{SANDBOX}/python/bin/python3.12 -u\nprint(1)\n",
        "raw_demo-1.0+git.1.data/scripts/hello": f"#!{SANDBOX}/python/bin/python\r\nprint('hello')\n",
    }
    fields = (
        "Requires-Dist: torch (>=2.4)\nRequires-Dist: torch<2; extra == 'old'\nLicense: one\n        \n        two\n"
    )
    options = {"tag": "cp39-abi3-linux_x86_64", "version": "1.0+git.1", "fields": fields}
    made = make_wheel(raw_project(tmp_path / "one", files, **options), tmp_path / "dist")
    wheel, stem = only_wheel(made), "raw_demo-1.0+git.1.cputorch2.13"
    assert wheel.name == f"{stem}-cp39-abi3-manylinux_2_28_x86_64.whl" and "warning" not in made.stderr
    members = contents(wheel)
    assert members[f"{stem}.dist-info/METADATA"].decode() == (
        "Metadata-Version: 2.1\nName: Raw.Demo\nVersion: 1.0+git.1.cputorch2.13\n"
        + fields.replace("License", "Requires-Dist: torch==2.13.*\nLicense")
        + "\nThe text.\n\nVersion: 0\n"
    )
    assert members[f"{stem}.dist-info/WHEEL"].endswith(b"false\nTag: cp39-abi3-manylinux_2_28_x86_64\n")
    assert members["demo/bin/tool"] == b"#!/usr/bin/env -S python3 -u\nprint(1)\n"
    assert [name for name, mode in modes(wheel).items() if mode != 0o644] == [
        "demo/bin/tool",
        f"{stem}.data/scripts/hello",
    ]
    run(sys.executable, "-m", "wheel", "unpack", "--dest", tmp_path, wheel)
    install(tmp_path / "site", wheel)
    assert run(tmp_path / "site/bin/hello").stdout == "hello\n"

    reordered = raw_project(tmp_path / "two", dict(reversed(files.items())), year=2020, **options)
    assert only_wheel(make_wheel(reordered, tmp_path / "again")).read_bytes() == wheel.read_bytes()
    plain = only_wheel(make_wheel(reordered, tmp_path / "plain", "--no-local-version"))
    assert plain.name.startswith("raw_demo-1.0+git.1-cp39") and "torch==2.13.*" in metadata(plain).get_all(
        "Requires-Dist"
    )


def test_pure_python_keeps_its_name_and_metadata(tmp_path):
    files = {"demo/__init__.py": "", "demo/jit.cpp": "", "demo/paths.py": "#" * 65530 + f'"{SANDBOX}/project"'}
    project = raw_project(tmp_path / "project", files, tag="py3-none-any")
    made = make_wheel(project, tmp_path / "dist")
    [raw] = (project / "raw").iterdir()
    record = {"raw_demo-1.0.dist-info/RECORD": b""}
    assert only_wheel(made).stem == raw.stem and contents(only_wheel(made)) | record == contents(raw)
    assert "folders into demo/paths.py." in made.stderr and "ships demo/jit.cpp" in made.stderr


def test_binaries_load_without_the_folders_of_the_build(tmp_path):
    built = tmp_path / "built"
    deep = "demo/" + "a_folder_with_a_long_name/" * 4
    versions = write_tree(built, {"versions": "V1 { global: *; };"}) / "versions"
    # The linker stores the name `lib` as the end of the search path.
    files = {f"{deep}libdeep.so": binary(built / "libdeep.so", "int lib() { return 2; }", "-shared")}
    uses_deep = ["-L", built, "-ldeep", f"-Wl,-rpath,{SANDBOX}/lib"]
    files["demo/far.so"] = binary(built / "far.so", "int lib(); int far() { return lib(); }", "-shared", *uses_deep)
    files["demo/bin/far"] = binary(built / "far", "int lib(); int main() { return lib(); }", "-no-pie", *uses_deep)
    # Without a soname, a library is needed by its path.
    flags = ["-shared", f"-Wl,--version-script={versions}"]
    files["demo/libs/libnear.so"] = binary(built / "libnear.so", "int three() { return 3; }", *flags)
    files["demo/near.so"] = binary(
        built / "n.so", "int three(); int near() { return three(); }", "-shared", built / "libnear.so"
    )
    binary(tmp_path / "site/torch/lib/libc10.so", "int four() { return 4; }", "-shared")
    flags = ["-shared", "-L", tmp_path / "site/torch/lib", "-lc10", f"-Wl,-rpath,$ORIGIN/own:/opt/x:{TORCH_LIB}"]
    files["raw_demo-1.0.data/platlib/demo/ops.so"] = binary(
        built / "o.so", "int four(); int op() { return four(); }", *flags
    )

    made = make_wheel(raw_project(tmp_path / "project", files), tmp_path / "dist")
    wheel, demo = only_wheel(made), tmp_path / "site/demo"
    assert "warning" not in made.stderr and audited_tag(wheel).startswith("manylinux")
    for content in contents(wheel).values():
        assert SANDBOX.encode() not in content and bytes(built) not in content
    install(tmp_path / "site", wheel)
    built.rename(tmp_path / "gone")
    assert [call(demo / "far.so", "far"), call(demo / "near.so", "near"), call(demo / "ops.so", "op")] == [
        "2",
        "3",
        "4",
    ]
    run(demo / "bin/far", status=2)
    assert search_path(demo / "ops.so") == ["$ORIGIN/own:$ORIGIN/../torch/lib"]
    assert search_path(demo / "libs/libnear.so") == []

    # These search paths had to grow, and those who pack images strip what they install, with the system's binutils.
    run("strip", demo / "far.so", demo / "near.so", demo / "bin/far")
    assert [call(demo / "far.so", "far"), call(demo / "near.so", "near")] == ["2", "3"]
    run(demo / "bin/far", status=2)


@pytest.mark.parametrize(
    "needed, version, platform, cause",
    [
        ("libm.so.6", "GLIBC_2.35", "manylinux_2_35_x86_64", "demo/_C.so needs GLIBC_2.35"),
        ("libstdc++.so.6", "GLIBCXX_3.4.99", "linux_x86_64", "demo/_C.so needs GLIBCXX_3.4.99"),
        (
            "libcudart.so.13",
            "V1",
            "linux_x86_64",
            "demo/_C.so needs what neither the wheel nor torch has (libcudart.so.13)",
        ),
        ("libtorch_python.so", "V1", "manylinux_2_28_x86_64", None),
    ],
)
def test_the_tag_is_the_one_that_the_binaries_have_earned(tmp_path, needed, version, platform, cause):
    script = write_tree(tmp_path, {"versions": f"{version} {{ global: *; }};"}) / "versions"
    binary(tmp_path / needed, "void f() {}", "-shared", f"-Wl,-soname,{needed},--version-script={script}")
    library = binary(tmp_path / "_C.so", "void f(); void g() { f(); }", "-shared", tmp_path / needed)
    made = make_wheel(raw_project(tmp_path / "project", {"demo/_C.so": library}, tag="py3-none-any"), tmp_path / "dist")
    assert only_wheel(made).name == f"raw_demo-1.0+cputorch2.13-py3-none-{platform}.whl"
    assert cause in made.stderr if cause else "warning" not in made.stderr


@pytest.mark.parametrize(
    "files, fields, message",
    [
        ({}, "Requires-Dist: Torch[opt] >=2.4, <2.13\n", "could never be installed"),
        ({"raw_demo-1.0.dist-info/WHEEL": None}, "", "it has no raw_demo-1.0.dist-info/WHEEL"),
        ({"other-1.dist-info/METADATA": ""}, "", "it has 2 .dist-info folders"),
        ({"../outside.py": ""}, "", "is not the name of a file within it"),
    ],
)
def test_a_wheel_that_cannot_be_installed_is_refused(tmp_path, module, files, fields, message):
    project = raw_project(tmp_path / "project", module | files, fields=fields)
    assert message in make_wheel(project, tmp_path / "dist", status=1).stderr
    assert not list(tmp_path.glob("dist/*"))


def test_a_damaged_member_is_named(tmp_path, module):
    [raw] = (raw_project(tmp_path / "project", module) / "raw").iterdir()
    with zipfile.ZipFile(raw) as archive:
        middle = archive.getinfo("demo/_C.so").header_offset + 500
    whole = raw.read_bytes()
    raw.write_bytes(whole[:middle] + bytes(20) + whole[middle + 20 :])
    assert "cannot unpack demo/_C.so" in make_wheel(tmp_path / "project", tmp_path / "dist", status=1).stderr


@pytest.mark.parametrize("field", ["address", "size", "alignment"])
def test_a_library_with_an_absurd_segment_is_refused_when_its_search_path_must_grow(tmp_path, field):
    deep = "demo/" + "a_folder_with_a_long_name/" * 4
    files = {f"{deep}libdeep.so": binary(tmp_path / "libdeep.so", "int lib() { return 2; }", "-shared")}
    flags = ["-shared", "-L", tmp_path, "-ldeep", f"-Wl,-rpath,{SANDBOX}/lib"]
    library = bytearray(binary(tmp_path / "far.so", "int lib(); int far() { return lib(); }", *flags))
    # The 56-byte headers of the segments follow the file's own, and those of type 1 are loaded.
    last = max(start for start in range(64, 64 + 56 * library[56], 56) if library[start : start + 4] == b"\1\0\0\0")
    start = last + {"address": 16, "size": 40, "alignment": 48}[field]
    library[start : start + 8] = b"\xff" * 8
    project = raw_project(tmp_path / "project", files | {"demo/far.so": bytes(library)})
    assert "no place for a longer search path" in make_wheel(project, tmp_path / "dist", status=1).stderr


def test_the_gpu_code_of_all_libraries_must_cover_what_was_chosen(tmp_path):
    source = write_tree(tmp_path, {"k.cu": "__global__ void k() {}"}) / "k.cu"
    files = {}
    for name, code in [("ampere", "arch=compute_80,code=[sm_80,compute_80]"), ("hopper", "arch=compute_90,code=sm_90")]:
        run(
            pinned("cuda") / "bin/nvcc",
            "-ccbin",
            gcc("g++"),
            "-fatbin",
            "-gencode",
            code,
            source,
            "-o",
            tmp_path / name,
        )
        embedded = f'asm(".section .nv_fatbin, \\"a\\"; .incbin \\"{tmp_path / name}\\"; .text");'
        files[f"demo/{name}.so.1"] = binary(tmp_path / "library", embedded, "-shared")
    project, dist = raw_project(tmp_path / "project", files), tmp_path / "dist"
    assert "warning" not in make_wheel(project, dist, "--archs", "8.6;9.0+PTX", variant=CUDA).stderr
    refused = make_wheel(project, dist, "--archs", "8.0;9.0a;10.0", variant=CUDA, status=1)
    assert "has no GPU code for 9.0a, 10.0, only for 8.0+PTX, 9.0" in refused.stderr
    assert "the project chose its own architectures" in make_wheel(project, dist, variant=CUDA).stderr


def test_a_wheel_without_gpu_code_is_refused_unless_the_project_has_none(tmp_path, module):
    project, dist = raw_project(tmp_path / "project", module), tmp_path / "dist"
    assert "the project has no source for it" in make_wheel(project, dist, variant=CUDA).stderr
    write_tree(project, {"csrc/kernel.cu": ""})
    assert "has no GPU code" in make_wheel(project, dist, variant=CUDA, status=1).stderr
    late = raw_project(tmp_path / "late", {"demo/kernel.cu": ""}, tag="py3-none-any")
    assert "may compile at run time" in make_wheel(late, dist, variant=CUDA, status=1).stderr


def test_a_delivered_wheel_is_written_again_only_if_it_differs(tmp_path, module):
    project, dist = raw_project(tmp_path / "project", module), tmp_path / "dist"
    wheel = only_wheel(make_wheel(project, dist))
    whole, inode = wheel.read_bytes(), wheel.stat().st_ino
    make_wheel(project, dist)
    assert wheel.stat().st_ino == inode
    wheel.write_bytes(whole[:100] + bytes(20) + whole[120:])
    assert only_wheel(make_wheel(project, dist)).read_bytes() == whole
    assert "--max-size allows" in make_wheel(project, tmp_path / "small", "--max-size", "1K", status=1).stderr
    zipfile.ZipFile(wheel, "w").close()
    assert "is in the way of a wheel" in make_wheel(project, dist, status=1).stderr
