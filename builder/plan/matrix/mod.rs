//! The variants of a kernel: its pin's matrix, narrowed by its manifest and settings.

pub mod rows;
mod select;

use std::{cmp::Reverse, sync::Arc};

pub use select::{Candidate, Selection, Subject, is_glob, is_known, read_glob, select};

use crate::{
    backend::{self, Sdk, Target, Toolchain, pinned},
    kernel::{
        Kernel,
        manifest::{Framework, SectionLanguage},
        pin::Pins,
    },
    platform::{Backend, Capability, System, VariantName, Version},
    support::{Error, Result},
    toolchain::catalogue::RUST,
};

const TVM_FFI: Version = Version::new(0, 1);

#[derive(Clone, Debug)]
pub struct Variant {
    pub name: VariantName,
    /// The entry of the matrix that it is built with. A noarch variant has none.
    pub target: Option<Target>,
    pub state: State,
}

#[derive(Clone, Debug)]
pub enum State {
    Compiled(Arc<Toolchain>),
    Noarch,
    Excluded(Exclusion),
}

#[derive(Clone, Debug)]
pub enum Exclusion {
    /// The kernel has it, and we cannot build it.
    Skipped(String),
    /// The kernel's own limits exclude it.
    LeftOut(String),
}

impl Exclusion {
    pub fn reason(&self) -> &str {
        let (Self::Skipped(reason) | Self::LeftOut(reason)) = self;
        reason
    }

    pub fn is_left_out(&self) -> bool {
        matches!(self, Self::LeftOut(_))
    }
}

impl Variant {
    pub fn exclusion(&self) -> Option<&Exclusion> {
        match &self.state {
            State::Excluded(exclusion) => Some(exclusion),
            State::Compiled(_) | State::Noarch => None,
        }
    }

    pub fn is_left_out(&self) -> bool {
        self.exclusion().is_some_and(Exclusion::is_left_out)
    }

    pub fn toolchain(&self) -> Option<&Toolchain> {
        match &self.state {
            State::Compiled(toolchain) => Some(toolchain),
            State::Noarch | State::Excluded(_) => None,
        }
    }

    pub fn needs_host_engine(&self) -> bool {
        self.toolchain().is_some_and(|toolchain| !toolchain.is_pinned())
    }

    /// Highest for one that can be built, lowest for one that is left out.
    fn fitness(&self) -> u8 {
        match self.exclusion() {
            Some(Exclusion::LeftOut(_)) => 0,
            Some(Exclusion::Skipped(_)) => 1,
            None => 2,
        }
    }
}

/// The pin's matrix on `system`, for any backend, oldest torch first.
pub fn pinned_targets(kernel: &Kernel, system: System) -> Result<Vec<Target>> {
    let mut targets = targets_of(kernel.pins(), system)?;
    if kernel.pin.snapshot.older_majors && kernel.settings.matrix.torch.is_none() {
        targets.extend(older_majors(kernel, system, &targets));
        targets.sort();
        targets.dedup();
    }
    Ok(targets)
}

/// The part of [`pinned_targets`] that depends on no manifest.
pub fn targets_of(pins: Pins, system: System) -> Result<Vec<Target>> {
    let Pins { catalogue, snapshot, settings, .. } = pins;
    let mut releases: Vec<Version> = snapshot.torch.keys().copied().collect();
    if let Some((chosen, place)) = &settings.matrix.torch {
        if let Some(unknown) = chosen.iter().find(|&&torch| catalogue.computes(torch, System::X86_64Linux).is_empty()) {
            let newest = catalogue.rows.iter().map(|row| row.torch).max().unwrap_or(*unknown);
            return Err(Error::new(format!("the catalogue has no torch {unknown}"))
                .at(place.clone())
                .hint(format!("its newest is {newest}; `kernel-builder lock --torch {unknown}` pins any other")));
        }
        releases.clone_from(chosen);
    }
    let mut targets = Vec::new();
    for torch in releases {
        let computes = if snapshot.torch.contains_key(&torch) {
            snapshot.computes(torch, system).to_vec()
        } else {
            catalogue.computes(torch, system)
        };
        targets.extend(computes.into_iter().map(|compute| Target { torch, compute, system }));
    }
    let locked = catalogue.rows.iter().filter(|row| row.is_locked && row.system == system);
    targets.extend(locked.map(Target::of));
    if system == Sdk::SYSTEM {
        for (&compute, sdk) in &settings.sdks {
            targets.extend(sdk.torch.keys().map(|&torch| Target { torch, compute, system }));
        }
    }
    targets.sort();
    targets.dedup();
    Ok(targets)
}

/// One stable-ABI library serves old releases of torch too, whose toolkits may be of a major version that `targets`
/// lack. For each such version, the row with the oldest toolkit that the kernel allows, since that loads most widely.
fn older_majors(kernel: &Kernel, system: System, targets: &[Target]) -> Vec<Target> {
    let major = |target: &Target| (target.compute.backend, target.compute.toolkit.map(|toolkit| toolkit.major));
    let is_built = |target: &Target| why_left_out(kernel, *target).is_none();
    let rows = kernel.catalogue.rows.iter().filter(|row| row.system == system && !row.archs.is_empty());
    let mut added: Vec<Target> = rows.map(Target::of).collect();
    added.retain(|target| {
        let is_served = targets.iter().any(|own| major(own) == major(target) && is_built(own));
        matches!(name_of(kernel, *target), VariantName::StableAbi { .. }) && is_built(target) && !is_served
    });
    added.sort_by_key(|target| (target.compute, Reverse(target.torch)));
    added.dedup_by_key(|target| major(target));
    added
}

/// The CUDA architectures that some pinned variant of the kernel can be built for.
pub fn archs(kernel: &Kernel) -> Vec<Capability> {
    let mut archs = Vec::new();
    for system in [System::X86_64Linux, System::Aarch64Linux] {
        for target in pinned_targets(kernel, system).unwrap_or_default() {
            if let Some(row) = kernel.catalogue.row(target.torch, target.compute, system)
                && !row.archs.is_empty()
                && why_left_out(kernel, target).is_none()
            {
                archs.extend(&row.archs);
            }
        }
    }
    archs
}

/// The pin's matrix on `system`, for the kernel's backends, oldest torch first.
pub fn targets(kernel: &Kernel, system: System) -> Result<Vec<Target>> {
    let mut targets = pinned_targets(kernel, system)?;
    targets.retain(|target| kernel.manifest.backends.contains(&target.compute.backend));
    Ok(targets)
}

pub fn variants(kernel: &Kernel, system: System) -> Result<Vec<Variant>> {
    if kernel.manifest.binding().is_none() {
        return Ok(kernel.manifest.backends.iter().map(|&backend| noarch(kernel, backend)).collect());
    }
    let mut variants: Vec<Variant> = Vec::new();
    // Targets that share a name, as stable-ABI ones do, are built once, with the newest torch that fits.
    for target in targets(kernel, system)? {
        let variant = variant_of(kernel, target);
        match variants.iter_mut().find(|earlier| earlier.name == variant.name) {
            Some(earlier) if earlier.fitness() <= variant.fitness() => *earlier = variant,
            Some(_) => {}
            None => variants.push(variant),
        }
    }
    Ok(variants)
}

pub fn variant_of(kernel: &Kernel, target: Target) -> Variant {
    if kernel.manifest.binding().is_none() {
        return noarch(kernel, target.compute.backend);
    }
    let state = match (exclusion(kernel, target), pinned::toolchain(kernel, target)) {
        (Some(exclusion), _) => State::Excluded(exclusion),
        (None, Ok(toolchain)) => State::Compiled(Arc::new(toolchain)),
        (None, Err(_)) if target.system.is_windows() && !kernel.is_tvm_ffi() => {
            State::Compiled(Arc::new(Toolchain::usual_on_windows(kernel.catalogue, target)))
        }
        (None, Err(reason)) => State::Excluded(Exclusion::Skipped(reason)),
    };
    Variant { name: name_of(kernel, target), target: Some(target), state }
}

pub fn name_of(kernel: &Kernel, target: Target) -> VariantName {
    let Target { compute, system, .. } = target;
    match &kernel.manifest.framework {
        Framework::Torch { stable_abi, .. } => match stable_abi.get(&compute.backend) {
            Some(&abi) => VariantName::StableAbi { abi, compute, system },
            None => target.name(),
        },
        Framework::TvmFfi { .. } => VariantName::TvmFfi { tvm_ffi: TVM_FFI, compute, system },
        Framework::TorchNoarch { .. } | Framework::MlxNoarch => noarch(kernel, compute.backend).name,
    }
}

