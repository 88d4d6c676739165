//! Links again as the other engines do, where symbols must be renamed first: for instruction sets, or scopes.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use crate::{
    backend::Installed,
    plan::{Graph, Native, Plan},
    platform::System,
    run::{
        Linked, diagnosis,
        staging::{self, Stager},
    },
    support::{Result, digest::Sha256, files, process::Command},
    toolchain::installed::environment::Environment,
};

/// Whether CMake's own link of the plan is not the right one.
pub fn is_needed(plan: &Plan) -> bool {
    (plan.has_several_instruction_sets() || plan.has_scopes()) && plan.variant.system().is_some_and(System::is_linux)
}

/// Replaces the library of `linked`. `scratch` is an empty folder.
pub fn with_own_copies(
    root: &Path,
    plan: &Plan,
    native: &Native,
    installed: &Installed,
    mounts: &BTreeMap<String, PathBuf>,
    linked: &Linked,
    scratch: &Path,
) -> Result<()> {
    let mut objects = Vec::new();
    for (_, object) in &linked.objects {
        objects.push((Sha256::of_file(object)?, object.clone()));
    }
    let mut action = Graph::new(plan, native).link_action(objects, mounts, scratch)?;
    action.inputs.retain(|(_, input)| input.listing().is_some());
    let stage = Stager::new(root, scratch).stage(&action, &|_| unreachable!("only listings are left"))?;
    let folder = stage.folder.path();
    staging::link_mounts(folder, mounts)?;
    let linker = Environment::of(installed.environment.clone()).command(&folder.join(&action.words[0]));
    let finished = Command { folder: Some(folder.to_owned()), ..linker.arguments(&action.words[1..]) }.run()?;
    if !finished.status.success() {
        return Err(diagnosis::explain(root, plan, None, &finished.output));
    }
    files::rename(&stage.out().join(plan.library()), &linked.library)
}
