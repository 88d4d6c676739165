"""`build`, from a kernel's folder to what the real loader runs."""

import json
import sys
import zipfile

import pytest
from harness import (
    CPU,
    ROOT,
    build,
    commit,
    counts,
    evaluate,
    example,
    kernel_builder,
    metadata,
    read_tree,
    run,
    tiny_kernel,
    write_tree,
)


def git(kernel, *arguments):
    return run("git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments, cwd=kernel).stdout.strip()


@pytest.mark.parametrize("name", ["relu", "row-norms", "stable-scale", "softsign", "tvm-square"])
def test_an_example_passes_its_own_tests(name, tmp_path):
    kernel = ROOT / "kernels" / name
    before = read_tree(kernel)
    outcome = build(kernel, "--out", tmp_path)
    assert counts(outcome)[0] == "built" and outcome.json["variants"][0]["fell_back"] == 0
    assert read_tree(kernel) == before
    variables = {"LOCAL_KERNELS": f"examples/{name}={tmp_path}", "HF_HUB_OFFLINE": 1}
    tested = run(sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider", kernel / "tests", env=variables)
    assert " passed" in tested.stdout and "skipped" not in tested.stdout


def test_the_layout(tmp_path):
    kernel = tiny_kernel(
        tmp_path, general='python-depends = ["einops"]\n        [general.hub]\n        repo-id = "a/b"'
    )
    package = {"sub/more.py": "", "__init__.pyi": "", "notes.txt": "", "__pycache__/old.py": "", "_ops.py": "stale"}
    write_tree(kernel / "torch-ext/tiny", package)
    write_tree(kernel, {"CARD.md": "# {{ repo_id }} v{{ version }}\n"})
    build(kernel)
    found = metadata(kernel)
    shipped = ["__init__.py", "__init__.pyi", "_ops.py", f"{found['id']}.abi3.so", "sub/more.py"]
    assert sorted(read_tree(kernel / "build")) == [
        "CARD.md",
        *sorted(f"{CPU}/{name}" for name in [*shipped, "metadata.json"]),
    ]
    assert list(found["digest"]["files"]) == sorted(shipped)
    assert (kernel / "build/CARD.md").read_text().strip() == "# a/b v1"
    assert (found["python-depends"], found["backend"], found["license"]) == (["einops"], {"type": "cpu"}, "MIT")
    assert found["id"] in (kernel / "build" / CPU / "_ops.py").read_text()


def test_the_zip_layout_loads(tmp_path):
    kernel = tiny_kernel(tmp_path, general='build-layout = "zip"')
    manifest = (kernel / "build.toml").read_text().replace("edition = 5", "edition = 6")
    write_tree(kernel, {"build.toml": manifest.replace('backend = "cpu"', 'language = "cpp-cpu"')})
    write_tree(kernel / "torch-ext/tiny", {"deep/value.py": "VALUE = 1\n"})
    with (kernel / "torch-ext/tiny/__init__.py").open("a") as file:
        file.write("from .deep.value import VALUE\n")
    build(kernel)
    name = metadata(kernel)["id"]
    assert sorted(read_tree(kernel / "build" / CPU)) == [f"{name}.abi3.so", f"{name}.zip", "metadata.json"]
    assert "_ops.py" in zipfile.ZipFile(kernel / "build" / CPU / f"{name}.zip").namelist()
    assert evaluate("kernel.library.answer() + kernel.VALUE", kernel) == "43"


def test_older_pins_get_the_compatibility_package(tmp_path):
    kernel = tiny_kernel(tmp_path)
    kernel_builder("lock", kernel, "--snapshot", "2026-07-29")
    parts = {"early.py": "print('early')", "sub/late.py": "from .. import early\nprint('late')", "sub/__init__.py": ""}
    package = write_tree(kernel / "torch-ext/tiny", parts) / "__init__.py"
    package.write_text(package.read_text() + "from . import early\ndef late():\n    from .sub import late\n")
    build(kernel)
    variables = {"PYTHONPATH": kernel / "build" / CPU}
    script = "from tiny import library; print(library.answer())"
    assert run(sys.executable, "-B", "-c", script, env=variables).stdout == "early\n42\n"
    # A part that ran twice would register its Python ops twice.
    script = "import tiny.early, tiny.sub.late; tiny.late()"
    assert run(sys.executable, "-B", "-c", script, env=variables).stdout == "early\nlate\n"
    assert evaluate("__import__('tiny').library is kernel.library", kernel, env=variables) == "early\nTrue"


def test_two_revisions_load_together_and_keep_their_statics_apart(tmp_path):
    source = (
        'inline int &calls() { static int count = 0; return count; }\nextern "C" int next() { return calls() += %d; }\n'
    )
    first, second = (tiny_kernel(tmp_path / str(step), {"count.cpp": source % step}) for step in (1, 100))
    build(first), build(second)
    assert metadata(first)["id"] != metadata(second)["id"]
    assert evaluate("[each.library.next() for each in loaded * 2]", first, second) == "[1, 100, 2, 200]"


def test_the_commit_goes_in_the_metadata_and_nowhere_else(tmp_path):
    kernel = tiny_kernel(tmp_path / "in/repository")
    git(tmp_path, "init"), git(tmp_path, "add", "."), git(tmp_path, "commit", "-m", "one")
    build(kernel)
    first = metadata(kernel)
    assert first["provenance"]["kernel"] == {"commit": git(kernel, "rev-parse", "HEAD"), "dirty": False}

    git(tmp_path, "commit", "--allow-empty", "-m", "two")
    assert counts(build(kernel)) == ("fresh", 0, 2)
    second = metadata(kernel)
    assert second["provenance"]["kernel"] == {"commit": git(kernel, "rev-parse", "HEAD"), "dirty": False}
    assert (second["id"], second["digest"]) == (first["id"], first["digest"])

    write_tree(kernel, {"torch-ext/tiny/untracked.py": ""})
    build(kernel)
    assert metadata(kernel)["provenance"]["kernel"]["dirty"]


def test_the_commit_is_the_kernels_also_in_a_hook_of_another_repository(tmp_path):
    kernel, other = tiny_kernel(tmp_path / "kernel"), write_tree(tmp_path / "other", {"a": ""})
    own, _ = commit(kernel), commit(other)
    hook = {"GIT_DIR": other / ".git", "GIT_INDEX_FILE": other / ".git/index", "GIT_LITERAL_PATHSPECS": 1}
    build(kernel, env=hook)
    assert metadata(kernel)["provenance"]["kernel"] == {"commit": own, "dirty": False}


def test_a_checkout_that_git_distrusts_earns_a_warning_and_its_cure_works(tmp_path):
    kernel, settings = tiny_kernel(tmp_path / "kernel"), write_tree(tmp_path, {"gitconfig": ""}) / "gitconfig"
    own = commit(kernel)
    anothers = {"GIT_TEST_ASSUME_DIFFERENT_OWNER": 1, "GIT_CONFIG_GLOBAL": settings, "GIT_CONFIG_NOSYSTEM": 1}
    told = build(kernel, env=anothers).stderr
    assert "will not record their commit" in told and "safe.directory" in told
    assert "kernel" not in metadata(kernel)["provenance"]

    run("git", "config", "--global", "safe.directory", kernel, env=anothers)
    assert "warning" not in build(kernel, env=anothers).stderr
    assert metadata(kernel)["provenance"]["kernel"]["commit"] == own


def test_an_unlisted_header_is_not_visible(tmp_path):
    kernel = tiny_kernel(tmp_path, {"a/answer.cpp": '#include "value.h"\n'})
    write_tree(kernel, {"a/value.h": ""})
    failed = build(kernel, status=1)
    assert 'add "a/value.h" to `src`' in failed.stderr and counts(failed)[0] == "failed"


def test_a_failure_shows_the_first_errors_and_keeps_the_last_good_variant(tmp_path):
    kernel = tiny_kernel(tmp_path)
    build(kernel)
    good = read_tree(kernel / "build")
    write_tree(kernel, {"answer.cpp": "".join(f"int f{n}() {{ return missing_{n}; }}\n" for n in range(50))})
    shown = build(kernel, status=1).stderr
    assert f"\n  {kernel}/answer.cpp:1:19: error: 'missing_0'" in shown
    assert "'missing_9'" in shown and "'missing_10'" not in shown
    assert "missing_49" in open(shown.split("the full log is ")[1].splitlines()[0]).read()
    assert read_tree(kernel / "build") == good


def test_a_source_left_out_fails_the_audit(tmp_path):
    kernel = tiny_kernel(tmp_path, {"caller.cpp": "int forgotten(float);\nint caller() { return forgotten(1); }\n"})
    shown = build(kernel, status=1).stderr
    assert "forgotten(float)" in shown and "caller.cpp" in shown
    assert list((kernel / "build").iterdir()) == []


def test_broken_python_fails_before_any_compile(tmp_path):
    kernel = tiny_kernel(tmp_path)
    write_tree(kernel, {"torch-ext/tiny/__init__.py": "def broken(:\n"})
    shown = build(kernel, status=1).stderr
    assert "__init__.py:1" in shown and "Compiling" not in shown


def test_a_unit_that_hides_its_use_of_the_ops_name_does_not_compile(tmp_path):
    source = '#include "torch-ext/registration.h"\nconst char *name = STRINGIFY(CONCAT(TORCH_EXTENSION, _NAME));\n'
    assert "name it in a comment" in build(tiny_kernel(tmp_path, {"hidden.cpp": source}), status=1).stderr


def test_registration_h_is_found_however_it_is_spelled(tmp_path):
    files = {
        "a/b/up.cpp": '#include "../../torch-ext/registration.h"\n',
        "a/root.cpp": "#include <torch-ext/registration.h>\n",
        "torch-ext/macro.cpp": '#define WHICH "registration.h"\n#include WHICH\n',
    }
    assert counts(build(tiny_kernel(tmp_path, files, 'include = ["."]')))[0] == "built"


def test_odd_names_and_flags_arrive_as_written(tmp_path):
    text = "a;b 'c' $d #e `f`"
    files = {
        "odd dir, $x/it's #1; é.cpp": '#include "h h.h"\nextern "C" const char *text() { return TEXT; }\n',
        "odd dir, $x/h h.h": "",
    }
    kernel = tiny_kernel(tmp_path / 'a "kernel" ${x}', files, "cxx-flags = " + json.dumps([f'-DTEXT="{text}"']))
    build(kernel)
    assert evaluate("ctypes.CFUNCTYPE(ctypes.c_char_p)(('text', kernel.library))().decode()", kernel) == text


def test_keep_going_builds_the_other_variants(tmp_path):
    kernel = tiny_kernel(tmp_path, {"a.cpp": "#if __cplusplus < 202002\n#error too old\n#endif\n"})
    old = "torch27-cxx11-cpu-x86_64-linux"
    outcome = build(kernel, "--variant", CPU, "--keep-going", "-j1", variant=old, status=1)
    assert [variant["status"] for variant in outcome.json["variants"]] == ["failed", "built"]
    assert [path.name for path in (kernel / "build").iterdir()] == [CPU]


def test_unit_compiles_only_what_matches(tmp_path):
    kernel = tiny_kernel(tmp_path, {"good.cpp": "int good;\n", "bad.cpp": "#error no\n"})
    assert counts(build(kernel, "--unit", "g*", "--no-cache")) == ("skipped", 1, 0)
    assert list((kernel / "build").iterdir()) == []
    assert "no unit matches `x*`" in build(kernel, "--unit", "x*", status=1).stderr


def test_a_variant_with_no_toolchain_is_skipped_unless_asked_for(tmp_path):
    kernel = tiny_kernel(tmp_path, backend="metal")
    skipped = kernel_builder("build", kernel, "--json", status=1)
    assert counts(skipped)[0] == "skipped" and "no metal toolchain" in skipped.json["variants"][0]["reason"]
    assert "warning" in skipped.stderr and "no variant was built" in skipped.stderr
    assert counts(kernel_builder("build", kernel, "--json", "--backend", "metal", status=1))[0] == "failed"


def test_build_and_copy_is_build(tmp_path):
    kernel = example("softsign", tmp_path / "kernel")
    kernel_builder("build-and-copy", "--max-jobs", "2", "--cores", "1", "-L", cwd=kernel)
    assert sorted(path.name for path in (kernel / "build").iterdir()) == [
        "torch-cpu",
        "torch-cuda",
        "torch-rocm",
        "torch-xpu",
    ]


def test_a_setting_that_is_empty_is_not_set(tmp_path):
    ours = ["CACHE_SIZE", "CONDA_CHANNEL", "ENGINE", "GITHUB", "HTTP_TIMEOUT", "PYTHON", "TEST_PACKAGES"]
    empty = dict.fromkeys(["MAX_JOBS", "NVCC_THREADS", *(f"KERNEL_BUILDER_{name}" for name in ours)], "")
    # With no Nix on the path, the default engine is ours.
    assert build(tiny_kernel(tmp_path), env={**empty, "PATH": tmp_path}).json["engine"] == "local"


def test_the_standard_streams_work_though_part_of_the_library_is_static(tmp_path):
    source = """
        #include <fstream>
        #include <iostream>
        #include <sstream>
        extern "C" int say() {
          std::stringstream text;
          text << 1.5 << ' ' << std::hex << 255;
          std::ifstream file;
          file.exceptions(std::ios::failbit);
          try { file.open("/none"); } catch (const std::ios_base::failure&) { text << " caught"; }
          std::cout << text.str() << std::endl;
          return 0;
        }
        """
    kernel = tiny_kernel(tmp_path, {"say.cpp": source})
    build(kernel)
    assert evaluate("kernel.library.say()", kernel) == "1.5 ff caught\n0"
