//! Wheels of built variants, and what they share with the wheels of projects: the format, the folder and its index.
//!
//! Nothing is compiled, and no file of a variant changes. A kernel's wheel holds one package. Its variants lie in it as
//! they were built, beside `variants.json`, which lists them in the loader's order of preference, and the code of
//! `lib/wheel/`, which turns the package into the first one that suits.

mod archive;
mod contents;
mod description;
mod headers;
mod index;
mod listed;
mod metadata;
mod name;
mod packed;
mod reader;
mod stamps;
pub mod typing;
mod variant;
mod writer;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use self::{description::Wheel, variant::WheelVariant};
use crate::{
    built::{
        card, discover, extras,
        staleness::{self, Reference},
        variant::BuiltVariant,
    },
    kernel::manifest,
    support::{Error, Result, files, ui},
    toolchain::catalogue::Catalogue,
};

pub use headers::Headers;
pub use name::{BuiltFor, WheelName, distribution_name, local_label, with_label};
pub use packed::{PackOptions, deliver, pack, show_paths};
pub use pep440_rs::Version;
pub use reader::{info_stem, member_text};
pub use writer::WheelWriter;

pub struct WheelOptions {
    /// With none, all that are built.
    pub variants: Vec<glob::Pattern>,
    /// In place of the kernel's, as `distribution_name` gives it.
    pub name: Option<String>,
    pub version: Option<Version>,
    /// One wheel for each variant, and not for each system.
    pub split: bool,
}

/// Our wheels in `dir`, if it is a folder of those and neither a kernel nor built variants.
pub fn finished_in(dir: &Path) -> Result<Vec<PathBuf>> {
    if !dir.is_dir() || dir.join(manifest::FILE_NAME).exists() || discover::variants(dir).is_ok() {
        return Ok(Vec::new());
    }
    let mut wheels = files::entries(dir)?;
    wheels.retain(|path| path.extension().is_some_and(|end| end == "whl") && listed::is_ours(path));
    Ok(wheels)
}

/// The wheels of the variants that are built in `dir`, once all variants have passed their checks.
pub fn plan(catalogue: &'static Catalogue, dir: &Path, options: &WheelOptions) -> Result<Vec<Wheel>> {
    let found = discover::variants(dir)?;
    let variants = read_variants(found.variants, &options.variants)?;
    let built: Vec<&BuiltVariant> = variants.iter().map(|variant| &variant.built).collect();
    let reference = Reference::find(catalogue, dir)?;
    reference.check(&built)?;
    let card = read_card(&found.folder, &reference, &built)?;
    let trusted_owners = trusted_owners(dir, &built)?;
    let first = &variants[0].built.metadata;
    let kernel =
        manifest::kernel_name(&first.name).map_err(|error| error.context(variants[0].built.folder.display()))?;
    let name = options.name.clone().map_or_else(|| distribution_name(&kernel), Ok).map_err(Error::new)?;
    let version = options.version.clone().unwrap_or_else(|| Version::new([first.version]));
    let licences = extras::licences(dir)?;
    let requires = manifest::Settings::read(dir)?.requires;
    let wheel = |version, system, variants| Wheel {
        name: name.clone(),
        version,
        module: kernel.replace('-', "_"),
        system,
        variants,
        licences: licences.clone(),
        requires: requires.clone(),
        card: card.clone(),
        trusted_owners: trusted_owners.clone(),
    };
    if variants.iter().any(WheelVariant::needs_loader) {
        ui::notice(format_args!(
            "the kernel depends on other kernels, so its wheels need `kernels`, which fetches those at import: from {}, \
             and from the publishers that the Hub trusts",
            Vec::from_iter(trusted_owners.clone()).join(", ")
        ));
    }
    if !options.split {
        // pip installs one wheel, so each system's also holds what runs everywhere.
        let on =
            |system| variants.iter().filter(move |variant| [system, None].contains(&variant.name.system())).cloned();
        let systems: BTreeSet<_> = variants.iter().map(|variant| variant.name.system()).collect();
        return Ok(systems.into_iter().map(|system| wheel(version.clone(), system, on(system).collect())).collect());
    }
    let mut wheels = BTreeMap::new();
    for variant in &variants {
        let local = with_label(&version, &local_label(variant.name));
        let own = wheel(local, variant.name.system(), vec![variant.clone()]);
        if let Some(other) = wheels.insert(own.file_name(), own) {
            let first = &other.variants[0].built.label;
            let second = &variant.built.label;
            return Err(Error::new(format!("{first} and {second} would both be {}", other.file_name()))
                .hint("remove one, or name the other with --variant"));
        }
    }
    Ok(wheels.into_values().collect())
}

/// The rendered card in `folder`, which holds the variants.
fn read_card(folder: &Path, reference: &Reference, built: &[&BuiltVariant]) -> Result<Option<String>> {
    let path = folder.join(card::FILE_NAME);
    // Beside build.toml, the file of that name is the template.
    if !path.exists() || folder.join(manifest::FILE_NAME).exists() {
        return Ok(None);
    }
    files::refuse_outside(folder, &path)?;
    reference.check_card(&path, built)?;
    files::read_text(&path).map(Some)
}

/// Whoever installs a wheel trusts its author, so it trusts the owner of the kernel's `repo-id`. A kernel without one
/// says who that is only by the dependencies that it names.
fn trusted_owners(dir: &Path, built: &[&BuiltVariant]) -> Result<BTreeSet<String>> {
    let owner = |repo_id: &str| repo_id.split('/').next().unwrap_or_default().to_lowercase();
    let depends = built.iter().flat_map(|variant| &variant.metadata.kernel_depends);
    let named: BTreeSet<String> = depends.map(|dependency| owner(&dependency.repo_id)).collect();
    if !named.is_empty()
        && let Some(root) = staleness::kernel_folder(dir)?
        && let Some(repo_id) = manifest::Manifest::read_without_sources(&root)?.repo_id
    {
        return Ok(BTreeSet::from([owner(&repo_id)]));
    }
    Ok(named)
}

/// The variants in the `folders` that match, in the loader's order of preference.
fn read_variants(mut folders: Vec<PathBuf>, patterns: &[glob::Pattern]) -> Result<Vec<WheelVariant>> {
    if let Some(pattern) =
        patterns.iter().find(|pattern| !folders.iter().any(|folder| discover::matches(folder, pattern)))
    {
        let built: String = folders.iter().map(|folder| format!("\n{}", files::name(folder))).collect();
        return Err(
            Error::new(format!("no built variant matches `{pattern}`")).hint(format!("these are built:{built}"))
        );
    }
    folders.retain(|folder| patterns.is_empty() || patterns.iter().any(|pattern| discover::matches(folder, pattern)));
    let read: Vec<_> = folders.iter().map(|folder| WheelVariant::read(folder)).collect();
    Error::all(read.iter().filter_map(|variant| variant.as_ref().err().cloned()))?;
    let mut variants: Vec<WheelVariant> = read.into_iter().flatten().collect();
    let kernel = |variant: &WheelVariant| {
        format!("version {} of {}", variant.built.metadata.version, variant.built.metadata.name)
    };
    let first = &variants[0];
    if let Some(other) = variants.iter().find(|variant| kernel(variant) != kernel(first)) {
        return Err(Error::new(format!(
            "{} is {}, but {} is {}",
            first.built.label,
            kernel(first),
            other.built.label,
            kernel(other)
        ))
        .hint("remove the stale one, or choose with --variant"));
    }
    variants.sort_by_key(|variant| variant.offer.rank());
    Ok(variants)
}
