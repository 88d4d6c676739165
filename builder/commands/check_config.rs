//! `check-config`: reads a kernel's configuration and builds nothing.

use std::path::PathBuf;

use crate::{
    manifest::{Manifest, Settings},
    support::{Error, Result, ui},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The kernel's folder
    #[arg(value_name = "DIR", default_value = ".")]
    folder: PathBuf,
}

pub fn run(Arguments { folder }: Arguments) -> Result<()> {
    let manifest = Manifest::read(&folder).map(|manifest| manifest.warnings.iter().for_each(ui::warning));
    let settings = if folder.is_dir() { Settings::read(&folder).map(drop) } else { Ok(()) };
    Error::all([manifest, settings].into_iter().filter_map(Result::err))
}
