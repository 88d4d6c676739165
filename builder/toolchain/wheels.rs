//! Pins wheels that the catalogue lacks. Each is downloaded whole this once, and of a large one only an excerpt is kept.

use std::path::Path;

use super::{
    Toolchains,
    catalogue::{Archive, Component, Origin},
    download::{self, Address, Expected},
    excerpt,
    index::{Depth, IndexedWheel, PackageIndex},
};
use crate::{
    platform::System,
    support::{Error, IoContext, Result, digest::Sha256, files, http, lock::Lock, ui},
};

/// Where the wheels of one component come from.
pub struct Supplier<'a> {
    pub toolchains: &'a Toolchains<'a>,
    pub index: PackageIndex,
    pub system: System,
}

/// Where a wheel's files go, as the fields of [`Archive`] say.
#[derive(Clone, Copy, Default)]
pub struct Placing<'a> {
    pub inside: &'a str,
    pub into: Option<&'a str>,
    pub tar: Option<&'a str>,
}

impl Supplier<'_> {
    /// One wheel of each package that `requirement` comes to.
    pub fn find(&self, requirement: &str, depth: Depth) -> Result<Vec<IndexedWheel>> {
        let found = self.index.wheels(self.toolchains, requirement, self.system, depth);
        let mut wheels =
            found.map_err(|error| error.context(format_args!("cannot find {requirement} for {}", self.system)))?;
        let platform = if self.system.is_windows() { "win_amd64" } else { self.system.processor() };
        wheels.retain(|IndexedWheel { file, .. }| {
            let suits_python = ["-cp312-cp312-", "-abi3-", "-none-"].iter().any(|tag| file.contains(tag));
            suits_python && (file.contains(platform) || file.ends_with("-any.whl")) && !file.contains("macosx")
        });
        wheels.dedup_by(|later, first| later.name() == first.name());
        Ok(wheels)
    }

    /// The wheel of the one package that `requirement` names.
    pub fn find_one(&self, requirement: &str) -> Result<IndexedWheel> {
        let lacking =
            || Error::new(format!("the index has no wheel of {requirement} for {} and Python 3.12", self.system));
        self.find(requirement, Depth::Named)?.pop().ok_or_else(|| lacking().hint(self.index.hint()))
    }

    /// Adds `wheel` to `component`, once for each placing. The component already says what it keeps.
    pub fn add(&self, component: &mut Component, wheel: &IndexedWheel, placings: &[Placing]) -> Result<()> {
        let scratch = self.toolchains.cache.scratch()?;
        let (whole, work) = (scratch.folder.join("wheel"), scratch.folder.join("work"));
        ui::status("Downloading", &wheel.file);
        let address = Address { url: wheel.url.clone(), setting: self.index.hint().to_owned() };
        download::fetch(&address, &wheel.file, Expected { sha256: wheel.sha256, ..Expected::default() }, &whole)?;
        let (size, sha256) = (whole.metadata().doing("examine", &whole)?.len(), Sha256::of_file(&whole)?);
        for &Placing { inside, into, tar } in placings {
            let mut archive = Archive {
                size: Some(size),
                inside: Some(inside.to_owned()),
                into: into.map(str::to_owned),
                tar: tar.map(str::to_owned),
                index: self.index.0.as_deref().map(http::redact),
                ..Archive::new(Origin::Wheel(wheel.file.clone()), sha256)
            };
            archive.excerpt = excerpt::select::excerpt(component, &archive, &whole, &work)?;
            self.keep(&archive, &whole, &scratch.folder.join("kept"))?;
            component.archives.push(archive);
        }
        Ok(())
    }

    /// Puts into the cache what a build would download.
    fn keep(&self, archive: &Archive, whole: &Path, temporary: &Path) -> Result<()> {
        match &archive.excerpt {
            Some(excerpt) => excerpt.cut(whole, temporary)?,
            None => files::link_or_copy(whole, temporary)?,
        }
        let path = self.toolchains.download_path(archive);
        // The lock is also what shows `cache prune` that the file is ours.
        let _lock = Lock::exclusive(&path.with_extension("lock"), "another download")?;
        files::rename(temporary, &path).and_then(|()| files::remove(temporary))
    }
}
