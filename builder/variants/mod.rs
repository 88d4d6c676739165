//! The variants of a kernel: its pin's matrix, narrowed by its manifest and settings.

mod libraries;
mod pinned;
mod select;
mod toolchain;

use std::{path::Path, sync::Arc};

pub use libraries::dependency;
pub use pinned::{INTEL_RUNTIME, authors_component};
pub use select::{Selection, select};
pub use toolchain::{
    Compiler, Flavour, Installed, ONEAPI_LIBRARIES, Origin, Pinned, ROCM_LIBRARIES, Toolchain, Toolkit,
};

use crate::{
    catalogue::Catalogue,
    manifest::{Bounds, Framework, Language, Manifest, Settings},
    pin::Pin,
    support::{Error, Result, ui},
    target::{Backend, Compute, System, VariantName, Version},
};

const TVM_FFI: Version = Version::new(0, 1);
/// What kernels are compiled against. Later releases of [`TVM_FFI`] load them.
pub const TVM_FFI_RELEASE: &str = "0.1.9";

/// Everything that a kernel's folder says about how to build it.
#[derive(Debug)]
pub struct Kernel {
    pub manifest: Manifest,
    pub settings: Settings,
    pub pin: Pin,
}

#[derive(Clone, Debug)]
pub struct Variant {
    pub name: VariantName,
    /// The entry of the matrix that it is built with. A noarch variant has none.
    pub entry: Option<Entry>,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub torch: Version,
    pub compute: Compute,
    pub system: System,
}

#[derive(Clone, Debug)]
pub enum State {
    Compiled(Arc<Toolchain>),
    /// Compiled by the host engine, with what a machine has.
    Installed(Arc<Toolchain>),
    Noarch,
    /// The kernel has this variant, and we cannot build it.
    Skipped(String),
    /// The kernel's own limits exclude it.
    LeftOut(String),
}

impl Entry {
    /// The per-torch name, which upstream calls the arch name.
    pub fn name(self) -> VariantName {
        VariantName::Torch { torch: self.torch, compute: self.compute, system: self.system }
    }
}

impl Variant {
    pub fn reason(&self) -> Option<&str> {
        match &self.state {
            State::Skipped(reason) | State::LeftOut(reason) => Some(reason),
            State::Compiled(_) | State::Installed(_) | State::Noarch => None,
        }
    }

    /// The system whose machines build it, which a cross compiler makes another than its own.
    pub fn built_on(&self) -> Option<System> {
        match &self.state {
            State::Compiled(toolchain) => toolchain.pinned().map(|pinned| pinned.host),
            _ => self.name.system(),
        }
    }

    /// Highest for one that can be built, lowest for one that is left out.
    fn fitness(&self) -> (bool, bool) {
        (!self.is_left_out(), self.reason().is_none())
    }

    pub fn is_left_out(&self) -> bool {
        matches!(self.state, State::LeftOut(_))
    }
}

impl Kernel {
    /// Reads the kernel in `root`, and prints what is odd about it.
    pub fn open(root: &Path) -> Result<Self> {
        let manifest = Manifest::read(root)?;
        let settings = Settings::read(root)?;
        let pin = Pin::read(root, &settings)?;
        manifest.warnings.iter().chain(&pin.warning).for_each(ui::warning);
        pin.notice.iter().for_each(ui::notice);
        settings.check_against(&manifest)?;
        Ok(Self { manifest, settings, pin })
    }

    pub fn is_tvm_ffi(&self) -> bool {
        matches!(self.manifest.framework, Framework::TvmFfi { .. })
    }

    /// The matrix on `system`, for the kernel's backends, oldest torch first.
    pub fn entries(&self, system: System) -> Result<Vec<Entry>> {
        let catalogue = Catalogue::get();
        let snapshot = self.pin.snapshot;
        let mut releases: Vec<Version> = snapshot.torch.keys().copied().collect();
        if let Some((chosen, place)) = &self.settings.matrix.torch {
            if let Some(unknown) =
                chosen.iter().find(|&&torch| catalogue.computes(torch, System::X86_64Linux).is_empty())
            {
                let newest = catalogue.rows.iter().map(|row| row.torch).max().unwrap_or(*unknown);
                return Err(Error::new(format!("the catalogue has no torch {unknown}"))
                    .at(place.clone())
                    .hint(format!("its newest is {newest}; upgrade kernel-builder for later ones")));
            }
            releases.clone_from(chosen);
        }
        let mut entries = Vec::new();
        for torch in releases {
            let computes = if snapshot.torch.contains_key(&torch) {
                snapshot.computes(torch, system).to_vec()
            } else {
                catalogue.computes(torch, system)
            };
            entries.extend(computes.into_iter().map(|compute| Entry { torch, compute, system }));
        }
        for (&compute, sdk) in self.settings.sdks.iter().filter(|_| system == pinned::SDK_SYSTEM) {
            entries.extend(sdk.torch.keys().map(|&torch| Entry { torch, compute, system }));
        }
        entries.retain(|entry| self.manifest.backends.contains(&entry.compute.backend));
        entries.sort();
        entries.dedup();
        Ok(entries)
    }

    /// The variants on `system`, with those that are skipped or left out.
    pub fn variants(&self, system: System) -> Result<Vec<Variant>> {
        if self.manifest.binding().is_none() {
            return Ok(self.manifest.backends.iter().map(|&backend| self.noarch(backend)).collect());
        }
        let mut variants: Vec<Variant> = Vec::new();
        // Entries that share a name, as stable-ABI ones do, are built once, with the newest torch that fits.
        for variant in self.entries(system)?.into_iter().map(|entry| self.variant_of(entry)) {
            match variants.iter_mut().find(|earlier| earlier.name == variant.name) {
                Some(earlier) if earlier.fitness() <= variant.fitness() => *earlier = variant,
                Some(_) => {}
                None => variants.push(variant),
            }
        }
        Ok(variants)
    }

