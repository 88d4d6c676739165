"""Nix on more than one machine or user: builders behind a real sshd, and a daemon. Each has namespaces of its own."""

import os
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import BINARY, need, run, write_tree
from servers import free_port, is_listening, serving

NOBODY = 65534


def need_root():
    if os.geteuid() != 0:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("only root can start sshd and the Nix daemon")


def in_namespaces(script):
    """When this command is killed, all that it has started dies too."""
    return [need("unshare"), "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec", script]


@contextmanager
def ssh_builders(folder, names):
    """Gives each builder's sshd and store by its host name, and the variables with which Nix reaches them."""
    need_root()
    folder.mkdir()
    for key in ("host", "user"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    builders, hosts = {}, ""
    with ExitStack() as stack:
        for name in names:
            port, own = free_port(), folder / name
            sshd = f"""
                ListenAddress 127.0.0.1:{port}
                HostKey {folder}/host
                AuthorizedKeysFile {folder}/user.pub
                StrictModes no
                PasswordAuthentication no
                PidFile none
                SetEnv NIX_CONF_DIR={own} XDG_CACHE_HOME={own}/cache
                """
            nix = f"store = {own}/store\nsandbox = true\nsubstituters =\nbuild-users-group =\n"
            write_tree(own, {"sshd_config": sshd, "nix.conf": nix})
            script = f"mount -t tmpfs none /run; mkdir /run/sshd; exec {need('sshd')} -D -e -f {own}/sshd_config"
            stack.callback(run, "rm", "-rf", own / "store")
            server = stack.enter_context(serving(in_namespaces(script), own / "log", lambda at=port: is_listening(at)))
            builders[name] = SimpleNamespace(sshd=server, store=own / "store/nix/store")
            hosts += f"Host {name}\n HostName 127.0.0.1\n Port {port}\n HostKeyAlias builder\n"
        hosts += f"Host *\n IdentityFile {folder}/user\n IdentitiesOnly yes\n UserKnownHostsFile {folder}/known\n"
        write_tree(folder, {"ssh_config": hosts, "known": f"builder {(folder / 'host.pub').read_text()}"})
        yield builders, {"NIX_SSHOPTS": f"-F {folder}/ssh_config"}


@contextmanager
def daemon(store, toolchains):
    """A multi-user Nix that starts with what `store` has. Gives a folder of an ordinary user's, and their command."""
    need_root()
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        run("cp", "-a", store / "nix", folder)
        (folder / "home/cache/toolchains").mkdir(parents=True)
        run("chown", "-R", str(NOBODY), folder / "home")
        run("cp", "-a", "--reflink=auto", *toolchains, folder / "home/cache/toolchains")
        shutil.copy(BINARY, folder)
        users = "".join(f"nixbld{number}:x:{30000 + number}:30000::/:/bin/false\n" for number in (1, 2, 3, 4))
        files = {
            "nix.conf": "build-users-group = nixbld\nsandbox = true\nsubstituters =\ntrusted-users = root\n",
            "passwd": f"root:x:0:0::/root:/bin/sh\nnobody:x:{NOBODY}:{NOBODY}::/:/bin/false\n{users}",
            "group": f"root:x:0:\nnogroup:x:{NOBODY}:\nnixbld:x:30000:nixbld1,nixbld2,nixbld3,nixbld4\n",
        }
        write_tree(folder, files)
        Path("/nix").mkdir(exist_ok=True)
        mounts = [("nix", "/nix"), ("passwd", "/etc/passwd"), ("group", "/etc/group")]
        script = "".join(f"mount --bind {folder}/{name} {place}; " for name, place in mounts)
        socket = folder / "nix/var/nix/daemon-socket/socket"
        with serving(in_namespaces(f"{script} nix-daemon"), folder / "log", socket.exists, NIX_CONF_DIR=folder):
            variables = [f"HOME={folder}/home", f"KERNEL_BUILDER_CACHE={folder}/home/cache", f"NIX_CONF_DIR={folder}"]
            user = f"setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups env -i PATH=/usr/bin:/bin"
            command = f'{script} exec {user} {" ".join(variables)} {folder}/kernel-builder "$@"'
            yield folder / "home", ["unshare", "--mount", "sh", "-ec", command, "-"]
