//! What a branch is to hold, and how that differs from what it holds.

use std::collections::BTreeSet;

use super::{
    bundle::Bundle,
    destination::{Destination, MAIN},
    file::LocalFile,
    repository::RemoteTree,
};
use crate::{
    built::extras,
    platform::{VariantName, loader},
    support::{Error, Result, digest::Sha256, relative},
};

/// The part of a bundle that goes to one branch.
pub struct Shipment<'a> {
    pub branch: &'a str,
    bundle: &'a Bundle,
    has_build: bool,
}

#[derive(Default)]
pub struct Changes<'a> {
    pub added: Vec<&'a LocalFile>,
    pub updated: Vec<&'a LocalFile>,
    pub deleted: Vec<String>,
}

impl<'a> Shipment<'a> {
    /// In the order in which they land: `main` comes last, so the card never announces what is not there.
    pub fn all(bundle: &'a Bundle, destination: &'a Destination) -> Vec<Self> {
        let mut all = vec![Self { branch: &destination.branch, bundle, has_build: true }];
        if destination.branch != MAIN && (destination.also_main || bundle.card.is_some()) {
            all.push(Self { branch: MAIN, bundle, has_build: destination.also_main });
        }
        all
    }

    fn files(&self) -> Vec<&'a LocalFile> {
        let Bundle { variants, benchmarks, card } = self.bundle;
        let build = variants.iter().flat_map(|variant| &variant.files).chain(benchmarks.iter().flatten());
        build.filter(|_| self.has_build).chain(card.iter().filter(|_| self.branch == MAIN)).collect()
    }

    /// The commit's summary. It ends in a hash of the content, by which a rerun finds its own pull request.
    pub fn title(&self) -> String {
        let content: Vec<_> = self.files().iter().map(|file| (&file.path, file.sha256)).collect();
        let what = if self.has_build { "a build" } else { "the card" };
        format!("Upload {what} of {} to {} ({})", self.bundle.name(), self.branch, Sha256::of_value(&content).short(12))
    }

    /// `inherited` says that `tree` is that of `main`, from which a new branch is to start.
    pub fn changes(&self, tree: &RemoteTree, inherited: bool) -> Result<Changes<'a>> {
        let mut changes = Changes::default();
        let mut wanted = BTreeSet::new();
        for file in self.files() {
            wanted.insert(file.path.clone());
            match tree.get(&file.path) {
                None => changes.added.push(file),
                Some(remote) if !file.is_same_as(remote)? => changes.updated.push(file),
                // A signature is added after the upload, and holds for as long as the metadata does.
                Some(_) if file.path.split('/').skip(2).eq(["metadata.json"]) => {
                    wanted.insert(format!("{}.sigstore", file.path));
                }
                Some(_) => {}
            }
        }
        let is_stale = |path: &&String| !wanted.contains(*path) && self.replaces(path, inherited);
        changes.deleted = tree.keys().filter(is_stale).cloned().collect();
        Ok(changes)
    }

    /// Whether `path` lies where this shipment has the last word.
    fn replaces(&self, path: &str, inherited: bool) -> bool {
        self.has_build
            && match path.split_once('/') {
                Some(("build", _)) => inherited || variant_of(path).is_some_and(|name| self.has_variant(name)),
                Some(("benchmarks", rest)) if self.bundle.benchmarks.is_some() => {
                    inherited || extras::is_benchmark(relative::name_of(rest))
                }
                _ => false,
            }
    }

    fn has_variant(&self, name: &str) -> bool {
        self.bundle.variants.iter().any(|variant| variant.built.label == name)
    }

    /// A warning for each variant that stays on the branch and that the loader would take instead of one of ours.
    pub fn shadows(&self, tree: &RemoteTree) -> Vec<Error> {
        let present: BTreeSet<_> = tree.keys().filter_map(|path| variant_of(path)).collect();
        let staying = present.into_iter().filter(|name| self.has_build && !self.has_variant(name));
        let warning = |old: &str| {
            let stable = old.parse().ok()?;
            let ours = self.bundle.variants.iter().map(|variant| variant.built.label.as_str());
            let hidden: Vec<_> = ours.filter(|new| new.parse().is_ok_and(|new| shadows(stable, new))).collect();
            (!hidden.is_empty()).then(|| {
                Error::new(format!("{old}, already on {}, would shadow {}", self.branch, hidden.join(", ")))
                    .note("the loader prefers the newest stable-ABI variant that fits")
                    .hint(format!("if it is out of date, delete build/{old} from the branch"))
            })
        };
        staying.filter_map(warning).collect()
    }
}

impl<'a> Changes<'a> {
    pub fn written(&self) -> impl Iterator<Item = &'a LocalFile> {
        self.added.iter().chain(&self.updated).copied()
    }

    /// The number of files that are written or deleted.
    pub fn len(&self) -> usize {
        self.added.len() + self.updated.len() + self.deleted.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn summary(&self) -> String {
        format!("{} added, {} updated, {} deleted", self.added.len(), self.updated.len(), self.deleted.len())
    }
}

/// The variant whose folder holds `path`, if any.
pub fn variant_of(path: &str) -> Option<&str> {
    Some(path.strip_prefix("build/")?.split_once('/')?.0)
}

/// Whether `old` is a stable-ABI variant that the loader picks for users whom `new` was built for.
fn shadows(old: VariantName, new: VariantName) -> bool {
    let VariantName::StableAbi { abi, compute, system } = old else { return false };
    let toolkit_fits = new.compute().toolkit.is_none() || loader::serves(compute, new.compute());
    let is_preferred = match new {
        VariantName::Torch { torch, .. } => abi <= torch,
        VariantName::StableAbi { abi: other, .. } => abi > other,
        VariantName::TvmFfi { .. } | VariantName::Noarch(_) => true,
        VariantName::MlxNoarch => false,
    };
    compute.backend == new.backend() && new.system().is_none_or(|other| other == system) && toolkit_fits && is_preferred
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stable_abi_variant_shadows_only_where_the_loader_would_pick_it() {
        let old = "torch-stable-abi210-cu128-x86_64-linux".parse().unwrap();
        for (new, expected) in [
            ("torch213-cxx11-cu128-x86_64-linux", true),
            ("torch213-cxx11-cu129-x86_64-linux", true),
            ("torch-stable-abi29-cu128-x86_64-linux", true),
            ("torch-cuda", true),
            ("torch29-cxx11-cu128-x86_64-linux", false),
            ("torch213-cxx11-cu126-x86_64-linux", false),
            ("torch213-cxx11-cu130-x86_64-linux", false),
            ("torch213-cxx11-cu128-aarch64-linux", false),
            ("torch213-cxx11-cpu-x86_64-linux", false),
            ("torch-stable-abi211-cu128-x86_64-linux", false),
        ] {
            assert_eq!(shadows(old, new.parse().unwrap()), expected, "{new}");
        }
    }
}
