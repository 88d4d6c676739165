//! The one variant that a shell, a test or the edit loop works with.

use std::cmp::Reverse;

use super::{
    gpu::{self, Gpu},
    python,
};
use crate::{
    catalogue::Catalogue,
    support::{Error, Result, ui},
    target::{Backend, Capability, Compute, Features, System},
    variants::{self, Entry, Kernel, Selection, State, Variant},
};

/// In place of a variant's name: the one that suits this machine.
pub const AUTO: &str = "auto";

#[derive(Clone, Debug)]
pub struct Choice {
    pub variant: Variant,
    /// The torch that runs it. A noarch variant has one too.
    pub entry: Entry,
    /// The architectures of this machine's GPUs, if the variant was chosen for them.
    pub archs: Option<Vec<Capability>>,
}

impl Choice {
    /// The variant called `wanted`, by its own name or its per-torch name.
    pub fn named(kernel: &Kernel, wanted: &str) -> Result<Self> {
        let selection = Selection { system: System::host(), variants: vec![wanted.to_owned()], backends: Vec::new() };
        let mut found = variants::select(kernel, &selection)?;
        found.retain(|variant| !variant.is_left_out());
        let [variant] = <[Variant; 1]>::try_from(found).map_err(|found| {
            let names: String = found.iter().map(|variant| format!("\n{}", variant.name)).collect();
            Error::new(format!("`{wanted}` matches several variants")).hint(format!("name one of them:{names}"))
        })?;
        let per_torch = || match wanted.parse() {
            Ok(crate::target::VariantName::Torch { torch, compute, system }) => Some(Entry { torch, compute, system }),
            _ => None,
        };
        let entry = match variant.entry.or_else(per_torch) {
            Some(entry) => Some(entry),
            None => ranked(kernel)?.into_iter().find(|it| it.variant.name == variant.name).map(|it| it.entry),
        };
        let entry = entry.ok_or_else(|| {
            Error::new(format!("the kernel's pin has no torch for {} on {}", variant.name, System::host()))
        })?;
        Ok(Self { variant, entry, archs: None })
    }

    /// A variant that runs on this machine's GPU, else the CPU's.
    pub fn suited(kernel: &Kernel) -> Result<Self> {
        let gpus = gpus();
        let all = ranked(kernel)?;
        if let Some(choice) = all.iter().find(|choice| choice.runs_on(&gpus)) {
            return Ok(choice.clone().for_gpus(&gpus));
        }
        let why = match gpus.first() {
            Some(gpu) => {
                format!("no CUDA variant runs on the {} ({}, driver {})", gpu.name, gpu.capability, gpu.driver)
            }
            None => "there is no NVIDIA GPU here".to_owned(),
        };
        let Some(cpu) = all.iter().find(|choice| choice.entry.compute.backend == Backend::Cpu) else {
            let hint = match all.first() {
                Some(other) => format!("to go on all the same, name one: --variant {}", other.variant.name),
                None => "`kernel-builder list-variants` says why the kernel has none".to_owned(),
            };
            return Err(Error::new(format!("no variant suits this machine: {why}, and none is for the CPU")).hint(hint));
        };
        if kernel.manifest.backends.contains(&Backend::Cuda) {
            ui::notice(format_args!("{why}: taking the CPU variant"));
        }
        Ok(cpu.clone())
    }

    /// The suited variant, else any: compiling needs no GPU.
    pub fn for_editing(kernel: &Kernel) -> Result<Self> {
        Self::suited(kernel).or_else(|error| ranked(kernel)?.into_iter().next().ok_or(error))
    }

    /// Selects this variant, with this torch.
    pub fn selection(&self) -> Selection {
        let name = self.variant.entry.map_or(self.variant.name, Entry::name);
        Selection { system: self.entry.system, variants: vec![name.to_string()], backends: Vec::new() }
    }

    fn for_gpus(mut self, gpus: &[Gpu]) -> Self {
        let mut archs: Vec<Capability> = gpus.iter().filter_map(|gpu| self.arch_for(gpu)).collect();
        archs.sort();
        archs.dedup();
        self.archs = Some(archs).filter(|archs| !archs.is_empty());
        self
    }

    fn runs_on(&self, gpus: &[Gpu]) -> bool {
        let Compute { backend: Backend::Cuda, toolkit: Some(toolkit) } = self.entry.compute else { return false };
        let runs = |gpu: &Gpu| gpu.cuda_major() >= Some(toolkit.major) && self.arch_for(gpu).is_some();
        !gpus.is_empty() && gpus.iter().all(runs)
    }

    /// The newest architecture of this toolkit whose code the GPU runs.
    fn arch_for(&self, gpu: &Gpu) -> Option<Capability> {
        let Entry { torch, compute, system } = self.entry;
        let Some(row) = Catalogue::get().row(torch, compute, system) else { return Some(gpu.capability) };
        let own = gpu.capability.version;
        let runs = |arch: &&Capability| {
            arch.features == Features::Baseline && arch.version.major == own.major && arch.version <= own
        };
        row.archs.iter().filter(runs).max().copied()
    }
}

fn gpus() -> Vec<Gpu> {
    gpu::visible().inspect_err(ui::warning).unwrap_or_default()
}

/// What can be built here, best first: CUDA before the CPU, and first what is quickest to get a torch for.
fn ranked(kernel: &Kernel) -> Result<Vec<Choice>> {
    let choice = |entry| Choice { variant: kernel.variant_of(entry), entry, archs: None };
    let mut all: Vec<Choice> = kernel.entries(System::host())?.into_iter().map(choice).collect();
    all.retain(|choice| matches!(choice.variant.state, State::Compiled(_) | State::Noarch));
    all.sort_by_key(|Choice { entry, .. }| {
        let backend = [Backend::Cpu, Backend::Cuda].iter().position(|backend| *backend == entry.compute.backend);
        Reverse((backend, python::is_at_hand(*entry), entry.torch, entry.compute))
    });
    Ok(all)
}
