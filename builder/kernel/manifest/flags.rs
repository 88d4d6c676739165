//! What each of an author's compiler flags is for.
//!
//! Most go to the compiler unread. The rest belong on the link line, ask for what the builder does itself, or cannot
//! give a library that loads, and those are refused here, at their line.

use serde::Serialize;

use super::table::Field;
use crate::support::Error;

/// Whose options a list of flags holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// GCC's, which Clang takes too.
    Gnu,
    /// nvcc's. It hands those that it does not know to the C++ compiler.
    Nvcc,
}

/// An author's flags, by where they go.
#[derive(Debug, Default, PartialEq, Eq, Serialize)]
pub struct Flags {
    pub compiler: Vec<String>,
    /// The names after `-l`.
    pub libraries: Vec<String>,
    /// The other options for the link line, as GCC takes them.
    pub linker: Vec<String>,
}

/// An option with its value. It takes one entry of the list, or two.
pub struct Flag<'a> {
    pub entries: &'a [String],
    pub name: &'a str,
    pub value: &'a str,
}

const TO_HOST_COMPILER: [&str; 2] = ["-Xcompiler", "--compiler-options"];
const TO_LINKER: [&str; 2] = ["-Xlinker", "--linker-options"];
/// Options whose value may follow their name without a space.
const JOINED: [&str; 11] = ["-MF", "-MT", "-MQ", "-D", "-U", "-I", "-L", "-l", "-T", "-Wl,", "-Wp,"];
/// nvcc's options that only look like `-l` with a library's name.
const NOT_LIBRARIES: [&str; 6] = ["-lineinfo", "-lib", "-link", "-ldir", "-lto", "-ltoir"];

/// These list the headers that a compile reads. The builder asks for that list itself, and needs it whole.
const DEPENDENCY_OPTIONS: [&str; 15] = [
    "-MD",
    "-MMD",
    "-MP",
    "-MG",
    "-MF",
    "-MT",
    "-MQ",
    "--write-dependencies",
    "--write-user-dependencies",
    "--generate-dependencies-with-compile",
    "--generate-nonsystem-dependencies-with-compile",
    "--generate-dependency-targets",
    "--dependency-output",
    "--dependency-target-name",
    "-MJ",
];

const NO_OBJECT: &str = "it keeps the compiler from writing the object file that is linked";
const NOT_SHARED: &str = "a library that Python can load needs 64-bit code that works at any address";
const NO_RUNTIME: &str = "it needs a runtime library that torch's process does not have";
const NO_DEVICE_LINK: &str = "the only device link that the builder makes is that for nvcc's `-rdc=true`";

/// The flags that cannot work, separated by blanks, and the reason for each group.
const REFUSED: [(&str, &str); 8] = [
    ("-E -S -M -MM -o -fsyntax-only -### --version --help --output-file --preprocess", NO_OBJECT),
    ("-ptx --ptx -cubin --cubin -fatbin --fatbin -cuda --cuda -optix-ir --optix-ir -dryrun --dryrun", NO_OBJECT),
    ("-lib --lib -link --link -run --run --generate-dependencies --generate-nonsystem-dependencies", NO_OBJECT),
    ("-fno-pic -fno-PIC -fpie -fPIE -fno-pie -fno-PIE -m16 -m32 -mx32", NOT_SHARED),
    ("--coverage -fprofile-arcs -fprofile-generate -fopenacc -fgnu-tm", NO_RUNTIME),
    ("-dlto --dlink-time-opt -lto --lto -dlink --device-link -fgpu-rdc", NO_DEVICE_LINK),
    (
        "-ftls-model=initial-exec -ftls-model=local-exec",
        "its thread-local variables need room that a process has only for the libraries that it starts with",
    ),
    ("-ccbin --compiler-bindir", "the toolchain decides which C++ compiler nvcc drives"),
];

