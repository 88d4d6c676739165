"""Compares the GPU machine code that kernel-builder makes with plain nvcc's, function by function.

    python3 tools/compare_machine_code.py KERNEL --variant V [--archs "8.0;9.0"] [--unit GLOB]

Plain nvcc gets the plan's own command line, with all of torch's headers. The exit status is 1 if a function differs.
It needs pyelftools.
"""

import argparse
import fnmatch
import hashlib
import json
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from elftools.elf.elffile import ELFFile

ROOT = Path(__file__).resolve().parents[1]
# An architecture, a function's name, and the hash of its code and of what it reserves.
Function = tuple[str, str, str]


def output_of(*command: object, cwd: Path | None = None) -> str:
    done = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr[-3000:]}")
    return done.stdout


def without_module_id(name: str) -> str:
    """nvcc makes the id of a source's real path. It is in the names of what has no external linkage."""
    while found := re.search(r"(\d\d)(_GLOBAL__N_|_INTERNAL_)", name):
        name = name[: found.start()] + "@" + name[found.start(2) + int(found[1]) :]
    return re.sub(r"^__nv_static_\d+_\w+?_(?=_Z)", "", name)


def functions(cuobjdump: Path, unit: Path) -> Counter[Function]:
    found: Counter[Function] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        output_of(cuobjdump, "--extract-elf", "all", unit, cwd=Path(folder))
        for cubin in Path(folder).glob("*.cubin"):
            with cubin.open("rb") as file:
                sections = {section.name: section for section in ELFFile(file).iter_sections()}
                for name in (name.removeprefix(".text.") for name in sections if name.startswith(".text.")):
                    reserved = (f".nv.shared.{name}", f".nv.constant0.{name}")
                    sizes = [sections[it].data_size for it in reserved if it in sections]
                    code = hashlib.sha256(sections[f".text.{name}"].data() + repr(sizes).encode())
                    found[cubin.suffixes[-2][1:], without_module_id(name), code.hexdigest()] += 1
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kernel", type=Path)
    parser.add_argument("--variant", required=True)
    parser.add_argument("--archs")
    parser.add_argument("--unit", default="*.cu")
    parser.add_argument("--binary", type=Path, default=ROOT / "target/debug/kernel-builder")
    options = parser.parse_args()
    chosen = [options.kernel, "--variant", options.variant]
    archs = ["--archs", options.archs] if options.archs else []

    folders = json.loads(output_of(options.binary, "fetch", *chosen, "--json"))[options.variant]
    differing = 0
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        kept = ["--unit", options.unit, "--objects", work / "ours", "--out", work / "variants"]
        output_of(options.binary, "build", *chosen, *archs, "--engine", "local", *kept)
        planned = output_of(options.binary, "plan", *chosen, *archs, "--cmake", work / "cmake", "--json")
        folders |= {"src": options.kernel.resolve(), "generated": work / "cmake" / options.variant / "generated"}
        for mount, folder in folders.items():
            (work / mount).symlink_to(folder)
        (work / "out").mkdir()
        for unit in json.loads(planned)["variants"][0]["units"]:
            if not (unit["source"].endswith(".cu") and fnmatch.fnmatch(unit["source"], options.unit)):
                continue
            output_of(*unit["command"], cwd=work)
            objects = [work / "ours" / options.variant / f"{unit['source']}.o", work / "out/unit.o"]
            ours, plain = (functions(work / "cuda/bin/cuobjdump", path) for path in objects)
            different = sorted({function[:2] for function in (ours - plain) + (plain - ours)})
            print(f"{unit['source']}: {plain.total()} functions, {len(different)} differ", flush=True)
            for arch, function in different:
                print(f"  {arch} {function}")
            differing += len(different)
    raise SystemExit(differing > 0)


if __name__ == "__main__":
    main()
