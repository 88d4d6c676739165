//! The pinned toolchains of `lib/toolchains/`: components, rows and dated snapshots.

mod component;
mod exports;
mod libraries;
mod locked;
pub mod projects;
pub mod torch_wheels;

use std::{collections::BTreeMap, sync::LazyLock};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::excerpt::Excerpt;
use crate::{
    platform::{Backend, Capability, Compute, System, Version},
    support::{Error, Result, assets},
};

pub use component::{Archive, Claim, Component, Crates, LockedCrate, Origin, Tree};
pub use exports::Exports;
pub use locked::{Locked, LockedComponent};

/// The component that has cargo and rustc, without its system.
pub const RUST: &str = "rust-1.95";

#[derive(Clone, Debug)]
pub struct Catalogue {
    pub components: BTreeMap<String, Component>,
    pub rows: Vec<Row>,
    /// Oldest first.
    pub snapshots: Vec<Snapshot>,
}

/// The toolchain of one torch release, backend version and system.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Row {
    pub torch: Version,
    pub compute: Compute,
    pub system: System,
    /// Where a cross compiler runs.
    pub host: Option<System>,
    /// The prefix of the compiler's programs.
    pub triple: String,
    /// Component names, by the folder that command lines know them as.
    pub mounts: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub archs: Vec<Capability>,
    /// Whether it is a kernel's own, from `[lock]`.
    #[serde(skip)]
    pub is_locked: bool,
}

impl Row {
    /// Every row has these.
    pub const MOUNTS: [&str; 3] = ["cc", "python", "torch"];
    /// A row has at most one of these.
    pub const TOOLKIT_MOUNTS: [&str; 3] = ["cuda", "rocm", "oneapi"];
}

/// The default matrix from one day on.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Snapshot {
    pub name: String,
    pub from: u64,
    pub compat_package: bool,
    /// Whether a stable-ABI kernel also gets the toolkits' major versions that only older releases of torch have.
    #[serde(default)]
    pub older_majors: bool,
    cuda_archs: BTreeMap<Version, Vec<Capability>>,
    pub torch: BTreeMap<Version, BTreeMap<System, Vec<Compute>>>,
}

/// The build script makes these files of their TOML namesakes.
fn embedded<T: DeserializeOwned>(name: &'static str) -> T {
    serde_json::from_str(assets::text(name)).unwrap_or_else(|cause| panic!("the catalogue's {name}: {cause}"))
}

fn array<T: DeserializeOwned>(name: &'static str) -> Vec<T> {
    embedded::<BTreeMap<String, Vec<T>>>(name).into_values().flatten().collect()
}

impl Catalogue {
    /// The catalogue that this program carries.
    pub fn embedded() -> &'static Self {
        static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(Catalogue::read_embedded);
        &CATALOGUE
    }

    fn read_embedded() -> Self {
        let mut components: BTreeMap<String, Component> = embedded("toolchains/components.json");
        let mut excerpts: BTreeMap<String, BTreeMap<String, Excerpt>> = embedded("toolchains/excerpts.json");
        for (name, component) in &mut components {
            component.name.clone_from(name);
            for (file, excerpt) in excerpts.remove(name).unwrap_or_default() {
                let archive = component.archives.iter_mut().find(|archive| archive.file_name() == file);
                archive.expect("an excerpt is of one of its component's wheels").excerpt = Some(excerpt);
            }
        }
        let rows = array("toolchains/rows.json");
        let snapshots = array("toolchains/snapshots.json");
        Self { components, rows, snapshots }
    }

    /// The component called `name` that is made for `system`.
    pub fn component(&self, name: &str, system: System) -> Option<&Component> {
        self.components.get(&format!("{name}-{system}"))
    }

    /// The row that cross-compiles from this machine, or else the native row.
    pub fn row(&self, torch: Version, compute: Compute, system: System) -> Option<&Row> {
        let rows = || self.rows.iter().filter(|row| (row.torch, row.compute, row.system) == (torch, compute, system));
        rows().find(|row| row.host == Some(System::host())).or_else(|| rows().find(|row| row.host.is_none()))
    }

    /// Like [`Self::component`], for one that the caller cannot do without.
    pub fn required(&self, name: &str, system: System) -> Result<&Component> {
        self.component(name, system).ok_or_else(|| Error::new(format!("the catalogue has no `{name}` for {system}")))
    }

    /// A program that the builder itself runs, such as `uv`.
    pub fn tool(&self, name: &str) -> Result<&Component> {
        self.required(name, System::host())
    }

    pub fn newest(&self) -> &Snapshot {
        self.snapshots.last().expect("the catalogue has snapshots")
    }

    /// The snapshot in force at a Unix time; the oldest for a time before them all.
    pub fn snapshot_at(&self, time: u64) -> &Snapshot {
        self.snapshots.iter().rfind(|snapshot| snapshot.from <= time).unwrap_or(&self.snapshots[0])
    }

    /// The oneAPI that the wheels of a torch release are built with, if a snapshot has it. The newest has the last word,
    /// since earlier ones may date from before the release.
    pub fn released_oneapi(&self, torch: Version) -> Option<Version> {
        let mut listed = self.snapshots.iter().rev().flat_map(|snapshot| snapshot.computes(torch, System::X86_64Linux));
        listed.find(|compute| compute.backend == Backend::Xpu)?.toolkit
    }

    /// Everything that a torch release has been built for on `system`, in any snapshot or row.
    pub fn computes(&self, torch: Version, system: System) -> Vec<Compute> {
        let listed = self.snapshots.iter().flat_map(|snapshot| snapshot.computes(torch, system)).copied();
        let pinned = self.rows.iter().filter(|row| (row.torch, row.system) == (torch, system)).map(|row| row.compute);
        let mut all: Vec<Compute> = listed.chain(pinned).collect();
        all.sort();
        all.dedup();
        all
    }
}

