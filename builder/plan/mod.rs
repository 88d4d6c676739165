//! Decides everything about building a variant, as data. No compiler runs and nothing is downloaded.
//!
//! A [`Planner`] makes a [`Plan`], which has the command lines. [`Inputs`] adds the files that each may read.

pub mod cmake;
mod debugging;
mod flag_files;
mod gcc;
pub mod generated;

mod inputs;
mod linking;
mod listed;
mod lto;
pub mod matrix;
mod model;
mod msvc;
pub mod ops_name;
mod package;
pub mod pybind11;
mod reach;
mod recipes;
mod repeats;
mod rust;
pub mod shard;
mod shipped;
mod sources;
pub mod standard_headers;
mod threads;
mod units;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use self::{
    listed::ListedFiles,
    matrix::{State, Variant},
    units::Arrangement,
};
use crate::{
    backend::{
        self, Definition, Language, PlanContext, PlanOptions, Provision, Remarks, SourceTable, Target, Toolchain,
        instructions,
    },
    kernel::{Kernel, manifest::Section},
    platform::{Backend, Compute, System},
    support::{Error, Result, digest::Sha256},
    toolchain::catalogue::{Component, Exports},
};
use units::Naming;

pub use inputs::Inputs;
pub use model::{HeaderSet, IncludeFolders, NAME_GUARD, Native, Plan, Unit};
pub use ops_name::NAME_MACRO;

pub use shipped::{Ignored, LeftOut, Reason};
pub use sources::Sources;

/// Plans the variants of one kernel, sharing the work that they have in common.
pub struct Planner<'a> {
    kernel: &'a Kernel,
    sources: &'a Sources,
    options: &'a PlanOptions,
    arrangements: BTreeMap<ArrangementKey<'a>, Arc<Arrangement<'a>>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ArrangementKey<'a> {
    backend: Backend,
    system: System,
    naming: Naming,
    sections: Vec<&'a str>,
}

impl<'a> Planner<'a> {
    pub fn new(kernel: &'a Kernel, sources: &'a Sources, options: &'a PlanOptions) -> Self {
        Self { kernel, sources, options, arrangements: BTreeMap::new() }
    }

    /// Fails for a variant that is skipped or left out, with the reason.
    pub fn plan(&mut self, variant: &Variant) -> Result<Plan> {
        let mut plan = Plan::new(variant.name, package::describe(self.kernel, variant.name, self.sources));
        let native = match &variant.state {
            State::Compiled(toolchain) => Some(self.add_native(&mut plan, toolchain)?),
            State::Noarch => None,
            State::Excluded(exclusion) => return Err(Error::new(exclusion.reason())),
        };

        let backend = variant.name.backend();
        let suffix = match &self.options.unique_id {
            Some(given) => given.clone(),
            None => {
                let compiled = self.compiled_digests(&plan, variant.toolchain())?;
                package::ops_name_suffix(self.kernel, self.sources, backend, &plan.package, &compiled)
            }
        };
        plan.id = format!("_{}_{backend}_{suffix}", self.kernel.manifest.module());
        for text in plan.package.generated.values_mut() {
            *text = text.replace("@ID@", &plan.id);
        }

        let toolchain: Vec<_> = plan.toolchain.iter().map(|(mount, component)| (mount, component.id())).collect();
        let versions = plan.installed.as_ref().map(|installed| (&installed.versions, &installed.torch_state));
        let whole = (plan.variant, &plan.id, &plan.package, native, toolchain, versions, &plan.recipes);
        plan.package.plan = Some(Sha256::of_value(&whole));
        Ok(plan)
    }

