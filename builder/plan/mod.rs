//! Decides everything about building a variant, as data. No compiler runs and nothing is downloaded.
//!
//! A [`Planner`] makes a [`Plan`], which has the command lines. A [`Graph`] turns those into actions.

pub mod blame;
mod debugging;
mod gcc;
pub mod generated;
mod graph;
pub mod includes;
mod inline_copies;
mod linking;
pub mod lto;
pub mod matrix;
mod model;
mod msvc;
pub mod ops_name;
mod package;
mod precompiled;
pub mod pybind11;
mod reach;
mod recipes;
pub mod renaming;
mod rust;
mod scopes;
pub mod shard;
mod shipped;
mod sources;
pub mod trim;
mod units;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use self::{
    matrix::{State, Variant},
    units::Arrangement,
};
use crate::{
    backend::{
        self, Language, PlanContext, PlanOptions, Provision, Recipe, Remarks, SourceTable, Support, Toolchain,
        instructions,
    },
    kernel::{Kernel, manifest::Section},
    platform::{Backend, Compute, System},
    support::{Error, Result, digest::Sha256},
    toolchain::catalogue::{Component, Exports},
};
use units::Naming;

pub use graph::{Compiled, Graph};
pub use model::{HeaderSet, NAME_GUARD, Native, Plan, Surroundings, Unit};
pub use package::Package;
pub use precompiled::{Precompile, Precompiling};
pub use shipped::{Ignored, LeftOut, Reason};
pub use sources::{NAME_MACRO, Sources};

/// Plans the variants of one kernel, sharing the work that they have in common.
pub struct Planner<'a> {
    kernel: &'a Kernel,
    sources: &'a Sources,
    options: &'a PlanOptions,
    /// By backend, processor, naming and the names of the sections that are built.
    arrangements: BTreeMap<(Backend, &'static str, Naming, Vec<&'a str>), Arc<Arrangement<'a>>>,
}

impl<'a> Planner<'a> {
    pub fn new(kernel: &'a Kernel, sources: &'a Sources, options: &'a PlanOptions) -> Self {
        Self { kernel, sources, options, arrangements: BTreeMap::new() }
    }

    /// Fails for a variant that is skipped or left out, with the reason.
    pub fn plan(&mut self, variant: &Variant) -> Result<Plan> {
        let mut plan = Plan {
            variant: variant.name,
            id: String::new(),
            package: package::describe(self.kernel, variant.name, self.sources),
            native: None,
            toolchain: BTreeMap::new(),
            installed: None,
            shell: None,
            name_compiler: None,
            recipes: Vec::new(),
            device_links: Vec::new(),
            notices: Vec::new(),
            warnings: Vec::new(),
        };
        let native = match &variant.state {
            State::Compiled(toolchain) => Some(self.add_native(&mut plan, toolchain)?),
            State::Noarch => None,
            State::Excluded(exclusion) => return Err(Error::new(exclusion.reason())),
        };

        let toolchain: Vec<_> = plan.toolchain.iter().map(|(mount, component)| (mount, component.id())).collect();
        let versions = plan.installed.as_ref().map(|installed| &installed.versions);
        let hash = Sha256::of_value(&(plan.variant, &plan.package, native, toolchain, versions, &plan.recipes));
        let suffix = self.options.unique_id.clone().unwrap_or_else(|| hash.short(10));
        plan.id = format!("_{}_{}_{suffix}", self.kernel.manifest.module(), variant.name.backend());
        for text in plan.package.generated.values_mut() {
            *text = text.replace("@ID@", &plan.id);
        }
        Ok(plan)
    }

