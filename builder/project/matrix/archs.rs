//! The GPU architectures of a cell.

use crate::{
    backend::{
        self, Archs, Toolchain,
        cuda::{archs::leaves_gap, gpus},
    },
    platform::{Backend, Capability},
    project::{ArchsOrigin, source::Project},
    support::{Error, Result, ui},
    toolchain::catalogue::{Catalogue, Snapshot},
};

/// What is built for where the user names nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fallback {
    /// Its GPUs, if it has any that the toolkit knows.
    ThisMachine,
    Snapshot,
}

/// What the user has named.
pub struct Choice {
    /// Each toolkit must be able to build all of these.
    exact: Archs,
    /// The settings' list serves a whole matrix, so each toolkit builds those that it knows.
    of_matrix: Archs,
}

impl Choice {
    pub fn of_environment() -> Result<Self> {
        Ok(Self { exact: backend::archs_for_edit_loop(Archs::new())?, of_matrix: Archs::new() })
    }

    /// For each backend, the first of these counts: `--archs`, torch's variable in `--env` or `build.env`,
    /// `matrix.archs`, and that variable in our own environment.
    pub fn of_project(project: &Project, given: &Archs) -> Result<Self> {
        let mut choice = Self::of_settings(project, given)?;
        let of_environment = if given.is_empty() { Self::of_environment()?.exact } else { Archs::new() };
        for (backend, archs) in of_environment.into_iter().filter(|(it, _)| !choice.of_matrix.contains_key(it)) {
            choice.exact.entry(backend).or_insert(archs);
        }
        Ok(choice)
    }

    /// The same without our own environment.
    pub fn of_settings(project: &Project, given: &Archs) -> Result<Self> {
        let mut of_matrix = Archs::new();
        for (entry, place) in &project.settings.archs {
            let archs = backend::read_archs(entry).and_then(|archs| known(project.catalogue, archs));
            for (backend, archs) in archs.map_err(|why| Error::new(why).at(place.clone()))? {
                of_matrix.entry(backend).or_default().extend(archs);
            }
        }
        let mut exact = Archs::new();
        for name in backend::ALL.into_iter().filter_map(|definition| definition.archs_variable) {
            if let Some(list) = project.build.variables.get(name).filter(|list| !list.trim().is_empty()) {
                exact.extend(backend::read_archs(list).map_err(|why| Error::new(why).context(name))?);
            }
        }
        exact.extend(given.clone());
        Ok(Self { exact, of_matrix })
    }

    /// The architectures, and where they come from.
    pub fn for_toolchain(
        &self,
        snapshot: &Snapshot,
        toolchain: &Toolchain,
        fallback: Fallback,
    ) -> Result<(Vec<String>, ArchsOrigin)> {
        let compute = toolchain.target.compute;
        let supported = &toolchain.toolkit.archs;
        // Not every toolkit lists what it can build.
        let is_supported = |arch: &String| supported.is_empty() || is_among(supported, arch);
        let exact = self.exact.get(&compute.backend);
        let Some(named) = exact.or(self.of_matrix.get(&compute.backend)) else {
            let own = if fallback == Fallback::ThisMachine { of_gpus(toolchain) } else { Vec::new() };
            if !own.is_empty() {
                return Ok((own, ArchsOrigin::OwnGpus));
            }
            let mut archs = backend::required(compute.backend)?.recipes.default_archs(snapshot, compute);
            archs.retain(is_supported);
            return Ok((archs, ArchsOrigin::Default));
        };
        let (mut kept, unknown): (Vec<String>, Vec<String>) = named.iter().cloned().partition(is_supported);
        if !unknown.is_empty() {
            let problem = format!("CUDA {} cannot build for {}", compute.version(), unknown.join(" "));
            if exact.is_some() || kept.is_empty() {
                let names: Vec<String> = supported.iter().map(ToString::to_string).collect();
                return Err(
                    Error::new(problem).hint(format!("leave its variants out, or name some of {}", names.join(" ")))
                );
            }
            let message = format!("{problem}, so its wheels have only {}", kept.join(" "));
            let built: Vec<Capability> = kept.iter().filter_map(|arch| arch.parse().ok()).collect();
            if unknown.iter().filter_map(|arch| arch.parse().ok()).any(|arch| leaves_gap(arch, &built, supported)) {
                ui::warning(
                    &Error::new(message).hint("that torch runs on those GPUs: add an older architecture that does too"),
                );
            } else {
                ui::notice(message);
            }
        }
        kept.sort_by_key(|arch| (arch.parse::<Capability>().ok(), arch.clone()));
        kept.dedup();
        Ok((kept, ArchsOrigin::Chosen))
    }
}

fn is_among(supported: &[Capability], arch: &str) -> bool {
    arch.parse().is_ok_and(|arch: Capability| supported.contains(&arch.with_ptx(false)))
}

/// Refuses a CUDA architecture that no toolkit has, which each would otherwise pass over.
fn known(catalogue: &Catalogue, archs: Archs) -> Result<Archs, String> {
    let is_unknown = |arch: &&String| !catalogue.rows.iter().any(|row| is_among(&row.archs, arch));
    match archs.get(&Backend::Cuda).into_iter().flatten().find(is_unknown) {
        Some(arch) => Err(format!("no pinned CUDA can build for {arch}")),
        None => Ok(archs),
    }
}

/// Empty unless the toolkit can serve every NVIDIA GPU of this machine.
fn of_gpus(toolchain: &Toolchain) -> Vec<String> {
    if toolchain.target.compute.backend != Backend::Cuda {
        return Vec::new();
    }
    let gpus = gpus::visible().inspect_err(ui::warning).unwrap_or_default();
    let supported = &toolchain.toolkit.archs;
    let best = |gpu: Capability| if supported.is_empty() { Some(gpu) } else { gpu.best_among(supported) };
    let mut archs: Vec<Capability> =
        gpus.iter().map(|gpu| best(gpu.capability)).collect::<Option<_>>().unwrap_or_default();
    archs.sort();
    archs.dedup();
    archs.iter().map(ToString::to_string).collect()
}
