//! `kernel-builder.toml`: the optional settings that `build.toml` has no place for.

use std::{collections::BTreeMap, path::PathBuf};

use crate::{
    support::{digest::Sha256, error::Place},
    target::Version,
};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// `snapshot = "2026-07-29"`, with where it stands.
    pub snapshot: Option<(String, Place)>,
    pub matrix: Matrix,
    /// `[headers.<name>]`.
    pub headers: BTreeMap<String, HeaderPin>,
    /// `[test] packages`: Python requirements of the kernel's tests.
    pub test_packages: Vec<String>,
}

/// `[matrix]`.
#[derive(Clone, Debug, Default)]
pub struct Matrix {
    /// `torch`: these releases instead of the snapshot's.
    pub torch: Option<(Vec<Version>, Place)>,
    /// `exclude`: globs over variant names.
    pub exclude: Vec<glob::Pattern>,
}

/// A header library that the author pins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeaderPin {
    pub origin: HeaderOrigin,
    /// `sha256`: of the archive, or the NAR hash of the folder.
    pub sha256: Sha256,
    /// `include`: its folders that go on the include path; `["include"]` by default.
    pub include: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HeaderOrigin {
    /// `url`: a tar or zip archive.
    Url(String),
    /// `path`: such an archive or a folder, as written: absolute, or relative to the kernel's folder.
    Path(PathBuf),
}
