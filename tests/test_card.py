"""`fill-card`."""

import pytest
from harness import kernel_builder, write_tree

GENERAL = """
[general]
name = "my-op"
version = 3
license = "Apache-2.0"
backends = ["cpu"]
upstream = "git@example.org:lab/op.git"
[torch-noarch]
"""
HUB = '[general.hub]\nrepo-id = "lab/my-op"\n'


def kernel(root, card, hub=HUB, **package):
    package = {f"torch-ext/my_op/{name}.py": text for name, text in ({"__init__": ""} | package).items()}
    return write_tree(root, {"build.toml": GENERAL + hub, "CARD.md": card, **package})


def filled(root, *arguments, **options):
    return kernel_builder("fill-card", kernel(root, *arguments, **options)).stdout


def test_variables(tmp_path):
    card = "{{ repo_id }} {{ version }} {{ license }} {{ upstream }}{% if has_benchmark %} timed{% endif %}"
    assert filled(tmp_path, card) == "lab/my-op 3 apache-2.0 ssh://git@example.org/lab/op.git\n"
    write_tree(tmp_path, {"benchmarks/benchmark.py": ""})
    assert filled(tmp_path, card).endswith(" timed\n")


def test_values_print_as_they_do_upstream(tmp_path):
    assert filled(tmp_path, "{{ source }} {{ functions }} {{ has_benchmark }} <{{ nope }}>") == "none none false <>\n"


@pytest.mark.parametrize("layers", ["layers", "layers/__init__"])
def test_functions_and_layers_are_found_without_importing(tmp_path, layers):
    card = (
        "{% for name in functions %}\nf {{ name }}\n{% endfor %}\n{% for name in layers %}\nl {{ name }}\n{% endfor %}"
    )
    package = {
        "__init__": "raise SystemExit\n__all__ = []\n__all__ = ['b', 'layers', 'a']\n__all__ = ['late']",
        layers: "class Outer:\n  class Inner: pass\ndef helper(): pass\nclass _Other: pass",
    }
    assert filled(tmp_path, card, **package) == "f b\nf a\nl Outer\nl _Other\n"


def test_a_template_saved_on_windows_renders_like_a_clean_one(tmp_path):
    root = kernel(tmp_path, "\ufeff---\r\n{% if license %}\r\n<é>\r\n{% endif %}\r\n---\r\n".encode())
    kernel_builder("fill-card", root, root / "out/README.md")
    assert (root / "out/README.md").read_bytes() == "---\n<é>\n---".encode()


def test_the_repository_is_needed_only_by_a_template_that_uses_it(tmp_path):
    assert filled(tmp_path, "{% if repo_id %}{{ repo_id }}{% else %}local{% endif %}{{ nope }}", hub="") == "local\n"
    for use in ["{{ repo_id }}", "{{ 'x/' ~ repo_id }}", "{{ repo_id | upper }}", "{% set r = repo_id %}\n{{ r }}"]:
        root = kernel(tmp_path, "# Title {{ nope }}\n" + use, hub="")
        report = kernel_builder("fill-card", root, status=1).stderr
        assert f"CARD.md:{2 + use.count(chr(10))}" in report and "[general.hub]" in report


@pytest.mark.parametrize("fault", ["{% iff license %}", "{{ license | nope }}", "{{ functions[0].name }}"])
def test_a_fault_is_shown_on_its_line(tmp_path, fault):
    report = kernel_builder("fill-card", kernel(tmp_path, f"# Title\n\n{fault}\n"), status=1).stderr
    assert "CARD.md:3" in report and fault in report


def test_the_template_must_exist_and_is_never_overwritten(tmp_path):
    template = kernel(tmp_path, "{{ version }}") / "CARD.md"
    assert "the template itself" in kernel_builder("fill-card", ".", "CARD.md", cwd=tmp_path, status=1).stderr
    assert template.read_text() == "{{ version }}"
    template.unlink()
    assert "CARD.md does not exist" in kernel_builder("fill-card", tmp_path, status=1).stderr
