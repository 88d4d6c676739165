"""Compiles a crate to one object file, offline. It runs in an action's folder.

Cargo starts programs in other folders, where the relative paths of our toolchain lead nowhere, and Nix's sandbox has no
C library of its own. So each program that cargo may start gets a launcher, which names the pinned C library in full.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path.cwd()
WORK = ROOT / "out/cargo"


def add_launcher(name: str, loader: Path, *lines: str) -> Path:
    path = WORK / "bin" / name
    path.write_text("\n".join([f"#!{loader} {WORK / 'python'}", "import os, sys", *lines, ""]))
    path.chmod(0o755)
    return path


def build(triple: str, manifest: Path, has_debug_information: bool) -> int:
    """Leaves the crate with all that it uses in `crate.o`, and the compiler's own routines in `crate.a`."""
    libc = ROOT / "cc" / triple / "sysroot/lib64"
    (WORK / "bin").mkdir(parents=True)
    (WORK / "python").symlink_to(ROOT / "python/bin/python3.12")
    loader = WORK / "loader"
    loader.symlink_to(next(libc.glob("ld-linux*")))

    rustc = [str(loader), str(ROOT / "rust/bin/rustc")]
    # Build scripts are programs too. The last two options change nothing in a macro's library.
    linker = [f"cc/bin/{triple}-gcc", f"-Wl,--dynamic-linker={loader}", f"-Wl,-rpath,{libc}"]
    add_launcher("tvm-ffi-config", loader, "print('tvm-ffi/lib')")
    add_launcher(
        "cc",
        loader,
        f"os.chdir({str(ROOT)!r})",
        f"os.execve({linker[0]!r}, {linker!r} + sys.argv[1:], {dict(os.environ)!r})",
    )
    # Messages and panics then name files from the action's folder, as those of C++ do.
    options = [f"--remap-path-prefix={ROOT}=", f"-Clinker={WORK / 'bin/cc'}", "-Clinker-features=-lld"]
    compiler = add_launcher(
        "rustc",
        loader,
        f"relative = '--remap-path-prefix==' + os.path.relpath('.', {str(ROOT)!r})",
        f"os.execv({rustc[0]!r}, {rustc!r} + sys.argv[1:] + [relative] + {options!r})",
    )
    variables = {
        "PATH": WORK / "bin",
        "LD_LIBRARY_PATH": f"{ROOT / 'rust/lib'}:{libc}",
        "TMPDIR": WORK,
        "CARGO_HOME": WORK / "home",
        "CARGO_TARGET_DIR": WORK / "target",
        "CARGO_PROFILE_RELEASE_LTO": "fat",
        "RUSTC": compiler,
    }
    if has_debug_information:
        variables["CARGO_PROFILE_RELEASE_DEBUG"] = "full"
    command: list[str | Path] = [loader, ROOT / "rust/bin/cargo", "rustc", "--manifest-path", ROOT / manifest]
    command += ["--release", "--locked", "--offline", "--quiet", "--jobs=1", "--lib", "--crate-type=staticlib"]
    if (ROOT / "crates").is_dir():
        command += ["--config", ROOT / "crates/sources.toml", "--config", "source.fetched.directory='crates'"]
    command += ["--", f"--emit=obj={WORK / 'crate.o'},link={WORK / 'crate.a'}"]
    return subprocess.run(command, env=os.environ | {name: str(it) for name, it in variables.items()}).returncode


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("triple")
    parser.add_argument("-g", action="store_true")
    parser.add_argument("manifest", type=Path)
    parser.add_argument("object")
    arguments = parser.parse_args()
    status = build(arguments.triple, arguments.manifest, arguments.g)
    if status == 0:
        parts = ["out/cargo/crate.o", "out/cargo/crate.a"]
        status = subprocess.run([f"cc/bin/{arguments.triple}-ld", "-r", *parts, "-o", arguments.object]).returncode
    shutil.rmtree(WORK)
    return status


if __name__ == "__main__":
    sys.exit(main())
