//! `lock`.

use std::path::PathBuf;

use clap::{Args, builder::FalseyValueParser};

use crate::{
    ops::{self, Context, lock::Move},
    run::nix,
    support::Result,
};

#[derive(Args)]
pub struct Arguments {
    /// The kernel's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Move to the newest snapshot
    #[arg(long)]
    update: bool,
    /// Move to this snapshot, such as 2026-09-02
    #[arg(long, value_name = "NAME", conflicts_with = "update")]
    snapshot: Option<String>,
    /// Leave flake.lock as it is, even where Nix is installed
    #[arg(long, env = "KERNEL_BUILDER_NO_FLAKE_LOCK", value_parser = FalseyValueParser::new())]
    no_flake_lock: bool,
}

pub fn run(context: &Context, arguments: Arguments) -> Result<()> {
    let choice = match arguments.snapshot {
        Some(name) => Move::To(name),
        None if arguments.update => Move::ToNewest,
        None => Move::Stay,
    };
    ops::lock::snapshot(context, &arguments.dir, &choice)?;
    ops::lock::crates(context, &arguments.dir)?;
    if arguments.no_flake_lock {
        return Ok(());
    }
    nix::lock::flake(&arguments.dir, arguments.update).map_err(|error| {
        error.context("cannot write flake.lock").hint("the snapshot is recorded; --no-flake-lock leaves this step out")
    })
}
