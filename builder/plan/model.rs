//! What a plan holds.
//!
//! Command lines run in a folder with fixed names in it, so they are the same on every machine:
//! `src/` (the kernel's files), `generated/`, `overlay/` (trimmed torch headers), `out/`, `objects/`,
//! and one folder for each entry of the toolchain.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Package, instructions, lto,
    sources::{NAME_MACRO, TVM_FFI_NAME_MACRO},
};
use crate::{
    catalogue::{Component, Exports},
    manifest::flags::{self, Dialect},
    support::{Result, digest::Sha256, files},
    target::{Capability, System, VariantName},
    variants::Installed,
};

/// Expanding this is an error even inside `#` and `##`, as the macro takes no argument.
pub const NAME_GUARD: &str = "ops_name_is_not_defined_in_this_unit";

/// How one variant is built.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub variant: VariantName,
    /// The ops name. It ends in a hash of the rest of the plan.
    pub id: String,
    pub package: Package,
    /// `None` for a noarch variant.
    pub native: Option<Arc<Native>>,
    /// Components by the folder that command lines know them as.
    pub toolchain: BTreeMap<String, Component>,
    /// The rest of the toolchain, where it is not pinned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installed: Option<Arc<Installed>>,
    pub recipes: Vec<Recipe>,
    /// What the author should know, such as a dropped architecture.
    pub notices: Vec<String>,
    /// What build.toml asks for and does not get.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// The sources and units. Variants of one backend share them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Native {
    /// What `src/` holds.
    pub files: BTreeMap<String, Sha256>,
    /// What `generated/` holds. A name that ends in `/` is an empty folder.
    pub generated: BTreeMap<String, String>,
    /// In the order of the link line.
    pub units: Vec<Unit>,
    pub header_sets: Vec<HeaderSet>,
    /// The names of the headers in each recipe's include folders, which could hide a toolchain's header.
    pub shadows: Vec<Sha256>,
}

/// One source file's compilation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unit {
    pub source: String,
    /// Index into the plan's recipes.
    pub recipe: usize,
    /// Index into the header sets.
    pub headers: usize,
    pub uses_name: bool,
}

/// The kernel's files that a unit can reach through its includes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HeaderSet {
    pub files: Vec<String>,
    /// Folders for the include path, which lead to the generated header.
    pub generated_folders: Vec<String>,
    /// One of them uses `__has_include`.
    pub probes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Cxx,
    Cuda,
    Hip,
    Sycl,
    Link,
}

impl Language {
    pub fn dialect(self) -> Dialect {
        if self == Self::Cuda { Dialect::Nvcc } else { Dialect::Gnu }
    }
}

/// How a program is told of its files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Syntax {
    #[default]
    Gnu,
    Msvc,
    MsvcLinker,
}

impl Syntax {
    fn is_gnu(&self) -> bool {
        *self == Self::Gnu
    }
}

/// A command line without its files. Each plan's last recipe links.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recipe {
    pub language: Language,
    pub program: String,
    #[serde(default, skip_serializing_if = "Syntax::is_gnu")]
    pub syntax: Syntax,
    /// The C++ compiler that a GPU compiler drives.
    pub host_compiler: Option<String>,
    pub defines: Vec<String>,
    pub includes: Vec<String>,
    pub system_includes: Vec<String>,
    pub flags: Vec<String>,
    /// Files for the link line, each after the flags that apply to it.
    pub libraries: Vec<Library>,
    pub archs: Vec<Capability>,
    /// The author's flags that choose the processor's instructions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub instructions: Vec<String>,
    /// Try with trimmed torch headers first.
    pub trim: bool,
    /// What a vendor's compiler needs beyond the usual variables, or in their place.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub environment: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Library {
    File(String),
    /// A file that an author's SDK need not have.
    IfPresent(String),
    Flag(String),
}

impl Library {
    pub fn argument(&self) -> &str {
        let (Self::File(argument) | Self::IfPresent(argument) | Self::Flag(argument)) = self;
        argument
    }

    /// What `-l` calls the file: `cuda` for `stubs/libcuda.so.1`.
    pub fn name(&self) -> Option<&str> {
        let (_, file) = self.argument().rsplit_once('/')?;
        file.strip_suffix(".lib").or_else(|| file.strip_prefix("lib")?.split('.').next())
    }

    /// Where the file is, given where the toolchain's folders are.
    fn path(&self, mounts: &BTreeMap<String, PathBuf>) -> Option<PathBuf> {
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
        Self {
            language,
            program,
            syntax: Syntax::Gnu,
            host_compiler: None,
            defines: Vec::new(),
            includes: Vec::new(),
            system_includes: Vec::new(),
            flags: Vec::new(),
            libraries: Vec::new(),
            archs: Vec::new(),
            instructions: Vec::new(),
            trim: false,
            environment: BTreeMap::new(),
        }
    }

    /// Its flags, each as one word with its value.
    pub fn options(&self) -> Vec<String> {
        flags::spelled_out(&self.flags, self.language.dialect())
    }

    /// Whether its objects are for the processor of the machine that planned them.
    pub fn is_tuned(&self) -> bool {
        self.options().iter().any(|flag| instructions::is_native(flag))
    }
}

