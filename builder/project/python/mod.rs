//! What a project's build finds in its sandbox, apart from the compilers and the GPU's toolkit.
//!
//! Each cell has a prefix in the cache's `environments/`, with Python, torch, the build requirements and their bytecode.
//! Its files are hard links, so a further one costs little. Making it runs pinned programs alone, and nothing of the
//! requirements. The build sees all of it read-only.

mod interpreter;
mod requirements;
mod shell;
pub mod torch;
mod tree;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use self::{interpreter::Interpreter, requirements::Requirements, torch::Torch};
use super::{
    Cell,
    layout::{self, Mount},
};
use crate::{
    backend::{self, Target},
    cache::once,
    platform::{PythonVersion, System},
    support::{Error, Result, assets, digest::Sha256, parallel},
    toolchain::{
        Check, Toolchains,
        catalogue::{Catalogue, Component, projects},
        wheels::torch_fact,
    },
};

/// Raise it when this module makes other files of the same pins.
const LAYOUT: u32 = 1;

pub struct Needs<'a> {
    pub cell: &'a Cell,
    /// As PEP 508 text. One on torch is met by the cell's torch.
    pub requirements: &'a [String],
    /// `name==version` constraints from the settings.
    pub locked: &'a [String],
}

pub struct BuildPython {
    pub mounts: Vec<Mount>,
    pub variables: BTreeMap<String, String>,
    pub path: Vec<String>,
    /// It has `Python.h` in [`layout::python_headers`].
    pub headers: Component,
    /// As `torch.__version__` has it.
    pub torch_version: String,
}

/// What a cell's prefix is made of.
struct Prefix<'a> {
    interpreter: Interpreter,
    torch: Torch<'a>,
    requirements: Requirements,
}

impl BuildPython {
    /// Names all that [`Self::get`] would give. It reads neither the network nor the disk.
    pub fn id(toolchains: &Toolchains, needs: &Needs) -> Result<Sha256> {
        Ok(Sha256::of_value(&(Prefix::of(needs)?.id(), shell::id(toolchains)?)))
    }

    pub fn get(toolchains: &Toolchains, needs: &Needs) -> Result<Self> {
        let cell = needs.cell;
        let prefix = Prefix::of(needs)?;
        let name = format!("project-{}-python{}-{}", cell.target().name(), cell.python, prefix.id().short(12));
        let folder = once::folder(toolchains.cache, &name, |folder| prefix.make(toolchains, folder))?;
        let torch = folder.join(prefix.interpreter.site_packages()).join("torch");
        let torch_version = torch_fact(&torch, "__version__")?.unwrap_or_default();
        prefix.requirements.warn_of_other_torch(&torch_version);

        let mut python = Self {
            mounts: vec![Mount::ReadOnly { real: folder, seen: layout::PYTHON.to_owned() }],
            variables: BTreeMap::new(),
            path: vec![format!("{}/bin", layout::PYTHON)],
            headers: prefix.interpreter.component.clone(),
            torch_version,
        };
        prefix.torch.add_headers(toolchains, &mut python)?;
        shell::add(toolchains, &mut python)?;
        Ok(python)
    }
}

impl<'a> Prefix<'a> {
    fn of(needs: &Needs<'a>) -> Result<Self> {
        let cell = needs.cell;
        let system = cell.target().system;
        if system != System::host() {
            return Err(Error::new(format!("{cell} cannot be built on {}", System::host()))
                .note("a project's build runs the Python and the torch that it builds for")
                .hint(format!("build it on a machine that is {system}")));
        }
        Ok(Self {
            torch: Torch::of(cell)?,
            interpreter: Interpreter::of(cell.python)?,
            requirements: Requirements::parse(needs.requirements, needs.locked)?,
        })
    }

    fn id(&self) -> Sha256 {
        Sha256::of_value(&(LAYOUT, self.interpreter.id(), self.torch.id(), self.requirements.id()))
    }

