//! A build from end to end: variants, plans, engine, layout, audit.

pub mod derivations;
pub mod host;
mod install;
mod needs;
mod report;

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

pub use report::{Report, Status, VariantReport};

use self::install::{Installer, Origin};
use crate::{
    audit,
    engine::{self, End, Engine, Linked, Request, Tally},
    layout::{
        assemble::{self, Stamp},
        discover,
        metadata::Revision,
        provenance,
    },
    plan::{self, Plan, Planner, Sources},
    support::{Error, Result, ui},
    target::System,
    toolchain::path_pin,
    variants::{self, Kernel, Selection, State, Variant},
};

pub struct Options {
    pub selection: Selection,
    pub plan: plan::Options,
    pub engine: engine::Options,
    /// In place of `build/` in the kernel's folder.
    pub out: Option<PathBuf>,
}

/// Variants that fail are shown as they fail and listed in the report. An error is one that stopped them all.
pub fn build(kernel: &Kernel, options: &Options, choose_engine: impl FnOnce() -> Result<Engine>) -> Result<Report> {
    build_variants(kernel, &variants::select(kernel, &options.selection)?, options, None, choose_engine)
}

fn build_variants(
    kernel: &Kernel,
    variants: &[Variant],
    options: &Options,
    revision: Option<Revision>,
    choose_engine: impl FnOnce() -> Result<Engine>,
) -> Result<Report> {
    let manifest = &kernel.manifest;
    let sources = Sources::read(manifest)?;
    let mut report = Report::new(options.out.clone().unwrap_or_else(|| discover::build_folder(&manifest.root)));
    let plans = plan_all(kernel, &sources, variants, options, &mut report);
    check_unit_globs(&plans, &options.engine)?;
    if plans.is_empty() || (report.has_failures() && !options.engine.keep_going) {
        plans.iter().for_each(|plan| report.add_tally(plan.variant, &Tally::default()));
        return Ok(report.in_order_of(variants));
    }

    path_pin::check_all(plans.iter().flat_map(|plan| plan.toolchain.values()))?;
    needs::check(manifest, &sources)?;
    let revision = revision.or_else(|| provenance::revision(&manifest.root, &sources));
    let names: Vec<_> = plans.iter().map(|plan| plan.variant).collect();
    let installer = Installer::open(Origin::new(kernel, &sources, revision)?, &report.folder, &names)?;
    let mut stale = Vec::new();
    for plan in &plans {
        let may_keep = !options.engine.no_cache && options.engine.units.is_empty() && options.plan.unique_id.is_none();
        if may_keep && installer.keep_if_fresh(plan)? {
            ui::status("Fresh", plan.variant);
            report.add(plan.variant, Status::Fresh, None).cached = plan.units().len();
        } else {
            stale.push(plan);
        }
    }

    if !stale.is_empty() {
        installer.output.check_writable()?;
        audit::sources(manifest, &sources.package)?;
        show_notices(&stale);
    }
    let (compiled, noarch): (Vec<&Plan>, Vec<&Plan>) = stale.into_iter().partition(|plan| plan.native.is_some());
    for plan in noarch {
        let started = Instant::now();
        install(&installer, &manifest.root, plan, None, &Tally::default())?;
        report.add_tally(plan.variant, &Tally { time: started.elapsed(), end: End::Delivered, ..Tally::default() });
    }
    if !compiled.is_empty() {
        let engine = choose_engine()?;
        report.engine = Some(engine);
        let deliver = |plan: &Plan, linked: &Linked, tally: &Tally| {
            install(&installer, &manifest.root, plan, Some(linked), tally)
        };
        let request = Request { root: &manifest.root, plans: &compiled, options: &options.engine, deliver: &deliver };
        for (plan, tally) in compiled.iter().zip(engine.run(&request)?) {
            report.add_tally(plan.variant, &tally);
        }
    }
    // Until a successor is in place, an old variant is the last good build.
    if !report.folders().is_empty() {
        installer.remove_dropped(&names)?;
    }
    Ok(report.in_order_of(variants))
}

