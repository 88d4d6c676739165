//! Turns the sections of one backend into units.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use super::{
    HeaderSet, Native, Sources, Surroundings, Unit,
    generated::Generated,
    includes::Includes,
    ops_name::NameUse,
    reach::{self, Reach, Resolver},
};
use crate::{
    backend::{Group, Language, SourceTable, Support, instructions},
    kernel::manifest::flags::{self, Dialect},
    support::{Error, digest::Sha256, relative, ui},
};

/// Headers in folders of these names may take the place of the toolchain's.
const TOOLCHAIN_FOLDERS: [&str; 12] =
    ["ATen", "c10", "torch", "cutlass", "cute", "cub", "thrust", "cuda", "hip", "sycl", "bits", "sys"];

/// What the variants with the same sections share.
#[derive(Debug)]
pub struct Arrangement<'a> {
    pub native: Arc<Native>,
    /// One for each recipe.
    pub groups: Vec<Group<'a>>,
    /// The hash of `native`, and of the generated headers.
    pub digest: Sha256,
    /// The included names that are neither the kernel's nor generated.
    pub foreign_headers: BTreeSet<String>,
    /// What is sure not to compile.
    pub errors: Vec<Error>,
    pub notices: Vec<String>,
    /// Whether the ops name waits for the link. No unit has it then.
    pub is_named_at_link: bool,
}

/// When a library gets its ops name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Naming {
    AtCompile,
    AtLink,
}

/// The files that some tables list.
struct ListedFiles<'a> {
    groups: Vec<(Group<'a>, Vec<&'a str>)>,
    /// Those that are not compiled, sorted.
    headers: Vec<&'a str>,
    /// All of them, each with its place in the order of `src`.
    positions: BTreeMap<&'a str, usize>,
}

/// `common_flags` are the author's for every C++ file. `naming` is the latest that the toolchain allows.
pub fn arrange<'a>(
    tables: &[SourceTable<'a>],
    sources: &Sources,
    support: &dyn Support,
    common_flags: &[String],
    naming: Naming,
) -> Arrangement<'a> {
    let listed = ListedFiles::of(tables, sources, support);
    let mut native = Native::default();
    let (mut repeats, mut foreign_headers, mut errors) = (Vec::new(), BTreeSet::new(), Vec::new());
    let mut set_indices: HashMap<HeaderSet, usize> = HashMap::new();
    for (recipe, (group, paths)) in listed.groups.iter().enumerate() {
        let mut resolver =
            Resolver::new(sources, &group.includes, &listed.headers, has_open_flags(group, common_flags));
        // By reach, and by whether the source itself uses pybind11.
        let mut sets: HashMap<(usize, bool), usize> = HashMap::new();
        for (path, source) in paths.iter().filter_map(|path| sources.get(path)) {
            if source.only_includes && listed.are_compiled_before(path, &source.includes, recipe, sources) {
                repeats.push(path);
                continue;
            }
            let index = resolver.resolve(path, &source.includes);
            let reach = &resolver.reaches[index];
            let headers = *sets.entry((index, source.uses_pybind11)).or_insert_with(|| {
                *set_indices.entry(header_set(reach, source.uses_pybind11)).or_insert_with_key(|set| {
                    native.header_sets.push(set.clone());
                    native.header_sets.len() - 1
                })
            });
            if native.header_sets[headers].generated.binds {
                errors.extend(source.beyond_pybind11.clone());
            }
            let uses_name = source.mentions_name || reach.mentions_name;
            native.units.push(Unit { source: path.to_owned(), recipe, headers, surroundings: 0, uses_name });
        }
        foreign_headers.extend(resolver.reaches.into_iter().flat_map(|reach| reach.foreign));
    }
    // Statics are initialised in the order of the link, which is that of `src`. But the linker also keeps the first
    // copy of an inline function, so code that needs a greater instruction set comes after all that does not.
    let ranks: Vec<_> = listed.groups.iter().map(|(group, _)| instructions::rank(&group.instructions)).collect();
    native.units.sort_by_cached_key(|unit| (ranks[unit.recipe], listed.positions[unit.source.as_str()]));

    let reached: BTreeSet<&str> = native.header_sets.iter().flat_map(|set| &set.files).map(String::as_str).collect();
    let mut notices = Vec::new();
    for path in &listed.headers {
        if ["cu", "hip", "mm", "s", "S"].contains(&extension(path)) && !reached.contains(path) {
            notices.push(format!("{path} is listed, but this backend does not compile `.{}` files", extension(path)));
        }
    }
    if let Some(first) = repeats.first() {
        notices.push(format!(
            "{} left out, such as {first}: each only includes sources that are compiled by themselves",
            ui::count(repeats.len(), "source")
        ));
    }
    let visible = listed.positions.keys().chain(&reached);
    native.files = visible.filter_map(|&path| Some((path.to_owned(), sources.sha256(path)?))).collect();
    add_surroundings(&mut native, &listed, sources);

    let is_named_at_link = naming == Naming::AtLink && can_be_named_at_link(&native, sources);
    for unit in &mut native.units {
        unit.uses_name &= !is_named_at_link;
    }
    let generated: HashSet<&Generated> = native.header_sets.iter().map(|set| &set.generated).collect();
    let digest = Sha256::of_value(&(&native, generated.into_iter().map(Generated::sha256).collect::<BTreeSet<_>>()));
    let groups = listed.groups.into_iter().map(|(group, _)| group).collect();
    Arrangement { native: Arc::new(native), groups, digest, foreign_headers, errors, notices, is_named_at_link }
}

