"""Each top module imports only from those before it in builder/main.rs."""

import re

from harness import ROOT


def test_imports_go_one_way():
    layers = re.findall(r"(?m)^mod (\w+);", (ROOT / "builder/main.rs").read_text())
    upward = []
    for rank, layer in enumerate(layers):
        for path in (ROOT / "builder" / layer).rglob("*.rs"):
            code = path.read_text().split("#[cfg(test)]\nmod tests {")[0]
            named = re.findall(r"crate::(\w+)", code)
            for group in re.findall(r"(?s)use crate::\{(.*?)\};", code):
                while "{" in group:
                    group = re.sub(r"\{[^{}]*\}", "", group)
                named += re.findall(r"(?:^|,)\s*(\w+)", group)
            upward += [f"{path.relative_to(ROOT)}: {name}" for name in named if name in layers[rank + 1 :]]
    assert len(layers) > 10 and upward == []
