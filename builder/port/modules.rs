//! Makes one library of the project's libraries, and lists where that is not the same as loading each by itself.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    binding::{Namespaces, Registrations},
    draft::{Draft, WHEEL_HINT},
    layout::Layout,
    original::{Build, module_name, top_of},
};
use crate::{
    built::audit::{OF_TORCH, sources::Target},
    plan::NAME_MACRO,
    platform::Backend,
    project::listening::Library,
    support::{relative, text::is_in_name},
};

#[derive(Default)]
pub struct Modules<'a> {
    /// By their dotted names.
    pub all: BTreeMap<String, Module>,
    /// In the order of the builds, and of each one's libraries.
    pub linked: Vec<Linked<'a>>,
    pub namespaces: Namespaces,
    pub has_entry_source: bool,
}

/// A library that Python loads.
#[derive(Default)]
pub struct Module {
    /// The name of its file in some wheel.
    pub file_name: String,
    pub backends: Vec<Backend>,
    /// The submodule of the kernel's library that has its functions. It is empty for the library itself.
    pub functions: Option<String>,
    /// It neither binds functions nor registers ops.
    pub is_plain: bool,
}

/// A library of one build.
pub struct Linked<'a> {
    pub build: &'a Build,
    pub library: &'a Library,
    pub name: String,
    /// A name that no other library has, and that C++ and TOML take.
    pub short_name: String,
    /// What the build gave [`NAME_MACRO`].
    pub extension_name: String,
    /// The files that its units read.
    pub files: BTreeMap<&'a str, &'a [u8]>,
    pub include_folders: Vec<&'a str>,
    registrations: Registrations,
}

impl<'a> Linked<'a> {
    fn new(build: &'a Build, library: &'a Library) -> Self {
        let mut flags = library.units.iter().flat_map(|unit| &unit.flags);
        let define = format!("-D{NAME_MACRO}=");
        let extension_name = flags.find_map(|flag| flag.strip_prefix(&define)).unwrap_or(NAME_MACRO).to_owned();
        let read = library.units.iter().flat_map(|unit| &unit.source.files);
        let mut files: BTreeMap<_, _> =
            read.map(|(path, hash)| (path.as_str(), &build.heard.contents[hash][..])).collect();
        // A copy of pybind11 would hide ours.
        files.retain(|path, _| !path.contains("/include/pybind11/"));
        let mut include_folders = Vec::new();
        for pair in library.units.iter().flat_map(|unit| unit.flags.windows(2)) {
            if (pair[0] == "-I" || pair[0].starts_with("-i")) && !include_folders.contains(&pair[1].as_str()) {
                include_folders.push(pair[1].as_str());
            }
        }
        let mut registrations = Registrations::default();
        files.values().for_each(|text| registrations.add(text, &extension_name));
        let name = module_name(&library.paths[0]);
        Self { build, library, name, short_name: String::new(), extension_name, files, include_folders, registrations }
    }

    /// An op that both define.
    fn clash_with<'s>(&'s self, other: &'s Self) -> Option<&'s String> {
        let mut common = self.registrations.defined.intersection(&other.registrations.defined);
        common.find(|op| self.build.backend == other.build.backend && self.name != other.name && !op.ends_with("::"))
    }

    /// Whether `other` is this library with GPU code. PyG's projects have both, and load the one for the GPU.
    fn is_twin_of(&self, other: &Self) -> bool {
        let stem = self.name.strip_suffix("_cpu");
        stem.is_some_and(|stem| other.name.strip_suffix("_cuda") == Some(stem))
            && self.clash_with(other).is_some()
            && self.files.keys().all(|path| other.files.contains_key(path))
    }
}

impl<'a> Modules<'a> {
    pub fn of(layout: &Layout, draft: &mut Draft<'a>) -> Self {
        let mut linked = Vec::new();
        for build in &draft.original.builds {
            linked.extend(build.heard.libraries.iter().map(|library| Linked::new(build, library)));
            if build.heard.has_linked && build.heard.libraries.is_empty() {
                draft.refuse("add_library", "the wheel lacks the library that is linked", "have the build install it");
            }
        }
        let names: BTreeSet<String> = linked.iter().map(|it| it.name.clone()).collect();
        for own in &mut linked {
            let last = own.name.rsplit('.').next().unwrap_or_default();
            let has_namesake = names.iter().any(|other| *other != own.name && other.rsplit('.').next() == Some(last));
            own.short_name =
                if has_namesake { &own.name } else { last }.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
        }
        let imported = imported(layout, false);
        let has_twin = |own: &Linked| !imported.contains(&own.name) && linked.iter().any(|it| own.is_twin_of(it));
        let mut are_replaced = Vec::from_iter(linked.iter().map(has_twin)).into_iter();
        linked.retain(|_| are_replaced.next() == Some(false));

        let mut modules = Self { linked, ..Self::default() };
        modules.describe();
        modules.name_namespaces(layout, draft);
        modules.check(layout, draft);
        modules
    }

