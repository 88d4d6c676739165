//! Targets for what a project's build reads, runs, prints and writes. Each gives its input to every parser of one kind
//! of text, a kernel's among them.

use std::{
    fs,
    io::{Cursor, Write},
    path::Path,
};

use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::{FuzzTarget, ROOT, accepted, binaries::CUDA, cc, kernels::cxx_seeds, named, seeds, write};
use crate::{
    backend::{self, PlanOptions},
    built::{
        audit::{self, registrations},
        triton, type_names,
    },
    cache::Cache,
    cxx::{self, includes},
    kernel::{Kernel, manifest::Manifest},
    ops::{develop::failures, load},
    plan::{Planner, Sources, matrix, standard_headers},
    platform::{Backend, PythonVersion, System},
    project::{
        self,
        diagnosis::{self, Failure},
        finish::{self, Finishing, dynamic::Dynamic},
        layout,
        source::{
            self, Opening, Project,
            listing::{Listed, Status},
        },
        wrapper::{
            Folders, Kind, RealProgram,
            command_line::{self, CommandLine},
            listener,
        },
    },
    publish::{
        ci::portability,
        wheel::{self, BuiltFor, Headers, WheelName},
    },
    support::{Result, files, masked},
    toolchain::{
        Network, Toolchains,
        catalogue::{Catalogue, torch_wheels},
        listing,
    },
};

/// In an input, it stands for the target's folder.
const HERE: &str = "HERE";
const COMMAND_LINES: [&str; 4] = [
    "-c HERE/a.cpp -o a.o -O3 -std=c++17 -DA=\"b.h\" -IHERE/include -isystem HERE/torch/include -MMD -MF a.d -MT a.o \
     -include HERE/include/b.h -iquote HERE -ffile-prefix-map=HERE/=. -Wp,-DB,-UC -fPIC -march=x86-64-v3 -x c++",
    "-c HERE/a.cu -o a.o -gencode arch=compute_90,code=[sm_90,compute_90] -Xcompiler -fPIC,-fopenmp -Xptxas -v -t4 \
     -IHERE/include,HERE/torch/include --pre-include b.h -rdc=true -ccbin g++ -lineinfo --options-file HERE/more.txt",
    "-shared HERE/a.cpp -o a.so -LHERE -lm -Wl,--whole-archive,HERE/a.a,--no-whole-archive -Xlinker -z @HERE/more.txt",
    "-O2 -Iinclude -isystem include -include include/b.h @more.txt -Wl,--version-script=more.txt -Wp,-Iinclude '-DA=b'",
];
const MANIFEST: &str = "[general]\nname = 'own'\nversion = 1\nedition = 5\nlicense = 'MIT'\nbackends = ['cuda']\n\
    [torch]\nsrc = ['a.cpp', 'include/b.h', 'flags.txt', 'more.txt']\ncxx-flags = ['@flags.txt']\n\
    [kernel.a]\nbackend = 'cuda'\ndepends = ['torch']\ninclude = ['include']\ncuda-flags = ['@flags.txt']\n\
    src = ['a.cu', 'part.cu', 'whole.cu', 'include/b.h', 'flags.txt', 'more.txt']\n";
const ONE_VARIANT: &str =
    "snapshot = 2026-09-02\nmatrix = { torch = ['2.13'], exclude = ['*-cu12*', '*-cu13[1-9]-*'] }";
const REGISTRATIONS: &str = r#"#pragma once
#include <ATen/Parallel.h>
#define NAME "own" "::f"
#define HEADER "b.h"
#include HEADER
#if defined(__x86_64__) || !(defined _WIN32 && A)
#include <immintrin.h>
#elif 0
#error no
#endif
static const char name[] = NAME; auto text = std::string(name) + R"( g)";
void f() { static int calls; at::parallel_for(0, 1, 1, [&](long, long) { __builtin_cpu_init(); }); }
torch::Library library(torch::Library::DEF, "own", {}, __FILE__, 1); auto m = MAKE_TORCH_LIBRARY(own);
auto a = torch::class_<A<B>>("own", "A").def(text, &f); torch::RegisterOperators ops{name}; template void g<int>();
"#;
const PYTHON: &str = "import torch, triton.language as tl\nfrom ._ops import ops, add_op_namespace_prefix as named\n\
    NAME = 'own' + '::f'\n@torch.library.register_fake(named(f'{NAME}'))\ndef f(x): return tl.load(x)\n\
    if __name__ == '__main__': torch.library.Library(NAME, 'DEF').define('f(Tensor x) -> ()')\n";
