//! A build with what is installed. The machine decides which variants there are, and the pin does not.

use std::sync::Arc;

use super::{Options, Report, Status, build_variants};
use crate::{
    engine::{Engine, host::Host},
    layout::metadata::Revision,
    support::{Error, Result, ui},
    target::{Backend, VariantName},
    variants::{self, Entry, Kernel, Origin, Selection, State, Variant},
};

/// `revision` stands in for the one that git reports.
pub fn build(kernel: &Kernel, options: &Options, revision: Option<Revision>) -> Result<Report> {
    let all = variants(kernel, &options.selection, options.engine.offline)?;
    let (excluded, rest): (Vec<_>, Vec<_>) = all.into_iter().partition(Variant::is_left_out);
    let mut report = build_variants(kernel, &rest, options, revision, || {
        ui::status("Engine", Engine::Host);
        Ok(Engine::Host)
    })?;
    for (name, reason) in excluded.iter().filter_map(|variant| Some((variant.name, variant.reason()?))) {
        ui::warning(&Error::new(format!("skipping {name}: {reason}")));
        report.add(name, Status::Skipped, Some(reason.to_owned()));
    }
    Ok(report)
}

/// One for each backend that is asked for, or else for the installed torch's.
pub fn variants(kernel: &Kernel, selection: &Selection, offline: bool) -> Result<Vec<Variant>> {
    if kernel.manifest.binding().is_none() {
        let (own, others): (Vec<_>, Vec<_>) =
            selection.backends.iter().partition(|backend| kernel.manifest.backends.contains(backend));
        let mut chosen: Vec<Variant> = others.into_iter().map(not_a_backend).collect();
        if chosen.is_empty() || !own.is_empty() {
            chosen.extend(variants::select(kernel, &Selection { backends: own, ..selection.clone() })?);
        }
        return Ok(chosen);
    }
    if kernel.is_tvm_ffi() {
        return Err(Error::new("the host engine does not build tvm-ffi kernels").hint("use `--engine local`, on Linux"));
    }
    let host = Host::find(selection.system)?;
    let named = selection.variants.iter().filter_map(|name| name.parse::<VariantName>().ok());
    let mut backends = selection.backends.clone();
    if backends.is_empty() {
        backends.extend(named.map(VariantName::backend));
    }
    if backends.is_empty() {
        backends.push(host.backend());
        backends.extend((!selection.variants.is_empty()).then_some(Backend::Cpu));
    }
    backends.sort();
    backends.dedup();

    let mut chosen = Vec::new();
    let mut offered = Vec::new();
    for backend in backends {
        let variant = variant(kernel, &host, backend, offline)?;
        offered.push(variant.name.to_string());
        let is_named = |wanted: &String| answers_to(&variant, wanted);
        if selection.variants.is_empty() || selection.variants.iter().any(is_named) {
            chosen.push(variant);
        }
    }
    match selection.variants.iter().find(|wanted| !chosen.iter().any(|variant| answers_to(variant, wanted))) {
        Some(wanted) => Err(Error::new(format!("the installed toolchain does not build {wanted}"))
            .note(format!("it builds {}", offered.join(", ")))
            .hint("leave --variant out, or install the torch and toolkit that the name says")),
        None => Ok(chosen),
    }
}

fn not_a_backend(backend: Backend) -> Variant {
    let state = State::LeftOut(format!("{backend} is not in `general.backends`"));
    Variant { name: VariantName::Noarch(backend), entry: None, state }
}

fn answers_to(variant: &Variant, wanted: &str) -> bool {
    let names = [Some(variant.name), variant.entry.map(Entry::name)];
    glob::Pattern::new(wanted).is_ok_and(|glob| names.iter().flatten().any(|name| name.matches(&glob)))
}

fn variant(kernel: &Kernel, host: &Host, backend: Backend, offline: bool) -> Result<Variant> {
    // A kernel that is not built here needs no toolkit, and no torch for that backend.
    let entry = match host.entry(backend) {
        Err(_) if !kernel.manifest.backends.contains(&backend) => return Ok(not_a_backend(backend)),
        entry => entry?,
    };
    let unprobed = kernel.variant_with(entry, || State::Noarch);
    if unprobed.reason().is_some() {
        return Ok(unprobed);
    }
    let toolchain = Arc::new(host.toolchain(backend, offline)?);
    if let Origin::Installed(installed) = &toolchain.origin {
        let versions: Vec<_> = installed.versions.iter().map(|(tool, version)| format!("{tool} {version}")).collect();
        ui::status("Found", versions.join(", "));
    }
    compare_with_pin(kernel, toolchain.entry)?;
    Ok(kernel.variant_with(toolchain.entry, || State::Installed(toolchain)))
}

fn compare_with_pin(kernel: &Kernel, found: Entry) -> Result<()> {
    let mut pinned = kernel.entries(found.system)?;
    pinned.retain(|entry| entry.compute.backend == found.compute.backend);
    if !pinned.contains(&found) {
        let describe = |entry: &Entry| format!("torch {} with {}", entry.torch, entry.compute);
        let has = if pinned.is_empty() {
            format!("no {} toolchain for {}", found.compute.backend, found.system)
        } else {
            pinned.iter().map(describe).collect::<Vec<_>>().join(", ")
        };
        ui::notice(format_args!(
            "{} differs from the pin: snapshot {} has {has}",
            describe(&found),
            kernel.pin.snapshot.name
        ));
    }
    Ok(())
}
