//! The checks of an upload that run the kernel's code: it must load, and must not break the callers of its version.

mod callers;
mod importer;
mod isolation;
mod loader;
mod pythons;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use self::importer::{Imported, Importer};
use super::{
    Context,
    load::record::{Publication, Records},
};
use crate::{
    built::triton::record::Tested,
    publish::hub::Candidate,
    support::{Error, Result, files, ui},
    toolchain::Network,
};

pub struct Release<'a> {
    context: &'a Context,
    /// The kernel's folder, or a folder of built variants.
    dir: &'a Path,
    network: Network,
    checked: RefCell<Option<Publication>>,
}

impl<'a> Release<'a> {
    pub fn new(context: &'a Context, dir: &'a Path, network: Network) -> Self {
        Self { context, dir, network, checked: RefCell::default() }
    }

    pub fn check(&self, candidate: &Candidate) -> Result<()> {
        let mut importer = Importer::new(self.context, self.dir, self.network)?;
        check_triton(&importer, candidate)?;
        let imported = importer.import_release(&candidate.variants)?;
        name_unloaded(&imported);
        callers::check(&mut importer, candidate, &imported)?;
        let mut variants = BTreeMap::new();
        for Imported { variant, identity, .. } in &imported {
            variants.insert(files::absolute(&variant.folder)?, *identity);
        }
        let publication =
            Publication { repo_id: candidate.repo_id.to_owned(), branch: candidate.branch.to_owned(), variants };
        self.checked.replace(Some(publication));
        Ok(())
    }

    /// Notes that the branch now has what was checked, so that a kernel which depends on it can be tested offline.
    pub fn published(&self) {
        let Some(publication) = self.checked.take() else { return };
        if let Err(error) = self.context.cache().and_then(|cache| Records::new(cache).add_publication(&publication)) {
            ui::warning(&error);
        }
    }
}

/// Only a test compiles Triton code, so what the tests of these sources have found is all that is known.
fn check_triton(importer: &Importer, candidate: &Candidate) -> Result<()> {
    let mut for_gpus = candidate.variants.iter().filter(|it| ["cuda", "rocm"].contains(&&*it.metadata.backend.kind));
    let Some(variant) = for_gpus.next() else { return Ok(()) };
    let Some(Tested { faults, unreached, .. }) = Tested::read(importer.cache, &variant.metadata) else {
        if importer.pythons.kernel_uses_triton() {
            let warning = Error::new("the kernel's Triton code has not been compiled on this machine");
            ui::warning(&warning.hint("`kernel-builder test` compiles what the tests launch, and needs no GPU"));
        }
        return Ok(());
    };
    if let Some(error) = Error::listing("a test has found faults in the kernel's Triton code", faults) {
        return Err(error.hint("`kernel-builder test`, without arguments for pytest, shows their lines or clears them"));
    }
    if let Some(warning) = Error::listing("no test has compiled these Triton functions", unreached) {
        ui::warning(&warning.hint("only what the tests launch is compiled"));
    }
    Ok(())
}

/// A backend of which nothing was loaded gets a warning. The other variants are only named.
fn name_unloaded(imported: &[Imported]) {
    let (loaded, unloaded): (Vec<&Imported>, Vec<&Imported>) =
        imported.iter().partition(|imported| imported.has_loaded());
    let loaded_backends: BTreeSet<&str> = loaded.iter().map(|imported| imported.backend()).collect();
    let mut by_reason: BTreeMap<&str, Vec<&Imported>> = BTreeMap::new();
    for variant in unloaded {
        by_reason.entry(&variant.reason).or_default().push(variant);
    }
    for (reason, variants) in by_reason {
        let (summary, details) = reason.split_once('\n').unwrap_or((reason, ""));
        let labels: Vec<&str> = variants.iter().map(|imported| imported.variant.label.as_str()).collect();
        let told = format!("not loaded, since {summary}: {}", labels.join(", "));
        if variants.iter().all(|imported| loaded_backends.contains(imported.backend())) {
            ui::notice(told);
        } else {
            ui::warning(&Error::new(told).note(details));
        }
    }
}