impl Flag<'_> {
    /// The options that nvcc's `-Xcompiler` hands to the C++ compiler. `None` for any other flag.
    pub fn for_host_compiler(&self) -> Option<Vec<String>> {
        TO_HOST_COMPILER.contains(&self.name).then(|| items(self.value))
    }
}

impl Flags {
    pub fn sort(entries: &[String], dialect: Dialect) -> Self {
        let mut sorted = Self::default();
        for flag in parse(entries, dialect) {
            sorted.add(&flag, dialect);
        }
        sorted
    }

    fn add(&mut self, flag: &Flag, dialect: Dialect) {
        let Flag { name, value, .. } = *flag;
        let is_nvcc = dialect == Dialect::Nvcc;
        // The builder runs a unit's architectures side by side itself, within the limits of the build.
        let is_threads = is_nvcc && (name == "--threads" || name.strip_prefix("-t").is_some_and(is_number));
        if is_threads || DEPENDENCY_OPTIONS.contains(&name) {
            return;
        }
        match name {
            "-l" | "--library" => self.libraries.extend(items(value)),
            "-L" | "--library-path" => self.linker.push(format!("-L{value}")),
            "-Wl," => self.linker.push(format!("-Wl,{value}")),
            "-T" => self.linker.push(format!("-Wl,-T{value}")),
            "-Wp," => self.add_for_preprocessor(value),
            _ if is_nvcc && TO_LINKER.contains(&name) => self.linker.push(format!("-Wl,{}", items(value).join(","))),
            "-Xlinker" => self.linker.push(format!("-Wl,{value}")),
            _ if is_nvcc && let Some(listed) = flag.for_host_compiler() => {
                let host = Self::sort(&listed, Dialect::Gnu);
                if host.compiler == listed {
                    self.compiler.extend_from_slice(flag.entries);
                } else if !host.compiler.is_empty() {
                    self.compiler.push(format!("-Xcompiler={}", host.compiler.join(",")));
                }
                self.libraries.extend(host.libraries);
                self.linker.extend(host.linker);
            }
            _ => self.compiler.extend_from_slice(flag.entries),
        }
    }

    /// Adds the list of a `-Wp,`, without the [`DEPENDENCY_OPTIONS`] and their values.
    fn add_for_preprocessor(&mut self, list: &str) {
        let mut kept = Vec::new();
        let mut arguments = list.split(',');
        while let Some(argument) = arguments.next() {
            if ["-MD", "-MMD", "-MF", "-MT", "-MQ"].contains(&argument) {
                arguments.next();
            } else if !DEPENDENCY_OPTIONS.contains(&argument) {
                kept.push(argument);
            }
        }
        if !kept.is_empty() {
            self.compiler.push(format!("-Wp,{}", kept.join(",")));
        }
    }
}

/// Each option as one string, such as `-arch=sm_90`. What nvcc is told to hand to the C++ compiler is among them.
pub fn spelled_out(entries: &[String], dialect: Dialect) -> Vec<String> {
    let mut options = Vec::new();
    for flag in parse(entries, dialect) {
        if dialect == Dialect::Nvcc
            && let Some(listed) = flag.for_host_compiler()
        {
            options.extend(spelled_out(&listed, Dialect::Gnu));
        } else {
            options.push(flag.entries.join("="));
        }
    }
    options
}

/// Reads a list of flags, and refuses those that cannot work.
pub(super) fn read(field: &Field, dialect: Dialect) -> Vec<String> {
    let (fields, entries): (Vec<Field>, Vec<String>) = field.list(entry).into_iter().unzip();
    let may_trap = may_trap(&entries, dialect);
    let mut index = 0;
    for flag in parse(&entries, dialect) {
        let refused = spelled_out(flag.entries, dialect).into_iter().find_map(|option| refusal(&option, may_trap));
        if let Some(problem) = needs_splitting(&flag.entries[0]).or(refused) {
            fields[index].refuse::<()>(|| problem);
        }
        index += flag.entries.len();
    }
    entries
}

