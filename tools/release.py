"""Builds a release for this machine's system: a wheel, an archive and, on Linux, a flake that holds the program.

    python3 tools/release.py [--out target/dist]

Needs Rust, and Python 3.11 or later. On Linux the program is linked by the catalogue's GCC, and so runs on glibc 2.28.
"""

import argparse
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parents[1]
IS_WINDOWS = sys.platform == "win32"
PROCESSOR = {"AMD64": "x86_64", "ARM64": "aarch64"}.get(platform.machine(), platform.machine())
PROGRAM = "kernel-builder.exe" if IS_WINDOWS else "kernel-builder"


def run(*command: object, **variables: str) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=ROOT, env=os.environ | variables, check=True, stdout=subprocess.PIPE, text=True)
    return done.stdout.strip()


def install_maturin(folder: Path) -> Path:
    venv.create(folder, with_pip=True)
    programs = folder / ("Scripts" if IS_WINDOWS else "bin")
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    run(programs / "python", "-m", "pip", "install", "--quiet", *requirements)
    return programs / "maturin"


def build_wheel(maturin: Path, folder: Path) -> Path:
    options: list[object] = ["--release", "--out", folder]
    if IS_WINDOWS:
        # It then needs no runtime library of Visual C++.
        variables = {"RUSTFLAGS": "-C target-feature=+crt-static"}
    else:
        gcc = run("cargo", "run", "--locked", "--quiet", "--", "fetch", "--tool", "gcc-13.4")
        tool, target = f"{gcc}/bin/{PROCESSOR}-conda-linux-gnu", f"{PROCESSOR}_unknown_linux_gnu"
        variables = {
            f"CARGO_TARGET_{target.upper()}_LINKER": f"{tool}-gcc",
            f"CC_{target}": f"{tool}-gcc",
            f"AR_{target}": f"{tool}-ar",
            "LIBRARY_PATH": f"{gcc}/baseline/lib",
        }
        options += ["--compatibility", "manylinux_2_28", "--target", f"{PROCESSOR}-unknown-linux-gnu"]
    run(maturin, "build", *options, **variables)
    (wheel,) = folder.glob("*.whl")
    return wheel


def unpack_program(wheel: Path, folder: Path) -> Path:
    folder.mkdir()
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(f"/scripts/{PROGRAM}"))
        (folder / PROGRAM).write_bytes(archive.read(name))
    (folder / PROGRAM).chmod(0o755)
    shutil.copy(ROOT / "LICENSE", folder)
    return folder / PROGRAM


def pack(folder: Path) -> Path:
    return Path(shutil.make_archive(str(folder), "zip" if IS_WINDOWS else "gztar", folder.parent, folder.name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=ROOT / "target/dist")
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        wheel = build_wheel(install_maturin(work / "maturin"), work / "wheel")
        release = f"{wheel.name.split('-')[1]}-{PROCESSOR}-{'windows' if IS_WINDOWS else 'linux'}"
        program = unpack_program(wheel, work / f"kernel-builder-{release}")
        files = [wheel, pack(program.parent)]
        if not IS_WINDOWS:
            run(program, "export-flake", flake := work / f"kernel-builder-flake-{release}")
            files.append(pack(flake))
        for file in files:
            shutil.copy(file, out)
            checksum = f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n"
            (out / f"{file.name}.sha256").write_text(checksum, newline="\n")
            print(out / file.name)


if __name__ == "__main__":
    main()
