//! One plan on its way through the local engine.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard},
    time::Instant,
};

use super::{
    history::{History, Past},
    keys::Keys,
};
use crate::{
    cache::{Cache, Objects},
    engine::{End, Options, Tally, machine},
    plan::{Native, Plan, Unit},
    support::{Error, digest::Sha256, ui},
};

pub struct Job<'a> {
    pub plan: &'a Plan,
    pub native: &'a Native,
    pub keys: Keys<'a>,
    pub history: History,
    /// Holds `objects/`, and the build folder of each step.
    pub folder: PathBuf,
    /// Indices of the units that are wanted and not in the cache.
    pub missing: Vec<usize>,
    pub mounts: BTreeMap<String, PathBuf>,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub tally: Tally,
    /// The hash of each unit's object, once there is one.
    pub objects: Vec<Option<Sha256>>,
    pub measured: BTreeMap<String, Past>,
    /// The most memory that a unit of each recipe has taken.
    pub peaks: BTreeMap<usize, u64>,
    pub started: Option<Instant>,
}

impl<'a> Job<'a> {
    /// Takes from the cache what it has.
    pub fn new(plan: &'a Plan, native: &'a Native, options: &Options, cache: &Cache, folder: PathBuf) -> Self {
        let keys = Keys::new(plan, native);
        let objects = cache.objects();
        let mut state = State { objects: vec![None; native.units.len()], ..State::default() };
        let mut missing = Vec::new();
        for (index, unit) in native.units.iter().enumerate().filter(|(_, unit)| options.wants(unit)) {
            match (!options.no_cache).then(|| cached(&objects, &keys, native, unit, &folder)).flatten() {
                Some((sha256, fell_back)) => {
                    state.objects[index] = Some(sha256);
                    state.tally.cached += 1;
                    state.tally.fell_back += usize::from(fell_back);
                }
                None => missing.push(index),
            }
        }
        let history = if missing.is_empty() { History::default() } else { History::read(cache.root(), plan) };
        Self { plan, native, keys, history, folder, missing, mounts: BTreeMap::new(), state: Mutex::new(state) }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.state().tally.end, End::Failed(_))
    }

    pub fn fail(&self, error: &Error) {
        ui::error(error);
        let mut state = self.state();
        if !matches!(state.tally.end, End::Failed(_)) {
            state.tally.end = End::Failed(error.message().to_owned());
        }
    }

    /// The tally, with the time up to now.
    pub fn tally_now(&self) -> Tally {
        let mut state = self.state();
        state.tally.time = state.started.get_or_insert_with(Instant::now).elapsed();
        state.tally.clone()
    }

    /// Seconds: what it took last time, or else a guess, since each GPU architecture parses the file again.
    pub fn expected_cost(&self, unit: &Unit) -> f64 {
        let passes = 1 + self.plan.recipes[unit.recipe].archs.len() * 2;
        self.history.units.get(&unit.source).map_or(5.0 * passes as f64, |past| past.seconds)
    }

    /// What it took last time, or else what its neighbours take, with a margin.
    pub fn expected_memory(&self, unit: &Unit) -> u64 {
        let assumed = machine::assumed_memory(self.plan.recipes[unit.recipe].language);
        let past = self.history.units.get(&unit.source).filter(|past| past.command == self.keys.command(unit));
        let with_margin = |peak: u64| peak + peak / 8;
        match past {
            Some(past) => with_margin(past.peak_memory),
            None => self.state().peaks.get(&unit.recipe).map_or(0, |&peak| with_margin(peak)).max(assumed),
        }
    }
}

/// The object's hash, and whether it needed the full headers.
fn cached(objects: &Objects, keys: &Keys, native: &Native, unit: &Unit, folder: &Path) -> Option<(Sha256, bool)> {
    let to = folder.join(unit.object());
    let mut records = keys.candidates(unit).filter_map(|key| objects.get(key, &to));
    let record =
        records.find(|record| record.also_read.iter().all(|(path, sha256)| native.files.get(path) == Some(sha256)))?;
    Some((record.sha256, record.fell_back))
}
