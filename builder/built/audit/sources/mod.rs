//! Checks the Python package before anything is compiled.
//!
//! The loader imports a kernel under its id, which differs from build to build, so that several versions can share a
//! process. A package therefore cannot know its own name, nor that of its op namespace. Only what is certainly wrong is
//! an error; what may never run, or may be meant, is a warning.

mod imports;
mod registrars;
mod scan;
mod scopes;
mod triton;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

pub use self::scan::{Facts, Import, Target};
use self::{
    imports::{Finding, Package},
    scan::Position,
    scopes::{Constants, RunsWhen, joined},
};
use super::{Findings, namespaces::WHY_NOT_FIXED};
use crate::{
    kernel::manifest::Manifest,
    support::{Error, Result, error::Place, python, ui},
};

/// `shipped` has the package's files, relative to the kernel's folder.
pub fn sources(manifest: &Manifest, shipped: &[String]) -> Result<()> {
    Error::all(modules_and_errors(manifest, shipped).1)
}

/// Like [`sources`], for a caller that goes on to read the modules.
pub fn modules_and_errors(manifest: &Manifest, shipped: &[String]) -> (Modules, Vec<Error>) {
    let mut report = Findings::default();
    let modules = report.check_package(manifest, shipped);
    report.warnings.iter().for_each(ui::warning);
    (modules, report.errors)
}

/// What each module does, by its dotted name inside the package. The package itself is "".
pub type Modules = BTreeMap<String, Facts>;

/// Reads the modules among `names`, which are relative to the package's `folder`. One that does not parse gives an error.
pub fn survey(folder: &Path, names: &[&str], errors: &mut Vec<Error>) -> Modules {
    let scan = |name: &str, position: &Position, constants: &Constants| {
        python::inspect(&folder.join(name), |module| scan::scan(module, position, constants))
    };
    let mut modules = Modules::new();
    let mut constants = Constants::new();
    let mut unsettled = Vec::new();
    for &name in names {
        let Some(position) = position_of(name) else { continue };
        match scan(name, &position, &Constants::new()) {
            Ok(mut facts) => {
                constants.append(&mut facts.constants);
                let module = position.module.clone();
                if facts.has_unknown_op_name {
                    unsettled.push((name, position));
                }
                modules.insert(module, facts);
            }
            Err(error) => errors.push(error),
        }
    }
    // An op's name may come from a constant in a module that was read later.
    for (name, position) in unsettled {
        if let Ok(facts) = scan(name, &position, &constants) {
            modules.insert(position.module, facts);
        }
    }
    modules
}

impl Findings {
    fn check_package(&mut self, manifest: &Manifest, shipped: &[String]) -> Modules {
        let package = manifest.package_folder();
        let names: Vec<&str> =
            shipped.iter().filter_map(|file| file.strip_prefix(&package)?.strip_prefix('/')).collect();
        self.check_layout(manifest, &names);

        let folder = manifest.root.join(&package);
        for name in names.iter().filter(|name| name.ends_with(".pyi")) {
            self.warnings.extend(python::inspect(&folder.join(name), |_| ()).err());
        }
        let modules = survey(&folder, &names, &mut self.errors);
        self.check_registrations(&modules);
        self.check_triton_names(&modules);
        self.check_imports(Package::new(manifest, &modules, &names).findings());
        modules
    }

    fn check_layout(&mut self, manifest: &Manifest, names: &[&str]) {
        let package = manifest.root.join(manifest.package_folder());
        let module = manifest.module();
        let entry = package.join("__init__.py");
        if !names.contains(&"__init__.py") {
            self.errors.push(if entry.is_file() {
                Error::new(format!("{} would not be shipped", entry.display())).hint("add \"py\" to `pyext`")
            } else {
                Error::new(format!("{} is missing", entry.display()))
                    .hint("the package's folder must have the kernel's name, with underscores for dashes")
            });
        }
        if names.iter().any(|name| name.split('/').next() == Some(&module)) {
            self.errors.push(
                Error::new(format!("{} has the name of the package that it is in", package.join(&module).display()))
                    .hint("rename it: older loaders take that folder for the kernel itself"),
            );
        }
    }

    fn check_registrations(&mut self, modules: &Modules) {
        const HINT: &str = "write `add_op_namespace_prefix(\"name\")`, which the package's `_ops` module provides";
        let mut doubtful = Vec::new();
        for registration in modules.values().flat_map(|facts| &facts.registrations) {
            if registration.extends_torch || registration.context == RunsWhen::Script {
                doubtful.push(&registration.place);
            } else if registration.context != RunsWhen::Never {
                let message = match &registration.namespace {
                    Some(namespace) => format!("this registers in the fixed op namespace `{namespace}`"),
                    None => "this registers an op without a namespace".to_owned(),
                };
                self.errors.push(Error::new(message).at(registration.place.clone()).note(WHY_NOT_FIXED).hint(HINT));
            }
        }
        self.warn_once(Error::new("this registers outside the kernel's op namespace").hint(HINT), &doubtful);
    }

    fn check_triton_names(&mut self, modules: &Modules) {
        let mut warned = BTreeSet::new();
        for unknown in modules.values().flat_map(|facts| &facts.unknown_in_triton) {
            if unknown.is_typo {
                self.errors.push(unknown.error.clone());
            } else if warned.insert(unknown.error.message()) {
                self.warnings.push(unknown.error.clone());
            }
        }
    }

    fn check_imports(&mut self, findings: Vec<Finding>) {
        let mut doubtful = BTreeMap::new();
        for Finding { kind, error, place, is_certain } in findings {
            if is_certain {
                self.errors.push(error.at(place.clone()));
            } else {
                let (_, places) = doubtful.entry(kind).or_insert((error, Vec::new()));
                places.push(place);
            }
        }
        for (first, places) in doubtful.into_values() {
            self.warn_once(first, &places);
        }
    }

    /// One warning for all places, since vendored code may have hundreds.
    fn warn_once(&mut self, warning: Error, places: &[&Place]) {
        let Some((first, others)) = places.split_first() else { return };
        let mut warning = warning.at((*first).clone());
        if ui::is_verbose() {
            for other in others {
                warning = warning.note(format!("also at {}:{}", other.path.display(), other.line));
            }
        } else if !others.is_empty() {
            warning = warning.note(format!("and in {}, which -v shows", ui::count(others.len(), "more place")));
        }
        self.warnings.push(warning);
    }
}

/// `file` is relative to the package. Only a Python module has a position.
pub fn position_of(file: &str) -> Option<Position> {
    let (folder, stem) = file.strip_suffix(".py").map(|path| path.rsplit_once('/').unwrap_or(("", path)))?;
    let folder = folder.replace('/', ".");
    let module = if stem == "__init__" { folder.clone() } else { joined(&folder, stem) };
    Some(Position { module, folder })
}

#[cfg(test)]
mod tests;
