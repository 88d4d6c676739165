"""Runs the real binary as a user would."""

import json
import os
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BINARY = Path(os.environ.get("KERNEL_BUILDER_BIN", ROOT / "target/debug/kernel-builder"))


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def environment(**changes):
    """This process's environment with `changes`; `None` removes a variable."""
    merged = {**os.environ, **changes}
    return {name: str(value) for name, value in merged.items() if value is not None}


def run(*command, status=0, cwd=None, env=None, **options):
    """Runs `command` and asserts its exit status, unless `status` is None."""
    done = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=environment(**(env or {})),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        **options,
    )
    assert status in (None, done.returncode), f"{command} exited {done.returncode}\n{done.stdout}\n{done.stderr}"
    assert "panicked at" not in done.stderr, done.stderr
    return Outcome(done.returncode, done.stdout, done.stderr)


def kernel_builder(*arguments, **options):
    return run(BINARY, *arguments, **options)


def write_tree(root, files):
    """Writes {relative path: text or bytes} below `root`. Text loses its common indentation."""
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
    return Path(root)


def read_tree(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in sorted(Path(root).rglob("*")) if path.is_file()}
