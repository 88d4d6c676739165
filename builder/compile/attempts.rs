//! The attempts at one compile, each with more headers than the last.

use std::path::Path;

use super::{
    Compile, Compiled, Compiler, Driver,
    blame::{self, Blame},
    host,
    precompiled::Precompiled,
    python,
    trim::{self, PythonNeed, Trimmed},
};
use crate::{
    action::{Action, Entry, Halt, Input, Key, Node, OBJECT, OUT, Outcome, Output, Runner},
    backend::{CompilerRun, Conversion},
    support::{Result, assets},
};

pub struct Attempts<'a> {
    compiler: &'a Compiler<'a>,
    compile: &'a Compile<'a>,
    /// Those that the compiler has refused in this run. A crash is not among them.
    refusals: Vec<Refusal>,
}

/// What one attempt is given.
struct Attempt {
    /// The layers of `src/`.
    sources: Vec<Input>,
    torch: TorchHeaders,
    python: PythonNeed,
    are_read_throughout: bool,
}

enum TorchHeaders {
    None,
    Trimmed(Output),
    Full,
}

struct Refusal {
    note: Key,
    log: String,
}

impl<'a> Attempts<'a> {
    pub fn new(compiler: &'a Compiler, compile: &'a Compile) -> Self {
        Self { compiler, compile, refusals: Vec::new() }
    }

    pub fn first_action(&self) -> Action {
        self.action(&self.first())
    }

    pub fn run_all(mut self, runner: &dyn Runner) -> Result<Compiled, Halt> {
        let mut attempt = self.first();
        self.convert(&attempt, runner)?;
        let mut fell_back = None;
        if let TorchHeaders::Trimmed(overlay) = &attempt.torch {
            let record = runner.run(&overlay.maker)?;
            attempt.python = trim::python_need(&record);
            match Trimmed::of(record) {
                Trimmed::Overlay => {}
                Trimmed::NoHeaderNeeded => attempt.torch = TorchHeaders::None,
                Trimmed::AllHeadersNeeded { why } => {
                    attempt.torch = TorchHeaders::Full;
                    fell_back = Some(why);
                }
            }
        }
        let mut outcome = self.run(&attempt, runner)?;
        if matches!(attempt.torch, TorchHeaders::Trimmed(_)) {
            // A compiler that crashed may not do so again, and the full headers would give other bytes.
            if outcome.failure.is_some() && !blame::is_refusal(&outcome.log) {
                outcome = self.run(&attempt, runner)?;
            }
            if outcome.failure.is_some() && self.may_blame_trimming(&attempt, &outcome.log, runner)? {
                fell_back = Some(outcome.log);
                attempt = Attempt { torch: TorchHeaders::Full, python: PythonNeed::Everywhere, ..attempt };
                outcome = self.run(&attempt, runner)?;
            }
        }
        if outcome.failure.is_some()
            && let Some(all) = &self.compile.files.all
            && self.may_miss_a_file(&attempt, all, &outcome.log, runner)?
        {
            let sources = self.converted(vec![all()]);
            attempt = Attempt {
                sources,
                torch: TorchHeaders::Full,
                python: PythonNeed::Everywhere,
                are_read_throughout: true,
            };
            self.convert(&attempt, runner)?;
            outcome = self.run(&attempt, runner)?;
        }
        // Later builds go straight to the attempt that succeeded. If none did, nothing is stored.
        if outcome.failure.is_none() {
            for Refusal { note, log } in &self.refusals {
                runner.put_note(*note, log)?;
            }
        }
        Ok(Compiled { outcome, fell_back })
    }

    fn first(&self) -> Attempt {
        let files = &self.compile.files;
        let sources = self.converted(vec![files.headers.clone(), files.source.clone()]);
        let torch = if self.compile.may_trim {
            TorchHeaders::Trimmed(trim::overlay(self.for_trimming(&sources), &self.compiler.indexes))
        } else if self.compile.toolchain.iter().any(|(mount, _)| mount == "torch") {
            TorchHeaders::Full
        } else {
            TorchHeaders::None
        };
        Attempt { sources, torch, python: PythonNeed::Everywhere, are_read_throughout: files.are_read_throughout }
    }

    fn run(&mut self, attempt: &Attempt, runner: &dyn Runner) -> Result<Outcome, Halt> {
        let action = self.action(attempt);
        let note = Key::of_note("refusal", &Key::of(&action)?);
        if let Some(log) = runner.note(note) {
            return Ok(Outcome { node: Node::new(action), failure: Some("as in an earlier build".to_owned()), log });
        }
        let compile = self.compile;
        let outcome = match compile.driver {
            Driver::Stepwise(steps) => {
                let python = if attempt.python == PythonNeed::OnHost { compile.python_for_gpu } else { None };
                let run = CompilerRun {
                    action,
                    source: compile.source,
                    identity: compile.identity,
                    is_read_throughout: attempt.are_read_throughout,
                    reads_torch: !matches!(attempt.torch, TorchHeaders::None),
                    real_folders: compile.real_folders,
                    shell: compile.shell.clone(),
                    adapt_for_gpu: &|action| python.into_iter().for_each(|python| python.give_to(action)),
                };
                (steps.compile)(run, runner)?
            }
            _ if attempt.are_read_throughout => Outcome::of(action, runner)?,
            driver => match Precompiled::of(self.compiler.precompiling, compile, &action)? {
                Some(precompiled) => precompiled.compile(runner)?,
                None => host::compile(action, matches!(driver, Driver::Gcc { .. }), runner)?,
            },
        };
        if outcome.failure.is_some() && blame::is_refusal(&outcome.log) {
            self.refusals.push(Refusal { note, log: outcome.log.clone() });
        }
        Ok(outcome)
    }

