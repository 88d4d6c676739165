use super::*;
use crate::support::files;

const BUILD_TOML: &str =
    "[general]\nname = \"NAME\"\nversion = 1\nlicense = \"MIT\"\nbackends = [\"cpu\"]\n[torch-noarch]\n";

/// The report on a kernel whose package has `files`.
fn report(name: &str, package: &[(&str, &str)]) -> SourceFindings {
    let root = tempfile::tempdir().unwrap();
    files::write(&root.path().join("build.toml"), BUILD_TOML.replace("NAME", name)).unwrap();
    let shipped: Vec<_> =
        package.iter().map(|(file, _)| format!("torch-ext/{}/{file}", name.replace('-', "_"))).collect();
    for (path, (_, text)) in shipped.iter().zip(package) {
        files::write(&root.path().join(path), text).unwrap();
    }
    SourceFindings::of(&Manifest::read(root.path()).unwrap(), &shipped)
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
            "from .compat import custom_op\ncustom_op('mine::f')",
            "NS = 'mine'\ndef f(op):\n  name: str = f'{NS}::{op}'\n  torch.library.custom_op(name)",
            "torch.library.custom_op('mine' + '::' + name)",
            "torch.library.custom_op('mine::%s' % name)",
            "torch.library.custom_op('mine::{}'.format(name))",
            "torch.library.custom_op('f')",
            "torch.library.Library('mine', 'DEF')",
            "try:\n  torch.library.custom_op('mine::f')\nexcept Exception: pass",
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
            "a = b\nb = a\ntorch.library.custom_op(a)\na()",
        ],
    );
    expect(
        (0, 1),
        &["torch.library.Library('aten', 'IMPL')", "if __name__ == '__main__':\n  torch.library.custom_op('demo::f')"],
    );
}

#[test]
fn importing_itself_by_name_is_refused_where_it_must_fail() {
    expect(
        (1, 0),
        &[
            "import os, my_op.a as a",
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
            "import sys\nsys.modules['my_op'] = sys.modules[__name__]\nimport my_op",
        ],
    );
    expect((0, 0), &["import my_ops", "from .my_op import a", "if typing.TYPE_CHECKING:\n  import my_op"]);
    assert!(report("bisect", &[("__init__.py", "import bisect")]).errors.is_empty());
}

#[test]
fn a_module_that_nothing_imports_only_earns_a_warning() {
    for (entry, counts) in [("", (0, 1)), ("from .a.b import f", (1, 0)), ("from . import a", (0, 1))] {
        let package = [("__init__.py", entry), ("a/b.py", "from .. import c"), ("c/__init__.py", "import my_op")];
        let report = report("my-op", &package);
        assert_eq!((report.errors.len(), report.warnings.len()), counts, "{entry}");
    }
}
