//! All that differs between backends. Each is one folder, behind [`Support`].

mod context;
mod cpu;
pub mod cuda;
pub mod images;
pub mod inspection;
pub mod installed;
pub mod instructions;
pub mod locking;
mod msvc;
pub mod pinned;
mod recipe;
mod rocm;
mod sdk;
mod toolchain;
mod xpu;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    ops::Range,
    path::{Path, PathBuf},
};

pub use context::{Archs, Group, PlanContext, PlanOptions, RealPaths, Remarks, SourceTable};
pub use recipe::{Language, LinkItem, Recipe, Syntax};
pub use sdk::Sdk;
pub use toolchain::{Compiler, Flavour, Installed, Pinned, Provision, Target, Toolchain, Toolkit};

use self::{
    images::Damage,
    inspection::{GpuCode, Inspection},
    installed::FoundToolkit,
    locking::{LockedToolkit, ToolkitRequest},
    pinned::Parts,
};
use crate::{
    action::{Action, Input, Outcome, Runner},
    kernel::{Kernel, manifest::Section},
    platform::{Backend, Compute, System},
    support::{Error, Result, variables},
    toolchain::{
        Toolchains,
        catalogue::{Catalogue, Claim},
        installed::{environment::Environment, python::Torch},
    },
};

/// The backends that we can compile for.
pub const ALL: [&dyn Support; 4] = [&cpu::Cpu, &cuda::Cuda, &rocm::Rocm, &xpu::Xpu];

/// What the builder must know of a backend. The defaults suit one that has only a C++ compiler.
pub trait Support: Sync {
    fn backend(&self) -> Backend;

    // Which variants there are.

    /// Why the kernel's own limits exclude this toolkit, if they do.
    fn why_left_out(&self, _kernel: &Kernel, _compute: Compute) -> Option<String> {
        None
    }

    // The pinned toolchain.

    /// How an author pins the toolkit, if they can.
    fn sdk(&self) -> Option<Sdk> {
        None
    }

    /// Adds the toolkit to `parts`, which so far are GCC, Python and the framework. An error says why there is none.
    fn pin(&self, _parts: &mut Parts) -> Result<(), String> {
        Ok(())
    }

    /// What would give `target` a toolchain, where the catalogue has no row for it.
    fn how_to_pin(&self, _catalogue: &Catalogue, _target: Target) -> Option<String> {
        None
    }

    /// The name of torch's build for this toolkit on PyTorch's own index, such as `cu134`.
    fn torch_build(&self, _compute: Compute) -> String {
        self.backend().to_string()
    }

    /// Whether its kernels need that very build. Otherwise the package index's torch has all that is compiled against.
    fn needs_own_torch(&self) -> bool {
        false
    }

    /// Pins a toolkit that no row has, out of its maker's wheels. `None` if the author has pinned it otherwise.
    fn lock_toolkit(&self, _request: &ToolkitRequest) -> Result<Option<LockedToolkit>> {
        Ok(None)
    }

    /// Sees to it that [`Self::find`] has a toolkit to find, where we can supply one.
    fn supply(&self, _environment: &mut Environment, _target: Target, _toolchains: &Toolchains) -> Result<()> {
        Ok(())
    }

    /// Checks an unpacked archive against its claim, if the claim is one of this backend's.
    fn settle(&self, _claim: Claim, _folder: &Path) -> Result<()> {
        Ok(())
    }

    // The installed toolchain.

    /// Finds the toolkit on this machine, and changes `environment` to the one that its programs need.
    fn find(&self, _environment: &mut Environment, _system: System, _torch: &Torch) -> Result<Option<FoundToolkit>> {
        Ok(None)
    }

    /// Puts the toolkit into `toolchain` where its vendor's installer leaves it, for a plan that looks at no machine.
    fn assume_on_windows(&self, _catalogue: &Catalogue, _toolchain: &mut Toolchain) {}

    // Command lines.

    /// The language of files with this extension, if the backend compiles them. `tables` are those that list the file.
    fn language(&self, extension: &str, tables: &[SourceTable]) -> Option<Language>;

