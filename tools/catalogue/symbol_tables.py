"""Regenerates the tables of what the libraries of toolkits, and those that come with torch, export.

    pip install pyelftools
    python tools/catalogue/symbol_tables.py toolkits cuda-13.4=FOLDER ...
    python tools/catalogue/symbol_tables.py torch WHEEL...

Each FOLDER holds a toolkit's libraries, or its stubs of them, at any depth. The table's other toolkits stay. A library
that FOLDER lacks keeps the functions that it has in the toolkit before, of the same major version.
Name the x86-64 Linux wheels of every torch release from 2.7 on, and of the cuDNN and NCCL that they require.
"""

import argparse
import io
import re
import textwrap
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from elftools.elf.elffile import ELFFile

LIB = Path(__file__).resolve().parents[2] / "lib"
# Each library's public names start with this. The rest are its own business.
PUBLIC = {
    "libcuda": "cu",
    "libcublas": "cublas",
    "libcublasLt": "cublasLt",
    "libcufft": "cufft",
    "libcufile": "cuFile",
    "libcupti": "cupti",
    "libcurand": "curand",
    "libcusolver": "cusolver",
    "libcusparse": "cusparse",
    "libnvidia-ml": "nvml",
    "libnvJitLink": "(__)?nvJitLink",
    "libnvrtc": "nvrtc",
    "libze_loader": "ze",
}


def exports(library: bytes, start: str) -> set[str]:
    table = ELFFile(io.BytesIO(library)).get_section_by_name(".dynsym")
    defined = (symbol for symbol in table.iter_symbols() if isinstance(symbol["st_shndx"], int))
    return {symbol.name for symbol in defined if re.match(start, symbol.name)}


def soname(library: bytes) -> str:
    (tag,) = ELFFile(io.BytesIO(library)).get_section_by_name(".dynamic").iter_tags("DT_SONAME")
    return str(tag.soname)


def write(name: str, origin: str, rows: Mapping[str, Iterable[str]]) -> None:
    lines = [f"# {line}" for line in textwrap.wrap(f"{origin} Written by tools/catalogue/symbol_tables.py.", 118)]
    for key, words in rows.items():
        # One line for each key, since a long key on every line would be most of the file.
        lines.append(f"{key}: {' '.join(sorted(words))}")
    (LIB / name).write_text("\n".join(lines) + "\n")


def listed_toolkits() -> dict[str, dict[str, set[str]]]:
    """The table as it is: for each toolkit, the functions of each library."""
    table: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for line in (LIB / "toolchains/exports.txt").read_text().splitlines():
        if not line.startswith("#"):
            key, symbols = line.split(": ")
            library, *toolkits = key.split()
            for toolkit in toolkits:
                table[toolkit][library].update(symbols.split())
    return table


def toolkit_table(pairs: list[str]) -> None:
    table = listed_toolkits()
    for toolkit, folder in (pair.split("=") for pair in pairs):
        earlier = [other for other in table if other < toolkit and other.split(".")[0] == toolkit.split(".")[0]]
        table[toolkit] = dict(table[max(earlier)]) if earlier else {}
        for name, start in PUBLIC.items():
            paths = [path for path in Path(folder).rglob(f"{name}.so*") if path.is_file()]
            if paths:
                library = paths[0].read_bytes()
                table[toolkit][soname(library)] = exports(library, start)
    toolkits: dict[tuple[str, str], list[str]] = defaultdict(list)
    for toolkit in sorted(table):
        for library_name, symbols in table[toolkit].items():
            for symbol in symbols:
                toolkits[library_name, symbol].append(toolkit)
    rows = defaultdict(list)
    for (library_name, symbol), having in sorted(toolkits.items()):
        rows[" ".join([library_name, *having])].append(symbol)
    write(
        "toolchains/exports.txt",
        "Each line has a library, the toolkits in which it exports these functions, and the functions. From NVIDIA's "
        "libraries and stubs for x86-64 Linux, and from Intel's Level Zero loader.",
        rows,
    )


def member(wheel: Path, pattern: str) -> bytes:
    with zipfile.ZipFile(wheel) as archive:
        return archive.read(next(name for name in archive.namelist() if re.search(pattern, name)))


def brought_by(torch: Path, wheels: list[Path]) -> set[str]:
    """The functions of OpenMP, cuDNN and NCCL that a process has once it has imported this torch."""
    required = member(torch, r"\.dist-info/METADATA$").decode()

    def pinned(name: str) -> Path:
        version = re.findall(rf"nvidia-{name}-cu\d+ ?\(?==([\d.]+)", required)[0]
        return next(wheel for wheel in wheels if re.match(rf"nvidia_{name}_cu\d+-{version}-", wheel.name))

    nccl = re.findall(r"^[\w *]+[ *](nccl[A-Z]\w+)\(", member(pinned("nccl"), "/nccl.h$").decode(), re.MULTILINE)
    cudnn = exports(member(pinned("cudnn"), r"/libcudnn\.so\.\d+$"), "cudnn")
    return {*nccl, *cudnn, *exports(member(torch, "/libgomp"), "GOMP_|omp_")}


def torch_table(wheels: list[Path]) -> None:
    releases: dict[tuple[int, int], set[str]] = {}
    for wheel in wheels:
        if found := re.match(r"torch-(\d+)\.(\d+).*x86_64", wheel.name):
            releases[int(found[1]), int(found[2])] = brought_by(wheel, wheels)
    rows: dict[str, set[str]] = {}
    for release in sorted(releases):
        lasting = set.intersection(*(symbols for later, symbols in releases.items() if later >= release))
        if added := lasting.difference(*rows.values()):
            rows["{}.{}".format(*release)] = added
    write(
        "audit/torch-libraries.txt",
        "The functions of OpenMP, cuDNN and NCCL that come with torch, by the release from which on all have them. "
        "From PyTorch's wheels for x86-64 Linux, and those of NVIDIA that they require.",
        rows,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=["toolkits", "torch"])
    parser.add_argument("inputs", nargs="+")
    arguments = parser.parse_args()
    if arguments.table == "toolkits":
        toolkit_table(arguments.inputs)
    else:
        torch_table([Path(wheel) for wheel in arguments.inputs])


if __name__ == "__main__":
    main()
