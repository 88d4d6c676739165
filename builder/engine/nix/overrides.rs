//! A kernel's `flake.nix` may narrow the matrix, which only `nix build` obeys. This says how to tell us too.

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;

use super::{Nix, export};
use crate::{
    cache::Cache,
    support::{Error, Result, error::Place, files, ui},
    target::Version,
};

const ARGUMENT: &str = "torchVersions";

/// What `lib/nix/overrides.nix` finds.
#[derive(Deserialize)]
struct Difference {
    /// All that `exclude` would have to list.
    exclude: Vec<String>,
    dropped: Vec<String>,
    added: Vec<String>,
    /// What `[ptxas]` would have to gain.
    ptxas: BTreeMap<Version, Version>,
}

/// Warns if the kernel's flake builds other variants than we do.
pub fn check(nix: &Nix, root: &Path, scratch: &Path) -> Result<()> {
    let path = root.join("flake.nix");
    let Ok(text) = files::read_text(&path) else { return Ok(()) };
    let is_code = |start: usize| !text[..start].rsplit('\n').next().is_some_and(|before| before.contains('#'));
    let Some((start, _)) = text.match_indices(ARGUMENT).find(|(start, _)| is_code(*start)) else { return Ok(()) };
    let mut warning = Error::new(format!("flake.nix overrides `{ARGUMENT}`, which only `nix build` obeys"))
        .at(Place::new(&path, &text, start..start + ARGUMENT.len()));

    // The file gets a stand-in for its input, and can read nothing but these copies.
    let kernel = scratch.join("flake");
    for name in ["flake.nix", "flake.lock", "build.toml", "kernel-builder.toml"] {
        if let Ok(text) = files::read_text(&root.join(name)) {
            files::write(&kernel.join(name), text)?;
        }
    }
    let flake = export::cached(&Cache::open()?)?;
    let mut flags = Vec::from(["--restrict-eval", "--no-allow-import-from-derivation"].map(Into::into));
    flags.extend(["-I".into(), flake.clone().into(), "-I".into(), kernel.clone().into()]);
    let evaluated = nix.evaluate(&flake.join("lib/nix/overrides.nix"), &[("kernel", &kernel)], &flags);
    let Ok(Difference { exclude, dropped, added, ptxas }) = evaluated else {
        ui::warning(&warning.hint("say the same with `torch` and `exclude` under [matrix] in kernel-builder.toml"));
        return Ok(());
    };
    if dropped.is_empty() && added.is_empty() && ptxas.is_empty() {
        return Ok(());
    }
    if !dropped.is_empty() {
        let entries: String = exclude.iter().map(|name| format!("  {},\n", toml_edit::Value::from(name))).collect();
        warning = warning.hint(format!("this kernel-builder.toml says the same:\n[matrix]\nexclude = [\n{entries}]"));
    }
    if !added.is_empty() {
        warning = warning.hint(format!("it adds {}: name them with --variant", added.join(", ")));
    }
    if !ptxas.is_empty() {
        let entries: String = ptxas.iter().map(|(cuda, other)| format!("\n\"{cuda}\" = \"{other}\"")).collect();
        warning = warning.hint(format!("for its `ptxasVersion`, put this in kernel-builder.toml:\n[ptxas]{entries}"));
    }
    ui::warning(&warning);
    Ok(())
}
