//! A setuptools and CMake project beside a kernel's sources.
//!
//! It is written before anyone knows which torch will build it, so it holds no plan. Its `setup.py` and
//! `CMakeLists.txt` call [`build`], which plans for what is installed then, and audits the result like any other.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{
    engine::host::Host,
    layout::metadata::Revision,
    manifest::{BuildLayout, Manifest, python_distribution},
    pipeline,
    plan::REGISTRATION_HEADER,
    support::{Error, IoContext, Result, assets, files, ui},
    variants::Kernel,
};

const SETTINGS: &str = "cmake/kernel-builder.json";
/// Is in the first lines of every text file that we write, and only those are ours to delete.
const MARK: &str = "Written by kernel-builder";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Settings {
    note: String,
    /// The program that wrote the project. If it is gone, the one on `PATH` builds.
    builder: PathBuf,
    /// The kernel's folder, seen from the project's.
    kernel: PathBuf,
    module: String,
    unique_id: Option<String>,
    revision: Option<Revision>,
}

/// Where a build goes.
pub enum Destination {
    /// A folder of variants.
    Variants(PathBuf),
    /// A Python package's folder, which is replaced.
    Package(PathBuf),
    /// The kernel's own package gets the library and `_ops.py`.
    InPlace,
}

/// Writes nothing if one of the files exists, unless `force` is set.
pub fn create(
    manifest: &Manifest,
    target: &Path,
    force: bool,
    unique_id: Option<String>,
    revision: Option<Revision>,
) -> Result<()> {
    if !target.is_dir() {
        return Err(Error::new(format!("{} is not a folder", target.display())).hint("create it first"));
    }
    let is_beside_sources = target.canonicalize().ok() == manifest.root.canonicalize().ok();
    let settings = Settings {
        note: format!("{MARK}."),
        builder: std::env::current_exe().doing("find", Path::new("kernel-builder"))?,
        kernel: if is_beside_sources { ".".into() } else { files::absolute(&manifest.root)? },
        module: manifest.module(),
        unique_id,
        revision,
    };
    let settings = serde_json::to_string_pretty(&settings)
        .map_err(|cause| Error::new(format!("cannot write {SETTINGS}: {cause}")))?;
    let mut contents = vec![(SETTINGS, settings + "\n"), ("pyproject.toml", description(manifest))];
    contents.extend(assets::under("pyproject/").map(|(name, text)| (name, text.to_owned())));
    // For editors. Builds have their own copy.
    let header = assets::text("templates/registration.h");
    contents.extend(manifest.binding().map(|_| (REGISTRATION_HEADER, header.to_owned())));

    let present: Vec<&str> = contents.iter().map(|(name, _)| *name).filter(|name| target.join(name).exists()).collect();
    if !force && !present.is_empty() {
        return Err(Error::new(format!("{} already has {}", target.display(), present.join(", ")))
            .hint("--force overwrites them"));
    }
    contents.iter().try_for_each(|(name, text)| files::write_atomic(&target.join(name), text))?;
    ui::status("Wrote", format_args!("a project in {}", target.display()));
    Ok(())
}

fn description(manifest: &Manifest) -> String {
    let own = manifest.general_depends.python.iter().filter_map(|name| python_distribution(name));
    let dependencies: toml_edit::Array = ["torch"].into_iter().chain(own).collect();
    format!(
        "# {MARK}.\n\
         [build-system]\n\
         # The torch that is installed must build it: pip install --no-build-isolation .\n\
         requires = [\"setuptools>=70.1\"]\n\
         build-backend = \"setuptools.build_meta\"\n\n\
         [project]\nname = {}\nversion = \"{}\"\nrequires-python = \">=3.9\"\ndependencies = {dependencies}\n",
        toml_edit::Value::from(&manifest.name),
        manifest.version,
    )
}

/// The files that [`create`] and a build in place have left.
pub fn written(manifest: &Manifest, target: &Path) -> Result<Vec<PathBuf>> {
    let package = manifest.root.join(manifest.package_folder());
    let names =
        assets::under("pyproject/").map(|(name, _)| name).chain([SETTINGS, "pyproject.toml", REGISTRATION_HEADER]);
    let mut ours = Vec::new();
    for path in names.map(|name| target.join(name)).chain([package.join("_ops.py")]).filter(|path| path.is_file()) {
        if String::from_utf8_lossy(&files::read(&path)?).lines().take(2).any(|line| line.contains(MARK)) {
            ours.push(path);
        } else {
            ui::notice(format_args!("{} stays: kernel-builder did not write it", path.display()));
        }
    }
    ours.extend(libraries(manifest, &package)?);
    Ok(ours)
}

/// The kernel's built libraries in `folder`.
fn libraries(manifest: &Manifest, folder: &Path) -> Result<Vec<PathBuf>> {
    let is_library = |name: &str| {
        let is_ours = |backend| name.starts_with(&format!("_{}_{backend}_", manifest.module()));
        manifest.backends.iter().any(is_ours) && (name.ends_with(".abi3.so") || name.ends_with(".pyd"))
    };
    let mut paths = files::entries(folder)?;
    paths.retain(|path| path.file_name().is_some_and(|name| is_library(&name.to_string_lossy())));
    Ok(paths)
}

/// Builds the project in `project` on the host engine.
pub fn build(project: &Path, mut options: pipeline::Options, destination: Destination) -> Result<()> {
    let path = project.join(SETTINGS);
    let settings: Settings = serde_json::from_str(&files::read_text(&path)?).map_err(|cause| {
        Error::new(format!("{} is not valid: {cause}", path.display())).hint("run `create-pyproject --force`")
    })?;
    let mut kernel = Kernel::open(&project.join(settings.kernel))?;
    options.plan.unique_id = settings.unique_id;
    if let Destination::Variants(folder) = destination {
        options.out = Some(folder);
        return pipeline::host::build(&kernel, &options, settings.revision)?.check();
    }

    // A package is one variant, with its files laid open.
    kernel.manifest.layout = BuildLayout::Files;
    if options.selection.backends.is_empty() {
        options.selection.backends.push(Host::find(options.selection.system)?.backend());
    }
    let scratch = tempfile::tempdir().doing("write in", &std::env::temp_dir())?;
    options.out = Some(scratch.path().to_owned());
    let report = pipeline::host::build(&kernel, &options, settings.revision)?;
    report.check()?;
    let [variant] = &report.folders()[..] else {
        return Err(Error::new("the kernel has no variant for the installed torch, so there is nothing to install")
            .hint("CMAKE_ARGS=-DGPU_LANG=CPU builds its CPU variant, if it has one"));
    };
    let copy = |name: &Path, package: &Path| files::copy(&variant.join(name), &package.join(name));
    if let Destination::Package(package) = destination {
        files::remove(&package)?;
        return files::walk(variant)?.iter().try_for_each(|name| copy(name.as_ref(), &package));
    }
    let package = kernel.manifest.root.join(kernel.manifest.package_folder());
    libraries(&kernel.manifest, &package)?.iter().try_for_each(|old| files::remove(old))?;
    let built = libraries(&kernel.manifest, variant)?;
    let mut names = built.iter().filter_map(|path| path.file_name()).chain(["_ops.py".as_ref()]);
    names.try_for_each(|name| copy(name.as_ref(), &package))
}
