//! A kernel's files, read once for all variants: their hashes, and which include which.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use super::{
    generated::REGISTRATION_HEADER,
    includes::{self, Includes},
    ops_name::{self, NameUse},
    pybind11,
    shipped::{LeftOut, PackageFiles},
};
use crate::{
    kernel::manifest::{Framework, Manifest},
    support::{Error, Result, digest::Sha256, files, parallel},
};

pub const NAME_MACRO: &str = "TORCH_EXTENSION_NAME";
pub const TVM_FFI_NAME_MACRO: &str = "TVM_FFI_EXTENSION_NAME";

#[derive(Debug)]
pub struct Sources {
    files: BTreeMap<String, Source>,
    /// The files of the Python package that ship.
    pub package: Vec<String>,
    /// The rest of the package.
    pub left_out: Vec<LeftOut>,
    /// The files that the `src` lists name, sorted, whether or not they exist.
    pub listed: Vec<String>,
    /// Whether the kernel is compiled with the headers of torch and Python.
    pub(super) is_for_torch: bool,
}

#[derive(Debug)]
pub(super) struct Source {
    sha256: Sha256,
    text_sha256: Sha256,
    pub includes: Includes,
    pub mentions_name: bool,
    pub name_use: NameUse,
    pub uses_pybind11: bool,
    /// A use of pybind11 that cannot compile with ours.
    pub beyond_pybind11: Option<Error>,
    /// Whether it holds nothing but `#include` lines and comments.
    pub only_includes: bool,
}

impl Sources {
    pub fn read(manifest: &Manifest) -> Result<Self> {
        let PackageFiles { shipped: package, left_out } = PackageFiles::find(manifest)?;
        let mut listed: BTreeSet<&String> = manifest.listed_files().collect();
        listed.retain(|path| *path != REGISTRATION_HEADER);
        let mut paths: BTreeSet<&String> = listed.iter().copied().chain(&package).collect();
        // The manifest has already refused or warned of what is missing.
        paths.retain(|path| manifest.root.join(path).is_file());
        let paths: Vec<&String> = paths.into_iter().collect();
        let read = parallel::map(&paths, parallel::cores().min(1 + paths.len() / 500), |&path| {
            let bytes = files::read(&manifest.root.join(path))?;
            let is_python = path.ends_with(".py") || path.ends_with(".pyi");
            let uses_pybind11 = !is_python && pybind11::is_used_by(&bytes);
            let unsupported = if uses_pybind11 { pybind11::unsupported_in(&bytes) } else { Vec::new() };
            let certain = unsupported.into_iter().find(|found| found.is_certain);
            let source = Source {
                uses_pybind11,
                beyond_pybind11: certain.map(|found| found.error(&manifest.root.join(path), &bytes)),
                sha256: Sha256::of(&bytes),
                text_sha256: Sha256::of_text(&bytes),
                includes: if is_python { Includes::default() } else { includes::scan(&bytes) },
                name_use: NameUse::of(&bytes),
                only_includes: includes::is_all(&bytes),
                mentions_name: ops_name::mentions(&bytes) > 0
                    || memchr::memmem::find(&bytes, TVM_FFI_NAME_MACRO.as_bytes()).is_some(),
            };
            Ok((path.clone(), source))
        });
        let listed = listed.into_iter().cloned().collect();
        let is_for_torch = matches!(manifest.framework, Framework::Torch { .. });
        Ok(Self { files: read.into_iter().collect::<Result<_>>()?, package, left_out, listed, is_for_torch })
    }

    pub fn sha256(&self, path: &str) -> Option<Sha256> {
        self.files.get(path).map(|source| source.sha256)
    }

    /// The file's hash, whatever its line endings are.
    pub fn text_sha256(&self, path: &str) -> Option<Sha256> {
        self.files.get(path).map(|source| source.text_sha256)
    }

    /// Reads a file again, and makes sure that it is still what was planned.
    pub fn read_unchanged(root: &Path, path: &str, planned: Sha256) -> Result<Vec<u8>> {
        let bytes = files::read(&root.join(path))?;
        if Sha256::of(&bytes) != planned {
            return Err(Error::new(format!("{path} changed during the build")).hint("build again"));
        }
        Ok(bytes)
    }

    pub(super) fn get(&self, path: &str) -> Option<(&str, &Source)> {
        self.files.get_key_value(path).map(|(path, source)| (path.as_str(), source))
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }
}
