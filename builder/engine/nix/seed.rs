//! Hands Nix the downloads in our cache, so that its fixed-output derivations need not run.

use std::{collections::BTreeSet, path::Path};

use super::{
    Nix,
    graph::{Graph, Key, Role, store_name},
};
use crate::{
    cache::Cache,
    engine::Options,
    plan::Plan,
    support::{Result, files, parallel, size, ui},
    toolchain::{PARALLEL_DOWNLOADS, Toolchains},
};

pub struct Seeder<'a> {
    nix: &'a Nix,
    toolchains: &'a Toolchains<'a>,
    scratch: &'a Path,
    added: BTreeSet<Key>,
}

/// Puts what `plans` would download into the Nix store.
pub fn add_downloads(root: &Path, plans: &[&Plan]) -> Result<()> {
    let (nix, cache) = (Nix::installed(&Options::default())?, Cache::open()?);
    let (scratch, toolchains) = (cache.scratch()?, Toolchains::new(&cache, false));
    let mut graph = Graph::new(root, &scratch.folder.join("graph"));
    let mut roots: Vec<Key> = plans.iter().map(|plan| graph.variant(plan)).collect::<Result<_>>()?;
    roots.push(graph.tool("bash")?);
    let instance = nix.instantiate(&graph)?;
    Seeder::new(&nix, &toolchains, &scratch.folder).add(&graph, &graph.needed(&roots, &instance.missing(&roots)?))
}

impl<'a> Seeder<'a> {
    pub fn new(nix: &'a Nix, toolchains: &'a Toolchains<'a>, scratch: &'a Path) -> Self {
        Self { nix, toolchains, scratch, added: BTreeSet::new() }
    }

    /// Adds those of `needed` that are downloads. A fixed output's path comes from its name and hash alone.
    pub fn add(&mut self, graph: &Graph, needed: &BTreeSet<&Key>) -> Result<()> {
        let (mut archives, mut trees) = (Vec::new(), Vec::new());
        for &key in needed.iter().filter(|&&key| !self.added.contains(key)) {
            let named = |name: &str| self.scratch.join(key).join(store_name(name));
            match graph.role(key) {
                Role::Download(archive) => archives.push((archive, named(&archive.file_name()))),
                Role::Checkout(component) => {
                    let folder = named(&component.name);
                    files::create_dir(&self.scratch.join(key))?;
                    (self.toolchains.unpack(component, &folder))
                        .map_err(|error| error.context(format_args!("cannot install {}", component.name)))?;
                    trees.push(folder);
                }
                _ => {}
            }
        }
        if !archives.is_empty() {
            let bytes = size::show(archives.iter().filter_map(|(archive, _)| archive.size).sum());
            ui::status("Adding", format_args!("{} ({bytes}) to the Nix store", ui::count(archives.len(), "archive")));
        }
        let linked = parallel::map(&archives, PARALLEL_DOWNLOADS, |(archive, path)| {
            files::link_or_copy(&self.toolchains.archive(archive)?, path).map(|()| path.clone())
        });
        for (paths, flags) in [(linked.into_iter().collect::<Result<_>>()?, &[][..]), (trees, &["--recursive"])] {
            if !paths.is_empty() {
                let command = self.nix.command("nix-store").arguments(["--add-fixed"]).arguments(flags);
                self.nix.output(command.arguments(["sha256"]).arguments(paths))?;
            }
        }
        self.added.extend(needed.iter().copied().cloned());
        Ok(())
    }
}
