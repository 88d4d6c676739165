//! Decides what becomes of the project's Python packages: one is the kernel's, and what that needs goes inside it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    draft::{Draft, WHEEL_HINT},
    original::{Build, module_name, top_of},
};
use crate::{
    built::audit::sources::{self, Facts, Import, Target},
    kernel::{TEST_FOLDERS, manifest},
    project::listening::Heard,
    support::{Error, Result, files, relative},
};

const LIBRARY_EXTENSIONS: [&str; 4] = ["so", "a", "o", "pyd"];

#[derive(Default)]
pub struct Layout {
    /// The kernel's.
    pub name: String,
    /// The name under which the project is installed, with underscores.
    pub distribution: String,
    /// For each name that was importable, where it is in the kernel's package: empty for the package itself.
    pub places: BTreeMap<String, String>,
    /// The wheel's top-level names beside the kernel's, whether they go inside it or are left out.
    pub others: Vec<String>,
    /// For each path in the wheel that is taken, that in the package.
    pub files: BTreeMap<String, String>,
    /// What each of the wheel's modules does, by its dotted name.
    pub facts: sources::Modules,
    extension_modules: BTreeSet<String>,
}

impl Layout {
    /// `name` is the user's choice for the kernel.
    pub fn of(name: Option<&str>, draft: &mut Draft) -> Result<Self> {
        let original = draft.original;
        let Heard { installed, metadata, .. } = &original.main().heard;
        let paths = python_half(original.main())?;
        let paths: Vec<&str> = paths.iter().map(String::as_str).collect();
        // The audit tells of a file that does not parse.
        let facts = sources::survey(installed, &paths, &mut Vec::new());
        let libraries = original.builds.iter().flat_map(|build| &build.heard.libraries).filter(|it| !it.is_needed);
        let extension_modules = libraries.flat_map(|library| &library.paths).map(|path| module_name(path)).collect();
        let mut tops: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for path in paths {
            tops.entry(top_of(path)).or_default().push(path);
        }
        let distribution = metadata.first("Name").unwrap_or("UNKNOWN".into()).replace(['-', '.'], "_");
        let mut layout = Self { distribution, facts, extension_modules, ..Self::default() };

        let main = layout.main_name()?;
        let name = manifest::kernel_name(name.unwrap_or(main.to_lowercase().trim_matches('_')));
        layout.name = name.map_err(|error| error.hint("name the kernel with --name"))?;
        let mut pending: Vec<String> = layout.extension_modules.iter().map(|it| top_of(it).to_owned()).collect();
        // This one is placed first, so that its own names are known.
        pending.push(main.clone());
        while let Some(top) = pending.pop() {
            if layout.places.contains_key(&top) {
                continue;
            }
            let place = match &top {
                top if *top == main => String::new(),
                top if layout.is_taken(&main, top) => format!("_top_{top}"),
                top => top.clone(),
            };
            for path in tops.remove(top.as_str()).unwrap_or_default() {
                let own = match path.split_once('/') {
                    _ if top != main => format!("{place}{}", &path[top.len()..]),
                    Some((_, rest)) => rest.to_owned(),
                    None => format!("__init__{}", &path[top.len()..]),
                };
                layout.files.insert(path.to_owned(), own);
            }
            let imported = layout.modules_in(&top).flat_map(imported_tops);
            pending.extend(imported.filter(|name| tops.contains_key(name)).map(str::to_owned));
            layout.places.insert(top, place);
        }
        layout.others.extend(layout.places.keys().filter(|name| **name != main).cloned());
        for name in tops.into_keys().filter(|name| !TEST_FOLDERS.contains(name)) {
            draft.notice(format!("`{name}` is left out: a kernel is one package, and `{main}` does not import it"));
            layout.others.push(name.to_owned());
        }
        layout.check_wheels(draft)?;
        Ok(layout)
    }

    /// The modules that are `top` or in it.
    fn modules_in<'a>(&'a self, top: &'a str) -> impl Iterator<Item = &'a Facts> {
        self.facts.iter().filter(move |(name, _)| top_of(name) == top).map(|(_, facts)| facts)
    }

    /// Whether the package `main` may have a `name` that is not the top-level module of that name.
    fn is_taken(&self, main: &str, name: &str) -> bool {
        let inner = format!("{main}.{name}.");
        let is_imported = |facts: &Facts| {
            let mut plain = facts.imports.iter().filter(|import| import.names.is_empty());
            plain.any(|import| matches!(&import.target, Target::Absolute(it) if top_of(it) == name))
        };
        name == self.name.replace('-', "_")
            || self.files.values().any(|own| top_of(own) == name)
            || self.extension_modules.iter().any(|module| format!("{module}.").starts_with(&inner))
            || self.modules_in(main).any(|facts| facts.names.contains(name) && !is_imported(facts))
    }

