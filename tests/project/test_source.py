"""What a project's build gets of its source, and when the source counts as changed."""

import os
import shutil
import tarfile

import pytest
from harness import CPU, commit, kernel_builder, read_tree, run, tiny_kernel, write_tree
from scripted import members, scripted, unique, wheel

LIST = "find . -name .git -prune -o ! -type d ! -path './made/*' -printf '%P\\n' | sort > made/files\n"
OWN = {"backend.py", "build.sh", "pyproject.toml"}


def git(folder, *arguments):
    settings = ["user.name=Test", "user.email=test@example.invalid", "protocol.file.allow=always", "tag.gpgSign=false"]
    return run("git", "-C", folder, *(f for setting in settings for f in ("-c", setting)), *arguments).stdout


def seen(outcome):
    return {name for name in members(outcome)["files"].decode().split() if "__pycache__" not in name} - OWN


def is_fresh(project, *arguments):
    return wheel(project, *arguments).json["cells"][0]["status"] == "fresh"


def test_a_build_gets_neither_ignored_files_nor_what_tools_have_left(tmp_path):
    library = write_tree(tmp_path / "library", {".gitignore": "local.h\n", "a.h": ""})
    commit(library)
    files = {".gitignore": ".env\n*.gen\n", ".env": "", "kept.gen": "", "new/deep/file.py": "", "new/deep/x.gen": ""}
    project = scripted(tmp_path / "project", LIST, files)
    git(project, "init")
    git(project, "add", "--force", "kept.gen")
    git(project, "submodule", "add", library, "library")
    leftovers = [
        "env/pyvenv.cfg",
        "env/x.py",
        "build/lib.linux/old.so",
        "out/CMakeCache.txt",
        "dist/a-1-py3-none-any.whl",
    ]
    write_tree(project, dict.fromkeys([*leftovers, "library/local.h", "mine", ".git/info/exclude"], "mine\n"))
    before = read_tree(project)
    outcome = wheel(project)
    assert seen(outcome) == {
        ".gitignore",
        ".gitmodules",
        "kept.gen",
        "library/.gitignore",
        "library/a.h",
        "new/deep/file.py",
    }
    assert "what git ignores: .env, library/local.h, mine, new/deep/x.gen" in outcome.stderr
    assert read_tree(project) == before


def test_a_folder_without_a_repository_goes_by_its_own_rules_also_without_git(tmp_path):
    write_tree(tmp_path, {".gitignore": "project\n*.py\n"})
    git(tmp_path, "init")
    project = scripted(tmp_path / "project", LIST, {".gitignore": "secret\n", "secret": "", "a.py": f"{unique()}"})
    assert seen(wheel(project, env={"PATH": tmp_path / "nowhere"})) == {".gitignore", "a.py"}


def test_modes_and_inner_links_stay_and_times_are_fixed(tmp_path):
    secret = write_tree(tmp_path / "home", {"key": "secret"})
    script = "cat near far > made/read; stat -c '%n %a %Y' tool data/x data > made/facts; " + LIST
    project = scripted(tmp_path / "project", script, {"tool": "", "data/x": f"{unique():9}"})
    (project / "tool").chmod(0o700)
    (project / "data/x").chmod(0o400)
    links = {"near": "data/x", "far": project / "data/x", "out": secret / "key", "up": "../home", "loop": "loop"}
    for name, target in links.items():
        (project / name).symlink_to(target)
    os.mkfifo(project / "pipe")
    outcome = wheel(project)
    assert seen(outcome) == {"data/x", "far", "near", "tool"}
    assert members(outcome)["read"] == 2 * (project / "data/x").read_bytes()
    assert members(outcome)["facts"] == b"tool 755 315619200\ndata/x 644 315619200\ndata 755 315619200\n"
    assert "links that lead out of the source" in outcome.stderr


def test_git_answers_as_in_the_original_and_knows_nothing_private(tmp_path):
    questions = """
        git describe --tags --dirty; git rev-parse --short HEAD; git branch --show-current; git rev-list --count HEAD
        git status --porcelain; git ls-files; git diff-index --name-only HEAD; git -C library rev-parse HEAD
        """
    script = f"""
        git diff-index --quiet HEAD -- text.txt outside
        git submodule update --init library
        rmdir made; answers=$({questions}); mkdir made; echo "$answers" > made/answers
        (git cat-file --batch-all-objects --batch; cat .git/config; ls -R .git; git stash list) > made/all
        """
    library = write_tree(tmp_path / "library", {"a.h": ""})
    commit(library)
    main = scripted(tmp_path / "main", script, {"text.txt": "a\n", ".gitignore": "__pycache__\n", "n": f"{unique()}"})
    (main / "outside").symlink_to(library)
    commit(main)
    git(main, "tag", "-a", "-m", "Release", "v1.0")
    git(main, "submodule", "add", library, "library")
    commit(main)
    git(main, "remote", "add", "origin", "https://me:PRIVATE@example.invalid/a.git")
    git(main, "config", "http.extraheader", "PRIVATE")
    write_tree(main, {"stashed": "PRIVATE", ".git/hooks/PRIVATE": ""})
    git(main, "stash", "--include-untracked")

    # With this setting, a clean checkout has other bytes than its commit.
    git(main, "config", "core.autocrlf", "input")
    project = tmp_path / "project"
    git(main, "worktree", "add", "-b", "work", project)
    git(project, "submodule", "update", "--init")
    (project / "text.txt").write_bytes(b"a\r\n")
    git(project, "add", "text.txt")
    for expected in ("v1.0-1-g", "-dirty"):
        made = members(wheel(project))
        answers = run("bash", "-c", questions, cwd=project).stdout
        assert made["answers"].decode() == answers and expected in answers
        assert b"PRIVATE" not in made["all"] and b"https://example.invalid/a.git" in made["all"]
        write_tree(project, {"n": "edited", "staged": "new"})
        git(project, "add", "staged")


