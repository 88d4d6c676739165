//! What each unit of a plan may read, and so the whole of what it asks of `compile`.

use std::{
    collections::{HashMap, HashSet},
    sync::OnceLock,
};

use super::{Native, Plan, Unit};
use crate::{
    action::{Entry, Input},
    backend::{self, Flavour, Language, Recipe},
    compile::{Compile, Driver, Files},
    support::digest::Sha256,
};

/// The inputs that units share are listed and hashed once, when first needed.
pub struct Inputs<'a> {
    pub plan: &'a Plan,
    pub native: &'a Native,
    /// The part of the toolchain that a compile can read.
    pub compilers: Vec<(String, Input)>,
    shell: Option<Input>,
    /// For the header sets that several units have. To keep them all would take memory by units times headers.
    headers: HashMap<usize, OnceLock<Input>>,
    /// By set of include folders.
    withheld: Vec<OnceLock<Input>>,
    every_file: OnceLock<Input>,
}

impl<'a> Inputs<'a> {
    pub fn new(plan: &'a Plan, native: &'a Native) -> Self {
        let mut seen = HashSet::new();
        let shared = native.units.iter().map(|unit| unit.headers).filter(|&set| !seen.insert(set));
        Self {
            plan,
            native,
            compilers: plan.compilers().map(|(mount, part)| (mount.clone(), Input::toolchain(part))).collect(),
            shell: plan.shell.as_ref().map(Input::toolchain),
            headers: shared.map(|set| (set, OnceLock::new())).collect(),
            withheld: vec![OnceLock::new(); native.include_folders.len()],
            every_file: OnceLock::new(),
        }
    }

    pub fn compile<'u>(&'u self, unit: &'u Unit) -> Compile<'u> {
        let mut compile = self.compile_without_headers(unit);
        compile.files.headers = self.headers(unit);
        compile
    }

    /// For showing the actions of every unit, where listing the headers of each would take too long.
    pub fn compile_without_headers<'u>(&'u self, unit: &'u Unit) -> Compile<'u> {
        let recipe = self.plan.recipe(unit);
        let header_set = &self.native.header_sets[unit.headers];
        let include_folders = &self.native.include_folders[unit.include_folders];
        let files = Files {
            source: self.files([&unit.source]),
            headers: Input::files([]),
            folders: include_folders.folders.clone(),
            withheld: if include_folders.withheld.is_empty() { None } else { Some(self.withheld(unit).clone()) },
            generated: Input::files(header_set.generated.entries()),
            all: Some(Box::new(|| self.every_file().clone())),
            are_read_throughout: header_set.is_open,
        };
        Compile {
            arguments: self.plan.command(self.native, unit),
            environment: &recipe.environment,
            source: &unit.source,
            identity: &unit.source,
            driver: self.driver(recipe),
            toolchain: &self.compilers,
            shell: self.shell.clone(),
            files,
            conversion: self.plan.conversion(unit),
            may_trim: recipe.trim,
            python_for_gpu: None,
            unique_name: unit.uses_name.then_some(&self.plan.id),
            has_debug_information: recipe.has_debug_information,
            real_folders: &recipe.real_folders,
            memory: recipe.language.assumed_memory(),
        }
    }

    /// A hash of all the kernel's files that could decide the unit's object, for an engine that has no second attempt.
    /// Where a header is included that was not foreseen, the compiler's own list of what it read must tell.
    pub fn sources_sha256(&self, unit: &Unit) -> Sha256 {
        let inputs = if self.native.header_sets[unit.headers].is_open {
            vec![self.every_file().clone()]
        } else {
            vec![self.withheld(unit).clone(), self.headers(unit)]
        };
        Sha256::of_value(&inputs.iter().filter_map(Input::listing).map(|it| it.sha256()).collect::<Vec<_>>())
    }

    pub fn every_file(&self) -> &Input {
        self.every_file.get_or_init(|| self.files(self.native.files.keys()))
    }

    fn driver(&self, recipe: &Recipe) -> Driver {
        let steps = backend::of(self.plan.variant.backend()).and_then(|definition| definition.steps);
        match steps {
            _ if recipe.language == Language::Object => Driver::Prebuilt,
            Some(steps) if steps.language == recipe.language => Driver::Stepwise(steps),
            _ if recipe.flavour == Some(Flavour::Gcc) => Driver::Gcc { is_cxx: recipe.language == Language::Cxx },
            _ => Driver::Plain,
        }
    }

    fn files<'p>(&self, paths: impl IntoIterator<Item = &'p String>) -> Input {
        let known = paths.into_iter().filter_map(|path| self.native.files.get_key_value(path));
        Input::files(known.map(|(path, sha256)| (path.clone(), Entry::Source(*sha256))))
    }

    fn headers(&self, unit: &Unit) -> Input {
        let listed = || self.files(&self.native.header_sets[unit.headers].files.to_vec());
        match self.headers.get(&unit.headers) {
            Some(shared) => shared.get_or_init(listed).clone(),
            None => listed(),
        }
    }

    fn withheld(&self, unit: &Unit) -> &Input {
        self.withheld[unit.include_folders].get_or_init(|| {
            let paths = &self.native.include_folders[unit.include_folders].withheld;
            Input::files(paths.iter().map(|path| (path.clone(), Entry::Withheld)))
        })
    }
}