    /// The importable name that the kernel takes the place of.
    fn main_name(&self) -> Result<String> {
        let holders: BTreeSet<&str> = self.extension_modules.iter().map(|module| top_of(module)).collect();
        let tops: BTreeSet<&str> = self.facts.keys().map(|it| top_of(it)).collect();
        // Prefer the distribution's namesake, then a package that holds an extension module, then one that imports one.
        let best = tops.into_iter().filter(|name| !TEST_FOLDERS.contains(name)).rev().max_by_key(|name| {
            let imports_module = self.modules_in(name).flat_map(imported_tops).any(|it| holders.contains(it));
            (name.eq_ignore_ascii_case(&self.distribution), holders.contains(name), imports_module)
        });
        match (best, holders.first()) {
            (Some(name), _) => Ok(name.to_owned()),
            (None, Some(only)) if holders.len() == 1 => Ok((*only).to_owned()),
            (None, Some(_)) => Ok(self.distribution.clone()),
            (None, None) => Err(Error::new("the project's wheel has no extension module and no package")),
        }
    }

    /// Lists what the wheels have, and a kernel cannot.
    fn check_wheels(&self, draft: &mut Draft) -> Result<()> {
        let main = draft.original.main();
        for build in &draft.original.builds {
            for path in python_half(build)?.iter().chain(self.files.keys()).collect::<BTreeSet<_>>() {
                let name = relative::name_of(path);
                let top = path.split('/').next().unwrap_or_default();
                let read = |build: &Build| files::read(&build.heard.installed.join(path)).ok();
                if name.split('.').skip(1).any(|extension| LIBRARY_EXTENSIONS.contains(&extension)) {
                    draft.refuse(name, format!("the wheel has {path}, which the build has not compiled"), WHEEL_HINT);
                } else if top.ends_with(".data") || top.ends_with(".pth") {
                    draft.refuse(name, format!("the wheel installs {path} outside its packages"), WHEEL_HINT);
                } else if self.files.get(path).is_some_and(|own| own == "_ops.py") {
                    draft.refuse(name, format!("each build writes a file in the place of {path}"), "rename that one");
                } else if build.backend != main.backend && self.place_of(top).is_some() && read(build) != read(main) {
                    let message = format!("{path} differs for {} from that for {}", build.backend, main.backend);
                    let hint = "all backends share a kernel's Python: choose there by `BACKEND` of `._ported`";
                    match self.files.get(path) {
                        Some(own) => draft.add_problem(&self.path_of(own), Error::new(message).hint(hint)),
                        None => draft.refuse(name, message, hint),
                    }
                }
            }
        }
        let mut folders = files::entries(&main.heard.installed)?;
        folders.retain(|path| path.extension() == Some("dist-info".as_ref()));
        if folders.iter().any(|it| files::read_text(&it.join("entry_points.txt")).is_ok_and(|it| it.contains('='))) {
            draft.refuse("entry_points", "the project has entry points, and a kernel is not installed", WHEEL_HINT);
        }
        Ok(())
    }

    /// The path in the kernel of the package's file `name`.
    pub fn path_of(&self, name: &str) -> String {
        format!("torch-ext/{}/{name}", self.name.replace('-', "_"))
    }

    /// Where a dotted name of the project's is in the package, as the names that lead there.
    pub fn place_of<'a>(&'a self, dotted: &'a str) -> Option<Vec<&'a str>> {
        let place = self.places.get(top_of(dotted))?;
        Some(place.split_terminator('.').chain(dotted.split('.').skip(1)).collect())
    }

    /// The modules that go into the kernel.
    pub fn taken(&self) -> impl Iterator<Item = &Facts> {
        self.places.keys().flat_map(|top| self.modules_in(top))
    }

    /// The project's modules, and what its top-level packages define. These names mean nothing under the loader.
    pub fn old_names(&self) -> BTreeSet<String> {
        let mut names = self.extension_modules.clone();
        for (module, facts) in self.facts.iter().filter(|(module, _)| !TEST_FOLDERS.contains(&top_of(module))) {
            names.extend([top_of(module).to_owned(), module.split('.').take(2).collect::<Vec<_>>().join(".")]);
            if !module.contains('.') {
                names.extend(facts.names.iter().map(|name| format!("{module}.{name}")));
            }
        }
        names
    }
}

/// The first parts of the absolute names that a module imports.
pub fn imported_tops<'a>(facts: &'a Facts) -> impl Iterator<Item = &'a str> {
    let top = |import: &'a Import| if let Target::Absolute(name) = &import.target { Some(top_of(name)) } else { None };
    facts.imports.iter().filter_map(top)
}

/// The files of the wheel, without its metadata and what the build has linked.
fn python_half(build: &Build) -> Result<Vec<String>> {
    let mut paths = files::walk(&build.heard.installed)?;
    let is_linked = |path: &String| build.heard.libraries.iter().any(|library| library.paths.contains(path));
    paths.retain(|path| !is_linked(path) && !path.contains(".dist-info/") && !path.ends_with(".pyc"));
    Ok(paths)
}
