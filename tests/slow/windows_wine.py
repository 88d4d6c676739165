"""Runs the Windows program under wine, from finding Visual Studio to calling the kernel in Windows torch.

    apt-get install --no-install-recommends wine wine64 g++-mingw-w64-x86-64-posix
    cargo build && python tests/slow/windows_wine.py [FOLDER]

FOLDER (default target/test/wine) keeps what is downloaded and cross-compiled. Visual Studio is a stand-in.
"""

import json
import os
import shutil
import sys
import tempfile
import threading
from pathlib import Path

sys.path.extend(str(Path(__file__).resolve().parents[2] / name) for name in ("tests/support", "tools"))

from benchmark.measure import read  # noqa: E402
from harness import ROOT, example, run, write_tree  # noqa: E402
from installed import conda  # noqa: E402
from running import PATIENCE, birth, until  # noqa: E402
from visual_studio import OLDER_TOOLS_VERSION, TOOLS_VERSION, VisualStudio, windows  # noqa: E402

KEPT = Path(sys.argv[1] if sys.argv[1:] else ROOT / "target/test/wine").absolute()
MINGW_C = "x86_64-w64-mingw32-gcc-posix"
TORCH = "torch==2.13.0 numpy filelock typing-extensions setuptools sympy mpmath==1.3.0 networkx jinja2 markupsafe"
# Each of the last three cures a crash under wine 8.
WINE = {
    "WINEPREFIX": KEPT / "prefix",
    "LC_ALL": "C.UTF-8",
    "WINEDEBUG": "-all",
    "KMP_AFFINITY": "disabled",
    "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase=n,b",
}
# Rust's library needs this, and wine 8 lacks it.
RANDOM_DLL = """
    #include <windows.h>
    BOOLEAN NTAPI SystemFunction036(PVOID, ULONG);
    __declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE bytes, SIZE_T count) { return SystemFunction036(bytes, count); }
    """
CALL = """
import pathlib, sys, kernels, torch
kernel = kernels.get_local_kernel(pathlib.Path(sys.argv[1]))
x = torch.randn(17, 5)
assert torch.equal(kernel.scale(x, -1.5), x * -1.5)
print(torch.__version__, kernel.scale(torch.tensor([1.0, -2.0]), 3.0).tolist())
"""


def wine(*command, env=None, **options):
    return run(shutil.which("wine64") or "/usr/lib/wine/wine64", *command, env=WINE | (env or {}), **options)


def prepare_wine():
    dll = KEPT / "prefix/drive_c/windows/system32/bcryptprimitives.dll"
    if not dll.exists():
        wine("wineboot", "-i")
        wine("winecfg", "-v", "win10")
        run(MINGW_C, "-shared", write_tree(KEPT, {"random.c": RANDOM_DLL}) / "random.c", "-ladvapi32", "-o", dll)


def windows_python():
    prefix = conda(KEPT / "python", "--platform", "win-64", "python=3.13", env={"CONDA_OVERRIDE_WIN": 10})
    (prefix / "DLLs/_wmi.pyd").unlink(missing_ok=True)
    packages = prefix / "Lib/site-packages"
    pip = [sys.executable, "-m", "pip", "install", "--no-compile", "--target", packages, "--only-binary", ":all:"]
    pip += ["--platform", "win_amd64", "--python-version", "3.13"]
    if not (packages / "torch").exists():
        # Without --no-deps, pip would take the dependencies of torch for Linux.
        run(*pip, "--no-deps", *TORCH.split(), "fsspec", "cmake", "ninja")
    if not (packages / "kernels").exists():
        run(*pip, "kernels==0.19.3", "colorama")
    return prefix


def windows_binary():
    version = run("rustc", "--version").stdout.split()[1]
    packages = ("rust", "rust-src", "rust-std-x86_64-unknown-linux-gnu")
    rust = conda(KEPT / "rust", "--no-deps", *(f"{name}={version}" for name in packages))
    variables = {
        "PATH": f"{rust}/bin:{os.environ['PATH']}",
        "RUSTC_BOOTSTRAP": 1,
        "CARGO_TARGET_X86_64_PC_WINDOWS_GNU_LINKER": MINGW_C,
        "CC_x86_64_pc_windows_gnu": MINGW_C,
    }
    target = ["--target", "x86_64-pc-windows-gnu", "--target-dir", KEPT / "target"]
    run(rust / "bin/cargo", "build", "--locked", "-Zbuild-std", *target, cwd=ROOT, env=variables)
    return KEPT / "target/x86_64-pc-windows-gnu/debug/kernel-builder.exe"


