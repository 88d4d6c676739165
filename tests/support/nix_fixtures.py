"""The Nix that the tests share. Its store starts empty, and a plain `nix build` of kernels/relu fills it."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import CPU, ROOT, example, kernel_builder
from nix_rig import Mirror, Nix


@pytest.fixture(scope="session")
def mirror(tmp_path_factory):
    downloads = Path(os.environ["KERNEL_BUILDER_CACHE"], "downloads")
    with Mirror(tmp_path_factory.mktemp("mirror"), downloads) as server:
        yield server


@pytest.fixture(scope="session")
def exported(tmp_path_factory, mirror):
    folder = tmp_path_factory.mktemp("exported")
    kernel_builder("export-flake", folder, env=mirror.env)
    return folder


@pytest.fixture
def empty_nix(tmp_path_factory, exported):
    nix = Nix(tmp_path_factory.mktemp("nix"), exported)
    yield nix
    nix.remove()


@pytest.fixture(scope="session")
def fetched_nix(tmp_path_factory, exported):
    """A store with relu's downloads alone. Getting them also fills the cache that the mirror serves."""
    nix = Nix(tmp_path_factory.mktemp("nix"), exported)
    nix.kernel_builder("fetch", ROOT / "kernels/relu", "--variant", CPU, "--nix")
    yield nix
    nix.remove()


@pytest.fixture(scope="session")
def first_build(tmp_path_factory, exported, mirror, fetched_nix):
    nix = Nix(tmp_path_factory.mktemp("nix"), exported)
    relu = example("relu", tmp_path_factory.mktemp("first") / "relu")
    env = {**mirror.env, "KERNEL_BUILDER_CACHE": nix.store.with_name("unused")}
    output, built = nix.build_flake(relu, f"redistributable.{CPU}", env=env)
    yield SimpleNamespace(nix=nix, relu=relu, output=output, built=built, served=list(mirror.served))
    nix.remove()


@pytest.fixture
def nix(first_build):
    """A store with the CPU toolchain."""
    return first_build.nix
