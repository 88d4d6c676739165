//! A component: pinned archives, and what to keep of them.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::support::{digest::Sha256, http};

/// Unpacks into one folder. `lib/toolchains/components.toml` explains the fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Component {
    pub name: String,
    pub archives: Vec<Archive>,
    pub keep: Vec<String>,
    pub skip: Vec<String>,
    pub stubs: Vec<String>,
    pub include: Vec<String>,
    pub tree: Option<Tree>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Archive {
    #[serde(flatten)]
    pub origin: Origin,
    pub size: Option<u64>,
    pub sha256: Sha256,
    pub inside: Option<String>,
    pub into: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// `subdir/file` in conda-forge.
    Conda(String),
    /// A file name in the Python package index.
    Wheel(String),
    Url(String),
    /// An archive, or a folder whose NAR hash is the archive's `sha256`.
    Path(PathBuf),
}

/// Files of one commit, however they arrive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Tree {
    pub github: String,
    pub tag: String,
    pub commit: String,
    pub nar_hash: Sha256,
    /// The environment variable that may name a local checkout.
    pub variable: String,
}

impl Component {
    /// Names the unpacked files. Where the archives come from plays no part.
    pub fn id(&self) -> Sha256 {
        let archives: Vec<_> = self.archives.iter().map(|it| (it.sha256, &it.inside, &it.into)).collect();
        let tree = self.tree.as_ref().map(|tree| tree.nar_hash);
        Sha256::of_value(&(archives, &self.keep, &self.skip, &self.stubs, &self.include, tree))
    }

    /// Whether the kernel's author pinned it, not the catalogue.
    pub fn is_authors(&self) -> bool {
        self.archives.iter().any(|archive| matches!(archive.origin, Origin::Url(_) | Origin::Path(_)))
    }
}

impl Archive {
    pub fn file_name(&self) -> String {
        let path = match &self.origin {
            Origin::Conda(path) | Origin::Wheel(path) => path.clone(),
            Origin::Url(url) => http::redact(url),
            Origin::Path(path) => path.display().to_string(),
        };
        path.trim_end_matches('/').rsplit(['/', '\\']).next().unwrap_or_default().to_owned()
    }
}
