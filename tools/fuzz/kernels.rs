//! Targets for what an author writes: manifests, locks, names and C++.

use super::{FuzzTarget, accepted, binaries::CUDA, examples, seeds, write};
use crate::{
    compile::trim,
    kernel::{
        manifest::{Manifest, Settings, SettingsFile, migrate},
        pin::flake_lock,
    },
    plan::Sources,
    platform::{Capability, Compute, VariantName, loader::Offer},
    publish::wheel::typing,
    run::nix::builders,
    support::{python, secrets},
    toolchain::catalogue::Catalogue,
};

const TOML_WORDS: &str = "[ ] { } \" ' = , . # \\ \n \r\n é -1 13.0 true [[kernel]] edition=6\n universal=true\n ../ \
    [torch-noarch]\n language=\"cuda-hipify\"\n cuda-minver='13'\n sm_80 <<<<<<< 99999999999999999999";
pub const CXX_WORDS: &str = "{ } ( ) < > [ ] ; : :: , = \" ' \\\n \n /* */ // R\"x( ## # ... ~ -> \n#if\t \n#else\n \n#endif\n \
    \n#define\t \n#include\t __has_include( template< struct\t namespace\t using\t operator enum\t friend\t extern\"C\" é";
const SOURCE: &str = r#"#pragma once
#include <c10/other.h>
#define DECLARE(name, ...) inline int name##_of(__VA_ARGS__) { return 1'000; }
#if __has_include("a.h") && defined(A)
namespace at { inline namespace v1 { DECLARE(size, int)
template <class T, int N = (1 > 0)> struct [[nodiscard]] Box final : Base<T>, private Other {
  Box() : a{1}, b(2) {} ~Box(); friend bool operator<(const Box &, const Box &) = default;
  auto get() const -> decltype(auto) { return R"x(")x"; } using Base<T>::put; enum class E : int { A, B } e;
};
#else
namespace at { namespace v1 { typedef void (*Call)(int); extern "C" { int twice(int); }
#endif
}} namespace alias = at::v1; using namespace at; static_assert(sizeof('\''), "");
"#;
const LOCK: &str = r#"{"version": 7, "root": "root", "nodes": {"root": {"inputs": {"a": "b", "kernel-builder": ["a", "c"]}},
"b": {"inputs": {"c": "b"}, "locked": {"repo": "kernels", "lastModified": 1783417137, "rev": "8158"}}}}"#;
const SETTINGS: &str = "snapshot = 2026-09-02\nmatrix = { torch = ['2.13'], exclude = ['*-cu12[68]-*'] }\n[test]\n\
    packages = ['scipy>=1']\n[arch.aarch64]\nomit = ['a']\nkernel.a.cxx-flags = []\n[ptxas]\n'12.6' = '12.8'\n\
    [sdk.'xpu-2026.0']\nurl = 'https://a'\nsha256 = 'sha256-AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA='\n\
    torch = {}\n[headers.a]\npath = 'a'\nsha256 = 'sha256-AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA='\n";
const OLD_MANIFEST: &str = "[general]\nname = 'a_b' # name\n[torch]\nsrc = ['b.cpp']\n[kernel.a]\nsrc = ['a.cu']\n\
    depends = ['torch']\ncuda-capabilities = ['8.0']\nrocm-archs = ['gfx90a:xnack+;gfx110X-all']\n";

const INIT: &str = r#"("Text"
    ' and more.')
from __future__ import annotations
from . import layers, b as c; from ..a.b import *
import torch as t, os
try: from ._ops import ops
except ImportError: ops = None
finally: [d, (e, *f)] = g = 1
if ops:
    with t: h: int = 1
else: type I = int
def j(): ...
class K: ...
"#;

const LOCKED: &str = r#"[lock]
rows = [{ torch = "2.14", compute = "cpu", system = "x86_64-linux", triple = "x86_64-conda-linux-gnu", mounts = { cc = "a", python = "a", torch = "a" } }]
[lock.components.a]
keep = ["include/*"]
claim = { torch = ["2.14", "cpu"] }
[[lock.components.a.archives]]
wheel = "a-1-py3-none-any.whl"
size = 900
sha256 = "0000000000000000000000000000000000000000000000000000000000000000"
index = "https://example.com/simple"
excerpt.sha256 = "0000000000000000000000000000000000000000000000000000000000000000"
excerpt.ranges = [[0, 10], [500, 900]]
excerpt.tables."a.so" = [[8, 0, 64], [4000, 7, 48], [4000, 55, 9]]
"#;

