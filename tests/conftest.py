import os

from harness import ROOT

pytest_plugins = ["hub.fixtures"]

os.environ.setdefault("KERNEL_BUILDER_CACHE", str(ROOT / "target/test/cache"))
# An installed Nix would otherwise become the engine of every test.
os.environ["KERNEL_BUILDER_ENGINE"] = "local"
for name in ("MAX_JOBS", "NVCC_THREADS", "CUTLASS_SRC_DIR", "KERNEL_BUILDER_CACHE_SIZE", "GITHUB_ACTIONS"):
    os.environ.pop(name, None)
