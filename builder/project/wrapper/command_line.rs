//! Reads a compiler's command line, and writes it again for an action.

use std::{env, fs, path::Path};

use super::{
    Folders, Kind, Obstacle, RealProgram,
    includes::SearchPath,
    options::{self, Meaning, Parsed},
};
use crate::{
    action::{OBJECT, OUT},
    backend::Language,
    compile::trim::OVERLAY,
};

/// With any of these set, a compiler does something that its command line does not show.
const UNKNOWN_VARIABLES: &str = "GCC_EXEC_PREFIX COMPILER_PATH DEPENDENCIES_OUTPUT SUNPRO_DEPENDENCIES CUDAFE_FLAGS \
    PTXAS_FLAGS OCG_FLAGS INCLUDES SYSTEM_INCLUDES HIPCC_COMPILE_FLAGS_APPEND CCC_OVERRIDE_OPTIONS";
/// A file of options may name another, but not itself for ever.
const MOST_OPTION_FILES: usize = 100;
/// CMake and Meson have these in the names of the files with which they try a compiler.
const TRIAL_MARKS: [&str; 4] = ["CMakeFiles/cmTC_", "/CompilerId", "meson-private/", "-DetectStdlib.h"];
const TORCH_FOLDERS: [&str; 2] = ["torch/include", "torch/include/torch/csrc/api/include"];

/// A compile of one source into one object. Paths are as the build gave them.
#[derive(Debug, Default)]
pub struct CommandLine {
    pub source: String,
    pub output: String,
    pub language: Language,
    pub dependencies: Option<Dependencies>,
    /// The `-D` and `-U` options' values.
    pub macros: Vec<String>,
    pub is_relocatable: bool,
    pub has_line_information: bool,
    pub host_compiler: Option<String>,
    items: Vec<Item>,
}

/// The rule for Make or Ninja that a compile is to write.
#[derive(Debug, Default)]
pub struct Dependencies {
    pub file: String,
    pub targets: Vec<String>,
    pub has_phony_targets: bool,
}

/// A part of the command line that an action gets.
#[derive(Debug)]
enum Item {
    Plain(String),
    Folder { option: &'static str, path: String },
    Prefix { option: &'static str, name: String },
    FileNames { option: String, old: String, new: String },
}

/// The command line for an action.
pub struct Translated {
    pub arguments: Vec<String>,
    pub search: SearchPath,
    pub may_trim: bool,
}

/// `arguments` with those that files of options and nvcc's variables add.
pub fn expand(arguments: &[String], kind: Kind) -> Result<Vec<String>, Obstacle> {
    let split = |text: &str| shlex::split(text).ok_or_else(|| format!("its quotes do not match in `{text}`"));
    let mut pending = arguments.to_vec();
    if kind == Kind::Nvcc {
        let [before, after] =
            ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"].map(|name| env::var(name).unwrap_or_default());
        pending = [split(&before)?, pending, split(&after)?].concat();
    }
    pending.reverse();
    let mut expanded = Vec::new();
    let mut files_read = 0;
    while let Some(argument) = pending.pop() {
        let file = match argument.split_once('=') {
            _ if kind != Kind::Nvcc => argument.strip_prefix('@').map(str::to_owned),
            Some(("--options-file" | "-optf", file)) => Some(file.to_owned()),
            None if argument == "--options-file" || argument == "-optf" => pending.pop(),
            _ => None,
        };
        let Some(file) = file else {
            expanded.push(argument);
            continue;
        };
        files_read += 1;
        let text = fs::read_to_string(&file).map_err(|cause| format!("{file}: {cause}"))?;
        // Compilers read escapes and `#` otherwise than a shell does.
        if files_read > MOST_OPTION_FILES || text.contains(['\\', '#']) {
            return Err(format!("{file} is not a plain list of options"));
        }
        pending.extend(split(&text)?.into_iter().rev());
    }
    Ok(expanded)
}

/// Whether the build only tries the compiler. `texts` are the arguments, and a path where it does so.
pub fn is_trial<'a>(mut texts: impl Iterator<Item = &'a String>) -> bool {
    texts.any(|text| TRIAL_MARKS.iter().any(|mark| text.contains(mark)))
}

/// The folders that compilers search after those of the matching option, each with that option.
pub fn folders_of_variables(is_cxx: bool) -> Vec<(&'static str, String)> {
    let mut folders = Vec::new();
    for (name, option) in [("CPATH", "-I"), (if is_cxx { "CPLUS_INCLUDE_PATH" } else { "C_INCLUDE_PATH" }, "-isystem")]
    {
        let Some(list) = env::var(name).ok().filter(|list| !list.is_empty()) else { continue };
        folders.extend(list.split(':').map(|path| (option, if path.is_empty() { "." } else { path }.to_owned())));
    }
    folders
}

/// The language that a compiler of this kind takes the file to be in, if it is a source that an action can compile.
pub fn language_of(source: &str, named: Option<&str>, kind: Kind) -> Option<Language> {
    let extension = Path::new(source).extension().and_then(|extension| extension.to_str());
    match (kind, named.or(extension)?) {
        (Kind::Nvcc, "cu") => Some(Language::Cuda),
        (Kind::Nvcc, _) => None,
        (Kind::Clang, "hip" | "cu") => Some(Language::Hip),
        (Kind::Gcc, "c") => Some(Language::C),
        (_, "c") if named.is_some() => Some(Language::C),
        (_, "c" | "c++" | "cpp" | "cc" | "cxx" | "C" | "CPP") => Some(Language::Cxx),
        _ => None,
    }
}

impl CommandLine {
    pub fn parse(mut arguments: &[String], kind: Kind) -> Result<Self, Obstacle> {
        if let Some(name) = UNKNOWN_VARIABLES.split_whitespace().find(|name| env::var_os(name).is_some()) {
            return Err(format!("{name} is set"));
        }
        let mut line = Self { host_compiler: env::var("NVCC_CCBIN").ok(), ..Self::default() };
        let mut dependencies = Dependencies::default();
        let mut meanings = Vec::new();
        let mut named_language = None;
        while let [first, rest @ ..] = arguments {
            if !first.starts_with('-') {
                if !line.source.is_empty() {
                    return Err("it has several inputs".to_owned());
                }
                line.source.clone_from(first);
                arguments = rest;
                continue;
            }
            let option = options::parse(arguments, kind).ok_or_else(|| format!("it has the option {first}"))?;
            // GCC's `-x` counts for the files after it, and nvcc's for all.
            if option.meaning == Meaning::Language && (kind == Kind::Nvcc || line.source.is_empty()) {
                named_language = Some(option.value);
                line.keep(&option);
            }
            line.add(&option, kind, &mut dependencies)?;
            meanings.push(option.meaning);
            arguments = &arguments[option.arguments.len()..];
        }
        let compiles = meanings.contains(&Meaning::Compile) || meanings.contains(&Meaning::CompileRelocatable);
        if !compiles || line.output.is_empty() || line.output == "-" {
            return Err("it does not name an object to write".to_owned());
        }
        line.language =
            language_of(&line.source, named_language, kind).ok_or("its source is not C, C++ or GPU code")?;
        if meanings.contains(&Meaning::ListDependencies) {
            if dependencies.file.is_empty() {
                dependencies.file = Path::new(&line.output).with_extension("d").display().to_string();
            }
            line.dependencies = Some(dependencies);
        }
        if kind == Kind::Nvcc {
            line.items.push(Item::Folder { option: "-I", path: String::new() });
        }
        let of_variables = folders_of_variables(line.language != Language::C);
        line.items.extend(of_variables.into_iter().map(|(option, path)| Item::Folder { option, path }));
        Ok(line)
    }

