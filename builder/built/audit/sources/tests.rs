use super::*;
use crate::support::files;

const BUILD_TOML: &str =
    "[general]\nname = \"NAME\"\nversion = 1\nlicense = \"MIT\"\nbackends = [\"cpu\"]\n[torch-noarch]\n";

/// The report on a kernel whose package has `files`.
fn report(name: &str, package: &[(&str, &str)]) -> Findings {
    let root = tempfile::tempdir().unwrap();
    files::write(&root.path().join("build.toml"), BUILD_TOML.replace("NAME", name)).unwrap();
    let shipped: Vec<_> =
        package.iter().map(|(file, _)| format!("torch-ext/{}/{file}", name.replace('-', "_"))).collect();
    for (path, (_, text)) in shipped.iter().zip(package) {
        files::write(&root.path().join(path), text).unwrap();
    }
    let mut report = Findings::default();
    report.check_package(&Manifest::read(root.path()).unwrap(), &shipped);
    report
}

/// Asserts how many errors and warnings each `__init__.py` earns.
fn expect(counts: (usize, usize), sources: &[&str]) {
    for source in sources {
        let report = report("my-op", &[("__init__.py", &format!("import torch\n{source}\n"))]);
        assert_eq!((report.errors.len(), report.warnings.len()), counts, "{source}\n{:#?}", report.errors);
        assert!(report.errors.iter().all(|error| !error.message().contains("invalid Python")), "{source}");
    }
}

#[test]
fn the_layout_is_checked() {
    assert!(report("my-op", &[("ops.py", "")]).errors[0].message().ends_with("__init__.py is missing"));
    let nested = report("my-op", &[("__init__.py", ""), ("my_op/a.py", "")]);
    assert!(nested.errors[0].message().contains("has the name of the package"));
    assert!(report("my-op", &[("__init__.py", ""), ("my_op.py", ""), ("table.json", "{]")]).errors.is_empty());
}

#[test]
fn every_finding_has_its_file_and_line() {
    let report = report(
        "my-op",
        &[
            ("__init__.py", "from .a import b\n\nimport my_op"),
            ("a/b.py", "\u{feff}import torch\r\ntorch.library.define('x::y', '()')\r\n"),
            ("broken.py", "\n\n\ndef f(:"),
            ("types.pyi", "def f(:"),
        ],
    );
    let text = Error::all(report.errors).unwrap_err().to_string();
    for place in ["__init__.py:3:", "b.py:2:", "broken.py:4:"] {
        assert!(text.contains(place), "{text}");
    }
    assert_eq!(report.warnings.len(), 1);
}

#[test]
fn a_fixed_namespace_is_refused() {
    expect(
        (1, 0),
        &[
            "@torch.library.custom_op('mine::f', mutates_args=())\ndef f(): pass",
            "torch.library.register_fake('mine::f')(g)",
            "def outer():\n  class C:\n    @torch.library.triton_op(name='mine::f')\n    def f(name): pass",
            "from torch.library import custom_op as op\nop('mine::f')",
            "from torch import library as l\ndefine = l.define\ndefine(qualname='mine::f')",
            "from compat import custom_op\ncustom_op('mine::f')",
            "NS = 'mine'\ndef f(op):\n  name: str = f'{NS}::{op}'\n  torch.library.custom_op(name)",
            "torch.library.custom_op('mine' + '::' + name)",
            "torch.library.custom_op('mine::%s' % name)",
            "torch.library.custom_op('mine::{}'.format(name))",
            "torch.library.custom_op('f')",
            "torch.library.Library('mine', 'DEF')",
            "try:\n  torch.library.custom_op('mine::f')\nexcept Exception: pass",
            "from torch.library import *\nLibrary('mine', 'FRAGMENT')",
            "NS = 'a' if new else 'b'\ntorch.library.define('%s::%s' % (NS, name), '()')",
            "torch.library.custom_op('{ns}::{op}'.format(ns='mine', op=op))",
            "torch.library.custom_op('::'.join(['mine', op]))",
            "if new:\n  op = torch.library.custom_op\nelse:\n  op = noop\nop('mine::f')",
            "@_custom_op_wrapper('mine::f')\ndef f(): pass",
            "import functools\nfunctools.partial(torch.library.triton_op, 'mine::f')",
            "def add(op, ns='mine'):\n  torch.library.define(f'{ns}::{op}', '()')\nadd('f')",
            "library = torch.library.Library(own, 'DEF')\nlibrary.define('mine::f() -> ()')",
            "torch._custom_ops.impl(qualname='mine::f')",
            "torch._library.register_fake_class('mine::Counter')",
            "torch._C._dispatch_library('DEF', 'mine', '')",
            "torch.library.custom_op('aten::mine')",
            "@torch.library.impl('aten::add', 'CPU')\ndef f(): pass",
        ],
    );
}

#[test]
fn what_may_be_the_right_namespace_passes() {
    expect(
        (0, 0),
        &[
            "torch.library.custom_op(add_op_namespace_prefix('f'))",
            "name = add_op_namespace_prefix('f')\ntorch.library.custom_op(name)",
            "name = 'f'\nname = add_op_namespace_prefix(name)\ntorch.library.custom_op(name)",
            "name = 'mine::f'\ndef register(name): torch.library.custom_op(name)",
            "name = prefix('f')\n@torch.library.custom_op(name)\ndef f():\n  name = 'a::b'",
            "name = ''\ndef init():\n  global name\n  name = prefix('f')\ntorch.library.custom_op(name)",
            "name = prefix('f')\nclass C:\n  name = 'f'\n  def m(self): torch.library.custom_op(name)",
            "torch.library.custom_op(f'{namespace}::f')",
            "torch.library.custom_op('{}::f'.format(namespace))",
            "torch.library.Library(ops.__name__.split('.')[-1], 'FRAGMENT').impl('f', g)",
            "@op.register_kernel('cuda')\ndef f(): pass",
            "preprocessor.define('std::size_t')",
            "torch.library.custom_op(f'{__name__}::f')",
            "def add(name):\n  torch.library.custom_op(prefix(name))\nadd('f')",
            "library = torch.library.Library(own, 'DEF')\nlibrary.define('f(str s=\"a::b\") -> ()')",
            "a = b\nb = a\ntorch.library.custom_op(a)\na()",
        ],
    );
    expect(
        (0, 1),
        &["torch.library.Library('aten', 'IMPL')", "if __name__ == '__main__':\n  torch.library.custom_op('demo::f')"],
    );
}

