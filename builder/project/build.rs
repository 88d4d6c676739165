//! Builds the wheel of one cell, by running the project's own build in a sandbox.
//!
//! The sandbox has nothing of this machine: a copy of the source, the cell's Python and torch, pinned shell tools, and
//! the compiler wrappers. So the finished wheel can be stored under a hash of those.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Mutex,
};

use serde::{Deserialize, Serialize};

use super::{
    Cell,
    backend_run::{self, Answer, Hooks},
    compilers::{self, Compilers},
    diagnosis, failure,
    finish::{self, Finishing},
    layout::{self, Mount, Place},
    python::{self, BuildPython, Needs},
    source::{Project, Source},
    wrapper::{Report, Server},
};
use crate::{
    action::{Input, Key, SOURCE_DATE},
    backend::{self, instructions},
    compile::{
        PythonHeaders,
        trim::{self, PYTHON_HEADERS},
    },
    run::{RunOptions, local::sandbox::Sandbox, progress::Progress, service::Service, warnings::Warnings},
    support::{
        Error, Result, files,
        process::{self, Command, Finished},
        secrets, ui,
    },
    toolchain::{Check, Toolchains},
};

/// How many compiles a build may start for each job. The scheduler admits them; more would only make a build that has
/// failed wait longer for those that it has started.
const COMPILES_PER_JOB: usize = 2;

/// What the cells of one run share.
pub struct Builder<'a> {
    pub project: &'a Project,
    pub toolchains: &'a Toolchains<'a>,
    pub service: &'a Service<'a>,
    pub options: &'a RunOptions,
    pub warnings: &'a Warnings<'a>,
    pub full_headers: bool,
    /// Values that the build is given, and that nothing may show.
    pub private_values: &'a [&'a str],
}

#[derive(Default)]
pub struct Built {
    /// `None` for a shard. It lasts as long as the folder in which it was built.
    pub wheel: Option<PathBuf>,
    pub notes: Notes,
    /// `None` if no compiler was wrapped.
    pub report: Option<Report>,
    pub is_stored: bool,
}

/// What is stored beside a wheel.
#[derive(Default, Serialize, Deserialize)]
pub struct Notes {
    /// The GPU code that it has.
    pub archs: Vec<String>,
    pub warnings: Vec<String>,
    /// What the compilers have said of the project's files, as an action names them.
    pub compilers: String,
}

/// One run of the project's build.
pub(super) struct Run {
    pub finished: Finished,
    pub answer: Answer,
    report: Report,
    compilers_log: String,
    /// The folder that the backend writes to.
    pub out: PathBuf,
}

/// The requirements that a project declares, and those that the user adds.
pub fn requirements(project: &Project) -> Vec<String> {
    [&project.system.requires[..], &project.build.packages].concat()
}

/// The variables that tell a build the cell's architectures.
pub fn arch_variables(cell: &Cell) -> Vec<(&'static str, String)> {
    let installation = backend::of(cell.target().compute.backend).and_then(|definition| definition.installation);
    let mut variables = installation.map(|toolkit| (toolkit.arch_variables)(&cell.archs)).unwrap_or_default();
    variables.retain(|(_, value)| !value.is_empty());
    variables
}

/// Those that the user gives the build. If one names the architectures, the cell has them already.
pub fn users_variables(project: &Project, cell: &Cell) -> BTreeMap<String, String> {
    let of_archs = backend::of(cell.target().compute.backend).and_then(|definition| definition.archs_variable);
    let mut variables = project.build.variables.clone();
    variables.retain(|name, _| Some(name.as_str()) != of_archs);
    variables
}

