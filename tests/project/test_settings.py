"""A project's settings, its matrix, and the commands that read and write them."""

import json
import sys

import jsonschema
import pytest
import tomllib
from harness import CPU, CUDA, ROOT, kernel_builder, listed, write_tree
from scripted import members, scripted, unique, wheel
from wheel_index import WheelIndex, write_wheel

OLD_CUDA = CUDA.replace("cu130", "cu126")
PIN = 'snapshot = "2026-09-02"\n'
ACTIVE = f"{sys.version_info.major}.{sys.version_info.minor}"
EVERYTHING = f"""{PIN}
[matrix]
torch = ["2.13"]
variants = ["torch213-*"]
backends = ["cpu", "cuda"]
python = ["3.12"]
archs = ["8.0", "gfx942"]
exclude = ["*-cu126-*"]

[build]
subfolder = "."
env = {{ FIRST = "a b", SECOND = "old" }}
with = []
local-version = false
pretend-gpu = false
locked = []

[build.config-settings]
cmake.define.X = "1"
"--build-option" = ["a", "b"]
replaced = "old"

[test]
packages = ["einops"]
"""


def project(folder, settings="", pyproject=""):
    files = {"setup.py": "", "kernel-builder.toml": PIN + settings}
    return write_tree(folder, files | ({"pyproject.toml": pyproject} if pyproject else {}))


def pythons(folder, *arguments):
    variants = kernel_builder("list-variants", folder, "--json", *arguments).json["variants"]
    return {variant["name"]: variant["pythons"] for variant in variants if variant["status"] == "buildable"}


def python_with_torch(folder, version, cuda=None):
    """The variables that make a Python active whose torch cannot be imported."""
    torch = {
        "torch/__init__.py": "raise SystemExit(1)",
        "torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}",
    }
    return {"KERNEL_BUILDER_PYTHON": sys.executable, "PYTHONPATH": write_tree(folder, torch)}


def test_the_settings_reach_the_build_and_the_command_line_wins(tmp_path):
    schema = json.loads((ROOT / "docs/schemas/project.schema.json").read_text())
    jsonschema.validate(tomllib.loads(EVERYTHING), schema)
    folder = scripted(tmp_path / "project", f'echo "$FIRST, $SECOND" > made/variables # {unique()}')
    backend = (folder / "backend.py").read_text()
    noting = "    open('made/config', 'w').write(repr(config_settings))\n    subprocess.run"
    (folder / "backend.py").write_text(backend.replace("    subprocess.run", noting))
    (tmp_path / "mine.toml").write_bytes(("\ufeff" + EVERYTHING).replace("\n", "\r\n").encode())
    outcome = wheel(folder, "--settings", tmp_path / "mine.toml", "--env", "SECOND=new", "-C", "replaced=new")
    assert members(outcome)["variables"] == b"a b, new\n"
    assert eval(members(outcome)["config"]) == {"cmake.define.X": "1", "--build-option": ["a", "b"], "replaced": "new"}
    assert "+" not in outcome.json["wheels"][0]


@pytest.mark.parametrize(
    "settings, line, expected",
    [
        ("[matrix]\npythons = []", 3, "did you mean `python`?"),
        ("[matrix]\npython = [3.10]", 3, 'write it in quotes: "3.10"'),
        ("[matrix]\npython = []", 3, "is empty"),
        ('[matrix]\narchs = ["9.5"]', 3, "no pinned CUDA can build for 9.5"),
        ('[matrix]\nvariants = ["*-cu999-*"]', 3, "no variant matches"),
        ('[matrix]\ntorch = ["1.2"]', 3, "has no torch 1.2"),
        ("[build]\nenv.A = 1", 3, 'write it in quotes: "1"'),
        ('[build]\nwith = ["--index-url=x"]', 3, "is an option"),
        ('[build]\nsubfolder = "../x"', 3, "not inside the project's folder"),
        ('[build]\nadd = ["/etc"]', 3, "if you trust them, give `--settings"),
        ("[tool.kernel-builder]", 2, "only pyproject.toml"),
    ],
)
def test_a_fault_in_the_settings_is_shown_at_its_line(tmp_path, settings, line, expected):
    stderr = kernel_builder("check-config", project(tmp_path, settings), status=1).stderr
    assert f"kernel-builder.toml:{line}:" in stderr and expected in stderr


