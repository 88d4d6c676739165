//! `update-build`.

use std::path::PathBuf;

use clap::Args;

use crate::{
    kernel::manifest::{NEWEST_EDITION, migrate},
    support::{Error, Result, ui},
};

#[derive(Args)]
pub struct Arguments {
    /// The kernel's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The kernel's license, if build.toml has none
    #[arg(long)]
    license: Option<String>,
}

pub fn run(Arguments { dir, license }: Arguments) -> Result<()> {
    let Some(migration) = migrate::update(&dir, license.as_deref())? else {
        ui::status("Current", format_args!("build.toml is edition {NEWEST_EDITION}"));
        return Ok(());
    };
    if !migration.retired.is_empty() {
        let names = migration.retired.join(", ");
        ui::warning(&Error::new(format!("these had no effect, and are now comments at the end of the file: {names}")));
    }
    ui::status("Updated", format_args!("build.toml from edition {} to {NEWEST_EDITION}", migration.from));
    Ok(())
}
