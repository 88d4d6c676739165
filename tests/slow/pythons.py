"""Each pinned pair of torch and Python imports, on stubs of the GPU's libraries: `tests/run tests/slow/pythons.py`.

It downloads about 3 GB.
"""

import pytest
import tomllib
from harness import ROOT, kernel_builder
from project_probe import QUESTIONS, check_answers, found, probe_project, try_build
from scripted import unlisted_headers

SYSTEM = "x86_64-linux"


def read(name):
    return tomllib.loads((ROOT / f"lib/toolchains/{name}.toml").read_text())


def cells():
    """Every Python with the CPU, and one with the release's oldest CUDA."""
    programs, packages = read("project-programs"), read("torch-packages")["torch"]
    rows = [row for row in read("rows")["row"] if row["system"] == SYSTEM]
    for name, package in packages.items():
        if name.endswith(SYSTEM):
            version = name.split("-")[1]
            yield from ((version, None, it) for it in package["pythons"] if f"cpython-{it}-{SYSTEM}" in programs)
            computes = [row["compute"] for row in rows if row["mounts"]["torch"] == name and "cuda" in row["mounts"]]
            yield version, min(computes).removeprefix("cuda-"), "3.12"


def check(project, version, cuda, python):
    label = "cu" + cuda.replace(".", "") if cuda else "cpu"
    variant = f"torch{''.join(version.split('.')[:2])}-cxx11-{label}-{SYSTEM}"
    check_answers(found(try_build(project, variant=variant, python=python)), python, f"{version}+{label}", cuda)
    assert unlisted_headers(project.parent, variant, python) == set()


@pytest.mark.parametrize(("version", "cuda", "python"), list(cells()))
def test_a_pinned_pair(tmp_path, version, cuda, python):
    check(probe_project(tmp_path / "probe", QUESTIONS), version, cuda, python)


@pytest.mark.parametrize("python", ["3.12", "3.14t"])
def test_a_locked_torch(tmp_path, python):
    project = probe_project(tmp_path / "probe", QUESTIONS)
    kernel_builder("lock", project, "--torch", "2.14.1", "--cuda", "13.0")
    check(project, "2.14.1", "13.0", python)
