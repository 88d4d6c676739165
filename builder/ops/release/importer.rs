//! Loads the variants of a release, each in a Python whose torch would take it, and none twice.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use super::{
    loader::{Loader, Source},
    pythons::{Found, Pythons},
};
use crate::{
    built::variant::BuiltVariant,
    cache::Cache,
    kernel::manifest::python_distribution,
    ops::{
        Context,
        load::{
            self, Answer,
            interface::Interface,
            record::{Identity, Records},
        },
    },
    platform::{Backend, VariantName, Version, loader::Offer},
    support::{Error, Result, parallel, ui},
    toolchain::Network,
};

/// Each holds a torch in memory.
const MOST_PYTHONS_AT_ONCE: usize = 4;

pub struct Importer<'a> {
    pub cache: &'a Cache,
    pub loader: Loader<'a>,
    records: Records,
    pub pythons: Pythons<'a>,
}

/// A variant, and what has come of loading it so far.
pub struct Imported<'v> {
    pub variant: &'v BuiltVariant,
    source: Source,
    pub identity: Identity,
    /// `None` if the loader cannot read its name.
    offer: Option<Offer>,
    /// By the release of torch under which it loaded.
    interfaces: BTreeMap<Version, Interface>,
    /// Why it was not loaded, if it was not. Lines after the first are details.
    pub reason: String,
    /// Whether its code has run, however that ended. Another Python with such a torch would do no better.
    was_tried: bool,
    /// Names a Python that would take it, and the packages that this lacks.
    lack: Option<Error>,
}

/// What an error in the kernel's code means.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OnFailure {
    Refuse,
    LeaveUnloaded,
}

/// What a Python said of a variant.
struct Reply<'p> {
    from: &'p Found,
    answer: Answer,
}

impl Imported<'_> {
    pub fn backend(&self) -> &str {
        &self.variant.metadata.backend.kind
    }

    pub fn has_loaded(&self) -> bool {
        !self.interfaces.is_empty()
    }

    pub fn interface(&self) -> Option<&Interface> {
        self.interfaces.values().next_back()
    }
}

impl<'a> Importer<'a> {
    pub fn new(context: &'a Context, dir: &Path, network: Network) -> Result<Self> {
        let cache = context.cache()?;
        let pythons = Pythons::find(context, dir, network)?;
        Ok(Self { cache, loader: Loader::new(context, network)?, records: Records::new(cache), pythons })
    }

    pub fn remembered(&self, variant: Identity) -> Option<Interface> {
        self.records.loads(variant).into_values().next_back()
    }

