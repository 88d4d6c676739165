"""What `build` tells GitHub Actions: annotations, and the job's summary."""

import re

import pytest
from harness import CPU, CUDA, build, kernel_builder, tiny_kernel, write_tree
from markdown_it import MarkdownIt


@pytest.fixture
def actions(tmp_path):
    return {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": tmp_path, "GITHUB_STEP_SUMMARY": tmp_path / "summary.md"}


def commands(outcome):
    """The lines that the runner would obey."""
    return [line for line in outcome.stderr.splitlines() if line.lstrip().startswith("::") or "##[" in line]


def rows(actions):
    html = MarkdownIt("js-default", {"html": True}).render(actions["GITHUB_STEP_SUMMARY"].read_text())
    return [cells for row in html.split("<tr>") if (cells := re.findall(r"<td[^>]*>(.*)</td>", row))]


@pytest.mark.parametrize(
    "files, place",
    [
        ({"a,b (1).cpp": "int a;\nint b = c;\n"}, "a%2Cb (1).cpp,line=2"),
        ({"a.cpp": '#include "in/b.h"\n', "in/b.h": "int a;\n\nint b = c;\n"}, "in/b.h,line=3"),
        ({"a.cpp": "#include <vector>\n#warning early\nstd::vector<int &> wrong;\n"}, "a.cpp,line=3"),
        ({"a.cu": "int a;\n__global__ void f() { g(); }\n"}, "a.cu,line=2"),
        ({"a.cu": "#include <array>\nstd::array<void, 2> wrong;\n"}, "a.cu,line=2"),
        ({"a.cu": '__global__ void f() { asm("nonsense;"); }\n'}, "a.cu"),
    ],
)
def test_a_failed_compile_is_annotated_at_the_authors_line(tmp_path, actions, files, place):
    backend, variant, flags = ("cuda", CUDA, ["--archs", "9.0"]) if "a.cu" in files else ("cpu", CPU, [])
    tiny_kernel(tmp_path / "k", files, backend=backend)
    outcome = build("k", *flags, variant=variant, status=1, env=actions, cwd=tmp_path)
    assert commands(outcome)[0].startswith(f"::error file=k/{place}::cannot compile "), outcome.stderr
    assert outcome.json["variants"][0]["status"] == "failed"


def test_each_mistake_in_the_manifest_has_its_own_annotation(tmp_path, actions):
    kernel = tiny_kernel(tmp_path / "k")
    text = (kernel / "build.toml").read_text().replace("version = 1", 'version = "1"').replace('"MIT"', "100")
    write_tree(kernel, {"build.toml": text})
    found = [line.split("::")[1] for line in commands(build(kernel, status=1, env=actions))]
    assert sorted(found) == ["error file=k/build.toml,line=3", "error file=k/build.toml,line=5"]
    elsewhere = actions | {"GITHUB_WORKSPACE": kernel / "torch-ext"}
    assert commands(build(kernel, status=1, env=elsewhere))[0].startswith("::error::")
    assert commands(build(kernel, status=1)) == []


def test_quoted_sources_are_no_commands(tmp_path, actions):
    source = 'static_assert(false, "100%0A\\n::add-mask::a\\n ##[group]b");\n'
    outcome = build(tiny_kernel(tmp_path / "k", {"a.cpp": source}), "-L", status=1, env=actions)
    assert "\n|::add-mask::a" in outcome.stderr
    assert [line[:7] for line in commands(outcome)] == ["::error"] * 2 and "100%250A" in commands(outcome)[0]


def test_the_summary_has_times_sizes_cache_hits_and_reasons(tmp_path, actions):
    odd = "a|<b>*c*.cpp"
    kernel = tiny_kernel(tmp_path / "k", {odd: f'const char *where = "{tmp_path}";\n'})
    manifest = (kernel / "build.toml").read_text().replace('["cpu"]', '["cpu", "metal"]')
    write_tree(kernel, {"build.toml": manifest, "kernel-builder.toml": '[matrix]\ntorch = ["2.13"]\n'})
    built, _ = kernel_builder("build", kernel, "--json", env=actions).json["variants"]
    size = sum(path.stat().st_size for path in (kernel / "build" / CPU).iterdir())
    build(kernel, env=actions)
    build(write_tree(kernel, {odd: "wrong"}), status=1, env=actions)
    first, skipped, fresh, failed = rows(actions)
    counts = [str(built["compiled"]), str(built["cached"])]
    assert first == [f"<code>{CPU}</code>", "built", f"{built['seconds']:.1f} s", f"{size / 1024:.2f} KiB", *counts, ""]
    assert skipped[1] == "skipped" and "no metal toolchain" in skipped[6]
    assert (fresh[1], fresh[3], fresh[5]) == ("fresh", first[3], "2")
    assert (failed[1], failed[3], failed[6]) == ("failed", "", f"cannot compile a|&lt;b&gt;*c*.cpp for {CPU}")

    build(kernel, variant="nothing", status=1, env=actions)
    assert "The build failed: " in actions["GITHUB_STEP_SUMMARY"].read_text()


def test_a_summary_that_cannot_be_written_fails_no_build(tmp_path, actions):
    outcome = build(tiny_kernel(tmp_path / "k"), env=actions | {"GITHUB_STEP_SUMMARY": tmp_path})
    assert commands(outcome)[0].startswith("::warning::cannot write")