    /// The hashes of the compiled files and their flags, for the ops name. They cover every section of the backend, on every
    /// processor, whichever of them this variant builds.
    fn compiled_digests(&mut self, plan: &Plan, toolchain: Option<&Toolchain>) -> Result<Vec<Sha256>> {
        let Some(toolchain) = toolchain else { return Ok(Vec::new()) };
        let definition = backend::required(plan.variant.backend())?;
        let sections = self.sections_of(definition.backend);
        let is_same_everywhere = self.kernel.settings.processors.is_empty();
        let systems = if is_same_everywhere {
            vec![toolchain.target.system]
        } else {
            vec![System::X86_64Linux, System::Aarch64Linux]
        };
        let mut digests = Vec::new();
        for system in systems {
            digests.push(self.arrange(&sections, definition, system, self.naming(toolchain)).authors_digest);
        }
        // A debug or tuned build gets a name of its own, so that it can be loaded beside the release in one process.
        if self.options.debug || self.options.real_paths.is_some() || plan.is_tuned() {
            let processor = plan.is_tuned().then(instructions::this_processor);
            digests.push(Sha256::of_value(&(self.options.debug, self.options.real_paths.is_some(), processor)));
        }
        Ok(digests)
    }

    fn naming(&self, toolchain: &Toolchain) -> Naming {
        // To name ops at the link, our macros replace torch's, which we know only for the catalogue's releases.
        let torch = toolchain.pinned().and_then(|pinned| pinned.components.get("torch"));
        let is_known = torch.is_some_and(|torch| !torch.is_authors());
        if is_known && !self.options.is_for_cmake { Naming::AtLink } else { Naming::AtCompile }
    }

