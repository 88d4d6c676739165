//! The cache keys of units and links: hashes of everything that decides their bytes.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    plan::{BUILDER_FINGERPRINT, Native, Plan, Unit},
    support::digest::Sha256,
};

/// A unit that reads nothing of one of these is the same object whatever its version is.
const OPTIONAL: [&[&str]; 4] = [&["torch", "cuda"], &["torch"], &["cuda"], &[]];

pub struct Keys<'a> {
    plan: &'a Plan,
    native: &'a Native,
    toolchain: BTreeMap<&'a str, Sha256>,
    header_sets: Vec<Sha256>,
}

impl<'a> Keys<'a> {
    pub fn new(plan: &'a Plan, native: &'a Native) -> Self {
        let hash = |paths: &[String]| {
            Sha256::of_value(&paths.iter().map(|path| native.files.get_key_value(path)).collect::<Vec<_>>())
        };
        Self {
            plan,
            native,
            toolchain: plan.compilers().map(|(mount, component)| (mount.as_str(), component.id())).collect(),
            header_sets: native.header_sets.iter().map(|set| hash(&set.files)).collect(),
        }
    }

    /// The hash of how the unit is compiled, without its ops name.
    pub fn command(&self, unit: &Unit) -> Sha256 {
        let command = self.plan.command(self.native, unit).join("\0").replace(&self.plan.id, "");
        Sha256::of_value(&(command, self.plan.recipes[unit.recipe].trim))
    }

    pub fn toolchain(&self) -> Sha256 {
        Sha256::of_value(&(BUILDER_FINGERPRINT, &self.toolchain))
    }

    /// Every key that the unit's object may be under.
    pub fn candidates(&self, unit: &Unit) -> impl Iterator<Item = Sha256> {
        let inputs = self.inputs(unit);
        OPTIONAL.into_iter().map(move |unused| self.key(inputs, unused))
    }

    /// The key for an object whose compile read the files `read`.
    pub fn after(&self, unit: &Unit, read: &BTreeSet<String>) -> Sha256 {
        // A list without even the compiler's own headers leaves out all that `-isystem` finds, as `-MMD` makes it.
        let is_whole = read.iter().any(|path| path.starts_with("cc/"));
        let is_used = |mount: &str| {
            let is_in = |path: &String| {
                path.split('/').next().is_some_and(|top| top == mount || (top, mount) == ("overlay", "torch"))
            };
            !is_whole || self.native.header_sets[unit.headers].probes || read.iter().any(is_in)
        };
        let unused = OPTIONAL.into_iter().find(|mounts| !mounts.iter().any(|mount| is_used(mount)));
        self.key(self.inputs(unit), unused.unwrap_or_default())
    }

    /// `objects` are the hashes of the units' objects, in order.
    pub fn link(&self, objects: &[Sha256]) -> Sha256 {
        let toolchain: Vec<_> = self.plan.toolchain.iter().map(|(mount, it)| (mount, it.id())).collect();
        let sets: Vec<_> = self.native.units.iter().map(|unit| &self.plan.recipes[unit.recipe].instructions).collect();
        Sha256::of_value(&(BUILDER_FINGERPRINT, toolchain, self.plan.link_command(), objects, sets))
    }

    fn inputs(&self, unit: &Unit) -> Sha256 {
        let native = self.native;
        let set = &native.header_sets[unit.headers];
        let generated = (!set.generated_folders.is_empty())
            .then(|| native.generated.values().map(String::as_str).collect::<String>());
        let files =
            (native.files.get(&unit.source), self.header_sets[unit.headers], native.shadows[unit.recipe], generated);
        Sha256::of_value(&(self.command(unit), unit.uses_name.then_some(&self.plan.id), files))
    }

    fn key(&self, inputs: Sha256, unused: &[&str]) -> Sha256 {
        let toolchain: Vec<_> = self.toolchain.iter().filter(|(mount, _)| !unused.contains(mount)).collect();
        Sha256::of_value(&(BUILDER_FINGERPRINT, inputs, toolchain))
    }
}
