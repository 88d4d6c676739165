"""What the Hub holds: content on disk, and repositories in memory."""

import hashlib
import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .wire import require


def git_hash(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@dataclass(frozen=True)
class File:
    sha256: str
    size: int
    blob: str
    is_large: bool

    @classmethod
    def large(cls, sha256: str, size: int) -> "File":
        pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {size}\n"
        return cls(sha256, size, git_hash(pointer.encode()), True)

    @property
    def content_id(self) -> str:
        return self.sha256 if self.is_large else self.blob

    def listed(self, path: str) -> dict[str, Any]:
        entry = {"type": "file", "path": path, "oid": self.blob, "size": self.size}
        return entry | ({"lfs": {"oid": self.sha256, "size": self.size, "pointerSize": 130}} if self.is_large else {})


class Blobs:
    """Content by SHA-256, streamed to disk."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True)

    def add(self, chunks: Iterable[bytes]) -> str:
        digest = hashlib.sha256()
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
            for chunk in chunks:
                digest.update(chunk)
                file.write(chunk)
        os.replace(file.name, self.folder / digest.hexdigest())
        return digest.hexdigest()

    def add_inline(self, content: bytes) -> File:
        return File(self.add([content]), len(content), git_hash(content), False)

    def read(self, sha256: str) -> bytes:
        return (self.folder / sha256).read_bytes()


@dataclass
class PullRequest:
    title: str
    base: str
    """The branch that it is for."""
    parent: str
    """The commit that it started from."""
    token: str
    """Stands for its author."""
    is_open: bool = True


@dataclass
class Repo:
    private: bool = False
    commits: dict[str, dict[str, File]] = field(default_factory=dict)
    refs: dict[str, str] = field(default_factory=dict)
    """A branch's name, or `refs/pr/N`, to its head."""
    history: list[tuple[str, str]] = field(default_factory=list)
    """Every value that any ref ever had, in order."""
    pull_requests: dict[int, PullRequest] = field(default_factory=dict)

    @property
    def branches(self) -> list[str]:
        return sorted(name for name in self.refs if not name.startswith("refs/"))

    def resolve(self, revision: str) -> str:
        commit = self.refs.get(revision, revision)
        require(commit in self.commits, f"no revision {revision}", 404, "RevisionNotFound")
        return commit

    def tree(self, revision: str) -> dict[str, File]:
        return self.commits[self.resolve(revision)]

    def merge(self, number: int) -> None:
        """Merges whole files, where git would merge lines."""
        pull_request = self.pull_requests[number]
        old, new = self.tree(pull_request.parent), self.tree(f"refs/pr/{number}")
        merged = dict(self.tree(pull_request.base))
        for path in {*old, *new}:
            if old.get(path) != new.get(path):
                require(merged.get(path) in (old.get(path), new.get(path)), f"{path} has a conflict", 409)
                merged.pop(path, None)
                merged |= {path: new[path]} if path in new else {}
        self.commit(pull_request.base, merged)
        pull_request.is_open = False

    def move(self, ref: str, commit: str) -> None:
        self.refs[ref] = commit
        self.history.append((ref, commit))

    def commit(self, ref: str, tree: dict[str, File]) -> str:
        commit = git_hash(repr((len(self.commits), sorted(tree.items()))).encode())
        self.commits[commit] = tree
        self.move(ref, commit)
        return commit
