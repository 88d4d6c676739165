//! Lets threads take turns at whatever a key stands for.

use std::{
    collections::HashSet,
    sync::{Condvar, Mutex},
};

pub struct Turns<K> {
    taken: Mutex<HashSet<K>>,
    freed: Condvar,
}

/// The next thread's turn comes when this is dropped.
pub struct Turn<'a, K: Copy + Eq + std::hash::Hash> {
    turns: &'a Turns<K>,
    key: K,
}

impl<K: Copy + Eq + std::hash::Hash> Turns<K> {
    pub fn new() -> Self {
        Self { taken: Mutex::default(), freed: Condvar::new() }
    }

    /// Waits until no other thread has a turn at `key`.
    pub fn take(&self, key: K) -> Turn<'_, K> {
        let taken = self.taken.lock().expect("no holder panics");
        let mut taken = self.freed.wait_while(taken, |taken| taken.contains(&key)).expect("no holder panics");
        taken.insert(key);
        Turn { turns: self, key }
    }
}

impl<K: Copy + Eq + std::hash::Hash> Drop for Turn<'_, K> {
    fn drop(&mut self) {
        self.turns.taken.lock().expect("no holder panics").remove(&self.key);
        self.turns.freed.notify_all();
    }
}
