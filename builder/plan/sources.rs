//! A kernel's files, read once for all variants: their hashes, and which include which.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::Path,
    sync::Arc,
};

use super::{
    includes::{self, Includes},
    shipped::{LeftOut, PackageFiles},
};
use crate::{
    manifest::Manifest,
    support::{Error, Result, digest::Sha256, files, parallel, relative},
};

/// Generated, and reached as if it were in the kernel's folder.
pub const REGISTRATION_HEADER: &str = "torch-ext/registration.h";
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
}

#[derive(Debug)]
struct Source {
    sha256: Sha256,
    text_sha256: Sha256,
    includes: Includes,
    mentions_name: bool,
}

/// What a source reaches through its includes.
#[derive(Debug, Default)]
pub struct Reach {
    pub files: BTreeSet<String>,
    pub mentions_name: bool,
    pub probes: bool,
    /// The folders from which the generated header is looked up.
    pub registration_bases: BTreeSet<String>,
}

impl Sources {
    pub fn read(manifest: &Manifest) -> Result<Self> {
        let PackageFiles { shipped: package, left_out } = PackageFiles::find(manifest)?;
        let tables = manifest.binding().into_iter().chain(manifest.sections.iter().map(|section| &section.sources));
        let mut listed: BTreeSet<&String> = tables.flat_map(|sources| &sources.src).collect();
        listed.retain(|path| *path != REGISTRATION_HEADER);
        let mut paths: BTreeSet<&String> = listed.iter().copied().chain(&package).collect();
        // The manifest has already refused or warned of what is missing.
        paths.retain(|path| manifest.root.join(path).is_file());
        let paths: Vec<&String> = paths.into_iter().collect();
        let read = parallel::map(&paths, parallel::cores().min(1 + paths.len() / 500), |&path| {
            let bytes = files::read(&manifest.root.join(path))?;
            let is_python = path.ends_with(".py") || path.ends_with(".pyi");
            let source = Source {
                sha256: Sha256::of(&bytes),
                text_sha256: Sha256::of_text(&bytes),
                includes: if is_python { Includes::default() } else { includes::scan(&bytes) },
                mentions_name: [NAME_MACRO, TVM_FFI_NAME_MACRO]
                    .iter()
                    .any(|name| memchr::memmem::find(&bytes, name.as_bytes()).is_some()),
            };
            Ok((path.clone(), source))
        });
        let listed = listed.into_iter().cloned().collect();
        Ok(Self { files: read.into_iter().collect::<Result<_>>()?, package, left_out, listed })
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

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }
}

/// What decides a source's reach: its folder, its includes, and whether a macro makes one.
type Start<'a> = (&'a str, &'a [(String, bool)], bool);

/// Follows includes for sources that share their include folders.
pub struct Resolver<'a> {
    sources: &'a Sources,
    folders: &'a [String],
    /// What a computed include may name.
    headers: &'a [&'a str],
    /// Thousands of generated sources tend to have the same few includes.
    known: HashMap<Start<'a>, Arc<Reach>>,
}

impl<'a> Resolver<'a> {
    pub fn new(sources: &'a Sources, folders: &'a [String], headers: &'a [&'a str]) -> Self {
        Self { sources, folders, headers, known: HashMap::new() }
    }

    /// What `path` reaches, and whether it or any of that mentions the ops name.
    pub fn reach(&mut self, path: &'a str) -> (Arc<Reach>, bool) {
        let Some(source) = self.sources.files.get(path) else { return Default::default() };
        let Includes { names, computed, probes } = &source.includes;
        let key = (folder_of(path), names.as_slice(), *computed);
        let reach = match self.known.get(&key) {
            Some(reach) if reach.probes || !probes => Arc::clone(reach),
            _ => Arc::new(self.follow(path, source)),
        };
        self.known.insert(key, Arc::clone(&reach));
        let mentions_name = source.mentions_name || reach.mentions_name;
        (reach, mentions_name)
    }

    fn follow(&self, path: &'a str, source: &'a Source) -> Reach {
        let mut reach = Reach::default();
        let mut pending = vec![(path, source)];
        let mut computed = false;
        while let Some((path, source)) = pending.pop() {
            reach.probes |= source.includes.probes;
            let mut found = Vec::new();
            if source.includes.computed && !std::mem::replace(&mut computed, true) {
                found.extend(self.headers.iter().map(|header| (*header).to_owned()));
                reach.registration_bases.insert(folder_of(REGISTRATION_HEADER).to_owned());
            }
            for (name, quoted) in &source.includes.names {
                let bases = quoted.then(|| folder_of(path)).into_iter().chain(self.folders.iter().map(String::as_str));
                for (base, target) in bases.filter_map(|base| Some((base, relative::join(base, name)?))) {
                    if target == REGISTRATION_HEADER {
                        reach.registration_bases.insert(base.to_owned());
                        break;
                    }
                    if self.sources.files.contains_key(&target) {
                        found.push(target);
                        break;
                    }
                }
            }
            for (path, source) in found.iter().filter_map(|path| self.sources.files.get_key_value(path)) {
                if reach.files.insert(path.clone()) {
                    reach.mentions_name |= source.mentions_name;
                    pending.push((path, source));
                }
            }
        }
        reach
    }
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or(".", |(folder, _)| folder)
}
