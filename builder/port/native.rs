//! Makes sections of the units of each library, in the order of its link, and copies the files that they read.

use std::collections::{BTreeMap, BTreeSet};

use memchr::memmem;

use super::{
    binding::{self, ENTRY_SOURCE, ENTRY_TEXT},
    draft::{Draft, WHEEL_HINT},
    edits::Edits,
    flags::{self, UnitFlags},
    modules::{Linked, Modules},
    original::in_kernel,
};
use crate::{
    backend::Language,
    cxx::{self, includes, search::has_word},
    platform::Backend,
    project::listening::{Source, Unit},
    support::{Error, relative},
};

pub struct PortedSection {
    pub name: String,
    /// The dotted name of its library, unless other libraries call that.
    pub module: Option<String>,
    pub backend: Backend,
    pub sources: Vec<String>,
    pub headers: BTreeSet<String>,
    pub include: Vec<String>,
    pub cxx: Option<UnitFlags>,
    pub device: Option<UnitFlags>,
    /// Whether its architectures are those that the builder would choose.
    pub has_default_archs: bool,
}

/// Gives the sections of both the architectures of both. Each toolkit builds those that it knows.
pub fn unite_archs(own: &mut [PortedSection], other: &mut [PortedSection]) {
    for (own, other) in own.iter_mut().zip(other) {
        own.has_default_archs &= other.has_default_archs;
        other.has_default_archs = own.has_default_archs;
        if let (Some(own), Some(other)) = (&mut own.device, &mut other.device) {
            own.archs.append(&mut other.archs);
            other.archs.clone_from(&own.archs);
        }
    }
}

pub fn gather(modules: &Modules, draft: &mut Draft) -> Vec<PortedSection> {
    let mut sections = Vec::new();
    for linked in &modules.linked {
        let library = Library { linked, modules, headers: headers_of(linked) };
        for (path, own) in &library.headers {
            let text = library.rewritten(path, draft);
            draft.add_file(own, text);
        }
        library.add_sections(&mut sections, draft);
        library.check(draft);
    }
    if modules.has_entry_source {
        draft.add_file(ENTRY_SOURCE, ENTRY_TEXT.into());
    }
    sections
}

/// The files that are included, each with its path in the kernel.
fn headers_of<'a>(linked: &'a Linked) -> BTreeMap<&'a str, String> {
    let included = linked.library.units.iter().flat_map(included_by).filter(|path| linked.files.contains_key(path));
    // The builder would compile a listed source by itself too.
    let listed = |own: String| if Language::of_path(&own).is_some() { own + ".inc" } else { own };
    included.filter_map(|path| Some((path, listed(in_kernel(path)?)))).collect()
}

fn included_by(unit: &Unit) -> impl Iterator<Item = &str> {
    unit.source.files.keys().map(String::as_str).filter(|path| *path != unit.source.path)
}

struct Library<'a> {
    linked: &'a Linked<'a>,
    modules: &'a Modules<'a>,
    headers: BTreeMap<&'a str, String>,
}

