//! Decides what becomes of each file that the tables of one backend list, and with which flags.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{
    Sources,
    flag_files::{self, ResolvedFlags},
    reach::SearchPath,
};
use crate::{
    backend::{Definition, Group, Language, SourceTable, instructions},
    cxx::includes::{self, Includes},
    kernel::manifest::flags::{self, Dialect},
    platform::System,
    support::{Error, relative},
};

/// The extensions of sources and libraries. A file with one that is neither built nor included gets a note.
const NOT_HEADERS: &str = "cu hip sycl mm m metal asm f f90 cppm ixx rs ptx cubin o obj a lib so dylib dll";

/// The sources that share a recipe.
pub struct Members<'a> {
    pub group: Group<'a>,
    /// Sorted.
    pub paths: Vec<&'a str>,
    pub search: SearchPath,
    /// What the flags have the compiler read.
    pub from_flags: Includes,
}

pub struct ListedFiles<'a> {
    pub groups: Vec<Members<'a>>,
    /// The static libraries, in the order of `src`.
    pub archives: Vec<&'a str>,
    /// The files that are not compiled, sorted.
    pub headers: Vec<&'a str>,
    /// Every file, with its position in the order of `src`.
    pub positions: BTreeMap<&'a str, usize>,
    pub flags: AllFlags,
    pub errors: Vec<Error>,
    pub notices: Vec<String>,
}

pub struct AllFlags {
    /// For every C++ file.
    common: ResolvedFlags,
    /// By table.
    cxx: Vec<ResolvedFlags>,
    device: Vec<ResolvedFlags>,
}

impl AllFlags {
    fn resolve(
        tables: &[SourceTable],
        common: &[String],
        sources: &Sources,
        definition: &Definition,
        errors: &mut Vec<Error>,
    ) -> Self {
        let mut resolve = |entries: &[String], dialect| {
            flag_files::resolve(entries, dialect, sources).unwrap_or_else(|error| {
                errors.push(error);
                ResolvedFlags::default()
            })
        };
        let device_dialect = definition.gpu_language.dialect();
        let mut all = Self { common: resolve(common, Dialect::Gnu), cxx: Vec::new(), device: Vec::new() };
        for table in tables {
            all.cxx.push(resolve(table.cxx_flags, Dialect::Gnu));
            all.device.push(resolve(table.section.map_or(&[], |section| &section.device_flags), device_dialect));
        }
        all
    }

    pub fn lists(&self) -> impl Iterator<Item = &ResolvedFlags> {
        let of_tables = self.cxx.iter().zip(&self.device).flat_map(|(cxx, device)| [cxx, device]);
        [&self.common].into_iter().chain(of_tables)
    }
}