/// Plans what can be built, and reports the rest.
fn plan_all(
    kernel: &Kernel,
    sources: &Sources,
    variants: &[Variant],
    options: &Options,
    report: &mut Report,
) -> Vec<Plan> {
    let mut planner = Planner::new(kernel, sources, &options.plan);
    let mut plans = Vec::new();
    let mut skipped: Vec<(String, Vec<String>)> = Vec::new();
    for variant in variants {
        let foreign = variant.built_on().filter(|&system| system != System::host());
        let why_not = match &variant.state {
            State::LeftOut(reason) => {
                ui::detail("Left out", format_args!("{}: {reason}", variant.name));
                continue;
            }
            State::Skipped(reason) => Some(reason.clone()),
            State::Installed(toolchain) if toolchain.is_found() => None,
            State::Installed(_) if foreign.is_none() => Some("only `--engine host` builds it".to_owned()),
            _ => foreign.map(|system| format!("it is built on {system}, and this is {}", System::host())),
        };
        let planned = match why_not {
            Some(reason) if !options.selection.demands(variant) => {
                report.add(variant.name, Status::Skipped, Some(reason.clone()));
                match skipped.iter_mut().find(|(known, _)| *known == reason) {
                    Some((_, names)) => names.push(variant.name.to_string()),
                    None => skipped.push((reason, vec![variant.name.to_string()])),
                }
                continue;
            }
            Some(reason) => Err(Error::new(reason)),
            None => planner.plan(variant),
        };
        match planned {
            Ok(plan) => plans.push(plan),
            Err(error) => {
                ui::error(&error.clone().context(format_args!("cannot build {}", variant.name)));
                report.add(variant.name, Status::Failed, Some(error.message().to_owned()));
            }
        }
    }
    for (reason, names) in skipped {
        ui::warning(&Error::new(format!("skipping {}: {reason}", names.join(", "))));
    }
    plans
}

fn check_unit_globs(plans: &[Plan], options: &engine::Options) -> Result<()> {
    let sources = || plans.iter().flat_map(Plan::units).map(|unit| &unit.source);
    match options.units.iter().find(|pattern| !sources().any(|source| pattern.matches(source))) {
        Some(pattern) => Err(Error::new(format!("no unit matches `{pattern}`"))
            .hint("a unit is named by its source's path, as in build.toml; `kernel-builder plan` lists them")),
        None => Ok(()),
    }
}

/// Each notice once for each toolkit that it holds for.
pub fn show_notices(plans: &[&Plan]) {
    let notices = plans.iter().flat_map(|plan| plan.notices.iter().map(|notice| (plan.variant.compute(), notice)));
    for (compute, notice) in notices.collect::<std::collections::BTreeSet<_>>() {
        ui::notice(format_args!("{compute}: {notice}"));
    }
    for warning in plans.iter().flat_map(|plan| &plan.warnings).collect::<std::collections::BTreeSet<_>>() {
        ui::warning(&Error::new(warning));
    }
}

fn install(installer: &Installer, root: &Path, plan: &Plan, linked: Option<&Linked>, tally: &Tally) -> Result<()> {
    installer.install(plan.variant, |stamp, folder| finish(root, plan, linked, stamp, folder))?;
    if linked.is_none() {
        ui::status("Built", plan.variant);
        return Ok(());
    }
    let time = tally.time.as_secs_f64();
    ui::status(
        "Built",
        format_args!("{} in {time:.1} s ({} compiled, {} cached)", plan.variant, tally.compiled, tally.cached),
    );
    Ok(())
}

/// Lays the variant out in `folder`, and audits it.
pub fn finish(root: &Path, plan: &Plan, linked: Option<&Linked>, stamp: &Stamp, folder: &Path) -> Result<()> {
    assemble::variant(root, plan, linked.map(|linked| linked.library.as_path()), stamp, folder)?;
    let link = linked.filter(|linked| !linked.providers.is_empty()).map(|linked| audit::Link {
        root: root.to_owned(),
        objects: linked.objects.clone(),
        providers: linked.providers.clone(),
    });
    let audit = if plan.installed.is_some() { audit::for_this_machine } else { audit::variant };
    audit(folder, plan.variant, link.as_ref())
}
