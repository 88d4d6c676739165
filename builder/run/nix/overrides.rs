//! A kernel's `flake.nix` may narrow the matrix, which only `nix build` obeys. This finds out how.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    path::Path,
};

use super::{Nix, graph};
use crate::{
    cache::Cache,
    kernel::Kernel,
    plan::matrix::rows,
    platform::Version,
    support::{Error, IoContext, Result, assets, error::Place, files, ui},
};

const ARGUMENT: &str = "torchVersions";

/// How the variants of a kernel's flake differ from ours.
#[derive(Default)]
pub struct Difference {
    pub dropped: BTreeSet<String>,
    pub added: BTreeSet<String>,
    /// What `[ptxas]` would have to gain.
    pub ptxas: BTreeMap<Version, Version>,
}

/// Where the kernel's flake gives the argument, if it does.
pub fn place(root: &Path) -> Option<Place> {
    let path = root.join("flake.nix");
    let text = files::read_text(&path).ok()?;
    let is_code = |start: usize| !text[..start].rsplit('\n').next().is_some_and(|before| before.contains('#'));
    let (start, _) = text.match_indices(ARGUMENT).find(|(start, _)| is_code(*start))?;
    Some(Place::new(&path, &text, start..start + ARGUMENT.len()))
}

/// Has Nix apply the flake's function to the rows of the kernel's pin.
pub fn evaluate(nix: &Nix, cache: &Cache, kernel: &Kernel) -> Result<Difference> {
    // The file gets a stand-in for its input, and can read nothing but these copies.
    let (scratch, ours) = (cache.scratch()?, rows::of(kernel)?);
    let folder = scratch.folder.canonicalize().doing("find", &scratch.folder)?;
    files::write(&folder.join("flake.nix"), files::read_text(&kernel.manifest.root.join("flake.nix"))?)?;
    files::write(&folder.join("rows.json"), graph::json(&ours))?;
    files::write(&folder.join("overrides.nix"), assets::text("nix/overrides.nix"))?;
    let mut flags = Vec::from(["--restrict-eval", "--no-allow-import-from-derivation", "-I"].map(OsString::from));
    flags.push(folder.clone().into());
    let theirs: Vec<rows::FlakeRow> = nix.evaluate(&folder.join("overrides.nix"), &[], &flags)?;

    let mut difference = Difference::default();
    for system in rows::SYSTEMS {
        let (ours, theirs) =
            (rows::offered(kernel, &ours, system)?.variants, rows::offered(kernel, &theirs, system)?.variants);
        let names = |listed: &[rows::Listed]| listed.iter().map(|it| it.name.to_string()).collect::<BTreeSet<_>>();
        difference.dropped.extend(names(&ours).difference(&names(&theirs)).cloned());
        difference.added.extend(names(&theirs).difference(&names(&ours)).cloned());
        difference.ptxas.extend(theirs.into_iter().flat_map(|listed| listed.ptxas));
    }
    difference.ptxas.retain(|cuda, other| kernel.settings.ptxas.get(cuda) != Some(other));
    Ok(difference)
}

/// Warns if the kernel's flake builds other variants than we do.
pub fn check(nix: &Nix, cache: &Cache, kernel: &Kernel) {
    let Some(place) = place(&kernel.manifest.root) else { return };
    let mut warning = Error::new(format!("flake.nix overrides `{ARGUMENT}`, which only `nix build` obeys")).at(place);
    let Ok(Difference { dropped, added, ptxas }) = evaluate(nix, cache, kernel) else {
        return ui::warning(
            &warning.hint("say the same with `torch` and `exclude` under [matrix] in kernel-builder.toml"),
        );
    };
    if dropped.is_empty() && added.is_empty() && ptxas.is_empty() {
        return;
    }
    if !dropped.is_empty() {
        let exclude =
            kernel.settings.matrix.exclude.iter().map(glob::Pattern::as_str).chain(dropped.iter().map(String::as_str));
        let entries: String = exclude.map(|name| format!("  {},\n", toml_edit::Value::from(name))).collect();
        warning = warning.hint(format!("this kernel-builder.toml says the same:\n[matrix]\nexclude = [\n{entries}]"));
    }
    if !added.is_empty() {
        warning = warning.hint(format!("it adds {}: name them with --variant", Vec::from_iter(added).join(", ")));
    }
    if !ptxas.is_empty() {
        let entries: String = ptxas.iter().map(|(cuda, other)| format!("\n\"{cuda}\" = \"{other}\"")).collect();
        warning = warning.hint(format!("for its `ptxasVersion`, put this in kernel-builder.toml:\n[ptxas]{entries}"));
    }
    ui::warning(&warning);
}
