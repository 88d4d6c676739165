//! Runs plans. An engine turns each into a linked library, and hands that on.

pub mod diagnose;
pub mod host;
pub mod local;
pub mod machine;
pub mod nix;
pub mod progress;
pub mod unit;

use std::{
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::Serialize;

use crate::{
    plan::{Plan, Unit},
    support::Result,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Host,
    Local,
    Nix,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Compile only the sources that match one of these, and link nothing.
    pub units: Vec<glob::Pattern>,
    pub max_jobs: Option<usize>,
    /// The most jobs that one unit may take.
    pub cores: Option<usize>,
    pub max_memory: Option<u64>,
    pub keep_going: bool,
    pub offline: bool,
    pub no_cache: bool,
    pub print_logs: bool,
    /// Nix settings, by name.
    pub nix_options: Vec<(String, String)>,
}

/// Plans that have something to compile, all of one kernel.
pub struct Request<'a> {
    /// The kernel's folder.
    pub root: &'a Path,
    pub plans: &'a [&'a Plan],
    pub options: &'a Options,
    /// Called with each library as soon as it is linked. Its files last until the call returns.
    pub deliver: &'a (dyn Fn(&Plan, &Linked, &Tally) -> Result<()> + Sync),
}

#[derive(Debug)]
pub struct Linked {
    pub library: PathBuf,
    /// Each source, with its object.
    pub objects: Vec<(String, PathBuf)>,
    /// The shared libraries on the link line. With none, the engine has audited the link itself.
    pub providers: Vec<PathBuf>,
}

/// What became of a plan. The counts are units.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub compiled: usize,
    pub cached: usize,
    /// Needed torch's full headers after all.
    pub fell_back: usize,
    /// From the start of its first step to the end of its last.
    pub time: Duration,
    pub end: End,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum End {
    /// Another plan failed first.
    #[default]
    Abandoned,
    Delivered,
    /// The chosen units compiled.
    UnitsOnly,
    /// The engine has shown the error; this is its message.
    Failed(String),
}

impl Options {
    pub fn wants(&self, unit: &Unit) -> bool {
        self.units.is_empty() || self.units.iter().any(|pattern| pattern.matches(&unit.source))
    }
}

impl Engine {
    /// One tally for each plan. An error is one that stopped them all.
    pub fn run(self, request: &Request) -> Result<Vec<Tally>> {
        match self {
            Self::Host => host::run(request),
            Self::Local => local::run(request),
            Self::Nix => nix::run(request),
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Host => "host",
            Self::Local => "local",
            Self::Nix => "nix",
        })
    }
}
