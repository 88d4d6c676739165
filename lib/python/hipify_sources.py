"""Converts CUDA sources for ROCm, in a copy of a kernel: `TORCH FROM TO LIST`, where LIST has a source on each line.

Hipify writes its result under another name, so each source is replaced by a line that includes its result.
"""

import importlib
import importlib.util
import os
import sys
from pathlib import Path

torch, original, folder, listing = (Path(argument).resolve() for argument in sys.argv[1:])
for path in original.rglob("*"):
    if path.is_file():
        copy = folder / path.relative_to(original)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(path.read_bytes())
# As a package of its own, it loads without torch.
spec = importlib.util.spec_from_file_location("hipify", torch / "utils/hipify/__init__.py")
assert spec and spec.loader
sys.modules["hipify"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["hipify"])

sources = [folder / name for name in listing.read_text(encoding="utf-8").splitlines()]
results = importlib.import_module("hipify.hipify_python").hipify(
    project_directory=str(folder),
    output_directory=str(folder),
    header_include_dirs=sorted({str(path.parent) for path in folder.rglob("*")}),
    includes=["*"],
    extra_files=[str(source) for source in sources],
    is_pytorch_extension=True,
    hipify_extra_files_only=True,
    show_progress=False,
)
for source in sources:
    converted = results[str(source)].hipified_path
    if converted and Path(converted) != source:
        relative = Path(os.path.relpath(converted, source.parent)).as_posix()
        source.write_text(f'#include "{relative}"\n', encoding="utf-8")
