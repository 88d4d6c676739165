"""A Nix with a store and settings of its own: no daemon, no public cache, no registry. And a mirror on loopback."""

import json
import shutil
import ssl
from pathlib import Path

import tomllib
from harness import CPU, ROOT, build, kernel_builder, need, run, write_tree
from loopback import LoopbackServer, QuietHandler
from servers import self_signed

URL = (ROOT / "lib/nix/url").read_text().strip()
# What a user of Debian's Nix puts in nix.conf for plain `nix build`. The engine needs none of it.
FLAKE_SETTINGS = "extra-experimental-features = nix-command\nsandbox = true\nbuild-users-group =\n"


class Nix:
    def __init__(self, folder, flake):
        self.program = need("nix")
        self.store = folder / "store"
        self.flake = flake
        settings = f"""
            store = {self.store}
            substituters =
            # As for root where only Debian's nix-bin is installed.
            build-users-group = no-such-group
            extra-experimental-features = flakes
            use-registries = false
            flake-registry = {folder}/registry.json
            """
        write_tree(folder, {"nix.conf": settings, "registry.json": '{"version": 2, "flakes": []}'})
        self.env = {
            "NIX_CONF_DIR": folder,
            "NIX_USER_CONF_FILES": folder / "none",
            "NIX_CONFIG": None,
            "NIX_REMOTE": None,
            "XDG_CACHE_HOME": folder / "cache",
        }

    def __call__(self, *arguments, env=None, **options):
        return run(self.program, *arguments, env={**self.env, "NIX_CONFIG": FLAKE_SETTINGS, **(env or {})}, **options)

    def on_flake(self, command, kernel, attribute, *arguments, **options):
        """Runs `nix COMMAND .#ATTRIBUTE` in a kernel's folder, with our flake for its input unless it is locked."""
        target = f"path:.#{attribute}" if not (kernel / ".git").exists() else f".#{attribute}"
        override = ("--override-input", "kernel-builder", f"path:{self.flake}", "--no-write-lock-file")
        if (kernel / "flake.lock").exists():
            override = ()
        return self(command, target.removesuffix("#"), *override, *arguments, cwd=kernel, **options)

    def build_flake(self, kernel, attribute, *arguments, **options):
        """Where the output really is, and what was compiled or linked for it."""
        done = self.on_flake("build", kernel, attribute, "--no-link", "--json", "-L", *arguments, **options)
        return self.real(done.json[0]["outputs"]["out"]), built(done)

    def listing(self, kernel):
        """The flake's `variants` and `archVariants`, by system."""
        outputs = (
            f"(import {self.flake}/lib/nix {{ prebuilt = {self.flake}; }}).genKernelFlakeOutputs {{ path = {kernel}; }}"
        )
        return self("eval", "--impure", "--json", "--expr", f"({outputs}).legacyPackages").json

    def engine(self, kernel, *arguments, env=None, **options):
        return build(kernel, "--engine", "nix", *arguments, env={**self.env, **(env or {})}, **options)

    def kernel_builder(self, *arguments, env=None, **options):
        return kernel_builder(*arguments, env={**self.env, **(env or {})}, **options)

    def legacy(self, *arguments):
        """`nix-store`, whose way to name a derivation is the same in every release."""
        return run(f"{self.program}-store", *arguments, env={**self.env, "NIX_CONFIG": FLAKE_SETTINGS})

    def variant_derivation(self, kernel, name):
        bundle = self.on_flake("eval", kernel, f"redistributable.{CPU}.drvPath", "--raw").stdout
        below = self.legacy("--query", "--references", bundle).stdout.split()
        return next(path for path in below if path.endswith(f"{name}-{CPU}.drv"))

    def real(self, path):
        return self.store / path.lstrip("/")

    def remove(self):
        if self.store.exists():
            run("chmod", "-R", "u+w", self.store)
            shutil.rmtree(self.store)


def built(outcome):
    """The sources, and `the library`, that a `nix -L` command built."""
    return sorted(
        line.split("kernel-builder: built ")[1]
        for line in outcome.stderr.splitlines()
        if "kernel-builder: built " in line
    )


def add_flake(kernel, arguments="", url=URL):
    text = f"""{{
      inputs.kernel-builder.url = {json.dumps(url)};
      outputs = {{ self, kernel-builder }}: kernel-builder.lib.genKernelFlakeOutputs {{
        inherit self;
        path = ./.;
        {arguments}
      }};
    }}"""
    return write_tree(kernel, {"flake.nix": text})


class Mirror(LoopbackServer):
    """Serves the downloads in kernel-builder's cache over TLS, as a conda channel and a Python package index."""

    def __init__(self, folder, downloads):
        super().__init__(MirrorHandler)
        components = tomllib.loads((ROOT / "lib/toolchains/components.toml").read_text())
        archives = [archive for component in components.values() for archive in component.get("archives", [])]
        self.files = {archive.get("conda") or archive["wheel"]: downloads / archive["sha256"] for archive in archives}
        self.served = []
        # The cache has only these parts of a large wheel.
        by_component = tomllib.loads((ROOT / "lib/toolchains/excerpts.toml").read_text())
        self.excerpts = {name: excerpt for wheels in by_component.values() for name, excerpt in wheels.items()}
        self.downloads = downloads

        certificate, key = self_signed(folder)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = self.url.replace("http:", "https:")
        self.env = {
            "KERNEL_BUILDER_CONDA_CHANNEL": self.url,
            "UV_DEFAULT_INDEX": f"{self.url}/simple",
            "SSL_CERT_FILE": certificate,
            "NIX_SSL_CERT_FILE": certificate,
            "no_proxy": "127.0.0.1",
        }


class MirrorHandler(QuietHandler):
    def do_HEAD(self):
        self.reply()

    def do_GET(self):
        body = self.reply()
        try:
            if isinstance(body, Path):
                with body.open("rb") as file:
                    shutil.copyfileobj(file, self.wfile)
                self.server.served.append(self.path[1:])
            elif body:
                self.wfile.write(body)
        except OSError:
            pass  # uv hangs up once it has what it wants.

    def reply(self):
        name, files = self.path[1:], self.server.files
        if name.startswith("simple/"):
            wheels = [file for file in files if file.startswith(name.split("/")[1].replace("-", "_") + "-")]
            body = "".join(
                f'<a href="/{it}#sha256={files[it].name}" data-core-metadata="true">{it}</a>' for it in wheels
            )
            body = body.encode()
        elif name.endswith(".whl.metadata"):
            body = "Metadata-Version: 2.1\nName: {}\nVersion: {}\n".format(*name.split("-")).encode()
        elif name in self.server.excerpts:
            return self.reply_with_range(name)
        elif name in files and files[name].exists():
            body = files[name]
        else:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(body.stat().st_size if isinstance(body, Path) else len(body)))
        self.end_headers()
        return body

    def reply_with_range(self, name):
        excerpt, asked = self.server.excerpts[name], self.headers["Range"]
        index = [f"bytes={start}-{end - 1}" for start, end in excerpt["ranges"]].index(asked)
        lengths = [end - start for start, end in excerpt["ranges"]]
        body = (self.server.downloads / excerpt["sha256"]).read_bytes()[sum(lengths[:index]) :][: lengths[index]]
        self.server.served.append(f"{name} {asked}")
        self.send_response(206)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body
