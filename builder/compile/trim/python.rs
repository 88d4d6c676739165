//! Python.h, pybind11, and those of torch's headers that include them ("Python's side" of torch).
//!
//! A unit that uses any of it gets Python.h and pybind11 whole, and torch's type casters with them. Most units of a
//! project include `<torch/extension.h>` and use none of it. They get stand-ins, which are the same for every Python.
//! A `.cu` file that only binds its functions needs the real headers, but any Python's give it the same GPU code.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::LazyLock,
};

use super::{
    Names,
    directives::DirectiveRole,
    index::{API_FOLDER, File, Index},
    item::{FileId, Item, Kind},
    probes::Probes,
};
use crate::{
    cxx::words::{PY, PYBIND11},
    support::assets,
};

const PYTHON_HEADERS: [&str; 4] = ["Python.h", "frameobject.h", "pythread.h", "structseq.h"];
const PYBIND11_FOLDER: &str = "pybind11/";
/// Those that the stand-in can replace. Others bring more, such as Eigen.
const PYBIND11_HEADERS: [&str; 9] =
    ["pybind11.h", "cast.h", "complex.h", "functional.h", "numpy.h", "operators.h", "pytypes.h", "stl.h", "stl_bind.h"];
/// The headers by which a unit may come to Python's side without wanting it. We know that what they include there has no
/// effect unless it is used. Others may have one, such as a static initialiser that we cannot parse.
const ENTRANCES: [&str; 3] = ["torch/extension.h", "torch/python.h", "torch/torch.h"];

/// The list in `lib/trim/python-names.txt`.
static NAMES: LazyLock<Patterns> = LazyLock::new(|| {
    let mut patterns = Patterns::default();
    for pattern in super::listed(assets::text("trim/python-names.txt")) {
        if let Some(prefix) = pattern.strip_suffix('*') {
            patterns.prefixes.push(prefix.as_bytes());
        } else {
            patterns.whole.insert(pattern.as_bytes());
        }
    }
    patterns
});

/// The names in the include folders of all pinned Pythons.
static HEADER_NAMES: LazyLock<BTreeSet<&str>> =
    LazyLock::new(|| super::listed(assets::text("trim/python-headers.txt")).collect());
static PORTABLE_IN_PYBIND11: LazyLock<HashSet<&[u8]>> =
    LazyLock::new(|| super::listed(assets::text("trim/pybind11-portable.txt")).map(str::as_bytes).collect());

#[derive(Default)]
struct Patterns {
    whole: HashSet<&'static [u8]>,
    prefixes: Vec<&'static [u8]>,
}

fn is_pythons(name: &[u8]) -> bool {
    NAMES.whole.contains(name) || NAMES.prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// How much of a unit depends on which Python it is compiled for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PythonNeed {
    None,
    /// Its host code does, as a binding's does. Its GPU code is the same with any Python's headers.
    OnHost,
    #[default]
    Everywhere,
}

/// The names in the include folders of all pinned Pythons, each with whether an overlay may have a stand-in for it.
pub fn header_names() -> impl Iterator<Item = (&'static str, bool)> {
    HEADER_NAMES.iter().map(|name| (*name, PYTHON_HEADERS.contains(name)))
}

/// Whether the unit may read a header of Python's for which there is no stand-in.
fn may_read_other_headers(names: &Names) -> bool {
    let is_in_pythons_folder = |path: &str| path.split('/').next().is_some_and(|top| HEADER_NAMES.contains(top));
    names.searches_within_python || names.headers.iter().any(|path| is_in_pythons_folder(path) && !is_header(path))
}

/// The need of a unit that includes nothing of torch's, and so gets no stand-ins.
pub fn need_without_torch(names: &Names) -> PythonNeed {
    let names_one = may_read_other_headers(names) || names.headers.iter().any(|path| is_header(path));
    if names_one { PythonNeed::Everywhere } else { PythonNeed::None }
}

/// Whether it is a header of Python or of pybind11.
fn is_header(path: &str) -> bool {
    PYTHON_HEADERS.contains(&path) || path.starts_with(PYBIND11_FOLDER)
}

/// Python's side of the headers that one unit includes.
pub struct PythonSide<'a> {
    index: &'a Index,
    /// By file.
    files: Vec<bool>,
    /// The headers of Python and pybind11 that they or the unit name.
    pub headers: Vec<&'a str>,
}