    fn add(&mut self, option: &Parsed, kind: Kind, dependencies: &mut Dependencies) -> Result<(), Obstacle> {
        let value = option.value.to_owned();
        let unknown = || format!("it has the option {}", option.arguments.join(" "));
        // nvcc takes a list wherever it takes a path.
        let paths = || option.value.split(|letter| letter == ',' && kind == Kind::Nvcc).map(str::to_owned);
        match option.meaning {
            Meaning::Plain if value == "native" => return Err(unknown()),
            Meaning::ForHost if !options::handed_on(&value).all(options::is_plain_for_gcc) => return Err(unknown()),
            Meaning::ForStep if value.contains('/') => return Err(unknown()),
            Meaning::Folder(_) if value == "-" || value.starts_with(['=', '$']) => return Err(unknown()),
            // conda's Python names a folder that has only a linker.
            Meaning::Programs if !has_only_linker(&value) => return Err(unknown()),
            Meaning::Plain | Meaning::ForHost | Meaning::ForStep => self.keep(option),
            Meaning::Define => {
                self.macros.push(value);
                self.keep(option);
            }
            Meaning::Relocatable => {
                self.is_relocatable = value == "true";
                self.keep(option);
            }
            Meaning::CompileRelocatable => {
                self.is_relocatable = true;
                self.items.push(Item::Plain("-rdc=true".to_owned()));
            }
            Meaning::LineInformation => {
                self.has_line_information = true;
                self.keep(option);
            }
            Meaning::Folder(option) => self.items.extend(paths().map(|path| Item::Folder { option, path })),
            Meaning::Prefix(option) => self.items.extend(paths().map(|name| Item::Prefix { option, name })),
            Meaning::FileNames => {
                let (old, new) = value.rsplit_once('=').ok_or_else(unknown)?;
                self.items.push(Item::FileNames { option: option.name.into(), old: old.into(), new: new.into() });
            }
            Meaning::Output => self.output = value,
            Meaning::HostCompiler => self.host_compiler = Some(value),
            Meaning::DependencyFile => dependencies.file = value,
            Meaning::DependencyTarget => dependencies.targets.push(value),
            Meaning::PhonyTargets => dependencies.has_phony_targets = true,
            Meaning::Compile
            | Meaning::Language
            | Meaning::ListDependencies
            | Meaning::Needless
            | Meaning::Programs => {}
        }
        Ok(())
    }