def test_the_settings_are_in_one_place(tmp_path):
    folder = project(tmp_path, pyproject=f'[tool.other]\nx = 1\n[tool.kernel-builder]\nmatrix.variants = ["{CPU}"]\n')
    assert "pyproject.toml:3" in kernel_builder("check-config", folder, status=1).stderr
    assert len(listed(folder, "--settings", folder / "kernel-builder.toml")) > 1
    assert "does not exist" in kernel_builder("check-config", folder, "--settings", "gone.toml", status=1).stderr
    (folder / "kernel-builder.toml").unlink()
    assert listed(folder) == [CPU]


def test_the_matrix_has_the_cpu_and_cuda_unless_another_backend_is_named(tmp_path):
    folder = project(tmp_path, 'matrix.torch = ["2.13"]\nmatrix.exclude = ["*-cu132-*"]')
    assert listed(folder) == listed(folder, "--variant", "torch213-*") == [CPU, OLD_CUDA, CUDA]
    for flags in (["--backend", "rocm"], ["--variant", "*rocm*"]):
        assert {name.split("-")[2][:4] for name in listed(folder, *flags)} == {"rocm"}
    older = CPU.replace("213", "29")
    assert listed(folder, "--variant", older) == [older]
    assert "exclude `*-cu132-*`" in wheel(folder, variant=CUDA.replace("130", "132"), status=1).stderr
    assert "lock --torch 2.99` adds it" in wheel(folder, variant=CPU.replace("213", "299"), status=1).stderr
    assert "cannot build" in wheel(folder, variant=listed(folder, "--backend", "rocm")[0], status=1).stderr


def test_each_variant_has_the_pythons_of_its_torch_that_the_project_allows(tmp_path):
    old = CPU.replace("213", "27")
    folder = project(tmp_path, f'matrix.variants = ["{old}", "{CPU}"]', '[project]\nrequires-python = ">=3.11.4"\n')
    found = pythons(folder)
    assert found[CPU][0] == found[old][0] == "3.11" and "3.14t" in found[CPU] and "3.14" not in found[old]
    assert pythons(folder, "--python", "3.14") == {CPU: ["3.14"]}
    assert "torch 2.7 has no wheel for Python 3.14" in wheel(folder, variant=old, python="3.14", status=1).stderr
    assert "requires Python >=3.11.4" in wheel(folder, python="3.10", status=1).stderr
    assert "no wheel for Python 3.99" in wheel(folder, python="3.12,3.99", status=1).stderr


def test_without_flags_the_active_torch_decides_and_is_not_imported(tmp_path):
    folder = scripted(tmp_path / "project", "")
    plain = ["wheel", folder, "--out", tmp_path / "dist", "--json"]
    (cell,) = kernel_builder(*plain, env=python_with_torch(tmp_path / "a", "2.13.0+cpu")).json["cells"]
    assert (cell["variant"], cell["python"]) == (CPU, ACTIVE)
    with_cuda = python_with_torch(tmp_path / "b", "2.13.0", "12.6")
    assert kernel_builder("list-variants", folder, "--variant", "auto", env=with_cuda).stdout.split() == [OLD_CUDA]
    for version, expected in [("2.99.0", "lock --torch 2.99"), ("2.13.0a0+git1", "it is no release")]:
        assert expected in kernel_builder(*plain, env=python_with_torch(tmp_path / version, version), status=1).stderr
    no_python = {"KERNEL_BUILDER_PYTHON": tmp_path / "none"}
    assert "`--variant torch" in kernel_builder(*plain, env=no_python, status=1).stderr


