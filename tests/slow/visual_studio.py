"""A stand-in Visual Studio for wine. Its `cl` and `link` refuse what they do not know, and have MinGW do the work."""

import re
import shlex
import shutil
import subprocess
import threading
import time
from pathlib import Path

MINGW = "x86_64-w64-mingw32-g++-posix"
TOOLS_VERSION = "14.40.33807"
# An older one, which only VSINSTALLDIR leads to.
OLDER_TOOLS_VERSION = "14.29.30133"
AS_MSVC = [
    "-U__GNUC__",
    "-U__GNUG__",
    "-D_MSC_VER=1940",
    "-D_MSC_FULL_VER=194033811",
    "-D_M_X64",
    "-D_MSVC_LANG=201402L",
]
IGNORED = re.compile(r"[-/](nologo|TP|FS|Fd.*|MDd?|EHsc|bigobj|permissive-|utf-8|Zc:.*|wd\d+|Z[i7]|O[bd]\d?|RTC1|c)$")


def windows(path):
    return "Z:" + str(path).replace("/", "\\")


def linux(path):
    return re.sub(r"^[Zz]:", "", path).replace("\\", "/")


class VisualStudio:
    """Installs itself below `folder`, and answers its programs while it is entered."""

    def __init__(self, folder, programs):
        self.spool, self.sdk = folder / "spool", folder / "Windows Kits"
        self.installation, self.older = folder / "Visual Studio é", folder / "Older Visual Studio"
        self.calls = []
        # While it is set, a compile of the kernel's sources never ends.
        self.hangs = False
        self.hanging = threading.Event()
        vswhere = programs / "Microsoft Visual Studio/Installer/vswhere.exe"
        for needed in (self.spool, vswhere.parent, self.sdk / "lib/10.0.22621.0/ucrt"):
            needed.mkdir(parents=True, exist_ok=True)
        forward = Path(__file__).with_name("forward.c")
        subprocess.run(["x86_64-w64-mingw32-gcc-posix", "-municode", forward, "-o", vswhere], check=True)
        for installation, version in ((self.installation, TOOLS_VERSION), (self.older, OLDER_TOOLS_VERSION)):
            tools = installation / f"VC/Tools/MSVC/{version}/bin/HostX64/x64"
            for needed in (tools, installation / "VC/Auxiliary/Build"):
                needed.mkdir(parents=True)
            for name in ("cl", "link", "lib", "rc", "mt"):
                shutil.copy(vswhere, tools / f"{name}.exe")

    def __enter__(self):
        self.is_serving = True
        threading.Thread(target=self.serve, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_serving = False

    def serve(self):
        while self.is_serving:
            for request in self.spool.glob("*.request"):
                folder, program, *words = request.read_text("utf-16-le").split("\0")[:-1]
                request.unlink()
                name, folder = Path(linux(program)).stem, Path(linux(folder))
                self.calls.append([name, *words])
                if self.hangs and name == "cl" and any("/src/" in linux(word) for word in expanded(folder, words)):
                    self.hanging.set()
                    continue
                try:
                    status, output = getattr(self, name)(folder, list(expanded(folder, words)))
                except Exception as error:
                    status, output = 2, f"{name}: error: {error!r}\n"
                request.with_suffix(".part").write_bytes(bytes([status]) + output.encode())
                request.with_suffix(".part").rename(request.with_suffix(".reply"))
            time.sleep(0.05)

    def vswhere(self, _, words):
        assert "Microsoft.VisualStudio.Component.VC.Tools.x86.x64" in words
        facts = {"Name": "VisualStudio/17.10.0", "Path": windows(self.installation), "Version": "17.10.34916.146"}
        return 0, "".join(f"installation{name}: {value}\r\n" for name, value in facts.items())

    def cl(self, folder, words):
        options, source, target = [], None, None
        for word in words:
            if word[:2] in ("-D", "/D", "-U"):
                options.append("-" + word[1:])
            elif word.startswith("-I"):
                # Python spells its folder both ways, which is all one to Windows.
                options.append("-I" + linux(word[2:]).replace("/Include", "/include"))
            elif word.startswith(("/std:c++", "/O2")):
                options.append("-" + word[1:].replace(":", "="))
            elif word.startswith("/Fo"):
                target = linux(word[3:])
            elif not word.startswith(("/", "-")):
                source = linux(word)
            elif word != "/showIncludes" and not IGNORED.match(word):
                raise ValueError(word)
        if "CMakeCXXCompilerId" in source:
            options += AS_MSVC
        target = target or Path(source).stem + ".obj"
        status, output = mingw(folder, MINGW, *options, "-H", "-c", source, "-o", target)
        # GCC's list of headers, in MSVC's words.
        output = output.partition("Multiple include guards")[0]
        note = "Note: including file: {}" if "/showIncludes" in words else ""
        return status, re.sub(r"(?m)^\.+ (.*)$", lambda found: note.format(windows(folder / found[1])), output)

    def link(self, folder, words):
        inputs = [linux(word) for word in words if not word.startswith("/")]
        # Those without a folder are Windows's own, which MinGW links by itself.
        inputs = [name for name in inputs if "/" in name]
        return mingw(folder, MINGW, "-shared", "-static", *inputs, "-o", output_of(words))

    def lib(self, folder, words):
        inputs = [linux(word) for word in words if not word.startswith("/")]
        return mingw(folder, "x86_64-w64-mingw32-ar", "rc", output_of(words), *inputs)


def expanded(folder, words):
    for word in words:
        if word.startswith("@"):
            text = (folder / linux(word[1:])).read_text("utf-8-sig")
            yield from shlex.split(re.sub(r'\\(?!")', r"\\\\", text))
        else:
            yield word


def output_of(words):
    return next(linux(word[5:]) for word in words if word.lower().startswith("/out:"))


def mingw(folder, *command):
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout
