//! Makes a row for a torch or a toolkit that the catalogue lacks.

use super::{Support, Target, sdk, toolchain::words};
use crate::{
    kernel::Kernel,
    platform::{Backend, Capability, Compute, System, Version},
    support::{Error, Result},
    toolchain::{
        Check, Toolchains,
        catalogue::{Claim, Component, Locked, Origin, Row},
        index::{IndexedWheel, PackageIndex},
        wheels::{Placing, Supplier},
    },
};

pub const NIGHTLY: &str = "nightly";

/// What `lock --torch` is asked for.
pub struct TorchRequest<'a> {
    pub kernel: &'a Kernel,
    pub toolchains: &'a Toolchains<'a>,
    /// `2.17` for its newest patch release, a whole version, or [`NIGHTLY`].
    pub version: &'a str,
    /// In place of the makers' own.
    pub index: Option<&'a str>,
    pub system: System,
}

pub struct ToolkitRequest<'a> {
    pub toolchains: &'a Toolchains<'a>,
    pub compute: Compute,
    pub system: System,
    /// The one that the user names.
    pub index: Option<&'a str>,
    /// Whether `[sdk]` has this toolkit.
    pub is_pinned_by_author: bool,
}

pub struct LockedToolkit {
    /// The folder that command lines know it as.
    pub mount: &'static str,
    pub component: Component,
    pub archs: Vec<Capability>,
}

/// The command that pins `target`.
pub fn command_for(Target { torch, compute, .. }: Target) -> String {
    let toolkit = compute.toolkit.map(|version| format!(" --{} {version}", compute.backend));
    format!("`kernel-builder lock --torch {torch}{}`", toolkit.unwrap_or_default())
}

