//! `build`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::flags::{Planning, Variants};
use crate::{
    ci,
    engine::{self, Engine, nix::Nix},
    pipeline::{self, Report},
    support::{Error, Result, size, ui},
    variants::Kernel,
};

pub const ENGINE_VARIABLE: &str = "KERNEL_BUILDER_ENGINE";

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub variants: Variants,
    #[command(flatten)]
    planning: Planning,
    /// Write the variants here, not to DIR/build
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Compile only the sources that match, and link nothing. Repeatable
    #[arg(long = "unit", value_name = "GLOB")]
    units: Vec<glob::Pattern>,
    /// What runs the build
    #[arg(long, value_enum, default_value_t, env = ENGINE_VARIABLE)]
    engine: EngineChoice,
    /// Compilers to run at once [default: MAX_JOBS, or the number of cores]
    #[arg(short = 'j', long, value_name = "N")]
    max_jobs: Option<usize>,
    /// The most jobs that one unit may take [default: NVCC_THREADS, or all]
    #[arg(long, value_name = "N")]
    cores: Option<usize>,
    /// Memory for all compilers together, such as 16G [default: what is free]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    max_memory: Option<u64>,
    /// After a failure, build whatever else can be built
    #[arg(long)]
    keep_going: bool,
    /// Use only what is already downloaded
    #[arg(long)]
    offline: bool,
    /// Reuse nothing that was compiled before
    #[arg(long)]
    no_cache: bool,
    /// Show all that the compilers print
    #[arg(short = 'L', long)]
    print_build_logs: bool,
    /// A setting for Nix, such as builders=ssh://host. Repeatable
    #[arg(long = "nix-option", value_name = "NAME=VALUE", value_parser = nix_option)]
    nix_options: Vec<(String, String)>,
    /// Print what became of each variant, as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum EngineChoice {
    /// The best that works here
    #[default]
    // What an empty variable gives.
    #[value(alias = "")]
    Auto,
    /// Our own scheduler and cache, in a bubblewrap sandbox
    Local,
    /// CMake, with the torch and the compilers that are installed
    Host,
    /// A derivation for each unit, in Nix's sandbox
    Nix,
}

fn nix_option(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE, such as builders=ssh://host")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

impl EngineChoice {
    /// Between the engines of the pinned toolchain.
    fn choose(self, options: &engine::Options) -> Result<Engine> {
        let (engine, why) = match self {
            Self::Local | Self::Host => (Engine::Local, String::new()),
            Self::Auto if options.nix_options.is_empty() => match Nix::find(options) {
                Ok(_) => (Engine::Nix, String::new()),
                Err(error) => (Engine::Local, format!(" ({}; --engine nix says more)", error.message())),
            },
            Self::Auto | Self::Nix => Nix::find(options).map(|_| (Engine::Nix, String::new()))?,
        };
        ui::status("Engine", format_args!("{engine}{why}"));
        Ok(engine)
    }

    pub fn is_host(self) -> bool {
        matches!(self, Self::Host) || (cfg!(windows) && matches!(self, Self::Auto))
    }

    /// Unless told otherwise, the edit loop takes `local`, whose cache is the finest.
    pub fn for_edit_loop(self) -> Self {
        if matches!(self, Self::Auto) && !self.is_host() { Self::Local } else { self }
    }

    pub fn build(self, kernel: &Kernel, options: &pipeline::Options) -> Result<Report> {
        if self.is_host() {
            return pipeline::host::build(kernel, options, None);
        }
        pipeline::build(kernel, options, || self.choose(&options.engine))
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    arguments.build(&Kernel::open(&arguments.variants.dir)?).map(drop)
}

impl Arguments {
    pub fn is_partial(&self) -> bool {
        !self.units.is_empty() || self.planning.is_trial() || self.variants.is_auto()
    }

    /// Fails if any variant does.
    pub fn build(&self, kernel: &Kernel) -> Result<Report> {
        let engine = if self.variants.is_auto() { self.engine.for_edit_loop() } else { self.engine };
        if !self.nix_options.is_empty() && (engine.is_host() || matches!(engine, EngineChoice::Local)) {
            return Err(Error::new("--nix-option is for the nix engine").hint("add --engine nix, or leave it out"));
        }
        let mut plan = self.planning.options();
        let options = pipeline::Options {
            selection: self.variants.selection(kernel, engine.is_host(), &mut plan)?,
            plan,
            out: self.out.clone(),
            engine: engine::Options {
                units: self.units.clone(),
                max_jobs: self.max_jobs,
                cores: self.cores,
                max_memory: self.max_memory,
                keep_going: self.keep_going,
                offline: self.offline,
                no_cache: self.no_cache,
                print_logs: self.print_build_logs,
                nix_options: self.nix_options.clone(),
            },
        };
        let outcome = engine.build(kernel, &options);
        ci::summary::append(&kernel.manifest.name, &outcome);
        let report = outcome?;
        if self.json {
            ui::json(&report);
        }
        report.check()?;
        // On the host engine the machine decides what there is to build, and that may be nothing of this kernel.
        if !engine.is_host() && self.units.is_empty() {
            report.check_not_empty()?;
        }
        Ok(report)
    }
}
