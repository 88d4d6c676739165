//! `check-abi`: audits the libraries of built variants.

use std::path::PathBuf;

use crate::{
    built::{
        audit::{self, Manylinux, Policy},
        discover,
    },
    platform::Version,
    support::{Error, Result, ui},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The kernel's folder, or the folder of its variants
    #[arg(value_name = "DIR", default_value = ".")]
    folder: PathBuf,
    /// The policy for Linux libraries
    #[arg(short, long, value_name = "POLICY", default_value = audit::MANYLINUX)]
    manylinux: Manylinux,
    /// The oldest macOS that a library must load on
    #[arg(long, value_name = "VERSION", default_value_t = audit::MACOS)]
    macos: Version,
    /// The version of Python's stable ABI
    #[arg(short, long, value_name = "VERSION", default_value_t = audit::PYTHON_ABI, value_parser = audit::python_abi)]
    python_abi: Version,
    /// The version of torch's stable ABI [default: what each variant's name says]
    #[arg(long, value_name = "VERSION")]
    torch_stable_abi: Option<Version>,
    /// Also fail on what does not keep a variant from loading, as a build does
    #[arg(long)]
    strict: bool,
}

pub fn run(Arguments { folder, manylinux, macos, python_abi, torch_stable_abi, strict }: Arguments) -> Result<()> {
    let policy = Policy { manylinux, macos, python_abi, torch_stable_abi, strict };
    Error::all(discover::variants(&folder)?.variants.iter().filter_map(|variant| {
        let report = |libraries| match libraries {
            0 => ui::status("Skipped", format_args!("{}: it has no native code", variant.display())),
            _ => ui::status("Passed", variant.display()),
        };
        audit::existing(variant, &policy).map(report).err()
    }))
}
