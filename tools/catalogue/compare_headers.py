"""Checks that a kernel or a project compiles to the same code with trimmed headers as with full ones.

    python3 tools/catalogue/compare_headers.py [SOURCE] [--variant V]... [--arch 9.0] [--python 3.12] [-- FLAGS]

Builds it both ways, with no host function inlined so that every call is still there, and compares the GPU code, the
instructions and callees of every host function, and the symbols left for the loader to find.
A project is anything that `kernel-builder wheel` takes, and FLAGS are for that command.
The exit status is 1 if something differs, or if no unit was trimmed. It needs binutils and pyelftools.

By default the source is the kernel header-check/, and the variants are the CPU's for each release in
lib/trim/compared-releases.txt.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomllib
from elftools.elf.elffile import ELFFile

sys.path.append(str(Path(__file__).resolve().parents[1]))

from compare_machine_code import ROOT, output_of

RELEASES = ROOT / "lib/trim/compared-releases.txt"
CHECK_KERNEL = Path(__file__).with_name("header-check")
Function = tuple[str, tuple[str, ...]]
# These also set up the unused globals of torch's headers, of which a trimmed build has fewer.
# `tm_clones` are the C runtime's, and refer to whatever lies at the end of the data.
INITIALISER = re.compile(
    r"__static_initialization_and_destruction|_GLOBAL__sub_I_|tm_clones|__sti__|__nv_cudaEntityRegisterCallback"
)
# Numbered or hashed by the compiler from all that a unit holds.
GENERATED = re.compile(
    r"(?<=_INTERNAL_)[0-9a-f]{8}|(?<=_GLOBAL__N__)[0-9a-f]{8}|(?<=__nv_static_)\d+__[0-9a-f]{8}"
    r"|(?<=_ZL)\d+kernel_builder_block_\d+"
)
# A constructor or destructor has two names for one address, and objdump shows either.
SECOND_NAME = re.compile(r"(?<=[CD])2(?=[EIB])|(?<=CI)2")
# Without the second, GCC leaves out the clean-up after a call if it happens to have compiled the callee already, and
# has seen it throw nothing. That order differs with the headers.
HOST_FLAGS = ["-O0", "-fnon-call-exceptions"]
# A project's own `-O3` comes after our flags. These hold all the same, and keep GCC from looking across functions.
PROJECT_FLAGS = """-fnon-call-exceptions -fno-inline -fno-partial-inlining -fno-devirtualize -fno-ipa-cp -fno-ipa-sra
    -fno-ipa-ra -fno-ipa-icf -fno-ipa-modref -fno-ipa-pure-const -fno-ipa-reference -fno-ipa-stack-alignment
    -fno-reorder-blocks-and-partition""".split()


@dataclass
class Builds:
    """One variant, built both ways."""

    # Each library with its namesake: trimmed, then full.
    libraries: list[tuple[Path, Path]]
    # What `--json` says of the trimmed build.
    report: dict[str, Any]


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
        section.setdefault("cxx-flags", []).extend(HOST_FLAGS)
        if section.get("backend") == "cuda":
            section.setdefault("cuda-flags", []).extend(HOST_FLAGS)
    (folder / "build.toml").write_text(toml(manifest))
    return folder


def neutral(text: str, library: Path) -> str:
    """Without the ops name, whose hash tells the two builds apart."""
    if library.name.startswith("_"):
        text = text.replace(library.name.split(".")[0], "OPS")
    return GENERATED.sub("", text)


def has_section(library: Path, name: str) -> bool:
    with library.open("rb") as file:
        return ELFFile(file).get_section_by_name(name) is not None


def ends_if_stripped(library: Path) -> dict[int, int] | None:
    """By its address, where each exported function ends."""
    if has_section(library, ".symtab"):
        return None
    symbols = output_of("nm", "--dynamic", "--defined-only", "--print-size", library)
    sized = re.findall(r"^([0-9a-f]+) ([0-9a-f]{8,}) ", symbols, re.MULTILINE)
    return {int(start, 16): int(start, 16) + int(size, 16) for start, size in sized}


def host_functions(library: Path) -> Counter[Function]:
    """Each function's instructions, with every address replaced by the name of its target or by nothing."""
    listing = neutral(output_of("objdump", "--disassemble", "--section=.text", "--no-show-raw-insn", library), library)
    listing = SECOND_NAME.sub("1", listing)
    ends = ends_if_stripped(library)
    functions = Counter[Function]()
    for start, name, body in re.findall(r"^([0-9a-f]+) <(.+)>:\n((?:.+\n)+)", listing, re.MULTILINE):
        if ends is not None:
            # Objdump counts each nameless function as a part of the one before it.
            end = ends.get(int(start, 16), 0)
            body = "".join(line for line in body.splitlines(keepends=True) if int(line.split(":")[0], 16) < end)
            body = re.sub(rf"<(?!{re.escape(name)}\+)\S+[+-]0x[0-9a-f]+>", "<>", body)
        body = re.sub(r"^ *[0-9a-f]+:\s*|-?0x[0-9a-f]+(?=\(%rip\))", "", body, flags=re.MULTILINE)
        body = re.sub(r"#.*[+-]0x[0-9a-f]+>|\b[0-9a-f]+ (?=<)|@plt", "", body)
        lines = [line.strip() for line in body.splitlines() if not re.search(r"\bnop|^xchg +%ax,%ax", line)]
        if lines and not INITIALISER.search(name):
            functions[name, tuple(lines)] += 1
    return functions


def undefined_symbols(library: Path) -> set[str]:
    lines = output_of("objdump", "--dynamic-syms", library).splitlines()
    return {SECOND_NAME.sub("1", line.split()[-1]) for line in lines if "*UND*" in line}


