//! Links again as the other engines do, where instruction sets need their own copies of inline functions.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use super::environment::Environment;
use crate::{
    engine::{
        Linked, diagnose,
        unit::{self, Runner, Step, Workspace},
    },
    plan::Plan,
    support::{
        Result, files,
        process::{Command, Finished},
    },
    variants::Installed,
};

/// Runs a step with the environment that CMake's commands had.
struct AsInstalled<'a> {
    installed: &'a Installed,
    folder: &'a Path,
}

impl Runner for AsInstalled<'_> {
    fn run(&self, step: &Step) -> Result<Finished> {
        let program = Environment::of(self.installed.environment.clone()).command(&self.folder.join(&step.words[0]));
        Command { folder: Some(self.folder.to_owned()), ..program.arguments(&step.words[1..]) }.run()
    }

    fn width(&self) -> usize {
        1
    }
}

/// Replaces the library of `linked`. `scratch` is an empty folder.
pub fn with_own_copies(
    root: &Path,
    plan: &Plan,
    installed: &Installed,
    mounts: &BTreeMap<String, PathBuf>,
    linked: &Linked,
    scratch: &Path,
) -> Result<()> {
    for (unit, (_, object)) in plan.units().iter().zip(&linked.objects) {
        files::symlink(object, &scratch.join(unit.object()))?;
    }
    let mut mounts = mounts.clone();
    mounts.insert("objects".to_owned(), scratch.join("objects"));
    let workspace = Workspace { folder: scratch.join("link"), mounts: &mounts };
    workspace.link_mounts()?;
    let outcome = unit::link(plan, &workspace, &AsInstalled { installed, folder: &workspace.folder })?;
    if outcome.failure.is_some() {
        return Err(diagnose::explain(root, plan, None, &outcome.output));
    }
    files::rename(&workspace.folder.join("out").join(plan.library()), &linked.library)
}
