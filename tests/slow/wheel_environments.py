"""Packs one wheel of relu with CPU, CUDA 12 and CUDA 13 variants, and installs it from its pages into clean Pythons.

    python tests/slow/wheel_environments.py FOLDER

Run it with the tests' Python. It downloads about 10 GB into FOLDER, and leaves the wheel in FOLDER/wheels.
Each variant computes if it can here: the CUDA ones need a GPU.
"""

import sys
from pathlib import Path

sys.path.extend(str(Path(__file__).resolve().parents[2] / name) for name in ("tests/support", "tools"))

from harness import ROOT, kernel_builder, run
from installed import conda
from wheels import audited_tag

VARIANTS = [
    f"torch{torch}-cxx11-{compute}-x86_64-linux" for torch in (210, 211) for compute in ("cpu", "cu126", "cu130")
]
# Python, conda-forge's torch (without one, pip finds a torch by the wheel's metadata), and what must be picked.
CASES = [
    ("3.10", "2.10=cpu_generic*", 210, "cpu"),
    ("3.14", "2.10=cpu_generic*", 210, "cpu"),
    ("3.13", "2.10=cuda129*", 210, "cu126"),
    ("3.14", None, 211, "cu130"),
]
CHECK = """
import pathlib, sys, relu, torch
variant = pathlib.Path(relu.__file__).parent.name
assert variant == sys.argv[1], variant
assert "kernels" not in sys.modules and not torch.cuda.is_initialized()
device = "cpu" if "-cpu-" in variant else "cuda"
assert torch._C._dispatch_has_kernel_for_dispatch_key(relu.ops.relu.default.name(), device.upper())
outcome = "registered its op; there is no GPU to run it"
if device == "cpu" or torch.cuda.is_available():
    x = torch.randn(10_000, device=device)
    assert torch.equal(relu.relu(x), torch.relu(x))
    outcome = "computed"
print(f"Python {sys.version.split()[0]}, torch {torch.__version__}, CUDA {torch.version.cuda}: {variant} {outcome}")
"""


def main(folder: Path) -> None:
    variants = [f"--variant={name}" for name in VARIANTS]
    kernel_builder("build", ROOT / "kernels/relu", "--out", folder / "build", *variants)
    wheel = Path(kernel_builder("wheel", folder / "build", "--out", folder / "wheels", "--index").stdout.strip())
    run(sys.executable, "-m", "twine", "check", "--strict", wheel)
    print(f"{wheel.name}: {wheel.stat().st_size} bytes, {audited_tag(wheel)} by auditwheel")
    for version, build, torch, toolkit in CASES:
        packages = [f"python={version}", "python-gil", "pip", *([f"pytorch={build}"] if build else [])]
        prefix = conda(folder / f"{version}-{toolkit}", *packages, env={"CONDA_OVERRIDE_CUDA": "12.9"})
        python = prefix / "bin/python"
        pip = [python, "-m", "pip", "--quiet"]
        run(*pip, "uninstall", "--yes", "relu")
        if not build:
            run(*pip, "install", "--no-compile", "--no-cache-dir", wheel)
            run(*pip, "uninstall", "--yes", "relu")
        # No index, where the name may be someone else's.
        run(*pip, "install", "relu", "--no-index", "--find-links", folder / f"wheels/{toolkit}.html")
        for compute, asked in {"cpu": "cpu", toolkit: None}.items():
            variant = f"torch{torch}-cxx11-{compute}-x86_64-linux"
            print(run(python, "-c", CHECK, variant, env={"RELU_WHEEL_BACKEND": asked}).stdout, end="", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
