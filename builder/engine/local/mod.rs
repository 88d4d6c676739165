//! The local engine: our own cache and scheduler, on the pinned toolchain, in a sandbox.
//!
//! Units of all variants form one list, longest first. Whoever finishes a variant's last unit links it.

mod history;
mod job;
mod keys;
pub mod sandbox;
mod scheduler;
mod steps;
mod torch_headers;

pub use sandbox::probe as probe_sandbox;

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    path::PathBuf,
    sync::OnceLock,
};

use self::{job::Job, scheduler::Scheduler, steps::Steps, torch_headers::TorchHeaders};
use super::{Request, Tally, machine::Limits, progress::Progress, unit};
use crate::{
    cache::{Cache, Objects},
    plan::Native,
    support::{Result, parallel, size, ui},
    toolchain::{Check, Toolchains},
};

pub fn run(request: &Request) -> Result<Vec<Tally>> {
    let options = request.options;
    let (limits, cache_limit) = (Limits::of(options)?, Objects::limit()?);
    let cache = Cache::open()?;
    let scratch = cache.scratch()?;
    let toolchains = Toolchains::new(&cache, options.offline);
    let natives = request.plans.iter().filter_map(|plan| Some((*plan, plan.native.as_deref()?)));
    let mut jobs: Vec<Job> = natives
        .map(|(plan, native)| Job::new(plan, native, options, &cache, scratch.folder.join(plan.variant.to_string())))
        .collect();

    let check = if jobs.iter().all(|job| job.missing.is_empty()) { Check::Present } else { Check::Intact };
    toolchains.prefetch(jobs.iter().flat_map(|job| job.plan.toolchain.values()), check);
    let mut staged: HashMap<*const Native, BTreeMap<String, PathBuf>> = HashMap::new();
    for job in &mut jobs {
        match toolchains.mounts(&job.plan.toolchain, check) {
            Ok(mounts) => job.mounts = mounts,
            Err(error) => job.fail(&error),
        }
        if job.has_failed() && !options.keep_going {
            return Ok(jobs.iter().map(|job| job.state().tally.clone()).collect());
        }
        if !job.missing.is_empty() {
            let sources = match staged.entry(std::ptr::from_ref(job.native)) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(new) => new.insert(stage(request, job)?).clone(),
            };
            job.mounts.extend(sources);
        }
    }

    let tasks = tasks(&jobs);
    let costs = tasks.iter().filter_map(|task| task.unit.map(|_| task.cost));
    let progress = Progress::new(costs.clone().count(), costs.clone().sum());
    if costs.clone().next().is_some() {
        let (units, memory) = (ui::count(costs.count(), "unit"), size::show(limits.memory));
        ui::status("Compiling", format_args!("{units} with {} and {memory} of memory", ui::count(limits.jobs, "job")));
    }
    let steps = Steps {
        request,
        cache: &cache,
        toolchains: &toolchains,
        scheduler: Scheduler::new(limits),
        sandbox: OnceLock::new(),
        torch_headers: TorchHeaders::default(),
        progress: &progress,
        jobs: &jobs,
    };
    let ranks: Vec<usize> = (0..tasks.len()).collect();
    progress.show_during(|| parallel::map(&ranks, limits.jobs, |&rank| steps.run(&tasks[rank], rank)));

    // Housekeeping does not change how the build went.
    let shrunk = if check == Check::Intact { cache.objects().shrink_to(cache_limit) } else { Ok(()) };
    let save = |job: &Job| job.history.save(cache.root(), job.plan, job.native, &job.keys, &job.state().measured);
    if let Err(error) = shrunk.and(jobs.iter().filter(|job| !job.missing.is_empty()).try_for_each(save)) {
        ui::warning(&error);
    }
    Ok(jobs.iter().map(|job| job.state().tally.clone()).collect())
}

/// A unit to compile, or a variant that has none left and only needs its link.
struct Task<'a> {
    job: &'a Job<'a>,
    unit: Option<usize>,
    cost: f64,
    /// Torch releases take turns in groups, so that the headers of each are read once.
    wave: usize,
}

fn tasks<'a>(jobs: &'a [Job<'a>]) -> Vec<Task<'a>> {
    let mut tasks = Vec::new();
    let mut torches = HashMap::new();
    for job in jobs.iter().filter(|job| !job.has_failed()) {
        if job.missing.is_empty() {
            tasks.push(Task { job, unit: None, cost: f64::INFINITY, wave: 0 });
            continue;
        }
        let known = torches.len();
        let wave = *torches.entry(job.mounts.get("torch")).or_insert(known) / TorchHeaders::MOST;
        tasks.extend(job.missing.iter().map(|&index| Task {
            job,
            unit: Some(index),
            cost: job.expected_cost(&job.native.units[index]),
            wave,
        }));
    }
    tasks.sort_by(|a, b| a.wave.cmp(&b.wave).then(b.cost.total_cmp(&a.cost)));
    tasks
}

/// Copies of the listed files are all that a compiler sees of the kernel, so edits during the build cannot reach it.
fn stage(request: &Request, job: &Job) -> Result<BTreeMap<String, PathBuf>> {
    let (sources, generated) = (job.folder.join("src"), job.folder.join("generated"));
    unit::stage(request.root, job.native, job.native.files.keys(), &sources)?;
    job.native.write_generated(&generated)?;
    Ok([("src".to_owned(), sources), ("generated".to_owned(), generated)].into())
}
