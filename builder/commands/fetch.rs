//! `fetch`.

use std::collections::BTreeMap;

use clap::Args;

use super::flags::Variants;
use crate::{
    cache::Cache,
    catalogue::Catalogue,
    engine::nix,
    plan,
    support::{Result, ui},
    toolchain::{Check, Toolchains},
};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    variants: Variants,
    /// Fetch one pinned program instead (cmake, micromamba, uv), and print its folder
    #[arg(long, value_name = "NAME", conflicts_with = "json")]
    tool: Option<String>,
    /// Print the folders of each variant's toolchain, as JSON
    #[arg(long)]
    json: bool,
    /// Put the downloads in the Nix store instead, for `nix build` and `nix develop`
    #[arg(long, conflicts_with_all = ["tool", "json"])]
    nix: bool,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let catalogue = Catalogue::get();
    let cache = Cache::open()?;
    let toolchains = Toolchains::new(&cache, false);
    if let Some(name) = &arguments.tool {
        ui::data(toolchains.get(catalogue.tool(name)?, Check::Intact)?.display());
        return Ok(());
    }
    let planned = arguments.variants.plan(&plan::Options::default())?;
    let mut plans = planned.plans();
    plans.retain(|plan| plan.native.is_some());
    if arguments.nix {
        return nix::add_downloads(&planned.kernel.manifest.root, &plans);
    }
    toolchains.prefetch(plans.iter().flat_map(|plan| plan.toolchain.values()), Check::Intact);
    let mut folders = BTreeMap::new();
    for plan in &plans {
        if plan.installed.is_none() {
            toolchains.get(catalogue.tool("bubblewrap")?, Check::Intact)?;
        }
        // nvcc needs a shell if we cannot run its steps for it.
        if plan.installed.is_none() && plan.recipes.iter().any(|recipe| recipe.language == plan::Language::Cuda) {
            toolchains.get(catalogue.tool("bash")?, Check::Intact)?;
        }
        folders.insert(plan.variant.to_string(), toolchains.mounts(&plan.toolchain, Check::Intact)?);
    }
    ui::status("Fetched", format_args!("the toolchains of {}", ui::count(plans.len(), "variant")));
    if arguments.json {
        ui::json(&folders);
    }
    Ok(())
}
