//! Records a kernel's pin.

use std::path::Path;

use super::Context;
use crate::{
    kernel::{
        Kernel,
        manifest::{Manifest, Settings},
        pin::{self, Pin},
    },
    support::{Result, digest::Sha256, ui},
    toolchain::Network,
};

/// Which snapshot is recorded.
pub enum Move {
    /// The one that the kernel gets now.
    Stay,
    ToNewest,
    To(String),
}

pub fn snapshot(context: &Context, root: &Path, choice: &Move) -> Result<()> {
    Manifest::read(root)?;
    let catalogue = context.catalogue();
    let snapshot = match choice {
        Move::To(name) => pin::named(catalogue, name)?,
        Move::ToNewest => catalogue.newest(),
        Move::Stay => Pin::read(catalogue, root, &Settings::read(root)?)?.snapshot,
    };
    Settings::record(root, "snapshot", &snapshot.name)?;
    let releases: Vec<String> = snapshot.torch.keys().map(ToString::to_string).collect();
    ui::status("Locked", format_args!("snapshot {} (torch {})", snapshot.name, releases.join(", ")));
    Ok(())
}

/// Records the hash of the crates that the kernel's Rust sections need, if there are any. Nix fetches nothing without one.
pub fn crates(context: &Context, root: &Path) -> Result<()> {
    let kernel = Kernel::with_manifest(context.catalogue(), Manifest::read(root)?)?;
    let Some(component) = kernel.crates()? else { return Ok(()) };
    let (toolchains, scratch) = (context.toolchains(Network::Online)?, context.cache()?.scratch()?);
    let folder = scratch.folder.join("crates");
    toolchains.unpack(&component, &folder)?;
    Settings::record(root, "crates", &Sha256::of_nar(&folder)?.to_string())?;
    ui::status("Locked", "the crates of Cargo.lock");
    Ok(())
}