def test_the_nearest_choice_of_architectures_wins(tmp_path):
    folder = scripted(tmp_path / "project", 'echo "error: for $TORCH_CUDA_ARCH_LIST."; exit 1')

    def archs(*arguments, **variables):
        stderr = wheel(folder, *arguments, variant=CUDA, env=variables, status=1).stderr
        return stderr.partition("error: for ")[2].partition(".\n")[0].replace(";", " ") or stderr

    assert archs(TORCH_CUDA_ARCH_LIST="9.0a;8.0") == "8.0 9.0a"
    write_tree(folder, {"kernel-builder.toml": 'matrix.archs = ["7.0", "10.0", "8.6", "gfx942"]'})
    assert archs(TORCH_CUDA_ARCH_LIST="9.0") == "8.6 10.0"
    assert "CUDA 13.0 cannot build for 7.0" in archs("--env", "TORCH_CUDA_ARCH_LIST=7.0 8.0")
    assert archs("--archs", "12.0+PTX", "--env", "TORCH_CUDA_ARCH_LIST=8.0") == "12.0+PTX"


def test_an_architecture_that_a_toolkit_lacks_is_warned_of_if_its_gpus_run_that_torch(tmp_path):
    folder = scripted(tmp_path / "project", "exit 1")

    def shown(archs):
        write_tree(folder, {"kernel-builder.toml": f"matrix.archs = {archs}"})
        return wheel(folder, variant=CUDA, status=1).stderr

    assert "warning: CUDA 13.0 cannot build for 10.1" in shown(["9.0", "10.1"])
    assert "note: CUDA 13.0 cannot build for 7.0" in shown(["7.0", "9.0"])


def test_lock_writes_the_file_in_use_and_fetch_gets_what_it_names(tmp_path):
    wheels, name = tmp_path / "wheels", f"helper{unique()}"
    usual = "ninja numpy packaging pip psutil pybind11 setuptools wheel filelock fsspec jinja2 networkx sympy"
    for package in [*usual.split(), "typing-extensions", name]:
        write_wheel(wheels, package, "1.0", {f"{name}_{package}.py": "1.0"}, "py3-none-any")
    folder = scripted(tmp_path / "project", f"cp /kernel-builder/python/lib/*/site-packages/{name}_{name}.py made/v")
    own = '\n[tool.kernel-builder] # Ours.\nmatrix.python = ["3.12"]\n'
    own += f'\n[tool.kernel-builder.build]\nwith = [ "{name}" ]\n'
    pyproject = folder / "pyproject.toml"
    pyproject.write_bytes((pyproject.read_text() + own + "\n[tool.ruff] # Last.\n").replace("\n", "\r\n").encode())
    before = pyproject.read_bytes().splitlines(keepends=True)

    def lock(*flags):
        kernel_builder("lock", folder, *flags, env=variables)
        return tomllib.loads(pyproject.read_text())["tool"]["kernel-builder"]

    with WheelIndex(wheels) as index:
        variables = {"UV_DEFAULT_INDEX": index.url, "UV_INDEX": None, "UV_EXTRA_INDEX_URL": None, "UV_NO_CONFIG": "1"}
        settings = lock("--snapshot", "2026-09-02")
        assert settings["snapshot"] == "2026-09-02" and f"{name}==1.0" in settings["build"]["locked"]
        after = pyproject.read_bytes().splitlines(keepends=True)
        assert [line for line in after if line in before and line.strip()] == [line for line in before if line.strip()]
        assert all(line.endswith(b"\r\n") for line in after) and not (folder / "kernel-builder.toml").exists()

        write_wheel(wheels, name, "2.0", {f"{name}_{name}.py": "2.0"}, "py3-none-any")
        assert lock() == settings
        kernel_builder("fetch", folder, "--variant", CPU, env=variables)
        sent = index.bytes_sent
        assert members(wheel(folder, "--offline", env=variables))["v"] == b"1.0" and index.bytes_sent == sent
        assert f"{name}==2.0" in lock("--update")["build"]["locked"]
