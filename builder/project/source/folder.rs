//! Finds the folder that has a project's `setup.py` or `pyproject.toml`.

use std::path::Path;

use super::{
    Project,
    listing::Listing,
    names::{SETUP, normalised},
    tree::is_made_by_tools,
};
use crate::{
    kernel::manifest::{PYPROJECT, PyProject},
    support::{Error, Result, files, git, process, ui},
};

/// How far below the top a project is looked for.
const DEEPEST: usize = 3;
/// The build requirements that ask git for a version, or for the files to ship.
const GIT_PLUGINS: [&str; 7] = [
    "dunamai",
    "hatch-vcs",
    "setuptools-git",
    "setuptools-git-versioning",
    "setuptools-scm",
    "versioneer",
    "versioningit",
];

pub fn is_buildable(folder: &Path) -> bool {
    // A `pyproject.toml` may have only the settings of a linter. One that cannot be read gets its own error later.
    let describes_package = || PyProject::read(folder).map_or(true, |pyproject| pyproject.describes_package);
    folder.join(SETUP).is_file()
        || (folder.join(PYPROJECT).is_file() && (folder.join("setup.cfg").is_file() || describes_package()))
}

/// The subfolders of `top` that can be built, the nearest first. Those of other repositories are left out.
pub fn buildable_below(top: &Path) -> Vec<String> {
    let mut found = Vec::new();
    let mut level = vec![String::new()];
    for _ in 0..DEEPEST {
        for prefix in std::mem::take(&mut level) {
            for path in files::entries(&top.join(&prefix)).unwrap_or_default() {
                let name = files::name(&path);
                if !path.is_dir() || path.is_symlink() || name.starts_with('.') {
                    continue;
                }
                if path.join(".git").exists() || path.join("build.toml").exists() || is_made_by_tools(&path) {
                    continue;
                }
                if is_buildable(&path) {
                    found.push(format!("{prefix}{name}"));
                } else {
                    level.push(format!("{prefix}{name}/"));
                }
            }
        }
    }
    found
}

/// `subfolder` with its links resolved, unless they lead out of `top`.
pub fn real_name(top: &Path, subfolder: &str) -> Result<Option<String>> {
    let real = files::canonical(&top.join(subfolder))?;
    let inner = real.strip_prefix(files::canonical(top)?).ok();
    Ok(inner.and_then(Path::to_str).map(|name| name.replace('\\', "/")))
}

/// The error for a `subfolder`, which may be empty, that has no project.
pub fn not_buildable(top: &Path, typed: &str, subfolder: &str) -> Error {
    let error = match subfolder {
        "" | "." => Error::new(format!("{typed} has no {SETUP} at its top, and no {PYPROJECT} of a package")),
        _ => Error::new(format!("`{subfolder}` is not a subfolder of {typed} with a {SETUP} or a {PYPROJECT}")),
    };
    let found = buildable_below(top);
    if found.is_empty() {
        return error.hint("name the project's folder, and with --subfolder the one below it that pip would build");
    }
    error.hints(found.iter().take(10).map(|subfolder| format!("give `{}`", subfolder_option(subfolder))))
}

fn subfolder_option(subfolder: &str) -> String {
    format!("--subfolder {}", process::quoted(&[subfolder.to_owned()]))
}

/// The command that gives the build of `folder` all of `top`, which is above it.
pub fn command_from(top: &Path, folder: &Path) -> String {
    let subfolder = folder.strip_prefix(top).unwrap_or(folder).to_string_lossy();
    format!("`kernel-builder wheel {} {}`", process::quoted(&[top.display().to_string()]), subfolder_option(&subfolder))
}

/// The name in the `PKG-INFO` of a source distribution.
pub fn published_name(folder: &Path) -> Option<String> {
    let text = files::read_text(&folder.join("PKG-INFO")).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix("Name:")?.trim().to_owned()))
}

/// A build sees nothing above the folder that is named, so it has no git if the repository starts higher. Most plugins
/// would then take another version, or ship fewer files, without a word.
pub fn check_reach_of_git(project: &Project) -> Result<()> {
    let source = &project.source;
    let root = source.root();
    if !source.is_users_folder() || root.join("PKG-INFO").is_file() {
        return Ok(());
    }
    let Some(top) = git::checkout_of(root).filter(|top| top != root) else { return Ok(()) };
    let folder = root.join(source.subfolder());
    let script = files::read_text(&folder.join(SETUP)).unwrap_or_default();
    let mut required = project.system.requires.iter().map(|requirement| normalised(requirement));
    let has_plugin = required.any(|name| GIT_PLUGINS.contains(&name.as_str())) || script.contains("use_scm_version");
    let runs_git = ["\"git\"", "'git'", "\"git ", "'git "].iter().any(|spelling| script.contains(spelling));
    if !(has_plugin || runs_git) || !Listing::of(source.git(), root, None)?.has_tracked_files() {
        return Ok(());
    }
    let problem = format!("the build asks git, whose repository starts above {}", root.display());
    let way = format!("to give it the whole repository, run {}", command_from(&top, &folder));
    if has_plugin {
        return Err(Error::new(problem).hint(way));
    }
    ui::warning(&Error::new(problem).hint(way));
    Ok(())
}
