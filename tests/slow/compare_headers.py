"""Checks that a kernel compiles to the same code with trimmed headers as with full ones.

    python tests/slow/compare_headers.py KERNEL... [--variant V] [--arch 9.0]

Builds a copy of each kernel both ways, with host code unoptimised so that every call is still there, and compares the
GPU code, the instructions and callees of every host function, and the symbols left for the loader to find.
Needs a built binary and binutils.
"""

import argparse
import json
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import tomllib

sys.path.extend(str(Path(__file__).resolve().parents[2] / name) for name in ("tests/support", "tools"))

from harness import CPU, build, run

Function = tuple[str, tuple[str, ...]]
# These also set up the unused globals of torch's and Thrust's headers, of which a trimmed build has fewer.
# `tm_clones` are the C runtime's, and refer to whatever lies at the end of the data.
INITIALISER = re.compile(
    r"__static_initialization_and_destruction|_GLOBAL__sub_I_|tm_clones|__sti__|__nv_cudaEntityRegisterCallback"
)
# Numbered or hashed by the compiler from all that a unit holds.
GENERATED = re.compile(r"(?<=_INTERNAL_)[0-9a-f]{8}|(?<=_GLOBAL__N__)[0-9a-f]{8}|(?<=__nv_static_)\d+__[0-9a-f]{8}")


def toml(table: dict[str, Any], path: tuple[str, ...] = ()) -> str:
    values = [f"{json.dumps(key)} = {json.dumps(value)}" for key, value in table.items() if not isinstance(value, dict)]
    tables = [toml(value, (*path, json.dumps(key))) for key, value in table.items() if isinstance(value, dict)]
    return "\n".join([f"[{'.'.join(path)}]" if path else "", *values, *tables])


def unoptimised_copy(kernel: Path, folder: Path) -> Path:
    shutil.copytree(kernel, folder, ignore=shutil.ignore_patterns("build", ".git"), copy_function=shutil.copyfile)
    for directory, _, _ in os.walk(folder):
        os.chmod(directory, 0o755)
    manifest = tomllib.loads((folder / "build.toml").read_text(encoding="utf-8-sig"))
    for section in [manifest["torch"], *manifest.get("kernel", {}).values()]:
        section.setdefault("cxx-flags", []).append("-O0")
        if section.get("backend") == "cuda":
            section.setdefault("cuda-flags", []).append("-O0")
    (folder / "build.toml").write_text(toml(manifest))
    return folder


def neutral(text: str, library: Path) -> str:
    """Without the ops name, whose hash tells the two builds apart."""
    return GENERATED.sub("", text.replace(library.name.split(".")[0], "OPS"))


def host_functions(library: Path) -> Counter[Function]:
    """Each function's instructions, with every address replaced by the name of its target or by nothing."""
    listing = neutral(run("objdump", "--disassemble", "--section=.text", "--no-show-raw-insn", library).stdout, library)
    functions = Counter[Function]()
    for name, body in re.findall(r"^[0-9a-f]+ <(.+)>:\n((?:.+\n)+)", listing, re.MULTILINE):
        body = re.sub(r"^ *[0-9a-f]+:\s*|-?0x[0-9a-f]+(?=\(%rip\))", "", body, flags=re.MULTILINE)
        body = re.sub(r"#.*[+-]0x[0-9a-f]+>|\b[0-9a-f]+ (?=<)|@plt", "", body)
        lines = [line.strip() for line in body.splitlines() if not re.search(r"\bnop|^xchg +%ax,%ax", line)]
        if not INITIALISER.search(name):
            # A constructor or destructor has two names for one address, and objdump shows either.
            functions[re.sub(r"(?<=[CD])2(?=[EI])", "1", name), tuple(lines)] += 1
    return functions


def undefined_symbols(library: Path) -> set[str]:
    return {
        line.split()[-1] for line in run("objdump", "--dynamic-syms", library).stdout.splitlines() if "*UND*" in line
    }


def gpu_code(library: Path, cuobjdump: Path) -> list[str]:
    """The PTX, and the bytes of each kernel's machine code and constants."""
    with tempfile.TemporaryDirectory() as folder:
        run(cuobjdump, "--extract-elf", "all", library, cwd=folder)
        listing = run(cuobjdump, "--dump-ptx", library, status=None).stdout
        code = [line for line in neutral(listing, library).splitlines() if line.startswith("\t")]
        for cubin in sorted(Path(folder).iterdir()):
            dump = neutral(run("readelf", "--wide", "--section-headers", cubin).stdout, library)
            # Bank 4 is the table of the addresses of globals, used or not.
            pattern = r"\] (\.(?:text|nv\.constant[0-3])\S*) +PROGBITS +\w+ (\w+) (\w+)"
            content = cubin.read_bytes()
            for name, start, size in re.findall(pattern, dump):
                code.append(f"{name} {content[int(start, 16) :][: int(size, 16)].hex()}")
    return sorted(code)


def compare(kernel: Path, variant: str, arch: str, cuobjdump: Path | None, out: Path | None) -> list[str]:
    """Prints what was compared, and returns the differences."""
    with tempfile.TemporaryDirectory() as name:
        copy = unoptimised_copy(kernel, Path(name, "kernel"))
        options = ["--archs", arch] if cuobjdump else []
        (report,) = build(copy, "--out", Path(name, "trimmed"), *options, variant=variant).json["variants"]
        build(copy, "--out", Path(name, "full"), "--full-headers", *options, variant=variant)
        trimmed, full = (next(Path(name, kind, variant).glob("*.so")) for kind in ("trimmed", "full"))
        for kind in ("trimmed", "full") if out else ():
            shutil.copytree(Path(name, kind), Path(out or "", kernel.name, kind), dirs_exist_ok=True)

        functions, full_functions = host_functions(trimmed), host_functions(full)
        differences = [f"host function {name}" for name, _ in functions - full_functions]
        # With more to link, the full build may take a function from the static libstdc++ in place of the shared one.
        known = undefined_symbols(full) | {name for name, _ in full_functions}
        differences += [f"undefined symbol {name}" for name in undefined_symbols(trimmed) - known]
        code = gpu_code(trimmed, cuobjdump) if cuobjdump else []
        if cuobjdump and code != gpu_code(full, cuobjdump):
            differences.append("GPU code")
        if not functions or cuobjdump and not code:
            differences.append("nothing was found to compare")
    print(
        f"{kernel.name}: {report['compiled'] + report['cached']} units, {report['fell_back']} fell back; "
        f"{functions.total()} host functions, {sum(line.startswith('.text') for line in code)} GPU functions; "
        f"{len(differences)} differences",
        flush=True,
    )
    return differences


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kernels", nargs="+", type=Path)
    parser.add_argument("--variant", default=CPU)
    parser.add_argument("--arch", default="9.0")
    parser.add_argument("--cuobjdump", type=Path, default=shutil.which("cuobjdump"))
    parser.add_argument("--out", type=Path, help="keep both builds here, to run the kernel's tests on them")
    arguments = parser.parse_args()
    is_cuda = re.search(r"-cu\d", arguments.variant)
    if is_cuda and arguments.cuobjdump is None:
        parser.error("a CUDA variant needs --cuobjdump; the cache's CUDA toolchain has one in bin/")
    cuobjdump = arguments.cuobjdump if is_cuda else None
    failed = False
    for kernel in arguments.kernels:
        for difference in compare(kernel, arguments.variant, arguments.arch, cuobjdump, arguments.out):
            print(f"  differs: {difference}", flush=True)
            failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main()