#[test]
fn an_override_of_torchs_op_is_refused_if_a_second_import_would_repeat_it() {
    const LIBRARY: &str = "library = torch.library.Library('aten', 'IMPL')";
    expect((1, 1), &[&format!("{LIBRARY}\nlibrary.impl('add', f, 'CPU')")]);
    expect((0, 1), &[&format!("{LIBRARY}\nlibrary.impl('add', f, 'CPU', allow_override=True)")]);
    expect((0, 1), &[&format!("{LIBRARY}\ndef enable():\n  library.impl('add', f, 'CPU')")]);
}

#[test]
fn a_namespace_is_followed_into_another_module() {
    for source in ["from .z import NS\ncustom_op(NS + '::f')", "from . import z\ncustom_op(f'{z.NS}::f')"] {
        let report = report("my-op", &[("__init__.py", source), ("z.py", "NS = 'mine'")]);
        assert!(report.errors[0].message().contains("`mine`"), "{source}");
    }
}

#[test]
fn an_import_that_cannot_resolve_is_refused() {
    let counts = |source: &str| {
        let package = [
            ("__init__.py", "import importlib\nfrom .part import user\nfrom .part.user import public"),
            ("helper.py", "def two(): pass"),
            ("open.py", "from os import *"),
            ("json.py", "def load(): pass"),
            ("part/user.py", &format!("import importlib, sys\npublic = None\n{source}")),
            ("part/near.py", "one = 1"),
            ("vendored/library.py", ""),
            ("fast.abi3.so", ""),
        ];
        let report = report("my-op", &package);
        (report.errors.len(), report.warnings.len())
    };
    for source in [
        "from helper import two",
        "import near\nnear.one",
        "import part.near",
        "from _ops import ops",
        "sys.path.insert(0, vendored)\nimport library",
        "try:\n  import near\nexcept ImportError:\n  raise RuntimeError()",
        "from .gone import f",
        "def public():\n  from . import gone",
        "from ..helper import three",
        "from ..helper.inner import f",
        "from ... import f",
        "importlib.import_module('near')",
        "importlib.import_module('.gone', __package__)",
        "importlib.import_module('.near', __name__)",
        "importlib.import_module('.near')",
        "importlib.import_module('.helper', 'my_op')",
        "importlib.import_module(f'{__package__}.gone.{name}')",
        "importlib.resources.files('my_op.part')",
    ] {
        assert_eq!(counts(source), (1, 0), "{source}");
    }
    for source in [
        "from helper import of_another_project",
        "import near\nnear.of_another_project",
        "from json import load",
        "import user, library",
        "from .. import _ops, fast, helper, importlib",
        "from ..fast.inner import f",
        "from ..open import anything",
        "try:\n  from .version import number\nexcept ImportError: pass",
        "if __name__ == '__main__':\n  import near",
        "importlib.import_module('..helper', __package__)",
        "importlib.import_module(f'.{name}', __package__)",
    ] {
        assert_eq!(counts(source), (0, 0), "{source}");
    }
    assert_eq!(counts("def unused():\n  from .gone import f"), (0, 1));
    assert_eq!(counts("try:\n  import near\nexcept ImportError: pass"), (0, 1));
}

#[test]
fn importing_itself_by_name_is_refused_where_it_must_fail() {
    expect(
        (1, 0),
        &[
            "import os, my_op.a as a",
            "import sys\nsys.modules['my_op'] = sys.modules[__name__]\nimport my_op",
            "def f():\n  from my_op.a import b, c",
            "import importlib\nimportlib.import_module(f'my_op.{name}')",
            "try:\n  import my_op\nexcept KeyError: pass",
            "if TYPE_CHECKING: pass\nelse:\n  import my_op",
        ],
    );
    expect(
        (0, 1),
        &[
            "try:\n  import my_op\n  import my_op.a\nexcept (OSError, ImportError): pass",
            "try:\n  from . import a\nexcept ImportError:\n  from my_op import a",
            "from contextlib import suppress\nwith suppress(ImportError):\n  import my_op",
            "if __name__ == '__main__':\n  import my_op",
            "if not __package__:\n  import my_op",
        ],
    );
    expect((0, 0), &["import my_ops", "if typing.TYPE_CHECKING:\n  import my_op"]);
    assert!(report("bisect", &[("__init__.py", "import bisect")]).errors.is_empty());
}

#[test]
fn a_module_that_nothing_imports_only_earns_a_warning() {
    for (entry, counts) in [("", (0, 1)), ("from .a.b import f", (1, 0)), ("from . import a", (0, 1))] {
        let package =
            [("__init__.py", entry), ("a/b.py", "from .. import c\nf = 1"), ("c/__init__.py", "import my_op")];
        let report = report("my-op", &package);
        assert_eq!((report.errors.len(), report.warnings.len()), counts, "{entry}");
    }
}