    /// Loads each variant under every release of torch that is here and takes it. For a backend that this leaves out,
    /// it gets a torch for one variant. Fails if a variant that should load does not.
    pub fn import_release<'v>(&mut self, variants: &[&'v BuiltVariant]) -> Result<Vec<Imported<'v>>> {
        let mut all = variants.iter().map(|variant| self.begin(variant, Source::Own)).collect::<Result<Vec<_>>>()?;
        for known in all.iter().filter(|imported| imported.has_loaded()) {
            ui::status("Loaded", format_args!("{} before", known.variant.label));
        }
        self.load_under_every_torch(&mut all)?;
        let backends: BTreeSet<String> = all.iter().map(|imported| imported.backend().to_owned()).collect();
        for backend in backends {
            let mut own: Vec<&mut Imported> = all.iter_mut().filter(|imported| imported.backend() == backend).collect();
            let is_done = |own: &[&mut Imported]| own.iter().any(|imported| imported.was_tried);
            let labels: Vec<&str> = own.iter().map(|imported| imported.variant.label.as_str()).collect();
            if !is_done(&own)
                && let Some(index) = self.easiest(&labels)
            {
                self.load_under_new_torch(own[index])?;
            }
            if !is_done(&own)
                && let Some(lack) = own.iter().find_map(|imported| imported.lack.clone())
            {
                return Err(lack);
            }
        }
        Ok(all)
    }

    /// Loads a variant that is on the Hub already, under one torch. If it is broken, the upload may be what mends it.
    pub fn import_published<'v>(&mut self, variant: &'v BuiltVariant) -> Result<Imported<'v>> {
        let mut imported = self.begin(variant, Source::Published)?;
        if !imported.was_tried
            && let Some(offer) = imported.offer
            && let Some(reply) = self.ask_in_turn(&imported, &self.pythons.taking(&offer))?
        {
            self.record(&mut imported, reply, OnFailure::LeaveUnloaded)?;
        }
        if !imported.was_tried {
            self.load_under_new_torch(&mut imported)?;
        }
        Ok(imported)
    }

    /// The index of the variant that is cheapest to load, if any can be loaded here.
    pub fn easiest(&self, labels: &[&str]) -> Option<usize> {
        let mut ranked = Vec::new();
        for (index, label) in labels.iter().enumerate() {
            let Some(offer) = Offer::parse(label) else { continue };
            let has_python = !self.pythons.taking(&offer).is_empty();
            let target = self.pythons.target_for(&offer).ok();
            if has_python || target.is_some() || is_pure_python(offer) {
                ranked.push((has_python, target.map(Pythons::preference), index));
            }
        }
        ranked.into_iter().max().map(|(.., index)| index)
    }

    fn begin<'v>(&self, variant: &'v BuiltVariant, source: Source) -> Result<Imported<'v>> {
        let identity = Identity::of_folder(&variant.folder)?;
        let offer = Offer::parse(&variant.label);
        let reason = match offer.map(|offer| self.pythons.target_for(&offer)) {
            None => "the loader does not know such a name".to_owned(),
            Some(Err(reason)) => reason,
            Some(Ok(_)) => "no Python here has their torch".to_owned(),
        };
        let interfaces = self.records.loads(identity);
        let was_tried = !interfaces.is_empty();
        Ok(Imported { variant, source, identity, offer, was_tried, interfaces, reason, lack: None })
    }

    fn load_under_every_torch(&self, all: &mut [Imported]) -> Result<()> {
        struct Attempt<'p> {
            index: usize,
            /// All with one release of torch.
            pythons: Vec<&'p Found>,
        }
        let mut attempts = Vec::new();
        for (index, imported) in all.iter().enumerate() {
            let mut by_release: BTreeMap<Version, Vec<&Found>> = BTreeMap::new();
            for found in imported.offer.iter().flat_map(|offer| self.pythons.taking(offer)) {
                by_release.entry(found.python.torch.release()?).or_default().push(found);
            }
            by_release.retain(|torch, _| !imported.interfaces.contains_key(torch));
            attempts.extend(by_release.into_values().map(|pythons| Attempt { index, pythons }));
        }
        let threads = parallel::cores().min(MOST_PYTHONS_AT_ONCE);
        let replies =
            parallel::map(&attempts, threads, |attempt| self.ask_in_turn(&all[attempt.index], &attempt.pythons));
        let mut failures = Vec::new();
        for (attempt, reply) in attempts.iter().zip(replies) {
            if let Some(reply) = reply? {
                failures.extend(self.record(&mut all[attempt.index], reply, OnFailure::Refuse).err());
            }
        }
        // The variants share their sources, so the cause of one is shown for all.
        match failures.split_first() {
            Some((first, others)) => Err(others.iter().fold(first.clone(), |all, other| all.note(other.message()))),
            None => Ok(()),
        }
    }

    /// Gets a torch for a variant that no Python here has tried.
    fn load_under_new_torch(&mut self, imported: &mut Imported) -> Result<()> {
        let Some(offer) = imported.offer else { return Ok(()) };
        let packages = packages(imported.variant);
        // Python alone mostly imports under any torch, and a GPU's torch is gigabytes. Only a success counts.
        if is_pure_python(offer) && imported.backend() != Backend::Cpu.to_string() {
            let on_cpu = Offer::from(VariantName::Noarch(Backend::Cpu));
            let present = self.pythons.taking(&on_cpu);
            // A torch for the CPU comes without Triton.
            let needs_another = present.is_empty() || self.pythons.kernel_uses_triton();
            if let Some(reply) = self.ask_in_turn(imported, &present)? {
                self.record(imported, reply, OnFailure::LeaveUnloaded)?;
            }
            if needs_another
                && !imported.has_loaded()
                && let Some(found) = self.pythons.make(&on_cpu, &packages)?
            {
                let reply = Reply { from: &found, answer: self.ask(imported, &found)? };
                self.record(imported, reply, OnFailure::LeaveUnloaded)?;
            }
            imported.lack = None;
        }
        if imported.has_loaded() || self.pythons.target_for(&offer).is_err() {
            return Ok(());
        }
        let Some(found) = self.pythons.make(&offer, &packages)? else {
            imported.reason = "PyTorch's own index, which alone has their torch, did not give it".to_owned();
            return Ok(());
        };
        let reply = Reply { from: &found, answer: self.ask(imported, &found)? };
        let on_failure = if imported.source == Source::Own { OnFailure::Refuse } else { OnFailure::LeaveUnloaded };
        self.record(imported, reply, on_failure)
    }

    /// The reply of the first Python that has what the variant needs, or else of the last.
    fn ask_in_turn<'p>(&self, imported: &Imported, pythons: &[&'p Found]) -> Result<Option<Reply<'p>>> {
        let mut last = None;
        for from in pythons {
            let answer = self.ask(imported, from)?;
            let has_tried = !matches!(answer, Answer::Lacks(_) | Answer::Unsuited(_));
            last = Some(Reply { from, answer });
            if has_tried {
                break;
            }
        }
        Ok(last)
    }

    fn ask(&self, imported: &Imported, found: &Found) -> Result<Answer> {
        let mut requirements = packages(imported.variant);
        requirements.extend(self.pythons.required_by_kernel());
        if let Some(VariantName::TvmFfi { tvm_ffi, .. }) = imported.offer.and_then(Offer::name) {
            requirements.extend(python_distribution("tvm-ffi").map(|package| format!("{package}=={tvm_ffi}.*")));
        }
        self.loader.load(imported.variant, imported.source, found, requirements)
    }

    /// Notes a reply in `imported`, and in the cache if the variant has loaded.
    fn record(&self, imported: &mut Imported, Reply { from, answer }: Reply, on_failure: OnFailure) -> Result<()> {
        let python = &from.python;
        let label = &imported.variant.label;
        imported.was_tried |= !matches!(answer, Answer::Lacks(_) | Answer::Unsuited(_));
        match answer {
            Answer::Loaded(loaded) => {
                let torch = python.torch.release()?;
                self.records.add_load(imported.identity, torch, &loaded.interface)?;
                imported.interfaces.insert(torch, loaded.interface);
                ui::status("Loaded", format_args!("{label} under torch {}", python.torch.version));
            }
            Answer::Lacks(packages) => {
                let lack = load::lack(python, &packages);
                imported.reason = lack.message().to_owned();
                imported.lack = Some(lack.context(format_args!("cannot load {label}")));
            }
            Answer::Unsuited(why) => imported.reason = why,
            Answer::NeedsGpu(cause) => imported.reason = format!("the import needs a GPU\n{}", load::brief(&cause)),
            Answer::Failed(cause) if on_failure == OnFailure::Refuse => {
                return Err(load::failure(label, python, &cause));
            }
            Answer::Failed(cause) => {
                imported.reason =
                    format!("the import fails under torch {}\n{}", python.torch.version, load::brief(&cause));
            }
        }
        Ok(())
    }
}

fn is_pure_python(offer: Offer) -> bool {
    matches!(offer.name(), Some(VariantName::Noarch(_)))
}

/// The Python packages that a variant's metadata asks for.
fn packages(variant: &BuiltVariant) -> BTreeSet<String> {
    let is_tvm_ffi = variant.label.parse().is_ok_and(VariantName::is_tvm_ffi);
    let names = variant.metadata.python_depends.iter().map(String::as_str).chain(is_tvm_ffi.then_some("tvm-ffi"));
    names.filter_map(python_distribution).map(str::to_owned).collect()
}
