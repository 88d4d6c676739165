//! Derivations as data: `graph.json`, and beside it the folders of sources that they read.
//!
//! A node holds only what decides its output, since Nix rebuilds it when anything in it changes. Sources enter the
//! store by content, so neither the kernel's place nor its commit is an input.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Serialize;

use super::inside::{Action, BASH, HEADERS, LIBC, OBJECTS, SOURCES};
use crate::{
    catalogue::{Archive, Catalogue, Component, Origin},
    plan::{Language, Native, Package, Plan, Sources, Unit},
    support::{IoContext, Result, digest::Sha256, files, secrets},
    target::{System, VariantName},
};

/// A variant with more units than this compiles several in each derivation.
const MOST_SINGLE_UNITS: usize = 256;
const SHARDS: u8 = 128;
/// What `toolchain::index` runs to find a wheel.
const WHEEL_FINDERS: [&str; 2] = ["uv", "python-3.12"];

pub type Key = String;

#[derive(Serialize)]
#[serde(untagged)]
enum Node {
    /// A folder beside `graph.json`.
    Files {
        files: String,
    },
    /// The author's own archive or folder: absolute, or relative to the kernel.
    Pin {
        pin: PathBuf,
        fixed: Fixed,
    },
    Step(Step),
}

#[derive(Serialize)]
struct Step {
    name: String,
    action: Action,
    /// JSON, which Nix passes on unread.
    job: String,
    inputs: BTreeMap<String, Key>,
    fixed: Option<Fixed>,
    salt: Option<String>,
}

#[derive(Serialize)]
struct Fixed {
    sha256: Sha256,
    /// The hash is of a NAR, not of a file's bytes.
    recursive: bool,
}

/// What a node is for.
#[derive(Debug)]
pub enum Role {
    Source,
    Download(Archive),
    Checkout(Box<Component>),
    Unpack(String),
    Units { variant: VariantName, language: Language, sources: Vec<String> },
    Variant(VariantName),
}

/// Who downloads the archives that the author pins by `url`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Downloader {
    /// We add them to the store, so their derivations never run.
    Builder,
    /// The derivations do. The kernel is a flake, so its pins are in the store already.
    Nix,
}

#[derive(Serialize)]
pub struct Graph {
    nodes: BTreeMap<Key, Node>,
    /// What the flake asks for by name.
    pub roots: BTreeMap<String, Key>,
    /// The kernel's folder.
    #[serde(skip)]
    pub root: PathBuf,
    #[serde(skip)]
    pub folder: PathBuf,
    /// Goes into every unit and variant.
    #[serde(skip)]
    pub salt: Option<String>,
    #[serde(skip)]
    pub downloader: Downloader,
    #[serde(skip)]
    roles: BTreeMap<Key, Role>,
}

impl Role {
    pub fn sources(&self) -> &[String] {
        if let Self::Units { sources, .. } = self { sources } else { &[] }
    }
}

impl Graph {
    pub fn new(root: &Path, folder: &Path) -> Self {
        let (root, folder) = (root.to_owned(), folder.to_owned());
        let (nodes, roots, roles) = Default::default();
        Self { nodes, roots, root, folder, salt: None, downloader: Downloader::Builder, roles }
    }

    pub fn write(&self) -> Result<()> {
        files::write(&self.folder.join("graph.json"), json(self))
    }

    pub fn role(&self, key: &Key) -> &Role {
        &self.roles[key]
    }

    /// Those of `missing` that building `roots` needs, if downloads come from our cache.
    pub fn needed<'a>(&'a self, roots: &'a [Key], missing: &BTreeSet<&Key>) -> BTreeSet<&'a Key> {
        let mut needed = BTreeSet::new();
        let mut pending: Vec<&Key> = roots.iter().collect();
        while let Some(key) = pending.pop() {
            if missing.contains(key)
                && needed.insert(key)
                && let Node::Step(step @ Step { fixed: None, .. }) = &self.nodes[key]
            {
                pending.extend(step.inputs.values());
            }
        }
        needed
    }

    /// The derivation that links, lays out and audits the variant.
    pub fn variant(&mut self, plan: &Plan) -> Result<Key> {
        let mut inputs = self.toolchain(plan.toolchain.iter())?;
        let units = self.units(plan, |_| true)?;
        inputs.extend(units.into_iter().enumerate().map(|(index, key)| (format!("{OBJECTS}{index}"), key)));
        let package = plan.package.copied.values().map(|(path, sha256)| (path, sha256)).collect();
        inputs.insert(SOURCES.to_owned(), self.files(package, BTreeSet::new())?);
        let job = Plan { toolchain: placeless(plan.toolchain.iter()), ..plan.clone() };
        let step = Step::new(&format!("{}-{}", plan.package.name, plan.variant), Action::Variant, &job, inputs);
        Ok(self.add(Node::Step(Step { salt: self.salt.clone(), ..step }), Role::Variant(plan.variant)))
    }

