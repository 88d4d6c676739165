//! `test`.

use std::{ffi::OsString, path::PathBuf};

use clap::Args;

use super::shell::OneVariant;
use crate::{
    ops::{
        Context,
        build::{ENGINE_VARIABLE, EngineChoice},
    },
    support::Result,
};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    subject: OneVariant,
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

pub fn run(context: &Context, Arguments { subject, python, engine, pytest }: Arguments) -> Result<()> {
    let (python, shell) = subject.edit_loop(context)?.load(python.as_deref(), engine)?;
    python.pytest(&shell, &subject.dir, &pytest)
}
