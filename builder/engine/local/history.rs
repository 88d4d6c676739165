//! What each unit of a variant cost last time, and what it was compiled from. Only ever advice.

use std::{collections::BTreeMap, fs, path::Path, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::keys::Keys;
use crate::{
    plan::{Native, Plan, Unit},
    support::{Result, digest::Sha256, files},
};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    files: BTreeMap<String, Sha256>,
    toolchain: Option<Sha256>,
    pub units: BTreeMap<String, Past>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Past {
    pub seconds: f64,
    pub peak_memory: u64,
    pub command: Sha256,
}

fn path(cache: &Path, plan: &Plan) -> PathBuf {
    cache.join("history").join(&plan.package.name).join(format!("{}.json", plan.variant))
}

impl History {
    pub fn read(cache: &Path, plan: &Plan) -> Self {
        fs::read(path(cache, plan)).ok().and_then(|text| serde_json::from_slice(&text).ok()).unwrap_or_default()
    }

    /// Saves what `measured` adds to this history, as of the plan's files.
    pub fn save(
        &self,
        cache: &Path,
        plan: &Plan,
        native: &Native,
        keys: &Keys,
        measured: &BTreeMap<String, Past>,
    ) -> Result<()> {
        let known = self.units.iter().chain(measured).filter(|(source, _)| native.files.contains_key(*source));
        let units = known.map(|(source, past)| (source.clone(), *past)).collect();
        let next = Self { files: native.files.clone(), toolchain: Some(keys.toolchain()), units };
        files::write_atomic(&path(cache, plan), serde_json::to_vec(&next).expect("the keys are strings"))
    }

    /// Why `unit` is not in the cache.
    pub fn why_compiled(&self, native: &Native, unit: &Unit, keys: &Keys) -> String {
        let Some(past) = self.units.get(&unit.source) else { return "it has not been compiled before".to_owned() };
        let mut inputs = [&unit.source].into_iter().chain(&native.header_sets[unit.headers].files);
        if let Some(changed) = inputs.find(|path| self.files.get(*path) != native.files.get(*path)) {
            return format!("{changed} changed");
        }
        let reason = if past.command != keys.command(unit) {
            "its command line changed"
        } else if self.toolchain != Some(keys.toolchain()) {
            "the toolchain or kernel-builder changed"
        } else if unit.uses_name {
            "it holds the ops name, which changes with anything in the variant"
        } else if !self.files.keys().eq(native.files.keys()) {
            "the list of headers changed"
        } else {
            "its object is no longer in the cache"
        };
        reason.to_owned()
    }
}
