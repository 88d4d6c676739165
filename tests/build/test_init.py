"""`init`, and the tutorial's path from it to passing tests."""

import sys

import pytest
import tomllib
from harness import CPU, kernel_builder, read_tree, run


@pytest.fixture
def init(hub, tmp_path):
    """Runs `init` in the folder `here`, with nobody logged in."""
    (tmp_path / "here").mkdir()

    def start(*arguments, token=None, **options):
        return kernel_builder("init", *arguments, cwd=tmp_path / "here", env=hub.env(HF_TOKEN=token), **options)

    return start


def general(kernel):
    return tomllib.loads((kernel / "build.toml").read_text())["general"]


def test_a_new_kernel_passes_its_tests_and_runs_its_example(init, hub, tmp_path):
    init("--name", "me/op", "--backends", "cpu")
    kernel, options = tmp_path / "here/op", {"env": {"HF_ENDPOINT": hub.url}}
    # The torch that the other tests have downloaded.
    kernel_builder("lock", kernel, "--snapshot", "2026-09-02")
    tested = kernel_builder("test", kernel, **options)
    assert f"Loaded {CPU}" in tested.stderr and "6 passed" in tested.stdout

    script = """
import runpy, torch
example = runpy.run_path("example.py")
benchmark = runpy.run_path("benchmarks/benchmark.py")["AddOne"]()
benchmark.kernel = example["kernel"]
benchmark.setup()
benchmark.benchmark_add_one()
assert torch.equal(benchmark.out, benchmark.verify_add_one())
"""
    shown = kernel_builder("testshell", "--", "python", "-c", script, cwd=kernel, **options)
    assert shown.stdout == "tensor([1., 2., 3., 4.])\n"
    assert "- `add_one`" in (kernel / "build/CARD.md").read_text()
    assert "??" not in run("git", "-C", kernel, "status", "--short").stdout


def test_every_backend_is_valid_here_and_for_the_newest_loader(init, tmp_path):
    license = 'Mine "quoted" \\ {{ x }}'
    init("--name", "me/my_op", "--backends", "all", "--license", license)
    kernel = tmp_path / "here/my-op"
    assert general(kernel)["backends"] == ["cpu", "cuda", "rocm", "xpu"] and general(kernel)["license"] == license
    assert kernel_builder("check-config", kernel).stderr == ""
    assert "Current" in kernel_builder("update-build", kernel).stderr
    assert kernel_builder("plan", kernel, "--json").json["pinned_by"] == "kernel-builder.toml"
    opened = run(sys.executable, "-c", "import sys, kernels._rust as r; r.Build.open(sys.argv[1])", kernel)
    assert opened.stderr == ""


@pytest.mark.parametrize(
    "backends, devices",
    [
        (["cuda"], ["cuda"] * 3),
        (["xpu"], ["xpu"] * 3),
        (["cpu,rocm"], ["cuda", "cpu", "cpu"]),
        (["cuda", "xpu"], ["cuda", "xpu", "xpu"]),
        (["all"], ["cuda", "xpu", "cpu"]),
    ],
)
def test_the_tests_use_a_device_that_the_kernel_has(init, tmp_path, backends, devices):
    init("me/op", "--backends", *backends)
    text = (tmp_path / "here/op/tests/test_op.py").read_text()
    compile(text, "test_op.py", "exec")
    (line,) = [line.removeprefix("DEVICE = ") for line in text.splitlines() if line.startswith("DEVICE")]
    for present, device in zip(["cuda", "xpu", "nothing"], devices, strict=True):
        choice = line.replace(f"torch.{present}.is_available()", "True")
        assert eval(choice.replace("torch.cuda.is_available()", "0").replace("torch.xpu.is_available()", "0")) == device


@pytest.mark.parametrize(
    "arguments, folder, repo_id",
    [
        (["me/op"], "op", "me/op"),
        (["my_op"], "my_op", "OWNER/my-op"),
        (["a b/c", "--name", "me/op"], "a b/c", "me/op"),
        (["./deep/op"], "deep/op", "OWNER/op"),
        ([], ".", "OWNER/here"),
    ],
)
def test_the_path_and_the_name_stand_in_for_each_other(init, tmp_path, arguments, folder, repo_id):
    outcome = init(*arguments)
    assert general(tmp_path / "here" / folder)["hub"]["repo-id"] == repo_id
    assert ("replace OWNER" in outcome.stderr) == repo_id.startswith("OWNER")


def test_the_owner_is_whoever_is_logged_in(init, hub, tmp_path):
    init("op", token=hub.TOKEN)
    assert general(tmp_path / "here/op")["hub"]["repo-id"] == "user/op"


def test_files_are_replaced_only_on_request(init, tmp_path):
    kernel = tmp_path / "here"
    (kernel / "example.py").write_text("mine")
    (kernel / "notes.txt").write_text("mine")
    assert "already has example.py" in init(".", "--name", "me/op", status=1).stderr
    assert read_tree(kernel) == {"example.py": b"mine", "notes.txt": b"mine"}
    init(".", "--name", "me/op", "--overwrite")
    assert "get_kernel" in (kernel / "example.py").read_text()
    assert "?? notes.txt" in run("git", "-C", kernel, "status", "--short").stdout


def test_inside_a_repository_no_second_one_is_started(init, tmp_path):
    run("git", "init", tmp_path / "here")
    init("me/op")
    assert "op/flake.nix" in run("git", "-C", tmp_path / "here", "ls-files").stdout


@pytest.mark.parametrize(
    "arguments, status, told",
    [
        (["--name", "me/My.Op"], 1, 'write "my-op"'),
        (["--name", 'm"e/op'], 1, "not a repository's id"),
        (["me/op", "--backends", "metal"], 2, "templates for cpu, cuda, rocm, xpu"),
    ],
)
def test_a_bad_request_writes_nothing(init, tmp_path, arguments, status, told):
    assert told in init(*arguments, status=status).stderr
    assert not list((tmp_path / "here").iterdir())
