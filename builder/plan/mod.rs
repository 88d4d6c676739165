//! Decides everything about building a variant, as data. No compiler runs and nothing is downloaded.

mod archs;
mod backend;
mod gcc;
mod includes;
pub mod instructions;
mod linking;
pub mod lto;
mod model;
mod msvc;
mod package;
mod recipes;
mod shipped;
mod sources;
mod units;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use model::*;
pub use package::Package;
pub use shipped::{Ignored, LeftOut, Reason};
pub use sources::{NAME_MACRO, REGISTRATION_HEADER, Sources};

use self::{
    backend::{Context, Remarks},
    units::{Shared, Table},
};
pub use crate::support::relative::join;
use crate::{
    catalogue::{Component, Exports},
    manifest::Section,
    support::{Error, Result, digest::Sha256},
    target::{Backend, Capability, Compute, System},
    variants::{self, Kernel, State, Toolchain, Variant},
};

/// Changes whenever this program could compile the same plan to other bytes.
pub const BUILDER_FINGERPRINT: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("COMPILE_FINGERPRINT"));

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Build for these GPUs alone, as a trial.
    pub archs: Option<Vec<Capability>>,
    /// The same for ROCm.
    pub rocm_archs: Option<Vec<String>>,
    pub full_headers: bool,
    /// No optimisation, with debug information and assertions.
    pub debug: bool,
    /// Ends the ops name, in place of the plan's hash. The name then says nothing of what was built.
    pub unique_id: Option<String>,
}

/// Plans the variants of one kernel, sharing the work that they have in common.
pub struct Planner<'a> {
    kernel: &'a Kernel,
    sources: &'a Sources,
    options: &'a Options,
    /// By backend, processor and the names of the sections that are built.
    shared: BTreeMap<(Backend, &'static str, Vec<&'a str>), Shared<'a>>,
}

impl<'a> Planner<'a> {
    pub fn new(kernel: &'a Kernel, sources: &'a Sources, options: &'a Options) -> Self {
        Self { kernel, sources, options, shared: BTreeMap::new() }
    }

    pub fn plan(&mut self, variant: &Variant) -> Result<Plan> {
        let mut plan = Plan {
            variant: variant.name,
            id: String::new(),
            package: package::describe(self.kernel, variant.name, self.sources),
            native: None,
            toolchain: BTreeMap::new(),
            installed: None,
            recipes: Vec::new(),
            notices: Vec::new(),
            warnings: Vec::new(),
        };
        let native = match &variant.state {
            State::Compiled(toolchain) | State::Installed(toolchain) => Some(self.add_native(&mut plan, toolchain)?),
            State::Noarch => None,
            State::Skipped(reason) | State::LeftOut(reason) => return Err(Error::new(reason)),
        };
        let toolchain: Vec<_> = plan.toolchain.iter().map(|(mount, component)| (mount, component.id())).collect();
        let mut hash =
            Sha256::of_value(&(BUILDER_FINGERPRINT, plan.variant, &plan.package, native, toolchain, &plan.recipes));
        if let Some(installed) = &plan.installed {
            hash = Sha256::of_value(&(hash, &installed.versions));
        }
        let suffix = self.options.unique_id.clone().unwrap_or_else(|| hash.short(10));
        plan.id = format!("_{}_{}_{suffix}", self.kernel.manifest.module(), variant.name.backend());
        for text in plan.package.generated.values_mut() {
            *text = text.replace("@ID@", &plan.id);
        }
        Ok(plan)
    }

