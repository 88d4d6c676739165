//! Chooses what runs a build.

use std::path::Path;

use clap::ValueEnum;

use crate::{
    kernel::Kernel,
    ops::{Context, planning::Supply},
    run::{
        Engine, RunOptions,
        nix::{Nix, overrides},
    },
    support::{Result, ui},
};

pub const ENGINE_VARIABLE: &str = "KERNEL_BUILDER_ENGINE";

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
    /// A derivation for each step, in Nix's sandbox
    Nix,
}

impl EngineChoice {
    pub fn is_host(self) -> bool {
        matches!(self, Self::Host) || (cfg!(windows) && matches!(self, Self::Auto))
    }

    /// Where its toolchain comes from. `python` is the one that the user names.
    pub fn supply(self, python: Option<&Path>) -> Supply {
        if self.is_host() { Supply::Installed(python.map(Path::to_owned)) } else { Supply::Pinned }
    }

    /// Unless told otherwise, the edit loop takes `local`, which starts a step soonest.
    pub fn for_edit_loop(self) -> Self {
        if matches!(self, Self::Auto) && !self.is_host() { Self::Local } else { self }
    }

    pub(super) fn choose(self, context: &Context, kernel: &Kernel, options: &RunOptions) -> Result<Engine> {
        let (engine, why) = match self {
            _ if self.is_host() => (Engine::Host, String::new()),
            Self::Local | Self::Host => (Engine::Local, String::new()),
            Self::Auto if options.nix_options.is_empty() => match Nix::find(context.cache()?, options) {
                Ok(nix) => (Engine::Nix(nix), String::new()),
                Err(error) => (Engine::Local, format!(" ({}; --engine nix says more)", error.message())),
            },
            Self::Auto | Self::Nix => (Engine::Nix(Nix::find(context.cache()?, options)?), String::new()),
        };
        ui::status("Engine", format_args!("{}{why}", engine.name()));
        match &engine {
            Engine::Nix(nix) => overrides::check(Some(nix), context.cache()?, kernel)?,
            Engine::Local => overrides::check(None, context.cache()?, kernel)?,
            // It builds one variant, for whatever is installed.
            Engine::Host => {}
        }
        Ok(engine)
    }
}
