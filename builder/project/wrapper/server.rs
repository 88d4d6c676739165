//! The builder's side: it answers the wrappers of one build.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, io,
    path::Path,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use super::{
    Folders,
    command_line::is_trial,
    options,
    protocol::{Channel, Reply, Request, Unit},
    socket,
};
use crate::{
    action::{Entry, Input},
    backend::{self, Language, instructions},
    compile::{Compile, Driver, Files, PythonHeaders, trim::PYTHON_HEADERS},
    plan::shard::Shard,
    run::{
        diagnosis,
        service::{Served, Service},
        timings::Steps,
    },
    support::{Error, IoContext, Result, digest::Sha256, process, relative, ui},
};

/// What the actions of one build have in common.
pub struct Toolset {
    /// What an action may read of the toolchain.
    pub inputs: Vec<(String, Input)>,
    pub shell: Option<Input>,
    pub python_for_gpu: Option<PythonHeaders>,
    /// What a compiler needs in an action beyond the usual variables.
    pub environment: BTreeMap<String, String>,
    pub folders: Folders,
    /// What the line numbers of GPU code are to call `src`.
    pub source_folder: &'static str,
}

pub struct Server<'a> {
    pub service: &'a Service<'a>,
    pub toolset: &'a Toolset,
    /// The folder that messages leave out of a path.
    pub project_folder: &'a str,
    /// Takes a source's name and what its compiler has printed, with paths as the build sees them.
    pub on_log: &'a (dyn Fn(&str, &str) + Sync),
    /// Only this share of the GPU's units is compiled. The others get empty objects.
    pub shard: Option<Shard>,
}

/// What became of a build's compiles. The counts are units.
#[derive(Default)]
pub struct Report {
    pub compiled: usize,
    pub cached: usize,
    /// Needed torch's full headers after all.
    pub fell_back: usize,
    /// Went to the real compiler.
    pub passed_on: usize,
    /// Belong to another shard.
    pub skipped: usize,
    pub steps: Steps,
    /// The options that tune code to this machine's processor.
    pub native_options: BTreeSet<String>,
    /// A fault of the machine, which has stopped the build.
    pub error: Option<Error>,
}

struct Connection<'a> {
    server: &'a Server<'a>,
    report: &'a Mutex<Report>,
    channel: Channel,
    /// Whether the build only tries the compiler. That is no unit of the project's.
    is_trial: bool,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} compiled, {} cached", ui::count(self.compiled, "unit"), self.cached)?;
        for (count, whom) in [(self.passed_on, "the real compiler"), (self.skipped, "other shards")] {
            if count > 0 {
                write!(f, ", {count} left to {whom}")?;
            }
        }
        Ok(())
    }
}

impl Server<'_> {
    /// Listens at `path` while `build` runs.
    pub fn serve_during<T>(&self, path: &Path, build: impl FnOnce() -> T) -> Result<(T, Report)> {
        let listener = socket::listen(path).doing("listen at", path)?;
        let report = Mutex::new(Report::default());
        let has_ended = AtomicBool::new(false);
        let result = thread::scope(|scope| {
            scope.spawn(|| {
                for stream in listener.incoming().take_while(|_| !has_ended.load(Ordering::SeqCst)).flatten() {
                    let mut connection =
                        Connection { server: self, report: &report, channel: Channel(stream), is_trial: false };
                    // A wrapper that has gone away needs no answer.
                    scope.spawn(move || drop(connection.answer()));
                }
            });
            let result = build();
            has_ended.store(true, Ordering::SeqCst);
            // This ends the wait for the next wrapper.
            drop(socket::connect(path));
            result
        });
        Ok((result, report.into_inner().expect("no holder panics")))
    }
}

