//! Runs a project's build for each backend, with the newest and the oldest torch, and listens to its compilers.

use std::{collections::BTreeSet, path::Path};

use super::Request;
use crate::{
    kernel::{manifest::Settings, pin},
    ops::{Context, project::wheel::side_by_side},
    platform::{Backend, System},
    port::{Build, Original, options::PortOptions, update},
    project::{
        ArchsOrigin, Cell,
        build::Builder,
        diagnosis,
        matrix::{self, CellSelection},
        source::{Opening, Project},
    },
    run::{RunOptions, progress::Progress, service, warnings::Warnings},
    support::{Error, Result, error::Place, ui},
    toolchain::Toolchains,
};

/// A build that asks for the first GPU is told of this one, for which projects have the most code.
const FIRST_GPU: &str = "9.0";

pub struct Listened {
    pub original: Original,
    /// `None` if the matrix has only one variant for each backend.
    pub with_oldest: Option<Original>,
    pub problems: Vec<Error>,
}

/// `folder` is the kernel's, with its links resolved. The results need `scratch`.
pub fn listen(
    context: &Context,
    request: &Request,
    folder: &Path,
    options: &PortOptions,
    snapshot: &str,
    scratch: &Path,
) -> Result<Listened> {
    let toolchains = &context.toolchains(request.network)?;
    let project = &open(toolchains, request, folder, options, snapshot)?;
    let is_chosen = !options.backends.is_empty();
    let (mut oldest, mut newest) = (Vec::new(), Vec::new());
    for backend in if is_chosen { options.backends.clone() } else { usual_backends(project)? } {
        let [first, last] = matrix::ends(project, backend)?.map(|mut cell| {
            cell.archs.sort_by_key(|arch| !arch.starts_with(FIRST_GPU));
            cell
        });
        oldest.push(first);
        newest.push(last);
    }
    let has_one_variant = oldest.iter().zip(&newest).all(|(first, last)| first.target() == last.target());
    // Hiding one or two letters wherever they stand would leave nothing to read.
    let private: Vec<&str> =
        options.private_values().into_iter().map(|it| it.value).filter(|it| it.len() > 2).collect();
    let listen =
        |cells: &[Cell], name: &str| listen_to(toolchains, project, cells, request, &private, &scratch.join(name));

    let builds = usable(project, listen(&newest, "newest")?, is_chosen)?;
    oldest.retain(|cell| builds.iter().any(|build| build.backend == cell.target().compute.backend));
    let left_out: Vec<_> = project.source.left_out()?.iter().map(|it| it.real.clone()).collect();
    let root = project.source.root();
    let original = |builds| Original {
        root: root.to_owned(),
        folder: root.join(project.source.subfolder()),
        left_out: left_out.clone(),
        builds,
    };
    let mut with_oldest = None;
    if !has_one_variant {
        let builds = listen(&oldest, "oldest")?.into_iter().collect::<Result<_>>();
        with_oldest =
            Some(original(builds.map_err(|error| error.hint("or name the releases that it supports with --torch"))?));
    }
    let all = builds.iter().chain(with_oldest.iter().flat_map(|it| &it.builds));
    let units = all.flat_map(|build| &build.heard.libraries).flat_map(|library| &library.units);
    let problems = diagnosis::left_out_among(project, units.flat_map(|unit| &unit.source.missing));
    Ok(Listened { original: original(builds), with_oldest, problems })
}

/// Those of the CPU and CUDA that the matrix has a variant for. There is at least one.
fn usual_backends(project: &Project) -> Result<Vec<Backend>> {
    let offered = matrix::select(project, &CellSelection::default(), System::host())?;
    let has_variant =
        |backend: &Backend| offered.iter().any(|it| it.target.compute.backend == *backend && it.toolchain.is_ok());
    let (found, lacking): (Vec<Backend>, Vec<Backend>) =
        [Backend::Cpu, Backend::Cuda].into_iter().partition(has_variant);
    if found.is_empty() {
        // Asking for their cells gives the reasons.
        return Ok(lacking);
    }
    lacking.iter().for_each(|backend| ui::notice(format_args!("the matrix has no variant for {backend}")));
    Ok(found)
}

