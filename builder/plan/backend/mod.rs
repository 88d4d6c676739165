//! What each backend adds to a plan.

mod cpu;
mod cuda;
mod rocm;
mod xpu;

use super::{Language, Options, Recipe, Syntax, msvc, units::Group};
use crate::{
    catalogue::Snapshot,
    manifest::{
        Section,
        flags::{Dialect, Flags},
    },
    support::Result,
    target::{Backend, VariantName, Version},
    variants::Toolchain,
};

/// What a backend may look at.
pub struct Context<'a> {
    pub variant: VariantName,
    pub toolchain: &'a Toolchain,
    pub snapshot: &'a Snapshot,
    pub options: &'a Options,
    /// The author's, for every C++ file on this processor.
    pub cxx_flags: &'a [String],
    /// All those of the backend.
    pub sections: &'a [&'a Section],
}

impl Context<'_> {
    /// The year of the C++ standard that the framework's headers need.
    pub fn standard(&self) -> u32 {
        if self.toolchain.entry.torch < Version::new(2, 12) && !self.variant.is_tvm_ffi() { 17 } else { 20 }
    }
}

#[derive(Default)]
pub struct Remarks {
    pub notices: Vec<String>,
    pub warnings: Vec<String>,
    /// What the author's flags ask of the link.
    pub link: Flags,
}

impl Remarks {
    /// Those of an author's `flags` that the compiler gets. What they say of the link is noted.
    fn for_compiler<'a>(&mut self, flags: impl Iterator<Item = &'a String>, dialect: Dialect) -> Vec<String> {
        let sorted = Flags::sort(&flags.cloned().collect::<Vec<_>>(), dialect);
        self.link.libraries.extend(sorted.libraries);
        // Each of a section's languages brings the same flags, and an option may be spread over several.
        if !self.link.linker.ends_with(&sorted.linker) {
            self.link.linker.extend(sorted.linker);
        }
        sorted.compiler
    }
}

pub trait Compiles {
    /// The language of files with this extension, if the backend compiles them.
    fn language(&self, extension: &str) -> Option<Language>;

    /// Why this toolchain does not build `section`, if so.
    fn omits(&self, _section: &Section, _context: &Context) -> Option<String> {
        None
    }

    /// Completes `recipe`, which so far is the C++ one without the author's flags.
    fn adapt(&self, recipe: &mut Recipe, group: &Group, context: &Context, remarks: &mut Remarks) -> Result<()>;

    /// Refuses what only the recipes of all units together show to be wrong.
    fn check(&self, _recipes: &[Recipe]) -> Result<()> {
        Ok(())
    }

    /// The GPU architectures that `recipe` builds for, as the metadata lists them.
    fn archs(&self, recipe: &Recipe) -> Vec<String> {
        recipe.archs.iter().map(ToString::to_string).collect()
    }

    /// Those beyond the CPU's.
    fn torch_libraries(&self) -> &[&str] {
        &[]
    }

    fn link_flags(&self, _context: &Context) -> Vec<String> {
        Vec::new()
    }
}

pub fn of(backend: Backend) -> Option<&'static dyn Compiles> {
    match backend {
        Backend::Cpu => Some(&cpu::Cpu),
        Backend::Cuda => Some(&cuda::Cuda),
        Backend::Rocm => Some(&rocm::Rocm),
        Backend::Xpu => Some(&xpu::Xpu),
        _ => None,
    }
}

fn cxx_language(extension: &str) -> Option<Language> {
    ["cpp", "cc", "cxx", "c++", "C", "CPP"].contains(&extension).then_some(Language::Cxx)
}

/// The author's flags come last, so that they win.
fn add_cxx_flags(recipe: &mut Recipe, group: &Group, context: &Context, remarks: &mut Remarks) {
    let flags = context.cxx_flags.iter().chain(group.tables.iter().flat_map(|table| table.cxx_flags));
    let flags = remarks.for_compiler(flags, Dialect::Gnu);
    match recipe.syntax {
        Syntax::Gnu => recipe.flags.extend(flags),
        _ => recipe.flags.extend(msvc::translate(flags.iter().map(String::as_str), &mut remarks.warnings)),
    }
}

fn device_flags(group: &Group, remarks: &mut Remarks) -> Vec<String> {
    let sections = group.tables.iter().filter_map(|table| table.section);
    remarks.for_compiler(sections.flat_map(|section| &section.device_flags), group.language.dialect())
}