pub const TARGETS: &[FuzzTarget] = &[
    FuzzTarget {
        name: "manifest",
        file: "build.toml",
        prepare: |_| [examples("build.toml"), seeds(&[OLD_MANIFEST])].concat(),
        words: TOML_WORDS,
        run: |folder, input| {
            accepted(Manifest::read(folder));
            accepted(migrate::migrate(folder, &String::from_utf8_lossy(input), Some("MIT")))
        },
    },
    FuzzTarget {
        name: "settings",
        file: "kernel-builder.toml",
        prepare: |_| seeds(&[SETTINGS]),
        words: TOML_WORDS,
        run: |folder, _| accepted(Settings::read(folder)),
    },
    FuzzTarget {
        name: "flake-lock",
        file: "flake.lock",
        prepare: |_| seeds(&[LOCK]),
        words: "{ } [ ] \" , : null \"root\" [\"a\"] \n \n<<<<<<< é 1e999 \\ud800",
        run: |folder, _| accepted(flake_lock::read(folder)),
    },
    FuzzTarget {
        name: "names",
        file: "input",
        prepare: |_| {
            let dotted = "torch-stable-abi-2.13-rocm-7.14-cpython-3.15-abi3t-aarch64-linux";
            seeds(&[CUDA, dotted, "tvm-ffi01-xpu20253-x86_64-windows", "torch-cpu", "12.0a+PTX", "cuda-13.0"])
        },
        words: "- . é 0 99999999999 +PTX f cxx98- cu rocm sdk",
        run: |_, input| {
            let text = String::from_utf8_lossy(input);
            let (name, capability) = (text.parse::<VariantName>(), text.parse::<Capability>());
            capability.iter().for_each(|it| assert_eq!(it.to_string().parse(), Ok(*it)));
            Offer::parse(&text).is_some() | name.is_ok() | capability.is_ok() | text.parse::<Compute>().is_ok()
        },
    },
    FuzzTarget {
        name: "includes",
        file: "a.cu",
        prepare: |folder| {
            write(&folder.join("torch-ext/a_b/__init__.py"), "");
            cxx_seeds()
        },
        words: CXX_WORDS,
        run: |folder, _| accepted(Manifest::parse(folder, OLD_MANIFEST).and_then(|it| Sources::read(&it))),
    },
    FuzzTarget {
        name: "trim",
        file: "c10/input.h",
        prepare: |folder| {
            write(&folder.join("c10/other.h"), "#define TORCH_API\nstruct Other { int unused(); };\n");
            cxx_seeds()
        },
        words: CXX_WORDS,
        run: |folder, input| {
            let mut names = trim::Names::default();
            names.add(b"#include <c10/input.h>\nat::Box<int> box;\n");
            names.add(&input[..input.len() / 3]);
            accepted(trim::Headers::open(folder).and_then(|headers| headers.overlay(&names)))
        },
    },
    FuzzTarget {
        name: "typing-stub",
        file: "__init__.py",
        prepare: |_| [seeds(&[INIT; 8]), examples("__init__.py")].concat(),
        words: "( ) [ ] \" \"\"\" ' f\" . , ; : = * \n \r \\\n \t # é \u{feff} import\t from\t \tas\t type\t",
        run: |folder, _| {
            let Ok(stub) = python::inspect(&folder.join("__init__.py"), typing::stub) else { return false };
            write(&folder.join("__init__.pyi"), stub);
            python::inspect(&folder.join("__init__.pyi"), |_| true).unwrap()
        },
    },
    FuzzTarget {
        name: "locked",
        file: "kernel-builder.toml",
        prepare: |_| seeds(&[LOCKED]),
        words: "[ ] { } \" = , . / .. \n é -1 0 9223372036854775807 cuda-13.0 rocm [0,0], * @ :",
        run: |folder, _| {
            let Ok(settings) = Settings::read(folder).map_err(|error| error.to_string()) else { return false };
            if settings.locked.fault(Catalogue::embedded()).is_some() {
                return false;
            }
            for (name, component) in &settings.locked.components {
                for excerpt in component.named(name).archives.iter().flat_map(|archive| &archive.excerpt) {
                    let left = excerpt.ranges_after(1).iter().map(|(start, end)| end - start).sum::<u64>();
                    assert_eq!(left + 1, excerpt.size());
                }
            }
            SettingsFile::in_folder(folder).record_locked(&settings.locked).unwrap();
            assert_eq!(Settings::read(folder).unwrap().locked.rows.len(), settings.locked.rows.len());
            true
        },
    },
    FuzzTarget {
        name: "addresses",
        file: "input",
        prepare: |_| {
            let line = "cannot get (https://me:p%40ss@example.com:8/t/token/a.whl?key=1&b#c), 's3://a:b@c/d'.";
            seeds(&[line, "ssh://a x86_64-linux,b - 4 # four\r\nssh-ng://u:p@[::1]?k=v ; ssh://c"])
        },
        words: ":// : @ / /t/ ? & = # % %4 ; \" ' ( ) [ ] \n \t é https -",
        run: |_, input| {
            let text = String::from_utf8_lossy(input);
            // With `@`, an entry names a file of this machine.
            builders::entries(&text.replace('@', ""));
            secrets::blank(&text);
            secrets::hide(&text) != text
        },
    },
];

pub fn cxx_seeds() -> Vec<Vec<u8>> {
    [seeds(&[SOURCE; 4]), examples(".cu"), examples(".h")].concat()
}
