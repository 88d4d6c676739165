"""Prints, as JSON, what the host engine must know of this Python and its torch. It does not import torch."""

import importlib.util
import json
import runpy
import sys
import sysconfig
from pathlib import Path
from typing import Any


def torch() -> "dict[str, Any] | None":
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    folder = Path(spec.origin).absolute().parent
    facts = runpy.run_path(str(folder / "version.py"))
    toolkits = {name: str(facts[name]) for name in ("cuda", "hip", "rocm", "xpu") if facts.get(name)}
    return {"folder": str(folder), "version": facts["__version__"], **toolkits}


# A folder called torch beside the user is not the installed one.
sys.path[:] = [folder for folder in sys.path if folder]
description = {
    "executable": sys.executable,
    "version": sys.version.split()[0],
    "prefix": sys.prefix,
    "base_prefix": sys.base_prefix,
    "include": sysconfig.get_path("include"),
    "is_free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    "torch": torch(),
}
print(json.dumps(description))
