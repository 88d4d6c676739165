//! A project's source, and what its settings and the command line say about how to build it.

mod archive;
mod checkout;
mod folder;
mod git;
pub mod listing;
mod names;
mod origin;
mod sdist;
mod snapshot;
mod tree;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use pep440_rs::VersionSpecifiers;
use serde::Serialize;

pub use self::{
    folder::{command_from, is_buildable},
    names::normalised,
    origin::is_project,
    snapshot::{ADDED, Source},
    tree::Omission,
};
use self::{git::Git, names::safe_name, origin::Origin, tree::Reach};
pub use crate::kernel::manifest::BuildSystem;
use crate::{
    kernel::{
        manifest::{PYPROJECT, ProjectSettings, PyProject, SettingsFile},
        pin::{self, Pins},
    },
    support::{Error, Result, files, process, relative},
    toolchain::{
        Toolchains,
        catalogue::{Catalogue, Snapshot},
    },
};

/// What the command line says about a project.
#[derive(Clone, Debug, Default)]
pub struct Opening {
    /// A folder, its `setup.py` or `pyproject.toml`, an archive, or a requirement.
    pub source: PathBuf,
    pub settings: Option<PathBuf>,
    pub subfolder: Option<String>,
    pub variables: Vec<(String, String)>,
    pub packages: Vec<String>,
    /// Files and folders that the build sees in [`ADDED`].
    pub added: Vec<PathBuf>,
    pub config_settings: Vec<(String, String)>,
    pub no_local_version: bool,
    pub pretend_gpu: bool,
    /// Where the wheels go, since they are no part of the source.
    pub out: Option<PathBuf>,
}

/// The settings, with the command line over them.
#[derive(Clone, Debug, Serialize)]
pub struct BuildSettings {
    pub variables: BTreeMap<String, String>,
    pub packages: Vec<String>,
    /// A key may be repeated.
    pub config_settings: Vec<(String, String)>,
    pub locked: Vec<String>,
    pub has_local_version: bool,
    /// Whether `torch.cuda` answers as if there were a GPU of each architecture.
    pub pretends_gpu: bool,
}

pub struct Project {
    /// A safe file name.
    pub name: String,
    /// With the rows of `[lock]`.
    pub catalogue: &'static Catalogue,
    pub snapshot: &'static Snapshot,
    pub build: BuildSettings,
    pub system: BuildSystem,
    pub requires_python: Option<VersionSpecifiers>,
    pub test_packages: Vec<String>,
    pub source: Source,
    pub settings: ProjectSettings,
    /// Where the settings are, or where they would be.
    pub settings_file: SettingsFile,
    /// The source as the command line names it, for hints.
    pub typed: String,
}

impl Project {
    pub fn open(toolchains: &Toolchains, opening: &Opening) -> Result<Self> {
        if let Some(path) = &opening.settings
            && !SettingsFile(path.clone()).exists()
        {
            return Err(Error::new(format!("the settings file {} does not exist", path.display()))
                .hint("`kernel-builder lock`, with the same source and --settings, starts one"));
        }
        Self::open_with_any_settings(toolchains, opening)
    }

    /// Like [`Self::open`], but the file that `--settings` names may be yet to be written.
    pub fn open_with_any_settings(toolchains: &Toolchains, opening: &Opening) -> Result<Self> {
        let origin = Origin::of(&opening.source)?;
        let top = origin.top(toolchains)?;
        let typed = process::quoted(&[origin.to_string()]);

        let mut settings_file = match &opening.settings {
            Some(path) => SettingsFile(path.clone()),
            None => own_settings(&top)?,
        };
        let mut settings = ProjectSettings::read(&settings_file)?;
        let subfolder = subfolder(&top, &typed, opening, &settings)?;
        let folder = top.join(&subfolder);
        if opening.settings.is_none() && !settings_file.exists() {
            settings_file = own_settings(&folder)?;
            settings = ProjectSettings::read(&settings_file)?;
        }

        let pyproject = PyProject::read(&folder)?;
        let root = files::canonical(&top)?;
        let is_users_folder = matches!(origin, Origin::Folder(_));
        let added = added(opening, &settings, &settings_file)?;
        let git = Git::find(toolchains, added.values().chain(is_users_folder.then_some(&root)));
        let reach = Reach { is_users_folder, outputs: outputs(&folder, opening)?, added, git };
        let name = pyproject.name.or_else(|| folder::published_name(&folder)).unwrap_or_else(|| origin.name(&root));
        let snapshot = match &settings.shared.snapshot {
            Some((name, place)) => pin::named(toolchains.catalogue, name).map_err(|error| error.at(place.clone()))?,
            None => toolchains.catalogue.newest(),
        };
        let project = Self {
            name: safe_name(&name),
            catalogue: toolchains.catalogue.with_locked(&settings.shared.locked)?,
            snapshot,
            build: BuildSettings::of(&settings, opening),
            system: pyproject.system,
            requires_python: pyproject.requires_python,
            test_packages: settings.shared.test_packages.clone(),
            source: Source::new(root, subfolder, reach),
            settings,
            settings_file,
            typed,
        };
        folder::check_reach_of_git(&project)?;
        Ok(project)
    }

