//! Catches here what would otherwise fail on a user's machine.
//!
//! `sources` runs before compiling, and `variant` after. Neither runs the kernel's code: `binary` reads what a library
//! asks of its process, `rules` holds that against the tables of `lib/audit/`, and every finding is reported at once.

mod binary;
mod digests;
mod namespaces;
pub mod registrations;
mod rules;
pub mod sources;
mod tables;
mod unresolved;
mod wheel;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

pub use digests::{check_digest, write_digest};
pub use namespaces::OF_TORCH;
pub use sources::sources;
pub use tables::{Manylinux, python_abi};
pub use wheel::{WheelAudit, WheelBinary, some_of, wheel, windows_tag};

use self::binary::Library;
use super::metadata::{self, Metadata};
use crate::{
    plan::{Native, Plan},
    platform::{Backend, VariantName, Version},
    support::{Error, Result, files, relative, ui},
};

pub const MANYLINUX: &str = "manylinux_2_28";
pub const MACOS: Version = Version::new(15, 0);
pub const PYTHON_ABI: Version = Version::new(3, 9);

/// How a variant's module was linked.
#[derive(Clone, Debug, Default)]
pub struct Link {
    /// The folder that the sources' names start from.
    pub root: PathBuf,
    /// The name of each source, and its object file.
    pub objects: Vec<(String, PathBuf)>,
    /// The shared libraries on the link line. Only their dynamic symbols are read.
    pub providers: Vec<PathBuf>,
    /// The units, and the files that they read.
    pub native: Arc<Native>,
}

impl Link {
    pub fn new(root: &Path, plan: &Plan, objects: Vec<(String, PathBuf)>, providers: Vec<PathBuf>) -> Self {
        Self { root: root.to_owned(), objects, providers, native: plan.native.clone().unwrap_or_default() }
    }

    /// `source`, and the kernel's files that it may include.
    fn files_of(&self, source: &str) -> Vec<String> {
        let unit = self.native.units.iter().find(|unit| unit.source == source);
        let mut names = unit.map(|unit| self.native.header_sets[unit.headers].files.to_vec()).unwrap_or_default();
        names.retain(|name| name != source);
        names.insert(0, source.to_owned());
        names
    }
}

/// The oldest platform that a library must load on.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub manylinux: Manylinux,
    pub macos: Version,
    pub python_abi: Version,
    /// Overrides what the variant's name says.
    pub torch_stable_abi: Option<Version>,
    /// Whether a finding that does not keep the variant from loading is an error, and not a warning.
    pub strict: bool,
}

impl Default for Policy {
    fn default() -> Self {
        let manylinux = MANYLINUX.parse().expect("the table has the default policy");
        Self { manylinux, macos: MACOS, python_abi: PYTHON_ABI, torch_stable_abi: None, strict: false }
    }
}

/// What a variant says about itself. One from another builder may not say everything.
struct Claims {
    label: String,
    name: Option<VariantName>,
    id: Option<String>,
    /// `backend.archs`, with the backend.
    archs: Option<(Backend, Vec<String>)>,
    /// Whether it must load on other machines.
    must_travel: bool,
}

#[derive(Default)]
struct Findings {
    errors: Vec<Error>,
    warnings: Vec<Error>,
}

/// Audits a variant that was just built. `folder` need not be called `name` yet.
pub fn variant(folder: &Path, name: VariantName, link: Option<&Link>) -> Result<()> {
    just_built(folder, name, link, true)
}

/// The same, but what would only keep the variant from loading on other machines is a warning.
pub fn for_this_machine(folder: &Path, name: VariantName, link: Option<&Link>) -> Result<()> {
    just_built(folder, name, link, false)
}

fn just_built(folder: &Path, name: VariantName, link: Option<&Link>, must_travel: bool) -> Result<()> {
    let metadata = Metadata::read(folder)?;
    let claims = Claims {
        label: name.to_string(),
        name: Some(name),
        id: Some(metadata.id),
        archs: Some((name.backend(), metadata.backend.archs.unwrap_or_default())),
        must_travel,
    };
    let policy = Policy { strict: must_travel, ..Policy::default() };
    examine(folder, &libraries(folder)?, &claims, &policy, link)
}

