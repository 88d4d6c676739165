//! Targets for the projects that `port` converts.

use std::path::Path;

use super::{
    FuzzTarget, ROOT, accepted, examples,
    kernels::{CXX_WORDS, cxx_seeds},
    seeds, write,
};
use crate::{
    built::audit,
    kernel::manifest::{Manifest, flags},
    plan::{Sources, ops_name::NameUse, pybind11},
    port::{self, Choices, Original, loose},
    support::{Result, files},
};

const MODULE: &str = r#"#include <torch/extension.h>
at::Tensor f(at::Tensor x, float y = 1) { return x; }
TORCH_LIBRARY(own, m) { m.def("own::f(Tensor x, float y) -> Tensor", &f); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("f", &f, py::arg("x")); py::class_<A>(m, "A"); }
"#;
const PYTHON: &str = r#""""Text."""
import own._C as native, torch, importlib; import own.a.b
from own import (_C,
    a as b)
from . import *
@torch.library.custom_op("own::g", mutates_args=())
def g(x): return torch.ops.own.f.default(x, f"own::{x}") + getattr(torch.ops, "own")
library = torch.library.Library('own', "FRAGMENT"); importlib.import_module("own.a")
try: import _C
except ImportError: torch.ops.load_library(r"_C.so")
"#;
const FLAGS: &str = "-O3\n-I\ninclude\n-I/source/a\n-DA=\"b c\"\n-gencode\narch=compute_90,code=[sm_90,compute_90]\n\
    -arch=sm_80\n-Xcompiler=-fopenmp,-march=native\n--threads\n4\n-Wl,-z,now\n-lcublas\n-Xptxas\n-v\n-rdc=true\n-std=c++17";

pub const TARGETS: &[FuzzTarget] = &[
    FuzzTarget {
        name: "port-cxx",
        file: "source/a.cu",
        prepare: |_| {
            let differential = std::fs::read(Path::new(ROOT).join("tests/support/pybind11_module.cpp")).unwrap();
            [seeds(&[MODULE; 8]), vec![differential], cxx_seeds(), examples("binding.cpp")].concat()
        },
        words: CXX_WORDS,
        run: |folder, input| {
            NameUse::of(input);
            for found in pybind11::unsupported_in(input) {
                found.error(Path::new("a.cu"), input).to_string();
            }
            accepted(project(folder).and_then(|project| convert(&project).map(drop)))
        },
    },
    FuzzTarget {
        name: "port-python",
        file: "tree.installed/own/__init__.py",
        prepare: |folder| {
            write(&folder.join("source/a.cu"), MODULE);
            [seeds(&[PYTHON; 8]), examples("__init__.py")].concat()
        },
        words: "( ) \" ' f\" { } . , ; :: * \n \r\n \\\n \t # é own _C import\t from\t \tas\t torch.ops.",
        run: |folder, input| {
            write(&folder.join("source/tests/test_a.py"), input);
            accepted(project(folder).and_then(|project| {
                let ported = convert(&project)?;
                let kernel = folder.join("kernel");
                files::remove(&kernel)?;
                ported.draft.files.iter().try_for_each(|(name, bytes)| files::write(&kernel.join(name), bytes))?;
                let manifest = Manifest::read(&kernel)?;
                let sources = Sources::read(&manifest)?;
                let (modules, _) = audit::sources::modules_and_errors(&manifest, &sources.package);
                port::remaining(&ported, &manifest, &sources, &modules)
            }))
        },
    },
    FuzzTarget {
        name: "flags",
        file: "input",
        prepare: |folder| {
            write(&folder.join("source/a.cu"), MODULE);
            seeds(&[FLAGS])
        },
        words: "\n - -- = , [ ] \" ' \\ é .. / -I -D -X -Xcompiler -Xlinker -gencode sm_ 99999999999 a",
        run: |folder, input| {
            let words: Vec<String> = String::from_utf8_lossy(input).lines().map(str::to_owned).collect();
            for dialect in [flags::Dialect::Gnu, flags::Dialect::Nvcc] {
                flags::Flags::sort(&words, dialect);
                flags::spelled_out(&words, dialect);
            }
            let mut project = project(folder).unwrap();
            let library = &mut project.builds[0].heard.libraries[0];
            library.units[0].flags.clone_from(&words);
            library.link_flags = words;
            let manifest = |ported: port::Ported| {
                Manifest::parse(folder, &String::from_utf8_lossy(&ported.draft.files["build.toml"]))
            };
            accepted(convert(&project).and_then(manifest))
        },
    },
];

fn project(folder: &Path) -> Result<Original> {
    loose::read(&[folder.join("source")], "own/_C", &Default::default(), &folder.join("tree.installed"))
}

fn convert(original: &Original) -> Result<port::Ported<'_>> {
    let choices =
        Choices { folder: Path::new("kernel"), name: None, repo_id: None, snapshot: "2026-09-02", torch: &[] };
    port::convert(original, None, &choices)
}
