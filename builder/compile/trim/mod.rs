//! Gives each unit copies of torch's headers without the declarations that it cannot reach.
//!
//! Parsing those headers is most of the time that a small kernel takes to compile. We read them once (`index`), cut
//! them into items (`outline`), follow names from the unit's text to the items that they may mean (`reach`), and copy
//! the headers without the rest (`render`).
//!
//! A trimmed compile may fail, since the engine then uses the full headers; it must never succeed with another
//! meaning. So names are matched by spelling, with no attempt to choose between overloads; all branches of every `#if`
//! count; every macro stays; a class keeps whatever decides its layout or is used without being named; and what we do
//! not understand stays. Some units can test what exists, and compile either way (`probes`). A unit that can test for
//! declarations gets all that it can spell, or the full headers. One that tests a macro gets each header that may
//! define the macro (`foreign`, `stand_ins`). Python.h and pybind11 are given whole or not at all (`python`).

mod action;
mod complete;
mod counter;
mod directives;
mod foreign;
mod head;
mod index;
mod item;
mod lookup;
mod macros;
mod mention;
mod names;
mod namespaces;
mod outline;
mod pool;
mod probes;
mod python;
mod reach;
mod releases;
mod render;
mod stand_ins;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    sync::{Mutex, PoisonError},
};

pub use action::{OVERLAY, PYTHON_HEADERS, REPLACEMENTS, Trimmed, may_hide, overlay, python_need, split_python_folder};
pub use names::Names;
pub use pool::IndexPool;
pub use python::{PythonNeed, header_names as python_header_names};
pub use releases::is_compared;

use self::{
    index::Index,
    item::{FileId, Item, Kind},
    lookup::{Lookup, fits_paste},
    macros::Macro,
    probes::Probes,
    python::PythonSide,
    reach::{Python, Unit, reach},
    stand_ins::{Chooser, StandIn},
};
use crate::{
    cxx::words::Word,
    support::{IoContext, Result, assets},
};

/// The headers of one torch. They are read when a unit first includes them.
pub struct Headers(Mutex<(Index, Chooser)>);

/// Files for a folder that takes the place of torch's on the include path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overlay {
    pub files: BTreeMap<String, Vec<u8>>,
    /// Why there are none, although the unit includes torch.
    pub why_full: Option<&'static str>,
    pub python: PythonNeed,
}

impl Headers {
    pub fn open(torch_include: &Path) -> Result<Self> {
        fs::read_dir(torch_include).doing("list", torch_include)?;
        Ok(Self(Mutex::new((Index::new(torch_include), Chooser::default()))))
    }

    /// Depends on `names` and the headers alone, not on earlier calls.
    pub fn overlay(&self, names: &Names) -> Result<Overlay> {
        let (index, chooser) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let roots = index.load(names.headers.iter().map(String::as_str))?;
        let (mut files, python) = if roots.is_empty() {
            (BTreeMap::new(), python::need_without_torch(names))
        } else {
            let probes = names.probes();
            if let Some(why) = why_full(names, &probes) {
                return Ok(Overlay { why_full: Some(why), ..Overlay::default() });
            }
            let Selection { included, needed, stand_ins, python_stand_ins, python_need } =
                select(index, chooser, &roots, names, &probes)?;
            let renderer = render::Renderer { index, included: &included, needed: &needed, stand_ins: &stand_ins };
            let mut files = renderer.render(&roots)?;
            files.extend(python_stand_ins);
            (files, python_need)
        };
        complete::complete(&mut files, index, names)?;
        Ok(Overlay { files, why_full: None, python })
    }

    /// Whether the full headers may have a name or a header, called `missing`, that the unit's overlay lacks.
    pub fn may_hide(&self, names: &Names, missing: &str) -> Result<bool> {
        let (index, chooser) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // A project's source has compiled elsewhere, and the name may be in Python's headers, which we do not read.
        if names.is_projects || index.resolves(missing) {
            return Ok(true);
        }
        let roots = index.load(names.headers.iter().map(String::as_str))?;
        let Selection { included, needed, stand_ins, .. } = select(index, chooser, &roots, names, &names.probes())?;
        if may_be_pasted_unseen(index, &included, missing) {
            return Ok(true);
        }
        if let Some(word) = index.dictionary.find(missing.as_bytes()) {
            // A macro call may declare any name that it is given.
            let declares = |item: &Item| match item.kind {
                Kind::Macro => false,
                Kind::Group => item.name == word || item.mentions.iter().any(|mention| mention.word == word),
                _ => item.name == word,
            };
            let mut items = index.files_among(&included).flat_map(|file| file.items.clone());
            if items.any(|id| !needed[id] && declares(&index.items[id])) {
                return Ok(true);
            }
        }
        chooser.may_hide(&stand_ins, names, missing)
    }
}

