//! Compiles and links for the local engine, and keeps the results in the cache.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{OnceLock, atomic::AtomicU64},
    time::Instant,
};

use super::{
    Task,
    history::Past,
    job::Job,
    sandbox::Sandbox,
    scheduler::{Scheduled, Scheduler},
    torch_headers::TorchHeaders,
};
use crate::{
    cache::{Cache, Record},
    engine::{
        End, Linked, Request, diagnose, machine,
        progress::Progress,
        unit::{self, Outcome, Workspace},
    },
    plan::{Language, Plan, Unit},
    support::{Result, digest::Sha256, files, process, size, ui},
    toolchain::{Check, Toolchains},
};

pub struct Steps<'a> {
    pub request: &'a Request<'a>,
    pub cache: &'a Cache,
    pub toolchains: &'a Toolchains<'a>,
    pub scheduler: Scheduler,
    pub sandbox: OnceLock<Result<Option<Sandbox>>>,
    pub torch_headers: TorchHeaders,
    pub progress: &'a Progress,
    pub jobs: &'a [Job<'a>],
}

impl Steps<'_> {
    pub fn run(&self, task: &Task, rank: usize) {
        let job = task.job;
        if !self.request.options.keep_going && self.jobs.iter().any(Job::has_failed) {
            return;
        }
        job.tally_now();
        let is_last = task.unit.map_or(Ok(true), |index| {
            let name = &job.native.units[index].source;
            self.progress.start(name);
            let compiled = self.compile(job, index, rank);
            self.progress.finish(name, task.cost);
            compiled
        });
        if let Err(error) = is_last.and_then(|is_last| if is_last { self.finish(job) } else { Ok(()) }) {
            job.fail(&error);
        }
        job.tally_now();
    }

    /// True if that was the job's last unit.
    fn compile(&self, job: &Job, index: usize, rank: usize) -> Result<bool> {
        let (plan, native, unit) = (job.plan, job.native, &job.native.units[index]);
        let name = format!("{} ({})", unit.source, plan.variant);
        if ui::is_verbose() {
            let no_cache = self.request.options.no_cache.then(|| "--no-cache is given".to_owned());
            ui::detail(
                "Compiling",
                format_args!(
                    "{name}: {}",
                    no_cache.unwrap_or_else(|| job.history.why_compiled(native, unit, &job.keys))
                ),
            );
        }
        let trimmed = |names: &_| self.torch_headers.overlay(&job.mounts["torch"], names);

        let started = Instant::now();
        let workspace = Workspace { folder: job.folder.join(index.to_string()), mounts: &job.mounts };
        let expected_memory = || job.expected_memory(unit);
        let runner = self.runner(job, &workspace, &unit.source, rank, &expected_memory)?;
        let outcome = unit::compile(plan, native, unit, &trimmed, &workspace, &runner)?;
        let (seconds, peak_memory) = (started.elapsed().as_secs_f64(), runner.peak.into_inner());
        self.check(plan, Some(unit), &outcome)?;

        let object = job.folder.join(unit.object());
        files::rename(&workspace.folder.join(Plan::OBJECT), &object)?;
        files::remove(&workspace.folder)?;
        let also_read =
            outcome.unforeseen(native, unit).filter_map(|path| Some((path.to_owned(), *native.files.get(path)?)));
        let record = Record {
            sha256: Sha256::of_file(&object)?,
            also_read: also_read.collect(),
            fell_back: outcome.fell_back.is_some(),
        };
        self.cache.objects().put(job.keys.after(unit, &outcome.read), &object, &record)?;
        let how = outcome.fell_back.map(|why| format!(", with full headers after trimmed ones failed:\n{why}"));
        let how = how.unwrap_or_default();
        ui::detail("Compiled", format_args!("{name} in {seconds:.1} s and {}{how}", size::show(peak_memory)));

        let mut state = job.state();
        state.measured.insert(unit.source.clone(), Past { seconds, peak_memory, command: job.keys.command(unit) });
        state.peaks.entry(unit.recipe).and_modify(|peak| *peak = peak_memory.max(*peak)).or_insert(peak_memory);
        state.objects[index] = Some(record.sha256);
        state.tally.compiled += 1;
        state.tally.fell_back += usize::from(record.fell_back);
        Ok(state.tally.compiled == job.missing.len())
    }

    fn finish(&self, job: &Job) -> Result<()> {
        if !self.request.options.units.is_empty() {
            job.state().tally.end = End::UnitsOnly;
            return Ok(());
        }
        let linked = Linked {
            library: self.link(job)?,
            objects: job
                .native
                .units
                .iter()
                .map(|unit| (unit.source.clone(), job.folder.join(unit.object())))
                .collect(),
            providers: self.providers(job)?,
        };
        (self.request.deliver)(job.plan, &linked, &job.tally_now())?;
        job.state().tally.end = End::Delivered;
        files::remove(&job.folder.join("objects"))?;
        files::remove(&linked.library)
    }

    /// The audit reads them even when the link came from the cache, and the toolchain has not been looked at.
    fn providers(&self, job: &Job) -> Result<Vec<PathBuf>> {
        let providers = job.plan.providers(&job.mounts);
        let time = |path: &PathBuf| path.metadata().and_then(|found| found.modified()).ok();
        if providers.iter().any(|path| time(path) != Some(files::fixed_time())) {
            self.toolchains.mounts(&job.plan.toolchain, Check::Intact)?;
        }
        Ok(providers)
    }

    fn link(&self, job: &Job) -> Result<PathBuf> {
        let plan = job.plan;
        let key = job.keys.link(&job.state().objects.iter().flatten().copied().collect::<Vec<_>>());
        let library = job.folder.join(plan.library());
        if !self.request.options.no_cache && self.cache.objects().get(key, &library).is_some() {
            return Ok(library);
        }
        let mut mounts = self.toolchains.mounts(&plan.toolchain, Check::Intact)?;
        mounts.insert("objects".to_owned(), job.folder.join("objects"));
        let workspace = Workspace { folder: job.folder.join("link"), mounts: &mounts };
        let expected_memory = || machine::assumed_memory(Language::Link);
        let runner = self.runner(job, &workspace, "the link", 0, &expected_memory)?;
        self.check(plan, None, &unit::link(plan, &workspace, &runner)?)?;
        files::rename(&workspace.folder.join("out").join(plan.library()), &library)?;
        let record = Record { sha256: Sha256::of_file(&library)?, also_read: BTreeMap::new(), fell_back: false };
        self.cache.objects().put(key, &library, &record)?;
        Ok(library)
    }

    fn runner<'w>(
        &'w self,
        job: &Job,
        workspace: &'w Workspace,
        name: &'w str,
        rank: usize,
        expected_memory: &'w (dyn Fn() -> u64 + Sync),
    ) -> Result<Scheduled<'w>> {
        let compiler = job.plan.link_recipe().expect("a plan that is compiled has recipes");
        let found =
            self.sandbox.get_or_init(|| Sandbox::find(self.toolchains, compiler, workspace.mounts, &workspace.folder));
        let sandbox = found.as_ref().map_err(Clone::clone)?.as_ref();
        if sandbox.is_none() {
            workspace.link_mounts()?;
        }
        Ok(Scheduled {
            scheduler: &self.scheduler,
            sandbox,
            toolchains: self.toolchains,
            workspace,
            name,
            rank,
            expected_memory,
            peak: AtomicU64::new(0),
        })
    }

    /// Turns a failed step into an error, and saves its whole output.
    fn check(&self, plan: &Plan, unit: Option<&Unit>, outcome: &Outcome) -> Result<()> {
        if self.request.options.print_logs && !outcome.output.is_empty() {
            ui::line(outcome.output.trim_end());
        }
        let Some(failure) = &outcome.failure else { return Ok(()) };
        let name = format!("{}.log", unit.map_or("link", |unit| &unit.source));
        let log = self.cache.root().join("logs").join(&plan.package.name).join(plan.variant.to_string()).join(name);
        let command = unit
            .zip(plan.native.as_ref())
            .map_or_else(|| plan.link_command(), |(unit, native)| plan.command(native, unit));
        let text = format!("$ {}\n{}\nThe step that failed:\n{failure}\n", process::quoted(&command), outcome.output);
        let hint = match files::write(&log, text) {
            Ok(()) => format!("the full log is {}", log.display()),
            Err(error) => format!("-L shows the full log, which is not saved: {}", error.message()),
        };
        Err(diagnose::explain(self.request.root, plan, unit, &outcome.output).hint(hint))
    }
}
