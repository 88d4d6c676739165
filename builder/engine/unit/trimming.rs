//! What a unit asks of the trimmed headers, and whether its compile with them can be trusted.

use std::collections::BTreeMap;

use super::{Outcome, Workspace};
use crate::{
    engine::diagnose,
    plan::{Native, Plan, Unit},
    support::{Result, files},
    trim,
};

/// What the unit's own text mentions: its command line, its files, and the headers that the author pins.
pub fn names(
    plan: &Plan,
    native: &Native,
    unit: &Unit,
    sources: &BTreeMap<String, Vec<u8>>,
    workspace: &Workspace,
) -> Result<trim::Names> {
    let mut names = trim::Names::default();
    // The ops name is left out: the same sources get the same overlay in every build.
    names.add(plan.command(native, unit).join("\n").replace(&plan.id, "").as_bytes());
    if !native.header_sets[unit.headers].generated_folders.is_empty() {
        native.generated.values().for_each(|text| names.add(text.as_bytes()));
    }
    sources.values().for_each(|text| names.add(text));
    for (mount, component) in plan.toolchain.iter().filter(|(_, component)| component.is_authors()) {
        for folder in component.include.iter().map(|include| workspace.mounts[mount].join(include)) {
            for path in files::walk(&folder)?.iter().map(|name| folder.join(name)).filter(|path| path.is_file()) {
                names.add(&files::read(&path)?);
            }
        }
    }
    Ok(names)
}

impl Outcome {
    /// The overlay was chosen for the files that we knew of. If another was read, it cannot be trusted.
    pub(super) fn why_untrusted(&self, native: &Native, unit: &Unit) -> Option<String> {
        if self.failure.is_some() {
            return Some(diagnose::first_error(&self.output));
        }
        let is_torchs = |path: &&str| {
            ["ATen/", "c10/", "torch/"].iter().any(|top| path.starts_with(&format!("torch/include/{top}")))
        };
        let mut stray = self.unforeseen(native, unit).chain(self.read.iter().map(String::as_str).filter(is_torchs));
        stray.next().map(|path| format!("{path} was read, which no plain #include names"))
    }
}