    fn sections_of(&self, backend: Backend) -> Vec<&'a Section> {
        self.kernel.manifest.sections.iter().filter(|section| section.backend == backend).collect()
    }

    /// Adds the library, and returns the hash of its sources and units.
    fn add_native(&mut self, plan: &mut Plan, toolchain: &Toolchain) -> Result<Sha256> {
        let Kernel { manifest, pin, settings, catalogue } = self.kernel;
        let Target { compute, system, .. } = toolchain.target;
        let name = compute.backend;
        let definition = backend::required(name)?;
        let all = self.sections_of(name);
        let context = PlanContext {
            variant: plan.variant,
            toolchain,
            snapshot: pin.snapshot,
            options: self.options,
            sections: &all,
            archs_of_matrix: &matrix::archs(self.kernel),
        };

        let mut remarks = Remarks::default();
        let mut sections = Vec::new();
        for &section in &all {
            match self.why_omitted(section, system).or_else(|| definition.recipes.omits(section, &context)) {
                Some(reason) => remarks.notices.push(format!("[kernel.{}] is not built: {reason}", section.name)),
                None => sections.push(section),
            }
        }
        let arrangement = self.arrange(&sections, definition, system, self.naming(toolchain));
        if arrangement.is_named_at_link {
            plan.name_compiler = toolchain.pinned().map(|pinned| format!("cc/bin/{}-g++", pinned.triple));
        }
        if arrangement.native.units.is_empty() {
            return Err(Error::new(format!("build.toml lists no source that the {name} backend compiles"))
                .hint("list the binding in `torch.src`, or use [torch-noarch] for a kernel that is only Python"));
        }

        Error::all(arrangement.errors.clone())?;

        let used =
            if toolchain.is_pinned() { definition.libraries_for(&arrangement.foreign_headers) } else { Vec::new() };
        let headers = self.header_libraries(&sections, &used, compute);
        for (index, group) in arrangement.groups.iter().enumerate() {
            let mut recipe = recipes::of(group, &headers, definition, &context, &mut remarks)?;

            let mut names = group.tables.iter().filter_map(|table| Some(&table.section?.name));
            let group_of = |name: &String| settings.separate.iter().find(|it| it.iter().any(|(own, _)| own == name));
            recipe.scope = names.find_map(group_of).map(|group| group[0].0.clone());

            let calls = arrangement.parallel_calls.iter().filter(|call| call.recipe == index);
            plan.warnings.extend(threads::enable(&mut recipe, calls, !settings.headers.is_empty(), &context));
            plan.recipes.push(recipe);
        }
        definition.recipes.check(&arrangement.groups, &plan.recipes)?;
        plan.device_links = linking::device_links(definition, &plan.recipes)?;
        let archs: BTreeSet<String> = plan.recipes.iter().flat_map(|recipe| recipe.listed_archs.clone()).collect();
        plan.warnings.extend(check_gpus(definition, self.options, &archs)?);
        let is_narrowed = self.options.archs.contains_key(&name) && !archs.is_empty();
        let is_for_edit_loop = self.options.real_paths.is_some() || self.options.may_precompile;
        plan.package.trial = is_narrowed || is_for_edit_loop || plan.is_tuned();
        if !archs.is_empty() {
            plan.package.archs = Some(archs.into_iter().collect());
        }

        plan.toolchain = headers.into_iter().collect();
        match &toolchain.provision {
            Provision::Pinned(pinned) => {
                plan.toolchain.extend(pinned.components.clone());
                if let Some(steps) = definition.steps
                    && plan.recipes.iter().any(|recipe| recipe.language == steps.language)
                {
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
        let mut link = linking::recipe(definition, exports.as_ref(), &arrangement.link, &mut remarks, &context)?;
        msvc::refuse(&remarks.untranslated, &manifest.root)?;
        linking::refuse_archives(&sections, &arrangement.link.archives, settings)?;
        if let Some(exports) = exports {
            plan.toolchain.insert(Exports::MOUNT.to_owned(), exports.component());
        }
        lto::prepare(plan, &mut link, &context)?;
        // The static part of libstdc++ brings its own debug information, which is half of a small library.
        if toolchain.is_pinned() && !plan.recipes.iter().any(|recipe| recipe.has_debug_information) {
            link.flags.push("-Wl,--strip-debug".to_owned());
        }
        plan.recipes.push(link);

        plan.native = Some(Arc::clone(&arrangement.native));
        lto::keep_order_of_statics(plan);
        plan.notices = [remarks.notices, arrangement.notices.clone()].concat();
        plan.warnings.extend(remarks.warnings.into_iter().map(Error::new));
        plan.notices.sort();
        plan.notices.dedup();
        Ok(arrangement.digest)
    }

    fn arrange(
        &mut self,
        sections: &[&'a Section],
        definition: &Definition,
        system: System,
        naming: Naming,
    ) -> Arc<Arrangement<'a>> {
        let names = sections.iter().map(|section| section.name.as_str()).collect();
        let key = ArrangementKey { backend: definition.backend, system, naming, sections: names };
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
        let listed = ListedFiles::of(&tables, own.map_or(&[], |it| &it.cxx_flags), self.sources, definition, system);
        let arrangement = Arc::new(units::arrange(listed, self.sources, naming));
        self.arrangements.insert(key, Arc::clone(&arrangement));
        arrangement
    }

    fn why_omitted(&self, section: &Section, system: System) -> Option<String> {
        let own = self.kernel.settings.processors.get(system.processor())?;
        let is_omitted = own.omit.iter().any(|(name, _)| *name == section.name);
        is_omitted.then(|| format!("kernel-builder.toml omits it on {}", system.processor()))
    }

    /// The header libraries, each with its folder: the author's pins, then the catalogue's libraries that `depends` names
    /// or that are `used`. A pin replaces the catalogue's library of the same name.
    fn header_libraries(&self, sections: &[&Section], used: &[&str], compute: Compute) -> Vec<(String, Component)> {
        let pins = &self.kernel.settings.headers;
        let mut libraries = Vec::new();
        for (name, pin) in pins {
            let component =
                Component { include: pin.include.clone(), ..self.kernel.pins().component(name, &pin.archive) };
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

/// Fails if the user has named GPUs and the `built` architectures serve none. Any other GPU without code is a warning.
fn check_gpus(definition: &Definition, options: &PlanOptions, built: &BTreeSet<String>) -> Result<Option<Error>> {
    let Some(gpus) = options.archs.get(&definition.backend) else { return Ok(None) };
    let mut unserved = gpus.clone();
    unserved.retain(|gpu| !built.iter().any(|arch| definition.recipes.runs_on(arch, gpu)));
    if built.is_empty() || unserved.is_empty() {
        return Ok(None);
    }
    let problem = Error::new(format!("no section of the kernel has code for {}", unserved.join(" ")))
        .hint("add that to a section's architectures in build.toml, or give --archs one that is there");
    if options.are_archs_named && unserved.len() == gpus.len() { Err(problem) } else { Ok(Some(problem)) }
}