    fn make(&self, toolchains: &Toolchains, folder: &Path) -> Result<()> {
        let mut downloads = self.torch.components();
        downloads.push(&self.interpreter.component);
        toolchains.prefetch(downloads, Check::Intact);

        let package = self.torch.unpack(toolchains)?;
        let requirements = self.requirements.with(package.dependencies()?);
        // A requirement comes first, so that it cannot replace a file of Python or torch.
        tree::link_all(&requirements.install(toolchains, &self.interpreter)?, folder)?;
        self.interpreter.copy_to(toolchains, folder)?;
        let site_packages = folder.join(self.interpreter.site_packages());
        self.torch.install(toolchains, &package, &site_packages)?;
        self.interpreter.compile_imports(toolchains, folder)
    }
}

/// The Pythons that the catalogue has and that this torch has wheels for, oldest first.
///
/// For a torch that only `[lock]` has, these are all that it may have wheels for.
pub fn versions(catalogue: &Catalogue, target: Target) -> Vec<PythonVersion> {
    let row = catalogue.row(target.torch, target.compute, target.system);
    let packages = &projects::TORCH_PACKAGES.torch;
    let package = row.and_then(|row| packages.get(&row.mounts["torch"]));
    // Another build or patch of a release has the same Pythons.
    let of_release = packages.iter().find(|(name, _)| {
        name.starts_with(&format!("torch-{}.", target.torch)) && name.ends_with(&target.system.to_string())
    });
    let mut versions = projects::pythons(target.system);
    match package.or(of_release.map(|(_, package)| package)) {
        Some(package) => versions.retain(|version| package.pythons.contains_key(version)),
        None => versions.retain(|version| is_in_newest_torch(catalogue, target.system, *version)),
    }
    versions
}

/// Whether a Python is not older than all that the catalogue's newest torch has wheels for.
fn is_in_newest_torch(catalogue: &Catalogue, system: System, python: PythonVersion) -> bool {
    let rows = catalogue.rows.iter().filter(|row| row.system == system && !row.is_locked);
    let newest = rows.max_by_key(|row| row.torch);
    let package = newest.and_then(|row| projects::TORCH_PACKAGES.torch.get(&row.mounts["torch"]));
    package.is_some_and(|it| it.pythons.contains_key(&python) || it.pythons.keys().all(|known| *known < python))
}

/// `name==version` for each package that the cells' builds get, with a marker where Pythons differ.
pub fn resolve(toolchains: &Toolchains, cells: &[Cell], requirements: &[String]) -> Result<Vec<String>> {
    let requirements = Requirements::parse(requirements, &[])?;
    let pythons: BTreeSet<PythonVersion> = cells.iter().map(|cell| cell.python).collect();
    let pythons: Vec<PythonVersion> = pythons.into_iter().collect();
    let resolved = parallel::map(&pythons, parallel::cores(), |&python| {
        Ok((python, requirements.resolve(toolchains, &Interpreter::of(python)?)?))
    });
    Ok(requirements::merge(&resolved.into_iter().collect::<Result<_>>()?))
}

/// The component that has this Python's headers, in [`layout::python_headers`].
pub fn headers(python: PythonVersion) -> Result<Component> {
    projects::python(python, System::host())
}

/// The one Python with whose headers a binding's GPU code is compiled for all, if the cell's backend can do that.
pub fn for_gpu_code(cell: &Cell) -> Option<(PythonVersion, Component)> {
    backend::of(cell.target().compute.backend)?.steps?;
    let version = "3.12".parse().expect("it is a version");
    Some((version, headers(version).ok()?))
}

/// The sandbox's git, which also runs outside it.
pub fn git(toolchains: &Toolchains) -> Result<PathBuf> {
    Ok(toolchains.get(&projects::shell(System::host())?, Check::Intact)?.join("bin/git"))
}

/// The text of `lib/<name>`, with the same line endings in any checkout.
fn asset(name: &'static str) -> String {
    assets::text(name).replace("\r\n", "\n")
}
