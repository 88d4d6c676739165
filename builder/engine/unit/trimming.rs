//! What a unit asks of the trimmed headers, and whether its compile with them can be trusted.

use std::collections::{BTreeMap, BTreeSet};

use super::{Outcome, Workspace};
use crate::{
    engine::diagnose,
    plan::{Native, Plan, Recipe, Unit},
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
    let recipe = &plan.recipes[unit.recipe];
    for (mount, component) in plan.toolchain.iter().filter(|(_, component)| component.is_authors()) {
        if !recipe.system_includes.iter().any(|folder| split_mount(folder).0 == mount) {
            continue;
        }
        for folder in component.include.iter().map(|include| workspace.mounts[mount].join(include)) {
            for path in files::walk(&folder)?.iter().map(|name| folder.join(name)).filter(|path| path.is_file()) {
                names.add(&files::read(&path)?);
            }
        }
    }
    add_folders(plan, recipe, workspace, &mut names);
    Ok(names)
}

/// Says where the headers are that belong to neither the kernel nor torch.
fn add_folders(plan: &Plan, recipe: &Recipe, workspace: &Workspace, names: &mut trim::Names) {
    for (mount, rest) in recipe.system_includes.iter().map(|folder| split_mount(folder)) {
        let Some(component) = plan.toolchain.get(mount).filter(|_| mount != "torch") else { continue };
        let folders = if component.tree.is_some() { &mut names.libraries } else { &mut names.system };
        folders.includes.push(workspace.mounts[mount].join(rest));
    }
    // Every compiler takes its standard library from GCC.
    let compilers = BTreeSet::from(["cc", split_mount(&recipe.program).0]);
    names.system.compilers = compilers.into_iter().filter_map(|mount| workspace.mounts.get(mount).cloned()).collect();
}

/// The first folder of a path in the build folder, and the rest of it.
fn split_mount(path: &str) -> (&str, &str) {
    path.split_once('/').unwrap_or((path, ""))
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
