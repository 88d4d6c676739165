//! Gets the results of one unit's actions: from the store, or else by having the engine execute them.

use std::{
    path::PathBuf,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use super::{
    executor::{Ended, Execution},
    scheduler::{Demand, Permit},
    session::Session,
    staging::Stage,
    timings::{Step, Steps},
};
use crate::{
    action::{Action, Input, Node, NodeState, OUT, Output, Program, Record, Runner},
    plan::{Plan, trim},
    support::{Error, Result, digest::Sha256, files, size, turns::Turn, ui},
    toolchain::Check,
};

/// How many of a unit's architectures are looked up at once in a shared cache.
const LOOK_UPS_PER_UNIT: usize = 4;

/// What is expected of a unit's actions, from earlier builds and from its neighbours in this one.
pub trait Forecast: Sync {
    fn demand(&self, action: &Action) -> Demand;

    /// Called when a compiler is about to run.
    fn announce(&self, _action: &Action) {}

    fn learn(&self, _step: &Step) {}
}

/// Goes by what each action says of itself, and keeps it here: a link would have to send every object along.
pub struct Unforeseen;

impl Forecast for Unforeseen {
    fn demand(&self, action: &Action) -> Demand {
        Demand { urgency: u64::MAX, memory: action.memory, prefers_here: true }
    }
}

pub struct Worker<'a> {
    session: &'a Session<'a>,
    /// Of the unit's source, or "the link".
    name: &'a str,
    /// Without one, it executes nothing, and fails on what the store lacks.
    forecast: Option<&'a dyn Forecast>,
    /// Whether its results stay on this machine: they are tuned to it, or come of a tool that ran without a sandbox.
    is_private: AtomicBool,
    steps: Mutex<Steps>,
}

impl<'a> Worker<'a> {
    pub fn new(session: &'a Session, name: &'a str, forecast: Option<&'a dyn Forecast>, plan: &Plan) -> Self {
        Self { session, name, forecast, is_private: AtomicBool::new(plan.is_tuned()), steps: Mutex::default() }
    }

    pub fn is_private(&self) -> bool {
        self.is_private.load(Ordering::Relaxed)
    }

    /// Keeps all that it makes from now on out of a shared cache.
    pub fn make_private(&self) {
        self.is_private.store(true, Ordering::Relaxed);
    }

    /// What is made of a private result is private. Trimming is not shared either, but only since it is quick.
    fn note_origin(&self, action: &Action, record: &Record) {
        if !record.is_portable && matches!(action.program, Program::Tool) {
            self.make_private();
        }
    }

    /// What it has run, and what it has found in the store.
    pub fn steps_so_far(&self) -> Steps {
        self.tally().clone()
    }

