"""A named pipe or a device in the place of a file is refused, and not waited for."""

import os

import pytest
from faulty_mirror import pin
from harness import CPU, kernel_builder, tiny_kernel, write_tree
from mock_hub.variants import COMPILED, MODULE, NOARCH, make_compiled, make_variant
from running import PATIENCE


@pytest.fixture(params=["pipe", "device"])
def refuses(request):
    """Puts a special file at `path`, and asserts that each command names it."""

    def refuses(path, *commands):
        path.unlink(missing_ok=True)
        os.mkfifo(path) if request.param == "pipe" else path.symlink_to("/dev/null")
        for command in commands:
            shown = kernel_builder(*command, status=1, timeout=PATIENCE).stderr
            assert f"{path.name} is not a regular file" in shown, command

    return refuses


@pytest.mark.parametrize("name", ["build.toml", "kernel-builder.toml", "flake.lock"])
def test_a_kernels_settings(tmp_path, refuses, name):
    kernel = write_tree(tiny_kernel(tmp_path), {"kernel-builder.toml": ""})
    refuses(kernel / name, ["check-config", kernel], ["build", kernel, "--variant", CPU], ["lock", kernel])


@pytest.mark.parametrize("refuses", ["pipe"], indirect=True)
def test_a_card(tmp_path, refuses):
    kernel = tiny_kernel(tmp_path)
    refuses(kernel / "CARD.md", ["fill-card", kernel], ["build", kernel, "--variant", CPU])


@pytest.mark.parametrize("refuses", ["pipe"], indirect=True)
@pytest.mark.parametrize("name", ["third", "third/lib.h"])
def test_a_path_pin(tmp_path, refuses, name):
    kernel = pin(tiny_kernel(tmp_path), 'path = "third"', "0" * 64)
    (kernel / name).parent.mkdir(exist_ok=True)
    refuses(kernel / name, ["build", kernel, "--variant", CPU], ["fetch", kernel, "--variant", CPU])


@pytest.mark.parametrize("refuses", ["pipe"], indirect=True)
@pytest.mark.parametrize("name", ["metadata.json", f"{MODULE}.abi3.so"])
def test_a_built_variant(tmp_path, refuses, name):
    build = tmp_path / "build"
    make_compiled(build / COMPILED)
    commands = [["check-builds", build], ["hash", build], ["check-abi", build]]
    refuses(build / COMPILED / name, *commands, ["wheel", build, "--out", tmp_path / "dist"])


def test_a_folder_of_wheels(tmp_path, refuses):
    make_variant(tmp_path / "build" / NOARCH)
    refuses(tmp_path / "other.whl", ["wheel", tmp_path / "build", "--out", tmp_path, "--index"])