impl Snapshot {
    pub fn computes(&self, torch: Version, system: System) -> &[Compute] {
        self.torch.get(&torch).and_then(|systems| systems.get(&system)).map_or(&[], Vec::as_slice)
    }

    /// The architectures of a section that names none.
    pub fn default_archs(&self, cuda: Version) -> &[Capability] {
        self.cuda_archs.range(..=cuda).next_back().map_or(&[], |(_, archs)| archs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::digest::Sha256;

    #[test]
    fn rows_name_components_that_exist_and_take_the_default_architectures() {
        let catalogue = Catalogue::embedded();
        for row in &catalogue.rows {
            assert!(row.mounts.values().all(|name| catalogue.components.contains_key(name)), "{row:?}");
            let Compute { backend: Backend::Cuda, toolkit: Some(cuda) } = row.compute else { continue };
            for snapshot in &catalogue.snapshots {
                assert!(!snapshot.default_archs(cuda).is_empty());
                assert!(snapshot.default_archs(cuda).iter().all(|arch| row.archs.contains(&arch.with_ptx(false))));
            }
        }
    }

    #[test]
    fn every_cpu_and_cuda_entry_since_torch_2_7_and_cuda_12_6_has_a_row() {
        let catalogue = Catalogue::embedded();
        for snapshot in &catalogue.snapshots {
            for &torch in snapshot.torch.keys().filter(|&&torch| torch >= Version::new(2, 7)) {
                for &compute in snapshot.computes(torch, System::X86_64Linux) {
                    let cuda = compute.backend == Backend::Cuda && compute.toolkit >= Some(Version::new(12, 6));
                    if cuda || compute.backend == Backend::Cpu {
                        assert!(catalogue.row(torch, compute, System::X86_64Linux).is_some(), "{torch} {compute}");
                    }
                }
            }
        }
    }

    #[test]
    fn both_processors_have_what_a_shell_and_a_download_need() {
        for name in ["cmake", "uv", "micromamba", "python-3.12", "glibc"] {
            for system in [System::X86_64Linux, System::Aarch64Linux] {
                assert!(Catalogue::embedded().component(name, system).is_some(), "{name} for {system}");
            }
        }
    }

    #[test]
    fn it_is_read_once() {
        assert!(std::ptr::eq(Catalogue::embedded(), Catalogue::embedded()));
    }

    #[test]
    fn a_date_picks_the_snapshot_in_force() {
        let catalogue = Catalogue::embedded();
        assert!(catalogue.snapshots.is_sorted_by(|a, b| a.from < b.from && a.name < b.name));
        assert_eq!(catalogue.snapshot_at(1_782_921_863).name, "2026-07-01");
        assert_eq!(catalogue.snapshot_at(1_782_921_862).name, "2026-05-22");
        assert_eq!(catalogue.snapshot_at(0).name, "2025-06-01");
    }

    /// To release new entries, raise the count of lines and put in the new hash. Old lines never change.
    #[test]
    fn released_entries_are_unchanged() {
        let released = [
            ("toolchains/components.toml", 816, "fb0ec01d43aaa7bd"),
            ("toolchains/project-programs.toml", 373, "d585d63db5934906"),
            ("toolchains/rows.toml", 502, "d3377ead251878c7"),
            ("toolchains/snapshots.toml", 408, "2ee2183d6c41c6e3"),
            ("toolchains/torch-packages.toml", 174, "3225a0d815e6c4bb"),
        ];
        for (name, count, hash) in released {
            let entries = assets::text(name).lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
            assert_eq!(Sha256::of(entries.take(count).collect::<String>()).short(16), hash, "{name}");
        }
    }
}
