//! `export-flake`, and the hidden `derivation` and `copy-bundle`.

use std::path::PathBuf;

use clap::Args;

use crate::{
    engine::nix::{export, inside::Action},
    pipeline::derivations,
    support::{Result, ui},
};

#[derive(Args)]
pub struct ExportArguments {
    /// A new folder for the flake
    folder: PathBuf,
}

#[derive(Args)]
pub struct DerivationArguments {
    action: Action,
}

#[derive(Args)]
pub struct CopyArguments {
    kernel: PathBuf,
    bundle: PathBuf,
    out: PathBuf,
}

pub fn copy_bundle(CopyArguments { kernel, bundle, out }: CopyArguments) -> Result<()> {
    derivations::copy_bundle(&kernel, &bundle, &out)
}

pub fn export(arguments: ExportArguments) -> Result<()> {
    export::write(&arguments.folder)?;
    ui::status("Exported", arguments.folder.display());
    Ok(())
}

pub fn derivation(arguments: DerivationArguments) -> Result<()> {
    derivations::run(arguments.action).map_err(|error| {
        error.if_disk_is_full("free some space in Nix's store (`nix-collect-garbage`) and in its TMPDIR")
    })
}