    /// Why this toolchain does not build `section`, if so.
    fn omits(&self, _section: &Section, _context: &PlanContext) -> Option<String> {
        None
    }

    /// Completes `recipe`, which so far is the C++ one without the author's flags.
    fn adapt(&self, recipe: &mut Recipe, group: &Group, context: &PlanContext, remarks: &mut Remarks) -> Result<()>;

    /// The flags for line information, or for full debug information, if they are not those of GCC.
    fn debug_flags(&self, _recipe: &Recipe, _is_full: bool) -> Option<&'static [&'static str]> {
        None
    }

    /// Refuses what only the recipes of all units together show to be wrong.
    fn check(&self, _recipes: &[Recipe]) -> Result<()> {
        Ok(())
    }

    /// The catalogue's header libraries that have one of these `included` names, and that are not part of the toolkit.
    fn libraries_for(&self, _included: &BTreeSet<String>) -> Vec<&'static str> {
        Vec::new()
    }

    /// The libraries of torch to link, beyond the CPU's.
    fn torch_libraries(&self) -> &[&str] {
        &[]
    }

    /// The names after `-l` of other libraries that torch loads, and that are therefore not linked.
    fn loaded_by_torch(&self, _system: System) -> &[&str] {
        &[]
    }

    fn link_flags(&self, _context: &PlanContext) -> Vec<String> {
        Vec::new()
    }

    /// How the GPU code of the objects of `recipes` is linked, which all need that.
    fn device_link_recipe(&self, _recipes: &[&Recipe]) -> Result<Recipe> {
        Err(Error::new(format!("the {} backend has no device link", self.backend())))
    }

    /// The template in `lib/` of a torch kernel's `_ops.py`.
    fn ops_template(&self, _system: System) -> &'static str {
        "templates/ops.py.in"
    }

    // Actions.

    /// What rewrites the unit's sources before they are compiled, if anything.
    fn conversion(&self, _recipe: &Recipe, _source: &str) -> Option<&'static Conversion> {
        None
    }

    /// Whether [`Self::compile`] may need a shell for this recipe.
    fn may_need_shell(&self, _recipe: &Recipe) -> bool {
        false
    }

    /// Runs a unit's compile, or the actions that it expands into. The last of them leaves the object.
    fn compile(&self, compile: Compile, runner: &dyn Runner) -> Result<Outcome> {
        Outcome::of(compile.action, runner)
    }

    /// Runs a device link, or the actions that it expands into. The last of them leaves the object.
    fn link_device_code(&self, action: Action, runner: &dyn Runner) -> Result<Outcome> {
        Outcome::of(action, runner)
    }

    /// What to try when a compiler of this backend has printed `excerpt`.
    fn hint(&self, _recipe: &Recipe, _excerpt: &str) -> Option<String> {
        None
    }

    /// What to try when another backend's variant cannot find `header`, if that looks like one of this backend's.
    fn hint_for_header(&self, _header: &str) -> Option<&'static str> {
        None
    }

    // Architectures and the audit.

    /// The architectures that a word of `--archs` stands for, if it is meant for this backend.
    fn read_archs(&self, _word: &str) -> Option<Result<Vec<String>, String>> {
        None
    }

    /// The variable from which torch's own builds take their architectures.
    fn archs_variable(&self) -> Option<&'static str> {
        None
    }

    /// The GPU architectures that `recipe` builds for, as the metadata lists them.
    fn archs(&self, _recipe: &Recipe) -> Vec<String> {
        Vec::new()
    }

    /// The backend's GPU code in the section called `name`, which is the bytes `range` of a library.
    fn read_images(&self, _file: &File, _name: &str, _range: Range<u64>) -> Result<BTreeSet<String>, Damage> {
        Ok(BTreeSet::new())
    }

    /// A finding unless `images` are the code that `archs` promises.
    fn compare_images(&self, _images: &BTreeSet<String>, _archs: &[String]) -> Option<Error> {
        None
    }

    /// The backend whose torch has the same symbols, so that a link against its libraries succeeds by mistake.
    fn lookalike(&self) -> Option<Backend> {
        None
    }

    // Working on a kernel.

    /// Reads the GPU functions of a library. `None` if we cannot read this backend's code.
    fn inspect(&self, _request: &Inspection) -> Option<Result<GpuCode>> {
        None
    }

    /// The program that checks this toolkit's GPU code while it runs, if there is one.
    fn sanitizer(&self, _toolchains: &Toolchains, _compute: Compute) -> Option<Result<PathBuf>> {
        None
    }

    /// The source that `init` writes.
    fn template(&self) -> Template;

    /// Where a Python environment gets its torch.
    fn torch_source(&self, target: Target) -> TorchSource;

    /// The folder of the toolkit's programs, and its variables, for a shell. `cxx` is the C++ compiler.
    fn shell(&self, _mounts: &BTreeMap<String, PathBuf>, _system: System, _cxx: &Path) -> Option<ShellSettings> {
        None
    }

    /// A unit's options as clangd takes them. `place` says where a path of the build folder is.
    fn clangd_options(&self, _recipe: &Recipe, options: Vec<String>, _place: &dyn Fn(&str) -> String) -> Vec<String> {
        options
    }
}