    /// Adds the library, and returns the hash of its sources and units.
    fn add_native(&mut self, plan: &mut Plan, toolchain: &Toolchain) -> Result<Sha256> {
        let Kernel { manifest, pin, settings, catalogue } = self.kernel;
        let (compute, system) = (toolchain.target.compute, toolchain.target.system);
        let name = compute.backend;
        let support = backend::required(name)?;
        let all: Vec<&'a Section> = manifest.sections.iter().filter(|section| section.backend == name).collect();
        let context = PlanContext {
            variant: plan.variant,
            toolchain,
            snapshot: pin.snapshot,
            options: self.options,
            cxx_flags: settings.processors.get(system.processor()).map_or(&[], |own| &own.cxx_flags),
            sections: &all,
        };

        let mut remarks = Remarks::default();
        let mut sections = Vec::new();
        for &section in &all {
            match self.why_omitted(section, system).or_else(|| support.omits(section, &context)) {
                Some(reason) => remarks.notices.push(format!("[kernel.{}] is not built: {reason}", section.name)),
                None => sections.push(section),
            }
        }
        // The macros must know torch's own, and we know those of the catalogue's releases.
        let pinned =
            toolchain.pinned().filter(|it| it.components.get("torch").is_some_and(|torch| !torch.is_authors()));
        let naming = if pinned.is_some() && !self.options.is_for_cmake { Naming::AtLink } else { Naming::AtCompile };
        let arrangement = self.arrange(&sections, support, system, naming);
        plan.name_compiler =
            pinned.filter(|_| arrangement.is_named_at_link).map(|it| format!("cc/bin/{}-g++", it.triple));
        if arrangement.native.units.is_empty() {
            return Err(Error::new(format!("build.toml lists no source that the {name} backend compiles"))
                .hint("list the binding in `torch.src`, or use [torch-noarch] for a kernel that is only Python"));
        }

        Error::all(arrangement.errors.clone())?;

        let used = toolchain.pinned().map(|_| support.libraries_for(&arrangement.foreign_headers)).unwrap_or_default();
        let headers = self.header_libraries(&sections, &used, compute);
        for group in &arrangement.groups {
            let mut recipe = recipes::of(group, &headers, support, &context, &mut remarks)?;
            debugging::add_flags(&mut recipe, support, self.options);
            let mut names = group.tables.iter().filter_map(|table| Some(&table.section?.name));
            recipe.scope = names.find(|name| settings.separate.iter().any(|(own, _)| own == *name)).cloned();
            if let Some(flag) = recipe.options().into_iter().find(|flag| instructions::is_native(flag)) {
                recipe.defines.push(instructions::this_processor().to_owned());
                remarks.notices.push(format!("`{flag}` tunes this build to this machine, so it is a trial"));
            }
            plan.recipes.push(recipe);
        }
        support.check(&plan.recipes)?;
        plan.device_links = linking::device_links(support, &plan.recipes)?;
        let archs: BTreeSet<String> = plan.recipes.iter().flat_map(|recipe| support.archs(recipe)).collect();
        let is_narrowed = self.options.archs.contains_key(&name) && !archs.is_empty();
        let is_for_edit_loop = self.options.real_paths.is_some() || self.options.may_precompile;
        plan.package.trial = is_narrowed || is_for_edit_loop || plan.recipes.iter().any(Recipe::is_tuned);
        if !archs.is_empty() {
            plan.package.archs = Some(archs.into_iter().collect());
        }

        plan.toolchain = headers.into_iter().collect();
        match &toolchain.provision {
            Provision::Pinned(pinned) => {
                plan.toolchain.extend(pinned.components.clone());
                if plan.recipes.iter().any(|recipe| support.may_need_shell(recipe)) {
                    plan.shell = catalogue.component("bash", pinned.host).cloned();
                }
            }
            Provision::Installed(installed) | Provision::Assumed(installed) => {
                plan.installed = Some(Arc::clone(installed));
            }
        }
        if plan.recipes.iter().any(|recipe| recipe.language == Language::Rust) {
            plan.toolchain.extend(rust::toolchain(self.kernel, &context)?);
        }
        debugging::map_paths(plan, self.options)?;
        let exports = Exports::of(compute, system);
        let mut link = linking::recipe(support, exports.as_ref(), &mut remarks, &context)?;
        if let Some(exports) = exports {
            plan.toolchain.insert(Exports::MOUNT.to_owned(), exports.component());
        }
        lto::prepare(plan, &mut link, &context)?;
        // The static part of libstdc++ brings its own debug information, which is half of a small library.
        if toolchain.is_pinned() && !plan.recipes.iter().any(Recipe::has_debug_information) {
            link.flags.push("-Wl,--strip-debug".to_owned());
        }
        plan.recipes.push(link);

        plan.native = Some(Arc::clone(&arrangement.native));
        plan.notices = [remarks.notices, arrangement.notices.clone()].concat();
        plan.warnings = remarks.warnings;
        for list in [&mut plan.notices, &mut plan.warnings] {
            list.sort();
            list.dedup();
        }
        Ok(arrangement.digest)
    }

    /// The units of the binding and of `sections`.
    fn arrange(
        &mut self,
        sections: &[&'a Section],
        support: &dyn Support,
        system: System,
        naming: Naming,
    ) -> Arc<Arrangement<'a>> {
        let names = sections.iter().map(|section| section.name.as_str()).collect();
        let key = (support.backend(), system.processor(), naming, names);
        if let Some(known) = self.arrangements.get(&key) {
            return Arc::clone(known);
        }
        let own = self.kernel.settings.processors.get(system.processor());
        let mut tables = Vec::new();
        if let Some(sources) = self.kernel.manifest.binding() {
            tables.push(SourceTable { sources, section: None, cxx_flags: &sources.cxx_flags });
        }
        for &section in sections {
            let replaced = own.and_then(|own| own.sections.get(&section.name));
            let cxx_flags = replaced.map_or(&section.sources.cxx_flags, |(flags, _)| flags);
            tables.push(SourceTable { sources: &section.sources, section: Some(section), cxx_flags });
        }
        let arrangement =
            Arc::new(units::arrange(&tables, self.sources, support, own.map_or(&[], |it| &it.cxx_flags), naming));
        self.arrangements.insert(key, Arc::clone(&arrangement));
        arrangement
    }

    fn why_omitted(&self, section: &Section, system: System) -> Option<String> {
        let own = self.kernel.settings.processors.get(system.processor())?;
        let is_omitted = own.omit.iter().any(|(name, _)| *name == section.name);
        is_omitted.then(|| format!("kernel-builder.toml omits it on {}", system.processor()))
    }

    /// The author's pins, then the catalogue's for `depends` and those that are `used`, each with its folder. A pin
    /// replaces a namesake.
    fn header_libraries(&self, sections: &[&Section], used: &[&str], compute: Compute) -> Vec<(String, Component)> {
        let pins = &self.kernel.settings.headers;
        let mut libraries = Vec::new();
        for (name, pin) in pins {
            let component = Component { include: pin.include.clone(), ..self.kernel.component(name, &pin.archive) };
            libraries.push((format!("headers-{name}"), component));
        }
        let listed = sections.iter().flat_map(|section| &section.depends).map(String::as_str);
        let depends: BTreeSet<&str> = listed.chain(used.iter().copied()).collect();
        for name in depends.into_iter().filter(|name| !pins.contains_key(*name)) {
            if let Some(component) = self.kernel.catalogue.library(name, compute) {
                libraries.push((format!("headers-{name}"), component.clone()));
            }
        }
        libraries
    }
}
