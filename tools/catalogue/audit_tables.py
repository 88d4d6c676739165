"""Regenerates the derived tables of lib/audit/.

    pip install abi3info auditwheel
    python tools/catalogue/audit_tables.py TORCH_WHEEL...

Name one Linux wheel of every torch release from 2.7 on. Run it with a recent Python.
"""

import argparse
import json
import re
import sys
import textwrap
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from importlib import metadata, resources
from pathlib import Path

import abi3info
from abi3info.models import Data, Function

TABLES = Path(__file__).resolve().parents[2] / "lib/audit"
SHIM_HEADER = re.compile(r"torch/include/torch/csrc/(inductor/aoti_torch/(c|generated)|stable/c)/\w+\.h")
SHIM = re.compile(r"\b((?:aoti_)?torch_\w+)\s*[(,)]")
COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


def numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split("."))


def write(name: str, origin: str, rows: Mapping[str, Iterable[str]]) -> None:
    lines = textwrap.wrap(f"{origin} Written by tools/catalogue/audit_tables.py.", 118)
    lines = [f"# {line}" for line in lines]
    for key, words in rows.items():
        start = f"{key}: "
        lines += textwrap.wrap(
            " ".join(words), 120, initial_indent=start, subsequent_indent=start, break_on_hyphens=False
        )
    (TABLES / name).write_text("\n".join(lines) + "\n")


def by_version(added: Mapping[str, str]) -> dict[str, list[str]]:
    rows = defaultdict(list)
    for symbol in sorted(added, key=lambda symbol: (numbers(added[symbol]), symbol)):
        rows[added[symbol]].append(symbol)
    return rows


def python_tables() -> None:
    items: list[Function | Data] = [*abi3info.FUNCTIONS.values(), *abi3info.DATAS.values()]
    write(
        "python-abi.txt",
        "The symbols of Python's stable ABI, by the version that added them. From CPython's Misc/stable_abi.toml "
        f"(Python Software Foundation), by way of abi3info {metadata.version('abi3info')}.",
        by_version({item.symbol.name: str(item.added) for item in items}),
    )
    write(
        "python-modules.txt",
        f"The public modules of Python {sys.version_info.major}.{sys.version_info.minor}: sys.stdlib_module_names.",
        {"standard": sorted(name for name in sys.stdlib_module_names if not name.startswith("_"))},
    )


def manylinux_table() -> None:
    rows: dict[str, list[str]] = {}
    for policy in json.loads((resources.files("auditwheel") / "policy/manylinux-policy.json").read_text()):
        name = policy["name"]
        if "aarch64" not in policy["symbol_versions"]:
            continue
        for machine in ("x86_64", "aarch64"):
            limits = rows[f"{name} {machine}"] = []
            for family, versions in policy["symbol_versions"][machine].items():
                numbered = [version for version in versions if version[0].isdigit()]
                limits.append(f"{family}_{max(numbered, key=numbers, default='0')}")
                limits += [f"{family}_{version}" for version in versions if version not in numbered]
        rows[f"{name} libraries"] = sorted(policy["lib_whitelist"])
        rows[f"{name} aliases"] = policy["aliases"]
    write(
        "manylinux.txt",
        "For each policy: the newest symbol version of each family, the unnumbered versions, and the libraries that "
        f"a system has. From the policies of auditwheel {metadata.version('auditwheel')} (PyPA, MIT licence).",
        rows,
    )


def shims_of(path: Path) -> tuple[str, set[str]]:
    with zipfile.ZipFile(path) as wheel:
        names = wheel.namelist()
        release = next(found[1] for name in names if (found := re.match(r"torch-(\d+\.\d+).*\.dist-info/", name)))
        headers = "\n".join(wheel.read(name).decode() for name in names if SHIM_HEADER.fullmatch(name))
    return release, set(SHIM.findall(COMMENT.sub("", headers)))


def torch_table(wheels: list[Path]) -> None:
    releases = dict(map(shims_of, wheels))
    oldest, *later = sorted(releases, key=numbers)
    if [numbers(release) for release in (oldest, *later)] != [(2, 7 + step) for step in range(len(releases))]:
        sys.exit(f"need every release from 2.7 on, but got {', '.join([oldest, *later])}")
    added = {shim: release for release in reversed(later) for shim in releases[release] - releases[oldest]}
    write(
        "torch-shims.txt",
        f"The C functions of torch's stable ABI that {oldest} lacks, by the first release whose headers declare them. "
        f"From PyTorch's Linux wheels, {oldest} to {later[-1]}.",
        by_version(added),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wheels", nargs="+", type=Path)
    torch_table(parser.parse_args().wheels)
    python_tables()
    manylinux_table()


if __name__ == "__main__":
    main()
