"""Plans and messages as they are recorded in tests/quick/snapshots/. UPDATE_SNAPSHOTS=1 records them anew."""

import os
import re
import shlex

from harness import ROOT, write_tree

SNAPSHOTS = ROOT / "tests/quick/snapshots"


def assert_text_as_recorded(name, text):
    if os.environ.get("UPDATE_SNAPSHOTS"):
        write_tree(SNAPSHOTS, {f"{name}.txt": text.encode()})
    assert text == (SNAPSHOTS / f"{name}.txt").read_text()


def assert_as_recorded(name, plan):
    commands = [*(unit["command"] for unit in plan["units"]), plan["link"]]
    text = "\n\n".join([plan["name"], *map(shlex.join, commands)]).replace(plan["id"], "OPS") + "\n"
    # `-march=native` puts a hash of this machine's processor in the command.
    assert_text_as_recorded(name, re.sub(r"(?<=_PROCESSOR=)0x\w+", "HASH", text))
