//! Folders in the cache's `environments/`, each made once.
//!
//! They hold absolute paths, so they are made in place, not renamed into it. A mark, written last, says
//! where the folder was when it was finished: one that was interrupted or has moved is made again.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    cache::{Cache, ENVIRONMENT_MARK, Part},
    support::{Result, files, lock::Lock},
};

pub fn environments(cache: &Cache) -> PathBuf {
    cache.root().join(Part::Environments.name())
}

/// The folder `name`. If it is not finished, `make` creates it.
pub fn folder(cache: &Cache, name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = environments(cache).join(name);
    let (mark, place) = (folder.join(ENVIRONMENT_MARK), folder.as_os_str().as_encoded_bytes());
    let is_finished = || fs::read(&mark).is_ok_and(|marked| marked == place);
    if is_finished() {
        return Ok(folder);
    }
    let _lock = Lock::exclusive(&folder.with_added_extension("lock"), &format!("another run to make {name}"))?;
    if !is_finished() {
        files::remove(&mark)?;
        files::remove(&folder)?;
        make(&folder)?;
        files::write_atomic(&mark, place)?;
    }
    Ok(folder)
}
