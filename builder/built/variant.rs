//! A finished variant, of this builder or of another, as it lies on disk.

use std::path::{Path, PathBuf};

use super::metadata::{self, Metadata};
use crate::{
    built::audit,
    support::{Error, Result, files},
};

#[derive(Clone)]
pub struct BuiltVariant {
    pub folder: PathBuf,
    /// The folder's name. Another builder may spell a variant's name otherwise than we do.
    pub label: String,
    pub metadata: Metadata,
    /// Sorted, and without bytecode, which the loader ignores.
    pub files: Vec<String>,
}

impl BuiltVariant {
    pub fn read(folder: &Path) -> Result<Self> {
        let label = folder.file_name().and_then(|name| name.to_str()).ok_or_else(|| files::not_utf8(folder))?;
        let mut files = files::walk(folder)?;
        files.retain(|file| !metadata::is_bytecode(file));
        Ok(Self { folder: folder.to_owned(), label: label.to_owned(), metadata: Metadata::read(folder)?, files })
    }

    /// Refuses a trial, a variant without a licence, and a variant whose files are not those of its digest.
    pub fn check_publishable(&self) -> Result<()> {
        self.metadata.refuse_trial(&self.label)?;
        if self.metadata.license.trim().is_empty() {
            return Err(Error::new(format!("{} has no licence, so others could not use it", self.label))
                .hint("add `license` to [general] in build.toml, and build again"));
        }
        audit::check_digest(&self.folder)
    }
}
