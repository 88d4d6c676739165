//! A seeded mutation fuzzer for the parsers that this project wrote. It has no coverage feedback.
//!
//!     FUZZ="SECONDS [TARGET ...]" cargo test fuzz -- --ignored --nocapture
//!
//! Each target runs for SECONDS; FUZZ_SEED picks other mutations. An input is saved before it is tried, so one
//! that panics, aborts or hangs stays in target/fuzz/TARGET/, and the next run tries it first. The binary targets
//! need `cc`.

use std::{
    env, fs,
    io::Read,
    path::{Path, PathBuf},
    process::{self, Command},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use crate::{
    built::audit,
    kernel::{
        manifest::{Manifest, Settings, migrate},
        pin::flake_lock,
    },
    plan::{Sources, trim},
    platform::{Capability, Compute, VariantName, loader::Offer},
    support::{Result, files, ui},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const HANG: Duration = Duration::from_secs(30);
const LONGEST_INPUT: usize = 1 << 16;
const CUDA: &str = "torch213-cxx11-cu130-x86_64-linux";
const LIBRARY: &str = "torch213-cxx11-cu130-x86_64-linux/input.so";

const TOML_WORDS: &str = "[ ] { } \" ' = , . # \\ \n \r\n é -1 13.0 true [[kernel]] edition=6\n universal=true\n ../ \
    [torch-noarch]\n language=\"cuda-hipify\"\n cuda-minver='13'\n sm_80 <<<<<<< 99999999999999999999";
const CXX_WORDS: &str = "{ } ( ) < > [ ] ; : :: , = \" ' \\\n \n /* */ // R\"x( ## # ... ~ -> \n#if\t \n#else\n \n#endif\n \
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

struct FuzzTarget {
    name: &'static str,
    /// Where the input goes in the target's folder.
    file: &'static str,
    /// Fills the folder, and returns the seeds.
    prepare: fn(&Path) -> Vec<Vec<u8>>,
    /// Pieces to insert, with a blank between them. Without any, inputs keep their length.
    words: &'static str,
    /// Whether the input was accepted.
    run: fn(&Path, &[u8]) -> bool,
}

const TARGETS: &[FuzzTarget] = &[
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
];

/// Drawing an error is part of what must not panic.
fn accepted<T>(result: Result<T>) -> bool {
    result.map_err(|error| error.to_string()).is_ok()
}

fn write(path: &Path, contents: impl AsRef<[u8]>) {
    // Some file systems go to the disk for a file that is truncated and written again.
    files::remove(path).and_then(|()| files::write(path, contents)).unwrap();
}

fn seeds(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}

/// The files of the example kernels whose names end so.
fn examples(ending: &str) -> Vec<Vec<u8>> {
    let kernels = Path::new(ROOT).join("kernels");
    let names = files::walk(&kernels).unwrap().into_iter().filter(|name| name.ends_with(ending));
    names.map(|name| fs::read(kernels.join(name)).unwrap()).collect()
}

fn cxx_seeds() -> Vec<Vec<u8>> {
    [seeds(&[SOURCE; 4]), examples(".cu"), examples(".h")].concat()
}

/// One container with a cubin and a PTX entry, laid out as builder/audit/gpu.rs describes.
fn fatbin() -> Vec<u8> {
    let entry = |kind| [kind, 48, 8, 0, 0, 0, 0, 90, 0, 0, 0, 0, 0, 0];
    let numbers = [&[0xba55_ed50_u32, 16 << 16 | 1, 112, 0][..], &entry(2), &entry(1)].concat();
    numbers.into_iter().flat_map(u32::to_le_bytes).collect()
}

/// A plain bundle and a compressed one, as builder/audit/offload.rs describes them, with code for the host alone.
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
    let flags = ["-shared", "-fPIC", "-s", "-Wl,-z,noseparate-code,-z,norelro", "a.c", "-o", LIBRARY];
    assert!(Command::new("cc").args(flags).current_dir(folder).status().unwrap().success());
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

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % limit.max(1)
    }

    fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.below(choices.len())]
    }

    fn piece(&mut self, bytes: &[u8]) -> std::ops::Range<usize> {
        let (start, longest) = (self.below(bytes.len()), *self.pick(&[2, 8, 64, 512]));
        start..(start + 1 + self.below(longest)).min(bytes.len())
    }

    fn mutate(&mut self, input: &mut Vec<u8>, other: &[u8], words: &[&str]) {
        let piece = self.piece(input);
        if words.is_empty() {
            let any = self.below(256) as u8;
            let byte = *self.pick(&[0, 1, 0x7f, 0x80, 0xff, any, any]);
            input[piece].iter_mut().take(*self.pick(&[1, 1, 4, 8])).for_each(|old| *old = byte);
            return;
        }
        let (replaced, new) = match self.below(16) {
            0 => (piece.start..input.len(), Vec::new()),
            1 => (piece.start..piece.start, vec![self.below(256) as u8]),
            2 => (piece.start..piece.start, self.pick(words).repeat(self.below(3000)).into_bytes()),
            3..=6 => (piece, Vec::new()),
            7..=9 => (piece.start..piece.start, other[self.piece(other)].to_vec()),
            10..=11 => (piece, self.pick(words).as_bytes().to_vec()),
            _ => (piece.start..piece.start, self.pick(words).as_bytes().to_vec()),
        };
        input.splice(replaced, new);
        input.truncate(LONGEST_INPUT);
    }
}

