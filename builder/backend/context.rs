//! What a backend is told of a variant, and what it says back.

use std::{collections::BTreeMap, path::PathBuf};

use super::{Flavour, Language, Recipe, Toolchain, msvc};
use crate::{
    kernel::manifest::{self, Section},
    platform::{Backend, Capability, VariantName, Version},
    toolchain::catalogue::Snapshot,
};

/// What the command line changes in a plan.
#[derive(Clone, Debug, Default)]
pub struct PlanOptions {
    /// Build for these GPUs alone, as a trial.
    pub archs: Archs,
    /// Whether the user has named them. Otherwise they are this machine's.
    pub are_archs_named: bool,
    pub full_headers: bool,
    /// Plan only what CMake can run: one command for each source, and the link.
    pub is_for_cmake: bool,
    /// No optimisation, with debug information and assertions.
    pub debug: bool,
    /// Record each line's file as it is on this machine, as a trial.
    pub real_paths: Option<RealPaths>,
    /// Units may be compiled with precompiled headers, as a trial.
    pub may_precompile: bool,
    /// Ends the ops name, in place of a hash. The name then says nothing of what was built.
    pub unique_id: Option<String>,
}

impl PlanOptions {
    pub fn is_trial(&self) -> bool {
        !self.archs.is_empty() || self.real_paths.is_some() || self.may_precompile
    }
}

/// Where a debugger finds the files that a build has read. Both are absolute.
#[derive(Clone, Debug)]
pub struct RealPaths {
    /// The kernel's folder.
    pub root: PathBuf,
    pub cache: PathBuf,
}

/// GPU architectures by backend, as the metadata spells them.
pub type Archs = BTreeMap<Backend, Vec<String>>;

/// What a backend may look at.
pub struct PlanContext<'a> {
    pub variant: VariantName,
    pub toolchain: &'a Toolchain,
    pub snapshot: &'a Snapshot,
    pub options: &'a PlanOptions,
    /// All of the backend's sections, built or not.
    pub sections: &'a [&'a Section],
    /// What the toolkits of the kernel's pinned variants can build for.
    pub archs_of_matrix: &'a [Capability],
}

impl PlanContext<'_> {
    /// The year of the C++ standard that the framework's headers need.
    pub fn standard(&self) -> u32 {
        if self.variant.is_tvm_ffi() { 20 } else { standard_of_torch(self.toolchain.target.torch) }
    }
}

pub fn standard_of_torch(torch: Version) -> u32 {
    if torch < Version::new(2, 12) { 17 } else { 20 }
}

/// A table that lists sources: the binding, or a section.
#[derive(Clone, Copy, Debug)]
pub struct SourceTable<'a> {
    pub sources: &'a manifest::SourceList,
    pub section: Option<&'a Section>,
    /// The table's own flags, or their replacement for this processor.
    pub cxx_flags: &'a [String],
}

/// The sources that have one language and are listed in the same tables. They share a recipe.
#[derive(Debug)]
pub struct Group<'a> {
    pub language: Language,
    pub tables: Vec<SourceTable<'a>>,
    /// Relative to the kernel's folder.
    pub includes: Vec<String>,
    /// The author's flags for the C++ compiler, without those for the link.
    pub cxx_flags: Vec<String>,
    pub device_flags: Vec<String>,
    /// The flags of its tables that choose the processor's instructions.
    pub instructions: Vec<String>,
}

#[derive(Default)]
pub struct Remarks {
    pub notices: Vec<String>,
    pub warnings: Vec<String>,
    /// The author's flags that MSVC has no counterpart of, and that may change the result.
    pub untranslated: Vec<String>,
}

/// The author's flags come last, so that they win.
pub(super) fn add_cxx_flags(recipe: &mut Recipe, group: &Group, context: &PlanContext, remarks: &mut Remarks) {
    match context.toolchain.compiler.flavour {
        Flavour::Gcc | Flavour::Clang => recipe.flags.extend_from_slice(&group.cxx_flags),
        Flavour::Msvc => recipe.flags.extend(msvc::translate(&group.cxx_flags, &mut remarks.untranslated)),
    }
}
