//! What is asked of a backend, by who asks it. The defaults suit one that has only a C++ compiler.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    ops::Range,
    path::{Path, PathBuf},
};

use super::{
    Group, PlanContext, Recipe, Remarks, ShellSettings, Target, Toolchain, TorchSource,
    images::Damage,
    inspection::{GpuCode, Inspection},
    installed::FoundToolkit,
    locking::{LockedToolkit, ToolkitRequest},
    pinned::Parts,
};
use crate::{
    kernel::{Kernel, manifest::Section},
    platform::{Compute, System},
    support::{Error, Result},
    toolchain::{
        Toolchains,
        catalogue::{Catalogue, Claim, Snapshot},
        installed::{environment::Environment, python::Torch},
    },
};

/// Where a backend gets its toolkit and its torch: pinned, locked or installed.
pub trait ToolkitSource: Sync {
    fn why_left_out(&self, _kernel: &Kernel, _compute: Compute) -> Option<String> {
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
    fn torch_build(&self, compute: Compute) -> String {
        compute.backend.to_string()
    }

    /// Pins a toolkit that no row has, out of its maker's wheels. `None` if the author has pinned it otherwise.
    fn lock_toolkit(&self, _request: &ToolkitRequest) -> Result<Option<LockedToolkit>> {
        Ok(None)
    }

    /// Points `environment` at a pinned toolkit, if [`Self::find`] would find none and the catalogue has one.
    fn supply(&self, _environment: &mut Environment, _target: Target, _toolchains: &Toolchains) -> Result<()> {
        Ok(())
    }

    fn settle(&self, _claim: Claim, _folder: &Path) -> Result<()> {
        Ok(())
    }

    /// Finds the toolkit on this machine, and changes `environment` to the one that its programs need.
    fn find(&self, _environment: &mut Environment, _system: System, _torch: &Torch) -> Result<Option<FoundToolkit>> {
        Ok(None)
    }

    /// Puts the toolkit into `toolchain` where its vendor's installer leaves it, for a plan that looks at no machine.
    fn assume_on_windows(&self, _catalogue: &Catalogue, _toolchain: &mut Toolchain) {}

    fn torch_source(&self, _target: Target) -> TorchSource {
        TorchSource::PyTorch
    }
}

/// A backend's command lines, and what to say when they fail.
pub trait Recipes: Sync {
    fn omits(&self, _section: &Section, _context: &PlanContext) -> Option<String> {
        None
    }

    /// Completes `recipe`, which so far is the C++ one without the author's flags.
    fn adapt(&self, recipe: &mut Recipe, group: &Group, context: &PlanContext, remarks: &mut Remarks) -> Result<()>;

    /// Refuses flags that only the recipes of all `groups` together show to be wrong.
    fn check(&self, _groups: &[Group], _recipes: &[Recipe]) -> Result<()> {
        Ok(())
    }

    fn link_flags(&self, _context: &PlanContext) -> Vec<String> {
        Vec::new()
    }

    /// Whether the code for `built`, which is one of a recipe's `listed_archs`, runs on that GPU.
    fn runs_on(&self, _built: &str, _gpu: &str) -> bool {
        true
    }

    /// The architectures that are built where nobody names any.
    fn default_archs(&self, _snapshot: &Snapshot, _compute: Compute) -> Vec<String> {
        Vec::new()
    }

    /// The architectures that an entry of `--archs` stands for, if it is meant for this backend.
    fn read_archs(&self, _entry: &str) -> Option<Result<Vec<String>, String>> {
        None
    }

    fn hint(&self, _recipe: &Recipe, _excerpt: &str) -> Option<String> {
        None
    }
}

/// Finds the GPU code in a library, for the audit.
pub trait ImageReader: Sync {
    fn read_images(&self, _file: &File, _name: &str, _range: Range<u64>) -> Result<BTreeSet<String>, Damage> {
        Ok(BTreeSet::new())
    }

    fn compare_images(&self, _images: &BTreeSet<String>, _archs: &[String]) -> Option<Error> {
        None
    }
}

/// What an author works on a kernel with.
pub trait AuthorTools: Sync {
    /// Reads the GPU functions of a library. `None` if we cannot read this backend's code.
    fn inspect(&self, _request: &Inspection) -> Option<Result<GpuCode>> {
        None
    }

    /// The program that checks this toolkit's GPU code while it runs, if there is one.
    fn sanitizer(&self, _toolchains: &Toolchains, _compute: Compute) -> Option<Result<PathBuf>> {
        None
    }

    /// The folder of the toolkit's programs, and its variables, for a shell. `cxx` is the C++ compiler.
    fn shell(&self, _mounts: &BTreeMap<String, PathBuf>, _system: System, _cxx: &Path) -> Option<ShellSettings> {
        None
    }

    /// A unit's options as clangd takes them. `place` says where a path of the build folder is.
    fn clangd_options(&self, _recipe: &Recipe, options: Vec<String>, _place: &dyn Fn(&str) -> String) -> Vec<String> {
        options
    }
}

/// The tools of a toolkit that needs only its `bin` folder on the path, and a variable that names its folder.
pub struct ToolkitHome {
    pub mount: &'static str,
    pub variable: &'static str,
}

impl AuthorTools for ToolkitHome {
    fn shell(&self, mounts: &BTreeMap<String, PathBuf>, _: System, _: &Path) -> Option<ShellSettings> {
        let home = mounts.get(self.mount)?;
        Some(ShellSettings { programs: home.join("bin"), variables: vec![(self.variable, home.clone())] })
    }
}