    fn keep(&mut self, option: &Parsed) {
        self.items.extend(option.arguments.iter().cloned().map(Item::Plain));
    }

    /// `source` is the source's path below `src/`.
    pub fn translate(&self, program: &RealProgram, folders: &Folders, source: &str) -> Result<Translated, Obstacle> {
        let mut arguments = program.in_action.clone();
        let to_host = if program.kind == Kind::Nvcc { "-Xcompiler=" } else { "" };
        arguments.extend(folders.file_names.iter().map(|names| format!("{to_host}-ffile-prefix-map={names}")));
        let mut search = SearchPath::default();
        let mut torch = TorchFolders::default();
        for item in &self.items {
            match item {
                Item::Plain(argument) => arguments.push(argument.clone()),
                Item::Folder { option, path } => {
                    let path = if path.is_empty() { folders.implicit.as_deref().unwrap_or_default() } else { path };
                    // A compiler passes over a folder that is not there.
                    let Some(real) = real_path(path).filter(|real| Path::new(real).is_dir()) else { continue };
                    let places = match folders.of_pinned(&real) {
                        Some(places) => {
                            search.add_pinned(&real);
                            places
                        }
                        None => vec![format!("src/{}", search.add_folder(&real, option, folders)?)],
                    };
                    for place in places {
                        torch.note(&place, option, arguments.len());
                        arguments.extend(folder_arguments(option, &place));
                    }
                }
                Item::Prefix { option, name } => {
                    // It is looked for in the working folder first, and then as an include in quotes.
                    let place = match real_path(name) {
                        Some(real) if folders.of_pinned(&real).is_some() => return Err(format!("it includes {name}")),
                        Some(real) => format!("src/{}", search.add_file(&real, folders)?),
                        None => search.add_name(name),
                    };
                    arguments.extend([(*option).to_owned(), place]);
                }
                Item::FileNames { option, old, new } => {
                    let slash = if old.ends_with('/') { "/" } else { "" };
                    let placed = folders.of_own(old.trim_end_matches('/'));
                    arguments.extend(placed.map(|place| format!("{option}=src/{place}{slash}={new}")));
                }
            }
        }
        let overlay = torch.overlay_arguments().filter(|_| folders.may_trim && self.language != Language::C);
        let may_trim = overlay.is_some();
        if let Some((index, overlay)) = overlay {
            arguments.splice(index..index, overlay);
        }
        arguments.extend(["-c".to_owned(), format!("src/{source}"), "-o".to_owned(), format!("{OUT}/{OBJECT}")]);
        Ok(Translated { arguments, search, may_trim })
    }
}

/// Where torch's folders stand among an action's arguments.
#[derive(Default)]
struct TorchFolders {
    /// The place of the first among the arguments, and its option.
    first: Option<(usize, &'static str)>,
    seen: [bool; TORCH_FOLDERS.len()],
    /// Whether the overlay would be searched in another order than the folders that it stands for.
    is_unusual: bool,
}

impl TorchFolders {
    fn note(&mut self, place: &str, option: &'static str, index: usize) {
        let is_between = self.first.is_some() && self.seen.contains(&false);
        match TORCH_FOLDERS.iter().position(|folder| *folder == place) {
            Some(number) if self.seen[number] => {}
            Some(number) => {
                self.seen[number] = true;
                let (_, first_option) = *self.first.get_or_insert((index, option));
                self.is_unusual |= option != first_option;
            }
            None => self.is_unusual |= place.starts_with("torch/") || (is_between && place.starts_with("src/")),
        }
    }

    /// The arguments that put trimmed headers in front of torch's, and where they go.
    fn overlay_arguments(&self) -> Option<(usize, Vec<String>)> {
        let (index, option) = self.first?;
        (!self.is_unusual && !self.seen.contains(&false)).then(|| (index, folder_arguments(option, OVERLAY)))
    }
}

fn folder_arguments(option: &str, folder: &str) -> Vec<String> {
    if option == "-I" { vec![format!("-I{folder}")] } else { vec![option.to_owned(), folder.to_owned()] }
}

/// The absolute path of a folder with every link resolved, or of a file with every link but its own.
pub fn real_path(path: &str) -> Option<String> {
    let path = std::path::absolute(path).ok()?;
    let real = match path.file_name() {
        Some(name) if path.is_file() => path.parent()?.canonicalize().ok()?.join(name),
        _ => path.canonicalize().ok()?,
    };
    real.into_os_string().into_string().ok()
}

fn has_only_linker(prefix: &str) -> bool {
    let parts = ["as", "cc1", "cc1plus", "include", "specs"];
    Path::new(prefix).is_dir() && !parts.iter().any(|name| Path::new(prefix).join(name).exists())
}
