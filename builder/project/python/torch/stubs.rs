//! Loadable stubs of the libraries that torch's own need and the package lacks: the vendor's, and torch's for the GPU.
//!
//! They have every symbol that the real libraries import, with its version, so that torch loads and a program can be
//! linked with it. The pinned GCC assembles them. Their functions do next to nothing.
//!
//! Loading torch calls a few functions of libtorch_cuda. `tests/slow/pythons.py` checks that the stub does for each
//! release of the catalogue. Any other torch keeps its own libraries for the GPU.

use std::{
    collections::{BTreeMap, HashSet},
    fs::File,
    path::{Path, PathBuf},
};

use object::{
    Endianness, ReadCache, StringTable, SymbolIndex, elf,
    read::elf::{Dyn, FileHeader, SectionHeader, Sym},
};

use crate::{
    backend::Pinned,
    platform::System,
    run::local::sandbox::system_libraries,
    support::{Error, Result, files, process::Command},
    toolchain::{Check, Toolchains, catalogue::projects},
};

const OWN_LIBRARIES: &str = "torch/lib";
/// The size of data that no library here defines.
const UNKNOWN_SIZE: u64 = 256;

/// What the functions of a stub do before they return.
struct Instructions {
    /// Gives 100, which is cudaErrorNoDevice and hipErrorNoDevice.
    for_vendor: &'static str,
    /// Gives the address of zeros, whose low byte is 0 too. Loading torch stores through one such result.
    for_torch: &'static str,
    /// Gives the object a table of virtual functions. Loading torch makes a `ProcessGroupNCCL::Options`, as the default
    /// of an argument.
    constructor: &'static str,
}

const X86: Instructions = Instructions {
    for_vendor: "mov $100,%eax",
    for_torch: "lea zeros(%rip),%rax",
    constructor: "lea table(%rip),%rax; mov %rax,(%rdi)",
};

const ARM: Instructions = Instructions {
    for_vendor: "mov w0,#100",
    for_torch: "adrp x0,zeros; add x0,x0,:lo12:zeros",
    constructor: "adrp x9,table; add x9,x9,:lo12:table; str x9,[x0]",
};

#[derive(Clone)]
struct Symbol {
    name: String,
    kind: elf::SymbolType,
    size: u64,
    version: Option<SymbolVersion>,
}

#[derive(Clone)]
struct SymbolVersion {
    library: String,
    name: String,
}

#[derive(Default)]
struct Library {
    needed: Vec<String>,
    exports: Vec<Symbol>,
    /// Without the weak ones that have no version, which may stay undefined.
    imports: Vec<Symbol>,
}

/// The symbols of each stub, by its file name and theirs.
type Stubs = BTreeMap<String, BTreeMap<String, Symbol>>;

/// What GCC makes one stub of.
pub struct Source {
    /// The stub's file name.
    pub name: String,
    pub assembly: String,
    pub version_script: String,
}

/// Adds the stubs to torch in `site_packages`. `link_stubs` are those of the toolchain, which have torch's exports.
pub fn add(toolchains: &Toolchains, toolchain: &Pinned, site_packages: &Path, link_stubs: &[PathBuf]) -> Result<()> {
    let cc = toolchains.get(&toolchain.components["cc"], Check::Intact)?;
    let shell = toolchains.get(&projects::shell(toolchain.host)?, Check::Intact)?;
    let mut system_folders = vec![shell.join("lib")];
    system_folders.extend(system_libraries(&cc));

    let scratch = toolchains.cache.scratch()?;
    for Source { name, assembly, version_script } in
        sources(site_packages, &system_folders, link_stubs, toolchain.host)?
    {
        files::write(&scratch.folder.join("stub.s"), assembly)?;
        files::write(&scratch.folder.join("versions"), version_script)?;
        let stub = site_packages.join(OWN_LIBRARIES).join(&name);
        let mut gcc = Command::new(cc.join(format!("bin/{}-gcc", toolchain.triple)))
            .variable("TMPDIR", &scratch.folder)
            .arguments(["-shared", "-nostdlib", "-s", "-Wl,-z,noexecstack,--version-script=versions", "stub.s"])
            .arguments([format!("-Wl,-soname,{name}").into(), "-o".into(), stub]);
        gcc.folder = Some(scratch.folder.clone());
        let finished = gcc.run()?;
        if !finished.status.success() {
            return Err(Error::new(format!("cannot make a stub of {name}")).note(finished.output.trim()));
        }
    }
    Ok(())
}

/// The stubs that torch in `site_packages` needs on a machine whose other libraries are in `system_folders`.
pub fn sources(
    site_packages: &Path,
    system_folders: &[PathBuf],
    link_stubs: &[PathBuf],
    system: System,
) -> Result<Vec<Source>> {
    let own = site_packages.join(OWN_LIBRARIES);
    let folders = [&[own.clone(), site_packages.join("torch.libs")], system_folders].concat();
    let mut stubs = missing_symbols(&loaded_with(&own, &folders)?, link_stubs, &own)?;
    // CMake checks that every library of torch's targets exists.
    let targets = files::read_text(&site_packages.join("torch/share/cmake/Caffe2/Caffe2Targets-release.cmake"))?;
    for name in targets.split('"').filter_map(|text| text.strip_prefix("${_IMPORT_PREFIX}/lib/")) {
        if !own.join(name).exists() {
            stubs.entry(name.to_owned()).or_default();
        }
    }

    let mut sources = Vec::new();
    for (name, symbols) in stubs.into_iter().filter(|(name, _)| is_plain(name, ".-+")) {
        let symbols: Vec<&Symbol> = symbols.values().filter(|symbol| symbol.is_plain()).collect();
        sources.push(Source {
            assembly: assembly(&name, &symbols, system),
            version_script: version_script(&symbols),
            name,
        });
    }
    Ok(sources)
}

/// The libraries in `own`, and all that they need and that `folders` have, by name.
fn loaded_with(own: &Path, folders: &[PathBuf]) -> Result<BTreeMap<String, Library>> {
    let mut waiting: Vec<String> = files::entries(own)?.iter().map(|path| files::name(path)).collect();
    let mut loaded = BTreeMap::new();
    while let Some(name) = waiting.pop() {
        let path = folders.iter().map(|folder| folder.join(&name)).find(|path| path.is_file());
        if let Some(path) = path
            && !loaded.contains_key(&name)
        {
            let library = Library::read(&path)?;
            waiting.extend(library.needed.iter().cloned());
            loaded.insert(name, library);
        }
    }
    Ok(loaded)
}

fn missing_symbols(loaded: &BTreeMap<String, Library>, link_stubs: &[PathBuf], own: &Path) -> Result<Stubs> {
    // libtorch_cuda exports many of the same templates as the others. In a stub, those would be taken for the real ones.
    let real: HashSet<&str> = loaded.values().flat_map(|it| &it.exports).map(|symbol| symbol.name.as_str()).collect();
    let mut stubs = Stubs::new();
    for path in link_stubs.iter().filter(|path| !own.join(files::name(path)).exists()) {
        let exports = Library::read(path)?.exports.into_iter().filter(|symbol| !real.contains(symbol.name.as_str()));
        stubs.insert(files::name(path), exports.map(|symbol| (symbol.name.clone(), symbol)).collect());
    }
    for library in loaded.values() {
        let missing: Vec<&String> = library.needed.iter().filter(|name| !loaded.contains_key(*name)).collect();
        for name in &missing {
            stubs.entry((*name).clone()).or_default();
        }
        // Nothing says which library a symbol without a version is from. A project links torch's, so those come last.
        let any_missing = missing.iter().min_by_key(|name| name.starts_with("libtorch")).copied();
        for symbol in &library.imports {
            let is_pythons = symbol.name.trim_start_matches('_').starts_with("Py");
            let is_defined =
                real.contains(symbol.name.as_str()) || stubs.values().any(|it| it.contains_key(&symbol.name));
            let home = match &symbol.version {
                Some(version) => Some(&version.library),
                None if is_pythons || is_defined => None,
                None => any_missing,
            };
            if let Some(stub) = home.and_then(|home| stubs.get_mut(home)) {
                stub.insert(symbol.name.clone(), symbol.clone());
            }
        }
    }
    Ok(stubs)
}

fn assembly(library: &str, symbols: &[&Symbol], system: System) -> String {
    let mut functions = String::new();
    let mut constructors = String::new();
    let mut data = String::new();
    for Symbol { name, kind, size, .. } in symbols {
        let size = if *size == 0 { UNKNOWN_SIZE } else { *size };
        let object =
            |kind: &str| format!(".balign 16\n.globl {name}\n.type {name},%{kind}\n.size {name},{size}\n{name}:\n");
        if *kind == elf::STT_TLS {
            data += &format!(".section .tbss,\"awT\",%nobits\n{}.zero {size}\n", object("tls_object"));
        } else if let Some(type_name) = name.strip_prefix("_ZTI") {
            // pybind11 tells the classes that it binds apart by the name in their type_info.
            data += &format!(".data\n{}.quad 0,1f\n.zero {size}\n1: .asciz \"{type_name}\"\n", object("object"));
        } else if *kind == elf::STT_OBJECT {
            data += &format!(".bss\n{}.zero {size}\n", object("object"));
        } else {
            let labels = if name.contains("OptionsC1E") { &mut constructors } else { &mut functions };
            *labels += &format!(".globl {name}\n.type {name},%function\n{name}:\n");
        }
    }
    let Instructions { for_vendor, for_torch, constructor } = if system == System::Aarch64Linux { ARM } else { X86 };
    let body = if library.starts_with("libtorch") { for_torch } else { for_vendor };
    // Before a table of virtual functions are its offset and its type_info, which pybind11 allows to be null.
    let table = ".data\n.balign 8\n.quad 0,0\ntable:\n.rept 64\n.quad nothing\n.endr";
    let zeros = ".bss\n.balign 256\nzeros: .zero 4096";
    format!(".text\n{constructors}{constructor}\nnothing: ret\n{functions}{body}\nret\n{data}{table}\n{zeros}\n")
}

fn version_script(symbols: &[&Symbol]) -> String {
    let mut by_version: BTreeMap<&str, String> = BTreeMap::new();
    for symbol in symbols {
        if let Some(version) = &symbol.version {
            *by_version.entry(&version.name).or_default() += &format!("{}; ", symbol.name);
        }
    }
    if by_version.is_empty() {
        return "{ global: *; };\n".to_owned();
    }
    by_version.iter().map(|(version, names)| format!("{version} {{ global: {names}}};\n")).collect()
}

/// Whether a name from a wheel is safe in a path, in assembly and in a linker's script.
fn is_plain(name: &str, punctuation: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_' || punctuation.contains(letter))
}

impl Symbol {
    fn is_plain(&self) -> bool {
        is_plain(&self.name, ".$") && self.version.as_ref().is_none_or(|version| is_plain(&version.name, "."))
    }
}

impl Library {
    fn read(path: &Path) -> Result<Self> {
        let library = Self::parse(&ReadCache::new(files::open(path)?));
        library.map_err(|cause| Error::new(format!("{} is not a shared library: {cause}", path.display())))
    }

    fn parse(data: &ReadCache<File>) -> object::Result<Self> {
        let endian = Endianness::Little;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let sections = elf::FileHeader64::<Endianness>::parse(data)?.sections(endian, data)?;
        let symbols = sections.symbols(endian, data, elf::SHT_DYNSYM)?;
        // Read string by string, the table would refuse the long names of C++ templates.
        let strings: StringTable = StringTable::new(sections.section(symbols.string_section())?.data(endian, data)?);
        let versions = sections.versions(endian, data)?.unwrap_or_default();

        let mut library = Self::default();
        for entry in sections.dynamic(endian, data)?.map_or(&[][..], |(entries, _)| entries) {
            if entry.d_tag(endian) == elf::DT_NEEDED {
                library.needed.push(text(entry.string(endian, strings)?));
            }
        }
        for (index, symbol) in symbols.iter().enumerate().filter(|(_, symbol)| symbol.st_bind() != elf::STB_LOCAL) {
            let version = versions.version(versions.version_index(endian, SymbolIndex(index)).index())?;
            let read = Symbol {
                name: text(symbol.name(endian, strings)?),
                kind: symbol.st_type(),
                size: symbol.st_size(endian),
                version: version
                    .and_then(|it| Some(SymbolVersion { library: text(it.file()?), name: text(it.name()) })),
            };
            if !symbol.is_undefined(endian) {
                library.exports.push(read);
            } else if symbol.st_bind() != elf::STB_WEAK || read.version.is_some() {
                library.imports.push(read);
            }
        }
        Ok(library)
    }
}