    fn tally(&self) -> MutexGuard<'_, Steps> {
        self.steps.lock().expect("no holder panics")
    }

    /// The node's key, after the nodes that it depends on have run.
    fn key(&self, node: &Node) -> Result<Sha256> {
        for need in node.action.needs() {
            let Record { failure, log, .. } = self.run(&need.maker)?;
            if let Some(failure) = failure {
                return Err(Error::new(format!("the {} step failed ({failure})", need.maker.action.kind)).note(log));
            }
        }
        self.session.key(&node.action)
    }

    fn take_record(&self, node: &Node, state: &mut NodeState, key: Sha256) -> bool {
        state.record = self.session.record(key);
        if let Some(record) = &state.record {
            self.note_origin(&node.action, record);
            self.tally().count_cached(&node.action.kind);
        }
        state.record.is_some()
    }

    /// Runs the action, stores what it gives, and puts that in `state`.
    fn execute(&self, action: &Action, state: &mut NodeState) -> Result<Record> {
        let forecast = self.forecast.ok_or_else(|| Error::new("the store lacks a step"))?;
        let mut demand = forecast.demand(action);
        let (stage, ended) = loop {
            if let Some(done) = self.attempt(action, &mut demand, forecast)? {
                break done;
            }
        };
        let Ended { failure, log, was_isolated, .. } = ended;
        let (folder, outputs) = stage.finish()?;
        let record = Record { failure, log, outputs, is_portable: was_isolated && !self.is_private() };
        self.note_origin(action, &record);
        let is_whole = action.kept.iter().all(|name| record.outputs.contains_key(name));
        if record.failure.is_none() && is_whole {
            for name in &action.kept {
                self.session.store().put_output(record.outputs[name], &folder.path().join(OUT).join(name))?;
            }
            // Not the key that was looked up: an input that was made again may have come out otherwise.
            self.session.put_record(self.session.key(action)?, &record)?;
        }
        state.folders.push(folder);
        state.record = Some(record.clone());
        Ok(record)
    }

    /// `None` if it has to be tried again, with what is now in `demand`.
    fn attempt(&self, action: &Action, demand: &mut Demand, forecast: &dyn Forecast) -> Result<Option<(Stage, Ended)>> {
        let session = self.session;
        // Before there is a permit, since an input may have to be made again.
        let stage = session.stager.stage(action, &|input| match input {
            Input::Toolchain(_, component) => session.toolchains.get(component, Check::Intact),
            Input::Output(output) => self.open(output),
            Input::Files(_) => unreachable!("the stager writes those"),
        })?;
        let is_tool = matches!(action.program, Program::Tool);
        let permit = if is_tool || session.scheduler.machines[0].jobs > 0 {
            let lost = || {
                Error::new("no remote builder is left")
                    .hint("build again, or raise --max-jobs; finished steps are kept")
            };
            Some(session.scheduler.admit(*demand).ok_or_else(lost)?)
        } else {
            None
        };
        if session.is_stopped() {
            return Err(Error::new("the build has stopped"));
        }
        let (machine, started) = (permit.as_ref().map_or(0, Permit::machine), Instant::now());
        let is_compiler = is_tool && !action.kept.is_empty();
        if is_compiler {
            forecast.announce(action);
        }
        let own = |log| {
            Execution::Ended(Ended { log, was_isolated: !matches!(action.program, Program::Trim), ..Ended::default() })
        };
        let execution = match action.program {
            Program::Tool => session.executor.execute(action, &stage, machine)?,
            Program::Trim => own(trim::run(action, &stage.mounts, &session.lender, &stage.out())?),
            Program::Function(function) => own(function(&action.words, &stage.out()).map(|()| String::new())?),
        };
        let place = session.scheduler.machines[machine].name.clone();
        match execution {
            Execution::Ended(ended) if ended.was_reused => {
                self.tally().count_cached(&action.kind);
                Ok(Some((stage, ended)))
            }
            Execution::Ended(ended) => {
                let step = Step {
                    unit: self.name.to_owned(),
                    kind: action.kind.clone(),
                    start: (started - session.started).as_secs_f64(),
                    seconds: started.elapsed().as_secs_f64(),
                    usage: ended.usage,
                    machine: place,
                    is_compiler,
                };
                forecast.learn(&step);
                self.tally().ran.push(step);
                Ok(Some((stage, ended)))
            }
            Execution::OutOfMemory(peak) => {
                let killed =
                    format!("the compiler of {} was killed for lack of memory at {}", self.name, size::show(peak));
                if permit.is_some_and(|permit| permit.is_alone()) {
                    return Err(Error::new(format!("{killed}, though it ran alone"))
                        .hint("give the build more memory, or split the file"));
                }
                ui::warning(&Error::new(format!("{killed}; trying again alone")));
                *demand = Demand { memory: u64::MAX, prefers_here: false, ..*demand };
                Ok(None)
            }
            Execution::MachineLost(cause) => {
                if session.scheduler.retire(machine) {
                    let lost = format!("{} is lost, and its work goes to other machines", place.unwrap_or_default());
                    ui::warning(&Error::new(lost).note(cause));
                }
                Ok(None)
            }
        }
    }

    /// The output's path, if this run has made or fetched it.
    fn at_hand(state: &NodeState, name: &str) -> Option<PathBuf> {
        state.folders.iter().rev().map(|folder| folder.path().join(OUT).join(name)).find(|path| path.exists())
    }

    fn fetch(&self, state: &mut NodeState, output: &Output) -> Result<Option<PathBuf>> {
        let sha256 = state.record.as_ref().and_then(|record| record.outputs.get(&output.name));
        let Some(&sha256) = sha256.filter(|_| output.maker.action.kept.contains(&output.name)) else { return Ok(None) };
        let folder = files::temporary_folder(self.session.scratch)?;
        let path = folder.path().join(OUT).join(&output.name);
        if !self.session.fetch(sha256, &path)? {
            return Ok(None);
        }
        state.folders.push(folder);
        Ok(Some(path))
    }
}

// A thread locks a node, then its key, and then only nodes that this one depends on. So none waits in a circle.
impl Runner for Worker<'_> {
    fn run(&self, node: &Arc<Node>) -> Result<Record> {
        let mut state = node.state();
        if state.record.is_none() {
            let key = self.key(node)?;
            let _turn = self.session.turns.take(key);
            if !self.take_record(node, &mut state, key) {
                return self.execute(&node.action, &mut state);
            }
        }
        Ok(state.record.clone().unwrap_or_default())
    }

    fn recall(&self, node: &Arc<Node>) -> Result<bool> {
        let mut state = node.state();
        Ok(state.record.is_some() || self.take_record(node, &mut state, self.key(node)?))
    }

    fn open(&self, output: &Output) -> Result<PathBuf> {
        self.run(&output.maker)?;
        output.sha256()?;
        let (node, mut state) = (&output.maker, output.maker.state());
        if let Some(path) = Self::at_hand(&state, &output.name) {
            return Ok(path);
        }
        // Another unit may be making it just now.
        let is_kept = node.action.kept.contains(&output.name);
        let _turn = if is_kept { Some(self.session.turns.take(self.key(node)?)) } else { None };
        if let Some(path) = self.fetch(&mut state, output)? {
            return Ok(path);
        }
        let Record { failure, log, .. } = self.execute(&node.action, &mut state)?;
        self.tally().forget_cached(&node.action.kind);
        let path = Self::at_hand(&state, &output.name).filter(|_| failure.is_none());
        path.ok_or_else(|| {
            Error::new(format!("the {} step, which once succeeded, has failed", node.action.kind)).note(log)
        })
    }

    fn store_as(&self, node: &Arc<Node>, key: Sha256) -> Result<()> {
        self.session.put_record(key, &self.run(node)?)
    }

    fn remember(&self, topic: Sha256, note: &str) -> Result<()> {
        let is_portable = !self.is_private();
        self.session.put_record(topic, &Record { log: note.to_owned(), is_portable, ..Record::default() })
    }

    fn remembered(&self, topic: Sha256) -> Option<String> {
        Some(self.session.record(topic)?.log)
    }

    fn discard(&self, output: Sha256) -> Result<()> {
        self.session.store().remove_output(output)
    }

    fn take_turn(&self, topic: Sha256) -> Turn<'_, Sha256> {
        self.session.turns.take(topic)
    }

    fn width(&self) -> usize {
        match self.forecast {
            Some(_) => self.session.limits.jobs_per_unit,
            None if self.session.is_shared() => LOOK_UPS_PER_UNIT,
            None => 1,
        }
    }
}
