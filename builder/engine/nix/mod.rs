//! The Nix engine: each download, toolchain component, unit and variant is a derivation whose builder is this program.
//!
//! `graph` describes the derivations as data, which `lib/nix/graph.nix` turns into real ones; `inside` is what they
//! run. The flake gets the same graph from a derivation of its own, so both share one store's results. Here we ask Nix
//! what is missing, hand it the downloads from our cache, and follow its log.

mod client;
pub mod export;
pub mod graph;
pub mod inside;
pub mod lock;
mod log;
mod overrides;
mod seed;
mod shell;

use std::{path::Path, time::Instant};

pub use client::Nix;
pub use seed::add_downloads;

use self::{
    client::Instance,
    graph::{Graph, Key, Role},
    log::Log,
};
use super::{
    End, Linked, Request, Tally,
    machine::{self, Limits},
    progress::Progress,
};
use crate::{
    cache::Cache,
    plan::{Language, Plan},
    support::{Error, Result, files, ui},
    toolchain::Toolchains,
};

pub fn run(request: &Request) -> Result<Vec<Tally>> {
    let options = request.options;
    let started = Instant::now();
    let nix = Nix::find(options)?;
    let cache = Cache::open()?;
    let scratch = cache.scratch()?;
    overrides::check(nix, request.root, &scratch.folder)?;

    let mut graph = Graph::new(request.root, &scratch.folder.join("graph"));
    // Derivations that nobody has seen are the only ones that Nix cannot reuse.
    graph.salt = options.no_cache.then(|| format!("{:?}", std::time::SystemTime::now()));
    let wanted = |plan: &&Plan| match options.units[..] {
        [] => graph.variant(plan).map(|key| vec![key]),
        _ => graph.units(plan, |unit| options.wants(unit)),
    };
    let roots: Vec<Vec<Key>> = request.plans.iter().map(wanted).collect::<Result<_>>()?;
    let instance = nix.instantiate(&graph)?;
    let missing = instance.missing(roots.iter().flatten())?;

    let toolchains = Toolchains::new(&cache, options.offline);
    let mut tallies = vec![Tally::default(); roots.len()];
    let mut seeder = seed::Seeder::new(nix, &toolchains, &scratch.folder);
    let mut to_build = Vec::new();
    let mut to_compile = Vec::new();
    for ((plan, roots), tally) in request.plans.iter().zip(&roots).zip(&mut tallies) {
        let needed = graph.needed(roots, &missing);
        let batches: Vec<&[String]> = needed.iter().map(|key| graph.role(key).sources()).collect();
        tally.cached = plan.units().iter().filter(|unit| options.wants(unit)).count() - batches.concat().len();
        if let Err(error) = seeder.add(&graph, &needed) {
            ui::error(&error);
            tally.end = End::Failed(error.message().to_owned());
            if options.keep_going {
                continue;
            }
            return Ok(tallies);
        }
        to_build.extend(roots);
        to_compile.extend(needed.into_iter().map(|key| graph.role(key)).filter(|role| !role.sources().is_empty()));
    }

    let units = to_compile.iter().map(|role| role.sources().len()).sum();
    let (jobs, cores) = share_machine(request, &to_compile)?;
    if units > 0 {
        let place =
            if jobs == 0 { "on remote builders".to_owned() } else { format!("with {}", ui::count(jobs, "job")) };
        ui::status("Compiling", format_args!("{} {place}", ui::count(units, "unit")));
    }
    let progress = Progress::new(units, units as f64);
    let mut log = Log::new(request, &graph, &instance, &progress, &mut tallies);
    let flags = ["--max-jobs", &jobs.to_string(), "--cores", &cores.to_string()].map(str::to_owned);
    let flags = flags.into_iter().chain(options.keep_going.then(|| "--keep-going".to_owned()));
    let succeeded = progress.show_during(|| instance.realise(&to_build, flags, |line| log.read(line)))?;
    let unexplained = log.finish();
    let absent = if succeeded { Default::default() } else { instance.absent(&to_build)? };

    for ((plan, roots), tally) in request.plans.iter().zip(&roots).zip(&mut tallies) {
        tally.time = started.elapsed();
        if tally.end != End::Abandoned || roots.iter().any(|key| absent.contains(key)) {
            continue;
        }
        tally.end = if options.units.is_empty() {
            let delivered = deliver(request, &instance, plan, &roots[0], &scratch.folder, tally);
            delivered
                .inspect_err(ui::error)
                .map_or_else(|error| End::Failed(error.message().to_owned()), |()| End::Delivered)
        } else {
            End::UnitsOnly
        };
    }
    if !succeeded && !tallies.iter().any(|tally| matches!(tally.end, End::Failed(_))) {
        return Err(Error::new("Nix could not finish the build")
            .note(unexplained)
            .hint("-L shows every builder's output"));
    }
    Ok(tallies)
}

/// Nix's `max-jobs` and `cores`. Nix knows nothing of memory, so their product is what fits in it.
fn share_machine(request: &Request, batches: &[&Role]) -> Result<(usize, usize)> {
    let limits = Limits::of(request.options)?;
    if request.options.max_jobs == Some(0) {
        return Ok((0, request.options.cores.unwrap_or(1)));
    }
    let language = |role: &&Role| if let Role::Units { language, .. } = role { *language } else { Language::Link };
    let each = batches.iter().map(language).chain([Language::Link]).map(machine::assumed_memory).max().unwrap_or(1);
    let slots = usize::try_from(limits.memory / each).unwrap_or(usize::MAX).clamp(1, limits.jobs);
    // Only a CUDA unit can use several cores, and it gets them where there are too few units to go round.
    let cores = match request.options.cores {
        _ if batches.iter().all(|role| language(role) != Language::Cuda) => 1,
        Some(_) => limits.jobs_per_unit.min(slots),
        None => (slots / batches.len()).clamp(1, limits.jobs_per_unit),
    };
    Ok((slots / cores, cores))
}

fn deliver(
    request: &Request,
    instance: &Instance,
    plan: &Plan,
    key: &Key,
    scratch: &Path,
    tally: &mut Tally,
) -> Result<()> {
    let folder = scratch.join(plan.variant.to_string());
    instance.copy_out(key, &folder)?;
    tally.fell_back = files::entries(&folder.join(inside::FELL_BACK))?.len();
    let library = folder.join(plan.variant.to_string()).join(plan.library());
    // The derivation has audited the link, with the objects and libraries that only the store has.
    (request.deliver)(plan, &Linked { library, objects: Vec::new(), providers: Vec::new() }, tally)?;
    files::remove(&folder)
}