    pub fn pins(&self) -> Pins<'_> {
        let settings = &self.settings.shared;
        Pins { root: self.settings_file.folder(), settings, snapshot: self.snapshot, catalogue: self.catalogue }
    }
}

impl BuildSettings {
    fn of(settings: &ProjectSettings, opening: &Opening) -> Self {
        let mut variables = settings.variables.clone();
        variables.extend(opening.variables.iter().cloned());
        let mut config_settings = settings.config_settings.clone();
        config_settings.retain(|(key, _)| opening.config_settings.iter().all(|(given, _)| given != key));
        config_settings.extend_from_slice(&opening.config_settings);
        Self {
            variables,
            packages: [&settings.packages[..], &opening.packages].concat(),
            config_settings,
            locked: settings.locked.clone(),
            has_local_version: !opening.no_local_version && settings.has_local_version.unwrap_or(true),
            pretends_gpu: opening.pretend_gpu || settings.pretends_gpu,
        }
    }
}

/// The file of `folder` that has the settings, or else the one that would get them.
fn own_settings(folder: &Path) -> Result<SettingsFile> {
    let file = SettingsFile::in_folder(folder);
    let Some(place) = PyProject::read(folder)?.settings else { return Ok(file) };
    if file.exists() {
        return Err(Error::new(format!("the settings are both here and in {}", file.0.display()))
            .at(place)
            .hint("keep them in one of the two, or choose one with --settings"));
    }
    Ok(SettingsFile(folder.join(PYPROJECT)))
}

/// Empty for the top.
fn subfolder(top: &Path, typed: &str, opening: &Opening, settings: &ProjectSettings) -> Result<String> {
    let (named, place) = match (&opening.subfolder, &settings.subfolder) {
        (Some(named), _) => (named.as_str(), None),
        (None, Some((named, place))) => (named.as_str(), Some(place.clone())),
        (None, None) => ("", None),
    };
    let subfolder = relative::join("", &named.replace('\\', "/"));
    let subfolder = match subfolder.filter(|subfolder| top.join(subfolder).exists()) {
        // The copy has no link that leads elsewhere, and a link within it would only be another name.
        Some(subfolder) => folder::real_name(top, &subfolder)?,
        None => None,
    };
    match subfolder {
        Some(subfolder) if folder::is_buildable(&top.join(&subfolder)) => Ok(subfolder),
        _ => Err(folder::not_buildable(top, typed, named).at(place)),
    }
}

/// The folders that wheels are put in.
fn outputs(folder: &Path, opening: &Opening) -> Result<Vec<PathBuf>> {
    [&folder.join("dist")].into_iter().chain(&opening.out).map(|path| files::resolve(path)).collect()
}

/// Real paths, by the names that the build knows them as.
fn added(opening: &Opening, settings: &ProjectSettings, file: &SettingsFile) -> Result<BTreeMap<String, PathBuf>> {
    let mut paths = Vec::new();
    for (path, place) in &settings.added {
        // Otherwise a stranger's project could ask for any of the user's files.
        if opening.settings.is_none() {
            return Err(Error::new("a project's own settings cannot give its build files of this machine")
                .at(place.clone())
                .hint(format!("if you trust them, give `--settings {}`", file.0.display())));
        }
        paths.push((file.folder().join(path), Some(place.clone())));
    }
    paths.extend(opening.added.iter().map(|path| (path.clone(), None)));

    let mut added = BTreeMap::new();
    for (path, place) in paths {
        let real = files::canonical(&path).map_err(|error| error.at(place.clone()))?;
        let name = files::name(if path.file_name().is_some() { &path } else { &real });
        if let Some(other) = added.insert(name.clone(), real.clone())
            && other != real
        {
            return Err(Error::new(format!("{} and {} would both be {ADDED}/{name}", other.display(), real.display()))
                .at(place)
                .hint("add one of them through a link with another name"));
        }
    }
    Ok(added)
}
