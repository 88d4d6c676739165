//! Ports an extension: learns what it is made of, writes the kernel, and lists what is left to do.

mod listen;

use std::path::{Path, PathBuf};

use self::listen::Listened;
use super::Context;
use crate::{
    backend::PlanOptions,
    built::audit,
    kernel::{Kernel, manifest},
    plan::{Planner, Sources, matrix},
    platform::System,
    port::{
        self, Choices, Ported, Problem, loose,
        options::{PortOptions, STATE_FILE},
        update::{self, PortState, Update},
    },
    project::source,
    support::{Error, Result, files, process, secrets, ui},
    toolchain::Network,
};

pub struct Request<'a> {
    /// A project, or loose files.
    pub paths: &'a [PathBuf],
    pub out: &'a Path,
    pub options: PortOptions,
    /// A file of settings for the project.
    pub settings: Option<PathBuf>,
    pub network: Network,
}

pub fn port(context: &Context, request: &Request) -> Result<()> {
    let Request { paths, out, .. } = *request;
    let folder = files::resolve(out)?;
    let earlier = PortState::read(&folder)?;
    let is_update = earlier.is_some();
    let (snapshot, recorded) = match earlier {
        Some(mut earlier) => {
            earlier.options.trust_recorded(earlier.format);
            (earlier.snapshot, earlier.options)
        }
        None => (context.catalogue().newest().name.clone(), PortOptions::default()),
    };
    let options = request.options.clone().or(recorded);
    for private in options.private_values() {
        secrets::remember(private.value);
    }
    let (owner, name) = match options.name.as_deref().and_then(|name| name.rsplit_once('/')) {
        Some((owner, name)) => (Some(owner), Some(name)),
        None => (None, options.name.as_deref()),
    };
    let name = name.map(manifest::kernel_name).transpose()?;
    let repo_id = owner.zip(name.as_ref()).map(|(owner, name)| format!("{owner}/{name}"));
    Error::all(repo_id.as_deref().and_then(manifest::repo_id_problem))?;

    let scratch = context.cache()?.scratch()?;
    let is_project = is_project(paths) || options.subfolder.is_some();
    let Listened { original, with_oldest, problems } = if is_project {
        options.refuse_missing()?;
        if options.has_settings && request.settings.is_none() {
            return Err(Error::new("the last port had a file of settings, and without it the build could differ")
                .hint(format!("give --settings again, or remove `has-settings` from {STATE_FILE}")));
        }
        listen::listen(context, request, &folder, &options, &snapshot, &scratch.folder)?
    } else {
        let module = match &name {
            Some(name) => Ok(name.clone()),
            // The folder of a clone may have another name.
            None if is_update && folder.join(manifest::FILE_NAME).exists() => {
                manifest::Manifest::read(&folder).map(|manifest| manifest.module())
            }
            None => manifest::kernel_name(&files::name(&files::absolute(out)?)),
        };
        let module = module.map_err(|error| error.hint("name the kernel with --name"))?;
        let original = loose::read(paths, &module.replace('-', "_"), &options, &scratch.folder.join("none"))?;
        if folder == original.root || paths.iter().any(|path| path.is_dir()) {
            update::refuse_inside(&folder, &original.root)?;
        }
        Listened { original, with_oldest: None, problems: Vec::new() }
    };
    let choices = Choices {
        folder: out,
        name: name.as_deref(),
        repo_id: repo_id.as_deref(),
        snapshot: &snapshot,
        torch: &options.torch,
    };
    let mut ported = port::convert(&original, with_oldest.as_ref(), &choices)?;
    problems.into_iter().for_each(|problem| ported.draft.add_problem(manifest::FILE_NAME, problem));

    if is_project {
        options.check_files(&ported.draft.files)?;
    }

    let state = PortState::new(snapshot, &options);
    let update = update::write(&folder, &original.root, &ported.draft.files, state, &scratch.folder)?;
    options.tell_of_private_values();
    // A path with `..` after a folder that is not there leads nowhere.
    report(context, if out.is_dir() { out } else { &folder }, &ported, update)
}

/// Whether `paths` name something with a build of its own. Sources beside a folder that has one are loose files.
fn is_project(paths: &[PathBuf]) -> bool {
    let [path] = paths else { return false };
    let has_loose_files = files::entries(path).is_ok_and(|all| all.iter().any(|path| loose::is_source(path)));
    source::is_buildable(path) || (source::is_project(path) && !has_loose_files)
}

fn report(context: &Context, out: &Path, ported: &Ported, update: Update) -> Result<()> {
    ported.draft.notices.iter().for_each(ui::notice);
    let backends: Vec<&str> = ported.draft.original.builds.iter().map(|build| build.backend.as_str()).collect();
    let mut counts = vec![format!("{} written", ui::count(update.written.len(), "file"))];
    if !update.removed.is_empty() {
        counts.push(format!("{} removed", update.removed.len()));
    }
    if !update.changed.is_empty() {
        counts.push(format!("your changes to {} kept", update.changed.join(", ")));
    }
    ui::status(
        "Ported",
        format_args!("{} ({}) to {}: {}", ported.layout.name, backends.join(", "), out.display(), counts.join(", ")),
    );

    let mut problems = update.conflicts;
    let remaining = remaining(context, out, ported).unwrap_or_else(|error| vec![Problem { error, file: None }]);
    for Problem { error, file } in ported.draft.problems.iter().cloned().chain(remaining) {
        if file.is_some_and(|file| update.changed.contains(&file)) {
            ui::warning(&error);
        } else {
            problems.push(error);
        }
    }
    if problems.is_empty() {
        ui::status(
            "Next",
            process::quoted(&["kernel-builder".to_owned(), "test".to_owned(), out.display().to_string()]),
        );
        return Ok(());
    }
    let last = Error::new("the kernel is written, and the above is left to do by hand")
        .hint("make those changes in the kernel's folder: porting again keeps them");
    Error::all(problems.into_iter().chain([last]))
}

fn remaining(context: &Context, out: &Path, ported: &Ported) -> Result<Vec<Problem>> {
    let kernel = Kernel::open(context.catalogue(), out)?;
    let sources = Sources::read(&kernel.manifest)?;
    let (modules, errors) = audit::sources::modules_and_errors(&kernel.manifest, &sources.package);
    let mut found = port::remaining(ported, &kernel.manifest, &sources, &modules)?;
    let mut refusal = Error::all(errors).err();
    if found.iter().all(|problem| problem.file.is_some()) {
        // A plan refuses what no variant can have, such as a library to link.
        let mut variants = matrix::variants(&kernel, System::X86_64Linux)?;
        variants.retain(|variant| variant.exclusion().is_none());
        variants.sort_by_key(|variant| variant.name.backend());
        variants.reverse();
        variants.dedup_by_key(|variant| variant.name.backend());
        let options = PlanOptions::default();
        let mut planner = Planner::new(&kernel, &sources, &options);
        refusal = refusal.or_else(|| variants.iter().find_map(|variant| planner.plan(variant).err()));
    }
    found.extend(refusal.map(|error| Problem { error, file: None }));
    Ok(found)
}
