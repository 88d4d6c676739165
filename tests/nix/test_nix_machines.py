"""The Nix engine with remote builders, and with a daemon."""

from concurrent.futures import ThreadPoolExecutor

from harness import CPU, build, counts, kernel_builder, read_tree, run, tiny_kernel
from nix_machines import NOBODY, daemon, ssh_builders
from running import until

# It keeps the compiler busy for a moment.
SLOW = """
constexpr long sum() {{ long s = 0; for (int i = 0; i < 200000; i++) s += i % {0}; return s; }}
long v{0} = sum();
"""


def test_two_ssh_builders_share_the_work_and_one_may_die(nix, tmp_path, new_machine):
    kernel = tiny_kernel(tmp_path / "kernel", {f"{number}.cpp": SLOW.format(number) for number in range(2, 14)})
    # Other tests have put the usual binding in this store.
    with (kernel / "torch-ext/binding.cpp").open("a") as binding:
        binding.write("int on_two_builders;\n")
    with ssh_builders(tmp_path / "ssh", ["lasting", "dying"]) as (builders, variables), ThreadPoolExecutor() as pool:
        lines = "builders=ssh://lasting x86_64-linux - 1; ssh-ng://dying x86_64-linux - 1"
        flags = ["--max-jobs", "0", "--nix-option", lines]
        building = pool.submit(nix.engine, kernel, *flags, env=variables | new_machine())

        def compiled(name):
            return len(list(builders[name].store.glob("*-compile/out/unit.o")))

        until(lambda: building.done() or compiled("dying") >= 2, seconds=600)
        builders["dying"].sshd.kill()
        outcome = building.result()
        assert counts(outcome) == ("built", 13, 0)
        assert outcome.stderr.count("ssh-ng://dying is lost") == 1
        assert 0 < compiled("lasting") < 13, "what the other had finished is kept"
    build(kernel, "--engine", "local", "--out", tmp_path / "local")
    assert read_tree(kernel / "build") == read_tree(tmp_path / "local")


def test_a_builder_that_refuses_is_passed_over(nix, tmp_path, new_machine):
    kernel = tiny_kernel(tmp_path / "kernel", {"refused.cpp": "int refused;\n"})
    with ssh_builders(tmp_path / "ssh", ["closed"]) as (_, variables):
        (tmp_path / "ssh/user.pub").write_text("")
        outcome = nix.engine(kernel, "--nix-option", "builders=ssh://closed", env=variables | new_machine())
    assert (
        counts(outcome)[0] == "built" and "the builder ssh://closed is not used: it does not answer" in outcome.stderr
    )


def test_an_ordinary_user_builds_through_the_daemon(nix, tmp_path):
    ours = tiny_kernel(tmp_path / "kernel", {"daemon.cpp": "int through_the_daemon;\n"})
    toolchains = kernel_builder("fetch", ours, "--variant", CPU, "--json").json[CPU].values()
    with daemon(nix.store, toolchains) as (home, as_user):
        run("cp", "-r", ours, home)
        run("chown", "-R", str(NOBODY), home / "kernel")
        flags = ["--engine", "nix", "--offline", "--json", "--nix-option", f"builders={home}/store x86_64-linux"]
        outcome = run(*as_user, "build", home / "kernel", "--variant", CPU, *flags)
        assert counts(outcome)[0] == "built" and "`trusted-users`" in outcome.stderr
        build(ours, "--engine", "local")
        assert read_tree(home / "kernel/build") == read_tree(ours / "build")
