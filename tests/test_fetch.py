"""Downloads and pinned headers, against a mirror on this machine that misbehaves on request."""

import hashlib
import io
import os
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from harness import CPU, CUDA, build, counts, evaluate, example, kernel_builder, run, tiny_kernel, write_tree

SOURCE = '#include <library/value.h>\nextern "C" int answer() { return VALUE; }\n'


class Mirror(ThreadingHTTPServer):
    """Serves `content` at every path. Each request first takes a fault from `faults`, if there is one."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.content, self.faults, self.requests, self.closing = b"", [], [], threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        mirror.requests.append((self.path, start, self.headers.get("Authorization")))
        fault = mirror.faults.pop(0) if mirror.faults else None
        if isinstance(fault, int):
            return self.send_error(fault)
        body = mirror.content[start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write({"drop": body[: len(body) // 2], "alter": body[::-1], "stall": b""}.get(fault, body))
        if fault == "stall":
            mirror.closing.wait(30)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror():
    with Mirror() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


def tar(entries):
    """Text is a file's content, and a `Path` is where a link leads."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, content in entries.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, Path):
                info.type, info.linkname = tarfile.SYMTYPE, str(content)
                archive.addfile(info)
            else:
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content.encode()))
    return data.getvalue()


def pin(kernel, origin, sha256):
    return write_tree(
        kernel, {"kernel-builder.toml": f'snapshot = "2026-09-02"\n[headers.library]\n{origin}\nsha256 = "{sha256}"\n'}
    )


@pytest.fixture
def kernel(tmp_path, mirror):
    """Needs a header library from the mirror, which is new to the cache."""
    mirror.content = tar({"library-1.0/include/library/value.h": f"#define VALUE 7 // {os.urandom(2000).hex()}\n"})
    origin = f'url = "{mirror.url.replace("//", "//me:secret@")}/library.tar.gz"'
    return pin(tiny_kernel(tmp_path / "kernel", {"a.cpp": SOURCE}), origin, hashlib.sha256(mirror.content).hexdigest())


def fetch(kernel, **options):
    return kernel_builder("fetch", kernel, "--variant", CPU, "--json", **options)


def test_after_fetch_a_build_needs_no_network(kernel, mirror):
    assert "kernel-builder fetch" in build(kernel, "--offline", status=1).stderr
    assert mirror.requests == []
    fetch(kernel)
    build(kernel, "--offline")
    assert mirror.requests == [("/library.tar.gz", 0, "Basic bWU6c2VjcmV0")]
    assert evaluate("kernel.library.answer()", kernel) == "7"


def test_a_download_is_retried_and_resumed(kernel, mirror):
    mirror.faults = [503, "drop", "stall"]
    fetch(kernel, env={"KERNEL_BUILDER_HTTP_TIMEOUT": 1})
    half = len(mirror.content) // 2
    assert [start for _, start, _ in mirror.requests] == [0, 0, half, half]


def test_a_damaged_download_is_fetched_again(kernel, mirror):
    mirror.faults = ["alter"]
    folder = Path(fetch(kernel).json[CPU]["headers-library"])
    header = folder / "include/library/value.h"
    good = header.read_text()
    header.write_text(good.replace("7", "8"))
    assert "unpacked again" in fetch(kernel).stderr and len(mirror.requests) == 2

    header.unlink()
    (folder.parents[1] / "downloads" / hashlib.sha256(mirror.content).hexdigest()).write_bytes(mirror.content[:9])
    assert "downloaded again" in fetch(kernel).stderr and header.read_text() == good


@pytest.mark.parametrize(
    ("faults", "cause"), [([401], "401"), ([404], "404"), (["alter"] * 2, "not the pinned"), ([500] * 3, "500")]
)
def test_a_hopeless_download_names_the_cause_and_the_setting(kernel, mirror, faults, cause):
    mirror.faults = list(faults)
    shown = fetch(kernel, status=1).stderr
    assert cause in shown and "kernel-builder.toml" in shown and "secret" not in shown
    assert len(mirror.requests) == len(faults)


def test_conda_packages_come_from_the_users_mirror(mirror, tmp_path):
    mirror.faults = [401] * 2
    variables = {"KERNEL_BUILDER_CACHE": tmp_path, "KERNEL_BUILDER_CONDA_CHANNEL": f"{mirror.url}/forge/"}
    assert (
        "KERNEL_BUILDER_CONDA_CHANNEL"
        in kernel_builder("fetch", "--tool", "bubblewrap", env=variables, status=1).stderr
    )
    assert min(mirror.requests)[0].startswith("/forge/linux-64/bubblewrap-")


