"""Uploads by Xet to a `local://` store, and reads the content back with the official `hf_xet`.

cargo build --features xet && python tests/slow/upload_xet.py
"""

import hashlib
import os
import sys
import tempfile
from pathlib import Path

sys.path.extend(str(Path(__file__).resolve().parents[2] / name) for name in ("tests/support", "tools"))

from harness import kernel_builder, run
from mock_hub import Hub, official
from mock_hub.variants import COMPILED, make_compiled, noise, published

# The commit names only a SHA-256, so the store's own hash comes from the original file.
READ_BACK = """
import sys, hf_xet
store, original, copy = sys.argv[1:]
[info] = hf_xet.hash_files([original])
hf_xet.download_files([hf_xet.PyXetDownloadInfo(copy, info.hash, info.file_size)], store, None, None, None)
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Hub(Path(name, "hub")) as hub:
        variant = make_compiled(Path(name, "build", COMPILED), {"table.bin": noise(5_000_000)})
        Path(name, "build/CARD.md").write_text("# Triple\n")
        originals = {hashlib.sha256(path.read_bytes()).hexdigest(): path for path in variant.iterdir()}

        def read_back(sha256: str) -> bytes:
            copy = os.path.join(name, sha256)
            run(sys.executable, "-c", READ_BACK, hub.storage.xet, originals[sha256], copy, env=hub.env())
            return Path(copy).read_bytes()

        hub.storage.xet, hub.storage.read_from_xet = f"local://{name}/store", read_back
        command = ["upload", variant.parent, "--repo-id", "acme/triple"]
        assert (
            "unset HF_HUB_DISABLE_XET" in kernel_builder(*command, status=1, env=hub.env(HF_HUB_DISABLE_XET=1)).stderr
        )
        kernel_builder(*command, env=hub.env())
        assert hub.calls("xet_token") and not hub.calls("object", "part")
        assert hub.files("acme/triple", "v1") == published(variant)
        official.upload_folder(hub, "acme/reference", variant.parent)
        assert hub.repo("acme/triple").tree("v1") == hub.repo("acme/reference").tree("v1")
        assert official.with_kernel(hub, "acme/triple", 1, "print(kernel.triple(14))") == "42\n"
        print("the upload by Xet was read back, matches the official client's, and runs")


if __name__ == "__main__":
    main()