/// The variables that tell a build how many compiles to start. Make is not told: a Makefile may count on its order.
pub fn job_variables(count: usize) -> [(&'static str, String); 2] {
    ["MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"].map(|name| (name, count.to_string()))
}

/// The same, for a build whose compiles the scheduler admits.
pub fn wrapped_job_variables(service: &Service) -> [(&'static str, String); 2] {
    job_variables(service.jobs() * COMPILES_PER_JOB)
}

/// Takes a line that a build has printed. `copy` is what it calls the project's folder.
pub fn show_line(line: &str, copy: &str, project: &Project, options: &RunOptions, progress: &Progress) {
    let line = line.replace(copy, &project.source.root().display().to_string());
    if options.print_logs {
        ui::line(&line);
    }
    progress.note_output(&line);
}

impl Builder<'_> {
    /// `folder` is an empty one in the service's scratch folder.
    pub fn build(&self, cell: &Cell, folder: &Path) -> Result<Built> {
        let key = self.key(cell, &requirements(self.project))?;
        if self.options.shard.is_none()
            && let Some((wheel, notes)) = self.service.result(key, folder)
            && let Ok(notes) = serde_json::from_str::<Notes>(&notes)
        {
            return Ok(Built { wheel: Some(wheel), notes, report: None, is_stored: true });
        }

        let (python, run) = self.run_with_requirements(cell, folder, None)?;
        // Without the other shards' objects, a link may fail.
        if self.options.shard.is_some() && (run.finished.status.success() || run.report.skipped > 0) {
            return Ok(Built { report: Some(run.report), ..Built::default() });
        }
        if !run.finished.status.success() {
            return Err(self.failure(cell, &run));
        }

        let Run { answer, report, compilers_log, out, .. } = run;
        let finishing = Finishing {
            cell,
            torch_version: &python.torch_version,
            has_local_version: self.project.build.has_local_version,
            source: self.project.source.root(),
            build_folders: &[layout::ROOT.to_owned()],
            switches: &diagnosis::switches(self.project, &answer.variables),
        };
        let finish::Finished { wheel, archs, mut warnings } =
            finish::finish(&backend_run::wheel(&out)?, &finishing, folder)?;
        for option in &report.native_options {
            warnings.push(format!(
                "the project compiles with `{option}`, so the wheel may run only on this machine's processor"
            ));
        }
        let notes = Notes { archs, warnings, compilers: compilers_log };
        self.service.put_result(key, &wheel, serde_json::to_string(&notes).expect("it holds only text"))?;
        Ok(Built { wheel: Some(wheel), notes, report: Some(report), is_stored: false })
    }

    /// Builds, with what the backend asks for installed. The wrappers only listen if there is a folder for their `notes`.
    pub(super) fn run_with_requirements(
        &self,
        cell: &Cell,
        folder: &Path,
        notes: Option<&Path>,
    ) -> Result<(BuildPython, Run)> {
        let mut requirements = requirements(self.project);
        let mut python = self.python(cell, &requirements)?;
        let mut run = self.run(cell, &python, Hooks::AskAndBuild, &folder.join("first"), notes)?;
        if run.finished.status.success() && !run.answer.lacks.is_empty() {
            requirements.append(&mut run.answer.lacks);
            python = self.python(cell, &requirements)?;
            run = self.run(cell, &python, Hooks::Build, &folder.join("second"), notes)?;
        }
        Error::all(run.report.error.clone())?;
        Ok((python, run))
    }

    pub(super) fn failure(&self, cell: &Cell, run: &Run) -> Error {
        let log = &self.without_private_values(&run.finished.output);
        let failure = diagnosis::Failure { project: self.project, cell, log, variables_read: &run.answer.variables };
        failure::explain(&failure, self.toolchains.cache)
    }

    fn without_private_values(&self, text: &str) -> String {
        secrets::hide_values(text, self.private_values.iter().copied())
    }

    /// Downloads all that [`Self::build`] would. Only the backend can say what it needs beyond the declared packages.
    pub fn fetch(&self, cell: &Cell, folder: &Path) -> Result<()> {
        if let Some((_, headers)) = python::for_gpu_code(cell) {
            self.toolchains.get(&headers, Check::Intact)?;
        }
        let declared = requirements(self.project);
        let lacks = self.run(cell, &self.python(cell, &declared)?, Hooks::Ask, folder, None)?.answer.lacks;
        self.python(cell, &[declared, lacks].concat()).map(drop)
    }

    /// A hash of all that the sandbox has. The builder is a part of that, since it wraps the compilers and finishes the
    /// wheel, and so is the processor, which a build may look at.
    fn key(&self, cell: &Cell, requirements: &[String]) -> Result<Key> {
        let Project { source, build, system, .. } = self.project;
        let python = BuildPython::id(self.toolchains, &Needs { cell, requirements, locked: &build.locked })?;
        let toolchain: Vec<_> =
            compilers::components(self.toolchains, &cell.toolchain)?.values().map(|it| it.id()).collect();
        let what = (source.sha256()?, source.subfolder(), build, system);
        let with = (python, toolchain, cell.to_string(), &cell.archs, cell.archs_origin, self.full_headers);
        Ok(Key::of_note("wheel", &(what, with, process::own_identity()?, instructions::this_processor())))
    }

    fn python(&self, cell: &Cell, requirements: &[String]) -> Result<BuildPython> {
        BuildPython::get(self.toolchains, &Needs { cell, requirements, locked: &self.project.build.locked })
    }

    /// The compilers, told where the sandbox has Python, torch and the build's own files.
    fn compilers(&self, cell: &Cell, python: &BuildPython) -> Result<Compilers> {
        let mut compilers = Compilers::get(self.toolchains, &cell.toolchain, Place::Sandbox)?;
        compilers.toolset.inputs.push((PYTHON_HEADERS.to_owned(), Input::toolchain(&python.headers)));
        compilers.toolset.python_for_gpu = python::for_gpu_code(cell).map(|(version, headers)| PythonHeaders {
            input: Input::toolchain(&headers),
            folder: layout::python_headers(version),
        });
        let packages = layout::site_packages(cell.python);
        let headers = layout::python_headers(cell.python);
        let is_torchs = |folder: &&String| folder.starts_with("torch") && folder.matches('/').count() == 1;
        let folders = &mut compilers.toolset.folders;
        folders.pinned.extend([
            (format!("{}/{headers}", layout::PYTHON), vec![format!("{PYTHON_HEADERS}/{headers}")]),
            (format!("{packages}/torch/include"), cell.toolchain.includes.iter().filter(is_torchs).cloned().collect()),
        ]);
        for (seen, place) in [(layout::PROJECT, "project"), (&packages, "packages"), (layout::ROOT, "other")] {
            folders.own.push((seen.to_owned(), place.to_owned()));
            folders.file_names.push(format!("src/{place}/="));
        }
        let abi = cell.python.abi_tag();
        folders.python_tags = vec![abi.replace("cp", "cpython-"), format!("{}-{abi}", cell.python.tag())];
        folders.may_trim = !self.full_headers && trim::is_compared(&cell.toolchain);
        Ok(compilers)
    }

    fn run(&self, cell: &Cell, python: &BuildPython, hooks: Hooks, folder: &Path, notes: Option<&Path>) -> Result<Run> {
        let compilers = self.compilers(cell, python)?;
        if hooks == Hooks::AskAndBuild {
            ui::status(
                if notes.is_some() { "Running" } else { "Building" },
                format_args!("{} ({cell})", self.project.name),
            );
        }
        let [out, temporary] = ["out", "tmp"].map(|name| folder.join(name));
        let socket = folder.join("socket");
        backend_run::prepare(&out, self.project, cell, layout::PROJECT, hooks)?;
        files::create_dir(&temporary.join("home"))?;
        let mut own = vec![
            Mount::Writable { real: out.clone(), seen: layout::OUT.to_owned() },
            Mount::Writable { real: temporary.clone(), seen: layout::TEMPORARY.to_owned() },
            Mount::Link { target: layout::TEMPORARY.to_owned(), seen: "/tmp".to_owned() },
            Mount::ReadOnly { real: socket.clone(), seen: layout::SOCKET.to_owned() },
        ];
        own.extend(notes.map(|notes| Mount::Writable { real: notes.to_owned(), seen: layout::LISTENING.to_owned() }));
        let copy = folder.join("source");
        self.project.source.copy_to(&copy)?;
        let mounts = [Source::mounts(&copy), python.mounts.clone(), compilers.mounts.clone(), own].concat();
        let command = self.command(&mounts, self.variables(cell, python, &compilers))?;

        let compilers_log = Mutex::new(String::new());
        let on_log = |name: &str, log: &str| {
            // What a build says while it tries the compiler is of no interest.
            if !log.is_empty() && self.project.source.root().join(name).is_file() {
                let log = diagnosis::as_in_actions(log);
                if !self.options.print_logs {
                    self.warnings.show_placed(&log);
                }
                *compilers_log.lock().expect("no holder panics") += &log;
            }
        };
        let server = Server {
            service: self.service,
            toolset: &compilers.toolset,
            project_folder: layout::PROJECT,
            on_log: &on_log,
            shard: self.options.shard,
        };
        let mut finished = None;
        let (step, mut report) = server.serve_during(&socket, || {
            self.service.timed("the project's own build", "backend", || {
                let ended = finished.insert(command.run_watched(|line| {
                    let line = &self.without_private_values(line);
                    show_line(line, layout::PROJECT, self.project, self.options, self.service.progress)
                }));
                ended.as_ref().map(|finished| finished.usage).unwrap_or_default()
            })
        })?;
        report.steps.ran.push(step);
        files::remove(&copy).and_then(|()| files::remove(&temporary)).ok();
        let finished = finished.expect("the build has run")?;
        let compilers_log = compilers_log.into_inner().expect("no holder panics");
        Ok(Run { finished, answer: backend_run::answer(&out)?, report, compilers_log, out })
    }

    fn variables(&self, cell: &Cell, python: &BuildPython, compilers: &Compilers) -> BTreeMap<String, String> {
        let mut variables = python.variables.clone();
        let usual = [
            ("HOME", format!("{}/home", layout::TEMPORARY)),
            ("PATH", [&compilers.path[..], &python.path].concat().join(":")),
            ("PYTHONHASHSEED", "0".to_owned()),
            ("PYTHONUNBUFFERED", "1".to_owned()),
            ("SOURCE_DATE_EPOCH", SOURCE_DATE.to_owned()),
            ("TMPDIR", layout::TEMPORARY.to_owned()),
            ("TZ", "UTC".to_owned()),
            ("USER", "builder".to_owned()),
            // There is no network. CMake gives a download up at once if it is the proxy that is not found.
            ("all_proxy", "http://no-network.invalid".to_owned()),
            ("no_proxy", "localhost,127.0.0.1".to_owned()),
        ];
        let all = usual.into_iter().chain(wrapped_job_variables(self.service)).chain(arch_variables(cell));
        variables.extend(all.map(|(name, value)| (name.to_owned(), value)));
        variables.extend(compilers.variables.clone());
        variables.extend(users_variables(self.project, cell));
        variables
    }

    fn command(&self, mounts: &[Mount], variables: BTreeMap<String, String>) -> Result<Command> {
        let sandbox = Sandbox::fetch(self.toolchains)?.checked().map_err(|_| {
            Error::new("a project's build runs only in a sandbox, and this machine allows none")
                .hint("allow unprivileged user namespaces; in Docker, give `--security-opt seccomp=unconfined --security-opt systempaths=unconfined`")
                .hint("or trust the project: `kernel-builder run -- pip wheel --no-build-isolation .` has the pinned compilers, and `--engine host` the installed ones")
        })?;
        let mut command = sandbox.for_project();
        for mount in mounts {
            command = match mount {
                Mount::ReadOnly { real, seen } => command.arguments([Path::new("--ro-bind"), real, seen.as_ref()]),
                Mount::Writable { real, seen } => command.arguments([Path::new("--bind"), real, seen.as_ref()]),
                Mount::Link { target, seen } => command.arguments(["--symlink", target, seen]),
            };
        }
        for (name, value) in &variables {
            command = command.arguments(["--setenv", name, value]);
        }
        let folder = format!("{}/{}", layout::PROJECT, self.project.source.subfolder());
        let script = format!("{}/{}", layout::OUT, backend_run::SCRIPT);
        let python = format!("{}/bin/python", layout::PYTHON);
        Ok(command.arguments(["--chdir", folder.trim_end_matches('/'), "--", &python, &script, layout::OUT]))
    }
}
