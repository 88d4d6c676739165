//! Checks the Python package before anything is compiled.
//!
//! The loader imports a kernel under its id, which differs from build to build, so that several versions can share a
//! process. A package therefore cannot know its own name, nor that of its op namespace. Only what is certainly wrong is
//! an error; what may never run, or may be meant, is a warning.

mod scan;
mod scopes;

use std::collections::{BTreeMap, BTreeSet};

use self::scan::Facts;
use super::tables;
use crate::{
    kernel::manifest::Manifest,
    support::{Error, Result, error::Place, python, ui},
};
use scan::RunsWhen;

/// `shipped` has the package's files, relative to the kernel's folder.
pub fn sources(manifest: &Manifest, shipped: &[String]) -> Result<()> {
    let report = SourceFindings::of(manifest, shipped);
    report.warnings.iter().for_each(ui::warning);
    Error::all(report.errors)
}

#[derive(Default)]
struct SourceFindings {
    errors: Vec<Error>,
    warnings: Vec<Error>,
}

/// What each module does, by its dotted name inside the package. The package itself is "".
type Modules = BTreeMap<String, Facts>;

impl SourceFindings {
    fn of(manifest: &Manifest, shipped: &[String]) -> Self {
        let mut report = Self::default();
        let (package, own_name) = (manifest.package_folder(), manifest.module());
        let inside = || shipped.iter().filter_map(|file| Some((file, file.strip_prefix(&package)?.strip_prefix('/')?)));
        report.check_layout(manifest, inside().map(|(_, name)| name).collect());

        let mut modules = Modules::new();
        for (file, name) in inside() {
            let path = manifest.root.join(file);
            if let Some(stem) = name.strip_suffix(".py") {
                let mut parts: Vec<&str> = stem.split('/').collect();
                let last = parts.pop().filter(|last| *last != "__init__");
                match python::inspect(&path, |module| scan::scan(module, &own_name, &parts)) {
                    Ok(facts) => drop(modules.insert([&parts[..], last.as_slice()].concat().join("."), facts)),
                    Err(error) => report.errors.push(error),
                }
            } else if name.ends_with(".pyi") {
                report.warnings.extend(python::inspect(&path, |_| ()).err());
            }
        }
        report.check_registrations(&modules);
        if !names_another_package(manifest) {
            report.check_imports(&own_name, &modules);
        }
        report
    }

    fn check_layout(&mut self, manifest: &Manifest, names: Vec<&str>) {
        let (package, module) = (manifest.root.join(manifest.package_folder()), manifest.module());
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
                let why = "each build has its own namespace, so that two versions of a kernel can share a process";
                self.errors.push(Error::new(message).at(registration.place.clone()).note(why).hint(HINT));
            }
        }
        self.warn_once("this registers outside the kernel's op namespace", &doubtful, HINT);
    }

    fn check_imports(&mut self, own_name: &str, modules: &Modules) {
        const HINT: &str = "import relatively, as in `from . import name`: the loader gives the package another name";
        let message = format!("the package imports itself as `{own_name}`");
        let reached = reached(modules);
        let may_alias_itself = reached.iter().any(|name| modules[*name].changes_import_system);
        let mut doubtful = Vec::new();
        for (name, facts) in modules {
            for (place, context) in &facts.own_imports {
                if *context == RunsWhen::Plain && reached.contains(name.as_str()) && !may_alias_itself {
                    self.errors.push(Error::new(&message).at(place.clone()).hint(HINT));
                } else if *context != RunsWhen::Never {
                    doubtful.push(place);
                }
            }
        }
        self.warn_once(&message, &doubtful, HINT);
    }

    /// One warning for all places, since vendored code may have hundreds.
    fn warn_once(&mut self, message: &str, places: &[&Place], hint: &str) {
        let Some((first, others)) = places.split_first() else { return };
        let mut warning = Error::new(message).at((*first).clone()).hint(hint);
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

/// Whether importing the kernel's name rightly finds something else, as in a kernel that wraps its namesake.
fn names_another_package(manifest: &Manifest) -> bool {
    let own_name = manifest.module();
    let mut depends = manifest.backends.iter().flat_map(|&backend| manifest.runtime_depends(backend).python);
    tables::is_standard_module(&own_name)
        || ["torch", "triton", "kernels"].contains(&own_name.as_str())
        || depends.any(|package| package.replace('-', "_") == own_name)
}

/// The modules that a chain of imports leads to from `__init__.py`.
fn reached(modules: &Modules) -> BTreeSet<&str> {
    let mut reached = BTreeSet::new();
    let mut pending = vec![""];
    while let Some(name) = pending.pop() {
        // Importing a module runs the packages above it.
        pending.extend(name.rsplit_once('.').map(|(parent, _)| parent));
        if let Some((name, facts)) = modules.get_key_value(name)
            && reached.insert(name.as_str())
        {
            pending.extend(facts.imports.iter().map(String::as_str));
        }
    }
    reached
}

#[cfg(test)]
mod tests;
