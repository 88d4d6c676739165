//! `cache`.

use clap::{Args, Subcommand};

use crate::{
    cache,
    ops::{self, cache::Pruning},
    run::store::Store,
    support::{Result, size, ui},
};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<CacheCommand>,
    /// Print the folder and sizes as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum CacheCommand {
    /// Show where the cache is and what it holds (the default)
    Show,
    /// Remove downloads, logs, and the objects that were used least recently
    Prune {
        /// Keep this much of the compiled objects [default: KERNEL_BUILDER_CACHE_SIZE, or 10G]
        #[arg(long, value_name = "SIZE", value_parser = size::parse)]
        max_size: Option<u64>,
        /// Remove everything, toolchains too
        #[arg(long, conflicts_with = "max_size")]
        all: bool,
    },
}

pub fn run(arguments: Arguments) -> Result<()> {
    let root = cache::location()?;
    let total = |usage: &[ops::cache::PartSize]| usage.iter().map(|part| part.bytes).sum::<u64>();
    let mut usage = ops::cache::usage(&root);
    if let Some(CacheCommand::Prune { max_size, all }) = arguments.action {
        let before = total(&usage);
        let pruning = match max_size {
            _ if all => Pruning::Everything,
            Some(limit) => Pruning::KeepObjects(limit),
            None => Pruning::KeepObjects(Store::limit()?),
        };
        ops::cache::prune(&root, pruning)?;
        usage = ops::cache::usage(&root);
        ui::status("Removed", size::show(before.saturating_sub(total(&usage))));
    }
    if arguments.json {
        ui::json(&serde_json::json!({ "folder": root.to_string_lossy(), "bytes": total(&usage), "parts": usage }));
        return Ok(());
    }
    ui::data(root.display());
    let rows = usage.iter().filter(|part| part.bytes > 0).map(|part| (part.part.name(), part.bytes));
    ui::data_lines(
        rows.chain([("total", total(&usage))]).map(|(name, bytes)| format!("{:>12}  {name}", size::show(bytes))),
    );
    Ok(())
}