/// Sends a sign of life after each input.
fn fuzz(target: &FuzzTarget, folder: &Path, time: Duration, alive: &mpsc::Sender<()>) {
    let mut random = Random(env::var("FUZZ_SEED").map_or(1, |seed| seed.parse().expect("FUZZ_SEED is a number")));
    let left = fs::read(folder.join(target.file));
    files::remove(folder).unwrap();
    let mut pool = (target.prepare)(folder);
    if let Ok(input) = left {
        write(&folder.join(target.file), &input);
        (target.run)(folder, &input);
    }
    let (given, words) = (pool.len(), target.words.split_terminator(' ').collect::<Vec<_>>());
    let (started, mut tried, mut passed) = (Instant::now(), 0, 0);
    while started.elapsed() < time {
        let from = *random.pick(&[given, pool.len()]);
        let mut input = random.pick(&pool[..from]).clone();
        for _ in 0..*random.pick(&[1, 1, 2, 4, 12]) {
            let other = random.pick(&pool);
            random.mutate(&mut input, other, &words);
        }
        write(&folder.join(target.file), &input);
        tried += 1;
        if (target.run)(folder, &input) {
            // What is still accepted is mutated further.
            passed += 1;
            pool.truncate(given + random.below(2000));
            pool.extend((input.len() < LONGEST_INPUT / 8).then_some(input));
        }
        alive.send(()).unwrap();
    }
    files::remove(folder).unwrap();
    ui::data(format_args!("{}: {tried} inputs, {passed} accepted", target.name));
    assert!(passed > 0, "no input got past the first check");
}

#[test]
#[ignore = "it runs for as long as it is told to"]
fn run_targets() {
    let arguments: Vec<String> = env::var("FUZZ").unwrap_or_default().split_whitespace().map(str::to_owned).collect();
    let known = |name: &String| TARGETS.iter().any(|target| target.name == name);
    let seconds = arguments.first().and_then(|text| text.parse().ok()).filter(|_| arguments[1..].iter().all(known));
    let Some(seconds) = seconds else {
        let names: Vec<&str> = TARGETS.iter().map(|target| target.name).collect();
        ui::line(format_args!("set FUZZ to SECONDS [{}]...", names.join(" | ")));
        process::exit(2);
    };
    for target in TARGETS.iter().filter(|it| arguments.len() == 1 || arguments.iter().any(|name| name == it.name)) {
        let folder = PathBuf::from(ROOT).join("target/fuzz").join(target.name);
        let (alive, signs) = mpsc::channel();
        let place = folder.clone();
        let worker = thread::spawn(move || fuzz(target, &place, Duration::from_secs(seconds), &alive));
        let silence = std::iter::repeat_with(|| signs.recv_timeout(HANG)).find_map(Result::err);
        if silence == Some(mpsc::RecvTimeoutError::Timeout) || worker.join().is_err() {
            ui::line(format_args!("{} fails on {}", target.name, folder.join(target.file).display()));
            process::exit(1);
        }
    }
}
