//! The torch that a project's build imports.
//!
//! It is the real one for the CPU, from two parts of the wheel that the toolchain's headers come from: what all Pythons
//! share, and what is compiled for one. The GPU's libraries are stubs. The package index has one build of each release,
//! so `cell` has it describe itself as the cell's build.

pub mod cell;
pub mod package;
pub mod stubs;

use std::path::Path;

pub use self::package::Package;
use self::package::Parts;
use super::{BuildPython, asset, tree};
use crate::{
    backend::Pinned,
    project::{
        Cell,
        layout::{self, Mount},
    },
    support::{Error, Result, digest::Sha256, files},
    toolchain::{Check, Toolchains, catalogue::Component},
};

/// The component with the XPU's header and libraries, where the toolchain's torch is not built for it.
const TORCH_XPU: &str = "torch-xpu";

pub struct Torch<'a> {
    cell: &'a Cell,
    toolchain: &'a Pinned,
    parts: Parts,
}

impl<'a> Torch<'a> {
    pub fn of(cell: &'a Cell) -> Result<Self> {
        let toolchain = cell.toolchain.pinned().ok_or_else(|| Error::new(format!("{cell} has no pinned torch")))?;
        Ok(Self { cell, toolchain, parts: Parts::of(&toolchain.components["torch"], cell)? })
    }

    /// The toolchain's components that have torch's headers, and the stubs that kernels are linked with.
    fn of_toolchain(&self) -> impl Iterator<Item = &'a Component> {
        ["torch", TORCH_XPU].into_iter().filter_map(|mount| self.toolchain.components.get(mount))
    }

    pub fn id(&self) -> Sha256 {
        let of_toolchain: Vec<Sha256> = self.of_toolchain().map(Component::id).collect();
        Sha256::of_value(&(self.parts.id(), of_toolchain, self.cell.target().compute, asset(cell::MODULE)))
    }

    /// All that is downloaded for it.
    pub fn components(&self) -> Vec<&Component> {
        let mut components = self.parts.components();
        components.extend(self.of_toolchain());
        components.push(&self.toolchain.components["cc"]);
        components
    }

    pub fn unpack(&self, toolchains: &Toolchains) -> Result<Package> {
        self.parts.unpack(toolchains)
    }

    pub fn install(&self, toolchains: &Toolchains, package: &Package, site_packages: &Path) -> Result<()> {
        tree::link_some(&package.shared, site_packages, |name| !name.contains(".dist-info/"))?;
        tree::link_all(&package.for_python, site_packages)?;
        // The headers are mounted here.
        files::create_dir(&site_packages.join("torch/include"))?;

        let mut link_stubs = Vec::new();
        for component in self.of_toolchain() {
            link_stubs.extend(files::entries(&toolchains.get(component, Check::Intact)?.join("lib"))?);
        }
        stubs::add(toolchains, self.toolchain, site_packages, &link_stubs)?;
        cell::adapt(&self.cell.toolchain, package, site_packages)
    }

    pub fn add_headers(&self, toolchains: &Toolchains, python: &mut BuildPython) -> Result<()> {
        let headers = |component| toolchains.get(component, Check::Intact).map(|folder| folder.join("include"));
        let seen = format!("{}/torch/include", layout::site_packages(self.cell.python));
        python.mounts.push(Mount::ReadOnly { real: headers(&self.toolchain.components["torch"])?, seen });
        if let Some(component) = self.toolchain.components.get(TORCH_XPU) {
            let seen = format!("{}/{TORCH_XPU}/include", layout::ROOT);
            python.variables.insert("CPATH".to_owned(), seen.clone());
            python.mounts.push(Mount::ReadOnly { real: headers(component)?, seen });
        }
        Ok(())
    }
}