impl<'a> PythonSide<'a> {
    pub fn new(index: &'a Index, included: &[bool], names: &'a Names) -> Self {
        let mut headers: Vec<&str> = names.headers.iter().map(String::as_str).filter(|path| is_header(path)).collect();
        let mut includers: Vec<Vec<FileId>> = vec![Vec::new(); index.files.len()];
        let mut pending = Vec::new();
        for (id, file) in index.files.iter().enumerate().filter(|(id, _)| included[*id]) {
            for line in &file.lines {
                match &line.role {
                    DirectiveRole::Include(other) | DirectiveRole::Embed(other) => includers[*other].push(id),
                    DirectiveRole::IncludeForeign(path) if is_header(path) => {
                        headers.push(path);
                        pending.push(id);
                    }
                    _ => {}
                }
            }
        }
        let mut files = vec![false; index.files.len()];
        while let Some(id) = pending.pop() {
            files[id] = true;
            pending.append(&mut includers[id]);
        }
        headers.sort_unstable();
        headers.dedup();
        Self { index, files, headers }
    }

    pub fn has(&self, item: &Item) -> bool {
        self.files[item.file]
    }

    pub fn has_pybind11(&self) -> bool {
        self.headers.iter().any(|path| path.starts_with(PYBIND11_FOLDER))
    }

    /// The least that the unit's own text needs of Python. A search of torch's headers may show that it needs more.
    pub fn least_need(&self, roots: &[FileId], names: &Names, probes: &Probes) -> PythonNeed {
        let has_stand_in =
            |path: &&str| path.strip_prefix(PYBIND11_FOLDER).is_none_or(|it| PYBIND11_HEADERS.contains(&it));
        let is_entrance = |file: &File| ENTRANCES.contains(&file.path.trim_start_matches(API_FOLDER));
        let is_binding_word = |name: &[u8]| matches!(name, b"pybind11" | b"PYBIND11_MODULE");
        // With the first, Python.h includes less. With the second, code for Windows counts.
        let changes_headers = ["Py_LIMITED_API", "_WIN32"].iter().any(|name| probes.defined.contains(name.as_bytes()));
        if may_read_other_headers(names) {
            return PythonNeed::Everywhere;
        }
        if self.headers.is_empty() {
            return PythonNeed::None;
        }
        if changes_headers
            || probes.tests_pasted_names
            || !self.headers.iter().all(has_stand_in)
            || roots.iter().any(|root| self.files[*root] && !is_entrance(&self.index.files[*root]))
            || probes.used.iter().any(|name| is_pythons(name) && !is_binding_word(name))
            || !probes.in_pybind11.iter().all(|name| PORTABLE_IN_PYBIND11.contains(*name))
        {
            return PythonNeed::Everywhere;
        }
        let binds = !probes.in_pybind11.is_empty() || probes.used.iter().any(|name| is_binding_word(name));
        match binds || probes.opens_std {
            // Each Python's headers may advance the counter by another number.
            true if probes.reads_counter => PythonNeed::Everywhere,
            true => PythonNeed::OnHost,
            false => PythonNeed::None,
        }
    }

    /// Whether an item on Python's side is of no use to a unit that [may do without](Self::least_need), although the
    /// search by names wants it.
    pub fn is_idle(&self, item: &Item) -> bool {
        let spell = |word| self.index.dictionary.spelling(word);
        match item.kind {
            Kind::Unread => item.mentions.iter().any(|mention| is_pythons(spell(mention.word))),
            // It goes with the definition of its class, which may be anywhere.
            Kind::Forward => true,
            // Many a unit has a variable of this name.
            Kind::Alias if item.name == PY => true,
            _ => self.index.namespaces.is_within(item.namespace, PYBIND11),
        }
    }

    /// Whether a search that kept off Python's side has met one of its macros. The lists are by word, as the search
    /// leaves them. `tested` are the macros that libraries test.
    pub fn is_mentioned(&self, mentioned: &[bool], mentioned_in_std: &[bool], tested: &HashSet<Vec<u8>>) -> bool {
        let index = self.index;
        let mut items = index.files_among(&self.files).flat_map(|file| &index.items[file.items.clone()]);
        // What torch's conditions test is mentioned in this way.
        let mut in_conditions = (0..).zip(mentioned_in_std).filter(|(_, is_mentioned)| **is_mentioned);
        items.any(|item| item.kind == Kind::Macro && mentioned[item.name as usize])
            || in_conditions.any(|(word, _)| is_pythons(index.dictionary.spelling(word)))
            || tested.iter().any(|name| is_pythons(name))
    }

    /// The files that an overlay has in place of Python's and pybind11's.
    pub fn stand_ins(&self) -> BTreeMap<String, Vec<u8>> {
        let mut files = BTreeMap::from([("Python.h".to_owned(), assets::text("trim/python-stand-in.h").into())]);
        for header in &self.headers {
            let is_pybind11 = header.starts_with(PYBIND11_FOLDER);
            let text = if is_pybind11 { assets::text("trim/pybind11-stand-in.h") } else { "#include <Python.h>\n" };
            files.entry((*header).to_owned()).or_insert_with(|| text.into());
        }
        files
    }
}