/// Whether a macro with several definitions may make `name`. The index knows what only one of them declares.
fn may_be_pasted_unseen(index: &Index, included: &[bool], name: &str) -> bool {
    let mut definitions: BTreeMap<Word, Vec<&Macro>> = BTreeMap::new();
    for defined in index.files_among(included).flat_map(|file| &file.macros) {
        definitions.entry(defined.name).or_default().push(defined);
    }
    definitions.into_values().filter(|all| all.len() > 1).flatten().flat_map(Macro::pastes).any(|pieces| {
        let pieces: Vec<&[u8]> = pieces.iter().map(|piece| index.dictionary.spelling(*piece)).collect();
        pieces.iter().any(|piece| !piece.is_empty()) && fits_paste(name.as_bytes(), &pieces)
    })
}

/// Why no declaration may be missing, if that is so.
fn why_full(names: &Names, probes: &Probes) -> Option<&'static str> {
    // The libraries among a project's files nearly always have these. So `reach` keeps what they could notice instead.
    if names.is_projects {
        return None;
    }
    if probes.reads_counter {
        return Some("it reads `__COUNTER__`, which torch's headers advance");
    }
    probes.detection
}

/// What one unit gets of the headers that it includes.
struct Selection {
    /// By file.
    included: Vec<bool>,
    /// By item.
    needed: Vec<bool>,
    stand_ins: Vec<StandIn>,
    /// Empty unless it does without Python.h and pybind11.
    python_stand_ins: BTreeMap<String, Vec<u8>>,
    python_need: PythonNeed,
}

fn select(index: &Index, chooser: &mut Chooser, roots: &[FileId], names: &Names, probes: &Probes) -> Result<Selection> {
    let included = index.included(roots, names);
    let lookup = Lookup::new(index, index.files_among(&included).flat_map(|file| file.items.clone()));
    let python = PythonSide::new(index, &included, names);
    let unit = Unit { names, probes, included: &included, lookup: &lookup, python: &python };
    let headers = || names.headers.iter().map(String::as_str);
    let mut tested = chooser.tested_by(&names.libraries, headers())?;

    let mut python_need = PythonNeed::Everywhere;
    if names.is_projects {
        python_need = python.least_need(roots, names, probes);
    }
    let mut without_python = None;
    if python_need != PythonNeed::Everywhere && !python.headers.is_empty() {
        let shipped = headers().filter(|path| !Index::is_torchs(path) && !python.headers.contains(path));
        tested.extend(chooser.tested_by(&index.as_foreign(), shipped)?);
        let reached = reach(index, &unit, Python::Without);
        if reached.wants_python || python.is_mentioned(&reached.mentioned, &reached.mentioned_in_std, &tested) {
            python_need = PythonNeed::Everywhere;
        } else if python_need == PythonNeed::None {
            without_python = Some(reached);
        }
    }
    let mut python_stand_ins = BTreeMap::new();
    let reached = if let Some(reached) = without_python {
        python_stand_ins = python.stand_ins();
        reached
    } else {
        let mut by_pybind11 = chooser.tested_by(&index.as_foreign(), python.headers.iter().copied())?;
        for name in listed(assets::text("trim/pybind11-settled.txt")) {
            by_pybind11.remove(name.as_bytes());
        }
        tested.extend(by_pybind11);
        reach(index, &unit, Python::With)
    };
    let stand_ins = chooser.choose(index, &unit, &reached, tested)?;
    Ok(Selection { needed: reached.needed, included, stand_ins, python_stand_ins, python_need })
}

/// The words of a list in `lib/trim`, without its comments.
fn listed(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace)
}