def programs():
    return {read(path).strip() for path in Path("/proc").glob("[0-9]*/comm") if birth(path.parent.name)}


def check(scratch, binary, python, studio):
    # As long as it can be: wine 8 resolves no path beyond 260 characters.
    kernel = example("stable-scale", scratch / ("long" * 35) / "my $kernel é")
    tools = [python, python / "Lib/site-packages/cmake/data/bin", python / "Lib/site-packages/bin"]
    variables = {
        "WINEPATH": ";".join(map(windows, tools)),
        "STAND_IN_SPOOL": windows(studio.spool),
        "KERNEL_BUILDER_CACHE": windows(scratch / "cache é"),
        "KERNEL_BUILDER_ENGINE": None,
    }

    roots = r"HKLM\SOFTWARE\WOW6432Node\Microsoft\Windows Kits\Installed Roots"
    wine("reg", "add", roots, "/v", "KitsRoot10", "/d", windows(studio.sdk), "/f")

    def kernel_builder(*arguments, env=None, **options):
        return wine(binary, *arguments, env=variables | (env or {}), **options)

    name = "torch-stable-abi210-cpu-x86_64-windows"
    (plan,) = kernel_builder("plan", windows(kernel), "--json").json["variants"]
    assert (plan["name"], plan["link"][0]) == (name, "cc/link.exe"), plan
    print("planned", name)

    built = kernel_builder("build", windows(kernel), "--json")
    assert built.json["engine"] == "host" and built.json["variants"][0]["compiled"] == 2, built
    assert studio.calls[0][0] == "vswhere"
    metadata = json.loads((kernel / "build" / name / "metadata.json").read_text())
    assert metadata["toolchain"]["compiler"] == f"MSVC {TOOLS_VERSION}" and "warning" not in built.stderr, built
    assert f"{metadata['id']}.pyd" in metadata["digest"]["files"]
    print(built.stderr)

    assert "Passed" in kernel_builder("check-abi", windows(kernel)).stderr
    kernel_builder("check-builds", windows(kernel))
    assert "newer" in kernel_builder("check-abi", windows(kernel), "--torch-stable-abi", "2.9", status=1).stderr
    crossed = kernel_builder("build", windows(kernel), "--system", "aarch64-windows", status=1)
    assert "is for x86_64-windows" in crossed.stderr
    print("audited the module")

    again = kernel_builder("build", windows(kernel), "--json", "--out", windows(scratch / "out"))
    assert again.json["variants"][0]["cached"] == 2, again
    answer = wine(python / "python.exe", "-c", CALL, windows(scratch / "out"), env=variables).stdout
    assert answer.split(maxsplit=1)[1].strip() == "[3.0, -6.0]", answer
    print("called it in Windows torch:", answer)

    older = ["build", windows(kernel), "--out", windows(scratch / "older")]
    assert "in VSINSTALLDIR" in kernel_builder(*older, env={"VSINSTALLDIR": windows(kernel)}, status=1).stderr
    kernel_builder(*older, env={"VSINSTALLDIR": windows(studio.older)})
    assert f"MSVC {OLDER_TOOLS_VERSION}" in (scratch / "older" / name / "metadata.json").read_text()
    print("VSINSTALLDIR chose the Visual Studio")

    studio.hangs = True
    threading.Thread(
        target=lambda: kernel_builder("build", windows(kernel), "--no-cache", status=None), daemon=True
    ).start()
    assert studio.hanging.wait(PATIENCE) and {"cl.exe", "ninja.exe"} <= programs()
    wine("taskkill", "/f", "/im", binary.name)
    until(lambda: not {"cl.exe", "ninja.exe"} & programs())
    print("a kill ended Ninja and the compilers")


KEPT.mkdir(parents=True, exist_ok=True)
prepare_wine()
programs_folder = KEPT / "prefix/drive_c/Program Files (x86)"
with tempfile.TemporaryDirectory() as scratch, VisualStudio(Path(scratch), programs_folder) as studio:
    check(Path(scratch), windows_binary(), windows_python(), studio)
