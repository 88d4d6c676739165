//! The variants that a command line asks for.

use super::{Entry, Kernel, State, Variant};
use crate::{
    catalogue::Catalogue,
    support::{Error, Result, error::nearest, ui},
    target::{Backend, System, VariantName},
};

#[derive(Clone, Debug)]
pub struct Selection {
    pub system: System,
    /// Exact names or globs. With none, all variants.
    pub variants: Vec<String>,
    pub backends: Vec<Backend>,
}

impl Selection {
    /// Whether `variant` was asked for by name or backend, so that skipping it is a failure.
    pub fn demands(&self, variant: &Variant) -> bool {
        let names = [Some(variant.name), variant.entry.map(Entry::name)];
        self.backends.contains(&variant.name.backend())
            || names.iter().flatten().any(|name| self.variants.iter().any(|wanted| name.answers_to(wanted)))
    }
}

/// Those that the kernel leaves out are included, unless asked for by name: that is an error.
pub fn select(kernel: &Kernel, selection: &Selection) -> Result<Vec<Variant>> {
    let mut all = kernel.variants(selection.system)?;
    all.extend(kernel.absent_backends(selection.system, &all));

    let mut chosen = if selection.variants.is_empty() { all.clone() } else { Vec::new() };
    for wanted in &selection.variants {
        let found =
            if wanted.contains(['*', '?', '[']) { matching(wanted, &all)? } else { vec![exact(kernel, wanted, &all)?] };
        for variant in found {
            if chosen.iter().all(|earlier| earlier.name != variant.name) {
                chosen.push(variant);
            }
        }
    }
    if !selection.backends.is_empty() {
        chosen.retain(|variant| selection.backends.contains(&variant.name.backend()));
    }
    for &backend in &selection.backends {
        let own = || chosen.iter().filter(|variant| variant.name.backend() == backend);
        if own().all(Variant::is_left_out) {
            let error = Error::new(format!("no {backend} variant is selected"));
            let error = own().filter_map(Variant::reason).fold(error, Error::note);
            return Err(with_choices(error, &all));
        }
    }
    Ok(chosen)
}

fn matching(glob: &str, all: &[Variant]) -> Result<Vec<Variant>> {
    let pattern =
        glob::Pattern::new(glob).map_err(|cause| Error::new(format!("`{glob}` is not a glob: {}", cause.msg)))?;
    let found: Vec<Variant> = all.iter().filter(|variant| variant.name.matches(&pattern)).cloned().collect();
    if found.iter().all(Variant::is_left_out) {
        return Err(with_choices(Error::new(format!("no variant matches `{glob}`")), all));
    }
    Ok(found)
}

fn exact(kernel: &Kernel, wanted: &str, all: &[Variant]) -> Result<Variant> {
    let listed = all.iter().find(|variant| variant.name.answers_to(wanted)).cloned();
    let variant = listed.or_else(|| any_row(kernel, wanted)).ok_or_else(|| {
        let names: Vec<String> = all.iter().map(|variant| variant.name.to_string()).collect();
        let error = Error::new(format!("`{wanted}` is not a variant of this kernel"));
        match nearest(wanted, names.iter().map(String::as_str)) {
            Some(near) => with_choices(error, all).hint(format!("did you mean {near}?")),
            None => with_choices(error, all),
        }
    })?;
    if let State::LeftOut(reason) = &variant.state {
        return Err(with_choices(Error::new(format!("the kernel leaves out {wanted}: {reason}")), all));
    }
    if let Some(entry) = variant.entry
        && !kernel.entries(entry.system)?.contains(&entry)
    {
        ui::notice(format_args!("{wanted} is outside the kernel's pin, snapshot {}", kernel.pin.snapshot.name));
    }
    Ok(variant)
}

/// An exact name may be any entry of the catalogue, by its per-torch name or by the name that it builds.
fn any_row(kernel: &Kernel, wanted: &str) -> Option<Variant> {
    let catalogue = Catalogue::get();
    let name = VariantName::meant_by(wanted).filter(|name| name.answers_to(wanted))?;
    if let VariantName::Torch { torch, compute, system } = name {
        // Windows builds with what is installed, which may be any toolkit that the release has on Linux.
        let mut systems = [system].into_iter().chain(system.is_windows().then_some(System::X86_64Linux));
        let is_known = systems.any(|system| catalogue.computes(torch, system).contains(&compute))
            || kernel.settings.sdks.contains_key(&compute);
        let has_backend = kernel.manifest.backends.contains(&compute.backend);
        return (is_known && has_backend).then(|| kernel.variant_of(Entry { torch, compute, system }));
    }
    (catalogue.rows.iter())
        .map(|row| kernel.variant_of(Entry { torch: row.torch, compute: row.compute, system: row.system }))
        .filter(|variant| variant.name == name && variant.entry.is_some())
        .max_by_key(|variant| (variant.fitness(), variant.entry))
}

fn with_choices(error: Error, all: &[Variant]) -> Error {
    let usable = all.iter().filter(|variant| variant.reason().is_none());
    let names: String = usable.map(|variant| format!("\n{}", variant.name)).collect();
    error.hint(if names.is_empty() {
        "`kernel-builder list-variants` says why there are none".to_owned()
    } else {
        format!("the kernel builds these:{names}")
    })
}