impl TorchRequest<'_> {
    /// Adds the rows for `compute` to `locked`, with all that they need. Returns torch's whole version.
    pub fn lock(&self, compute: Compute, locked: &mut Locked) -> Result<String> {
        let support = super::of(compute.backend).expect("only our backends have a flag");
        let (supplier, wheel) = self.find_torch(support, compute)?;
        let version = wheel.name().version;
        let release = Version::leading(version).ok_or_else(|| Error::new(format!("{} is no torch", wheel.file)))?;
        let mut rows = self.rows_without_toolkit(compute)?;
        let toolkit = self.toolkit(support, compute, locked)?;

        let own = if support.needs_own_torch() { compute } else { Compute::CPU };
        let torch = self.torch(&supplier, &wheel, Claim::Torch(release, own), locked)?;
        let folder = self.toolchains.get(&torch, Check::Intact)?;
        // Where a backend takes any torch, we have stand-ins for its libraries.
        for name in support.torch_libraries().iter().filter(|_| !support.sdk().is_some_and(|it| it.takes_any_torch)) {
            if !folder.join(format!("lib/lib{name}.so")).exists() {
                return Err(Error::new(format!("{} is not built for {}", wheel.file, compute.backend))
                    .hint("name an index that has such a build with --index"));
            }
        }

        for row in &mut rows {
            (row.torch, row.compute) = (release, compute);
            row.mounts.insert("torch".to_owned(), torch.name.clone());
            if let Some(LockedToolkit { mount, component, archs }) = &toolkit {
                row.mounts.insert((*mount).to_owned(), component.name.clone());
                row.archs.clone_from(archs);
            }
            locked.set_row(row.clone());
        }
        let components = toolkit.map(|toolkit| toolkit.component).into_iter().chain([torch]);
        locked.components.extend(components.filter(|it| it.is_locked).map(|it| (it.name.clone(), it.into())));
        Ok(version.to_owned())
    }

    /// The release that the request comes to.
    pub fn release(&self) -> Option<Version> {
        Version::leading(self.version).filter(|_| !self.is_nightly())
    }

    /// The CUDA that the torch in the kernel's row for the CPU was built for.
    pub fn own_cuda(&self, locked: &Locked) -> Result<Option<Compute>> {
        let row = locked.rows.iter().find(|row| (Some(row.torch), row.system) == (self.release(), self.system));
        let found = row.and_then(|row| locked.components.get_key_value(&row.mounts["torch"]));
        let Some((name, torch)) = found else { return Ok(None) };
        let cuda = sdk::torch_fact(&self.toolchains.get(&torch.named(name), Check::Present)?, "cuda")?;
        Ok(cuda
            .and_then(|text| Version::leading(&text))
            .map(|it| Compute { backend: Backend::Cuda, toolkit: Some(it) }))
    }

    fn is_nightly(&self) -> bool {
        self.version == NIGHTLY || self.version.contains(".dev")
    }

    fn find_torch(&self, support: &dyn Support, compute: Compute) -> Result<(Supplier<'_>, IndexedWheel)> {
        let index = match self.index {
            Some(url) => PackageIndex(Some(url.to_owned())),
            None if self.is_nightly() => {
                PackageIndex::of_pytorch(&format!("{NIGHTLY}/{}", support.torch_build(compute)))
            }
            None if support.needs_own_torch() => PackageIndex::of_pytorch(&support.torch_build(compute)),
            None => PackageIndex(None),
        };
        let requirement = match self.version {
            NIGHTLY => "torch>=2.dev0".to_owned(),
            release if release.split('.').count() == 2 => format!("torch=={release}.*"),
            whole => format!("torch=={whole}"),
        };
        let supplier = Supplier { toolchains: self.toolchains, index, system: self.system };
        let wheel = supplier.find_one(&requirement)?;
        Ok((supplier, wheel))
    }

    /// The newest release's rows for the CPU: the native one, and for the CPU also one that cross-compiles.
    fn rows_without_toolkit(&self, compute: Compute) -> Result<Vec<Row>> {
        let ours = self
            .toolchains
            .catalogue
            .rows
            .iter()
            .filter(|row| (row.compute, row.system) == (Compute::CPU, self.system));
        let newest = ours.clone().map(|row| row.torch).max();
        let rows = ours.filter(|row| Some(row.torch) == newest && (row.host.is_none() || compute == Compute::CPU));
        let rows: Vec<Row> = rows.cloned().collect();
        if rows.is_empty() {
            return Err(Error::new(format!("the catalogue has no compiler for {}", self.system))
                .hint("there the host engine builds for any torch that is installed"));
        }
        Ok(rows)
    }

    /// A component that the catalogue or the kernel has already, or else a new one.
    fn torch(&self, supplier: &Supplier, wheel: &IndexedWheel, claim: Claim, locked: &Locked) -> Result<Component> {
        let is_same = |known: &Component| {
            known
                .archives
                .iter()
                .any(|it| it.origin == Origin::Wheel(wheel.file.clone()) && Some(it.sha256) == wheel.sha256)
        };
        let name = format!("locked-torch-{}-{}", wheel.name().version.replace('+', "-"), self.system);
        let own =
            locked.components.get(&name).map(|known| known.named(&name)).filter(|known| known.claim == Some(claim));
        if let Some(known) = self.toolchains.catalogue.components.values().cloned().chain(own).find(is_same) {
            return Ok(known);
        }
        let libraries = super::ALL.into_iter().flat_map(Support::torch_libraries).chain(&["c10", "torch", "torch_cpu"]);
        let mut torch = Component {
            name,
            keep: words(sdk::KEPT_OF_TORCH),
            stubs: libraries.map(|name| format!("lib/lib{name}.so")).collect(),
            claim: Some(claim),
            is_locked: true,
            ..Component::default()
        };
        if !wheel.name().version.ends_with("+xpu") {
            torch.stubs.retain(|library| !library.contains("xpu"));
        }
        supplier.add(&mut torch, wheel, &[Placing { inside: "torch", ..Placing::default() }])?;
        Ok(torch)
    }

    /// That of any row with this toolkit, or else a new one.
    fn toolkit(&self, support: &dyn Support, compute: Compute, locked: &Locked) -> Result<Option<LockedToolkit>> {
        let Self { toolchains, system, index, .. } = *self;
        let catalogue = toolchains.catalogue.with_locked(locked)?;
        let known =
            catalogue.rows.iter().filter(|row| (row.compute, row.system) == (compute, system)).find_map(|row| {
                let mount = Row::TOOLKIT_MOUNTS.into_iter().find(|mount| row.mounts.contains_key(*mount))?;
                Some(LockedToolkit {
                    mount,
                    component: catalogue.components[&row.mounts[mount]].clone(),
                    archs: row.archs.clone(),
                })
            });
        if known.is_some() {
            return Ok(known);
        }
        let is_pinned_by_author = self.kernel.settings.sdks.contains_key(&compute);
        let toolkit =
            support.lock_toolkit(&ToolkitRequest { toolchains, compute, system, index, is_pinned_by_author })?;
        toolkit.map(|toolkit| toolchains.get(&toolkit.component, Check::Intact).map(|_| toolkit)).transpose()
    }
}

impl ToolkitRequest<'_> {
    /// `usual` is where its maker has it.
    pub fn supplier(&self, usual: PackageIndex) -> Supplier<'_> {
        let index = self.index.map_or(usual, |url| PackageIndex(Some(url.to_owned())));
        Supplier { toolchains: self.toolchains, index, system: self.system }
    }

    /// An empty component for it.
    pub fn component(&self) -> Component {
        Component { name: format!("locked-{}-{}", self.compute, self.system), is_locked: true, ..Component::default() }
    }

    pub fn version(&self) -> Version {
        self.compute.version()
    }
}
