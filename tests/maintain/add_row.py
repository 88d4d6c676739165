"""Appends a row to the toolchain catalogue, with the components that it needs and the catalogue lacks.

    python tests/maintain/add_row.py 2.16.0 cpu cuda-13.2

Needs micromamba and pip. Nothing that is already in lib/toolchains/ is changed.
"""

import argparse
import hashlib
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import tomllib

CATALOGUE = Path(__file__).resolve().parents[2] / "lib/toolchains"
SYSTEM = "x86_64-linux"
COMPILER = f"gcc-13.4-{SYSTEM}"
PYTHON = f"python-3.12-{SYSTEM}"
TRIPLE = "x86_64-conda-linux-gnu"

Table = dict[str, Any]


def toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + "".join(f"  {toml_value(item)},\n" for item in value) + "]"
    return json.dumps(value)


def append(file: str, header: str, table: Table) -> None:
    with (CATALOGUE / file).open("a") as out:
        out.write(f"\n{header}\n" + "".join(f"{key} = {toml_value(value)}\n" for key, value in table.items()))


def read(file: str) -> Table:
    return tomllib.loads((CATALOGUE / file).read_text())


def micromamba(prefix: Path, *arguments: str) -> Table:
    command = ["micromamba", "create", "--yes", "--json", "--override-channels", "-c", "conda-forge", "-p", str(prefix)]
    answer: Table = json.loads(subprocess.run([*command, *arguments], check=True, capture_output=True).stdout)
    return answer


def conda(specs: list[str], only: str = ".*", **extra: str) -> list[Table]:
    """Solves `specs` and pins the packages whose names match `only`."""
    with tempfile.TemporaryDirectory() as folder:
        packages = micromamba(Path(folder, "env"), "--dry-run", *specs)["actions"]["LINK"]
    return [
        {"conda": f"{package['subdir']}/{package['fn']}", "size": package["size"], "sha256": package["sha256"], **extra}
        for package in sorted(packages, key=lambda package: package["name"])
        if re.fullmatch(only, package["name"])
    ]


def wheel(requirement: str, **extra: str) -> Table:
    with tempfile.TemporaryDirectory() as folder:
        target = ["--python-version", "3.12", "--platform", "manylinux_2_28_x86_64", "--only-binary", ":all:"]
        subprocess.run(
            [
                sys.executable,
                "-m",
                "pip",
                "download",
                "-q",
                "--no-deps",
                "--no-cache-dir",
                "-d",
                folder,
                *target,
                requirement,
            ],
            check=True,
        )
        (path,) = Path(folder).iterdir()
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return {"wheel": path.name, "size": path.stat().st_size, "sha256": digest, **extra}


def compiler() -> Table:
    needed = "(gxx|gcc|binutils|ld)_impl_.*|lib(gcc|stdcxx)-devel_.*|sysroot_.*|kernel-headers_.*|zstd"
    # GCC 7's libraries are within manylinux_2_28: what they lack is linked statically.
    baseline = conda(["--no-deps", "libstdcxx-ng=7.5", "libgcc-ng=7.5"], into="baseline")
    return {
        # Without `specs`, GCC does not add an RPATH to its prefix.
        "skip": [
            "*share/*",
            "*/locale/*",
            "*/gconv/*",
            "*/sysroot/*bin/*",
            "*/plugin/*",
            "*/lto1",
            "*lto-dump",
            "*san.*",
            "*/cc1obj*",
            "*/specs",
        ],
        "archives": conda(["gxx_impl_linux-64=13.4", "sysroot_linux-64=2.28"], needed) + baseline,
    }


def cuda(version: str) -> Table:
    specs = [f"cuda-version={version}", "cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cuobjdump", "cuda-nvrtc-dev"]
    specs += ["cuda-profiler-api", "libcublas-dev", "libcurand-dev", "libcusolver-dev", "libcusparse-dev"]
    needed = "cuda-(nvcc|nvvm|crt|cccl|cudart.*_linux|cuobjdump|nvrtc-dev|profiler).*|libcu.*-dev"
    return {
        "skip": ["*share/*", "*/stubs/*", "*libnvvm*", "*lib/libcu[brs]*", "*lib/libnv*", "*.pc"],
        "archives": conda(specs, needed),
    }


def cuda_archs(version: str) -> list[str]:
    """What this release of nvcc lists as its real architectures."""
    with tempfile.TemporaryDirectory() as folder:
        micromamba(Path(folder, "env"), f"cuda-version={version}", "cuda-nvcc-tools")
        text = subprocess.run(
            [Path(folder, "env/bin/nvcc"), "--help"], check=True, capture_output=True, text=True
        ).stdout
    found = {(int(major), int(minor), suffix) for major, minor, suffix in re.findall(r"'sm_(\d+)(\d)([af]?)'", text)}
    return [f"{major}.{minor}{suffix}" for major, minor, suffix in sorted(found)]


def torch(version: str) -> Table:
    libraries = [f"lib/lib{name}.so" for name in ("c10", "c10_cuda", "torch", "torch_cpu", "torch_cuda")]
    return {"keep": ["include/*"], "stubs": libraries, "archives": [wheel(f"torch=={version}", inside="torch")]}


def tool(specs: list[str], only: str = ".*") -> Table:
    skip = ["share/doc/*", "share/man/*", "*/Help/*", "share/terminfo/*", "include/*", "*.a", "doc/*", "man/*"]
    return {"skip": skip, "archives": conda(specs, only)}


def python() -> Table:
    keep = ["include/*", "bin/python3.12", "lib/python3.12/*.py", "lib/python3.12/lib-dynload/*"]
    return {"keep": keep, "skip": ["*/test/*", "*/idlelib/*"], "archives": conda(["python=3.12"], "python")}


def add_component(name: str, make: Any) -> str:
    if name not in read("components.toml"):
        append("components.toml", f'["{name}"]', make())
    return name


def add_row(release: str, compute: str) -> None:
    short = ".".join(release.split(".")[:2])
    rows = read("rows.toml").get("row", [])
    if any((row["torch"], row["compute"], row["system"]) == (short, compute, SYSTEM) for row in rows):
        return
    mounts = {
        "cc": add_component(COMPILER, compiler),
        "python": add_component(PYTHON, python),
        "torch": add_component(f"torch-{release}-{SYSTEM}", lambda: torch(release)),
    }
    row: Table = {"torch": short, "compute": compute, "system": SYSTEM, "triple": TRIPLE, "mounts": mounts}
    if compute != "cpu":
        version = compute.removeprefix("cuda-")
        mounts["cuda"] = add_component(f"{compute}-{SYSTEM}", lambda: cuda(version))
        known = [other["archs"] for other in rows if other["mounts"].get("cuda") == mounts["cuda"]]
        row["archs"] = known[0] if known else cuda_archs(version)
    append("rows.toml", "[[row]]", row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("torch", help="the release whose wheel is compiled against, such as 2.16.0")
    parser.add_argument("computes", nargs="+", metavar="cpu|cuda-X.Y")
    arguments = parser.parse_args()
    add_component(f"bubblewrap-{SYSTEM}", lambda: tool(["bubblewrap"], "bubblewrap|libcap"))
    add_component(f"uv-{SYSTEM}", lambda: tool(["uv"], "uv|zstd|liblzma|libgcc|libstdcxx"))
    add_component(f"micromamba-{SYSTEM}", lambda: tool(["micromamba"], "micromamba"))
    add_component(f"cmake-{SYSTEM}", lambda: tool(["cmake", "ninja"]))
    for compute in arguments.computes:
        add_row(arguments.torch, compute)


if __name__ == "__main__":
    main()
