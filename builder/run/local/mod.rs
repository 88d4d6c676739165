//! The local engine: it runs actions on this machine, in a sandbox where the system allows one.

mod confinement;
pub mod sandbox;

use std::sync::OnceLock;

use super::{
    executor::{Execution, Executor},
    staging::Stage,
};
use crate::{
    action::Action,
    support::{Error, Result, ui},
    toolchain::Toolchains,
};
use sandbox::Sandbox;

pub struct Local<'a> {
    toolchains: &'a Toolchains<'a>,
    /// Looked for when the first action runs.
    sandbox: OnceLock<Result<Option<Sandbox>>>,
}

impl<'a> Local<'a> {
    pub fn new(toolchains: &'a Toolchains) -> Self {
        Self { toolchains, sandbox: OnceLock::new() }
    }

    /// `None`, with a warning, where the system does not allow one.
    fn sandbox(&self) -> Result<Option<&Sandbox>> {
        let warn = |cause: &Error| {
            let effect = "compilers get a clean environment and give the same output, but can use the network";
            ui::warning(&cause.clone().note(effect));
        };
        let found = self.sandbox.get_or_init(|| Ok(Sandbox::fetch(self.toolchains)?.checked().inspect_err(warn).ok()));
        found.as_ref().map(Option::as_ref).map_err(Clone::clone)
    }
}

impl Executor for Local<'_> {
    fn execute(&self, action: &Action, stage: &Stage, _: usize) -> Result<Execution> {
        match self.sandbox()? {
            Some(sandbox) => Ok(Execution::of(sandbox.command(action, stage).run()?, stage.folder.path())?.isolated()),
            None => confinement::execute(action, stage),
        }
    }
}
