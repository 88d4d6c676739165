//! Turns the sections of one backend into units.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    HeaderSet, Language, Native, Unit,
    sources::{REGISTRATION_HEADER, Reach, Resolver, Sources},
};
use crate::{
    manifest::{self, Section},
    support::{assets, digest::Sha256},
};

/// A table that lists sources: the binding, or a section.
#[derive(Clone, Copy, Debug)]
pub struct Table<'a> {
    pub sources: &'a manifest::Sources,
    pub section: Option<&'a Section>,
    /// The table's own, or those that replace them on this processor.
    pub cxx_flags: &'a [String],
}

/// The sources that have one language and are listed in the same tables. They share a recipe.
#[derive(Debug)]
pub struct Group<'a> {
    pub language: Language,
    pub tables: Vec<Table<'a>>,
    /// Relative to the kernel's folder.
    pub includes: Vec<String>,
}

/// What the variants with the same sections share.
#[derive(Debug)]
pub struct Shared<'a> {
    pub native: Arc<Native>,
    pub groups: Vec<Group<'a>>,
    pub digest: Sha256,
    pub notices: Vec<String>,
}

fn extension(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(_, extension)| extension)
}

/// `language_of` gives the language of a file name's extension, if this backend compiles it.
pub fn arrange<'a>(
    tables: &[Table<'a>],
    sources: &Sources,
    language_of: impl Fn(&str) -> Option<Language>,
) -> Shared<'a> {
    let mut listed_in: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (index, table) in tables.iter().enumerate() {
        for path in table.sources.src.iter().filter(|path| sources.sha256(path).is_some()) {
            listed_in.entry(path).or_default().push(index);
        }
    }
    let mut members: BTreeMap<(&[usize], Language), Vec<&str>> = BTreeMap::new();
    let mut headers = Vec::new();
    for (&path, indices) in &listed_in {
        match language_of(extension(path)) {
            Some(language) => members.entry((indices, language)).or_default().push(path),
            None => headers.push(path),
        }
    }
    let mut groups: Vec<(Group, Vec<&str>)> = members
        .into_iter()
        .map(|((indices, language), paths)| {
            (group(language, indices.iter().map(|&index| tables[index]).collect()), paths)
        })
        .collect();
    // The linker keeps the first copy of an inline function, which must not need AVX-512, say.
    groups.sort_by_key(|(group, _)| {
        group.tables.iter().flat_map(|table| table.cxx_flags).filter(|flag| flag.starts_with("-m")).count()
    });

    let mut native = Native::default();
    let mut set_indices: HashMap<HeaderSet, usize> = HashMap::new();
    for (recipe, (group, paths)) in groups.iter().enumerate() {
        let mut resolver = Resolver::new(sources, &group.includes, &headers);
        let mut seen: HashMap<*const Reach, (Arc<Reach>, usize)> = HashMap::new();
        for &path in paths {
            let (reach, uses_name) = resolver.reach(path);
            let (_, set) = seen.entry(Arc::as_ptr(&reach)).or_insert_with(|| {
                let index = *set_indices.entry(header_set(&reach)).or_insert_with_key(|set| {
                    native.header_sets.push(set.clone());
                    native.header_sets.len() - 1
                });
                (Arc::clone(&reach), index)
            });
            native.units.push(Unit { source: path.to_owned(), recipe, headers: *set, uses_name });
        }
    }

    let reached: BTreeSet<&str> = native.header_sets.iter().flat_map(|set| &set.files).map(String::as_str).collect();
    let visible = listed_in.keys().chain(&reached);
    let files = visible.filter_map(|&path| Some((path.to_owned(), sources.sha256(path)?))).collect();
    let notices = (headers.iter())
        .filter(|path| ["c", "cu", "hip", "mm", "s", "S"].contains(&extension(path)) && !reached.contains(*path))
        .map(|path| format!("{path} is listed, but this backend does not compile `.{}` files", extension(path)))
        .collect();
    native.files = files;
    let headers: Vec<&str> =
        native.files.keys().map(String::as_str).filter(|path| language_of(extension(path)).is_none()).collect();
    native.shadows = groups.iter().map(|(group, _)| shadows(&group.includes, &headers)).collect();
    native.generated = generated(&native.header_sets);
    let digest = Sha256::of_value(&native);
    Shared { native: Arc::new(native), groups: groups.into_iter().map(|(group, _)| group).collect(), digest, notices }
}

fn group(language: Language, tables: Vec<Table>) -> Group {
    let mut includes: Vec<String> = Vec::new();
    // Kernels count on `csrc` being on the include path.
    for folder in tables.iter().flat_map(|table| &table.sources.include).map(String::as_str).chain(["csrc"]) {
        if includes.iter().all(|earlier| earlier != folder) {
            includes.push(folder.to_owned());
        }
    }
    Group { language, tables, includes }
}

/// `folder` of the kernel, as seen in the build folder's `mount`.
pub fn mounted(mount: &str, folder: &str) -> String {
    if folder == "." { mount.to_owned() } else { format!("{mount}/{folder}") }
}

/// `generated/` mirrors the kernel's folders, so `"../torch-ext/registration.h"` works there as it is written.
fn header_set(reach: &Reach) -> HeaderSet {
    HeaderSet {
        files: reach.files.iter().cloned().collect(),
        generated_folders: reach.registration_bases.iter().map(|base| mounted("generated", base)).collect(),
        probes: reach.probes,
    }
}

fn generated(sets: &[HeaderSet]) -> BTreeMap<String, String> {
    let folders =
        sets.iter().flat_map(|set| &set.generated_folders).filter_map(|folder| folder.strip_prefix("generated/"));
    let header = (REGISTRATION_HEADER.to_owned(), assets::text("templates/registration.h").to_owned());
    folders.map(|folder| (format!("{folder}/"), String::new())).chain([header]).collect()
}

/// `headers` is sorted, so those in one folder are found without a look at the rest.
fn shadows(includes: &[String], headers: &[&str]) -> Sha256 {
    let inside = |folder: &String| {
        let prefix = if folder == "." { String::new() } else { format!("{folder}/") };
        let rest = &headers[headers.partition_point(|path| *path < prefix.as_str())..];
        &rest[..rest.partition_point(|path| path.starts_with(&prefix))]
    };
    Sha256::of_value(&includes.iter().flat_map(inside).collect::<BTreeSet<_>>())
}
