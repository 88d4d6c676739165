//! Targets for the wheel of torch that an author pins.

use std::{
    collections::BTreeMap,
    fs,
    io::{Cursor, Write},
    path::Path,
    sync::LazyLock,
};

use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::{
    FuzzTarget, accepted, cc,
    mutation::Random,
    projects::{opened, write_project},
    seeds, write,
};
use crate::{
    platform::{Backend, System},
    project::{
        Cell, matrix,
        python::torch::{Package, cell, package::Parts, stubs},
    },
    support::{Result, digest::Sha256, files},
    toolchain::{
        catalogue::{Archive, Component, Origin},
        select_excerpt,
        unpack::Unpacker,
    },
};

const TEXTS: [&str; 4] = [
    "__version__ = '2.13.0+cu130'\ncuda: Optional[str] = '13.0'\nhip: Optional[str] = None\nxpu = \"20250301\"\n",
    "Version: 2.13.0\nRequires-Dist: filelock\nRequires-Dist: nvidia-nccl-cu13==2.29.7; platform_system == \"Linux\"\n\
     Requires-Dist: sympy[a] (>=1.13)\n\nText.\ncuda = '12.6'\n",
    "cuda = '13.0'\n\nif(1)\n  include(\"public/cuda.cmake\")\n  set(TORCH_CUDA_LIBRARIES a)\nendif()\n\n\
     add_library(c10_cuda SHARED)\n\nset(A \"${_IMPORT_PREFIX}/lib/libc10_cuda.so\" ;torch_cuda_library)\n",
    "https://example.com/cu130/torch-2.13.0%2Bcu130-cp312-cp312-manylinux_2_28_x86_64.whl",
];
const CMAKE_TARGETS: &str = "torch/share/cmake/Caffe2/Caffe2Targets-release.cmake";
const TEXT_FILES: [&str; 7] = [
    "torch/version.py",
    "torch/__init__.py",
    "torch/share/cmake/Torch/TorchConfig.cmake",
    "torch/share/cmake/Caffe2/Caffe2Config.cmake",
    "torch/share/cmake/Caffe2/Caffe2Targets.cmake",
    CMAKE_TARGETS,
    "info/METADATA",
];
const LIBRARY: &str = "int puts(const char *), cudaFree(void *), PyErr_Clear(void);\n\
    extern int data, _ZTI1A; extern __thread int local;\n\
    int _ZN7OptionsC1Ev(void) { return puts(\"\") + cudaFree(&data) + PyErr_Clear() + local + _ZTI1A; }\n";
const MEMBER: &str = "torch/lib/libtorch.so";
const ZIP_DIRECTORY: &[u8] = b"PK\x01\x02";

/// Only a library of more than a megabyte, when compressed, is taken in parts.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut random = Random(0);
    (0..1100 << 10).map(|_| random.below(256) as u8).collect()
});

