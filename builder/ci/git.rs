//! Asks git about the repository that holds a folder.

use std::path::{Path, PathBuf};

use crate::support::{
    Error, IoContext, Result,
    process::{Command, is_secret},
};

/// What git prints on stdout.
pub fn ask(folder: &Path, arguments: &[&str]) -> Result<String> {
    let git = Command::new("git").inheriting(|name| !is_secret(name)).arguments([Path::new("-C"), folder]);
    let output = git.arguments(arguments).prepare().output().doing("run", Path::new("git"))?;
    if !output.status.success() {
        let error = Error::new(format!("`git {}` failed in {}", arguments[0], folder.display()));
        return Err(error.note(String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The top of the working tree, with links resolved.
pub fn top(folder: &Path) -> Result<PathBuf> {
    let top = PathBuf::from(ask(folder, &["rev-parse", "--show-toplevel"])?.trim_end_matches(['\r', '\n']));
    top.canonicalize().doing("find", &top)
}
