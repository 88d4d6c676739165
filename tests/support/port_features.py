"""Things that projects do, from which a test composes projects. Each has a name that is its own in the package."""

from dataclasses import dataclass, field


@dataclass
class Feature:
    # Python for its module, which must set `value`.
    python: str
    files: dict = field(default_factory=dict)
    # Arguments of `CppExtension`.
    extensions: tuple = ()
    setup: str = ""
    # Top-level modules.
    modules: tuple = ()
    # What `port` must say, if it cannot convert this.
    listed: str = ""


def c_module(name, body, expression):
    """The source of a module whose `get` returns a number."""
    return f"""#include <pybind11/pybind11.h>
{body}
PYBIND11_MODULE({name}, m) {{ m.def("get", [] {{ return double({expression}); }}); }}
"""


def native(name, body, expression, more="", sources=(), files=None, setup="", listed=""):
    files = {f"{name}.cpp": c_module("TORCH_EXTENSION_NAME", body, expression), **(files or {})}
    extension = f"'demo._{name}', {[f'{name}.cpp', *sources]}, {more}"
    return Feature(f"from demo._{name} import get\nvalue = get()", files, (extension,), setup, listed=listed)


def python_op(namespace, factor):
    return f"""
@torch.library.custom_op("{namespace}::forward", mutates_args=())
def {namespace}(x: torch.Tensor) -> torch.Tensor:
    return x * {factor}
"""


def implementation(factor):
    block = f'm.impl("third", [](double x) {{ return x * {factor}; }});'
    block = f"#include <torch/library.h>\nTORCH_LIBRARY_IMPL(chosen, CompositeImplicitAutograd, m) {{ {block} }}"
    return c_module("TORCH_EXTENSION_NAME", block, 0)


MACROS = """
#include <cassert>
int seen = 0
#ifdef BY_HOOK
  + 1
#endif
#ifdef NDEBUG
  + 2
#endif
#if defined(CPU_KERNEL) || defined(USE_DISTRIBUTED)
  + 4
#endif
  ;
[[gnu::noipa]] bool grows(int x) { return x + 1 > x; }
"""
HOOK = """
class BuildExtension(BuildExtension):
    def build_extension(self, extension):
        extension.define_macros.append(("BY_HOOK", "1"))
        super().build_extension(extension)
"""
WITHOUT_LTO = """
class BuildExtension(BuildExtension):
    def build_extension(self, extension):
        if extension.name == "demo._mixed":
            extension.extra_objects += self.compiler.compile(["mixed3.cpp"], self.build_temp, extra_postargs=["-O1"])
        super().build_extension(extension)
"""
TILES = {
    "tiles.h": "#pragma once\nextern int tiles;\n",
    "impl.cpp": '#include "tiles.h"\n#ifndef TILE\n#define TILE 1\n#endif\nstatic int n = tiles = tiles * 10 + TILE;\n',
    "tile2.cpp": '#define TILE 2\n#include "impl.cpp"\n',
    "tile3.cpp": '#define TILE 3\n#include "impl.cpp"\n',
}
OPS = """
#include <torch/library.h>
TORCH_LIBRARY(left, m) { m.def("left::f", [] { return int64_t(1); }); }
TORCH_LIBRARY(right, m) { m.def("f", [] { return int64_t(2); }); }
"""
COUNTER = "inline int count() { static int calls; return ++calls; }\n"

