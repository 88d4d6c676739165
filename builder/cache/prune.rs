//! Measures and empties the cache.

use std::path::Path;

use serde::Serialize;

use super::{IN_USE, Objects, WORK, sweep};
use crate::support::{Result, files, files::Lock, size};

/// The folders that we make. Anything else in the cache's folder is the user's, and is left alone.
const PARTS: [&str; 10] =
    ["downloads", "toolchains", "environments", "objects", "host", "nix", "history", "verified", "logs", WORK];

#[derive(Debug, Serialize)]
pub struct Usage {
    pub part: &'static str,
    pub bytes: u64,
}

pub fn usage(root: &Path) -> Vec<Usage> {
    let mut meter = size::Meter::default();
    PARTS.into_iter().map(|part| Usage { part, bytes: meter.measure(&root.join(part)) }).collect()
}

/// Shrinks the objects to `limit`, and removes downloads, logs and the host engine's projects; with `all`, everything.
pub fn prune(root: &Path, limit: u64, all: bool) -> Result<()> {
    if !root.is_dir() {
        return Ok(());
    }
    let _alone = Lock::exclusive(&root.join(IN_USE), "the builds that use this cache to finish")?;
    let parts: &[&str] = if all { &PARTS } else { &["downloads", "host", "nix", "verified", "logs"] };
    parts.iter().filter(|&&part| part != WORK).try_for_each(|part| files::remove(&root.join(part)))?;
    sweep(&root.join(WORK))?;
    Objects::new(root).shrink_to(limit)
}
