//! Working on a kernel on this machine: the variant that suits it, a Python that loads it, and shells.

pub mod bench;
pub mod choice;
mod clangd;
pub mod failures;
#[cfg(target_os = "linux")]
mod fork_server;
pub mod interpreter;
mod job;
mod launcher;
mod loading;
pub mod python;
pub mod scaffold;
pub mod shell;
mod triton;
pub mod watch;
mod watched;

use std::path::{Path, PathBuf};

use super::{
    Context,
    build::{BuildOptions, EngineChoice},
    planning::Wanted,
};
use crate::{
    backend::{self, Archs, PlanOptions},
    built::discover,
    kernel::Kernel,
    ops,
    plan::matrix::Selection,
    platform::{Backend, Compute, VariantName},
    run::RunOptions,
    support::{Error, Result, report, ui},
    toolchain::{
        Network,
        installed::{environment::Environment, python::Python},
    },
};
use choice::{AUTO, Choice};
use launcher::Launcher;
use python::PythonEnvironment;
use shell::Shell;

/// How the one variant that a shell or a test works with is chosen and built.
pub struct EditLoop<'a> {
    pub context: &'a Context,
    pub kernel: Kernel,
    /// A variant's name, or [`choice::AUTO`].
    pub variant: &'a str,
    pub plan: PlanOptions,
    pub run: RunOptions,
    /// Under `--watch`, the folder that lasts from run to run.
    pub watcher: Option<&'a Path>,
}

/// The variant that is to be loaded, before anything is built.
pub struct Chosen {
    /// What it computes on.
    pub compute: Compute,
    /// Whether Triton's interpreter stands in for a GPU.
    pub is_interpreted: bool,
    shell: Shell,
    order: Order,
    toolchain: ChosenToolchain,
}

enum ChosenToolchain {
    /// The host engine's, with its Python.
    Installed(Launcher),
    /// With the Python that the user has named, if any.
    Pinned(Box<Choice>, Option<Launcher>),
}

/// What to build, and with what. It fits any commit of the kernel.
#[derive(Clone)]
struct Order {
    selection: Selection,
    /// This machine's. They count unless `--archs` names others.
    archs: Archs,
    engine: EngineChoice,
    /// The Python that the host engine builds for.
    python: Option<PathBuf>,
}

/// A variant that is built, and a Python that has loaded it.
pub struct Ready {
    launcher: Launcher,
    /// In this environment the Python finds the variant.
    shell: Shell,
    folder: PathBuf,
    order: Order,
    /// How it was built.
    pub options: BuildOptions,
}

struct Built {
    folder: PathBuf,
    options: BuildOptions,
}

/// Where a shell gets the variant that its Python loads.
pub enum Loaded {
    /// It loads whatever the user builds there.
    Later,
    BuiltNow,
    /// From this folder, which the flake has built. There are then no compilers, and nothing is written to the kernel.
    Given(PathBuf),
}

