//! What each of our Nix derivations does. Those that need more than an engine are here.

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;

use super::{
    finish,
    install::{Installer, Origin},
    needs, show_notices,
};
use crate::{
    audit,
    engine::nix::{
        graph::{Downloader, Graph},
        inside::{Action, Derivation, SOURCES},
    },
    layout::{
        assemble::Stamp,
        card, discover,
        extras::{self, BENCHMARKS},
        metadata::{Metadata, Revision},
        ownership,
    },
    manifest,
    plan::{self, Plan, Planner, Sources},
    support::{Error, Result, files, ui},
    target::{System, VariantName, Version},
    variants::{self, Kernel, Selection},
};

#[derive(Deserialize)]
struct Wanted {
    variants: Vec<String>,
    /// Leave out those that we cannot build, and do not fail.
    lenient: bool,
    /// What `ptxasVersion` in the flake's rows says.
    #[serde(default)]
    ptxas: BTreeMap<Version, Version>,
}

#[derive(Deserialize)]
struct Bundle {
    variants: Vec<VariantName>,
    revision: Option<Revision>,
    /// With the card and the benchmarks.
    whole: bool,
    /// Laid out as a built kernel, whose `build.toml` tells `upload` where to.
    manifest: bool,
}

#[derive(Deserialize)]
struct Script {
    name: String,
    text: String,
}

pub fn run(action: Action) -> Result<()> {
    let derivation = Derivation::enter()?;
    let out = &derivation.out;
    match action {
        Action::Probe => derivation.probe(),
        Action::Download => derivation.download(),
        Action::Checkout => derivation.checkout(),
        Action::Unpack => derivation.unpack(),
        Action::Compile => derivation.compile(),
        Action::Variant => {
            let plan: Plan = derivation.job()?;
            let linked = derivation.link(&plan)?;
            finish(
                &derivation.inputs[SOURCES],
                &plan,
                linked.as_ref(),
                &Stamp::default(),
                &out.join(plan.variant.to_string()),
            )
        }
        Action::KernelGraph => kernel_graph(&derivation.inputs[SOURCES], derivation.job()?, out),
        Action::ToolGraph => {
            let (name, mut graph): (String, _) = (derivation.job()?, Graph::new(out, out));
            let key = graph.tool(&name)?;
            graph.roots.insert(name, key);
            graph.write()
        }
        Action::Bundle => bundle(&derivation, &derivation.job()?),
        Action::Script => {
            let Script { name, text } = derivation.job()?;
            let path = out.join("bin").join(name);
            files::write(&path, text)?;
            files::make_executable(&path)
        }
    }
}

fn kernel_graph(root: &Path, Wanted { variants, lenient, ptxas }: Wanted, out: &Path) -> Result<()> {
    let mut kernel = Kernel::open(root)?;
    kernel.settings.ptxas.extend(ptxas);
    let sources = Sources::read(&kernel.manifest)?;
    needs::check(&kernel.manifest, &sources)?;
    audit::sources(&kernel.manifest, &sources.package)?;
    let options = plan::Options::default();
    let mut planner = Planner::new(&kernel, &sources, &options);
    let mut graph = Graph::new(root, out);
    graph.downloader = Downloader::Nix;
    let mut skipped = Error::new("none of these variants can be built");
    let is_empty = variants.is_empty();
    let selection = Selection { system: System::host(), variants, backends: Vec::new() };
    for variant in if is_empty { Vec::new() } else { variants::select(&kernel, &selection)? } {
        if let Some(reason) = variant.reason().filter(|_| lenient) {
            ui::warning(&Error::new(format!("skipping {}: {reason}", variant.name)));
            skipped = skipped.note(format!("{}: {reason}", variant.name));
            continue;
        }
        let plan =
            planner.plan(&variant).map_err(|error| error.context(format_args!("cannot build {}", variant.name)))?;
        if plan.package.trial {
            return Err(Error::new(format!("{} is tuned to one machine with `native`", variant.name))
                .note("a flake's outputs are the same for every machine, and caches hand them on")
                .hint("name a processor, as in `-march=x86-64-v3`, or try it with `kernel-builder build`"));
        }
        show_notices(&[&plan]);
        let key = graph.variant(&plan)?;
        graph.roots.insert(plan.variant.to_string(), key);
    }
    if graph.roots.is_empty() {
        return Err(skipped.hint("`kernel-builder list-variants` says which can"));
    }
    graph.write()
}

