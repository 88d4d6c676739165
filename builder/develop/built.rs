//! Built variants as the loader sees them, which is less than an upload needs.

use std::path::{Path, PathBuf};

use crate::{
    layout::{discover, metadata},
    support::{Error, Result, files},
    target::loader::Offer,
};

/// Like the loader, this goes by folders' names: old variants have no metadata.
pub fn offers(dir: &Path) -> Result<Vec<(PathBuf, Offer)>> {
    for folder in discover::places(dir).iter().filter(|folder| folder.is_dir()) {
        let offer = |path: PathBuf| Offer::parse(path.file_name()?.to_str()?).map(|offer| (path, offer));
        let found: Vec<_> = files::entries(folder)?.into_iter().filter(|it| it.is_dir()).filter_map(offer).collect();
        if !found.is_empty() {
            return Ok(found);
        }
    }
    Err(Error::new(format!("found no built variants in {}", dir.display())).hint("run `kernel-builder build` first"))
}

/// The GPUs that its metadata lists, if any.
pub fn archs(variant: &Path) -> Result<Vec<String>> {
    if !variant.join(metadata::FILE_NAME).exists() {
        return Ok(Vec::new());
    }
    Ok(serde_json::from_value(metadata::read_json(variant)?["backend"]["archs"].clone()).unwrap_or_default())
}
