//! The cache folder. Nothing in it holds an absolute path, so it can be moved.

mod objects;
mod prune;

use std::{
    env,
    path::{Path, PathBuf},
};

pub use objects::{Objects, Record};
pub use prune::{Usage, prune, usage};

use crate::{
    catalogue::Component,
    support::{Error, IoContext, Result, files, files::Lock, variables},
};

pub const LOCATION_VARIABLE: &str = "KERNEL_BUILDER_CACHE";
/// Held shared by whoever has opened the cache, and exclusively to remove toolchains and downloads.
const IN_USE: &str = "in-use.lock";
const WORK: &str = "work";

#[derive(Debug)]
pub struct Cache {
    root: PathBuf,
}

/// Where the cache is, whether or not it exists yet.
pub fn location() -> Result<PathBuf> {
    let platform = || match env::consts::OS {
        "windows" => variables::path("LOCALAPPDATA"),
        "macos" => Some(env::home_dir()?.join("Library/Caches")),
        _ => variables::path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache"))),
    };
    let root = variables::path(LOCATION_VARIABLE).or_else(|| Some(platform()?.join("kernel-builder")));
    files::absolute(
        &root.ok_or_else(|| {
            Error::new("there is no home folder for the cache").hint(format!("set {LOCATION_VARIABLE}"))
        })?,
    )
}

/// Where a component unpacks to in the cache at `root`.
pub fn toolchain_folder(root: &Path, component: &Component) -> PathBuf {
    root.join("toolchains").join(format!("{}-{}", component.name, component.id().short(12)))
}

impl Cache {
    pub fn open() -> Result<Self> {
        let root = location()?;
        let in_use = Lock::shared(&root.join(IN_USE), "`kernel-builder cache prune` to finish")
            .map_err(|error| error.hint(format!("set {LOCATION_VARIABLE} to a folder that you can write to")))?;
        // Paths into the cache outlive this value, so the lock is left for the end of the process to release.
        std::mem::forget(in_use);
        Ok(Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn objects(&self) -> Objects {
        Objects::new(&self.root)
    }

    /// A new folder on the cache's file system. What killed runs left behind is removed first.
    pub fn scratch(&self) -> Result<Scratch> {
        let work = self.root.join(WORK);
        files::create_dir(&work)?;
        sweep(&work)?;
        let (_, name) = (tempfile::Builder::new().prefix("").suffix(".lock").tempfile_in(&work))
            .and_then(|file| file.keep().map_err(|failure| failure.error))
            .doing("write in", &work)?;
        let scratch = Scratch { _lock: Lock::exclusive(&name, "a scratch folder")?, folder: name.with_extension("") };
        files::create_dir(&scratch.folder)?;
        Ok(scratch)
    }
}

/// Removes the scratch folders that no process holds. One without a lock beside it is not ours.
fn sweep(work: &Path) -> Result<()> {
    for folder in files::entries(work)?.into_iter().filter(|entry| entry.is_dir()) {
        let lock = folder.with_added_extension("lock");
        // In a cache that several users share, another's lock may not open.
        if let Some(Ok(Some(lock))) = lock.is_file().then(|| Lock::try_exclusive(&lock)) {
            drop(Scratch { folder, _lock: lock });
        }
    }
    Ok(())
}

/// A folder that is removed when dropped.
#[derive(Debug)]
pub struct Scratch {
    pub folder: PathBuf,
    _lock: Lock,
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What cannot be removed now is swept up by a later run.
        if files::remove(&self.folder).is_ok() {
            drop(files::remove(&self.folder.with_added_extension("lock")));
        }
    }
}