impl Library<'_> {
    /// A unit joins the library's last section if their flags agree.
    fn add_sections(&self, sections: &mut Vec<PortedSection>, draft: &mut Draft) {
        let Linked { build, library, name, short_name, .. } = self.linked;
        let backend = build.backend;
        let plain = format!("{}_{backend}", short_name.trim_matches('_').trim_end_matches(&format!("_{backend}")));
        let first = sections.len();
        for (unit, flags) in library.units.iter().zip(flags::of_units(self.linked, draft)) {
            let Some(path) = self.add_source(&unit.source, sections, draft) else {
                let name = relative::name_of(&unit.source.path);
                draft.refuse(name, format!("a kernel cannot compile {name}"), WHEEL_HINT);
                continue;
            };
            let is_for_gpu = unit.source.language.is_some_and(Language::is_for_gpu);
            let fits = |section: &PortedSection| {
                let own = if is_for_gpu { &section.device } else { &section.cxx };
                section.include == flags.include && own.as_ref().is_none_or(|own| *own == flags)
            };
            if !sections[first..].last().is_some_and(fits) {
                let mut names = [plain.clone()].into_iter().chain((2..).map(|number| format!("{plain}_{number}")));
                sections.push(PortedSection {
                    name: names.find(|name| sections.iter().all(|it| it.name != *name)).unwrap_or_default(),
                    module: (!library.is_needed).then(|| name.clone()),
                    backend,
                    sources: Vec::new(),
                    headers: BTreeSet::new(),
                    include: flags.include.clone(),
                    cxx: None,
                    device: None,
                    has_default_archs: true,
                });
            }
            let section = sections.last_mut().expect("there is one by now");
            section.sources.push(path);
            section.headers.extend(included_by(unit).filter_map(|path| self.headers.get(path).cloned()));
            if is_for_gpu {
                section.has_default_archs = flags.archs.is_empty() || flags.archs == build.default_archs;
                section.device = Some(flags);
            } else {
                section.cxx = Some(flags);
            }
        }
        if let Some(own) = sections.get_mut(first).and_then(|it| it.cxx.as_mut().or(it.device.as_mut())) {
            own.flags.extend(flags::of_link(self.linked));
        }
    }

    /// The source's path in the kernel. The builder compiles a file once, in the language that its name tells.
    fn add_source(&self, source: &Source, sections: &[PortedSection], draft: &mut Draft) -> Option<String> {
        let extensions = source.language?.extensions();
        let mut plain = in_kernel(&source.path)?;
        if !plain.rsplit_once('.').is_some_and(|(_, own)| extensions.contains(&own)) {
            plain = format!("{plain}.{}", extensions.first()?);
        }
        let text = self.rewritten(&source.path, draft);
        let is_free = |path: &String| {
            !sections.iter().any(|it| it.backend == self.linked.build.backend && it.sources.contains(path))
                && draft.files.get(path).is_none_or(|it| *it == text)
        };
        let (stem, extension) = plain.rsplit_once('.')?;
        let named = format!("{stem}.{}", self.linked.short_name);
        let numbered = (2..).map(|number| format!("{named}.{number}.{extension}"));
        let path = [plain.clone(), format!("{named}.{extension}")].into_iter().chain(numbered).find(is_free)?;
        draft.add_file(&path, text);
        Some(path)
    }

    fn content(&self, path: &str) -> &[u8] {
        self.linked.files.get(path).copied().unwrap_or_default()
    }

    /// The file with the build's names, and with each include changed that would no longer lead to its file.
    fn rewritten(&self, path: &str, draft: &mut Draft) -> Vec<u8> {
        let text = self.content(path);
        let mut edits = Edits::default();
        let submodule = self.modules.all.get(&self.linked.name).and_then(|it| it.functions.as_deref()).unwrap_or("");
        binding::rename(text, &self.modules.namespaces, &self.linked.extension_name, submodule, &mut edits);

        let beside = relative::folder_of(path);
        let found = includes::scan(text);
        for (name, is_quoted) in found.names {
            let own_from = |base| {
                let target =
                    if name.starts_with('/') { name.clone() } else { format!("/{}", relative::join(base, &name)?) };
                Some((base, self.headers.get(target.as_str())?))
            };
            let bases = is_quoted.then_some(beside).into_iter().chain(self.linked.include_folders.iter().copied());
            if let Some((base, own)) = bases.chain([""]).find_map(own_from)
                && in_kernel(base).and_then(|base| relative::join(&base, &name)).as_ref() != Some(own)
            {
                let spelled = if is_quoted { format!("\"{name}\"") } else { format!("<{name}>") };
                let new = format!("\"{}\"", relative::path_from(&in_kernel(beside).unwrap_or_default(), own));
                for start in memmem::find_iter(text, &spelled) {
                    if text[..start].trim_ascii_end().ends_with(b"include") {
                        edits.replace(start..start + spelled.len(), &new);
                    }
                }
            }
        }
        if found.computed
            && let Some((path, own)) = self.headers.iter().find(|(path, _)| Language::of_path(path).is_some())
        {
            let name = relative::name_of(path);
            draft.refuse(name, format!("a macro may name {name} for an include"), &format!("it is now {own}"));
        }
        edits.apply(text)
    }

    /// Lists where the sections may not be the same as the library.
    fn check(&self, draft: &mut Draft) {
        let Linked { build, library, .. } = self.linked;
        for name in library.prebuilt.iter().map(|path| relative::name_of(path)) {
            let message = format!("`{name}` is linked, but the build has not compiled it");
            draft.refuse(name, message, "list it or its sources in `src`");
        }
        for Unit { source, is_optional, .. } in &library.units {
            let name = relative::name_of(&source.path);
            if let Some(obstacle) = &source.obstacle {
                draft.refuse(name, format!("cannot tell which headers {name} needs: {obstacle}"), "list them in `src`");
            }
            if *is_optional && cxx::may_run_when_loaded(self.content(&source.path)) {
                let message = format!("{name} may run code when it is loaded, and is linked only if something uses it");
                draft.refuse(name, message, "it is in a static library: remove it from `src` if nothing does");
            }
        }
        // GCC makes one variable of an inline function's static, even across libraries. Separate sections do not.
        let is_other =
            |it: &&Linked| it.build.backend == build.backend && it.name < self.linked.name && !it.library.is_needed;
        for (path, own) in &self.headers {
            let text = self.content(path);
            let is_shared = self.modules.linked.iter().filter(is_other).any(|other| other.files.contains_key(path));
            if is_shared && has_word(text, "static") && cxx::has_inner_static(text) {
                let error = Error::new(format!("several modules may share a variable of {own}, and each gets its own"));
                draft.add_problem(own, error.hint("if they must share it, take them out of `link.separate`"));
            }
        }
    }
}
