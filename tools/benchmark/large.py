"""Writes kernels of any size, whose sources include no torch header."""

import json
from pathlib import Path

# As in generated kernels, sources come in folders, each a section with a header of its own.
SECTION_SIZE = 100

GENERAL = """\
[general]
name = "large"
version = 1
edition = 5
license = "MIT"
backends = ["cpu"]

[torch]
src = ["torch-ext/binding.cpp"]
"""


def write(
    folder: Path, sources: int, salt: str = "", stem: str = "forward_hdim128_bf16_causal_", empty: bool = False
) -> Path:
    """Source `n` defines `int unit_n()`, which returns `n`. Another `salt` makes every unit new to the cache.

    `empty` sources define nothing, and take no blocks that a disk would be slow to free.
    """
    files = {
        "build.toml": GENERAL,
        "kernel-builder.toml": 'snapshot = "2026-09-02"\n',
        "torch-ext/binding.cpp": '#include "registration.h"\nREGISTER_EXTENSION(TORCH_EXTENSION_NAME)\n',
        "torch-ext/large/__init__.py": "",
    }
    for first in range(0, sources, SECTION_SIZE):
        name = f"from_{first}"
        section = {f"{name}/first.h": f"// {salt}\n#define FIRST {first}\n"}
        for number in range(first, min(first + SECTION_SIZE, sources)):
            function = f'extern "C" int unit_{number}() {{ return FIRST + {number - first}; }}'
            section[f"{name}/{stem}{number}.cpp"] = "" if empty else f"#include <first.h>\n{function}\n"
        table = f'[kernel.{name}]\nbackend = "cpu"\ndepends = []\ninclude = ["{name}"]\n'
        files["build.toml"] += f"\n{table}src = {json.dumps(list(section), indent=2)}\n"
        files |= section
    return write_files(folder, files)


def write_with_shared_headers(folder: Path, count: int) -> Path:
    """`count` sources that all include 50 headers, for 14 variants."""
    files = {f"src/h{n}.h": f'#include "h{n + 1}.h"\n' for n in range(50)}
    files |= {f"src/s{n}.cpp": f'#include "h0.h"\nint f{n}() {{ return {n}; }}\n' for n in range(count)}
    manifest = (
        '[general]\nname = "large"\nversion = 1\nedition = 5\nlicense = "MIT"\nbackends = ["cpu", "cuda"]\n[torch]\n'
    )
    for backend in ("cpu", "cuda"):
        manifest += f'[kernel.{backend}]\nbackend = "{backend}"\ndepends = []\nsrc = {json.dumps(list(files))}\n'
    settings = 'snapshot = "2026-12-17"\n[matrix]\ntorch = ["2.11", "2.12", "2.13", "2.16"]\n'
    return write_files(folder, files | {"build.toml": manifest, "kernel-builder.toml": settings})


def write_files(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder
