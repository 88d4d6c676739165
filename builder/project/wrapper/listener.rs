//! The wrapper of a build that `port` listens to. It writes down each call of a compiler, and only pretends to work.
//!
//! What it makes has a mark that names the call. So the libraries of the wheel lead back to their command lines,
//! however the build has archived, copied or renamed them.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    io::Write,
    path::Path,
    process::Command,
};

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::{
    Folders, Kind, Setup,
    command_line::{self, real_path},
    includes::{self, SearchPath},
    options::{self, Meaning},
};
use crate::{
    backend::Language,
    project::layout::{LISTENING, ROOT},
    support::{IoContext, Result, digest::Sha256, files},
};

/// The folders in [`LISTENING`]. Their files are named by hashes.
pub const CALLS: &str = "calls";
pub const CONTENTS: &str = "contents";
/// The sources that are to be compiled for real.
pub const REAL: &str = "real";

const MARK: &str = "kernel-builder call ";

/// One call of a compiler. Paths are real and absolute.
#[derive(Serialize, Deserialize)]
pub struct Call {
    pub product: Product,
    /// The options, without those about its output. Each path is an entry of its own.
    pub flags: Vec<String>,
    pub inputs: Vec<Input>,
    pub is_real: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Product {
    Object,
    Library,
    Program,
}

#[derive(Serialize, Deserialize)]
pub enum Input {
    Source(Source),
    /// What a call has made. A linker takes a member of an archive only if something uses it.
    Made {
        call: Sha256,
        is_optional: bool,
    },
    /// An object or a library that no call has made.
    Prebuilt(String),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Source {
    pub path: String,
    /// `None` for one that a kernel cannot have.
    pub language: Option<Language>,
    /// The source, and the build's files that it may include.
    pub files: BTreeMap<String, Sha256>,
    /// The files and folders that it may look for in vain.
    pub missing: BTreeSet<String>,
    /// Why its includes could not be followed.
    pub obstacle: Option<String>,
}

/// A call that has been written down.
pub struct Heard {
    call: Call,
    id: Sha256,
    output: String,
}

/// The calls that have made the parts of a file.
pub fn marks(bytes: &[u8]) -> Vec<Sha256> {
    let id_at = |start: usize| str::from_utf8(bytes.get(start..start + 64)?).ok()?.parse().ok();
    memmem::find_iter(bytes, MARK).filter_map(|at| id_at(at + MARK.len())).collect()
}

impl Call {
    /// The build can write to `folder`, so nothing there is trusted.
    pub fn read(folder: &Path, id: Sha256) -> Option<Self> {
        serde_json::from_slice(&read_hashed(&folder.join(CALLS), id)?).ok()
    }
}

/// The content of the file that is named after `sha256`, if it has that hash.
pub fn read_hashed(folder: &Path, sha256: Sha256) -> Option<Vec<u8>> {
    files::read(&folder.join(sha256.to_string())).ok().filter(|bytes| Sha256::of(bytes) == sha256)
}

fn write_hashed(folder: &str, bytes: &[u8]) -> Result<Sha256> {
    let sha256 = Sha256::of(bytes);
    let path = Path::new(LISTENING).join(folder).join(sha256.to_string());
    if !path.exists() {
        files::write_atomic(&path, bytes)?;
    }
    Ok(sha256)
}

/// Writes the call down. `None` if nobody listens, or if the build only tries the compiler.
pub fn hear(arguments: &[String], kind: Kind, folders: &Folders) -> Result<Option<Heard>> {
    let folder = env::current_dir().unwrap_or_default().display().to_string();
    if !Path::new(LISTENING).is_dir() || command_line::is_trial(arguments.iter().chain([&folder])) {
        return Ok(None);
    }
    let expanded = command_line::expand(arguments, kind).unwrap_or_else(|_| arguments.to_vec());
    let line = Line::read(&expanded, kind, folders);
    let Some(output) = line.output.clone() else { return Ok(None) };

    let mut inputs = Vec::new();
    for operand in &line.operands {
        inputs.extend(line.inputs_of(operand, folders)?);
    }
    let is_real = inputs.iter().all(|input| match input {
        Input::Source(source) if line.product != Product::Program => {
            Path::new(LISTENING).join(REAL).join(source.files[&source.path].to_string()).exists()
        }
        Input::Made { call, .. } => Call::read(LISTENING.as_ref(), *call).is_none_or(|call| call.is_real),
        _ => true,
    });
    let call = Call { product: line.product, flags: line.flags, inputs, is_real };
    let id = write_hashed(CALLS, &serde_json::to_vec(&call).expect("the keys are strings"))?;
    Ok(Some(Heard { call, id, output }))
}

impl Heard {
    pub fn is_real(&self) -> bool {
        self.call.is_real
    }

    /// For what the real compiler has made. Linkers pass over what follows the last part of a file.
    pub fn mark_output(&self) -> Result<()> {
        if self.call.product == Product::Program {
            return Ok(());
        }
        let file = fs::OpenOptions::new().append(true).open(&self.output);
        file.and_then(|mut file| write!(file, "{MARK}{}", self.id)).doing("write", self.output.as_ref())
    }

    pub fn pretend(&self, setup: &Setup) -> Result<()> {
        let output = Path::new(&self.output);
        let mark = format!("{MARK}{}", self.id);
        match self.call.product {
            Product::Object => files::write(output, mark),
            Product::Program => {
                let script = "#!/bin/sh\necho \"$0 cannot run: port has not compiled its sources\" >&2\nexit 1\n";
                files::write(output, script).and_then(|()| files::make_executable(output))
            }
            // A build may strip a library or edit its search path, so that must be a real one.
            Product::Library => {
                let assembly = env::temp_dir().join(format!("{}.s", self.id));
                files::write(&assembly, format!(".section .rodata\n.ascii \"{mark}\"\n"))?;
                let gcc = &setup.programs["gcc"].path;
                let mut link = Command::new(gcc);
                link.args(["-shared", "-nostdlib", "-o"]).args([output, &assembly]).args(&setup.link_flags);
                link.args(self.call.flags.iter().filter(|flag| flag.starts_with("-Wl,-rpath,")));
                link.status().map(drop).doing("run", gcc.as_ref())
            }
        }
    }
}

/// A command line, of which any option may be unknown.
pub struct Line {
    kind: Kind,
    product: Product,
    output: Option<String>,
    flags: Vec<String>,
    operands: Vec<Operand>,
    /// The include folders and the files that are read first, each with its option.
    searched: Vec<(&'static str, String)>,
}

/// A file that is to be compiled or linked.
struct Operand {
    path: String,
    /// What `-x` has said.
    language: Option<String>,
    is_taken_whole: bool,
}

impl Line {
    pub fn read(mut arguments: &[String], kind: Kind, folders: &Folders) -> Self {
        let has = |options: &[&str]| arguments.iter().any(|argument| options.contains(&argument.as_str()));
        let product = if has(&["-c", "--compile", "-dc", "--device-c", "-r", "-dlink", "--device-link", "-fsycl-link"])
        {
            Product::Object
        } else if has(&["-shared", "--shared"]) {
            Product::Library
        } else {
            Product::Program
        };
        let library_folders: Vec<&str> = arguments.iter().filter_map(|it| it.strip_prefix("-L")).collect();
        let own_library = |name: &str| {
            let files = [format!("lib{name}.so"), format!("lib{name}.a"), name.trim_start_matches(':').to_owned()];
            let paths =
                library_folders.iter().flat_map(|folder| files.iter().map(move |file| format!("{folder}/{file}")));
            paths.filter_map(|path| real_path(&path)).find(|path| Path::new(path).is_file() && is_builds_own(path))
        };

        let mut line =
            Self { kind, product, output: None, flags: Vec::new(), operands: Vec::new(), searched: Vec::new() };
        let mut language = None;
        let mut is_taken_whole = false;
        while let [first, ..] = arguments {
            let option = options::parse(arguments, kind);
            let (taken, rest) = arguments.split_at(option.as_ref().map_or(1, |option| option.arguments.len()));
            arguments = rest;
            let mut add_operand =
                |path| line.operands.push(Operand { path, language: language.clone(), is_taken_whole });
            let Some(option) = option else {
                match real_path(first).filter(|path| !first.starts_with('-') && Path::new(path).is_file()) {
                    Some(path) => add_operand(path),
                    None => line.flags.push(first.clone()),
                }
                continue;
            };
            match option.meaning {
                Meaning::Needless
                    if option.name == "-l"
                        && let Some(path) = own_library(option.value) =>
                {
                    add_operand(path)
                }
                // CMake hands the linker its archives in this way, among its options.
                Meaning::Needless if ["-Wl,", "-Xlinker"].contains(&option.name) => {
                    for item in option.value.split(',') {
                        is_taken_whole = item == "--whole-archive" || (is_taken_whole && item != "--no-whole-archive");
                        let archive = real_path(item).filter(|path| path.ends_with(".a"));
                        line.operands.extend(archive.map(|path| Operand { path, language: None, is_taken_whole }));
                    }
                    line.flags.extend_from_slice(taken);
                }
                Meaning::Output => line.output = Some(option.value.to_owned()),
                Meaning::Language => language = Some(option.value.to_owned()).filter(|name| name != "none"),
                Meaning::CompileRelocatable => line.flags.push("-rdc=true".to_owned()),
                Meaning::Folder(name) | Meaning::Prefix(name) => {
                    let paths = option.value.split(|letter| letter == ',' && kind == Kind::Nvcc);
                    line.searched.extend(paths.map(|path| (name, path.to_owned())));
                }
                Meaning::Compile
                | Meaning::FileNames
                | Meaning::Programs
                | Meaning::ListDependencies
                | Meaning::DependencyFile
                | Meaning::DependencyTarget
                | Meaning::PhonyTargets
                | Meaning::HostCompiler => {}
                _ => line.flags.extend_from_slice(taken),
            }
        }
        // nvcc's `-x` counts wherever it stands.
        if kind == Kind::Nvcc {
            line.operands.iter_mut().for_each(|operand| operand.language.clone_from(&language));
        }
        line.searched.extend(command_line::folders_of_variables(kind != Kind::Gcc));
        // A file that is read first is looked for like an include if the working folder lacks it.
        for (option, path) in &mut line.searched {
            let absolute = || std::path::absolute(&*path).ok().map(|path| path.display().to_string());
            *path = real_path(path).or_else(|| absolute().filter(|_| !is_prefix(option))).unwrap_or(path.clone());
        }
        line.searched.retain(|(option, path)| is_prefix(option) || folders.of_pinned(path).is_none());
        line.flags.extend(line.searched.iter().flat_map(|(option, path)| [(*option).to_owned(), path.clone()]));
        line
    }

    fn inputs_of(&self, operand: &Operand, folders: &Folders) -> Result<Vec<Input>> {
        let Operand { path, language, is_taken_whole } = operand;
        let extension = Path::new(path).extension().and_then(|it| it.to_str()).unwrap_or_default();
        let named = language.as_deref();
        if self.product != Product::Object && !is_builds_own(path) {
            return Ok(Vec::new());
        }
        let bytes = files::read(path.as_ref())?;
        let is_archive = bytes.starts_with(b"!<arch>");
        if is_archive || bytes.starts_with(MARK.as_bytes()) || bytes.starts_with(&object::elf::ELFMAG) {
            let made =
                marks(&bytes).into_iter().map(|call| Input::Made { call, is_optional: is_archive && !is_taken_whole });
            let made: Vec<Input> = made.collect();
            return Ok(if made.is_empty() { vec![Input::Prebuilt(path.clone())] } else { made });
        }
        let language = match named.unwrap_or(extension) {
            "s" | "assembler" => Some(Language::Assembly),
            "S" | "assembler-with-cpp" => Some(Language::AssemblyWithCpp),
            _ if self.flags.iter().any(|flag| flag == "-fsycl") => Some(Language::Sycl),
            _ => command_line::language_of(path, named, self.kind),
        };
        let mut source = Source { path: path.clone(), language, ..Source::default() };
        source.files.insert(path.clone(), write_hashed(CONTENTS, &bytes)?);
        match self.reach(path, folders) {
            Ok(reached) => {
                for file in reached.files.values() {
                    source.files.insert(file.path.clone(), write_hashed(CONTENTS, &file.content)?);
                }
                // A macro may name any header.
                for path in reached.withheld.iter().filter(|path| reached.is_open && includes::is_header(path)) {
                    let path = format!("/{path}");
                    if is_builds_own(&path)
                        && let Ok(bytes) = files::read(path.as_ref())
                    {
                        source.files.insert(path, write_hashed(CONTENTS, &bytes)?);
                    }
                }
                source.missing = reached.missing;
            }
            Err(obstacle) => source.obstacle = Some(obstacle),
        }
        source.missing.extend(self.searched.iter().map(|(_, path)| path.clone()).filter(|it| !Path::new(it).exists()));
        Ok(vec![Input::Source(source)])
    }

    fn reach(&self, source: &str, folders: &Folders) -> Result<includes::Reached, String> {
        // Every file keeps its path.
        let own = vec![(String::new(), String::new())];
        let folders = &Folders { pinned: folders.pinned.clone(), own, ..Folders::default() };
        let mut search = SearchPath::default();
        for (option, path) in &self.searched {
            if !path.starts_with('/') {
                search.add_name(path);
            } else if is_prefix(option) && folders.of_pinned(path).is_none() {
                search.add_file(path, folders)?;
            } else if !is_prefix(option) {
                search.add_folder(path, option, folders)?;
            }
        }
        search.add_file(source, folders)?;
        let macros: Vec<String> = self.flags.iter().filter_map(|it| it.strip_prefix("-D")).map(str::to_owned).collect();
        search.scan(&macros, folders)
    }
}

fn is_prefix(option: &str) -> bool {
    ["-include", "-imacros"].contains(&option)
}

/// Whether the file is the project's, or one that its build has made or was given.
fn is_builds_own(path: &str) -> bool {
    ["project", "tmp", "added"].iter().any(|folder| path.starts_with(&format!("{ROOT}/{folder}/")))
}
