//! All that differs between backends. Each is one folder, which fills in a [`Definition`].

mod context;
mod cpu;
pub mod cuda;
pub mod images;
pub mod inspection;
pub mod installation;
pub mod installed;
pub mod instructions;
pub mod locking;
mod msvc;
pub mod pinned;
mod recipe;
mod rocm;
mod sdk;
mod toolchain;
mod traits;
mod xpu;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

pub use context::{Archs, Group, PlanContext, PlanOptions, RealPaths, Remarks, SourceTable, standard_of_torch};
pub use recipe::{Language, LinkItem, Recipe, Syntax, mounted, real_folder_options};
pub use sdk::Sdk;
pub use toolchain::{Compiler, Flavour, Installed, Pinned, Provision, Target, Toolchain, Toolkit, strings};
pub use traits::{AuthorTools, ImageReader, Recipes, ToolkitSource};

use crate::{
    action::{Action, Halt, Input, Outcome, Runner},
    platform::Backend,
    support::{Error, Result, variables},
    toolchain::catalogue::Claim,
};

pub const ALL: [&Definition; 4] = [&cpu::CPU, &cuda::CUDA, &rocm::ROCM, &xpu::XPU];

/// All that the builder knows of one backend.
pub struct Definition {
    pub backend: Backend,
    pub toolkit: &'static dyn ToolkitSource,
    pub recipes: &'static dyn Recipes,
    pub images: &'static dyn ImageReader,
    pub tools: &'static dyn AuthorTools,
    /// The language of the files that have one of the `gpu_extensions`.
    pub gpu_language: Language,
    pub gpu_extensions: &'static [&'static str],
    /// What a section's C++ files are compiled as.
    pub section_language: Language,
    /// How the GPU's compiler is run step by step, if it is.
    pub steps: Option<&'static Steps>,
    pub conversion: Option<&'static Conversion>,
    pub sdk: Option<Sdk>,
    pub installation: Option<&'static installation::Installation>,
    /// Whether its kernels need torch's build for it. Otherwise the package index's has all that is compiled against.
    pub needs_own_torch: bool,
    /// The libraries of torch to link, beyond the CPU's.
    pub torch_libraries: &'static [&'static str],
    /// The names after `-l` that are accepted but not linked, since torch loads the library or the headers hold it all.
    pub provided_libraries: &'static [&'static str],
    pub provided_on_linux: &'static [&'static str],
    /// The catalogue's libraries that are fetched only for a kernel that uses them, with their headers' prefixes.
    pub header_libraries: &'static [(&'static str, &'static [&'static str])],
    /// The prefixes of the toolkit's other headers.
    pub toolkit_headers: &'static [&'static str],
    /// The variable from which torch's own builds take their architectures.
    pub archs_variable: Option<&'static str>,
    /// The backend whose torch has the same symbols, so that a link against its libraries succeeds by mistake.
    pub lookalike: Option<Backend>,
    /// The template in `lib/` of a torch kernel's `_ops.py` for Linux, if it is not the usual one.
    pub linux_ops_template: Option<&'static str>,
    pub template: Template,
}

/// A compiler that drives other programs, each of which is run as an action. It may need a shell.
pub struct Steps {
    pub language: Language,
    /// The last action leaves the object.
    pub compile: fn(CompilerRun, &dyn Runner) -> Result<Outcome, Halt>,
    /// The recipe that links the GPU code of these recipes' objects.
    pub link_recipe: fn(&[&Recipe]) -> Result<Recipe>,
    pub link: fn(Action, &dyn Runner) -> Result<Outcome, Halt>,
}

/// One attempt to compile a source.
pub struct CompilerRun<'a> {
    /// The compiler's whole command, with every input.
    pub action: Action,
    pub source: &'a str,
    /// What tells it from the other units of a link.
    pub identity: &'a str,
    /// Whether other programs than the preprocessor may read the files, as the assembler does for `.incbin`.
    pub is_read_throughout: bool,
    pub reads_torch: bool,
    /// By the name that the command has for it, the folder that debug information is to name.
    pub real_folders: &'a BTreeMap<String, String>,
    pub shell: Option<Input>,
    /// For each step that reads the sources for a GPU alone. It takes away what only host code can notice.
    pub adapt_for_gpu: &'a (dyn Fn(&mut Action) + Sync),
}

