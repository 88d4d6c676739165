//! The options that a wrapper understands. A command line with any other goes to the real compiler.

use super::Kind;
use crate::backend::instructions;

/// What an option means to a wrapper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// It names no file, and is passed on as it is.
    Plain,
    /// It has no effect on the object.
    Needless,
    Define,
    Compile,
    /// nvcc's `-dc`, which also means `-c`.
    CompileRelocatable,
    Relocatable,
    LineInformation,
    Output,
    Language,
    /// An include folder, with the option as an action gets it.
    Folder(&'static str),
    /// A file that is read before the source, likewise.
    Prefix(&'static str),
    /// GCC's `-ffile-prefix-map=OLD=NEW` and its like.
    FileNames,
    /// GCC's `-B`.
    Programs,
    ListDependencies,
    DependencyFile,
    DependencyTarget,
    PhonyTargets,
    HostCompiler,
    /// Options that nvcc hands to the host compiler.
    ForHost,
    /// Options that it hands to another of its programs.
    ForStep,
}

use Meaning::*;

/// How an option takes its value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    None,
    /// In the next argument, or after `=`.
    Separate,
    /// In the next argument, or right after the name.
    Joined,
}

/// Each row has names with blanks between them. The first row that fits counts.
type Table = &'static [(&'static str, Value, Meaning)];

const GCC: Table = &[
    ("-c", Value::None, Compile),
    ("-MD -MMD", Value::None, ListDependencies),
    ("-MP", Value::None, PhonyTargets),
    ("-shared -s -rdynamic -pipe -pie -no-pie -static-libstdc++ -static-libgcc", Value::None, Needless),
    ("-Xlinker", Value::Separate, Needless),
    ("--param", Value::Separate, Plain),
    ("-ffile-prefix-map -fmacro-prefix-map -fdebug-prefix-map", Value::Separate, FileNames),
    ("-MF", Value::Joined, DependencyFile),
    ("-MT -MQ", Value::Joined, DependencyTarget),
    ("-isystem", Value::Joined, Folder("-isystem")),
    ("-iquote", Value::Joined, Folder("-iquote")),
    ("-idirafter", Value::Joined, Folder("-idirafter")),
    ("-include", Value::Joined, Prefix("-include")),
    ("-imacros", Value::Joined, Prefix("-imacros")),
    ("-I", Value::Joined, Folder("-I")),
    ("-D -U", Value::Joined, Define),
    ("-o", Value::Joined, Output),
    ("-x", Value::Joined, Language),
    ("-B", Value::Joined, Programs),
    ("-Wl, -L -l", Value::Joined, Needless),
];

const NVCC: Table = &[
    ("-c --compile", Value::None, Compile),
    ("-dc --device-c", Value::None, CompileRelocatable),
    ("-rdc --relocatable-device-code", Value::Separate, Relocatable),
    ("-lineinfo --generate-line-info -G --device-debug", Value::None, LineInformation),
    (
        "-MD -MMD --generate-dependencies-with-compile --generate-nonsystem-dependencies-with-compile",
        Value::None,
        ListDependencies,
    ),
    ("-MP --generate-dependency-targets", Value::None, PhonyTargets),
    ("-MF --dependency-output", Value::Separate, DependencyFile),
    ("-MT --dependency-target-name", Value::Separate, DependencyTarget),
    ("-o --output-file", Value::Separate, Output),
    ("-x --x", Value::Separate, Language),
    ("-ccbin --compiler-bindir", Value::Separate, HostCompiler),
    ("-isystem --system-include", Value::Separate, Folder("-isystem")),
    ("-include --pre-include", Value::Separate, Prefix("-include")),
    ("--include-path", Value::Separate, Folder("-I")),
    ("--define-macro --undefine-macro", Value::Separate, Define),
    ("-Xcompiler --compiler-options", Value::Separate, ForHost),
    ("-Xptxas --ptxas-options -Xcudafe -Xcicc -Xfatbin --fatbin-options", Value::Separate, ForStep),
    // The builder runs a unit's architectures side by side itself.
    ("-t --threads -Xlinker --linker-options -Xnvlink --nvlink-options -cudart --cudart", Value::Separate, Needless),
    ("-shared --shared", Value::None, Needless),
    (
        "-gencode --generate-code -arch --gpu-architecture -code --gpu-code -std --std --optimize -m --machine \
         -maxrregcount --maxrregcount -ftz --ftz -prec-div --prec-div -prec-sqrt --prec-sqrt -fmad --fmad \
         -default-stream --default-stream -Werror --Werror -diag-suppress --diag-suppress -diag-warn --diag-warn \
         -diag-error --diag-error -ftemplate-backtrace-limit --ftemplate-backtrace-limit -ftemplate-depth \
         --ftemplate-depth -compress-mode --compress-mode -static-global-template-stub --static-global-template-stub \
         -device-entity-has-hidden-visibility --device-entity-has-hidden-visibility -dopt --dopt",
        Value::Separate,
        Plain,
    ),
    (
        "-expt-relaxed-constexpr --expt-relaxed-constexpr -expt-extended-lambda --expt-extended-lambda \
         -extended-lambda --extended-lambda -use_fast_math --use_fast_math -g --debug -w --disable-warnings -m64 \
         -restrict --restrict -res-usage --resource-usage -extra-device-vectorization --extra-device-vectorization \
         -forward-unknown-to-host-compiler --forward-unknown-to-host-compiler -forward-unknown-to-host-linker \
         -forward-unknown-opts -allow-unsupported-compiler --allow-unsupported-compiler -no-compress --no-compress \
         -Wno-deprecated-gpu-targets --Wno-deprecated-gpu-targets --Wno-deprecated-declarations --Wreorder \
         --Wext-lambda-captures-this --Wdefault-stream-launch --Wmissing-launch-bounds -err-no \
         --display-error-number --no-host-device-move-forward --no-host-device-initializer-list --no-exceptions",
        Value::None,
        Plain,
    ),
    ("-I", Value::Joined, Folder("-I")),
    ("-D -U", Value::Joined, Define),
    ("-O", Value::Joined, Plain),
    ("-L", Value::Joined, Needless),
];

