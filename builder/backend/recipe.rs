//! A command line without its files.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::Flavour;
use crate::{
    kernel::manifest::flags::{self, Dialect},
    platform::Capability,
};

/// Stands before and after a path of the build folder in a flag. No flag of an author's can hold it.
const PATH_MARK: char = '\0';

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Language {
    C,
    #[default]
    Cxx,
    Cuda,
    Hip,
    Sycl,
    Assembly,
    AssemblyWithCpp,
    /// An object file that the author lists. It is linked as it is.
    Object,
    Rust,
    Link,
}

impl Language {
    /// The extensions by which a kernel's source of this language is known.
    pub fn extensions(self) -> &'static [&'static str] {
        match self {
            Self::C => &["c"],
            Self::Cxx | Self::Sycl => &["cpp", "cc", "cxx", "c++", "C", "CPP"],
            Self::Cuda => &["cu"],
            Self::Hip => &["cu", "hip"],
            Self::Assembly => &["s"],
            Self::AssemblyWithCpp => &["S", "sx"],
            Self::Object | Self::Rust | Self::Link => &[],
        }
    }

    /// What a source's name tells. A backend may have the last word, as with `.cu` for HIP.
    pub fn of_path(path: &str) -> Option<Self> {
        let (_, extension) = path.rsplit_once('.')?;
        let all = [Self::C, Self::Cxx, Self::Cuda, Self::Hip, Self::Assembly, Self::AssemblyWithCpp];
        all.into_iter().find(|language| language.extensions().contains(&extension))
    }

    pub fn dialect(self) -> Dialect {
        if self == Self::Cuda { Dialect::Nvcc } else { Dialect::Gnu }
    }

    pub fn takes_cxx_flags(self) -> bool {
        matches!(self, Self::C | Self::Cxx | Self::Sycl) || self.is_assembly()
    }

    pub fn is_assembly(self) -> bool {
        matches!(self, Self::Assembly | Self::AssemblyWithCpp)
    }

    pub fn can_include(self) -> bool {
        !matches!(self, Self::Object | Self::Rust | Self::Link)
    }

    pub fn is_for_gpu(self) -> bool {
        matches!(self, Self::Cuda | Self::Hip | Self::Sycl)
    }

    /// The bytes that an action is taken to need until one like it has been measured.
    pub fn assumed_memory(self) -> u64 {
        match self {
            Self::Cuda | Self::Hip | Self::Sycl => 2 << 30,
            Self::Cxx | Self::Rust => 1 << 30,
            Self::C | Self::Assembly | Self::AssemblyWithCpp | Self::Object | Self::Link => 512 << 20,
        }
    }
}

/// How a program is told of its files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Syntax {
    #[default]
    Gnu,
    Msvc,
    MsvcLinker,
}

/// How a group of sources is compiled, or how the library is linked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]

pub struct Recipe {
    pub language: Language,
    pub program: String,
    /// Which C++ compiler the program is or drives, if any.
    pub flavour: Option<Flavour>,
    pub syntax: Syntax,
    /// The C++ compiler that a GPU compiler drives.
    pub host_compiler: Option<String>,
    pub host_syntax: Syntax,
    pub defines: Vec<String>,
    pub includes: Vec<String>,
    pub system_includes: Vec<String>,
    /// A path in one is [marked](Self::marked).
    pub flags: Vec<String>,
    /// The flag for the units that want OpenMP. `None` if the author has chosen, or if OpenMP cannot be had.
    pub openmp: Option<String>,
    /// The kernel's files and folders that the link line names.
    pub files: Vec<String>,
    /// Files for the link line, each after the flags that apply to it.
    pub libraries: Vec<LinkItem>,
    pub archs: Vec<Capability>,
    /// The author's flags that choose the processor's instructions.
    pub instructions: Vec<String>,
    /// Options that keep the compiler from naming symbols by a real path, or at random. A hash of the source's name
    /// completes the last.
    pub seed: Vec<String>,
    /// Whether its objects' GPU code must be linked with that of the others.
    pub needs_device_link: bool,
    /// The section whose symbols its objects keep to themselves, if any.
    pub scope: Option<String>,
    /// Try with trimmed torch headers first.
    pub trim: bool,
    /// What a vendor's compiler needs beyond the usual variables, or in their place.
    pub environment: BTreeMap<String, String>,
    /// By the name that command lines have for it, the folder that debug information is to name.
    pub real_folders: BTreeMap<String, String>,
    pub has_debug_information: bool,
    /// Whether the objects are for the processor of the machine that planned them.
    pub is_tuned: bool,

    /// Whether the objects hold the compiler's bytecode, for link-time optimisation.
    pub has_bytecode: bool,
    /// Whether the author has turned OpenMP on or off.
    pub chooses_openmp: bool,
    /// The GPU architectures, as the metadata lists them.
    pub listed_archs: Vec<String>,
    /// The options that the device link must have too.
    pub device_link_flags: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkItem {
    File(String),
    /// A file that an author's SDK need not have.
    IfPresent(String),
    Flag(String),
}

impl LinkItem {
    pub fn argument(&self) -> &str {
        let (Self::File(argument) | Self::IfPresent(argument) | Self::Flag(argument)) = self;
        argument
    }

    /// What `-l` calls the file: `cuda` for `stubs/libcuda.so.1`.
    pub fn name(&self) -> Option<&str> {
        let (_, file) = self.argument().rsplit_once('/')?;
        file.strip_suffix(".lib").or_else(|| file.strip_prefix("lib")?.split('.').next())
    }

    pub fn path(&self, mounts: &BTreeMap<String, PathBuf>) -> Option<PathBuf> {
        let (Self::File(path) | Self::IfPresent(path)) = self else { return None };
        let (mount, rest) = path.split_once('/')?;
        Some(mounts.get(mount)?.join(rest))
    }

    /// Whether the link leaves it out, because the SDK does not have it.
    pub fn is_absent(&self, mounts: &BTreeMap<String, PathBuf>) -> bool {
        matches!(self, Self::IfPresent(_)) && !self.path(mounts).is_some_and(|path| path.is_file())
    }
}

impl Recipe {
    pub fn new(language: Language, program: String) -> Self {
        Self { language, program, ..Self::default() }
    }

    /// A path of the build folder, as a part of a flag.
    pub fn marked(path: &str) -> String {
        format!("{PATH_MARK}{path}{PATH_MARK}")
    }

    /// `place` says where a path of the build folder is.
    pub fn placed(flag: &str, place: impl Fn(&str) -> String) -> String {
        let mut placed = String::new();
        for (index, part) in flag.split(PATH_MARK).enumerate() {
            placed += &if index % 2 == 0 { part.to_owned() } else { place(part) };
        }
        placed
    }

    /// The flags, each joined to its value.
    pub fn options(&self) -> Vec<String> {
        flags::spelled_out(&self.flags, self.language.dialect())
    }
}

/// The options by which GCC and Clang name the real folders. If two match a path, the later one wins, which in sorted
/// order is the longer.
pub fn real_folder_options(folders: &BTreeMap<String, String>) -> impl Iterator<Item = String> {
    folders.iter().map(|(name, real)| format!("-fdebug-prefix-map={name}={real}"))
}

/// `folder` of the kernel, as seen in the build folder's `mount`.
pub fn mounted(mount: &str, folder: &str) -> String {
    if folder == "." { mount.to_owned() } else { format!("{mount}/{folder}") }
}