/// A Python script of torch's making that rewrites sources. It takes `TORCH FROM TO LIST`: torch's folder, the folder
/// of the sources, a new folder for the result, and a file that names the compiled sources.
pub struct Conversion {
    pub name: &'static str,
    pub ending: &'static str,
    /// Its path in `lib/`.
    pub script: &'static str,
    /// What it needs beside the usual environment, with a pinned toolchain.
    pub variables: &'static [(&'static str, &'static str)],
    /// The error for a run that has failed and printed this.
    pub failure: fn(&str) -> Error,
}

/// A new kernel's source for one backend.
#[derive(Clone, Copy)]
pub struct Template {
    /// The source's folder is named after the kernel, with this suffix.
    pub folder: &'static str,
    pub file: &'static str,
    /// Its path in `lib/`.
    pub text: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TorchSource {
    CondaForge,
    /// The package index's torch is built for this toolkit.
    PackageIndex,
    /// The package index's torch will do, though it brings gigabytes that are not needed.
    OversizedFromIndex,
    PyTorch,
}

pub struct ShellSettings {
    pub programs: PathBuf,
    pub variables: Vec<(&'static str, PathBuf)>,
}

impl Definition {
    pub fn language(&self, extension: &str, is_in_section: bool) -> Option<Language> {
        if self.gpu_extensions.contains(&extension) {
            return Some(self.gpu_language);
        }
        let is_cxx = Language::Cxx.extensions().contains(&extension);
        is_cxx.then_some(if is_in_section { self.section_language } else { Language::Cxx })
    }

    pub fn libraries_for(&self, included: &BTreeSet<String>) -> Vec<&'static str> {
        let is_used = |starts: &[&str]| included.iter().any(|name| starts.iter().any(|start| name.starts_with(start)));
        self.header_libraries.iter().filter(|(_, starts)| is_used(starts)).map(|(name, _)| *name).collect()
    }

    pub fn has_header(&self, header: &str) -> bool {
        let of_libraries = self.header_libraries.iter().flat_map(|(_, starts)| *starts);
        of_libraries.chain(self.toolkit_headers).any(|start| header.starts_with(start))
    }
}

/// `None` for a backend that only noarch kernels can have.
pub fn of(backend: Backend) -> Option<&'static Definition> {
    ALL.into_iter().find(|definition| definition.backend == backend)
}

pub fn required(backend: Backend) -> Result<&'static Definition> {
    of(backend).ok_or_else(|| Error::new(format!("the {backend} backend is not supported")))
}

/// Checks that an unpacked archive is the release that its author claims, since variants are named after the claim.
pub fn settle(claim: Claim, folder: &Path) -> Result<()> {
    if let Claim::Torch(claimed, _) = claim {
        sdk::agree("torch", claimed, &sdk::torch_fact(folder, "__version__")?.unwrap_or_default())?;
    }
    for definition in ALL {
        definition.toolkit.settle(claim, folder)?;
    }
    Ok(())
}

/// The architectures of this machine's `gpus`, unless torch's variables name others.
pub fn archs_for_edit_loop(mut gpus: Archs) -> Result<Archs> {
    for name in ALL.into_iter().filter_map(|definition| definition.archs_variable) {
        if let Some(list) = variables::text(name) {
            gpus.extend(
                read_archs(&list).map_err(|why| Error::new(why).context(name).hint("correct it, or give --archs"))?,
            );
        }
    }
    Ok(gpus)
}

/// Reads a list such as `8.0;9.0` or `gfx942`.
pub fn read_archs(list: &str) -> Result<Archs, String> {
    let mut archs = Archs::new();
    for entry in list.split([',', ';', ' ']).filter(|entry| !entry.is_empty()) {
        let found =
            ALL.into_iter().find_map(|definition| Some((definition.backend, definition.recipes.read_archs(entry)?)));
        let (backend, meant) = found.ok_or_else(|| format!("`{entry}` is not a GPU architecture"))?;
        archs.entry(backend).or_default().extend(meant?);
    }
    if archs.is_empty() {
        return Err("name at least one, such as 9.0".to_owned());
    }
    Ok(archs)
}