def gpu_code(library: Path, cuobjdump: Path) -> list[str]:
    """The PTX, and the bytes of each kernel's machine code and constants."""
    with tempfile.TemporaryDirectory() as folder:
        output_of(cuobjdump, "--extract-elf", "all", library, cwd=Path(folder))
        # It fails if the library has no PTX.
        listing = subprocess.run([cuobjdump, "--dump-ptx", library], capture_output=True, text=True).stdout
        code = [line for line in neutral(listing, library).splitlines() if line.startswith("\t")]
        for cubin in sorted(Path(folder).iterdir()):
            dump = neutral(output_of("readelf", "--wide", "--section-headers", cubin), library)
            # Bank 4 is the table of the addresses of globals, used or not.
            pattern = r"\] (\.(?:text|nv\.constant[0-3])\S*) +PROGBITS +\w+ (\w+) (\w+)"
            content = cubin.read_bytes()
            for name, start, size in re.findall(pattern, dump):
                code.append(f"{name} {content[int(start, 16) :][: int(size, 16)].hex()}")
    return sorted(code)


def build_kernel(kernel: Path, chosen: list[str], out: Path, binary: Path) -> Builds:
    build = [binary, "build", kernel, *chosen, "--engine", "local", "--json"]
    (report,) = json.loads(output_of(*build, "--out", out / "trimmed"))["variants"]
    output_of(*build, "--out", out / "full", "--full-headers")
    trimmed, full = (next((out / kind / report["name"]).glob("*.so")) for kind in ("trimmed", "full"))
    return Builds([(trimmed, full)], report)


def build_project(chosen: list[str], out: Path, scratch: Path, options: argparse.Namespace) -> Builds:
    build = [options.binary, "wheel", options.source, *chosen, "--python", options.python, *options.flags, "--json"]
    for variable in ("CFLAGS", "CXXFLAGS"):
        build += ["--env", f"{variable}={' '.join(PROJECT_FLAGS)}"]
    build += ["--env", f"NVCC_APPEND_FLAGS=-Xcompiler={','.join(PROJECT_FLAGS)}"]
    # A wheel that is taken whole from the cache comes with no account of its units.
    build += ["--env", f"COMPARE_HEADERS_RUN={scratch.name}"]
    reports = {}
    for kind, flags in ("trimmed", []), ("full", ["--full-headers"]):
        (reports[kind],) = json.loads(output_of(*build, "--out", out / kind, *flags))["cells"]
        with zipfile.ZipFile(reports[kind]["wheel"]) as wheel:
            wheel.extractall(scratch / kind)
    libraries = sorted(path.relative_to(scratch / "full") for path in (scratch / "full").rglob("*.so"))
    return Builds([(scratch / "trimmed" / path, scratch / "full" / path) for path in libraries], reports["trimmed"])


def compare(variant: str, options: argparse.Namespace) -> list[str]:
    """Prints what was compared, and returns the differences."""
    fetched = json.loads(output_of(options.binary, "fetch", CHECK_KERNEL, "--variant", variant, "--json"))
    toolkit = fetched[variant].get("cuda")
    chosen = ["--variant", variant, *(["--archs", options.arch] if toolkit else [])]
    functions = Counter[Function]()
    code = []
    differences = []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        out = options.out or scratch / "out"
        if (options.source / "build.toml").is_file():
            builds = build_kernel(unoptimised_copy(options.source, scratch / "kernel"), chosen, out, options.binary)
        else:
            builds = build_project(chosen, out, scratch, options)
        for trimmed, full in builds.libraries:
            own_functions, full_functions = host_functions(trimmed), host_functions(full)
            functions += own_functions
            differences += [f"host function {name}" for name, _ in own_functions - full_functions]
            # With more to link, the full build may take a function from the static libstdc++, and not the shared one.
            known = undefined_symbols(full) | {name for name, _ in full_functions}
            differences += [f"undefined symbol {name}" for name in undefined_symbols(trimmed) - known]
            if toolkit and has_section(full, ".nv_fatbin"):
                own_code, full_code = (gpu_code(library, Path(toolkit, "bin/cuobjdump")) for library in (trimmed, full))
                code += own_code
                if own_code != full_code:
                    differences.append(f"GPU code of {trimmed.name}")
    report = builds.report
    units = report["compiled"] + report["cached"]
    if not functions or toolkit and not code:
        differences.append("nothing was found to compare")
    if "trim" not in report["steps"] or report["fell_back"] == units:
        differences.append(f"no unit was trimmed: is the release in {RELEASES.name}, and the binary built since?")
    print(
        f"{variant}: {units} units, {report['fell_back']} fell back; "
        f"{functions.total()} host functions, {sum(line.startswith('.text') for line in code)} GPU functions; "
        f"{len(differences)} differences",
        flush=True,
    )
    return differences


def listed_variants() -> list[str]:
    releases = [line for line in RELEASES.read_text().splitlines() if not line.startswith("#")]
    return [f"torch{release.replace('.', '')}-cxx11-cpu-x86_64-linux" for release in releases]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", nargs="?", type=Path, default=CHECK_KERNEL)
    parser.add_argument("--variant", dest="variants", action="append")
    parser.add_argument("--arch", default="9.0")
    parser.add_argument("--python", default="3.12", help="for a project")
    parser.add_argument("--out", type=Path, help="a new folder that keeps both builds, to run tests on them")
    parser.add_argument("--binary", type=Path, default=ROOT / "target/debug/kernel-builder")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:split], argparse.Namespace(flags=sys.argv[split + 1 :]))
    failed = False
    for variant in options.variants or listed_variants():
        for difference in compare(variant, options):
            print(f"  differs: {difference}", flush=True)
            failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main()