/// Why the first of `entries` that cannot work is refused.
pub fn first_refusal(entries: &[String], dialect: Dialect) -> Option<Error> {
    let may_trap = may_trap(entries, dialect);
    spelled_out(entries, dialect).into_iter().find_map(|option| refusal(&option, may_trap))
}

fn may_trap(entries: &[String], dialect: Dialect) -> bool {
    let traps = |option: &String| ["-fsanitize-trap", "-fsanitize-undefined-trap-on-error"].contains(&name_of(option));
    spelled_out(entries, dialect).iter().any(traps)
}

/// What the last of `-flto` and `-fno-lto` says, if `options` have one.
pub fn lto_switch(options: &[String]) -> Option<bool> {
    options.iter().rfind(|option| ["-flto", "-fno-lto"].contains(&name_of(option))).map(|last| last != "-fno-lto")
}

/// The name of an option that is [spelled out](spelled_out), unless its value is joined to it.
pub fn name_of(option: &str) -> &str {
    option.split_once('=').map_or(option, |(name, _)| name)
}

fn entry<'a>(field: &Field<'a>) -> Option<(Field<'a>, String)> {
    let text = field.string()?.trim();
    if text.is_empty() {
        field.warn(|| Error::new("an empty flag is left out").hint("remove it"));
        return None;
    }
    Some((field.clone(), text.to_owned()))
}

/// `may_trap` is whether the list has sanitizers stop the program, which needs no runtime.
pub fn refusal(option: &str, may_trap: bool) -> Option<Error> {
    let name = name_of(option);
    let listed = REFUSED.iter().find(|(flags, _)| flags.split(' ').any(|flag| flag == name || flag == option));
    let reason = match listed {
        Some((_, reason)) => reason,
        None if name == "-fsanitize" && !may_trap => NO_RUNTIME,
        None if option.starts_with("-Xpreprocessor=-M") => "the builder lists a unit's headers itself",
        None if ["-arch=native", "--gpu-architecture=native"].contains(&option) => {
            let error = Error::new(format!("`{option}` cannot be used: the compiler sees no GPU"));
            return Some(error.hint("remove it, and name the GPU with `--archs` for a trial build"));
        }
        None => return None,
    };
    Some(Error::new(format!("`{option}` cannot be used: {reason}")).hint("remove it"))
}

/// An entry is one argument, so a compiler would take `-Xptxas -O3` for the name of one option.
fn needs_splitting(entry: &str) -> Option<Error> {
    let (first, _) = entry.split_once(char::is_whitespace)?;
    let parts = shlex::split(entry)?;
    if parts.len() < 2 || !first.starts_with('-') {
        return None;
    }
    let is_option = |option: &String| option.strip_prefix('-').is_some_and(|rest| rest.starts_with(is_name_start));
    let has_second_option = parts[1..].iter().any(is_option);
    let is_several = match first.split_once('=') {
        // Such an option takes a list of another program's.
        Some((name, _)) if takes_options(name) => false,
        // A macro's text, or a folder's name, may have blanks.
        Some(_) => has_second_option,
        None if first.starts_with("-D") || (first.starts_with("-I") && first != "-I") => has_second_option,
        None => true,
    };
    if !is_several {
        return None;
    }
    let quoted: Vec<String> = parts.iter().map(|part| toml_edit::Value::from(part).to_string()).collect();
    let error = Error::new(format!("`{entry}` reaches the compiler as one argument"));
    Some(error.hint(format!("split the entry: {}", quoted.join(", "))))
}

fn is_name_start(letter: char) -> bool {
    letter.is_ascii_alphabetic() || letter == '-'
}