def test_only_what_the_build_can_see_makes_it_run_again(tmp_path):
    project = scripted(tmp_path / "project", f"# {unique()}", {".gitignore": "*.log\n", "a.txt": "1"})
    commit(project)
    for path in project.iterdir():
        os.utime(path, (1e9, 1e9))
    inside = ["wheel", project, "--variant", CPU, "--python", "3.12", "--json", "--index", "--out"]
    kernel_builder(*inside, project / "wheels/new")
    write_tree(project, {"run.log": ""})
    assert kernel_builder(*inside, project / "wheels/new").json["cells"][0]["status"] == "fresh"
    shutil.rmtree(project / "wheels")

    (project / "a.txt").write_text("2")
    os.utime(project / "a.txt", (1e9, 1e9))
    assert not is_fresh(project)
    git(project, "tag", "v2")
    assert not is_fresh(project)
    assert is_fresh(shutil.copytree(project, tmp_path / "elsewhere"))


def test_added_files_are_copied_and_count_as_source(tmp_path):
    script = "cd /kernel-builder/added; grep -r . glm one.txt > $OLDPWD/made/read; echo changed > glm/a.h"
    project = scripted(tmp_path / "project", script)
    write_tree(tmp_path, {"glm/a.h": "a", "glm/.gitignore": "\n*.key", "glm/my.key": "secret"})
    for text in (unique(), unique()):
        (tmp_path / "one.txt").write_text(f"{text}")
        read = members(wheel(project, "--add", tmp_path / "glm", "--add", tmp_path / "one.txt"))["read"].decode()
        assert sorted(read.split()) == ["glm/.gitignore:*.key", "glm/a.h:a", f"one.txt:{text}"]


@pytest.mark.parametrize("form", ["gztar", "zip"])
def test_an_archive_gives_all_that_it_has(tmp_path, form):
    scripted(tmp_path / "made-1.0", LIST, {".gitignore": "version.py\n", "version.py": f"{unique()}"})
    archive = shutil.make_archive(tmp_path / "made", form, tmp_path, "made-1.0")
    assert seen(wheel(tmp_path / archive)) == {".gitignore", "version.py"}


def test_an_archive_that_is_damaged_or_leads_outside_is_refused(tmp_path):
    with tarfile.open(tmp_path / "bad.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../setup.py"))
    assert "leads outside" in kernel_builder("check-config", tmp_path / "bad.tar", status=1).stderr
    (tmp_path / "cut.tar.gz").write_bytes(b"\x1f\x8b cut")
    assert "cannot be read" in kernel_builder("check-config", tmp_path / "cut.tar.gz", status=1).stderr
    assert "gone.zip does not exist" in kernel_builder("check-config", tmp_path / "gone.zip", status=1).stderr


def test_a_project_in_a_subfolder_is_told_what_to_type(tmp_path):
    top = write_tree(tmp_path / "top", {"VERSION": f"{unique()}", "pyproject.toml": "[tool.ruff]\n"})
    folder = scripted(top / "bindings/torch", "cp ../../VERSION made/")
    command = "give `--subfolder bindings/torch`"
    assert command in wheel(top, status=1).stderr
    assert command in wheel(top, "--subfolder", "../elsewhere", status=1).stderr
    assert members(wheel(top, "--subfolder", "bindings/torch/"))["VERSION"] == (top / "VERSION").read_bytes()

    # Without its repository, this plugin would leave data files out of the wheel, and say nothing.
    write_tree(folder, {"pyproject.toml": '[build-system]\nrequires = ["Setuptools_SCM[toml]>=8"]\n'})
    commit(top)
    command = f"`kernel-builder wheel {top} --subfolder bindings/torch`"
    assert command in kernel_builder("check-config", folder / "pyproject.toml", status=1).stderr


def test_kernels_and_projects_are_told_apart(tmp_path):
    kernel = write_tree(tiny_kernel(tmp_path / "kernel"), {"setup.py": ""})
    assert kernel_builder("list-variants", kernel, "--json").json["kernel"] == "tiny"
    assert "is a kernel" in kernel_builder("list-variants", kernel, "--subfolder", "a", status=1).stderr
    project = write_tree(tmp_path / "project", {"setup.py": "", "data/metadata.json": "{}"})
    assert kernel_builder("list-variants", project, "--json").json["project"] == "project"
    assert f"`kernel-builder wheel {project}`" in kernel_builder("build", project, status=1).stderr