const SETTINGS: &str = "[build-system]\nrequires = ['torch>=2', 'A_b[c] (>=1,<2); os_name==\"a\"']\nbackend-path = ['']\n\
    [project]\nname = 'own'\nrequires-python = '>=3.10'\n[tool.kernel-builder]\nsnapshot = 2026-09-02\nci.shards = 2\n\
    [tool.kernel-builder.matrix]\nvariants = ['torch213-*-cu130-*']\npython = ['3.12', '3.14t']\n\
    archs = ['9.0a;Ampere', 'gfx120X-all']\nbackends = ['cuda']\n[tool.kernel-builder.build]\nsubfolder = '.'\n\
    env = { A = '1' }\nwith = ['ninja']\nconfig-settings.cmake.define.A = ['1']\nlocked = ['a==1']\npretend-gpu = true\n";
const NAMES: &str = "flash_attn[a] ==2.8.*, >1\nown-1!2.0rc1+a.b-1-cp312.cp313-abi3-linux_x86_64.whl\nown-1.0.tar.gz\n3.14t\n\
    kernel-builder for torch213-cxx11-cu130-x86_64-linux with torch 2.13.0+cu130\n8.0;Hopper,gfx90a:xnack+\n\
    https://me:secret@example.com/t/token/whl/cu130/?a=b\n";
const METADATA: &str = "Metadata-Version: 2.4\nName: own\nVersion: 1.0+a\nRequires-Dist: torch[a] (>=2.1,\n <3)\n\
    Requires-Dist: nvidia-cublas-cu12==12.6; platform_system == \"Linux\"\n\nText.\n";
const LOGS: [&str; 6] = [
    "Traceback (most recent call last):\n  File \"<string>\", line 2, in <module>\n    import a\n  \
     File \"HERE/a.py\", line 1, in _execute_child\nModuleNotFoundError: No module named 'a.b'\n\
     FileNotFoundError: No such file or directory: '/kernel-builder/project/sub/a'\nframe #0: a\n",
    "c++ -Isub -c a.cpp\nIn file included from a.cpp:1:\n/kernel-builder/project/a.cpp:1:10: fatal error: b.h: No such \
     file or directory\na.cpp:2:1: error: 'uint8_t' does not name a type\na.cpp:1:1: note: add '#include <cstdint>'\n",
    "CMake Error at a:1 (find_package):\n  Could NOT find A (missing: B)\nBuild step for b failed\nDownloading \
     'https://a:b@example.com/a.whl'.\nHTTPSConnectionPool(host='a', port=1): Max retries exceeded with url: /a (b)\n\
     fatal: clone of 'a' into submodule path 'sub' failed\nsh: a: command not found\nerror: no NVIDIA driver, nvcc\n",
    "cmake\noption(USE_CUDA \"a\" ON)\nset(GPU_ARCH $ENV{CUDA_ARCH} CACHE STRING \"\")\nos.getenv(\"FORCE_CUDA\")\n\
     [submodule \"a\"]\n  path = \"sub\"\nerror: no NVIDIA driver\n",
    "{\"outcome\": \"failed\"}\n{\"failure\": {\"test\": \"a\", \"message\": \"b\", \"places\": [[\"a.cpp\", 1]]}}\n",
    "<html><base href=\"../b/\"><!-- a --><a href=\"a%2Bb-1.0.whl?a&amp;b#sha256=00\" data-yanked>a</a><br/></html>",
];
const GIT_LISTING: &str = "? new/a.cu\0? other/\0H 100644 e69de29 0\tsetup.py\0C 100644 e69de29 0\tsetup.py\0\
    H 160000 8ac69fc 0\tthird/party\0M 100644 e69de29 2\tnew/b/c.h\0S 120000 e69de29 0\ta link\0? new/b/d/e\0";
const LIBRARY: &str = r#"int puts(const char *);
const char capsule[] __asm__("_ZTSN3c1014tagged_capsuleI1AEE") = "N3c1014tagged_capsuleI1AEE";
const char node[] __asm__("_ZTSN5torch8autograd7CppNodeI1AEE") = "N5torch8autograd7CppNodeI1AEE";
int block __asm__("_ZL44TORCH_LIBRARY_IMPL_static_init_my_ops_CUDA_2");
int PyInit_own(void) { return puts("kernel-builder call 0"); }
"#;
const WHEEL: &str = "own-1.0-cp312-cp312-linux_x86_64.whl";