/// The commit and the record of the sources enter only here, so a change of those alone compiles and links nothing.
fn bundle(derivation: &Derivation, bundle: &Bundle) -> Result<()> {
    let root = &derivation.inputs[SOURCES];
    let kernel = Kernel::open(root)?;
    let origin = Origin::new(&kernel, &Sources::read(&kernel.manifest)?, bundle.revision.clone())?;
    // Beside `build.toml`, a card would be taken for its template.
    let out = &if bundle.manifest { discover::build_folder(&derivation.out) } else { derivation.out.clone() };
    for &name in &bundle.variants {
        let folder = out.join(name.to_string());
        copy_folder(&derivation.inputs[&name.to_string()].join(name.to_string()), &folder)?;
        let (mut metadata, stamp) = (Metadata::read(&folder)?, origin.stamp(name)?);
        if let Some(provenance) = &mut metadata.provenance {
            provenance.kernel = stamp.revision;
        }
        metadata.built_from = stamp.record;
        metadata.write(&folder)?;
    }
    if !bundle.whole {
        return Ok(());
    }
    if let Some(card) = &origin.card {
        files::write(&out.join(card::FILE_NAME), card)?;
    }
    copy_benchmarks(root, out)?;
    if bundle.manifest {
        files::copy(&root.join(manifest::FILE_NAME), &derivation.out.join(manifest::FILE_NAME))?;
    }
    Ok(())
}

/// Copies a bundle of the kernel in `root` into `out`, with the care of a build for what is already there.
pub fn copy_bundle(root: &Path, bundle: &Path, out: &Path) -> Result<()> {
    let kernel = Kernel::open(root)?;
    let origin = Origin::new(&kernel, &Sources::read(&kernel.manifest)?, None)?;
    let mut names = Vec::new();
    for folder in discover::variants_in(bundle)? {
        names.push(files::name(&folder).parse().map_err(Error::new)?);
    }
    let installer = Installer::open(origin, out, &names)?;
    // Benchmarks come with variants, so any that lie there without one are the user's own.
    let benchmarks = out.join(BENCHMARKS);
    if bundle.join(BENCHMARKS).is_dir() && benchmarks.exists() {
        if !ownership::variants_in(out)?.iter().any(|variant| variant.is_of(&kernel.manifest.name)) {
            return Err(ownership::in_the_way(&benchmarks, "the kernel's benchmarks"));
        }
        for script in extras::benchmarks(out)?.unwrap_or_default() {
            files::remove(&script)?;
        }
    }
    for &name in &names {
        installer.install(name, |_, folder| copy_folder(&bundle.join(name.to_string()), folder))?;
    }
    copy_benchmarks(bundle, out)?;
    installer.remove_dropped(&names)
}

/// Copies the benchmarks with their helpers and data, but without hidden folders.
fn copy_benchmarks(root: &Path, out: &Path) -> Result<()> {
    let folder = root.join(BENCHMARKS);
    if !folder.is_dir() {
        return Ok(());
    }
    for name in files::walk(&folder)? {
        let is_hidden = name.split('/').rev().skip(1).any(|part| part.starts_with('.'));
        if !is_hidden {
            files::refuse_outside(root, &folder.join(&name))?;
            files::copy(&folder.join(&name), &out.join(BENCHMARKS).join(&name))?;
        }
    }
    Ok(())
}

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    files::walk(from)?.iter().try_for_each(|name| files::copy(&from.join(name), &to.join(name)))
}
