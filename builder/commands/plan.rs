//! `plan` and `list-variants`.

use std::path::{Path, PathBuf};

use clap::Args;

use super::{
    flags::{Planned, Planning, Variants},
    listing,
};
use crate::{
    cache, cmake, pipeline,
    support::{Error, Result, files, process, ui, written},
    variants::{self, Kernel, Variant},
};

#[derive(Args)]
pub struct ListArguments {
    #[command(flatten)]
    variants: Variants,
    /// Print the per-torch names, also for stable-ABI and noarch kernels
    #[arg(long, conflicts_with_all = ["variants", "json"])]
    arch: bool,
    /// Print the pin and every variant, as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    variants: Variants,
    #[command(flatten)]
    planning: Planning,
    /// Write a CMake project for each compiled variant into FOLDER/<variant>
    #[arg(long, value_name = "FOLDER")]
    cmake: Option<PathBuf>,
    /// Plan for the torch and the compilers that are installed, as `--engine host` does
    #[arg(long)]
    installed: bool,
    /// Print the plans as JSON
    #[arg(long)]
    json: bool,
}

/// The pin, and why any variant is not built.
fn explain<'a>(kernel: &Kernel, variants: impl Iterator<Item = &'a Variant>) {
    let source = kernel.pin.source.map(|file| format!(", from {file}")).unwrap_or_default();
    ui::status("Snapshot", format_args!("{}{source}", kernel.pin.snapshot.name));
    for (variant, reason) in variants.filter_map(|variant| Some((variant, variant.reason()?))) {
        ui::status(
            if variant.is_left_out() { "Left out" } else { "Skipped" },
            format_args!("{}: {reason}", variant.name),
        );
    }
}

pub fn list(arguments: ListArguments) -> Result<()> {
    let kernel = Kernel::open(&arguments.variants.dir)?;
    let variants = variants::select(&kernel, &arguments.variants.selection(&kernel, false, &mut Default::default())?)?;
    if arguments.json {
        listing::print(&kernel, variants.iter().map(|variant| (variant, None)));
        return Ok(());
    }
    explain(&kernel, variants.iter());
    if arguments.arch {
        let is_built = |entry: &variants::Entry| {
            let variant = kernel.variant_of(*entry);
            !variant.is_left_out() && variants.iter().any(|chosen| chosen.name == variant.name)
        };
        kernel
            .entries(arguments.variants.system)?
            .into_iter()
            .filter(is_built)
            .for_each(|entry| ui::data(entry.name()));
    } else {
        // A backend that the matrix lacks on this system has no name here.
        let has_name = |variant: &&Variant| variant.entry.is_some() || kernel.manifest.binding().is_none();
        variants
            .iter()
            .filter(|variant| !variant.is_left_out())
            .filter(has_name)
            .for_each(|variant| ui::data(variant.name));
    }
    Ok(())
}

pub fn run(arguments: Arguments) -> Result<()> {
    let mut options = arguments.planning.options();
    options.full_headers |= arguments.cmake.is_some();
    let planned = if arguments.installed {
        arguments
            .variants
            .plan_with(&options, true, |kernel, selection| pipeline::host::variants(kernel, selection, false))?
    } else {
        arguments.variants.plan(&options)?
    };
    if let Some(folder) = &arguments.cmake {
        write_cmake(&planned, folder)?;
    }
    if arguments.json {
        listing::print(&planned.kernel, planned.variants.iter().map(|(variant, plan)| (variant, plan.as_ref())));
        return Ok(());
    }
    explain(&planned.kernel, planned.variants.iter().map(|(variant, _)| variant));
    pipeline::show_notices(&planned.plans());
    if arguments.cmake.is_none() {
        ui::data_lines(planned.plans().into_iter().flat_map(|plan| {
            let link = plan.native.is_some().then(|| plan.link_command());
            let lines = listing::commands(plan)
                .map(|(_, command)| command)
                .chain(link)
                .map(|command| process::quoted(&command));
            [format!("# {} ({})", plan.variant, plan.id)].into_iter().chain(lines)
        }));
    }
    Ok(())
}

fn write_cmake(planned: &Planned, folder: &Path) -> Result<()> {
    let cache = cache::location()?;
    for plan in planned.plans() {
        let Some(native) = &plan.native else { continue };
        if let Some(source) = plan.hipified().next() {
            return Err(Error::new(format!("a CMake project cannot convert {source} for ROCm"))
                .hint("`build --engine host` does, with torch's hipify"));
        }
        let installed = plan.installed.iter().flat_map(|installed| installed.folders.clone());
        let toolchain =
            plan.toolchain.iter().map(|(mount, component)| (mount.clone(), cache::toolchain_folder(&cache, component)));
        let sources = ("src".to_owned(), files::absolute(&planned.kernel.manifest.root)?);
        let mounts = toolchain.chain(installed).chain([sources]).collect();
        let project = folder.join(plan.variant.to_string());
        if !files::entries(&project)?.is_empty() && !written::is_ours(&project.join("CMakeLists.txt")) {
            return Err(Error::new(format!("{} is not a project that kernel-builder wrote", project.display()))
                .hint("move it, or name another folder with --cmake"));
        }
        cmake::write(plan, native, &mounts, &project)?;
        ui::status("Wrote", project.display());
    }
    Ok(())
}