impl Native {
    /// Writes what `generated/` holds.
    pub fn write_generated(&self, folder: &Path) -> Result<()> {
        self.generated.iter().try_for_each(|(name, text)| match name.strip_suffix('/') {
            Some(name) => files::create_dir(&folder.join(name)),
            None => files::update(&folder.join(name), text),
        })
    }
}

impl Unit {
    /// Where the link line finds its object.
    pub fn object(&self) -> String {
        format!("objects/{}.o", self.source)
    }
}

impl Plan {
    pub const OBJECT: &str = "out/unit.o";

    pub fn units(&self) -> &[Unit] {
        self.native.as_ref().map_or(&[], |native| &native.units)
    }

    /// The part of the toolchain that a unit's compile can read. The rest is for the link alone.
    pub fn compilers(&self) -> impl Iterator<Item = (&String, &Component)> {
        self.toolchain.iter().filter(|(mount, _)| ![Exports::MOUNT, lto::MOUNT].contains(&mount.as_str()))
    }

    /// Whether its units need two instruction sets or more, beyond the one that every processor has.
    pub fn has_several_instruction_sets(&self) -> bool {
        let sets: BTreeSet<_> = self.recipes.iter().map(|recipe| &recipe.instructions).collect();
        sets.into_iter().filter(|set| !set.is_empty()).count() > 1
    }

    /// The file name of the library.
    pub fn library(&self) -> String {
        let suffix = match self.variant {
            VariantName::TvmFfi { .. } => "so",
            _ if self.is_for_windows() => "pyd",
            _ => "abi3.so",
        };
        format!("{}.{suffix}", self.id)
    }

    pub fn is_for_windows(&self) -> bool {
        self.variant.system().is_some_and(System::is_windows)
    }

    /// The CUDA sources that torch's hipify converts before they are compiled for ROCm.
    pub fn hipified(&self) -> impl Iterator<Item = &str> {
        self.units().iter().filter(|unit| self.is_hipified(unit)).map(|unit| unit.source.as_str())
    }

    pub fn is_hipified(&self, unit: &Unit) -> bool {
        self.recipes[unit.recipe].language == Language::Hip && unit.source.ends_with(".cu")
    }

    /// The unit's options: its command line without the program and the files.
    /// `place` says where a path of the build folder is.
    pub fn options(&self, native: &Native, unit: &Unit, place: impl Fn(&str) -> String) -> Vec<String> {
        let recipe = &self.recipes[unit.recipe];
        let name = if self.variant.is_tvm_ffi() { TVM_FFI_NAME_MACRO } else { NAME_MACRO };
        // MSVC cannot define the guard: its command line takes no macro with parameters.
        let mut options = if unit.uses_name || self.is_for_windows() {
            vec![format!("-D{name}={}", self.id)]
        } else {
            vec![format!("-D{NAME_GUARD}()="), format!("-D{name}={NAME_GUARD}(1)")]
        };
        options.extend(recipe.defines.iter().map(|define| format!("-D{define}")));
        let includes = native.header_sets[unit.headers].generated_folders.iter().chain(&recipe.includes);
        options.extend(includes.map(|folder| format!("-I{}", place(folder))));
        for folder in recipe.system_includes.iter().map(|folder| place(folder)) {
            match recipe.syntax {
                Syntax::Gnu => options.extend(["-isystem".to_owned(), folder]),
                Syntax::Msvc | Syntax::MsvcLinker => options.push(format!("-I{folder}")),
            }
        }
        options.extend(recipe.flags.iter().cloned());
        options
    }

    pub fn command(&self, native: &Native, unit: &Unit) -> Vec<String> {
        let recipe = &self.recipes[unit.recipe];
        let mut command = vec![recipe.program.clone()];
        command.extend(recipe.host_compiler.iter().map(|compiler| format!("-ccbin={compiler}")));
        command.extend(self.options(native, unit, str::to_owned));
        command.extend(["-c".to_owned(), format!("src/{}", unit.source)]);
        match recipe.syntax {
            Syntax::Gnu => command.extend(["-o", Self::OBJECT].map(str::to_owned)),
            Syntax::Msvc | Syntax::MsvcLinker => command.push(format!("/Fo{}", Self::OBJECT)),
        }
        command
    }

    pub fn link_recipe(&self) -> Option<&Recipe> {
        self.recipes.last()
    }

    /// The shared libraries on the link line, given where the toolchain's folders are.
    pub fn providers(&self, mounts: &BTreeMap<String, PathBuf>) -> Vec<PathBuf> {
        let libraries = self.link_recipe().into_iter().flat_map(|recipe| &recipe.libraries);
        libraries.filter(|library| !library.is_absent(mounts)).filter_map(|library| library.path(mounts)).collect()
    }

    pub fn link_command(&self) -> Vec<String> {
        let Some(recipe) = self.link_recipe() else { return Vec::new() };
        let mut command = vec![recipe.program.clone()];
        command.extend(recipe.flags.iter().cloned());
        let library = format!("out/{}", self.library());
        match recipe.syntax {
            Syntax::Gnu => command.extend(["-o".to_owned(), library]),
            Syntax::Msvc => command.push(format!("/Fe{library}")),
            Syntax::MsvcLinker => command.push(format!("/OUT:{library}")),
        }
        command.extend(self.units().iter().map(Unit::object));
        command.extend(recipe.libraries.iter().map(|library| library.argument().to_owned()));
        command
    }
}
