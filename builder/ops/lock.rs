//! Records a kernel's pin.

use std::path::Path;

use super::Context;
use crate::{
    kernel::{
        manifest::{Manifest, Settings},
        pin::{self, Pin},
    },
    support::{Result, ui},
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
    Settings::record_snapshot(root, &snapshot.name)?;
    let releases: Vec<String> = snapshot.torch.keys().map(ToString::to_string).collect();
    ui::status("Locked", format_args!("snapshot {} (torch {})", snapshot.name, releases.join(", ")));
    Ok(())
}