    /// The derivations that compile the plan's `wanted` units.
    pub fn units(&mut self, plan: &Plan, wanted: impl Fn(&Unit) -> bool) -> Result<Vec<Key>> {
        let Some(native) = plan.native.as_deref() else { return Ok(Vec::new()) };
        let compiled: BTreeSet<&String> = native.units.iter().map(|unit| &unit.source).collect();
        let headers = native.files.iter().filter(|(path, _)| !compiled.contains(path)).collect();
        // `#include "../a.h"` needs the folder that it starts from, even one that holds no header.
        let folders = compiled.iter().filter_map(|path| Some(path.rsplit_once('/')?.0)).collect();
        let mut shared = self.toolchain(plan.compilers())?;
        shared.insert(HEADERS.to_owned(), self.files(headers, folders)?);
        if plan.recipes.iter().any(|recipe| recipe.language == Language::Cuda) {
            shared.insert(BASH.to_owned(), self.tool("bash")?);
        }

        // A shard is chosen by name, so that a new source disturbs one shard alone.
        let mut batches: BTreeMap<_, Vec<&Unit>> = BTreeMap::new();
        for unit in native.units.iter().filter(|unit| wanted(unit)) {
            let is_single = native.units.len() <= MOST_SINGLE_UNITS;
            let shard = if is_single { Ok(&unit.source) } else { Err(Sha256::of(&unit.source).0[0] % SHARDS) };
            batches.entry((unit.recipe, unit.uses_name, shard)).or_default().push(unit);
        }
        let add = |batch: Vec<&Unit>| {
            let read =
                batch.iter().flat_map(|unit| native.header_sets[unit.headers].files.iter().chain([&unit.source]));
            let own = read.filter(|path| compiled.contains(path)).filter_map(|path| native.files.get_key_value(path));
            let mut inputs = shared.clone();
            inputs.insert(SOURCES.to_owned(), self.files(own.collect(), BTreeSet::new())?);
            let sources: Vec<String> = batch.iter().map(|unit| unit.source.clone()).collect();
            let name = format!("{}-{}.o", plan.variant, sources[0].rsplit('/').next().unwrap_or_default());
            let step = Step::new(&name, Action::Compile, &narrowed(plan, native, &batch), inputs);
            let role = Role::Units { variant: plan.variant, language: plan.recipes[batch[0].recipe].language, sources };
            Ok(self.add(Node::Step(Step { salt: self.salt.clone(), ..step }), role))
        };
        batches.into_values().map(add).collect()
    }

    /// A pinned program that runs from the store, in any folder and with any environment.
    pub fn tool(&mut self, name: &str) -> Result<Key> {
        let catalogue = Catalogue::get();
        let libc = self.component(catalogue.tool("glibc")?, None)?;
        self.component(catalogue.tool(name)?, Some(libc))
    }

