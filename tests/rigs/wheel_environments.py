"""Packs one wheel of relu with CPU, CUDA 12 and CUDA 13 variants, and installs it from its pages into clean Pythons.

    python tests/rigs/wheel_environments.py FOLDER

Run it with the tests' Python. It downloads about 10 GB into FOLDER, and leaves the wheel in FOLDER/wheels.
Each variant computes if it can here: the CUDA ones need a GPU.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from harness import ROOT, kernel_builder, run
from installed import conda
from wheels import audited_tag

TORCH = "2.11"
CPU, CUDA_12, CUDA_13 = (f"torch211-cxx11-{compute}-x86_64-linux" for compute in ("cpu", "cu126", "cu130"))
# Python, conda-forge's build of torch (without one, pip finds a torch by the wheel's metadata), page, variant.
CASES = [
    ("3.10", "cpu_generic", "cpu", CPU),
    ("3.14", "cpu_generic", "cpu", CPU),
    ("3.12", "cuda129_generic", "cu126", CUDA_12),
    ("3.14", None, "cu130", CUDA_13),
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
    variants = [f"--variant={name}" for name in (CPU, CUDA_12, CUDA_13)]
    kernel_builder("build", ROOT / "kernels/relu", "--out", folder / "build", *variants)
    wheel = Path(kernel_builder("wheel", folder / "build", "--out", folder / "wheels", "--index").stdout.strip())
    run(sys.executable, "-m", "twine", "check", "--strict", wheel)
    print(f"{wheel.name}: {wheel.stat().st_size} bytes, {audited_tag(wheel)} by auditwheel")
    for version, build, page, variant in CASES:
        packages = [f"python={version}", "python-gil", "pip", *([f"pytorch={TORCH}={build}*"] if build else [])]
        prefix = conda(folder / f"{version}-{build or 'pip'}", *packages, env={"CONDA_OVERRIDE_CUDA": "12.9"})
        python = prefix / "bin/python"
        pip = [python, "-m", "pip", "--quiet"]
        run(*pip, "uninstall", "--yes", "relu")
        if not build:
            run(*pip, "install", "--no-compile", "--no-cache-dir", wheel)
            run(*pip, "uninstall", "--yes", "relu")
        # No index, where the name may be someone else's.
        run(*pip, "install", "relu", "--no-index", "--find-links", folder / f"wheels/{page}.html")
        print(run(python, "-c", CHECK, variant).stdout, end="", flush=True)
        if variant != CPU:
            print(run(python, "-c", CHECK, CPU, env={"RELU_WHEEL_BACKEND": "cpu"}).stdout, end="", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