pub const TARGETS: &[FuzzTarget] = &[
    FuzzTarget {
        name: "command-lines",
        file: "input",
        prepare: |folder| {
            write_kernel(folder);
            let lines = COMMAND_LINES.iter().map(|line| line.replace(' ', "\n").into_bytes());
            lines.chain(named("flags").prepare_below(folder)).collect()
        },
        words: "\n - -- = , [ ] \" ' \\ # é .. / @ HERE -I -D -o -x -c -L -l -Wl, -Xcompiler -Xlinker -optf -include sm_",
        run: |folder, input| {
            let text = text_of(folder, input);
            let arguments: Vec<String> = text.lines().map(str::to_owned).collect();
            write(&folder.join("flags.txt"), &text);
            let in_file = [format!("@{}", folder.join("flags.txt").display())];
            let mut is_accepted = wrapped(folder, &in_file, Kind::Gxx);
            for kind in [Kind::Gcc, Kind::Nvcc, Kind::Clang] {
                is_accepted |= wrapped(folder, &arguments, kind);
            }
            is_accepted | accepted(planned(folder)) | named("flags").run_below(folder, input)
        },
    },
    FuzzTarget {
        name: "source-text",
        file: "include/b.h",
        prepare: |folder| {
            write_kernel(folder);
            let of_others = ["trim", "port-cxx", "port-python"].map(|name| named(name).prepare_below(folder));
            [seeds(&[REGISTRATIONS; 16]), seeds(&[PYTHON; 8]), cxx_seeds(), of_others.concat()].concat()
        },
        words: "{ } ( ) < > [ ] ; : :: , = . \" ' \\\n \n \r \t /* */ // R\"x( f\" # ! || && \n#if\t \n#elif\t \n#endif\n \
            \n#define\t \n#include\t static\t namespace\t template\t import\t from\t torch.ops. NAME own .def( é",
        run: |folder, input| {
            let tokens = cxx::tokens(input);
            let mut constants = registrations::Constants::default();
            constants.add(&tokens);
            registrations::calls(&tokens, &constants);
            cxx::has_inner_static(input);
            cxx::may_run_when_loaded(input);
            includes::preamble(input);
            includes::is_live(input, "b.h");
            let compile = text_of(folder, COMMAND_LINES[0].as_bytes());
            wrapped(folder, &compile.split(' ').map(str::to_owned).collect::<Vec<_>>(), Kind::Gxx);

            let module = "torch-ext/own/__init__.py";
            write(&folder.join(module), input);
            let manifest = Manifest::read(folder).unwrap();
            triton::is_used(&manifest);
            let is_python = accepted(audit::sources(&manifest, &[module.to_owned()]));
            write(&folder.join(module), "");
            accepted(planned(folder));
            named("trim").run_below(folder, input);
            is_python | named("port-python").run_below(folder, input) | named("port-cxx").run_below(folder, input)
        },
    },
    FuzzTarget {
        name: "wheels",
        file: "input",
        prepare: |folder| {
            write_project(folder);
            let metadata = r#"{"name": "own", "id": "own", "version": 1, "license": "MIT", "python-depends": [],
                "backend": {"type": "cuda"}}"#;
            write(&folder.join(CUDA).join("metadata.json"), metadata);
            write(&folder.join("a.c"), LIBRARY);
            let search_path = format!("-Wl,-rpath,{}/site-packages/torch/lib:$ORIGIN:", layout::PYTHON);
            let small = "-Wl,-z,noseparate-code,-z,norelro,-soname,/a/own.so";
            cc(folder, &format!("-shared -fPIC -nostartfiles {small} {search_path} a.c -o own.so"));
            let library = fs::read(folder.join("own.so")).unwrap();
            vec![library.clone(), library, packed(b"", METADATA.as_bytes())]
        },
        words: "",
        run: |folder, input| {
            if !input.starts_with(b"\x7fELF") {
                return accepted(finished(folder, input));
            }
            listener::marks(input);
            let library = folder.join(CUDA).join("own.so");
            write(&library, input);
            accepted(type_names::make_unique(&library, "own"));
            let objects = vec![("a.c".to_owned(), library.clone())];
            let link = audit::Link { root: folder.to_owned(), objects, ..audit::Link::default() };
            accepted(audit::for_this_machine(&folder.join(CUDA), CUDA.parse().unwrap(), Some(&link)));
            // A search path that does not fit makes the file grow.
            if let Ok(Some(dynamic)) = Dynamic::read(&library) {
                accepted(dynamic.rewrite(&["$ORIGIN/a".repeat(20)]));
            }
            accepted(finished(folder, &packed(input, METADATA.as_bytes())))
        },
    },
    FuzzTarget {
        name: "project-settings",
        file: "own/pyproject.toml",
        prepare: |folder| {
            write_project(folder);
            write_project(&folder.join("own"));
            let extensions = Path::new(ROOT).join("extensions");
            let names = files::walk(&extensions).unwrap().into_iter().filter(|name| name.ends_with("pyproject.toml"));
            let real = names.map(|name| fs::read(extensions.join(name)).unwrap()).collect();
            [seeds(&[SETTINGS; 8]), seeds(&[METADATA; 3]), NAMES.lines().map(Vec::from).collect(), real].concat()
        },
        words: "[ ] ( ) { } \" ' = == < , . ; : + - _ * @ / .. \\ \n \r\n \t é 0 -1 true 18446744073709551615 torch",
        run: |folder, input| {
            let text = String::from_utf8_lossy(input);
            let is_name = read_as_name(&text);
            Headers::parse(&text).first("Version");
            torch_wheels::unrequired(&text);
            let has_cells = opened(&folder.join("own")).and_then(|project| {
                requirements(&project.system.requires)?;
                project::matrix::ends(&project, Backend::Cuda)
            });
            let is_metadata = text.contains("Version") && accepted(finished(folder, &packed(b"", input)));
            accepted(has_cells) | is_name | is_metadata
        },
    },
    FuzzTarget {
        name: "logs",
        file: "input",
        prepare: |folder| {
            write_kernel(&folder.join("kernel"));
            write_project(folder);
            write(&folder.join("a.cpp"), "#include \"b.h\"\nuint8_t a;\n");
            files::create_dir(&folder.join("sub")).unwrap();
            [seeds(&LOGS), seeds(&LOGS), seeds(&LOGS), named("messages").prepare_below(folder)].concat()
        },
        words: ": ( ) ' \" < > </ & # % ‘ \n \r\n \t é .. / src/ error:\t Traceback ENV{ http:// 0 99999999999999999999",
        run: |folder, input| {
            let log = text_of(folder, input);
            for name in ["setup.py", "CMakeLists.txt", ".gitmodules"] {
                write(&folder.join(name), &log);
            }
            let project = opened(folder).unwrap();
            let variables_read = ["FORCE_CUDA".to_owned()];
            let [cell, _] = project::matrix::ends(&project, Backend::Cuda).unwrap();
            let failure = Failure { project: &project, cell: &cell, log: &log, variables_read: &variables_read };
            let explained = diagnosis::explain(&failure).to_string();
            diagnosis::switches(&project, &variables_read);
            folders(folder).as_seen(&log);
            standard_headers::forgotten(&log);

            let manifest = Manifest::read(&folder.join("kernel")).unwrap();
            failures::of_tests(&manifest, folder, &log);
            failures::of_traceback(&manifest, folder, &log);
            load::brief(&log);
            let links = listing::linked_files(&log, "https://example.com/simple/a/".parse().unwrap());
            named("messages").run_below(folder, input) | explained.contains("hint") | !links.is_empty()
        },
    },
    FuzzTarget {
        name: "git-listing",
        file: "input",
        prepare: |_| seeds(&[GIT_LISTING]),
        words: "\0 \t / // ./ ? H C M é 160000",
        run: |_, input| {
            let names = Listed::parse(input).names;
            // A file whose folder is missing would stay out of the build.
            for name in names.keys() {
                assert!(memchr::memrchr(b'/', name).is_none_or(|slash| names.contains_key(&name[..slash])));
            }
            names.values().any(|status| matches!(status, Status::Submodule(_)))
        },
    },
];

