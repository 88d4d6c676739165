//! Locks between processes.

use std::{
    fs::{File, TryLockError},
    io,
    path::Path,
};

use super::{IoContext, Result, files::create_parent, ui};

/// A lock that the system releases when its holder ends, so it cannot go stale.
#[derive(Debug)]
pub struct Lock(#[expect(dead_code, reason = "held until dropped")] File);

impl Lock {
    /// Waits if it must, and says that it waits for `holder`.
    pub fn exclusive(path: &Path, holder: &str) -> Result<Self> {
        Self::wait(path, holder, File::try_lock, File::lock)
    }

    pub fn shared(path: &Path, holder: &str) -> Result<Self> {
        Self::wait(path, holder, File::try_lock_shared, File::lock_shared)
    }

    /// `None` if someone else holds it.
    pub fn try_exclusive(path: &Path) -> Result<Option<Self>> {
        let file = Self::open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(cause).doing("lock", path),
        }
    }

    fn wait(
        path: &Path,
        holder: &str,
        attempt: fn(&File) -> Result<(), TryLockError>,
        block: fn(&File) -> io::Result<()>,
    ) -> Result<Self> {
        let file = Self::open(path)?;
        if attempt(&file).is_err() {
            ui::status("Waiting", format_args!("for {holder}"));
            block(&file).doing("lock", path)?;
        }
        Ok(Self(file))
    }

    fn open(path: &Path) -> Result<File> {
        // Locking a folder itself leaves nothing behind in it.
        if cfg!(unix) && path.is_dir() {
            return File::open(path).doing("lock", path);
        }
        let path = &if path.is_dir() { path.join(".lock") } else { path.to_owned() };
        create_parent(path)?;
        File::options().create(true).append(true).read(true).open(path).doing("lock", path)
    }
}
