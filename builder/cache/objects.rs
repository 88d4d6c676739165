//! Compiled objects and libraries, by a hash of all that made them.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::{
    Part,
    contents::{is_hex, listed},
};
use crate::support::{Error, Result, digest::Sha256, files, size, variables};

const LIMIT_VARIABLE: &str = "KERNEL_BUILDER_CACHE_SIZE";
const DEFAULT_LIMIT: u64 = 10 << 30;

#[derive(Debug)]
pub struct Objects {
    folder: PathBuf,
}

/// Kept beside each object. The fields that have no default tell it from another program's file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub sha256: Sha256,
    /// The kernel's files that the compiler read and the key does not cover.
    pub also_read: BTreeMap<String, Sha256>,
    /// Trimmed headers were tried and would not do.
    pub fell_back: bool,
}

impl Objects {
    pub(super) fn new(cache: &Path) -> Self {
        Self { folder: cache.join(Part::Objects.name()) }
    }

    /// The size that the user allows.
    pub fn limit() -> Result<u64> {
        let parse = |text: String| size::parse(&text).map_err(|why| Error::new(why).context(LIMIT_VARIABLE));
        variables::text(LIMIT_VARIABLE).map_or(Ok(DEFAULT_LIMIT), parse)
    }

    fn path(&self, key: Sha256) -> PathBuf {
        self.folder.join(key.short(2)).join(key.to_string())
    }

    /// Puts the object at `to`, where pruning cannot take it away. A damaged entry is a miss.
    pub fn get(&self, key: Sha256, to: &Path) -> Option<Record> {
        let path = self.path(key);
        let record = record_of(&path)?;
        files::link_or_copy(&path, to).ok()?;
        if Sha256::of_file(to).ok()? != record.sha256 {
            return None;
        }
        // Its time orders eviction, which can do without.
        drop(fs::File::open(to).and_then(|file| file.set_modified(SystemTime::now())));
        Some(record)
    }

    pub fn put(&self, key: Sha256, object: &Path, record: &Record) -> Result<()> {
        let path = self.path(key);
        // Both start beside the object, so that a killed run leaves nothing here that eviction would not find.
        let (twin, note) = (object.with_extension("cached"), object.with_extension("record"));
        files::link_or_copy(object, &twin)?;
        files::write(&note, serde_json::to_vec(record).expect("a record has string keys"))?;
        // The record goes first, since it is what shows the object to be ours.
        files::rename(&note, &path.with_extension("json"))?;
        files::rename(&twin, &path)
    }

    /// Removes the least recently used objects until the rest fit in `limit`.
    pub fn shrink_to(&self, limit: u64) -> Result<()> {
        let mut objects = Vec::new();
        for path in self.candidates() {
            if let Ok(found) = fs::metadata(&path) {
                objects.push((found.modified().ok(), found.len(), path));
            }
        }
        objects.sort();
        let mut total: u64 = objects.iter().map(|(_, size, _)| size).sum();
        for (_, size, path) in objects {
            if total <= limit {
                break;
            }
            // Only these records are read, since this runs after every build.
            if record_of(&path).is_some() {
                files::remove(&path)?;
                files::remove(&path.with_extension("json"))?;
            }
            total -= size;
        }
        Ok(())
    }

    /// Each object, and then its record.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        let mut ours = Vec::new();
        for path in self.candidates() {
            if record_of(&path).is_some() {
                let record = path.with_extension("json");
                ours.extend([path, record]);
            }
        }
        ours
    }

    /// The paths of objects whose records have the right place and name. An object is ours if its record reads too.
    fn candidates(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for shard in listed(&self.folder) {
            let start = files::name(&shard);
            if !is_hex(&start, 2) {
                continue;
            }
            for record in listed(&shard) {
                if let Some(key) = files::name(&record).strip_suffix(".json")
                    && is_hex(key, 64)
                    && key.starts_with(&start)
                {
                    paths.push(shard.join(key));
                }
            }
        }
        paths
    }
}

fn record_of(object: &Path) -> Option<Record> {
    serde_json::from_slice(&files::read(&object.with_extension("json")).ok()?).ok()
}