/// One attempt to compile a unit.
pub struct Compile<'a> {
    /// The compiler's whole command, with every input.
    pub action: Action,
    pub recipe: &'a Recipe,
    pub source: &'a str,
    /// Whether other programs than the preprocessor may read the kernel's files, as the assembler does for `.incbin`.
    pub is_read_throughout: bool,
    pub reads_torch: bool,
    pub shell: Option<Input>,
}

/// A Python script of torch's making that rewrites sources. It takes `TORCH FROM TO LIST`: torch's folder, the folder
/// of the sources, a new folder for the result, and a file that names the compiled sources.
pub struct Conversion {
    pub name: &'static str,
    /// Its path in `lib/`.
    pub script: &'static str,
    /// What it needs beside the usual environment, with a pinned toolchain.
    pub variables: &'static [(&'static str, &'static str)],
    /// The error for a run that has failed and printed this.
    pub failure: fn(&str) -> Error,
}

/// A new kernel's source for one backend.
pub struct Template {
    /// What follows the kernel's name in the name of its folder.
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
    /// PyTorch's own index.
    PyTorch,
}

pub struct ShellSettings {
    pub programs: PathBuf,
    pub variables: Vec<(&'static str, PathBuf)>,
}

/// `None` for a backend that only noarch kernels can have.
pub fn of(backend: Backend) -> Option<&'static dyn Support> {
    ALL.into_iter().find(|support| support.backend() == backend)
}

/// Like [`of`], for a backend that has something to compile.
pub fn required(backend: Backend) -> Result<&'static dyn Support> {
    of(backend).ok_or_else(|| Error::new(format!("the {backend} backend is not supported")))
}

/// Checks an unpacked archive against its author's claim, since variants are named after that.
pub fn settle(claim: Claim, folder: &Path) -> Result<()> {
    if let Claim::Torch(claimed, _) = claim {
        sdk::agree("torch", claimed, &sdk::torch_fact(folder, "__version__")?.unwrap_or_default())?;
    }
    for support in ALL {
        support.settle(claim, folder)?;
    }
    Ok(())
}

/// The architectures of this machine's `gpus`, unless torch's variables name others.
pub fn archs_for_edit_loop(mut gpus: Archs) -> Result<Archs> {
    for name in ALL.into_iter().filter_map(|support| support.archs_variable()) {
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
    for word in list.split([',', ';', ' ']).filter(|word| !word.is_empty()) {
        let found = ALL.into_iter().find_map(|support| Some((support.backend(), support.read_archs(word)?)));
        let (backend, meant) = found.ok_or_else(|| format!("`{word}` is not a GPU architecture"))?;
        archs.entry(backend).or_default().extend(meant?);
    }
    if archs.is_empty() {
        return Err("name at least one, such as 9.0".to_owned());
    }
    Ok(archs)
}
