//! Turns a PyTorch project into a kernel.
//!
//! An [`Original`] is what the project's own build has compiled and installed, or what `loose` files would give.
//! [`convert`] gives the kernel's files. It changes only what the Hub's loader forces, and only where the meaning is
//! certain to stay. `update` puts the files into a folder without losing the author's changes there. What is left to do
//! by hand is found last, in the files as they then are.

mod binding;
mod draft;
mod edits;
mod flags;
mod layout;
pub mod loose;
mod manifest;
mod modules;
mod native;
pub mod options;
mod original;
mod package;
mod remaining;
mod suite;
pub mod update;

pub use draft::Problem;
pub use original::{Build, Original};
pub use remaining::remaining;

use std::{collections::BTreeSet, path::Path};

use self::{draft::Draft, layout::Layout, modules::Modules, native::PortedSection};
use crate::{
    platform::Version,
    support::{Error, Result, error::Place},
};

/// What the user has chosen.
pub struct Choices<'a> {
    /// The kernel's.
    pub folder: &'a Path,
    pub name: Option<&'a str>,
    pub repo_id: Option<&'a str>,
    pub snapshot: &'a str,
    /// Empty for the snapshot's releases.
    pub torch: &'a [Version],
}

/// The kernel that a project gives.
pub struct Ported<'a> {
    pub draft: Draft<'a>,
    pub layout: Layout,
    modules: Modules<'a>,
    sections: Vec<PortedSection>,
    /// The first parts of the names that the tests import from elsewhere.
    test_imports: BTreeSet<String>,
}

/// `original` is the project as it builds with the newest torch, and `with_oldest` the same with the oldest.
pub fn convert<'a>(original: &'a Original, with_oldest: Option<&Original>, choices: &Choices) -> Result<Ported<'a>> {
    let mut ported = gather(original, choices)?;
    let mut oldest = with_oldest.map(|original| gather(original, choices)).transpose()?;
    if let Some(oldest) = &mut oldest {
        native::unite_archs(&mut ported.sections, &mut oldest.sections);
    }
    manifest::add(&mut ported, choices);
    if let Some(mut oldest) = oldest {
        manifest::add(&mut oldest, choices);
        add_differences(&mut ported.draft, oldest.draft, choices);
    }
    Ok(ported)
}

/// All but the manifest.
fn gather<'a>(original: &'a Original, choices: &Choices) -> Result<Ported<'a>> {
    let mut draft = Draft { original, files: original.licences()?, problems: Vec::new(), notices: BTreeSet::new() };
    let layout = Layout::of(choices.name, &mut draft)?;
    let modules = Modules::of(&layout, &mut draft);
    let test_imports = suite::gather(&layout, &mut draft)?;
    let sections = native::gather(&modules, &mut draft);
    package::gather(&layout, &modules, &mut draft)?;
    Ok(Ported { draft, layout, modules, sections, test_imports })
}

/// Lists each file that is not the same with the oldest torch, and the problems that only that one has.
fn add_differences(draft: &mut Draft, oldest: Draft, choices: &Choices) {
    let [newest_torch, oldest_torch] = [draft.original, oldest.original].map(|it| it.main().torch);
    let names = draft.files.keys().chain(oldest.files.keys());
    let differing: Vec<String> = names.filter(|it| draft.files.get(*it) != oldest.files.get(*it)).cloned().collect();
    for name in differing {
        let [own, other] = [&draft.files, &oldest.files]
            .map(|files| String::from_utf8_lossy(files.get(&name).map_or(&[], Vec::as_slice)));
        let same_lines = own.lines().zip(other.lines()).take_while(|(own, other)| own == other).count();
        let line = other.lines().nth(same_lines).unwrap_or("no such line");
        let error = Error::new(format!("{name} is as the project builds with torch {newest_torch}"))
            .at(Place::of_line(&choices.folder.join(&name), &own, same_lines + 1))
            .note(format!("with torch {oldest_torch} it has: {line}"));
        draft.add_problem(&name, error.hint("choose in the code, as with <torch/version.h>, or narrow --torch"));
    }
    for Problem { error, file } in oldest.problems {
        draft.add_problem(&file.unwrap_or_default(), error.note(format!("this is so with torch {oldest_torch}")));
    }
    draft.notices.extend(oldest.notices);
}
