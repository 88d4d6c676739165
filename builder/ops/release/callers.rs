//! Refuses a release that would break a program which uses the version that is published.

use std::collections::BTreeSet;

use super::importer::{Imported, Importer};
use crate::{
    built::{metadata::Metadata, variant::BuiltVariant},
    ops::load::{interface::Interface, record::Identity},
    publish::hub::{Candidate, PublishedVariant, version_of},
    support::{Error, Result, ui},
};

/// What the variants on the branch have told.
enum Published {
    Known(Interface),
    /// With the reason.
    Unknown(Error),
}

/// Compares each backend's new variants with those on the branch that come from other sources.
pub fn check(importer: &mut Importer, candidate: &Candidate, imported: &[Imported]) -> Result<()> {
    // The loader's `version=N` is the branch `vN`. No other branch promises anything.
    if version_of(candidate.branch).is_none() {
        return Ok(());
    }
    let mut breaks = BTreeSet::new();
    for earlier in earlier_builds(candidate) {
        let backend = earlier[0].metadata.backend.kind.as_str();
        let not_compared = |why: Error| {
            let told = format!("the {backend} variants were not compared with those on {}", candidate.branch);
            ui::warning(&why.context(told));
        };
        let Some(new) = imported.iter().filter(|new| new.backend() == backend).find_map(Imported::interface) else {
            not_compared(Error::new("none of the new ones was loaded"));
            continue;
        };
        match interface_of(importer, candidate, &earlier)? {
            Published::Known(old) => breaks.extend(old.breaks_in(new)),
            Published::Unknown(why) => not_compared(why),
        }
    }
    if breaks.is_empty() {
        return Ok(());
    }
    let next = candidate.variants[0].metadata.version.saturating_add(1);
    Err(Error::new(format!("this release would break callers of {} on {}", candidate.repo_id, candidate.branch))
        .note(Vec::from_iter(breaks).join("\n"))
        .hint(format!("raise `version` in build.toml to {next}, or keep what callers rely on and only add to it")))
}

/// The branch's variants that differ from the new ones of their backend, grouped by backend and by sources.
fn earlier_builds<'c>(candidate: &'c Candidate) -> Vec<Vec<&'c PublishedVariant>> {
    let mut groups: Vec<Vec<&PublishedVariant>> = Vec::new();
    for old in candidate.published {
        let backend = &old.metadata.backend.kind;
        let identity = Identity::of_metadata(&old.label, &old.metadata);
        let is_unchanged = |new: &BuiltVariant| {
            have_same_sources(&old.metadata, &new.metadata)
                || (identity.is_some() && identity == Identity::of_metadata(&new.label, &new.metadata))
        };
        let new: Vec<_> = candidate.variants.iter().filter(|new| new.metadata.backend.kind == *backend).collect();
        if new.is_empty() || new.iter().any(|new| is_unchanged(new)) {
            continue;
        }
        let is_alike = |other: &Metadata| {
            other.backend.kind == *backend && (other.id == old.metadata.id || have_same_sources(other, &old.metadata))
        };
        match groups.iter_mut().find(|group| is_alike(&group[0].metadata)) {
            Some(group) => group.push(old),
            None => groups.push(vec![old]),
        }
    }
    groups
}

fn have_same_sources(one: &Metadata, other: &Metadata) -> bool {
    matches!((&one.built_from, &other.built_from), (Some(one), Some(other)) if one.hashes == other.hashes)
}

/// The interface of any one of `variants`. One is downloaded and loaded only if none has loaded here before.
fn interface_of(importer: &mut Importer, candidate: &Candidate, variants: &[&PublishedVariant]) -> Result<Published> {
    for PublishedVariant { label, metadata, .. } in variants {
        if let Some(interface) =
            Identity::of_metadata(label, metadata).and_then(|identity| importer.remembered(identity))
        {
            return Ok(Published::Known(interface));
        }
    }
    let labels: Vec<&str> = variants.iter().map(|variant| variant.label.as_str()).collect();
    let Some(index) = importer.easiest(&labels) else {
        return Ok(Published::Unknown(Error::new(format!("this machine can load none of {}", labels.join(", ")))));
    };
    if let Err(error) = importer.loader.sandbox() {
        return Ok(Published::Unknown(error.note("a published variant is loaded only in a sandbox")));
    }
    let chosen = variants[index];
    ui::status("Comparing", format_args!("with {} on {}", chosen.label, candidate.branch));
    let scratch = importer.cache.scratch()?;
    let folder = scratch.folder.join(&chosen.label);
    candidate.download(chosen, &folder)?;
    let variant = BuiltVariant::read(&folder)?;
    let imported = importer.import_published(&variant)?;
    Ok(match imported.interface() {
        Some(interface) => Published::Known(interface.clone()),
        None => Published::Unknown(Error::new(format!("{} was not loaded", chosen.label)).note(&imported.reason)),
    })
}
