"""Projects whose build is a shell script, for tests of what a build finds. They need neither torch nor setuptools."""

import uuid
import zipfile

from harness import CPU, ROOT, kernel_builder, write_tree

BACKEND = """
    import pathlib, subprocess, sysconfig, zipfile

    def build_wheel(folder, config_settings=None, metadata_directory=None):
        pathlib.Path("made").mkdir(exist_ok=True)
        subprocess.run(["bash", "-eu", "build.sh"], check=True)
        python = "cp" + sysconfig.get_config_var("py_version_nodot")
        tag = f"{python}-{python}-linux_x86_64"
        name = f"made-1.0-{tag}.whl"
        with zipfile.ZipFile(pathlib.Path(folder, name), "w") as wheel:
            for path in pathlib.Path("made").rglob("*"):
                wheel.write(path)
            wheel.writestr("made-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: made\\nVersion: 1.0\\n")
            wheel.writestr("made-1.0.dist-info/WHEEL", f"Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: {tag}\\n")
            wheel.writestr("made-1.0.dist-info/RECORD", "")
        return name
    """


def unique():
    """A number that keeps a source out of what earlier runs have cached."""
    return uuid.uuid4().int % 10**9


def scripted(folder, script, files=None):
    """What `script` leaves in made/ goes into the wheel."""
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    return write_tree(folder, {"pyproject.toml": system, "backend.py": BACKEND, "build.sh": script, **(files or {})})


def wheel(project, *arguments, variant=CPU, python="3.12", **options):
    """The outcome's `json` is the report. The wheels land beside the project."""
    flags = ["--variant", variant, "--python", python, "--out", project.with_name("dist"), "--json"]
    return kernel_builder("wheel", project, *flags, *arguments, **options)


def members(outcome, index=0):
    """The files that the script has left in made/."""
    with zipfile.ZipFile(outcome.json["wheels"][index]) as archive:
        names = [name for name in archive.namelist() if name.startswith("made/")]
        return {name.removeprefix("made/"): archive.read(name) for name in names}


def unlisted_headers(folder, variant, python):
    """The names in a Python's include folder that lib/trim/python-headers.txt lacks."""
    script = """ls "$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')" > made/names"""
    names = members(wheel(scripted(folder / "project", script), variant=variant, python=python))["names"].decode()
    assert "Python.h" in names
    return set(names.split()) - set((ROOT / "lib/trim/python-headers.txt").read_text().split())


def units(outcome):
    """Of all cells together: how many units were compiled, found in the cache, and left to the real compiler."""
    return tuple(sum(cell[name] for cell in outcome.json["cells"]) for name in ("compiled", "cached", "passed_on"))
