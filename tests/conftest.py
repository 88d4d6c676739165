import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import CPU, CUDA, ROOT, kernel_builder, run

pytest_plugins = ["hub.fixtures", "nix_fixtures"]

os.environ.setdefault("KERNEL_BUILDER_CACHE", str(ROOT / "target/test/cache"))
# An installed Nix would otherwise become the engine of every test.
os.environ["KERNEL_BUILDER_ENGINE"] = "local"
# And it would fetch the inputs of every flake that a test locks.
os.environ["KERNEL_BUILDER_NO_FLAKE_LOCK"] = "1"
for name in ("MAX_JOBS", "NVCC_THREADS", "CUTLASS_SRC_DIR", "KERNEL_BUILDER_CACHE_SIZE", "GITHUB_ACTIONS"):
    os.environ.pop(name, None)


@dataclass
class OwnCache:
    folder: Path

    @property
    def variables(self):
        return {"KERNEL_BUILDER_CACHE": self.folder}


@pytest.fixture
def own_cache(tmp_path):
    """A cache that has the CPU and CUDA toolchains and nothing else. Its files are links: replace them, do not edit."""
    shared = Path(os.environ["KERNEL_BUILDER_CACHE"])
    fetched = kernel_builder("fetch", ROOT / "kernels/relu", "--variant", CPU, "--variant", CUDA, "--json").json
    folders = {*fetched[CUDA].values(), kernel_builder("fetch", "--tool", "bubblewrap").stdout.strip()}
    # Beside the shared cache, since a link cannot cross file systems.
    with tempfile.TemporaryDirectory(dir=shared.parent) as parent:
        folder = Path(parent, "cache")
        (folder / "toolchains").mkdir(parents=True)
        run("cp", "-al", *folders, folder / "toolchains")
        yield OwnCache(folder)


@pytest.fixture(scope="session")
def bubblewrap():
    """A command prefix that runs a program in a user namespace, with the whole machine visible."""
    program = Path(kernel_builder("fetch", "--tool", "bubblewrap").stdout.strip(), "bin/bwrap")
    return [program, "--dev-bind", "/", "/", "--unshare-user", "--uid", "1000"]


@pytest.fixture(scope="session")
def no_user_namespaces(bubblewrap):
    """A command prefix under which the kernel refuses user namespaces, as some systems do."""
    return [*bubblewrap, "--disable-userns"]
