"""A mirror on this machine that misbehaves on request, and archives for it to serve."""

import contextlib
import io
import tarfile
import threading
import zipfile
from pathlib import Path, PurePosixPath

from harness import write_tree
from loopback import LoopbackServer, QuietHandler
from running import PATIENCE


class FaultyMirror(LoopbackServer):
    """Serves `content` at every path, or else only `files`, by how their paths end.

    Each request first takes a fault from `faults`, if there is one.
    """

    def __init__(self):
        super().__init__(Handler)
        self.content, self.faults, self.requests, self.closing = b"", [], [], threading.Event()
        self.files = {}

    def __exit__(self, *_):
        self.closing.set()
        super().__exit__()


class Handler(QuietHandler):
    def do_GET(self):
        mirror = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0] or 0)
        mirror.requests.append((self.path, start, self.headers.get("Authorization")))
        fault = mirror.faults.pop(0) if mirror.faults else None
        if isinstance(fault, int):
            return self.send_error(fault)
        if fault == "silence":
            return mirror.closing.wait(PATIENCE)
        found = [content for end, content in mirror.files.items() if self.path.partition("?")[0].endswith(end)]
        if mirror.files and not found:
            return self.send_error(404)
        body = (found[0] if found else mirror.content)[start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "HEAD":
            return
        half = body[: len(body) // 2]
        sent = {"drop": half, "pause": half, "alter": body[::-1], "stall": b"", "hang up": b""}.get(fault, body)
        self.wfile.write(sent)
        if fault in ("stall", "pause"):
            mirror.closing.wait(PATIENCE)
        if fault == "pause":
            with contextlib.suppress(OSError):
                self.wfile.write(body[len(sent) :])

    do_HEAD = do_GET


class HardLink(PurePosixPath):
    pass


def tar(entries, compression="gz"):
    """Text is a file's content, and a `Path` is where a link leads."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=f"w:{compression}") as archive:
        for name, content in entries.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, PurePosixPath):
                info.type = tarfile.LNKTYPE if isinstance(content, HardLink) else tarfile.SYMTYPE
                info.linkname = str(content)
                archive.addfile(info)
            else:
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content.encode()))
    return data.getvalue()


def zipped(entries):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in entries.items():
            info = zipfile.ZipInfo(name)
            info.external_attr = (0o120777 if isinstance(content, Path) else 0o100644) << 16
            archive.writestr(info, str(content))
    return data.getvalue()


def pin(kernel, origin, sha256):
    return write_tree(
        kernel, {"kernel-builder.toml": f'snapshot = "2026-09-02"\n[headers.library]\n{origin}\nsha256 = "{sha256}"\n'}
    )
