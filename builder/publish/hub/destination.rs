//! Which repository and branches an upload goes to.

use std::path::Path;

use super::UploadOptions;
use crate::{
    kernel::manifest::{FILE_NAME, Manifest, repo_id_problem},
    support::{Error, Result, ui},
};

pub const MAIN: &str = "main";

pub struct Destination {
    pub repo_id: String,
    pub branch: String,
    /// Whether the variants go to `main` as well.
    pub also_main: bool,
}

/// The `build.toml` of `dir`, if it has one. A broken one is fatal unless the options replace all that it would say.
pub fn manifest(dir: &Path, options: &UploadOptions) -> Result<Option<Manifest>> {
    if dir.join(FILE_NAME).symlink_metadata().is_err() {
        return Ok(None);
    }
    match Manifest::read_without_sources(dir) {
        Ok(manifest) => Ok(Some(manifest)),
        Err(error) if options.repo_id.is_some() && options.branch.is_some() => {
            ui::warning(&error.context("going by --repo-id and --branch alone"));
            Ok(None)
        }
        Err(error) => Err(error.hint("build.toml may name the branch: mend it, or give both --repo-id and --branch")),
    }
}

impl Destination {
    pub fn choose(manifest: Option<&Manifest>, version: u64, options: &UploadOptions) -> Result<Self> {
        let repo_id = options.repo_id.clone().or_else(|| manifest?.repo_id.clone()).ok_or_else(|| {
            Error::new("no repository to upload to")
                .hint("give --repo-id OWNER/NAME, or set `repo-id` under [general.hub] in build.toml")
        })?;
        Error::all(repo_id_problem(&repo_id))?;
        let named = options.branch.clone().or_else(|| manifest?.branch.clone());
        let also_main = options.also_main && named.is_none() && version == 1;
        let branch = named.unwrap_or_else(|| format!("v{version}"));
        if !is_branch(&branch) {
            return Err(Error::new(format!("`{branch}` is not a branch name"))
                .hint("use a name that git accepts, without `refs/`, such as v1"));
        }
        Ok(Self { repo_id, branch, also_main })
    }
}

/// The rules of `git check-ref-format --branch`.
fn is_branch(name: &str) -> bool {
    name.split('/').all(|part| !(part.is_empty() || part.starts_with('.') || part.ends_with(".lock")))
        && !name.contains(|letter: char| letter.is_control() || " ~^:?*[\\".contains(letter))
        && !(name.contains("..") || name.contains("@{") || name.ends_with('.') || name == "HEAD")
        && !(name.starts_with('-') || name.starts_with("refs/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_would_change_an_address_are_refused() {
        assert!(repo_id_problem("kernels-community/flash_attn2.x").is_none() && is_branch("pr-12/try#1"));
        for id in ["relu", "a/b/c", "a/", "../b", "a/b?x", "a/b.git", "a/caf\u{e9}", "a /b"] {
            assert!(repo_id_problem(id).is_some(), "{id}");
        }
        for branch in ["", "..", "a//b", "a b", "refs/pr/1", "v1\n", "-x", "a.lock"] {
            assert!(!is_branch(branch), "{branch}");
        }
    }
}
