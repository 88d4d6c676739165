//! The output folder. A variant appears in it whole or not at all.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::metadata::Metadata;
use crate::{
    support::{Result, digest::Sha256, files, files::Lock},
    target::VariantName,
};

/// Neither the loader nor our discovery takes such a name for a variant.
const UNFINISHED: &str = ".unfinished-";

/// Held by one build at a time.
pub struct Output {
    pub folder: PathBuf,
    /// Where variants whose digest has been checked are noted.
    verified: PathBuf,
    _lock: Lock,
}

impl Output {
    pub fn open(folder: &Path, cache: &Path) -> Result<Self> {
        files::create_dir(folder).map_err(|error| error.hint("give a folder that you can write to with --out"))?;
        let lock = Lock::exclusive(folder, &format!("another build into {}", folder.display()))?;
        for path in files::entries(folder)? {
            if path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(UNFINISHED)) {
                files::remove(&path)?;
            }
        }
        Ok(Self { folder: folder.to_owned(), verified: cache.join("verified"), _lock: lock })
    }

    pub fn path(&self, variant: VariantName) -> PathBuf {
        self.folder.join(variant.to_string())
    }

    /// The variant's metadata, if its files are what that says.
    pub fn intact(&self, variant: VariantName) -> Option<Metadata> {
        let folder = self.path(variant);
        let metadata = Metadata::read(&folder).ok()?;
        // Hashing a large library takes longer than the rest of a build that has nothing to do.
        let stamp = stamp(&folder)?.to_string();
        let note =
            self.verified.join(Sha256::of(files::absolute(&folder).ok()?.as_os_str().as_encoded_bytes()).short(32));
        if fs::read_to_string(&note).is_ok_and(|noted| noted == stamp) {
            return Some(metadata);
        }
        metadata.digest.as_ref()?.differences(&folder).ok()?.is_empty().then(|| {
            drop(files::write(&note, stamp));
            metadata
        })
    }

    /// Has `fill` make the variant aside, then puts it in place in one step.
    pub fn install(&self, variant: VariantName, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let staged = self.folder.join(format!("{UNFINISHED}{variant}"));
        let done = files::create_dir(&staged)
            .and_then(|()| fill(&staged))
            .and_then(|()| replace(&staged, &self.path(variant)));
        done.and(files::remove(&staged))
    }

    pub fn write_card(&self, card: &str) -> Result<()> {
        let path = self.folder.join("CARD.md");
        if fs::read_to_string(&path).is_ok_and(|old| old == card) { Ok(()) } else { files::write_atomic(&path, card) }
    }
}

/// Changes whenever a file of the folder does: a program can set a file's time back, but not its change time.
fn stamp(folder: &Path) -> Option<Sha256> {
    let mut facts = Vec::new();
    for name in files::walk(folder).ok()?.into_iter().filter(|name| !super::metadata::is_bytecode(name)) {
        let found = fs::metadata(folder.join(&name)).ok()?;
        #[cfg(unix)]
        let changed = {
            use std::os::unix::fs::MetadataExt;
            (found.ino(), found.ctime(), found.ctime_nsec())
        };
        #[cfg(not(unix))]
        let changed = found.modified().ok()?;
        facts.push((name, found.len(), changed));
    }
    Some(Sha256::of_value(&facts))
}

fn replace(staged: &Path, target: &Path) -> Result<()> {
    if fs::symlink_metadata(target).is_err() {
        return files::rename(staged, target);
    }
    if exchange(staged, target) {
        return Ok(());
    }
    let old = staged.with_added_extension("old");
    files::rename(target, &old)?;
    files::rename(staged, target)?;
    files::remove(&old)
}

/// Swaps two paths at once, where the file system can.
#[cfg(target_os = "linux")]
fn exchange(first: &Path, second: &Path) -> bool {
    let c_path = |path: &Path| std::ffi::CString::new(path.as_os_str().as_encoded_bytes());
    let (Ok(first), Ok(second)) = (c_path(first), c_path(second)) else { return false };
    let here = libc::AT_FDCWD;
    // SAFETY: both pointers are to live strings that end in NUL.
    unsafe {
        libc::syscall(libc::SYS_renameat2, here, first.as_ptr(), here, second.as_ptr(), libc::RENAME_EXCHANGE) == 0
    }
}

#[cfg(not(target_os = "linux"))]
fn exchange(_: &Path, _: &Path) -> bool {
    false
}