/// GCC's and Clang's options of these families name no file, unless they start as one of [`WITH_FILES`] does.
const PLAIN_FAMILIES: &str = "-O -g -W -f -m -std= --std= --offload-arch= --amdgpu-target= -pedantic";
const PLAIN_SWITCHES: &str = "-w -pthread -ansi --fast-math --offload-compress";
/// These read or write a file of their own, take the next argument, or pass on options that may.
const WITH_FILES: &str = "-Wa, -Wp, -gsplit-dwarf -fprofile -fauto-profile -fbranch-probabilities -ftest-coverage \
    -fplugin -fdump -fstack-usage -fcallgraph-info -fopt-info -fsave-optimization-record -fmodule -fdeps -fpch \
    -fpreprocessed -fdirectives-only -fsyntax-only -ftime- -fmem-report -fdiagnostics-format -fcompare-debug \
    -fsanitize-ignorelist -fsanitize-blacklist -fsycl-host-compiler -fsycl-link -fgpu-rdc -fworking-directory -mllvm";

/// One option, with its value.
pub struct Parsed<'a> {
    pub meaning: Meaning,
    pub name: &'a str,
    pub value: &'a str,
    /// The one or two arguments that it takes up.
    pub arguments: &'a [String],
}

/// The option with which `arguments` start, if we understand it.
pub fn parse(arguments: &[String], kind: Kind) -> Option<Parsed<'_>> {
    let first = arguments.first()?.as_str();
    let alone = |meaning, name, value| Some(Parsed { meaning, name, value, arguments: &arguments[..1] });
    for &(names, form, meaning) in if kind == Kind::Nvcc { NVCC } else { GCC } {
        for name in names.split_whitespace() {
            let Some(rest) = first.strip_prefix(name) else { continue };
            match form {
                Value::None if rest.is_empty() => return alone(meaning, name, rest),
                Value::None => {}
                _ if rest.is_empty() => {
                    return Some(Parsed { meaning, name, value: arguments.get(1)?, arguments: &arguments[..2] });
                }
                _ if rest.starts_with('=') && (form == Value::Separate || kind == Kind::Nvcc) => {
                    return alone(meaning, name, &rest[1..]);
                }
                Value::Joined => return alone(meaning, name, rest),
                Value::Separate => {}
            }
        }
    }
    if kind == Kind::Nvcc && first.strip_prefix("-t").is_some_and(|count| count.parse::<u32>().is_ok()) {
        return alone(Needless, first, "");
    }
    // nvcc has options of its own that start with `-f`, and write files.
    let is_nvccs = kind == Kind::Nvcc && (first == "-fatbin" || first.starts_with("-fdevice-"));
    if is_plain_for_gcc(first) && !is_nvccs { alone(Plain, first, "") } else { None }
}

pub fn is_plain_for_gcc(option: &str) -> bool {
    let starts_as_one_of = |starts: &str| starts.split_whitespace().any(|start| option.starts_with(start));
    // Hardened builds of Python pass `-Wp,-D_FORTIFY_SOURCE=2`.
    if option.strip_prefix("-Wp,").is_some_and(|rest| rest.split(',').all(is_macro)) || is_macro(option) {
        return true;
    }
    let is_of_family = starts_as_one_of(PLAIN_FAMILIES) && !starts_as_one_of(WITH_FILES);
    let depends_on_machine = instructions::is_native(option) || option.ends_with("=native");
    PLAIN_SWITCHES.split(' ').any(|name| name == option)
        || (is_of_family && !option.contains('/') && !depends_on_machine)
}

fn is_macro(option: &str) -> bool {
    option.len() > 2 && (option.starts_with("-D") || option.starts_with("-U"))
}

/// The options in the value of nvcc's `-Xcompiler` and its like. nvcc puts them on a shell's command line.
pub fn handed_on(value: &str) -> impl Iterator<Item = &str> {
    value.split([',', ' ']).map(|option| option.trim_matches(['"', '\''])).filter(|option| !option.is_empty())
}
