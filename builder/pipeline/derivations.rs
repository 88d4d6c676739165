//! What each of our Nix derivations does. Those that need more than an engine are here.

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;

use super::{finish, show_notices};
use crate::{
    audit,
    engine::nix::{
        graph::{Downloader, Graph},
        inside::{Action, Derivation, SOURCES},
    },
    layout::{
        card, discover,
        metadata::{Metadata, Revision},
    },
    manifest::{self, Manifest},
    plan::{self, Plan, Planner, Sources},
    support::{Error, Result, files, ui},
    target::{System, Version},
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
    variants: Vec<String>,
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
            finish(&derivation.inputs[SOURCES], &plan, linked.as_ref(), None, &out.join(plan.variant.to_string()))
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
        show_notices(&[&plan]);
        let key = graph.variant(&plan)?;
        graph.roots.insert(plan.variant.to_string(), key);
    }
    if graph.roots.is_empty() {
        return Err(skipped.hint("`kernel-builder list-variants` says which can"));
    }
    graph.write()
}

/// The commit enters only here, so a new one compiles and links nothing.
fn bundle(derivation: &Derivation, bundle: &Bundle) -> Result<()> {
    // Beside `build.toml`, a card would be taken for its template.
    let out = &if bundle.manifest { discover::build_folder(&derivation.out) } else { derivation.out.clone() };
    for name in &bundle.variants {
        let folder = out.join(name);
        copy_folder(&derivation.inputs[name].join(name), &folder)?;
        let mut metadata = Metadata::read(&folder)?;
        metadata.provenance.iter_mut().for_each(|provenance| provenance.kernel.clone_from(&bundle.revision));
        metadata.write(&folder)?;
    }
    if !bundle.whole {
        return Ok(());
    }
    let root = &derivation.inputs[SOURCES];
    if let Some(card) = card::render(&Manifest::read(root)?)? {
        files::write(&out.join(card::FILE_NAME), card)?;
    }
    if root.join("benchmarks").is_dir() {
        copy_folder(&root.join("benchmarks"), &out.join("benchmarks"))?;
    }
    if bundle.manifest {
        files::copy(&root.join(manifest::FILE_NAME), &derivation.out.join(manifest::FILE_NAME))?;
    }
    Ok(())
}

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    files::walk(from)?.iter().try_for_each(|name| files::copy(&from.join(name), &to.join(name)))
}