impl<'a> ListedFiles<'a> {
    /// `common_flags` are the author's for every C++ file.
    pub fn of(
        tables: &[SourceTable<'a>],
        common_flags: &[String],
        sources: &'a Sources,
        definition: &Definition,
        system: System,
    ) -> Self {
        let mut errors = Vec::new();
        let flags = AllFlags::resolve(tables, common_flags, sources, definition, &mut errors);
        let mut listed_in: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        let mut positions = BTreeMap::new();
        for (index, table) in tables.iter().enumerate() {
            for path in table.sources.src.iter().filter_map(|path| sources.find(path)) {
                listed_in.entry(path).or_default().push(index);
                let next = positions.len();
                positions.entry(path).or_insert(next);
            }
        }

        let (object, archive) = if system.is_windows() { ("obj", "lib") } else { ("o", "a") };
        let mut by_recipe: BTreeMap<(&[usize], Language), Vec<&str>> = BTreeMap::new();
        let mut headers = Vec::new();
        let mut archives = Vec::new();
        for (&path, indices) in &listed_in {
            let cargo_manifest = indices.iter().find_map(|&index| tables[index].section?.cargo_manifest.as_deref());
            let language = match extension(path) {
                _ if cargo_manifest.is_some() => (cargo_manifest == Some(path)).then_some(Language::Rust),
                _ if let own @ Some(Language::C | Language::Assembly | Language::AssemblyWithCpp) =
                    Language::of_path(path) =>
                {
                    own
                }
                other if other == object => {
                    let is_on_link_line = flags.lists().any(|list| list.link_files.contains(path));
                    (!is_on_link_line).then_some(Language::Object)
                }
                other => definition.language(other, indices.iter().any(|&index| tables[index].section.is_some())),
            };
            match language {
                Some(language) => by_recipe.entry((indices, language)).or_default().push(path),
                None => headers.push(path),
            }
            if cargo_manifest.is_none() && extension(path) == archive {
                archives.push(path);
            }
        }
        archives.sort_by_key(|path| positions[path]);
        let mut groups = Vec::new();
        for ((indices, language), paths) in by_recipe {
            groups.push(Members::new(language, paths, indices, tables, &flags));
        }
        let mut listed = Self { groups, archives, headers, positions, flags, errors, notices: Vec::new() };
        listed.keep_included_as_headers(sources);
        listed
    }

    /// Upstream builds no C, assembly or object. So a kernel may list such a file only for another to include it.
    fn keep_included_as_headers(&mut self, sources: &'a Sources) {
        let is_optional = |members: &&Members| {
            use Language::{Assembly, AssemblyWithCpp, C, Object};
            matches!(members.group.language, C | Assembly | AssemblyWithCpp | Object)
        };
        let optional: HashSet<&str> =
            self.groups.iter().filter(is_optional).flat_map(|members| &members.paths).copied().collect();
        if optional.is_empty() {
            return;
        }
        // By included file, the source that includes it.
        let mut includers: BTreeMap<&str, &str> = BTreeMap::new();
        let (later, first): (Vec<&Members>, Vec<&Members>) = self.groups.iter().partition(is_optional);
        for members in first.into_iter().chain(later).filter(|members| members.group.language.can_include()) {
            let mut seen = HashSet::new();
            for &source in &members.paths {
                if !includers.contains_key(source) {
                    for path in members.included_by(source, &optional, &mut seen, sources) {
                        includers.entry(path).or_insert(source);
                    }
                }
            }
        }
        for (path, includer) in &includers {
            self.notices.push(format!("{path} is not built by itself, since {includer} includes it"));
        }
        for members in &mut self.groups {
            members.paths.retain(|path| !includers.contains_key(path));
        }
        self.groups.retain(|members| !members.paths.is_empty());
        self.headers.extend(includers.into_keys());
        self.headers.sort_unstable();
    }

    /// A note for each source or library that is not built, and that no compiler or linker is `given`.
    pub fn notes_on_unused(&self, is_given: impl Fn(&str) -> bool) -> Vec<String> {
        let mut notes = Vec::new();
        for path in &self.headers {
            let extension = extension(path);
            let is_header = NOT_HEADERS.split(' ').all(|known| !known.eq_ignore_ascii_case(extension));
            if !is_header && !is_given(path) && !self.archives.contains(path) {
                notes.push(format!(
                    "{path} is listed, but this variant neither compiles nor links `.{extension}` files"
                ));
            }
        }
        notes
    }
}

impl<'a> Members<'a> {
    /// `indices` say which of the `tables` list the `paths`.
    fn new(
        language: Language,
        paths: Vec<&'a str>,
        indices: &[usize],
        tables: &[SourceTable<'a>],
        all: &AllFlags,
    ) -> Self {
        let tables: Vec<SourceTable> = indices.iter().map(|&index| tables[index]).collect();
        let mut includes: Vec<String> = Vec::new();
        // Kernels count on `csrc` being on the include path.
        for folder in tables.iter().flat_map(|table| &table.sources.include).map(String::as_str).chain(["csrc"]) {
            if includes.iter().all(|earlier| earlier != folder) {
                includes.push(folder.to_owned());
            }
        }

        let mut cxx = Vec::new();
        let mut device = Vec::new();
        let mut own_options = Vec::new();
        if language.takes_cxx_flags() {
            cxx.push(&all.common);
        }
        for &index in indices {
            if language.takes_cxx_flags() {
                cxx.push(&all.cxx[index]);
            }
            // An object is taken to need the instructions that its section does.
            if language.takes_cxx_flags() || language == Language::Object {
                own_options.extend(flags::spelled_out(&all.cxx[index].flags.compiler, Dialect::Gnu));
            }
            if language.is_for_gpu() {
                device.push(&all.device[index]);
                own_options.extend(flags::spelled_out(&all.device[index].flags.compiler, language.dialect()));
            }
        }

        let mut search = SearchPath { quote_folders: Vec::new(), folders: includes.clone() };
        // Nothing tells us which files cargo reads.
        let mut from_flags = Includes { embeds: language == Language::Rust, ..Includes::default() };
        for list in cxx.iter().chain(&device) {
            search.quote_folders.extend_from_slice(&list.quote_folders);
            search.folders.extend_from_slice(&list.include_folders);
            from_flags.names.extend(list.first_headers.iter().map(|name| (name.clone(), true)));
            from_flags.embeds |= list.reads_other_files;
        }
        search.folders.extend(cxx.iter().chain(&device).flat_map(|list| &list.system_folders).cloned());

        let joined = |lists: &[&ResolvedFlags]| lists.iter().flat_map(|list| &list.flags.compiler).cloned().collect();
        let group = Group {
            language,
            tables,
            includes,
            cxx_flags: joined(&cxx),
            device_flags: joined(&device),
            instructions: instructions::chosen_by(&own_options),
        };
        Self { group, paths, search, from_flags }
    }

    /// The `optional` files that `source` includes or embeds, itself or through headers that are not `seen`.
    fn included_by(
        &self,
        source: &'a str,
        optional: &HashSet<&str>,
        seen: &mut HashSet<&'a str>,
        sources: &'a Sources,
    ) -> BTreeSet<&'a str> {
        let forced = self.from_flags.names.iter().filter_map(|(name, _)| self.search.find(sources, "", name, true));
        let mut found: BTreeSet<&str> = forced.collect();
        let mut pending: Vec<&str> = found.iter().copied().chain([source]).collect();
        while let Some(path) = pending.pop() {
            if !seen.insert(path) {
                continue;
            }
            let Includes { names, embedded, .. } = &sources.code(path).includes;
            for (name, is_quoted) in names {
                let Some(target) = self.search.find(sources, path, name, *is_quoted) else { continue };
                if !optional.contains(target) || includes::is_live(&sources.content(path), name) {
                    found.insert(target);
                    pending.push(target);
                }
            }
            for name in embedded {
                let from_root = || self.search.find(sources, "", name, true);
                let in_plan = || sources.find(&relative::join("", name.strip_prefix("src/")?)?);
                let Some(target) = from_root().or_else(in_plan) else { continue };
                found.insert(target);
                if sources.is_text(target) {
                    pending.push(target);
                }
            }
        }
        found.retain(|path| *path != source && optional.contains(path));
        found
    }
}

fn extension(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(_, extension)| extension)
}