    /// Whether a compile with trimmed headers that has printed `log` could succeed with the full ones.
    fn may_blame_trimming(&self, attempt: &Attempt, log: &str, runner: &dyn Runner) -> Result<bool, Halt> {
        match blame::of(log) {
            Blame::Author => Ok(false),
            Blame::Unknown => Ok(true),
            Blame::Name(missing) | Blame::Header(missing) => {
                trim::may_hide(self.for_trimming(&attempt.sources), &missing, &self.compiler.indexes, runner)
            }
        }
    }

    /// Whether a compile that has printed `log` could succeed with every file, and all of torch's.
    fn may_miss_a_file(
        &self,
        attempt: &Attempt,
        all: &dyn Fn() -> Input,
        log: &str,
        runner: &dyn Runner,
    ) -> Result<bool, Halt> {
        let Blame::Header(header) = blame::of(log) else { return Ok(blame::misses_a_file(log)) };
        let all = all();
        let mut paths = all.listing().into_iter().flat_map(|listing| listing.entries().keys());
        let has_namesake = paths.any(|path| Path::new(path).file_name() == Path::new(&header).file_name());
        // Converting may rename a file.
        if has_namesake || self.compile.conversion.is_some() {
            return Ok(true);
        }
        Ok(self.compile.may_trim && self.may_blame_trimming(attempt, log, runner)?)
    }

    /// The whole command line, as one action.
    fn action(&self, attempt: &Attempt) -> Action {
        let files = &self.compile.files;
        let mut layers = vec![Input::folders(&files.folders)];
        layers.extend(files.withheld.clone());
        layers.extend_from_slice(&attempt.sources);
        let mut action = self.with_toolchain("compile", self.compile.arguments.clone(), &layers);
        action.kept = vec![OBJECT.to_owned()];
        action.add("generated", files.generated.clone());
        // Without torch's own folder it cannot mix trimmed and full headers.
        if !matches!(attempt.torch, TorchHeaders::Full) {
            action.inputs.retain(|(path, _)| path != "torch");
        }
        if let TorchHeaders::Trimmed(overlay) = &attempt.torch {
            action.add(trim::OVERLAY, Input::Output(overlay.clone()));
        }
        if attempt.python == PythonNeed::None {
            python::WITHHELD.give_to(&mut action);
        }
        action
    }

    /// The compile as trimming is to see it.
    fn for_trimming(&self, sources: &[Input]) -> Action {
        let mut arguments = self.compile.arguments.clone();
        if let Some(name) = self.compile.unique_name {
            arguments = arguments.iter().map(|argument| argument.replace(name, "")).collect();
        }
        let mut action = self.with_toolchain("trim", arguments, sources);
        action.add("generated", self.compile.files.generated.clone());
        action
    }

    /// `sources` as the compiler is to see them.
    fn converted(&self, sources: Vec<Input>) -> Vec<Input> {
        let Some(Conversion { name, script, variables, .. }) = self.compile.conversion else { return sources };
        let to = format!("{OUT}/src");
        let python = ["python/bin/python3.12", "-IBS", "-Xutf8", "-c", assets::text(script)];
        let arguments = python.into_iter().chain(["torch", "src", &to, "generated/list"]).map(str::to_owned).collect();
        let mut action = self.with_toolchain(name, arguments, &sources);
        action.environment.extend(variables.iter().map(|&(name, value)| (name.into(), value.into())));
        action.add("generated", Input::files([("list".to_owned(), Entry::Text(self.compile.source.to_owned()))]));
        vec![Input::Output(Node::new(action).output("src"))]
    }

    /// Runs the conversion that gives the attempt its sources, if there is one.
    fn convert(&self, attempt: &Attempt, runner: &dyn Runner) -> Result<(), Halt> {
        if let (Some(conversion), [Input::Output(sources)]) = (self.compile.conversion, &attempt.sources[..]) {
            let record = runner.run(&sources.maker)?;
            if record.failure.is_some() {
                return Err((conversion.failure)(&record.log).context(self.compile.source).into());
            }
        }
        Ok(())
    }

    fn with_toolchain(&self, kind: &str, arguments: Vec<String>, sources: &[Input]) -> Action {
        let mut action = Action::new(kind, arguments, self.compile.environment, self.compile.memory);
        action.inputs = self.compile.toolchain.to_vec();
        for layer in sources {
            action.add("src", layer.clone());
        }
        action
    }
}
