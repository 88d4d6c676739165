//! Asks git which files of a folder are source.
//!
//! Git lists what it keeps, not what it ignores, so a file that it fails to mention stays out of the build.

use std::{collections::HashMap, path::Path};

use super::{checkout::Checkout, git::Git, names::SETUP};
use crate::{
    kernel::manifest::PYPROJECT,
    support::{Result, git, process::Command},
};

/// The mode of a submodule in the index.
const GITLINK: &[u8] = b"160000 ";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    /// For a folder: something in it is.
    Tracked,
    Untracked,
    /// With the commit that is recorded for it.
    Submodule(String),
}

#[derive(Default)]
pub struct Listing {
    /// Files and the folders above them, by their paths with `/`. `None` where nothing is ignored.
    names: Option<HashMap<Vec<u8>, Status>>,
    /// If the folder is the top of a repository.
    pub checkout: Option<Checkout>,
}

/// What `git ls-files` says.
#[derive(Default)]
pub struct Listed {
    pub names: HashMap<Vec<u8>, Status>,
    /// In the form that `git update-index -z --index-info` reads.
    index: Vec<u8>,
    modified: Vec<Vec<u8>>,
}

impl Listing {
    /// `recorded` is the commit that the repository above has for `folder`, if that is a submodule.
    pub fn of(git: &Git, folder: &Path, recorded: Option<&str>) -> Result<Self> {
        let has_own_repository = folder.join(".git").exists();
        // All of a source distribution has been published, with the generated files that its rules name.
        if !has_own_repository && folder.join("PKG-INFO").is_file() {
            return Ok(Self::default());
        }
        if git::checkout_of(folder).is_some() {
            match Listed::read(git.users(folder)?, folder) {
                Ok(Listed { names, index, modified }) if has_own_repository => {
                    let checkout = Checkout::read(git, folder, index, modified, recorded)?;
                    return Ok(Self { names: Some(names), checkout });
                }
                Ok(listed) if listed.is_meant_for(folder) => {
                    return Ok(Self { names: Some(listed.names), checkout: None });
                }
                Ok(_) => {}
                // A copy of a submodule has a `.git` that leads nowhere.
                Err(error) if error.to_string().contains("not a git repository") => {}
                Err(error) => return Err(error.context("cannot tell which files git ignores")),
            }
        }
        if !folder.join(".gitignore").is_file() {
            return Ok(Self::default());
        }
        let listed = git::with_empty_repository(git.users(folder)?, folder, |git| Listed::read(git, folder))?;
        Ok(Self { names: Some(listed.names), checkout: None })
    }

    /// `None` for what git ignores, and for a folder with nothing else in it.
    pub fn status(&self, name: &[u8]) -> Option<&Status> {
        match &self.names {
            Some(names) => names.get(name),
            None => Some(&Status::Untracked),
        }
    }

    pub fn has_tracked_files(&self) -> bool {
        self.names.iter().flat_map(HashMap::values).any(|status| *status == Status::Tracked)
    }
}

impl Listed {
    fn read(git: Command, folder: &Path) -> Result<Self> {
        let arguments = ["ls-files", "-z", "-t", "--stage", "--modified", "--others", "--exclude-standard"];
        Ok(Self::parse(&git::exchange(git, folder, &arguments, &[])?))
    }

    pub fn parse(output: &[u8]) -> Self {
        let mut listed = Self::default();
        for line in output.split(|byte| *byte == 0) {
            let [tag, b' ', rest @ ..] = line else { continue };
            if *tag == b'?' {
                // A repository that is no submodule is listed as a folder.
                listed.add(rest.strip_suffix(b"/").unwrap_or(rest), Status::Untracked);
                continue;
            }
            // The mode, the object and the stage come before a tab.
            let Some(tab) = memchr::memchr(b'\t', rest) else { continue };
            let name = &rest[tab + 1..];
            if matches!(tag, b'C' | b'M') {
                listed.modified.push(name.to_vec());
            }
            if *tag != b'C' {
                listed.index.extend_from_slice(rest);
                listed.index.push(0);
                let commit = rest[..tab].strip_prefix(GITLINK).and_then(|rest| rest.split(|byte| *byte == b' ').next());
                let submodule = commit.map(|commit| Status::Submodule(String::from_utf8_lossy(commit).into_owned()));
                listed.add(name, submodule.unwrap_or(Status::Tracked));
            }
        }
        listed
    }

    fn add(&mut self, name: &[u8], status: Status) {
        let of_folders = if status == Status::Untracked { Status::Untracked } else { Status::Tracked };
        self.names.insert(name.to_vec(), status);
        for slash in memchr::memrchr_iter(b'/', name) {
            match self.names.get(&name[..slash]) {
                Some(known) if *known == of_folders || *known == Status::Tracked => break,
                _ => self.names.insert(name[..slash].to_vec(), of_folders.clone()),
            };
        }
    }

    /// The rules of a repository that ignores all of `folder`, or its build's own files, were not written for it.
    fn is_meant_for(&self, folder: &Path) -> bool {
        let present: Vec<&str> = [SETUP, PYPROJECT].into_iter().filter(|name| folder.join(name).exists()).collect();
        if present.is_empty() {
            // Of a submodule that is not checked out, git lists `./`.
            return self.names.keys().any(|name| name != b"." && name != b"./");
        }
        present.iter().any(|name| self.names.contains_key(name.as_bytes()))
    }
}