/// Whether the name is used in our own macros alone, of which one is the entry point.
fn can_be_named_at_link(native: &Native, sources: &Sources) -> bool {
    let use_of = |path: &String| sources.get(path).map_or(NameUse::default(), |(_, source)| source.name_use);
    let of_set = |set: &HeaderSet| set.files.iter().map(use_of).fold(NameUse::default(), NameUse::with);
    let of_sets: Vec<NameUse> = native.header_sets.iter().map(of_set).collect();
    let mut whole = NameUse::default();
    for unit in &native.units {
        let (own, generated) =
            (use_of(&unit.source).with(of_sets[unit.headers]), &native.header_sets[unit.headers].generated);
        let has_our_macros =
            (!own.in_registration || generated.has_registration()) && (!own.in_pybind11 || generated.binds);
        if unit.uses_name && !has_our_macros {
            return false;
        }
        whole = whole.with(own);
    }
    whole.has_entry && !whole.elsewhere
}

impl<'a> ListedFiles<'a> {
    /// Whether all that the source at `path` includes are sources of its own `group` that the link has before it.
    /// The linker would keep their code and drop this one's, after it had taken as long as all of them.
    fn are_compiled_before(&self, path: &str, includes: &Includes, group: usize, sources: &Sources) -> bool {
        let (Group { includes: folders, .. }, members) = &self.groups[group];
        let is_earlier = |(name, _): &(String, bool)| {
            let bases = [reach::folder_of(path)].into_iter().chain(folders.iter().map(String::as_str));
            let found =
                bases.filter_map(|base| relative::join(base, name)).find(|target| sources.get(target).is_some());
            found.is_some_and(|target| {
                members.binary_search(&target.as_str()).is_ok()
                    && self.positions[target.as_str()] < self.positions[path]
            })
        };
        !includes.names.is_empty() && includes.names.iter().all(is_earlier)
    }

    fn of(tables: &[SourceTable<'a>], sources: &Sources, support: &dyn Support) -> Self {
        let mut listed_in: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        let mut positions = BTreeMap::new();
        for (index, table) in tables.iter().enumerate() {
            for path in table.sources.src.iter().filter(|path| sources.sha256(path).is_some()) {
                listed_in.entry(path).or_default().push(index);
                let next = positions.len();
                positions.entry(path.as_str()).or_insert(next);
            }
        }
        let tables_at = |indices: &[usize]| -> Vec<SourceTable<'a>> { indices.iter().map(|&it| tables[it]).collect() };
        let mut members: BTreeMap<(&[usize], Language), Vec<&str>> = BTreeMap::new();
        let mut headers = Vec::new();
        let names =
            listed_in.keys().filter_map(|path| sources.get(path)).flat_map(|(_, source)| &source.includes.names);
        let included: HashSet<&str> = names.map(|(name, _)| relative::name_of(name)).collect();
        for (&path, indices) in &listed_in {
            let of_rust = indices.iter().find_map(|&index| tables[index].section?.cargo_manifest.as_deref());
            let language = match extension(path) {
                _ if of_rust.is_some() => (of_rust == Some(path)).then_some(Language::Rust),
                // Upstream compiles no C, so a kernel may list such a file as a header.
                "c" => (!included.contains(relative::name_of(path))).then_some(Language::C),
                other => support.language(other, &tables_at(indices)),
            };
            match language {
                Some(language) => members.entry((indices, language)).or_default().push(path),
                None => headers.push(path),
            }
        }
        let mut groups = Vec::new();
        for ((indices, language), paths) in members {
            groups.push((group(language, tables_at(indices)), paths));
        }
        Self { groups, headers, positions }
    }
}

fn extension(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(_, extension)| extension)
}