    fn describe(&mut self) {
        let loaded: Vec<&Linked> = self.linked.iter().filter(|it| !it.library.is_needed).collect();
        let is_entry = |it: &&Linked| it.name == loaded[0].name && it.registrations.python_modules == [true];
        let is_one_module = loaded.iter().all(is_entry);
        self.has_entry_source = !is_one_module;
        for linked in loaded {
            let Registrations { python_modules, defined, implemented, .. } = &linked.registrations;
            for path in &linked.library.paths {
                let module = self.all.entry(module_name(path)).or_default();
                module.file_name = relative::name_of(path).to_owned();
                module.backends.push(linked.build.backend);
                module.is_plain |= python_modules.is_empty() && defined.is_empty() && implemented.is_empty();
                if !python_modules.is_empty() {
                    module.functions = Some(if is_one_module { String::new() } else { linked.short_name.clone() });
                }
            }
        }
    }

    /// Each namespace stays apart from the others. The package's namesake, or else the first, gets the plain ops name.
    fn name_namespaces(&mut self, layout: &Layout, draft: &mut Draft) {
        let of_python = layout.taken().flat_map(|facts| &facts.op_names).filter(|it| it.defines);
        let of_cxx = self.linked.iter().flat_map(|it| &it.registrations.defined).filter_map(|it| it.strip_suffix("::"));
        let mut all: BTreeSet<&str> =
            of_python.flat_map(|it| &it.namespaces).map(String::as_str).chain(of_cxx).collect();
        all.retain(|name| !name.is_empty() && name.bytes().all(is_in_name) && !OF_TORCH.contains(name));
        let first = all.iter().find(|name| layout.places.get(**name).is_some_and(String::is_empty)).or(all.first());
        for name in &all {
            let ending = if Some(name) == first { String::new() } else { format!("_{name}") };
            self.namespaces.insert(name.to_string(), ending);
            draft.notice(format!("`torch.ops.{name}` has another name in each build: users call the package"));
        }
    }

    /// A kernel's library is loaded whole, so each module registers its ops whether or not Python imports it.
    fn check(&self, layout: &Layout, draft: &mut Draft) {
        let always_imported = imported(layout, true);
        for (index, own) in self.linked.iter().enumerate() {
            let Linked { name, short_name, registrations: Registrations { defined, implemented, .. }, .. } = own;
            let others = || self.linked[..index].iter().filter(|other| other.build.backend == own.build.backend);
            if let Some((other, op)) = others().find_map(|other| Some((other, own.clash_with(other)?))) {
                let message = format!("both `{}` and `{name}` define `{op}`", other.name);
                draft.refuse(short_name, message, "a kernel loads both: remove the sections of one");
            }
            let is_always_loaded =
                own.library.is_needed || always_imported.contains(name) || !name.contains('.') && self.all.len() == 1;
            if let Some(op) = implemented.difference(defined).last().filter(|_| !is_always_loaded) {
                let message = format!("`{name}` implements `{op}` only if it is imported, and a kernel always would");
                draft.refuse(short_name, message, "remove the sections of the modules that are not to count");
            }
            if others().any(|other| other.library.is_needed) && others().any(|other| !other.library.is_needed) {
                draft.refuse(short_name, format!("`{name}` may share a library with other modules"), WHEEL_HINT);
            }
        }
    }
}

/// The modules that the package imports: whenever it is itself imported, or else anywhere.
fn imported(layout: &Layout, is_always: bool) -> BTreeSet<String> {
    let is_start = |name: &&String| !is_always || layout.places.get(*name).is_some_and(String::is_empty);
    let mut pending: Vec<String> = layout.facts.keys().filter(is_start).cloned().collect();
    let mut found = BTreeSet::new();
    while let Some(module) = pending.pop() {
        if !layout.places.contains_key(top_of(&module)) || !found.insert(module.clone()) {
            continue;
        }
        pending.extend(module.rsplit_once('.').map(|(parent, _)| parent.to_owned()));
        let imports = layout.facts.get(&module).into_iter().flat_map(|facts| &facts.imports);
        for import in imports.filter(|import| import.is_unconditional || !is_always) {
            if let Target::Absolute(target) | Target::Relative(target) = &import.target {
                pending.extend(import.names.iter().map(|name| format!("{target}.{name}")).chain([target.clone()]));
            }
        }
    }
    found
}