    fn toolchain<'a>(
        &mut self,
        mounts: impl Iterator<Item = (&'a String, &'a Component)>,
    ) -> Result<BTreeMap<String, Key>> {
        mounts.map(|(mount, component)| Ok((mount.clone(), self.component(component, None)?))).collect()
    }

    fn component(&mut self, component: &Component, libc: Option<Key>) -> Result<Key> {
        if let Some(tree) = &component.tree {
            let step = Step::new(&component.name, Action::Checkout, component, self.finders(&component.archives)?);
            let fixed = Some(Fixed { sha256: tree.nar_hash, recursive: true });
            return Ok(self.add(Node::Step(Step { fixed, ..step }), Role::Checkout(component.clone().into())));
        }
        let mut inputs: BTreeMap<String, Key> = libc.map(|key| (LIBC.to_owned(), key)).into_iter().collect();
        for (index, archive) in component.archives.iter().enumerate() {
            inputs.insert(index.to_string(), self.archive(archive)?);
        }
        let step = Step::new(&component.name, Action::Unpack, &without_places(component), inputs);
        Ok(self.add(Node::Step(step), Role::Unpack(component.name.clone())))
    }

    fn archive(&mut self, archive: &Archive) -> Result<Key> {
        let sha256 = archive.sha256;
        if let Origin::Path(path) = &archive.origin {
            let real = crate::toolchain::path_pin::check(path, sha256)?;
            let root = self.root.canonicalize().doing("find", &self.root)?;
            let pin = real.strip_prefix(root).unwrap_or(&real).to_owned();
            return Ok(self.add(Node::Pin { pin, fixed: Fixed { sha256, recursive: real.is_dir() } }, Role::Source));
        }
        let archive = Archive { inside: None, into: None, ..archive.clone() };
        let finders = self.finders(std::slice::from_ref(&archive))?;
        let mut job = archive.clone();
        if let (Origin::Url(url), Downloader::Builder) = (&mut job.origin, self.downloader) {
            // Every user of the machine can read a derivation.
            *url = secrets::hide_in_mirrors(url);
        }
        let step = Step::new(&archive.file_name(), Action::Download, &job, finders);
        let fixed = Some(Fixed { sha256, recursive: false });
        Ok(self.add(Node::Step(Step { fixed, ..step }), Role::Download(archive)))
    }

    /// The programs that downloading `archives` runs, by their components' names.
    fn finders(&mut self, archives: &[Archive]) -> Result<BTreeMap<String, Key>> {
        let has_wheel = archives.iter().any(|archive| matches!(archive.origin, Origin::Wheel(_)));
        let names = WHEEL_FINDERS.into_iter().filter(|_| has_wheel);
        names.map(|name| Ok((format!("{name}-{}", System::host()), self.tool(name)?))).collect()
    }

    /// A folder with copies of the kernel's `paths`, and with `folders` even if they stay empty.
    fn files(&mut self, paths: BTreeMap<&String, &Sha256>, folders: BTreeSet<&str>) -> Result<Key> {
        let name = Sha256::of_value(&(&paths, &folders)).short(32);
        let folder = self.folder.join(&name);
        if !folder.exists() {
            folders.iter().chain(&[""]).try_for_each(|name| files::create_dir(&folder.join(name)))?;
            for (path, sha256) in paths {
                files::write(&folder.join(path), Sources::read_unchanged(&self.root, path, *sha256)?)?;
            }
        }
        Ok(self.add(Node::Files { files: name }, Role::Source))
    }

    fn add(&mut self, node: Node, role: Role) -> Key {
        let key = Sha256::of_value(&node).short(24);
        self.nodes.insert(key.clone(), node);
        self.roles.insert(key.clone(), role);
        key
    }
}

impl Step {
    fn new(name: &str, action: Action, job: &impl Serialize, inputs: BTreeMap<String, Key>) -> Self {
        Self { name: store_name(name), action, job: json(job), inputs, fixed: None, salt: None }
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("our own types have string keys")
}

/// A name that Nix takes for a store path.
pub fn store_name(text: &str) -> String {
    let allowed = |it: char| if it.is_ascii_alphanumeric() || "+-._".contains(it) { it } else { '_' };
    let name: String = text.trim_start_matches(['.', '-']).chars().take(120).map(allowed).collect();
    if name.is_empty() || name.ends_with(".drv") { name + "_" } else { name }
}

/// The part of `plan` that decides the objects of `batch`, whose units have one recipe and agree on the ops name.
fn narrowed(plan: &Plan, native: &Native, batch: &[&Unit]) -> Plan {
    let mut part = Native { generated: native.generated.clone(), ..Native::default() };
    for &unit in batch {
        let set = &native.header_sets[unit.headers];
        let headers = part.header_sets.iter().position(|known| known == set).unwrap_or_else(|| {
            part.header_sets.push(set.clone());
            part.header_sets.len() - 1
        });
        part.units.push(Unit { recipe: 0, headers, ..unit.clone() });
    }
    Plan {
        variant: plan.variant,
        id: if batch[0].uses_name { plan.id.clone() } else { String::new() },
        package: Package::default(),
        native: Some(Arc::new(part)),
        toolchain: placeless(plan.compilers()),
        recipes: vec![plan.recipes[batch[0].recipe].clone()],
        installed: None,
        notices: Vec::new(),
        warnings: Vec::new(),
    }
}

fn placeless<'a>(toolchain: impl Iterator<Item = (&'a String, &'a Component)>) -> BTreeMap<String, Component> {
    toolchain.map(|(mount, component)| (mount.clone(), without_places(component))).collect()
}

/// Where an author's archive lies differs between checkouts, and decides nothing.
fn without_places(component: &Component) -> Component {
    let mut component = component.clone();
    for archive in component.archives.iter_mut().filter(|it| matches!(it.origin, Origin::Url(_) | Origin::Path(_))) {
        archive.origin = Origin::Path(archive.file_name().into());
    }
    component
}

#[cfg(test)]
mod tests {
    use super::store_name;

    #[test]
    fn any_text_gives_a_store_name() {
        assert_eq!(store_name("libstdc++-7.5_0.tar.bz2"), "libstdc++-7.5_0.tar.bz2");
        assert_eq!(store_name("..é ${a}\".cu"), "____a__.cu");
        assert_eq!(store_name(".."), "_");
        assert_eq!(store_name("a.drv"), "a.drv_");
        assert_eq!(store_name(&"a".repeat(300)).len(), 120);
    }
}
