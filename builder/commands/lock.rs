//! `lock`.

use std::path::PathBuf;

use clap::{Args, builder::FalseyValueParser};

use crate::{
    catalogue::Catalogue,
    engine::nix,
    manifest::{Manifest, Settings},
    pin::{self, Pin},
    support::{Result, ui},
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

pub fn run(arguments: Arguments) -> Result<()> {
    Manifest::read(&arguments.dir)?;
    let snapshot = match &arguments.snapshot {
        Some(name) => pin::named(name)?,
        None if arguments.update => Catalogue::get().newest(),
        None => Pin::read(&arguments.dir, &Settings::read(&arguments.dir)?)?.snapshot,
    };
    Settings::record_snapshot(&arguments.dir, &snapshot.name)?;
    let releases: Vec<String> = snapshot.torch.keys().map(ToString::to_string).collect();
    ui::status("Locked", format_args!("snapshot {} (torch {})", snapshot.name, releases.join(", ")));
    if arguments.no_flake_lock {
        return Ok(());
    }
    nix::lock::flake(&arguments.dir, arguments.update).map_err(|error| {
        error.context("cannot write flake.lock").hint("the snapshot is recorded; --no-flake-lock leaves this step out")
    })
}