impl EditLoop<'_> {
    fn choose(&self, auto: impl FnOnce(&Kernel) -> Result<Choice>) -> Result<Choice> {
        let choice = if self.variant == AUTO { auto(&self.kernel) } else { Choice::named(&self.kernel, self.variant) }?;
        ui::status("Variant", choice.variant.name);
        Ok(choice)
    }

    /// Builds the chosen variant if need be.
    fn build_choice(&self, choice: &Choice, engine: EngineChoice) -> Result<Built> {
        // A current build for all GPUs serves this one too, and is not replaced by a trial.
        let is_served = !self.plan.is_trial() && choice.is_built_in_full(&self.kernel);
        let archs = if is_served { Archs::new() } else { backend::archs_for_edit_loop(choice.archs.clone())? };
        self.build(Order { selection: choice.selection(), archs, engine, python: None })
    }

    fn build(&self, Order { selection, archs, engine, python }: Order) -> Result<Built> {
        let mut plan = self.plan.clone();
        if plan.archs.is_empty() {
            plan.archs = archs;
        }
        let engine = engine.for_edit_loop();
        let wanted = Wanted { selection, plan, supply: engine.supply(python.as_deref()) };
        let options =
            BuildOptions { wanted, engine, run: self.run.clone(), out: None, revision: None }.with_precompiling();
        let report = ops::build::build(self.context, &self.kernel, &options)?;
        report::add_fields(&report);
        report.check()?;
        Ok(Built { folder: report.folders().pop().ok_or_else(|| Error::new("no variant was built"))?, options })
    }

    /// Writes `build/compile_commands.json`, and makes no Python environment.
    pub fn write_compile_commands(&self) -> Result<()> {
        let choice = self.choose(Choice::for_editing)?;
        let network = self.run.network;
        let Some(path) = clangd::write(self.context, &self.kernel, &choice, network, network)? else {
            return Err(Error::new("the kernel has no source for clangd: it compiles nothing"));
        };
        ui::status("Wrote", path.display());
        Ok(())
    }

    /// The environment of `devshell` and `testshell`.
    pub fn shell(&self, loaded: Loaded) -> Result<Shell> {
        let kernel = &self.kernel;
        let mut choice = self.choose(Choice::for_editing)?;
        choice.archs.extend(self.plan.archs.clone());
        let mut shell = self.bare_shell();
        let built = match &loaded {
            Loaded::Later => None,
            Loaded::BuiltNow => Some(self.build_choice(&choice, EngineChoice::Local)?.folder),
            Loaded::Given(folder) => Some(folder.clone()),
        };
        if !matches!(loaded, Loaded::Given(_)) {
            shell.add_tools(self.context, kernel, &choice, self.run.network)?;
            // `testshell` is for running, so it downloads nothing for the other backends.
            let for_others = if matches!(loaded, Loaded::Later) { self.run.network } else { Network::Offline };
            clangd::write(self.context, kernel, &choice, self.run.network, for_others)?;
        }
        let python = self.environment(&choice)?;
        // Other kernels share `python`, so what the user installs goes into a layer of this one's.
        let own = python.layer(self.context.cache()?, &kernel.manifest.root)?;
        shell.set("VIRTUAL_ENV", own.folder());
        shell.add_python(&own);
        shell.add_python(&python);
        let build = discover::build_folder(&kernel.manifest.root);
        match built {
            Some(folder) => {
                triton::prepare(self.context.cache()?, kernel, &folder, &mut shell)?;
                shell.add_variant(self.context.cache()?, kernel, &folder)?;
            }
            None if choice.is_interpreted => {
                let folder = build.join(choice.variant.name.to_string());
                triton::prepare(self.context.cache()?, kernel, &folder, &mut shell)?;
                shell.add_variant(self.context.cache()?, kernel, &folder)?;
            }
            // Under a torch with CUDA the loader takes a CPU variant only if it is given that very folder.
            None if choice.target.compute.backend == Backend::Cpu && !python.is_cpu_only() => {
                shell.add_local_kernel(kernel, &build.join(choice.variant.name.to_string()))?;
            }
            None => shell.add_local_kernel(kernel, &build)?,
        }
        Ok(shell)
    }

    fn environment(&self, choice: &Choice) -> Result<PythonEnvironment> {
        let cache = self.context.cache()?;
        let made_before = PythonEnvironment::all(cache).len();
        let environment = PythonEnvironment::get(self.context, &self.kernel, choice.target, self.run.network)?;
        if PythonEnvironment::all(cache).len() > made_before {
            ops::cache::measure_environments(cache.root());
        }
        Ok(environment)
    }

    fn bare_shell(&self) -> Shell {
        let mut shell = Shell::default();
        if self.run.network == Network::Offline {
            shell.go_offline();
        }
        shell
    }

    /// Chooses the variant for the Python that is `named`, or else for one that we make.
    pub fn choose_to_load(&self, named: Option<&Path>, engine: EngineChoice) -> Result<Chosen> {
        let mut shell = self.bare_shell();
        if named.is_none() && !engine.is_host() {
            return Chosen::pinned(self.choose(Choice::suited)?, engine, shell, None);
        }
        let python = Python::find(&Environment::users(), named)?;
        let launcher = Launcher::start(self.context.cache()?, python, &mut shell, self.watcher)?;
        let runtime = launcher.runtime(&shell)?;
        if !engine.is_host() {
            let choice = self.choose(|kernel| Choice::loadable(kernel, &runtime))?;
            check_loadable(&choice, &launcher.python)?;
            return Chosen::pinned(choice, engine, shell, Some(launcher));
        }
        let (mut selection, archs) = choice::installed(&self.kernel, &runtime);
        let mut compute = if selection.backends == [Backend::Cpu] { Compute::CPU } else { runtime.compute };
        if self.variant != AUTO {
            selection = Selection::named(selection.system, self.variant);
            compute = VariantName::meant_by(self.variant).map_or(compute, VariantName::compute);
        }
        let archs = backend::archs_for_edit_loop(archs)?;
        let order = Order { selection, archs, engine, python: Some(launcher.python.executable.clone()) };
        Ok(Chosen { compute, is_interpreted: false, shell, order, toolchain: ChosenToolchain::Installed(launcher) })
    }

    /// Builds the variant and loads it.
    pub fn load(&self, Chosen { mut shell, order, toolchain, .. }: Chosen) -> Result<Ready> {
        let cache = self.context.cache()?;
        let (Built { folder, options }, launcher) = match toolchain {
            ChosenToolchain::Installed(launcher) => (self.build(order.clone())?, launcher),
            ChosenToolchain::Pinned(choice, Some(launcher)) => (self.build_choice(&choice, order.engine)?, launcher),
            ChosenToolchain::Pinned(choice, None) => {
                let built = self.build_choice(&choice, order.engine)?;
                let environment = self.environment(&choice)?;
                let python = environment.describe()?;
                check_loadable(&choice, &python)?;
                shell.add_python(&environment);
                (built, Launcher::start(cache, python, &mut shell, self.watcher)?)
            }
        };
        triton::prepare(cache, &self.kernel, &folder, &mut shell)?;
        // Before the shell knows the variant, so that the import has no help that a user's lacks.
        for (repo_id, dependency) in loading::load(self, &launcher, &shell, &folder)? {
            shell.add_repository(&repo_id, &dependency)?;
        }
        shell.add_variant(cache, &self.kernel, &folder)?;
        Ok(Ready { launcher, shell, folder, order, options })
    }
}

/// The interpreter runs a GPU's variant under a torch for the CPU, which the loader would refuse.
fn check_loadable(choice: &Choice, python: &Python) -> Result<()> {
    if choice.is_interpreted { Ok(()) } else { loading::check_taken(choice.variant.name, python) }
}

impl Chosen {
    fn pinned(choice: Choice, engine: EngineChoice, shell: Shell, launcher: Option<Launcher>) -> Result<Self> {
        let selection = Selection::named(choice.target.system, choice.target.name());
        let order =
            Order { selection, archs: backend::archs_for_edit_loop(choice.archs.clone())?, engine, python: None };
        let compute = choice.target.compute;
        let is_interpreted = choice.is_interpreted;
        Ok(Self {
            compute,
            is_interpreted,
            shell,
            order,
            toolchain: ChosenToolchain::Pinned(Box::new(choice), launcher),
        })
    }
}
