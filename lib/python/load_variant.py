"""Loads the variant in the given folder with the `kernels` loader."""

import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    if importlib.util.find_spec("kernels") is None:
        sys.exit(f"This Python has no loader. Install it: {sys.executable} -m pip install kernels pytest")

    import kernels

    kernels.get_local_kernel(Path(sys.argv[1]))
