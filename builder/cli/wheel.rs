//! `wheel`: packs built variants for pip.

use std::path::PathBuf;

use crate::{
    built::output::FULL_HINT,
    ops::Context,
    publish::wheel::{self, Version, WheelOptions},
    support::{IoContext, Result, size, ui},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The kernel's folder, or a folder of built variants
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Write the wheels here
    #[arg(long, value_name = "FOLDER")]
    out: PathBuf,
    /// The wheels' version, such as 1.2.0 or v1.2rc1 [default: the kernel's]
    #[arg(long)]
    version: Option<Version>,
    /// The name that pip installs; the module keeps the kernel's [default: the kernel's]
    #[arg(long, value_parser = wheel::distribution_name)]
    name: Option<String>,
    /// Only the built variants that match. Repeatable
    #[arg(long = "variant", value_name = "GLOB")]
    variants: Vec<glob::Pattern>,
    /// One wheel for each variant, with a local version such as +cu130torch2.13, and not one for each system
    #[arg(long)]
    split: bool,
    /// Also write a page for `pip --find-links` for each toolkit, with the wheels in FOLDER
    #[arg(long)]
    index: bool,
}

pub fn run(context: &Context, Arguments { dir, out, version, name, variants, split, index }: Arguments) -> Result<()> {
    let wheels = wheel::plan(context.catalogue(), &dir, &WheelOptions { variants, name, version, split })?;
    for wheel in &wheels {
        wheel.check_place(&out)?;
    }
    for wheel in wheels {
        let path = wheel.write(&out).map_err(|error| error.if_disk_is_full(FULL_HINT))?;
        let size = size::show(path.metadata().doing("examine", &path)?.len());
        ui::status("Packed", format_args!("{} ({size})", ui::count(wheel.variant_count(), "variant")));
        ui::data(path.display());
    }
    if index {
        wheel::index::write(&out)?.iter().for_each(|page| ui::status("Indexed", page.display()));
    }
    Ok(())
}
