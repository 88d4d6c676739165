"""Plans as they are recorded in tests/snapshots/. UPDATE_SNAPSHOTS=1 records them anew."""

import os
import shlex
from pathlib import Path

from harness import write_tree

SNAPSHOTS = Path(__file__).with_name("snapshots")


def assert_as_recorded(name, plan):
    commands = [*(unit["command"] for unit in plan["units"]), plan["link"]]
    text = "\n\n".join([plan["name"], *map(shlex.join, commands)]).replace(plan["id"], "OPS") + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        write_tree(SNAPSHOTS, {f"{name}.txt": text})
    assert text == (SNAPSHOTS / f"{name}.txt").read_text()
