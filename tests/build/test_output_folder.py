"""`build` replaces only what it can tell to be built."""

import pytest
from harness import kernel_builder, read_tree, write_tree
from mock_hub.variants import MANIFEST, NOARCH, make_variant


@pytest.fixture
def kernel(tmp_path):
    return write_tree(
        tmp_path / "kernel", {"build.toml": MANIFEST, "torch-ext/triple/__init__.py": "", "CARD.md": "New"}
    )


USERS = {
    "a folder": lambda out: write_tree(out, {f"{NOARCH}/notes.txt": "Mine"}),
    "a folder with metadata": lambda out: write_tree(out, {f"{NOARCH}/metadata.json": "{}"}),
    "a file": lambda out: write_tree(out, {NOARCH: "Mine"}),
    "a card": lambda out: write_tree(out, {"CARD.md": "Mine"}),
    "another builder's other kernel": lambda out: make_variant(out / NOARCH, name="other"),
    "another builder's variant, edited": lambda out: write_tree(make_variant(out / NOARCH), {"patch.py": "Mine"}),
}


@pytest.mark.parametrize("what", USERS)
@pytest.mark.parametrize("is_default", [True, False])
def test_what_is_the_users_stops_the_build_and_stays(kernel, tmp_path, what, is_default):
    out = kernel / "build" if is_default else tmp_path / "out"
    USERS[what](out)
    before = read_tree(out)
    told = kernel_builder("build", kernel, *([] if is_default else ["--out", out]), status=1).stderr
    assert "is in the way of" in told and "move or remove it" in told
    assert read_tree(out) == before


def test_what_is_not_in_the_way_stays(kernel):
    (kernel / "CARD.md").unlink()
    mine = {"CARD.md": b"Mine", "torch-cuda/notes.txt": b"Mine", ".unfinished-thesis/one.tex": b"Mine"}
    write_tree(kernel / "build", mine)
    kernel_builder("build", kernel)
    assert mine.items() < read_tree(kernel / "build").items()


def test_an_edit_of_the_rendered_card_is_not_lost(kernel):
    kernel_builder("build", kernel)
    write_tree(kernel, {"build/CARD.md": "Mine"})
    kernel_builder("build", kernel, status=1)
    assert (kernel / "build/CARD.md").read_text() == "Mine"


def test_a_build_without_the_record_is_renewed_with_its_card(kernel):
    write_tree(make_variant(kernel / "build" / NOARCH).parent, {"CARD.md": "Old"})
    kernel_builder("build", kernel)
    assert (kernel / "build/CARD.md").read_text() == "New" and (kernel / "build" / NOARCH / "_ops.py").exists()


def test_a_variant_that_has_lost_its_metadata_is_renewed(kernel):
    kernel_builder("build", kernel)
    whole = read_tree(kernel / "build")
    (kernel / "build" / NOARCH / "metadata.json").unlink()
    kernel_builder("build", kernel)
    assert read_tree(kernel / "build") == whole