fn text_of(folder: &Path, input: &[u8]) -> String {
    String::from_utf8_lossy(input).replace(HERE, &folder.display().to_string())
}

/// It has one variant. `whole.cu` only repeats `part.cu`, and every source reads `include/b.h`.
fn write_kernel(folder: &Path) {
    for (name, text) in [
        ("build.toml", MANIFEST),
        ("kernel-builder.toml", ONE_VARIANT),
        ("torch-ext/own/__init__.py", ""),
        ("torch/include/c.h", ""),
        ("include/b.h", "#pragma once\n"),
        ("a.cpp", "#include \"include/b.h\"\n"),
        ("a.cu", "#include <b.h>\n"),
        ("part.cu", "#include <b.h>\ntemplate void g<int>();\n"),
        ("whole.cu", "#include \"part.cu\"\n"),
        ("flags.txt", ""),
        ("more.txt", "-DMORE"),
    ] {
        write(&folder.join(name), text);
    }
    planned(folder).unwrap();
}

fn planned(folder: &Path) -> Result<()> {
    let kernel = Kernel::open(Catalogue::embedded(), folder)?;
    portability::on_systems(&kernel, &[System::Aarch64Linux]);
    let variants = matrix::variants(&kernel, System::X86_64Linux)?;
    let variant = variants.iter().find(|variant| variant.toolchain().is_some()).unwrap();
    Planner::new(&kernel, &Sources::read(&kernel.manifest)?, &PlanOptions::default()).plan(variant).map(drop)
}