def test_wheels_come_from_pips_index(mirror, tmp_path, own_cache):
    run("cp", "-al", kernel_builder("fetch", "--tool", "uv").stdout.strip(), own_cache.folder / "toolchains")
    mirror.faults = [404] * 9
    configuration = write_tree(tmp_path, {"pip.conf": f"[global]\nindex-url = {mirror.url}/simple\n"}) / "pip.conf"
    variables = {
        "PIP_CONFIG_FILE": configuration,
        **dict.fromkeys(["PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"]),
    }
    shown = kernel_builder(
        "fetch",
        example("cutlass-gemm", tmp_path / "k"),
        "--variant",
        CUDA,
        env=variables | own_cache.variables,
        status=1,
    )
    assert "PIP_INDEX_URL" in shown.stderr and mirror.requests[0][0] == "/simple/nvidia-cutlass/"


def test_a_checkout_stands_for_a_download_only_if_it_has_the_pinned_files(tmp_path, own_cache):
    kernel = example("cutlass-gemm", tmp_path / "kernel")
    real = kernel_builder("fetch", kernel, "--variant", CUDA, "--json").json[CUDA]["headers-cutlass_3_8"]
    run("cp", "-r", real, tmp_path / "checkout")
    write_tree(kernel, {"cuda/gemm.cu": "#include <cutlass/version.h>\n#include <cutlass/util/exceptions.h>\n"})
    flags = ["--offline", "--unit", "*.cu", "--archs", "9.0"]
    options = {"variant": CUDA, "env": {"CUTLASS_SRC_DIR": tmp_path / "checkout", **own_cache.variables}}

    extra = write_tree(tmp_path, {"checkout/include/extra.h": ""}) / "checkout/include/extra.h"
    assert "does not hold the files of v3.8.0" in build(kernel, *flags, status=1, **options).stderr
    extra.unlink()
    assert counts(build(kernel, *flags, **options)) == ("skipped", 1, 0)


def test_a_wrong_archive_from_github_is_refused(tmp_path, mirror, own_cache):
    mirror.content = tar({"cutlass-x/include/cutlass/cutlass.h": ""})
    kernel = tiny_kernel(tmp_path)
    write_tree(
        kernel, {"build.toml": (kernel / "build.toml").read_text().replace("depends = []", 'depends = ["cutlass_4_0"]')}
    )
    shown = fetch(kernel, env={"KERNEL_BUILDER_GITHUB": mirror.url, **own_cache.variables}, status=1).stderr
    assert "does not hold the files of NVIDIA/cutlass v4.0.0" in shown and "CUTLASS_SRC_DIR" in shown
    assert mirror.requests[0][0].startswith("/NVIDIA/cutlass/archive/b995f933")


def test_headers_can_be_pinned_by_path(tmp_path):
    kernel = pin(tiny_kernel(tmp_path / "kernel", {"a.cpp": SOURCE}), 'path = "../vendor"', "0" * 64)
    write_tree(tmp_path, {"vendor/include/library/value.h": "#define VALUE 8\n"})
    found = fetch(kernel, status=1).stderr.split("found:")[1].split()[0]
    build(pin(kernel, 'path = "../vendor"', found))
    assert evaluate("kernel.library.answer()", kernel) == "8"

    with zipfile.ZipFile(kernel / "library.zip", "w") as archive:
        archive.writestr("include/library/value.h", "#define VALUE 9\n")
    build(pin(kernel, 'path = "library.zip"', hashlib.sha256((kernel / "library.zip").read_bytes()).hexdigest()))
    assert evaluate("kernel.library.answer()", kernel) == "9"


@pytest.mark.parametrize(
    "entries",
    [
        {"../escaped": ""},
        {"/escaped": ""},
        {"include/link": Path("/etc")},
        {"include/link": Path("../..")},
        {"include/up": Path(".."), "include/out": Path("up/.."), "include/out/escaped": ""},
        {"include/up": Path(".."), "include/out": Path("up/..")},
    ],
)
def test_an_archive_that_leads_outside_its_folder_is_refused(tmp_path, entries):
    archive = tar(entries)
    kernel = write_tree(tiny_kernel(tmp_path), {"bad.tar.gz": archive})
    assert (
        "leads outside"
        in fetch(pin(kernel, 'path = "bad.tar.gz"', hashlib.sha256(archive).hexdigest()), status=1).stderr
    )