fn is_number(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether the option's value is for another program, and so may itself start with a dash.
fn takes_options(name: &str) -> bool {
    name.starts_with("-X") || name.ends_with("-options") || name == "-mllvm"
}

/// The parts of a value that nvcc splits.
fn items(value: &str) -> Vec<String> {
    value.split([',', ' ']).filter(|item| !item.is_empty()).map(str::to_owned).collect()
}

/// The options in `entries`, each with its value.
pub fn parse(entries: &[String], dialect: Dialect) -> Vec<Flag<'_>> {
    let mut flags = Vec::new();
    let mut rest = entries;
    while let [entry, later @ ..] = rest {
        let (name, mut value) = name_and_value(entry, dialect);
        let mut length = 1;
        if let Some(next) = later.first() {
            // Clang's `-Xsycl-target-backend=TARGET` has one value after `=`, and another in the next entry.
            let is_for_program = takes_options(name) && (value.is_empty() || dialect == Dialect::Gnu);
            let is_path = ["-MF", "-L", "-I", "-T", "-o"].contains(&name) || name.starts_with("-i");
            let stands_alone = next.starts_with(['-', '@']) || (next.starts_with('/') && !is_path);
            if is_for_program || (value.is_empty() && !stands_alone) {
                value = next;
                length = 2;
            }
        }
        flags.push(Flag { entries: &rest[..length], name, value });
        rest = &rest[length..];
    }
    flags
}

fn name_and_value(entry: &str, dialect: Dialect) -> (&str, &str) {
    let (name, value) = entry.split_once('=').unwrap_or((entry, ""));
    if dialect == Dialect::Nvcc && NOT_LIBRARIES.contains(&name) {
        return (name, value);
    }
    match JOINED.iter().find(|option| entry.starts_with(*option)) {
        Some(option) => (option, entry[option.len()..].trim_start_matches('=')),
        None => (name, value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(str::to_owned).collect()
    }

    #[test]
    fn each_flag_goes_where_it_has_an_effect() {
        use Dialect::{Gnu, Nvcc};
        for (dialect, given, compiler, libraries, linker) in [
            (Gnu, "-O2 -lm -l dl -DA=-lx", "-O2 -DA=-lx", "m dl", ""),
            (Gnu, "-MMD -MP -MF /a.d -MTx -Wp,-MMD,a.d -g", "-g", "", ""),
            (Gnu, "-Wp,-MD,/a.d,-DA -T a.ld", "-Wp,-DA", "", "-Wl,-Ta.ld"),
            (Gnu, "-L /opt -Wl,-z,now -Xlinker --gc-sections", "", "", "-L/opt -Wl,-z,now -Wl,--gc-sections"),
            (Gnu, "-Xclang -lfoo -mllvm -licm-x -include a.h", "-Xclang -lfoo -mllvm -licm-x -include a.h", "", ""),
            (Nvcc, "-lineinfo -lcuda,nvrtc --library=cusolver", "-lineinfo", "cuda nvrtc cusolver", ""),
            (Nvcc, "--threads 4 -t0 -t 2 --threads=8 -time a", "-time a", "", ""),
            (Nvcc, "-Xcompiler -MMD,-O2,-lm -Xcompiler=-MMD", "-Xcompiler=-O2", "m", ""),
            (
                Nvcc,
                "-Xcompiler -O2,-g -Xptxas -lfoo -Xptxas=-v -lcuda",
                "-Xcompiler -O2,-g -Xptxas -lfoo -Xptxas=-v",
                "cuda",
                "",
            ),
        ] {
            let expected = Flags { compiler: words(compiler), libraries: words(libraries), linker: words(linker) };
            assert_eq!(Flags::sort(&words(given), dialect), expected, "{given}");
        }
    }

    #[test]
    fn only_an_entry_with_several_arguments_must_be_split() {
        for entry in ["-Xptxas -O3", "-O3 -g", "-std=c++17 -O2", "-DA=1 -DB", "-I src", "-gencode arch=a,code=b"] {
            assert!(needs_splitting(entry).is_some(), "{entry}");
        }
        for entry in ["-DA=1 - 2", "-DT=unsigned int", "-DS=\"a -b\"", "-Xptxas=-O3 -v", "-Imy folder", "-D A", "a b"] {
            assert!(needs_splitting(entry).is_none(), "{entry}");
        }
    }
}
