//! Turns the sections of one backend into units.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    HeaderSet, Language, Native, Unit, instructions,
    sources::{REGISTRATION_HEADER, Reach, Resolver, Sources},
};
use crate::{
    manifest::{
        self, Section,
        flags::{self, Dialect},
    },
    support::{assets, digest::Sha256},
    target::Backend,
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
    /// The flags of its tables that choose the processor's instructions.
    pub instructions: Vec<String>,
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
    let mut positions: HashMap<&str, usize> = HashMap::new();
    for (index, table) in tables.iter().enumerate() {
        for path in table.sources.src.iter().filter(|path| sources.sha256(path).is_some()) {
            listed_in.entry(path).or_default().push(index);
            let next = positions.len();
            positions.entry(path).or_insert(next);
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
    let groups: Vec<(Group, Vec<&str>)> = members
        .into_iter()
        .map(|((indices, language), paths)| {
            (group(language, indices.iter().map(|&index| tables[index]).collect()), paths)
        })
        .collect();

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

    // Statics are initialised in the order of the link, which is that of `src`. But the linker also keeps the first
    // copy of an inline function, so code that needs a greater instruction set comes after all that does not.
    let ranks: Vec<_> = groups.iter().map(|(group, _)| instructions::rank(&group.instructions)).collect();
    native.units.sort_by_cached_key(|unit| (ranks[unit.recipe], positions[unit.source.as_str()]));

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
    let mut options = Vec::new();
    for table in &tables {
        if language == Language::Cxx {
            options.extend(flags::spelled_out(table.cxx_flags, Dialect::Gnu));
        }
        // All of an XPU section's sources are compiled as SYCL.
        if let Some(section) = table.section.filter(|it| language != Language::Cxx || it.backend == Backend::Xpu) {
            options.extend(flags::spelled_out(&section.device_flags, language.dialect()));
        }
    }
    Group { language, tables, includes, instructions: instructions::chosen_by(&options) }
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
