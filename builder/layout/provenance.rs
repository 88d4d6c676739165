//! The commit that a kernel is built from.

use std::{collections::BTreeSet, path::Path};

use super::metadata::Revision;
use crate::support::process::Command;

/// They shape a build, though no table lists them.
const DESCRIBING_FILES: [&str; 4] = ["build.toml", "kernel-builder.toml", "flake.lock", "CARD.md"];

/// `None` outside git. It is dirty if one of `inputs` differs from the commit, or a file has been deleted.
pub fn revision<'a>(root: &Path, inputs: impl Iterator<Item = &'a str>) -> Option<Revision> {
    let git = |arguments: &[&str]| {
        let command =
            Command::new("git").inheriting(|name| ["HOME", "PATH", "XDG_CONFIG_HOME", "SYSTEMROOT"].contains(&name));
        let output = command
            .arguments([Path::new("--no-optional-locks"), Path::new("-C"), root])
            .arguments(arguments)
            .prepare()
            .output()
            .ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
    };
    let head = git(&["rev-parse", "HEAD", "--show-prefix"])?;
    let (commit, prefix) = head.strip_suffix('\n')?.split_once('\n')?;
    let status = git(&["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--", ".", ":!build"])?;
    let inputs: BTreeSet<&str> = inputs.chain(DESCRIBING_FILES).collect();
    let dirty = status.split('\0').filter_map(|entry| entry.split_at_checked(3)).any(|(state, path)| {
        state.contains('D') || path.strip_prefix(prefix).is_some_and(|path| inputs.contains(path))
    });
    Some(Revision { commit: commit.to_owned(), dirty })
}