/// Audits a finished variant of any builder, and returns how many libraries it has.
pub fn existing(folder: &Path, policy: &Policy) -> Result<usize> {
    let label = files::name(folder);
    let name = label.parse().ok();
    if name.is_none() {
        ui::notice(format_args!(
            "`{label}` is not a variant name that we read, so the rules that need one are left out"
        ));
    }
    // Old metadata lacks keys that `Metadata` requires.
    let metadata = metadata::read_json(folder)?;
    let libraries = libraries(folder)?;
    let id = metadata["id"].as_str().filter(|id| libraries.iter().any(|file| module_name(file) == *id));
    let backend = &metadata["backend"];
    let archs = serde_json::from_value(serde_json::json!([backend["type"], backend["archs"]])).ok();
    let claims = Claims { label, name, id: id.map(str::to_owned), archs, must_travel: true };
    examine(folder, &libraries, &claims, policy, None)?;
    Ok(libraries.len())
}

fn libraries(folder: &Path) -> Result<Vec<String>> {
    let mut names = files::walk(folder)?;
    names.retain(|name| [".so", ".pyd", ".dylib", ".dll"].iter().any(|suffix| name.ends_with(suffix)));
    Ok(names)
}

/// The name under which Python imports a library.
fn module_name(file: &str) -> &str {
    let name = relative::name_of(file);
    name.split('.').next().unwrap_or(name)
}

fn examine(folder: &Path, files: &[String], claims: &Claims, policy: &Policy, link: Option<&Link>) -> Result<()> {
    let is_module = |file: &str| claims.id.as_deref().is_none_or(|id| module_name(file) == id);
    let is_compiled = claims.name.map(|name| name.system().is_some());
    let mut findings = Vec::new();
    if is_compiled == Some(true) && !files.iter().any(|file| is_module(file)) {
        let wanted = claims.id.as_ref().map(|id| format!(" named {id}, the id in {}", metadata::FILE_NAME));
        let message = format!("{} has no library{}", claims.label, wanted.unwrap_or_default());
        findings.push(Error::new(message).hint("build the variant again"));
    }
    for file in files {
        let within = |finding: Error| finding.context(format_args!("{}/{file}", claims.label));
        let library = match Library::read(&folder.join(file)) {
            Ok(library) => library,
            Err(error) => {
                findings.push(within(error));
                continue;
            }
        };
        let mut found = rules::portability(&library, claims.name, policy);
        found.extend(claims.name.and_then(|name| rules::needed_dlls(&library, name, files)));
        found.extend(rules::undeclared_packages(&library, folder));
        if !claims.must_travel {
            let warn = |finding| ui::warning(&within(finding).hint("it may load here, but `upload` will refuse it"));
            found.drain(..).for_each(warn);
        }
        found.extend(rules::obstacles(&library));
        if let Some(name) = claims.name {
            found.extend(rules::system(&library, name));
            found.extend(rules::needs_other_backend(&library, name));
        }
        if is_module(file) {
            found.extend(claims.name.and_then(|name| rules::entry_point(&library, name, claims.id.as_deref()?)));
            found.extend(claims.archs.iter().flat_map(|(backend, archs)| rules::gpu_code(&library, *backend, archs)));
            if let (Some(link), Some(name)) = (link, claims.name) {
                found.extend(unresolved::check(&library, name, link).err());
            }
            if let (Some(link), Some(id)) = (link, &claims.id) {
                let registered = namespaces::check(&folder.join(file), id, link);
                registered.warnings.iter().for_each(ui::warning);
                findings.extend(registered.errors);
            }
        }
        let misplaced = (is_compiled == Some(false)).then(|| {
            Error::new("is a native library in a variant that claims to run on every system")
                .hint("compile it from source under [torch], or take its extension out of `pyext`")
        });
        for finding in rules::unique_symbols(&library).into_iter().chain(misplaced) {
            if policy.strict {
                found.push(finding);
            } else {
                ui::warning(&within(finding));
            }
        }
        findings.extend(found.into_iter().map(within));
    }
    Error::all(findings)
}
