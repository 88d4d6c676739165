//! The commit that a kernel is built from.

use std::{collections::BTreeSet, path::Path};

use super::{card, metadata::Revision};
use crate::{
    manifest,
    support::{Error, git, ui},
};

/// They shape a build, though no table lists them.
const DESCRIBING_FILES: [&str; 4] = [manifest::FILE_NAME, manifest::SETTINGS_FILE_NAME, "flake.lock", card::FILE_NAME];

/// `None` outside git. It is dirty if one of `inputs` differs from the commit, or a file has been deleted.
pub fn revision<'a>(root: &Path, inputs: impl Iterator<Item = &'a str>) -> Option<Revision> {
    let head = git::ask(root, &["rev-parse", "HEAD", "--show-prefix"]).inspect_err(warn_if_distrusted).ok()?;
    let (commit, prefix) = head.strip_suffix('\n')?.split_once('\n')?;
    let status = ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--", ".", ":!build"];
    let status = git::ask(root, &status).ok()?;
    let inputs: BTreeSet<&str> = inputs.chain(DESCRIBING_FILES).collect();
    let dirty = status.split('\0').filter_map(|entry| entry.split_at_checked(3)).any(|(state, path)| {
        state.contains('D') || path.strip_prefix(prefix).is_some_and(|path| inputs.contains(path))
    });
    Some(Revision { commit: commit.to_owned(), dirty })
}

/// As in a container that mounts another user's checkout. No repository, or no commit yet, is no fault.
fn warn_if_distrusted(error: &Error) {
    if error.to_string().contains("safe.directory") {
        ui::warning(&error.clone().context("the variants will not record their commit"));
    }
}