    /// One skipped variant for each of the kernel's backends that the matrix lacks on `system`.
    pub fn absent_backends(&self, system: System, present: &[Variant]) -> Vec<Variant> {
        let absent =
            self.manifest.backends.iter().filter(|&&backend| present.iter().all(|it| it.name.backend() != backend));
        absent
            .map(|&backend| {
                let mut reason = format!("snapshot {} has no {backend} toolchain for {system}", self.pin.snapshot.name);
                if matches!(backend, Backend::Rocm | Backend::Xpu) && system == pinned::SDK_SYSTEM {
                    reason += ": give `--engine host`, or pin an SDK and torch's wheel as [sdk] in kernel-builder.toml";
                }
                let state = self.why_not_for(backend, system).map_or(State::Skipped(reason), State::LeftOut);
                Variant { name: VariantName::Noarch(backend), entry: None, state }
            })
            .collect()
    }

    /// The variant that building with `entry` gives.
    pub fn variant_of(&self, entry: Entry) -> Variant {
        self.variant_with(entry, || match pinned::toolchain(self, entry) {
            Ok(toolchain) => State::Compiled(Arc::new(toolchain)),
            Err(_) if entry.system.is_windows() && !self.is_tvm_ffi() => {
                State::Installed(Arc::new(Toolchain::usual_on_windows(entry)))
            }
            Err(reason) => State::Skipped(reason),
        })
    }

    /// The variant of `entry`, in the state that `toolchain` gives unless the kernel itself stands in the way.
    pub fn variant_with(&self, entry: Entry, toolchain: impl FnOnce() -> State) -> Variant {
        let Entry { compute, system, .. } = entry;
        let name = match &self.manifest.framework {
            Framework::Torch { stable_abi, .. } => match stable_abi.get(&compute.backend) {
                Some(&abi) => VariantName::StableAbi { abi, compute, system },
                None => entry.name(),
            },
            Framework::TvmFfi { .. } => VariantName::TvmFfi { tvm_ffi: TVM_FFI, compute, system },
            Framework::TorchNoarch { .. } | Framework::MlxNoarch => return self.noarch(compute.backend),
        };
        let state = match self.why_left_out(name, entry) {
            Some(reason) => State::LeftOut(reason),
            None => self.why_unsupported(compute).map_or_else(toolchain, State::Skipped),
        };
        Variant { name, entry: Some(entry), state }
    }

    fn noarch(&self, backend: Backend) -> Variant {
        let (name, state) = match self.manifest.framework {
            Framework::MlxNoarch => {
                (VariantName::MlxNoarch, State::Skipped("MLX kernels are not supported".to_owned()))
            }
            _ => (VariantName::Noarch(backend), State::Noarch),
        };
        Variant { name, entry: None, state: self.why_excluded(name).map_or(state, State::LeftOut) }
    }

    fn why_excluded(&self, name: VariantName) -> Option<String> {
        let pattern = self.settings.matrix.exclude.iter().find(|pattern| name.matches(pattern))?;
        Some(format!("kernel-builder.toml excludes `{pattern}`"))
    }

    fn why_not_for(&self, backend: Backend, system: System) -> Option<String> {
        let systems = self.settings.matrix.systems.get(&backend)?;
        (!systems.contains(&system)).then(|| format!("{system} is not in `matrix.systems` of kernel-builder.toml"))
    }

    fn why_left_out(&self, name: VariantName, entry: Entry) -> Option<String> {
        let backend = entry.compute.backend;
        if !self.manifest.backends.contains(&backend) {
            return Some(format!("{backend} is not in `general.backends`"));
        }
        if let VariantName::StableAbi { abi, .. } = name
            && entry.torch < abi
        {
            return Some(format!("torch {} is older than the stable ABI {abi}", entry.torch));
        }
        let torch = match &self.manifest.framework {
            Framework::Torch { bounds, .. } => outside(*bounds, entry.torch, "torch", "torch"),
            _ => None,
        };
        let cuda = entry.compute.toolkit.filter(|_| backend == Backend::Cuda);
        (torch.or_else(|| outside(self.manifest.cuda, cuda?, "CUDA", "general.cuda")))
            .or_else(|| self.why_not_for(backend, entry.system))
            .or_else(|| self.why_excluded(name))
    }

    fn why_unsupported(&self, compute: Compute) -> Option<String> {
        let sections = || self.manifest.sections.iter().filter(|section| section.backend == compute.backend);
        if sections().any(|section| section.language == Language::Rust) {
            return Some("Rust sections are not supported".to_owned());
        }
        if self.is_tvm_ffi() && compute.backend == Backend::Rocm {
            return Some("tvm-ffi has no ROCm variants".to_owned());
        }
        let is_pinned =
            |name: &&String| dependency(name, compute).is_some() || self.settings.headers.contains_key(*name);
        let name = sections().flat_map(|section| &section.depends).find(|name| !is_pinned(name))?;
        Some(format!("the catalogue has no `{name}` for {compute}: pin it as [headers.{name}] in kernel-builder.toml"))
    }
}

fn outside(bounds: Bounds, version: Version, what: &str, table: &str) -> Option<String> {
    let below = bounds.min.filter(|&min| version < min).map(|min| format!("below `{table}.minver` ({min})"));
    let above = || bounds.max.filter(|&max| version > max).map(|max| format!("above `{table}.maxver` ({max})"));
    below.or_else(above).map(|limit| format!("{what} {version} is {limit}"))
}
