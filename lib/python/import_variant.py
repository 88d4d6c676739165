"""Imports the variant in the given folder."""

import importlib.util
import json
import sys
from pathlib import Path


def import_variant(folder: Path) -> None:
    metadata = json.loads((folder / "metadata.json").read_text(encoding="utf-8"))
    name = metadata["id"]
    archive = folder / f"{name}.zip"
    if archive.exists() or metadata.get("kernel-depends"):
        # Only the loader can open these. It judges the GPU too, which need not be the one that the variant is for.
        import kernels

        kernels.get_local_kernel(folder, check_arch=False)
        return
    spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


if __name__ == "__main__":
    import_variant(Path(sys.argv[1]))