impl Connection<'_> {
    fn report(&self) -> MutexGuard<'_, Report> {
        self.report.lock().expect("no holder panics")
    }

    fn answer(&mut self) -> io::Result<()> {
        let server = self.server;
        self.channel.send(&server.toolset.folders)?;
        let Request { command_line, subject, language, unit } = self.channel.receive()?;
        let name =
            subject.strip_prefix(server.project_folder).map_or(&subject[..], |rest| rest.trim_start_matches('/'));
        let verb = if language == Language::Link { "Linking" } else { "Compiling" };
        ui::detail(verb, format_args!("{name}: {}", process::quoted(&command_line)));
        let options =
            command_line.iter().flat_map(|argument| options::handed_on(argument.trim_start_matches("-Xcompiler=")));
        self.report().native_options.extend(options.filter(|it| instructions::is_native(it)).map(str::to_owned));

        self.is_trial = is_trial(command_line.iter().chain([&subject]));
        server.service.progress.start(name);
        let answered = self.work_on(name, language, unit);
        server.service.progress.end(name);
        answered
    }

    fn work_on(&mut self, name: &str, language: Language, unit: Result<Unit, String>) -> io::Result<()> {
        let obstacle = match unit {
            Ok(unit) if self.is_for_other_shard(&unit, language) => {
                self.report().skipped += 1;
                return self.send_object(String::new(), &[]);
            }
            Ok(unit) => match self.receive_files(&unit)?.and_then(|()| self.compile(name, language, &unit)) {
                Ok(Served { object: Some(object), log, .. }) => return self.send_object(log, &object),
                Ok(Served { log, .. }) => {
                    format!("as an action it has failed with\n{}", diagnosis::first_error("".as_ref(), &log))
                }
                Err(error) => {
                    let reply = Reply::Stop(error.message().to_owned());
                    self.report().error.get_or_insert(error);
                    return self.channel.send(&reply);
                }
            },
            Err(obstacle) => obstacle,
        };
        if language != Language::Link && !self.is_trial {
            ui::detail("Passing on", format_args!("{name} to the real compiler: {obstacle}"));
            self.report().passed_on += 1;
        }
        let step = self.server.service.admit(name, language, || {
            // The wrapper closes the socket when the real program has ended.
            drop(self.channel.send(&Reply::RunReal).and_then(|()| io::copy(&mut self.channel.0, &mut io::sink())));
        });
        self.report().steps.ran.push(step);
        Ok(())
    }

    fn is_for_other_shard(&self, unit: &Unit, language: Language) -> bool {
        language.is_for_gpu()
            && !self.is_trial
            && self.server.shard.is_some_and(|shard| !shard.has_source(&unit.source))
    }

    fn send_object(&mut self, log: String, object: &[u8]) -> io::Result<()> {
        self.channel.send(&Reply::Compiled { log })?;
        self.channel.send_bytes(object)
    }

    /// Gets the unit's files that the service lacks. The inner error is this machine's.
    fn receive_files(&mut self, unit: &Unit) -> io::Result<Result<()>> {
        let service = self.server.service;
        let mut paths = unit.files.keys().chain(&unit.folders).chain(&unit.withheld);
        let stays_inside = paths.all(|path| relative::join("", path).as_ref() == Some(path));
        if !stays_inside || !unit.files.contains_key(&unit.source) || unit.arguments.is_empty() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let wanted: BTreeSet<Sha256> = unit.files.values().copied().filter(|it| !service.has_source(*it)).collect();
        self.channel.send(&Reply::Send(wanted.iter().copied().collect()))?;
        let mut kept = Ok(());
        for _ in &wanted {
            let content = self.channel.receive_bytes()?;
            kept = kept.and_then(|()| service.keep_source(&content));
        }
        Ok(kept)
    }

    fn compile(&self, name: &str, language: Language, unit: &Unit) -> Result<Served> {
        let Server { service, toolset, .. } = self.server;
        let (source, headers) = (unit.files.iter())
            .map(|(path, sha256)| (path.clone(), Entry::File(*sha256, service.source_path(*sha256))))
            .partition::<Vec<_>, _>(|(path, _)| *path == unit.source);
        let marks = unit.withheld.iter().map(|path| (path.clone(), Entry::Withheld));
        let files = Files {
            source: Input::files(source),
            headers: Input::files(headers),
            folders: unit.folders.iter().cloned().collect(),
            withheld: Some(Input::files(marks)),
            generated: Input::files([]),
            all: None,
            are_read_throughout: false,
        };
        let steps = backend::ALL.into_iter().filter_map(|it| it.steps).find(|steps| steps.language == language);
        let driver = match steps {
            Some(steps) => Driver::Stepwise(steps),
            None if unit.is_gcc => Driver::Gcc { is_cxx: language == Language::Cxx },
            None => Driver::Plain,
        };
        let real_folders = if unit.has_line_information {
            BTreeMap::from([("src".to_owned(), toolset.source_folder.to_owned())])
        } else {
            BTreeMap::new()
        };
        // Trimming knows what a unit reads. Without it, one that searches nothing of torch or Python is the same for all.
        let may_read = |mount: &str| {
            let is_cells = mount == PYTHON_HEADERS || mount.starts_with("torch");
            !is_cells || unit.may_trim || unit.arguments.iter().any(|it| it.contains(&format!("{mount}/")))
        };
        let toolchain: Vec<_> = toolset.inputs.iter().filter(|(mount, _)| may_read(mount)).cloned().collect();
        let compile = Compile {
            arguments: unit.arguments.clone(),
            environment: &toolset.environment,
            source: &unit.source,
            identity: &unit.identity,
            driver,
            toolchain: &toolchain,
            shell: toolset.shell.clone(),
            files,
            conversion: None,
            may_trim: unit.may_trim,
            python_for_gpu: toolset.python_for_gpu.as_ref(),
            unique_name: None,
            has_debug_information: unit.has_line_information,
            real_folders: &real_folders,
            memory: language.assumed_memory(),
        };
        let served = service.compile(name, language, &compile)?;
        let mut report = self.report();
        report.steps.add(served.steps.clone());
        if served.object.is_some() && !self.is_trial {
            if served.steps.has_compiled() {
                report.compiled += 1;
            } else {
                report.cached += 1;
            }
            report.fell_back += usize::from(served.has_fallen_back);
            (self.server.on_log)(name, &toolset.folders.as_seen(&served.log));
        }
        Ok(served)
    }
}
