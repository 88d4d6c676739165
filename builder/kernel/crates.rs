//! The crates that a kernel's Rust sections need, by their lock files.

use std::{collections::BTreeSet, path::Path};

use serde::Deserialize;

use super::{Kernel, manifest::Section};
use crate::{
    platform::Backend,
    support::{Error, Result, error::Place, files},
    toolchain::catalogue::{Component, Crates, LockedCrate},
};

#[derive(Deserialize)]
struct LockFile {
    #[serde(default)]
    package: Vec<LockEntry>,
}

#[derive(Deserialize)]
struct LockEntry {
    name: String,
    version: String,
    /// The kernel's own crates have none.
    source: Option<String>,
    checksum: Option<String>,
}

impl Kernel {
    /// `None` if its Rust needs no crate but its own, or if it has no Rust.
    pub fn crates(&self) -> Result<Option<Component>> {
        let mut packages = BTreeSet::new();
        for section in self.manifest.sections.iter().filter(|section| section.backend == Backend::Cpu) {
            packages.extend(locked_by(section, &self.manifest.root)?);
        }
        if packages.is_empty() {
            return Ok(None);
        }
        let crates = Crates { packages: packages.into_iter().collect(), nar_hash: self.settings.crates };
        Ok(Some(Component { name: "crates".to_owned(), crates: Some(crates), ..Component::default() }))
    }
}

fn locked_by(section: &Section, root: &Path) -> Result<Vec<LockedCrate>> {
    let Some(manifest) = &section.cargo_manifest else { return Ok(Vec::new()) };
    let is_above = |lock: &&String| lock.strip_suffix("Cargo.lock").is_some_and(|folder| manifest.starts_with(folder));
    let lock = section.sources.src.iter().filter(is_above).max_by_key(|lock| lock.len()).ok_or_else(|| {
        Error::new(format!("{manifest} has no Cargo.lock, so its dependencies are not pinned"))
            .hint(format!("run `cargo generate-lockfile --manifest-path {manifest}`, and commit the result"))
    })?;
    let path = root.join(lock);
    let text = files::read_text(&path)?;
    let file: LockFile = toml_edit::de::from_str(&text).map_err(|cause| {
        Error::new(format!("{lock} cannot be read: {}", cause.message()))
            .at(cause.span().map(|span| Place::new(&path, &text, span)))
            .hint("remove it, and run `cargo generate-lockfile`")
    })?;
    let locked =
        |LockEntry { name, version, source, checksum }| Some(LockedCrate { name, version, source: source?, checksum });
    Ok(file.package.into_iter().filter_map(locked).collect())
}