    /// Adds the library, and returns the hash of its sources and units.
    fn add_native(&mut self, plan: &mut Plan, toolchain: &Toolchain) -> Result<Sha256> {
        let Kernel { manifest, pin, settings } = self.kernel;
        let (name, system) = (toolchain.entry.compute.backend, toolchain.entry.system);
        let backend = backend::of(name).ok_or_else(|| Error::new(format!("the {name} backend is not supported")))?;
        let own = settings.processors.get(system.processor());
        let all: Vec<&'a Section> = manifest.sections.iter().filter(|section| section.backend == name).collect();
        let context = Context {
            variant: plan.variant,
            toolchain,
            snapshot: pin.snapshot,
            options: self.options,
            cxx_flags: own.map_or(&[], |own| &own.cxx_flags),
            sections: &all,
        };

        let mut sections = Vec::new();
        for &section in &all {
            match self.why_omitted(section, system).or_else(|| backend.omits(section, &context)) {
                Some(reason) => plan.notices.push(format!("[kernel.{}] is not built: {reason}", section.name)),
                None => sections.push(section),
            }
        }
        let headers = self
            .header_libraries(sections.iter().flat_map(|section| &section.depends).collect(), toolchain.entry.compute);
        let key = (name, system.processor(), sections.iter().map(|section| section.name.as_str()).collect());
        let shared = self.shared.entry(key).or_insert_with(|| {
            let binding =
                manifest.binding().map(|sources| Table { sources, section: None, cxx_flags: &sources.cxx_flags });
            let sections = sections.iter().map(|&section| {
                let replaced = own.and_then(|own| own.sections.get(&section.name));
                let cxx_flags = replaced.map_or(&section.sources.cxx_flags, |(flags, _)| flags);
                Table { sources: &section.sources, section: Some(section), cxx_flags }
            });
            let tables: Vec<Table> = binding.into_iter().chain(sections).collect();
            units::arrange(&tables, self.sources, |extension| backend.language(extension))
        });
        if shared.native.units.is_empty() {
            return Err(Error::new(format!("build.toml lists no source that the {name} backend compiles"))
                .hint("list the binding in `torch.src`, or use [torch-noarch] for a kernel that is only Python"));
        }

        let mut remarks = Remarks::default();
        for group in &shared.groups {
            let mut recipe = recipes::compile(group, &headers, &context);
            backend.adapt(&mut recipe, group, &context, &mut remarks)?;
            if let Some(flag) = recipe.options().into_iter().find(|flag| instructions::is_native(flag)) {
                recipe.defines.push(instructions::this_processor().to_owned());
                remarks.notices.push(format!("`{flag}` tunes this build to this machine, so it is a trial"));
            }
            plan.recipes.push(recipe);
        }
        let archs: BTreeSet<String> = plan.recipes.iter().flat_map(|recipe| backend.archs(recipe)).collect();
        backend.check(&plan.recipes)?;
        let exports = Exports::of(toolchain.entry.compute, system);
        let mut link = linking::recipe(backend, exports.as_ref(), &mut remarks, &context)?;
        let is_narrowed = (name == Backend::Rocm && self.options.rocm_archs.is_some())
            || (name == Backend::Cuda && self.options.archs.is_some());
        plan.package.trial = (is_narrowed && !archs.is_empty()) || plan.recipes.iter().any(Recipe::is_tuned);
        plan.package.archs = (!archs.is_empty()).then(|| archs.into_iter().collect());
        plan.toolchain = headers.into_iter().collect();
        match &toolchain.origin {
            variants::Origin::Pinned(pinned) => plan.toolchain.extend(pinned.components.clone()),
            variants::Origin::Installed(installed) => plan.installed = Some(Arc::clone(installed)),
        }
        plan.toolchain.extend(exports.map(|exports| (Exports::MOUNT.to_owned(), exports.component())));
        lto::prepare(plan, &mut link, &context)?;
        plan.recipes.push(link);
        plan.native = Some(Arc::clone(&shared.native));
        plan.notices.extend(remarks.notices.into_iter().chain(shared.notices.iter().cloned()));
        plan.warnings = remarks.warnings;
        for list in [&mut plan.notices, &mut plan.warnings] {
            list.sort();
            list.dedup();
        }
        Ok(shared.digest)
    }

    fn why_omitted(&self, section: &Section, system: System) -> Option<String> {
        let own = self.kernel.settings.processors.get(system.processor())?;
        let is_omitted = own.omit.iter().any(|(name, _)| *name == section.name);
        is_omitted.then(|| format!("kernel-builder.toml omits it on {}", system.processor()))
    }

    /// The author's pins, then the catalogue's `depends`, each with its folder. A pin replaces a namesake.
    fn header_libraries(&self, depends: BTreeSet<&String>, compute: Compute) -> Vec<(String, Component)> {
        let pins = &self.kernel.settings.headers;
        let pinned = pins.iter().map(|(name, pin)| {
            let component = variants::authors_component(&self.kernel.manifest.root, name, &pin.archive);
            (name, Component { include: pin.include.clone(), ..component })
        });
        let listed = depends.into_iter().filter(|name| !pins.contains_key(*name));
        let listed = listed.filter_map(|name| Some((name, variants::dependency(name, compute)?.clone())));
        pinned.chain(listed).map(|(name, component)| (format!("headers-{name}"), component)).collect()
    }
}
