//! Targets for libraries, objects and the compressed parts of wheels.

use std::{
    collections::HashSet,
    fs,
    io::{Cursor, Read},
    path::Path,
};

use super::{FuzzTarget, accepted, cc, examples, write};
use crate::{
    backend::cuda::{fatbin::sizes, functions},
    built::audit,
    compile::link::renaming,
    toolchain::{
        excerpt::{Piece, deflate},
        stub,
    },
};

pub const CUDA: &str = "torch213-cxx11-cu130-x86_64-linux";
const LIBRARY: &str = "torch213-cxx11-cu130-x86_64-linux/input.so";

pub const TARGETS: &[FuzzTarget] = &[
    FuzzTarget { name: "binary", file: LIBRARY, prepare: libraries, words: "", run: |folder, _| audited(folder) },
    FuzzTarget {
        name: "fatbin",
        file: "input",
        prepare: |folder| {
            write(&folder.join("whole"), &libraries(folder)[0]);
            vec![[fatbin(), hip_bundles()].concat()]
        },
        words: "",
        run: |folder, input| {
            let mut library = fs::read(folder.join("whole")).unwrap();
            let (cuda, hip) = input.split_at(fatbin().len());
            for (original, mutated) in [(fatbin(), cuda), (hip_bundles(), hip)] {
                let start = memchr::memmem::find(&library, &original).unwrap();
                library[start..start + mutated.len()].copy_from_slice(mutated);
            }
            write(&folder.join(LIBRARY), library);
            audited(folder)
        },
    },
    FuzzTarget {
        name: "objects",
        file: "input",
        prepare: |folder| {
            write(&folder.join("a.c"), "int puts(const char *);\nint own(void) { return puts(\"\"); }");
            cc(folder, "-fPIC -c a.c -o a.o");
            cc(folder, "-fPIC -shared -s -Wl,-z,noseparate-code,-soname,a.so a.c -o a.so");
            let attributes = b"\x03\x1b\xff\0\x04\x55\x08\0\x01\0\0\0\xa0\0\0\0".to_vec();
            vec![fs::read(folder.join("a.o")).unwrap(), fs::read(folder.join("a.so")).unwrap(), fatbin(), attributes]
        },
        words: "",
        run: |folder, input| {
            let renamed = renaming::renamed(input.to_vec(), &HashSet::from([b"own".to_vec()]), ".1");
            let has_images = sizes(Cursor::new(input), 0..input.len() as u64).is_ok();
            renamed.is_some()
                | accepted(stub::of(&folder.join("input")))
                | has_images
                | !functions::spill_offsets(input).is_empty()
        },
    },
    FuzzTarget {
        name: "deflate",
        file: "input",
        prepare: |_| {
            let deflated = |text: Vec<u8>| {
                let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::best());
                for part in text.chunks(300) {
                    std::io::Write::write_all(&mut encoder, part).unwrap();
                    std::io::Write::flush(&mut encoder).unwrap();
                }
                encoder.finish().unwrap()
            };
            examples(".cpp").into_iter().map(deflated).collect()
        },
        words: "",
        run: |_, input| {
            let blocks = deflate::blocks(&mut Cursor::new(input), 0);
            for bit in blocks.iter().flatten().map(|block| block.bit).take(4).chain([u64::from(input[0]), 1 << 60]) {
                let read = deflate::read(&mut Cursor::new(input), Piece(bit, 7, 100));
                assert!(read.unwrap_or_default().len() <= 100);
            }
            blocks.is_ok()
        },
    },
];

/// One container with a cubin and a PTX entry, laid out as backend/cuda/fatbin.rs describes.
fn fatbin() -> Vec<u8> {
    let entry = |kind| [kind, 48, 8, 0, 0, 0, 0, 90, 0, 0, 0, 0, 0, 0];
    let numbers = [&[0xba55_ed50_u32, 16 << 16 | 1, 112, 0][..], &entry(2), &entry(1)].concat();
    numbers.into_iter().flat_map(u32::to_le_bytes).collect()
}

/// A plain bundle and a compressed one, as backend/rocm/bundles.rs describes them, with code for the host alone.
fn hip_bundles() -> Vec<u8> {
    let plain = [&b"__CLANG_OFFLOAD_BUNDLE__"[..], &[1, 64, 0, 8].map(u64::to_le_bytes).concat(), b"host-x86"].concat();
    let mut packed = Vec::new();
    flate2::read::ZlibEncoder::new(&plain[..], flate2::Compression::best()).read_to_end(&mut packed).unwrap();
    let sizes = [32 + packed.len() as u64, 64, 0].map(u64::to_le_bytes).concat();
    [&plain[..], &[0; 8], b"CCOB\x03\0\0\0", &sizes, &packed].concat()
}

/// A real ELF library with that GPU code, and the headers that lead to the PE and Mach-O readers.
fn libraries(folder: &Path) -> Vec<Vec<u8>> {
    write(&folder.join(CUDA).join("metadata.json"), r#"{"backend": {"type": "cuda", "archs": ["9.0+PTX"]}}"#);
    let section = |name: &str, bytes: Vec<u8>| {
        let bytes = format!("{bytes:?}").replace('[', "{").replace(']', "}");
        format!("__attribute__((section(\".{name}\"))) unsigned char {name}[] = {bytes};\n")
    };
    let code = "int puts(const char *);\nint PyInit_input() { return puts((const char *)nv_fatbin); }";
    write(&folder.join("a.c"), section("nv_fatbin", fatbin()) + &section("hip_fatbin", hip_bundles()) + code);
    cc(folder, &format!("-shared -fPIC -s -Wl,-z,noseparate-code,-z,norelro a.c -o {LIBRARY}"));
    let elf = fs::read(folder.join(LIBRARY)).unwrap();

    let padded = |numbers: &[u32]| numbers.iter().chain(&[0; 64]).flat_map(|number| number.to_le_bytes()).collect();
    let macho = [0xfeed_facf, 0x0100_000c, 0, 8, 2, 48, 0, 0, 0x32, 24, 1, 15 << 16, 0, 0, 2, 24, 80, 1, 96, 16, 1, 1];
    let mut pe = [0; 96];
    for (index, number) in [(0, 0x5a4d), (15, 64), (16, 0x4550), (17, 0x1_8664), (21, 240), (22, 0x20b), (49, 16)] {
        pe[index] = number;
    }
    // Its one section, which holds the import and export tables.
    [pe[84], pe[85], pe[86], pe[87], pe[50], pe[51], pe[52], pe[53]] = [256, 4096, 256, 384, 4096, 40, 4160, 40];
    vec![elf.clone(), elf, padded(&macho), padded(&pe)]
}

fn audited(folder: &Path) -> bool {
    let policy = audit::Policy { strict: true, ..audit::Policy::default() };
    accepted(audit::existing(&folder.join(CUDA), &policy))
}
