//! Admits steps by cores and by memory, for all variants together.

use std::{
    collections::BTreeSet,
    sync::{
        Condvar, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use super::sandbox::Sandbox;
use crate::{
    catalogue::Catalogue,
    engine::{
        machine::{self, Limits},
        unit::{Runner, Step, Workspace},
    },
    support::{Error, Result, process::Finished, size, ui},
    toolchain::{Check, Toolchains},
};

pub struct Scheduler {
    pub limits: Limits,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    running: usize,
    reserved: u64,
    /// Rank and ticket. Only the first is admitted, so a large step is never starved by small ones.
    waiting: BTreeSet<(usize, u64)>,
    tickets: u64,
}

/// A job and its memory, given back when dropped.
struct Permit<'a> {
    scheduler: &'a Scheduler,
    memory: u64,
}

impl Scheduler {
    pub fn new(limits: Limits) -> Self {
        Self { limits, state: Mutex::default(), changed: Condvar::new() }
    }

    /// Waits for a job and `memory`. A step that wants more than there is runs alone.
    fn admit(&self, rank: usize, memory: u64) -> Permit<'_> {
        let memory = memory.clamp(1, self.limits.memory.max(1));
        let mut state = self.state.lock().expect("no holder panics");
        state.tickets += 1;
        let place = (rank, state.tickets);
        state.waiting.insert(place);
        let must_wait = |state: &mut State| {
            let fits = state.running < self.limits.jobs && memory <= self.limits.memory.saturating_sub(state.reserved);
            state.waiting.first() != Some(&place) || !(fits || state.running == 0)
        };
        let mut state = self.changed.wait_while(state, must_wait).expect("no holder panics");
        state.waiting.remove(&place);
        state.running += 1;
        state.reserved += memory;
        self.changed.notify_all();
        Permit { scheduler: self, memory }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut state = self.scheduler.state.lock().expect("no holder panics");
        state.running -= 1;
        state.reserved -= self.memory;
        self.scheduler.changed.notify_all();
    }
}

/// Runs the steps of one unit, each when the scheduler admits it.
pub struct Scheduled<'a> {
    pub scheduler: &'a Scheduler,
    pub sandbox: Option<&'a Sandbox>,
    pub toolchains: &'a Toolchains<'a>,
    pub workspace: &'a Workspace<'a>,
    pub name: &'a str,
    /// Lower goes first.
    pub rank: usize,
    /// What a step is expected to need.
    pub expected_memory: &'a (dyn Fn() -> u64 + Sync),
    /// The most that one has taken.
    pub peak: AtomicU64,
}

impl Runner for Scheduled<'_> {
    fn run(&self, step: &Step) -> Result<Finished> {
        let command = match self.sandbox {
            None => self.workspace.command(step),
            Some(sandbox) if step.needs_shell => {
                let bash = self.toolchains.get(Catalogue::get().tool("bash")?, Check::Intact)?;
                sandbox.command(self.workspace, step, Some(&bash))
            }
            Some(sandbox) => sandbox.command(self.workspace, step, None),
        };
        let mut memory = (self.expected_memory)().max(self.peak.load(Ordering::Relaxed));
        loop {
            let permit = self.scheduler.admit(self.rank, memory);
            let finished = command.run()?;
            drop(permit);
            self.peak.fetch_max(finished.peak_memory, Ordering::Relaxed);
            machine::check_space(finished.status.success(), &finished.output, &self.workspace.folder)?;
            if !machine::ran_out_of_memory(&finished) {
                return Ok(finished);
            }
            let reached = size::show(finished.peak_memory);
            if memory >= self.scheduler.limits.memory || self.scheduler.limits.jobs == 1 {
                return Err(Error::new(format!(
                    "the compiler of {} was killed for lack of memory at {reached}, though it ran alone",
                    self.name
                ))
                .hint("give the build more memory, or split the file"));
            }
            ui::warning(&Error::new(format!(
                "the compiler of {} was killed for lack of memory at {reached}; trying again alone",
                self.name
            )));
            memory = u64::MAX;
        }
    }

    fn width(&self) -> usize {
        self.scheduler.limits.jobs_per_unit
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::Barrier, thread};

    use super::*;

    /// The most steps that ran at once, of eight that each want `memory`. At least `expected` do, or this hangs.
    fn most_at_once(jobs: usize, limit: u64, memory: u64, expected: usize) -> usize {
        let scheduler = Scheduler::new(Limits { jobs, jobs_per_unit: jobs, memory: limit });
        let together = Barrier::new(expected);
        let ranks: Vec<usize> = (0..8).collect();
        let seen = crate::support::parallel::map(&ranks, 8, |&rank| {
            let _permit = scheduler.admit(rank, memory);
            together.wait();
            thread::yield_now();
            let running = scheduler.state.lock().unwrap().running;
            together.wait();
            running
        });
        seen.into_iter().max().unwrap()
    }

    #[test]
    fn jobs_and_memory_both_limit() {
        assert_eq!(most_at_once(4, 2048, 100, 4), 4);
        assert_eq!(most_at_once(8, 2048, 700, 2), 2);
        assert_eq!(most_at_once(8, 2048, u64::MAX, 1), 1);
    }
}
