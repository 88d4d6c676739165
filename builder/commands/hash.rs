//! `hash`: writes the digests of built variants.

use std::path::PathBuf;

use crate::{
    audit,
    layout::discover,
    support::{Error, Result, ui},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The kernel's folder, or the folder of its variants
    #[arg(value_name = "DIR", default_value = ".")]
    folder: PathBuf,
}

pub fn run(Arguments { folder }: Arguments) -> Result<()> {
    let hash = |variant: &PathBuf| audit::write_digest(variant).map(|()| ui::status("Hashed", variant.display()));
    Error::all(discover::variants(&folder)?.variants.iter().map(hash).filter_map(Result::err))
}
