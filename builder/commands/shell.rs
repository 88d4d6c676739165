//! `devshell` and `testshell`.

use std::{ffi::OsString, path::PathBuf};

use clap::Args;

use super::build::EngineChoice;
use crate::{
    cache::Cache,
    develop::{
        choice::{AUTO, Choice},
        python::Environment,
        shell::Shell,
    },
    engine,
    layout::discover,
    pipeline, plan,
    support::{Error, Result, ui},
    target::Backend,
    variants::{Kernel, Selection},
};

/// One variant of a kernel, and how it is built.
#[derive(Args)]
pub struct Subject {
    /// The kernel's folder
    #[arg(default_value = ".")]
    pub dir: PathBuf,
    /// The variant, by its own or its per-torch name; `auto` suits this machine
    #[arg(long, default_value = AUTO)]
    pub variant: String,
    /// Compilers to run at once [default: MAX_JOBS, or the number of cores]
    #[arg(short = 'j', long, value_name = "N")]
    max_jobs: Option<usize>,
    /// The most jobs that one unit may take [default: NVCC_THREADS, or all]
    #[arg(long, value_name = "N")]
    cores: Option<usize>,
    /// Show all that the compilers print
    #[arg(short = 'L', long)]
    print_build_logs: bool,
    /// Use only what is already downloaded
    #[arg(long)]
    pub offline: bool,
}

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// Print the environment as POSIX `export` lines, and start nothing
    #[arg(long, hide = true, conflicts_with = "command")]
    print_env: bool,
    /// Use this variant's folder, which the flake has built: no compilers, and nothing is written to DIR
    #[arg(long, hide = true, value_name = "FOLDER")]
    built: Option<PathBuf>,
    /// Run this in place of a shell, and end with its exit status
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Subject {
    pub fn choose(&self, kernel: &Kernel, auto: impl FnOnce(&Kernel) -> Result<Choice>) -> Result<Choice> {
        let choice = if self.variant == AUTO { auto(kernel) } else { Choice::named(kernel, &self.variant) }?;
        ui::status("Variant", choice.variant.name);
        Ok(choice)
    }

    /// Builds the chosen variant if need be, and returns its folder.
    pub fn build(&self, kernel: &Kernel, choice: &Choice, engine: EngineChoice) -> Result<PathBuf> {
        // A current build for all GPUs serves this one too, and is not replaced by a trial.
        let archs = choice.archs.clone().filter(|_| !choice.is_built_in_full(kernel));
        self.build_selection(kernel, choice.selection(), plan::Options { archs, ..plan::Options::default() }, engine)
    }

    pub fn build_selection(
        &self,
        kernel: &Kernel,
        selection: Selection,
        plan: plan::Options,
        choice: EngineChoice,
    ) -> Result<PathBuf> {
        let engine = engine::Options {
            max_jobs: self.max_jobs,
            cores: self.cores,
            offline: self.offline,
            print_logs: self.print_build_logs,
            ..engine::Options::default()
        };
        let report = choice.for_edit_loop().build(kernel, &pipeline::Options { selection, plan, engine, out: None })?;
        report.check()?;
        report.folders().pop().ok_or_else(|| Error::new("no variant was built"))
    }
}

pub fn develop(arguments: Arguments) -> Result<()> {
    enter(&arguments, false)
}

pub fn test(arguments: Arguments) -> Result<()> {
    enter(&arguments, true)
}

fn enter(Arguments { subject, print_env, built: given, command }: &Arguments, builds: bool) -> Result<()> {
    let kernel = Kernel::open(&subject.dir)?;
    let choice = subject.choose(&kernel, Choice::for_editing)?;
    let build = || subject.build(&kernel, &choice, EngineChoice::Local);
    let built = builds.then(|| given.clone().map_or_else(build, Ok)).transpose()?;

    let cache = Cache::open()?;
    let mut shell = Shell::default();
    if given.is_none() {
        shell.add_tools(&cache, &kernel, &choice, subject.offline)?;
    }
    let python = Environment::get(&cache, &kernel, choice.entry, subject.offline)?;
    shell.add_python(&python);
    let build = discover::build_folder(&subject.dir);
    match built {
        Some(folder) => shell.add_variant(&kernel, &folder)?,
        // Under a torch with CUDA the loader takes a CPU variant only if it is given that very folder.
        None if choice.entry.compute.backend == Backend::Cpu && !python.is_cpu_only() => {
            shell.add_local_kernel(&kernel, &build.join(choice.variant.name.to_string()))?;
        }
        None => shell.add_local_kernel(&kernel, &build)?,
    }
    if *print_env {
        ui::data_lines(shell.exports());
        return Ok(());
    }
    shell.enter(command)
}
