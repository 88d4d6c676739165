//! The files that are published beside the variants: benchmarks and licences.

use std::path::{Path, PathBuf};

use crate::{
    kernel::manifest,
    plan::Ignored,
    support::{Result, files, git},
};

pub const BENCHMARKS: &str = "benchmarks";
const LICENCE_FILES: [&str; 4] = ["LICENSE", "LICENCE", "COPYING", "NOTICE"];

pub fn is_benchmark(file_name: &str) -> bool {
    file_name.starts_with("benchmark") && file_name.ends_with(".py")
}

/// The scripts in `root`'s folder of benchmarks, or `None` if it has no such folder.
pub fn benchmarks(root: &Path) -> Result<Option<Vec<PathBuf>>> {
    let folder = root.join(BENCHMARKS);
    if !folder.is_dir() {
        return Ok(None);
    }
    files::refuse_outside(root, &folder)?;
    publishable(root, BENCHMARKS, is_benchmark).map(Some)
}

pub fn licences(root: &Path) -> Result<Vec<PathBuf>> {
    publishable(root, "", is_licence)
}

pub fn is_licence(name: &str) -> bool {
    let is_plain =
        name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter)) && !name.contains("..");
    is_plain && LICENCE_FILES.iter().any(|start| name.to_uppercase().starts_with(start))
}

/// The files in `folder` of `root` that are wanted and that git does not ignore. None may lead out of `root`.
fn publishable(root: &Path, folder: &str, is_wanted: fn(&str) -> bool) -> Result<Vec<PathBuf>> {
    let mut paths = files::entries(&root.join(folder))?;
    paths.retain(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(is_wanted) && !path.is_dir());
    // A folder of built variants is commonly ignored as a whole.
    if !paths.is_empty() && root.join(manifest::FILE_NAME).exists() {
        let ignored = Ignored::below(root, folder);
        let own_name = |path: &PathBuf| format!("{folder}/{}", files::name(path)).trim_start_matches('/').to_owned();
        paths.retain(|path| !ignored.contains(&own_name(path)));
        git::refuse_possibly_ignored(root, &paths.iter().map(own_name).collect::<Vec<_>>())?;
    }
    for path in &paths {
        files::refuse_outside(root, path)?;
    }
    Ok(paths)
}
