"""Nix keeps no failure, and what it keeps loses no warning."""

import uuid

from crashes import crash, slow_source
from harness import CPU, build, counts, evaluate, read_tree, tiny_kernel, write_tree
from nix_rig import add_flake

VARIANT = f"redistributable.{CPU}"


def test_a_compiler_that_crashed_is_run_again(nix, tmp_path, start_build):
    kernel = tiny_kernel(tmp_path, {"a.cpp": slow_source()})
    running = start_build(kernel, "--engine", "nix", env=nix.env)
    crash(running, "a.cpp")
    # GCC's handler of the signal now and then aborts, and it then names that signal instead.
    assert "internal compiler error" in running.finish(1).stderr
    assert counts(nix.engine(kernel))[0] == "built"


def test_a_remote_builder_reports_an_error_and_keeps_nothing_of_it(nix, empty_nix, tmp_path):
    kernel = tiny_kernel(tmp_path, {"a.cpp": f'auto a = "https://user:{uuid.uuid4()}@host\\\\" + undeclared;\n'})
    remote = ["--unit", "a.cpp", "--max-jobs", "0", "--nix-option", f"builders={empty_nix.store} x86_64-linux"]
    stderr = nix.engine(kernel, *remote, status=1).stderr
    assert "'undeclared' was not declared" in stderr and "is lost" not in stderr
    assert list(empty_nix.real("/nix/store").glob("*-compile/log")) == []


def test_the_flake_gives_a_pinned_library_the_kernels_header(nix, tmp_path):
    files = {
        "a.cpp": '#include <library.h>\nextern "C" int answer() { return ANSWER; }\n',
        # So the header looks as if it were b.cpp's alone.
        "b.cpp": '#include "config.h"\n',
        "bystander.cpp": "",
        "own/config.h": "",
    }
    kernel = add_flake(tiny_kernel(tmp_path / "kernel", files, 'include = ["own"]'))
    write_tree(kernel, {"vendor/include/library.h": "#include <config.h>\n"})
    nar_hash = nix("hash", "path", kernel / "vendor").stdout.strip()
    with (kernel / "kernel-builder.toml").open("a") as settings:
        settings.write(f'[headers.vendor]\npath = "vendor"\nsha256 = "{nar_hash}"\n')
    for answer in ("1", "2"):
        output, built = nix.build_flake(write_tree(kernel, {"own/config.h": f"#define ANSWER {answer}\n"}), VARIANT)
        assert evaluate("kernel.library.answer()", output) == answer
    assert built == ["a.cpp", "b.cpp", "the library"]
    nix.engine(kernel)
    build(kernel, "--engine", "local", "--no-cache", "--out", tmp_path / "local")
    assert read_tree(output / CPU) == read_tree(kernel / "build" / CPU) == read_tree(tmp_path / "local" / CPU)


def test_the_flake_reports_a_header_that_is_nowhere(nix, tmp_path):
    kernel = add_flake(tiny_kernel(tmp_path, {"a.cpp": '#include "absent.h"\n'}))
    stderr = nix.on_flake("build", kernel, VARIANT, "--no-link", "-L", status=None).stderr
    assert "cannot compile a.cpp" in stderr and "absent.h: No such file" in stderr


def test_the_engine_shows_the_warnings_of_the_flakes_objects(nix, tmp_path):
    mark = uuid.uuid4()
    kernel = add_flake(tiny_kernel(tmp_path, {"a.cpp": f"//\n#warning {mark}\n"}))
    nix.build_flake(kernel, VARIANT)
    outcome = nix.engine(kernel)
    assert counts(outcome) == ("built", 0, 2)
    assert f"a.cpp:2:2: warning: #warning {mark}" in outcome.stderr
