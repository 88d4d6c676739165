"""`port` writes no credential, takes nothing that git ignores, and loses no file of the project's or the author's."""

import json
import os
import shutil

import pytest
from harness import commit, kernel_builder, read_tree, run, write_tree
from test_port import ANSWER, manifest, port, project

HUSH = "hushhush"
DISTRUST = {"GIT_TEST_ASSUME_DIFFERENT_OWNER": 1, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": 1}
LINES = "#include <torch/extension.h>\n" + "".join(f"// {number}.\n" for number in range(20)) + ANSWER


def small(folder, files=None, before="", more="", **options):
    files = {"a.cpp": ANSWER, "demo/__init__.py": "", **(files or {})}
    return project(folder, f"CppExtension('demo._C', ['a.cpp'], {more})", files, before, **options)


def port_for_cpu(source, *arguments, **options):
    return port(source, "--backends", "cpu", *arguments, **options)


def recorded(kernel):
    return json.loads((kernel / "port.json").read_text())


def holders(kernel, text):
    """The files that have `text`, on disk or in git's index."""
    staged = run("git", "grep", "--cached", "-l", text, cwd=kernel, status=None).stdout.split()
    return sorted({*staged, *(name for name, content in read_tree(kernel).items() if text.encode() in content)})


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def loose(tmp_path):
    """A folder of one source, and its committed port."""
    source = write_tree(tmp_path / "source", {"a.cpp": LINES})
    port(source)
    commit(tmp_path / "kernel")
    return source, tmp_path / "kernel"


def test_only_values_that_are_known_to_be_harmless_are_recorded(loose):
    source, kernel = loose
    variables = [f"--env=COLOUR={HUSH}", "--env=PIN=4711", "--env=MINE", "--env=FAST=1", "--env=ARCHS=8.0;9.0+PTX"]
    packages = ["--with=cython>=3", f"--with=tool @ https://host.test/{HUSH}/tool.whl"]
    arguments = ["--", "--cuda_ext", "-j4", f"--login={HUSH}", f"-p{HUSH}", "--key", HUSH]
    shown = port(source, *variables, "--public-env=MODE=wide", *packages, *arguments, env={"MINE": HUSH}).stderr
    options = recorded(kernel)["options"]
    hidden = dict.fromkeys(["COLOUR", "MINE", "PIN"], "***")
    assert options["variables"] == {"FAST": "1", "ARCHS": "8.0;9.0+PTX", "MODE": "wide", **hidden}
    assert options["packages"] == ["cython>=3", "tool @ ***"]
    assert options["arguments"] == ["--cuda_ext", "-j4", "--login=***", "-p***", "--key", "***"]
    assert "porting again needs: --env COLOUR=***" in shown and HUSH not in shown and holders(kernel, HUSH) == []
    port(source)
    assert recorded(kernel)["options"] == options


def test_porting_again_needs_each_hidden_value_and_keeps_the_others(tmp_path):
    source = small(tmp_path, more="define_macros=[(name, os.getenv(name, '0')) for name in ('MAX_TOKENS', 'MODE')]")
    port_for_cpu(source, "--env", "MAX_TOKENS=131072", "--public-env", "MODE=wide")
    for arguments in ([], ["--env", "OTHER=1"]):
        assert "give them again: --env MAX_TOKENS=***" in port(source, *arguments, status=1).stderr
    port(source, "--env", "MAX_TOKENS", env={"MAX_TOKENS": 131072})
    flags = ["-fno-strict-overflow", "-DMAX_TOKENS=131072", "-DMODE=wide", "-O2"]
    assert manifest(tmp_path / "kernel")["kernel"]["C_cpu"]["cxx-flags"] == flags


def test_a_state_of_format_1_gives_the_same_kernel_and_loses_its_credentials(tmp_path):
    before = "assert os.environ['PGPASSWORD'] and not os.getenv('HF_TOKEN')"
    source, kernel = small(tmp_path, {}, before, "define_macros=[('MODE', os.environ['MODE'])]"), tmp_path / "kernel"
    port_for_cpu(source, "--env", "MODE=wide", "--env", f"PGPASSWORD={HUSH}")
    state = recorded(kernel) | {"format": 1}
    state["options"]["variables"] = {"MODE": "wide", "PGPASSWORD": HUSH}
    commit(write_tree(kernel, {"port.json": json.dumps(state)}))

    shown = port(source).stderr
    assert "0 files written" in shown and "revoke it" in shown and "HF_TOKEN" in shown
    assert recorded(kernel)["options"]["variables"] == {"MODE": "wide", "PGPASSWORD": "***"}
    assert HUSH not in shown and holders(kernel, HUSH) == []


def test_a_failing_setup_py_shows_no_value(tmp_path):
    said = "{[os.environ[it] for it in 'ABC']} {os.environ['C'][11:14]} {sys.argv[-1]}"
    before = f'import sys\n"build" in sys.argv and sys.exit(f"{said}")'
    variables = ["--env=A=tiny", "--env=B=first-line\nsecond-line", "--env=C=https://me:pwd@host.test"]
    shown = port_for_cpu(small(tmp_path, {}, before), *variables, "--", f"--login={HUSH}", status=1).stderr
    assert r"['***', '***\n***', '***'] *** --login=***" in shown


@pytest.mark.parametrize("slip", [["--env", HUSH], ["--env", f"={HUSH}"], ["--env", "A=1", f"B={HUSH}"]])
def test_a_slip_in_a_variable_shows_no_value(tmp_path, slip):
    shown = port(small(tmp_path), *slip, status=1).stderr
    assert "--env" in shown and HUSH not in shown


def test_a_credential_that_setup_py_passes_on_reaches_no_file(tmp_path):
    address = "f\"https://me:{os.environ['GH_PAT']}@host.test/a\""
    options = f"packages=['demo'], url={address}, install_requires=['scipy', 'tool @ ' + {address}]"
    source, kernel = (
        small(tmp_path, {}, "", "define_macros=[('K', os.getenv('KEY'))]", options=options),
        tmp_path / "kernel",
    )
    shown = port_for_cpu(source, f"--env=GH_PAT={HUSH}", f"--env=KEY={HUSH}", status=1).stderr
    assert "would be in build.toml" in shown and HUSH not in shown and not kernel.exists()
    assert "`tool` is left out" in port_for_cpu(source, f"--env=GH_PAT={HUSH}").stderr
    assert manifest(kernel, "kernel-builder.toml")["python"]["requires"] == ["scipy"] and holders(kernel, HUSH) == []


@pytest.mark.parametrize("is_repository", [True, False])
def test_what_git_ignores_is_not_taken_unless_setup_py_generates_it(tmp_path, is_repository):
    private = ["demo/.env", "demo/local.py", "keys.py", "test_local.py", "tests/local.py", "LICENSE.local"]
    files = dict.fromkeys([*private, "demo/version.py", "demo/inner/own.py"], f"KEY = '{HUSH}'\n")
    files |= {".gitignore": ".env\n*local*\nkeys.py\nversion.py\nbuild*\n", "demo/inner/.gitignore": "own.py\n"}
    files |= {"MANIFEST.in": "graft demo\n", "tests/test_a.py": "import keys\n", "demo/inner/__init__.py": ""}
    before = "open('demo/version.py', 'w').write('NUMBER = 1')"
    source = small(tmp_path, files, before, options="packages=['demo'], include_package_data=True")
    (source / "tests/linked.py").symlink_to("../keys.py")
    if is_repository:
        commit(source / "demo/inner")
        commit(source)
    assert "what git ignores: LICENSE.local, demo/.env, demo/inner/own.py" in port_for_cpu(source).stderr
    assert holders(tmp_path / "kernel", HUSH) == []
    assert (tmp_path / "kernel/torch-ext/demo/version.py").read_text() == "NUMBER = 1"


def test_an_ignored_header_is_named_and_one_that_was_taken_is_unstaged(tmp_path):
    files = {"a.cpp": '#include "key.h"\n' + ANSWER, "key.h": f"// {HUSH}"}
    source, kernel = write_tree(tmp_path / "source", files), tmp_path / "kernel"
    port(source)
    assert holders(kernel, HUSH) == ["key.h"]
    commit(write_tree(source, {".gitignore": "key.h\n"}))
    assert "a.cpp needs key.h, which git ignores" in port(source, status=1).stderr
    port(write_tree(source, {"a.cpp": ANSWER}))
    assert holders(kernel, HUSH) == []
    write_tree(source, files)
    assert "cannot tell which files git ignores" in port(source, env=DISTRUST, status=1).stderr
    run("git", "add", "--force", "key.h", cwd=source)
    port(source)
    assert holders(kernel, HUSH) == ["key.h"]


def test_the_rules_of_a_repository_that_ignores_the_whole_project_do_not_count(tmp_path):
    commit(write_tree(tmp_path, {".gitignore": "source/\n"}))
    files = {"a.cpp": ANSWER, "key.cpp": f"// {HUSH}", ".gitignore": "key.cpp\n"}
    assert "not copied: key.cpp" in port(write_tree(tmp_path / "source", files)).stderr
    assert manifest(tmp_path / "kernel")["kernel"]["kernel_cpu"]["src"] == ["a.cpp"]


def test_a_cache_inside_the_project_is_not_copied(tmp_path, own_cache):
    port_for_cpu(small(tmp_path))
    run("cp", "-aln", f"{os.environ['KERNEL_BUILDER_CACHE']}/toolchains", own_cache.folder, status=None)
    files = read_tree(small(tmp_path, {}, "assert not os.path.exists('cache')"))
    source = write_tree(own_cache.folder.parent, files)
    kernel_builder(
        "port", source, "--out", tmp_path / "kernel", "--backends=cpu", "--torch=2.13", env=own_cache.variables
    )


@pytest.mark.parametrize("out", ["none/../source/kernel", "link/kernel", "dangling", "link/../source/kernel"])
def test_no_path_leads_into_the_project(tmp_path, out):
    source = write_tree(tmp_path / "source", {"a.cpp": ANSWER})
    (tmp_path / "link").symlink_to("source")
    (tmp_path / "dangling").symlink_to("source/kernel")
    shown = kernel_builder("port", source, "--out", tmp_path / out, "--name", "demo", status=1).stderr
    assert "is inside the project" in shown and os.listdir(source) == ["a.cpp"] and not (tmp_path / "none").exists()


def test_no_file_of_the_kernel_lands_in_the_project(tmp_path):
    source = write_tree(tmp_path / "above/demo", {"a.cpp": '#include "demo/a.h"\n' + ANSWER, "demo/a.h": ""})
    before = read_tree(tmp_path)
    assert "inside the project" in kernel_builder("port", source, "--out", source.parent, status=1).stderr
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/torch-ext").symlink_to(source)
    assert "inside the project" in kernel_builder("port", source, "--out", tmp_path / "linked", status=1).stderr
    assert read_tree(tmp_path) == before


def test_the_text_beside_a_conflict_is_renewed_until_the_author_touches_it(loose):
    source, kernel = loose
    own, beside = kernel / "a.cpp", kernel / "a.cpp.new"
    edit(own, "// 1.", "// mine")
    edit(source / "a.cpp", "// 1.", "// theirs")
    beside.write_text("a draft")
    assert "which is yours" in port(source, status=1).stderr and beside.read_text() == "a draft"
    beside.unlink()
    port(source, status=1)
    edit(source / "a.cpp", "// 8.", "// second")
    port(source, status=1)
    assert beside.read_text() == (source / "a.cpp").read_text()

    edit(beside, "// theirs", "// both")
    edit(source / "a.cpp", "// 15.", "// third")
    assert "which is yours" in port(source, status=1).stderr
    beside.rename(own)
    port(source)
    assert own.read_text() == (source / "a.cpp").read_text().replace("// theirs", "// both")


@pytest.mark.parametrize("name, is_loose", [("kernel-builder.toml", False), ("build.toml", True)])
def test_an_update_writes_nothing_if_it_cannot_read_a_file_that_decides_it(tmp_path, name, is_loose):
    source = write_tree(tmp_path / "source", {"a.cpp": ANSWER}) if is_loose else small(tmp_path)
    port(source)
    before = read_tree(write_tree(tmp_path / "kernel", {name: "[unclosed\n"}))
    assert f"{name}:1" in port(write_tree(source, {"a.cpp": LINES}), status=1).stderr
    assert read_tree(tmp_path / "kernel") == before


def test_an_update_keeps_a_files_mode_and_its_link(loose, tmp_path):
    source, kernel = loose
    elsewhere = (kernel / "a.cpp").rename(kernel / "real.cpp")
    (kernel / "a.cpp").symlink_to("real.cpp")
    elsewhere.chmod(0o750)
    edit(source / "a.cpp", "// 1.", "// theirs")
    port(source)
    assert (kernel / "a.cpp").is_symlink() and "theirs" in elsewhere.read_text()
    assert elsewhere.stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize("crlf_in", ["source", "kernel"])
def test_changes_merge_in_a_clone_whatever_the_line_endings(tmp_path, crlf_in):
    def saved(text, place):
        return text.replace("\n", "\r\n" if place == crlf_in else "\n").encode()

    source, kernel = write_tree(tmp_path / "source", {"a.cpp": saved(LINES, "source")}), tmp_path / "kernel"
    kernel_builder("port", source, "--out", tmp_path / "first")
    commit(write_tree(tmp_path / "first", {"a.cpp": LINES}))
    run("git", "clone", "--no-local", tmp_path / "first", kernel)
    mine = LINES.replace("// 1.", "// mine")
    write_tree(kernel, {"a.cpp": saved(mine, "kernel")})
    port(write_tree(source, {"a.cpp": saved(LINES.replace("// 15.", "// theirs"), "source")}))
    assert (kernel / "a.cpp").read_bytes() == saved(mine.replace("// 15.", "// theirs"), "kernel")
    assert manifest(kernel)["general"]["name"] == "first"


def test_a_port_that_is_killed_at_any_call_of_git_loses_nothing(loose, tmp_path):
    source, kernel = loose
    edit(kernel / "a.cpp", "// 1.", "// mine")
    edit(source / "a.cpp", "// 15.", "// one")
    killing = f"#!/bin/sh\necho >> {tmp_path}/calls\n[ $(wc -l < {tmp_path}/calls) = $(cat {tmp_path}/last) ] &&"
    git = write_tree(tmp_path / "bin", {"git": f'{killing} kill -9 $PPID\nexec {shutil.which("git")} "$@"\n'}) / "git"
    git.chmod(0o755)
    variables = {"PATH": f"{git.parent}:{os.environ['PATH']}"}
    for last in range(1, 40):
        write_tree(tmp_path, {"calls": "", "last": str(last)})
        own_source, own = (shutil.copytree(it, tmp_path / str(last) / it.name) for it in loose)
        was_killed = port(own_source, env=variables, status=None).status != 0
        edit(own_source / "a.cpp", "// one", "// two")
        port(own_source)
        assert (own / "a.cpp").read_text() == LINES.replace("// 1.", "// mine").replace("// 15.", "// two")
        if not was_killed:
            break
    assert 5 < last < 39


def test_a_link_is_followed_or_named(tmp_path):
    write_tree(tmp_path, {"outside.h": ""})
    source = small(tmp_path, {"a.cpp": '#include "h.h"\n' + ANSWER, "tests/test_a.py": "", "data/f.txt": "1"})
    for link, target in [("h.h", "../outside.h"), ("tests/data", "../data"), ("tests/loop", ".")]:
        (source / link).symlink_to(target)
    arguments = ["--out", tmp_path / "kernel", "--backends=cpu", "--torch=2.13"]
    shown = kernel_builder("port", source, *arguments, status=1).stderr
    assert "outside.h, which is outside" in shown and "the link tests/loop is left out" in shown
    assert (tmp_path / "kernel/tests/data/f.txt").read_text() == "1"


@pytest.mark.parametrize(
    "files, said",
    [({"a.cpp": ANSWER, "b.cpp": ANSWER}, "several extensions"), ({"a.cpp": ANSWER.encode("utf-16")}, "UTF-16")],
)
def test_loose_files_that_are_no_extension_are_refused(tmp_path, files, said):
    assert said in port(write_tree(tmp_path / "source", files), status=1).stderr
