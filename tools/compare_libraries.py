"""Compares the GPU machine code of wheels or built variants with that of a first one, function by function.

    python3 tools/compare_libraries.py path/to/cuobjdump PLAIN OTHER...

The exit status is 1 if a function differs. It needs pyelftools.
"""

import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

from compare_machine_code import Function, functions


def all_functions(cuobjdump: Path, built: Path) -> Counter[Function]:
    with tempfile.TemporaryDirectory() as folder:
        if built.is_file():
            zipfile.ZipFile(built).extractall(folder)
            built = Path(folder)
        with_gpu_code = (path for path in built.resolve().rglob("*.so") if b".nv_fatbin" in path.read_bytes())
        return sum((functions(cuobjdump, path) for path in with_gpu_code), Counter())


def main() -> None:
    if len(sys.argv) < 4:
        raise SystemExit(__doc__)
    cuobjdump, first, *others = (Path(it).absolute() for it in sys.argv[1:])
    plain = all_functions(cuobjdump, first)
    differing = 0
    for other in others:
        own = all_functions(cuobjdump, other)
        different = sorted({function[:2] for function in (own - plain) + (plain - own)})
        print(f"{other.name}: {own.total()} functions, {len(different)} differ", *different, sep="\n  ", flush=True)
        differing += len(different)
    raise SystemExit(differing > 0 or not plain)


if __name__ == "__main__":
    main()
