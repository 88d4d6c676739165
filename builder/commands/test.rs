//! `test`.

use std::{ffi::OsString, path::PathBuf};

use clap::Args;

use super::{
    build::{ENGINE_VARIABLE, EngineChoice},
    shell::Subject,
};
use crate::{
    cache::Cache,
    develop::{
        choice::{self, AUTO, Choice},
        interpreter::Interpreter,
        python::Environment,
        shell::Shell,
    },
    engine::host::PYTHON_VARIABLE,
    plan,
    support::Result,
    variants::Kernel,
};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// Test in this Python, which has torch, kernels and pytest, and make no environment
    #[arg(long, value_name = "PYTHON")]
    python: Option<PathBuf>,
    /// What runs the build; `auto` is `local` here, and `host` on Windows
    #[arg(long, value_enum, default_value_t, env = ENGINE_VARIABLE)]
    engine: EngineChoice,
    /// For pytest, which runs in the kernel's folder
    #[arg(last = true, value_name = "PYTEST_ARGS")]
    pytest: Vec<OsString>,
}

pub fn run(Arguments { subject, python, engine, pytest }: Arguments) -> Result<()> {
    let kernel = Kernel::open(&subject.dir)?;
    let given = python.as_deref().map(Interpreter::find).transpose()?;
    let mut shell = Shell::default();
    let (folder, python) = match given {
        _ if engine.is_host() => {
            let python = given.map_or_else(Interpreter::usual, Ok)?;
            (build_on_host(&subject, &kernel, &python)?, python)
        }
        Some(python) => {
            let choice = subject.choose(&kernel, |kernel| Choice::loadable(kernel, &python.runtime()?))?;
            (subject.build(&kernel, &choice, engine)?, python)
        }
        None => {
            let choice = subject.choose(&kernel, Choice::suited)?;
            let folder = subject.build(&kernel, &choice, engine)?;
            let environment = Environment::get(&Cache::open()?, &kernel, choice.entry, subject.offline)?;
            shell.add_python(&environment);
            (folder, Interpreter { program: environment.python() })
        }
    };
    shell.add_variant(&kernel, &folder)?;
    python.load(&shell, &folder)?;
    python.pytest(&shell, &subject.dir, &pytest)
}

fn build_on_host(subject: &Subject, kernel: &Kernel, python: &Interpreter) -> Result<PathBuf> {
    // SAFETY: no other thread has been started yet.
    unsafe { std::env::set_var(PYTHON_VARIABLE, &python.program) };
    let mut options = plan::Options::default();
    let mut selection = choice::installed(kernel, &python.runtime()?, &mut options);
    if subject.variant != AUTO {
        (selection.variants, selection.backends) = (vec![subject.variant.clone()], Vec::new());
    }
    subject.build_selection(kernel, selection, options, EngineChoice::Host)
}
