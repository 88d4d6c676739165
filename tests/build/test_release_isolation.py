"""The kernels that `upload` loads do not get the user's token, and a published one gets little else."""

import re
import shutil
import sys
import sysconfig
from urllib.parse import urlsplit

import pytest
from harness import BINARY, python_kernel, run, write_tree

# What the import could reach becomes a parameter's default, which `upload` shows where two releases differ in it.
PROBE = """
    import os
    import socket
    from pathlib import Path

    from kernels import get_kernel_dep

    home = Path({home!r})

    def succeeds(attempt):
        try:
            return attempt()
        except OSError:
            return False

    def has_token(path):
        return succeeds(lambda: {token!r}.encode() in path.read_bytes())

    attempts = {{
        "token-in-a-process": lambda: any(map(has_token, Path("/proc").glob("*/environ"))),
        "token-in-a-file": lambda: any(map(has_token, home.glob("**/*token*"))),
        "dependency": lambda: get_kernel_dep("acme/base").ANSWER == 42,
        "home": (home / "notes").read_text,
        "work": (home / "venv/work/notes").read_text,
        "variable": lambda: "MY_SETTING" in os.environ,
        "writing": lambda: (home / "venv/planted").write_text("0"),
        "network": lambda: socket.create_connection(("127.0.0.1", {port})),
    }}
    def probe(reached=" ".join(name for name, attempt in attempts.items() if succeeds(attempt))): ...
    """


@pytest.fixture
def upload(hub, tmp_path):
    """Publishes a probing kernel, and gives a function that uploads its next release from a machine with a new cache.

    The user's home is named through a link. Their Python is in it, and has a login and the working folder inside.
    """
    home = tmp_path / "home"
    logins = dict.fromkeys(["venv/hub/token", "venv/hub/stored_tokens", ".cache/huggingface/token"], hub.TOKEN)
    home.symlink_to(write_tree(tmp_path / "real home", {"notes": "mine", "venv/work/notes": "mine", **logins}))
    run(sys.executable, "-m", "venv", "--without-pip", home / "venv")
    [packages] = home.glob("venv/lib/python*/site-packages")
    (packages / "tests.pth").write_text(sysconfig.get_path("purelib"))
    own = {"HOME": home, "HF_HOME": home / "venv/hub", "PYTHONPATH": home, "MY_SETTING": 1, "XDG_CACHE_HOME": None}
    python = {"KERNEL_BUILDER_PYTHON": home / "venv/bin/python", "PYTHONDONTWRITEBYTECODE": None}
    variables = hub.env(**own, **python, KERNEL_BUILDER_CACHE=tmp_path / "cache")

    def publish(kernel, prefix=(), status=0):
        shutil.rmtree(tmp_path / "cache/loaded", ignore_errors=True)
        return run(*prefix, BINARY, "build-and-upload", kernel, cwd=home / "venv/work", env=variables, status=status)

    hub.is_private_by_default = True
    publish(python_kernel(tmp_path / "base", "ANSWER = 42"))
    source = PROBE.format(home=str(home), token=hub.TOKEN, port=urlsplit(hub.url).port)
    depends = 'kernel-depends = [{ repo-id = "acme/base", version = 1 }]'
    kernel = python_kernel(tmp_path / "op", source, general=depends)
    publish(kernel)
    write_tree(kernel, {"torch-ext/op/more.py": ""})
    return lambda **options: publish(kernel, **options).stderr


def test_no_kernel_reaches_the_token_and_a_published_one_reaches_only_its_dependencies(upload):
    published, own = re.findall(r"reached='(.*)'", upload(status=1))
    assert published == "dependency"
    assert own == "dependency home work variable writing network"


def test_without_a_sandbox_a_published_kernel_is_not_run(upload, no_user_namespaces):
    told = upload(prefix=no_user_namespaces)
    assert "were not compared with those on v1: there is no sandbox here" in told
    assert "Loaded torch-cpu" in told and "Comparing" not in told