fn group(language: Language, tables: Vec<SourceTable>) -> Group {
    let mut includes: Vec<String> = Vec::new();
    // Kernels count on `csrc` being on the include path.
    for folder in tables.iter().flat_map(|table| &table.sources.include).map(String::as_str).chain(["csrc"]) {
        if includes.iter().all(|earlier| earlier != folder) {
            includes.push(folder.to_owned());
        }
    }
    let mut options = Vec::new();
    for table in &tables {
        if language.takes_cxx_flags() {
            options.extend(flags::spelled_out(table.cxx_flags, Dialect::Gnu));
        }
        if let Some(section) = table.section.filter(|_| language.is_for_gpu()) {
            options.extend(flags::spelled_out(&section.device_flags, language.dialect()));
        }
    }
    Group { language, tables, includes, instructions: instructions::chosen_by(&options) }
}

fn has_open_flags(group: &Group, common_flags: &[String]) -> bool {
    // Nothing tells us which files cargo reads.
    if group.language == Language::Rust {
        return true;
    }
    let mut flags: Vec<&String> = common_flags.iter().collect();
    for table in &group.tables {
        flags.extend(table.cxx_flags);
        flags.extend(table.section.iter().flat_map(|section| &section.device_flags));
    }
    flags.into_iter().any(|flag| reach::may_name_files(flag))
}

/// `folder` of the kernel, as seen in the build folder's `mount`.
pub fn mounted(mount: &str, folder: &str) -> String {
    if folder == "." { mount.to_owned() } else { format!("{mount}/{folder}") }
}

fn header_set(reach: &Reach, source_uses_pybind11: bool) -> HeaderSet {
    let binds = !reach.generated.pybind11_headers.is_empty() && (reach.uses_pybind11 || source_uses_pybind11);
    HeaderSet {
        files: reach.files.iter().cloned().collect(),
        generated: Generated { binds, ..reach.generated.clone() },
        is_open: reach.is_open,
    }
}

/// Says for each unit which other files its compiler might look for.
fn add_surroundings(native: &mut Native, listed: &ListedFiles, sources: &Sources) {
    let compiled: BTreeSet<&str> = listed.groups.iter().flat_map(|(_, paths)| paths).copied().collect();
    let all: Vec<&str> = native.files.keys().map(String::as_str).collect();
    let headers: Vec<&str> = all.iter().copied().filter(|path| !compiled.contains(path)).collect();
    let reached: BTreeSet<&str> = native.header_sets.iter().flat_map(|set| &set.files).map(String::as_str).collect();

    let mut indices: HashMap<(&[String], bool), usize> = HashMap::new();
    for unit in &mut native.units {
        let includes = listed.groups[unit.recipe].0.includes.as_slice();
        let is_open = native.header_sets[unit.headers].is_open;
        unit.surroundings = *indices.entry((includes, is_open)).or_insert_with(|| {
            let mut withheld: BTreeSet<&str> = if is_open { compiled.clone() } else { BTreeSet::new() };
            let mut overrides = BTreeSet::new();
            let mut resolver = Resolver::new(sources, includes, &listed.headers, false);
            for folder in includes {
                for (path, source) in inside(folder, &headers).iter().filter_map(|path| sources.get(path)) {
                    withheld.insert(path);
                    if source.includes.wraps || !reached.contains(path) || is_named_like_toolchains(folder, path) {
                        overrides.insert(path.to_owned());
                        resolver.resolve(path, &source.includes);
                    }
                }
            }
            overrides.extend(resolver.reaches.into_iter().flat_map(|reach| reach.files));
            native.surroundings.push(Surroundings {
                withheld: withheld.into_iter().map(str::to_owned).collect(),
                folders: includes.iter().filter(|it| *it != "." && !inside(it, &all).is_empty()).cloned().collect(),
                overrides: overrides.into_iter().collect(),
            });
            native.surroundings.len() - 1
        });
    }
}

fn is_named_like_toolchains(folder: &str, path: &str) -> bool {
    let name = if folder == "." { path } else { &path[folder.len() + 1..] };
    name.split_once('/').is_some_and(|(top, _)| TOOLCHAIN_FOLDERS.contains(&top))
}

/// Those of the sorted `paths` that are in `folder`, found without a look at the rest.
fn inside<'a>(folder: &str, paths: &'a [&'a str]) -> &'a [&'a str] {
    let prefix = if folder == "." { String::new() } else { format!("{folder}/") };
    let rest = &paths[paths.partition_point(|path| *path < prefix.as_str())..];
    &rest[..rest.partition_point(|path| path.starts_with(&prefix))]
}
