//! What each backend adds to a plan.

mod cpu;
mod cuda;

use super::{Language, Library, Options, Recipe, units::Group};
use crate::{
    catalogue::{Row, Snapshot},
    manifest::Section,
    support::Result,
    target::Backend,
};

/// What a backend may look at.
pub struct Context<'a> {
    pub row: &'a Row,
    pub snapshot: &'a Snapshot,
    pub options: &'a Options,
}

pub trait Compiles {
    /// The language of files with this extension, if the backend compiles them.
    fn language(&self, extension: &str) -> Option<Language>;

    /// Why this toolchain does not build `section`, if so.
    fn omits(&self, _section: &Section, _context: &Context) -> Option<String> {
        None
    }

    /// Completes `recipe`, which so far is the C++ one without the author's flags.
    fn adapt(&self, recipe: &mut Recipe, group: &Group, context: &Context, notices: &mut Vec<String>) -> Result<()>;

    fn libraries(&self, _context: &Context) -> Vec<Library> {
        Vec::new()
    }
}

pub fn of(backend: Backend) -> Option<&'static dyn Compiles> {
    match backend {
        Backend::Cpu => Some(&cpu::Cpu),
        Backend::Cuda => Some(&cuda::Cuda),
        _ => None,
    }
}

fn cxx_language(extension: &str) -> Option<Language> {
    ["cpp", "cc", "cxx", "c++", "C", "CPP"].contains(&extension).then_some(Language::Cxx)
}

/// The author's flags come last, so that they win.
fn add_cxx_flags(recipe: &mut Recipe, group: &Group) {
    recipe.flags.extend(group.tables.iter().flat_map(|table| &table.sources.cxx_flags).cloned());
}