pub const TARGETS: &[FuzzTarget] = &[
    FuzzTarget {
        name: "torch-text",
        file: "input",
        prepare: |folder| {
            write_project(folder);
            seeds(&TEXTS)
        },
        words: "\n \r\n \t \" ' = == : ; . .. / + - ( ) é \nif( 99999999999 \nVersion: \nRequires-Dist: __version__",
        run: |folder, input| {
            let [on_cpu, on_gpu] =
                [Backend::Cpu, Backend::Cuda].map(|backend| matrix::ends(&opened(folder).unwrap(), backend).unwrap());
            let origin = Origin::Url(String::from_utf8_lossy(input).into_owned());
            let pinned = Component { archives: vec![Archive::new(origin, Sha256::of(""))], ..Component::default() };
            let is_name = accepted(Parts::of(&pinned, &on_cpu[0]));
            is_name | accepted(adapted(folder, input, &on_cpu[0])) | accepted(adapted(folder, input, &on_gpu[1]))
        },
    },
    FuzzTarget {
        name: "torch-libraries",
        file: MEMBER,
        prepare: |folder| {
            write(&folder.join(CMAKE_TARGETS), TEXTS[2]);
            vec![library(folder)]
        },
        words: "",
        run: |folder, _| {
            // The same library stands for the toolchain's stub of one that the package lacks.
            let link_stub = folder.join("libtorch_cuda.so");
            files::link_or_copy(&folder.join(MEMBER), &link_stub).unwrap();
            accepted(stubs::sources(folder, &[], &[link_stub], System::X86_64Linux))
        },
    },
    FuzzTarget {
        name: "excerpt",
        file: "input",
        prepare: |folder| {
            let library = library(folder);
            let mut wheel = wheel_of(&library);
            let directory = wheel.split_off(memchr::memmem::find(&wheel, ZIP_DIRECTORY).unwrap());
            write(&folder.join("members"), wheel);
            vec![library, directory]
        },
        words: "",
        run: |folder, input| {
            let wheel = if input.starts_with(ZIP_DIRECTORY) {
                [fs::read(folder.join("members")).unwrap().as_slice(), input].concat()
            } else {
                wheel_of(input)
            };
            write(&folder.join("wheel"), wheel);
            excerpt_stands_for_wheel(folder).map_err(|error| error.to_string()) == Ok(true)
        },
    },
];

/// Adapts a torch in which every file of text is `text`.
fn adapted(folder: &Path, text: &[u8], cell: &Cell) -> Result<()> {
    let site_packages = folder.join("site-packages");
    files::remove(&site_packages)?;
    for name in TEXT_FILES {
        write(&site_packages.join(name), text);
    }
    let package =
        Package { info: site_packages.join("info"), for_python: site_packages.clone(), shared: site_packages.clone() };
    package.dependencies()?;
    cell::adapt(&cell.toolchain, &package, &site_packages)
}

/// It needs another library, and imports symbols of each kind.
fn library(folder: &Path) -> Vec<u8> {
    write(&folder.join("a.c"), LIBRARY);
    cc(folder, "-shared -fPIC -nostartfiles -s -Wl,-z,noseparate-code,-z,norelro,-soname,libtorch.so a.c -o a.so");
    fs::read(folder.join("a.so")).unwrap()
}

fn wheel_of(library: &[u8]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
    for (name, content) in [("torch/include/a.h", &b"int a;"[..]), (MEMBER, &[library, &NOISE].concat()), ("a", b"")] {
        archive.start_file(name, options.compression_level(Some(1))).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Whether the wheel in `folder` has an excerpt. That must unpack to the same files as the wheel.
fn excerpt_stands_for_wheel(folder: &Path) -> Result<bool> {
    let (keep, stubs) = (vec!["torch/include/*".to_owned()], vec!["torch/lib/*".to_owned()]);
    let component = Component { keep, stubs, ..Component::default() };
    let unpacked = |archive: &Archive, path: &Path| -> Result<BTreeMap<String, Vec<u8>>> {
        let root = files::temporary_folder(folder)?;
        Unpacker::of(&component, archive, root.path())?.archive(path)?;
        files::walk(root.path())?
            .into_iter()
            .map(|name| Ok((name.clone(), files::read(&root.path().join(name))?)))
            .collect()
    };
    let wheel = folder.join("wheel");
    let whole = Archive::new(Origin::Path(wheel.clone()), Sha256::of(""));
    let scratch = files::temporary_folder(folder)?;
    let Some(excerpt) = select_excerpt::excerpt(&component, &whole, &wheel, scratch.path())? else { return Ok(false) };
    assert!(excerpt.is_sound());
    let expected = unpacked(&whole, &wheel)?;
    let part = scratch.path().join("part");
    excerpt.cut(&wheel, &part)?;
    assert!(unpacked(&Archive { excerpt: Some(excerpt), ..whole }, &part).unwrap() == expected);
    Ok(true)
}