fn folders(folder: &Path) -> Folders {
    let top = folder.display().to_string();
    Folders {
        pinned: vec![(format!("{top}/torch"), vec!["torch".to_owned()])],
        own: vec![(top, "project".to_owned())],
        may_trim: true,
        ..Folders::default()
    }
}

/// Whether a wrapper would hand the compile to the builder.
fn wrapped(folder: &Path, arguments: &[String], kind: Kind) -> bool {
    let folders = folders(folder);
    let Ok(arguments) = command_line::expand(arguments, kind) else { return false };
    listener::Line::read(&arguments, kind, &folders);
    let Ok(line) = CommandLine::parse(&arguments, kind) else { return false };
    let program = RealProgram {
        kind,
        path: String::new(),
        called_as: String::new(),
        flags: Vec::new(),
        variables: Default::default(),
        in_action: Vec::new(),
    };
    let Ok(mut translated) = line.translate(&program, &folders, "a.cpp") else { return false };
    let source = folder.join("a.cpp").display().to_string();
    translated.search.add_file(&source, &folders).is_ok() && translated.search.scan(&line.macros, &folders).is_ok()
}

/// With `PKG-INFO`, no git is run.
pub fn write_project(folder: &Path) {
    write(&folder.join("setup.py"), "");
    write(&folder.join("PKG-INFO"), "Name: own\n");
}

fn with_toolchains<T>(work: impl FnOnce(&Toolchains) -> T) -> T {
    static CACHE: std::sync::LazyLock<Cache> = std::sync::LazyLock::new(|| Cache::open().unwrap());
    work(&Toolchains::new(&CACHE, Catalogue::embedded(), backend::settle, Network::Offline))
}

pub fn opened(folder: &Path) -> Result<Project> {
    let opening = Opening { source: folder.to_owned(), ..Opening::default() };
    with_toolchains(|toolchains| Project::open(toolchains, &opening))
}

/// For no cell, they are only read.
fn requirements(texts: &[String]) -> Result<Vec<String>> {
    with_toolchains(|toolchains| project::python::resolve(toolchains, &[], texts))
}

/// Whether `text` names a wheel or a package.
fn read_as_name(text: &str) -> bool {
    drop(text.parse::<PythonVersion>());
    drop(backend::read_archs(text));
    drop(wheel::distribution_name(text));
    BuiltFor::parse(text.as_bytes());
    masked::hidden_folders(&masked::mask(text), text);
    // A folder of this machine would be searched.
    if !Path::new(text).exists() && source::is_project(Path::new(text)) {
        accepted(opened(Path::new(text)));
    }
    WheelName::parse(text).is_some() | accepted(requirements(&[text.to_owned()]))
}

/// A wheel whose members are not compressed, so that a mutation changes one thing.
fn packed(library: &[u8], metadata: &[u8]) -> Vec<u8> {
    let script = format!("#!{}/bin/python -u\n", layout::PYTHON);
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in [
        ("own/own.so", library),
        ("own-1.0.data/scripts/a", script.as_bytes()),
        ("own-1.0.dist-info/METADATA", metadata),
        ("own-1.0.dist-info/WHEEL", b"Tag: a\n"),
        ("own-1.0.dist-info/RECORD", b""),
    ] {
        archive.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored)).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Finishes `raw` as the wheel of the project in `folder`, and reads both as an index does.
fn finished(folder: &Path, raw: &[u8]) -> Result<()> {
    let out = folder.join("dist");
    files::remove(&out)?;
    write(&out.join(WHEEL), raw);
    let [cell, _] = project::matrix::ends(&opened(folder)?, Backend::Cpu)?;
    let finishing = Finishing {
        cell: &cell,
        torch_version: &format!("{}.0", cell.target().torch),
        has_local_version: true,
        source: folder,
        build_folders: &[layout::ROOT.to_owned()],
        switches: &[],
    };
    let finished = finish::finish(&out.join(WHEEL), &finishing, &out);
    wheel::finished_in(&out)?;
    finished.map(drop)
}