/// What in the kernel itself keeps `target` from being built, with any toolchain.
pub fn exclusion(kernel: &Kernel, target: Target) -> Option<Exclusion> {
    if kernel.manifest.binding().is_none() {
        return noarch(kernel, target.compute.backend).exclusion().cloned();
    }
    let left_out = why_left_out(kernel, target).map(Exclusion::LeftOut);
    left_out.or_else(|| why_unsupported(kernel, target).map(Exclusion::Skipped))
}

fn why_absent(kernel: &Kernel, backend: Backend, system: System) -> Exclusion {
    if let Some(reason) = why_not_for(kernel, backend, system) {
        return Exclusion::LeftOut(reason);
    }
    let mut reason = format!("snapshot {} has no {backend} toolchain for {system}", kernel.pin.snapshot.name);
    if backend::of(backend).is_some_and(|definition| definition.sdk.is_some()) && system == Sdk::SYSTEM {
        reason += ": give `--engine host`, or pin one with `kernel-builder lock --torch`";
    }
    Exclusion::Skipped(reason)
}

fn noarch(kernel: &Kernel, backend: Backend) -> Variant {
    let (name, mut state) = match kernel.manifest.framework {
        Framework::MlxNoarch => {
            (VariantName::MlxNoarch, State::Excluded(Exclusion::Skipped("MLX kernels are not supported".to_owned())))
        }
        _ => (VariantName::Noarch(backend), State::Noarch),
    };
    if let Some(reason) = why_excluded(kernel, name) {
        state = State::Excluded(Exclusion::LeftOut(reason));
    }
    Variant { name, target: None, state }
}

fn why_excluded(kernel: &Kernel, name: VariantName) -> Option<String> {
    let pattern = kernel.settings.matrix.exclude.iter().find(|pattern| name.matches(pattern))?;
    Some(format!("kernel-builder.toml excludes `{pattern}`"))
}

fn why_not_for(kernel: &Kernel, backend: Backend, system: System) -> Option<String> {
    let systems = kernel.settings.matrix.systems.get(&backend)?;
    (!systems.contains(&system)).then(|| format!("{system} is not in `matrix.systems` of kernel-builder.toml"))
}

fn why_left_out(kernel: &Kernel, target: Target) -> Option<String> {
    let name = name_of(kernel, target);
    let backend = target.compute.backend;
    if let Some(reason) = kernel.manifest.why_without(backend) {
        return Some(reason);
    }
    if let VariantName::StableAbi { abi, .. } = name
        && target.torch < abi
    {
        return Some(format!("torch {} is older than the stable ABI {abi}", target.torch));
    }
    if let Framework::Torch { bounds, .. } = &kernel.manifest.framework
        && let Some(reason) = bounds.why_outside(target.torch, "torch", "torch")
    {
        return Some(reason);
    }
    (backend::of(backend).and_then(|definition| definition.toolkit.why_left_out(kernel, target.compute)))
        .or_else(|| why_not_for(kernel, backend, target.system))
        .or_else(|| why_excluded(kernel, name))
}

fn why_unsupported(kernel: &Kernel, Target { compute, system, .. }: Target) -> Option<String> {
    for section in kernel.manifest.sections.iter().filter(|section| section.backend == compute.backend) {
        if section.language == SectionLanguage::Rust && compute.backend != Backend::Cpu {
            return Some("Rust for GPUs needs a nightly compiler, which the catalogue does not have".to_owned());
        }
        if section.language == SectionLanguage::Rust && kernel.catalogue.component(RUST, system).is_none() {
            return Some(format!("the catalogue has no Rust for {system}"));
        }
        for name in &section.depends {
            if kernel.catalogue.library(name, compute).is_none() && !kernel.settings.headers.contains_key(name) {
                return Some(format!(
                    "the catalogue has no `{name}` for {compute}: pin it as [headers.{name}] in kernel-builder.toml"
                ));
            }
        }
    }
    None
}
