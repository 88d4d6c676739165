"""Edits to GPU code that a key might miss."""

import json
from pathlib import Path

from harness import CUDA, build, tiny_kernel

# By name: a source with an @, and two texts for that place.
EDITS = json.loads(Path(__file__).with_name("device-edits.json").read_text())
# Its PTX is larger than its text with all headers, and takes no time to make.
LARGE = '__device__ char large[] = "' + "0123456789" * 80_000 + '";\n'


def cuda_kernel(folder, source, archs=("9.0",), flags=()):
    section = f"cuda-capabilities = {json.dumps(archs)}\ncuda-flags = {json.dumps(flags)}"
    return tiny_kernel(folder, {"a.cu": source}, section, "cuda")


def runs(outcome, *kinds):
    """How often each kind of step ran, in all variants together."""
    steps = [variant["steps"] for variant in outcome.json["variants"]]
    return tuple(sum(each.get(kind, {"run": 0})["run"] for each in steps) for kind in kinds)


def build_edit(folder, name, side, *flags, **options):
    """Builds one side of an edit. Once a.cu has been LARGE, cicc is keyed by its front end."""
    source = EDITS[name]["source"].replace("@", EDITS[name]["at"][side])
    return build(cuda_kernel(folder, source), "--unit", "a.cu", *flags, variant=CUDA, **options)
