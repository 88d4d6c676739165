//! `hash` and `check-builds`: write and check the digests of built variants.

use std::path::{Path, PathBuf};

use crate::{
    built::{audit, discover},
    support::{Error, Result, ui},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The kernel's folder, or the folder of its variants
    #[arg(value_name = "DIR", default_value = ".")]
    folder: PathBuf,
}

pub fn write(arguments: Arguments) -> Result<()> {
    each_variant(arguments, audit::write_digest, "Hashed")
}

pub fn check(arguments: Arguments) -> Result<()> {
    each_variant(arguments, audit::check_digest, "Checked")
}

fn each_variant(Arguments { folder }: Arguments, work: fn(&Path) -> Result<()>, done: &str) -> Result<()> {
    let one = |variant: &PathBuf| work(variant).map(|()| ui::status(done, variant.display()));
    Error::all(discover::variants(&folder)?.variants.iter().map(one).filter_map(Result::err))
}
