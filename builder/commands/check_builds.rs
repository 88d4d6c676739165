//! `check-builds`: checks the metadata and digests of built variants.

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
    let check = |variant: &PathBuf| audit::check_digest(variant).map(|()| ui::status("Checked", variant.display()));
    Error::all(discover::variants(&folder)?.variants.iter().map(check).filter_map(Result::err))
}