CONVERTED = {
    "macros": native("macros", MACROS, "seen * 2 + grows(2147483647)", "undef_macros=['NDEBUG']", setup=HOOK),
    "included": native("included", "int tiles;", "tiles", sources=["tile3.cpp", "tile2.cpp"], files=TILES),
    "optimised": native(
        "optimised",
        "int order;",
        "order",
        "extra_compile_args=['-flto'], extra_link_args=['-flto']",
        ["order1.cpp", "order2.cpp"],
        {f"order{n}.cpp": f"extern int order;\nint n{n} = order = order * 10 + {n};\n" for n in (1, 2)},
    ),
    "mixed": native(
        "mixed",
        "int digits;",
        "digits",
        "extra_compile_args=['-flto'], extra_link_args=['-flto']",
        ["mixed1.cpp", "mixed2.cpp"],
        {f"mixed{n}.cpp": f"extern int digits;\nint n{n} = digits = digits * 10 + {n};\n" for n in (1, 2, 3)},
        WITHOUT_LTO,
    ),
    # Torch compiles this `.c` file as C++.
    "language": native(
        "language", "int size();", "size()", sources=["size.c"], files={"size.c": "int size() { return sizeof 'a'; }"}
    ),
    "generated": native(
        "generated",
        '#include "build/made.h"',
        "MADE",
        setup="os.makedirs('build', exist_ok=True)\nopen('build/made.h', 'w').write('#define MADE 7')",
    ),
    "wrapper": Feature(
        "import wrapper\nvalue = wrapper.get() ** 0.5",
        {"wrapper.cpp": c_module("wrapper", "", 16)},
        ("'wrapper', ['wrapper.cpp']",),
    ),
    "shadow": Feature("import shadow\nvalue = shadow.N", {"shadow.py": "N = 255"}, modules=("shadow",)),
    "namespaces": Feature(
        f"import torch\n{python_op('one', 2)}{python_op('two', 100)}"
        "value = [it.forward(torch.ones(())).item() for it in (torch.ops.one, getattr(torch.ops, 'two'))]"
    ),
    "library": Feature(
        "import pathlib, torch\n[path] = pathlib.Path(__file__).parent.glob('_sides*.so')\n"
        "torch.ops.load_library(path)\nvalue = torch.ops.left.f(), torch.ops.right.f()",
        {"sides.cpp": OPS},
        ("'demo._sides', ['sides.cpp']",),
    ),
    "itself": Feature(
        "import importlib, demo.inner.leaf\nvalue = importlib.import_module('demo.inner.leaf').N + demo.inner.leaf.N",
        {"demo/inner/__init__.py": "", "demo/inner/leaf.py": "N = 3"},
    ),
}
LISTED = {
    "data": Feature(
        "import json, pathlib, pydoc\ntext = pathlib.Path(__file__).with_name('model.json').read_text()\nvalue = 1",
        {"demo/model.json": '{"target": "demo.data.text"}'},
        listed="model.json:1:13",
    ),
    "key": Feature(f"import torch\n{python_op('tuned', 1)}value = {{'tuned::forward': 8}}", listed="key.py:7:10"),
    "lookup": Feature("import torch\nvalue = hasattr(torch.ops, __name__[:4])", listed="lookup.py:2:17"),
    "installed": Feature("import importlib.metadata as m\nvalue = m.version('demo')", listed="installed.py:2:9"),
    "by_path": Feature("import runpy\ndef value(): runpy.run_path(__file__)", listed="by_path.py:2:14"),
    "fakes": Feature("import torch\nvalue = torch.ops.import_module('demo.key')", listed="fakes.py:2:33"),
    "plugins": Feature(
        "import importlib\nvalue = [importlib.import_module(it) for it in ['faster']]",
        {"faster.py": ""},
        modules=("faster",),
        listed="plugins.py:2:10",
    ),
    "beside": Feature(
        "import pathlib\nvalue = (pathlib.Path(__file__).parents[1] / 'presets').exists()",
        {"presets/__init__.py": ""},
        listed="beside.py:2:46",
    ),
    "chosen": Feature(
        "import os, torch\ntorch.library.define('chosen::third', '(float x) -> float')\n"
        "if os.getenv('FAST'):\n    from . import _fast\nelse:\n    from . import _exact\nvalue = 1",
        {"fast.cpp": implementation(0.33), "exact.cpp": implementation("1 / 3")},
        ("'demo._fast', ['fast.cpp']", "'demo._exact', ['exact.cpp']"),
        listed="`demo._fast` implements `chosen::third` only if it is imported",
    ),
    "counter": native("counter", '#include "count.h"', "count()", files={"count.h": COUNTER}, listed="of count.h"),
    "counter2": native("counter2", '#include "count.h"', "count()", listed="of count.h"),
    "tuned": native(
        "tuned", "#ifdef __AVX2__\n#endif", 1, "extra_compile_args=['-march=native']", listed="`-march=native` is for"
    ),
    "named": native("named", "#define TEXT(x) #x", "sizeof TEXT(TORCH_EXTENSION_NAME)", listed="named.cpp:3:"),
}
