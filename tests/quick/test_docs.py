"""The generated pages are current, and the schemas judge files as the builder does."""

import json

import jsonschema
import pytest
import tomllib
from harness import ROOT, example, kernel_builder, read_tree


def validator(name):
    schema = json.loads((ROOT / f"docs/schemas/{name}.schema.json").read_text())
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_the_generated_pages_are_current(tmp_path):
    kernel_builder("generate-docs", tmp_path)
    generated = read_tree(tmp_path)
    assert len(generated) == 3
    for name, content in generated.items():
        assert (ROOT / "docs" / name).read_text() == content.decode(), "run: cargo run -- generate-docs docs"


@pytest.mark.parametrize("name", sorted(path.parent.name for path in ROOT.glob("kernels/*/build.toml")))
def test_our_kernels_fit_the_schemas(tmp_path, name):
    kernel = example(name, tmp_path / name)
    kernel_builder("update-build", kernel)
    for file in ["build", "kernel-builder"]:
        validator(file).validate(tomllib.loads((kernel / f"{file}.toml").read_text()))


@pytest.mark.parametrize(
    "old, new",
    [
        ("version = 1", 'version = "1"'),
        ('"cpp-cpu"', '"cpp-cpu"\ncuda-flags = []'),
        ('"cpp-cuda"', '"cpp-cuda"\ncuda-capabilities = ["sm_80"]'),
        ("[torch]", "[torch-noarch]\n[torch]"),
        ('depends = ["torch"]', ""),
    ],
)
def test_the_schema_refuses_what_the_builder_refuses(tmp_path, old, new):
    manifest = example("relu", tmp_path / "relu") / "build.toml"
    kernel_builder("update-build", manifest.parent)
    manifest.write_text(manifest.read_text().replace(old, new))
    kernel_builder("check-config", manifest.parent, status=1)
    assert not validator("build").is_valid(tomllib.loads(manifest.read_text()))