/// The project, with the matrix that the kernel has or will have.
fn open(
    toolchains: &Toolchains,
    request: &Request,
    folder: &Path,
    options: &PortOptions,
    snapshot: &str,
) -> Result<Project> {
    let arguments =
        options.arguments.first().map(|_| "build").into_iter().chain(options.arguments.iter().map(String::as_str));
    let opening = Opening {
        source: request.paths[0].clone(),
        settings: request.settings.clone(),
        subfolder: options.subfolder.clone(),
        variables: options.variables.clone().into_iter().collect(),
        packages: options.packages.clone(),
        config_settings: arguments.map(|argument| ("--build-option".to_owned(), argument.to_owned())).collect(),
        pretend_gpu: true,
        ..Opening::default()
    };
    let mut project = Project::open(toolchains, &opening)?;
    update::refuse_inside(folder, project.source.root())?;
    let mut own = Settings::read(folder)?;
    project.snapshot = pin::named(toolchains.catalogue, own.snapshot.as_ref().map_or(snapshot, |(name, _)| name))?;
    project.catalogue = project.catalogue.with_locked(&own.locked)?;
    if !options.torch.is_empty() {
        own.matrix.torch = Some((options.torch.clone(), Place::of_line(Path::new("--torch"), "", 1)));
    }
    let settings = &mut project.settings;
    settings.variants.clear();
    settings.backends.clear();
    settings.shared.matrix = own.matrix;
    settings.shared.sdks.append(&mut own.sdks);
    Ok(project)
}

/// Each cell's build, or its failure.
fn listen_to(
    toolchains: &Toolchains,
    project: &Project,
    cells: &[Cell],
    request: &Request,
    private_values: &[&str],
    folder: &Path,
) -> Result<Vec<Result<Build>>> {
    let options = &RunOptions { network: request.network, print_logs: ui::is_verbose(), ..RunOptions::default() };
    let warnings = &Warnings::new(project.source.root());
    let progress = &Progress::of_wheels(cells.len());
    let mut builds = Vec::new();
    service::serve(toolchains, options, progress, |service| {
        let builder = Builder { project, toolchains, service, options, warnings, full_headers: false, private_values };
        let listen = |cell: &Cell, own: &Path| {
            let target = cell.target();
            let heard = builder.listen(cell, own, &folder.join(target.compute.backend.as_str()));
            progress.count(0.0);
            let is_default = cell.archs_origin == ArchsOrigin::Default;
            let default_archs = if is_default { cell.archs.iter().cloned().collect() } else { BTreeSet::new() };
            Ok(Build { backend: target.compute.backend, torch: target.torch, default_archs, heard: heard? })
        };
        builds = progress.show_during(|| side_by_side(service, cells, listen));
        Ok(())
    })?;
    Ok(builds)
}

/// The builds that give a variant of their backend. If the user has chosen the backends, all must.
fn usable(project: &Project, results: Vec<Result<Build>>, is_chosen: bool) -> Result<Vec<Build>> {
    let mut builds = Vec::new();
    let count = results.len();
    for (index, result) in results.into_iter().enumerate() {
        match result {
            Ok(build) => builds.push(build),
            // Many projects refuse to build without a GPU's toolkit.
            Err(_) if !is_chosen && index + 1 < count => {
                ui::notice("the project does not build for the CPU; `--backends cpu` shows why")
            }
            Err(error) => return Err(error),
        }
    }
    let variables: Vec<String> = builds.iter().flat_map(|build| build.heard.variables.clone()).collect();
    let hints = diagnosis::switches(project, &variables);
    if builds.iter().all(|build| build.heard.libraries.is_empty()) {
        ui::warning(
            &Error::new("the project's wheel has no extension module, so the kernel is only Python").hints(hints),
        );
        return Ok(builds);
    }
    let why_unusable = |build: &Build| match build.backend {
        _ if build.heard.libraries.is_empty() => Some("has no extension module"),
        Backend::Cpu => build.is_for_gpu().then_some("still needs a GPU's toolkit"),
        _ => (!build.is_for_gpu() && !is_chosen).then_some("has no code for a GPU"),
    };
    for build in &builds {
        if is_chosen && let Some(why) = why_unusable(build) {
            let error = Error::new(format!("for {}, the project {why}", build.backend));
            return Err(error.hint("leave that one out of --backends").hints(hints));
        }
    }
    builds.retain(|build| why_unusable(build).is_none());
    if builds.is_empty() {
        return Err(Error::new("the project builds for neither cpu nor cuda")
            .hint("name its backend with --backends")
            .hints(hints));
    }
    Ok(builds)
}
