//! A store that several machines share. It stands behind the one on disk, and has the same files, compressed.
//!
//! Nothing that goes wrong here fails a build. What cannot be read is a miss, what cannot be written is left out, and
//! either earns one warning. After a few faults in a row the cache is no longer asked, so that it costs little time.

use std::{
    collections::HashSet,
    io::{self, Read},
    path::Path,
    sync::{
        Mutex, Once,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
};

use flate2::{
    Compression,
    read::{GzDecoder, GzEncoder},
};

use super::{
    OUTPUT, RECORD, Store, decode, encode,
    location::{self, SharedLocation},
    name,
    remote::Remote,
};
use crate::{
    action::Record,
    support::{Error, Result, digest::Sha256, files, ui, variables},
    toolchain::Network,
};

const READ_ONLY_VARIABLE: &str = "KERNEL_BUILDER_SHARED_CACHE_READ_ONLY";
/// The folder of this format. Another format gets another, so that builders of any age can share a cache.
const FORMAT: &str = "v1";
const UPLOADERS: usize = 8;
/// After this many faults in a row, reading or writing is given up.
const PATIENCE: usize = 3;
/// What an entry may unpack to.
const LARGEST_RECORD: u64 = 64 << 20;
const LARGEST_OUTPUT: u64 = 8 << 30;

pub struct SharedStore {
    remote: Remote,
    reading: Faults,
    writing: Faults,
    damage: Once,
    /// `None` if the cache is read-only, and once the build has ended.
    uploads: Mutex<Option<mpsc::Sender<PendingUpload>>>,
    queue: Mutex<mpsc::Receiver<PendingUpload>>,
    /// The keys that the cache is known to have, or that are on their way there.
    settled: Mutex<HashSet<Sha256>>,
    found: AtomicUsize,
    written: AtomicUsize,
}

/// How a record that is offered came to be here.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Age {
    /// This build has made it. So the cache lacks it, or has a damaged one.
    New,
    /// An earlier build has, which may have shared it.
    Old,
}

struct PendingUpload {
    key: Sha256,
    record: Record,
    age: Age,
}

/// How reading, or writing, has gone so far.
struct Faults {
    warning: &'static str,
    in_a_row: AtomicUsize,
    warned: Once,
}

impl SharedStore {
    /// The one that the environment names. Only a setting that cannot be meant is an error.
    pub fn open(network: Network) -> Result<Option<Self>> {
        let Some(location) = SharedLocation::from_environment()? else { return Ok(None) };
        if network == Network::Offline && !matches!(location, SharedLocation::Folder(_)) {
            ui::notice("the shared cache is not used, since --offline is given");
            return Ok(None);
        }
        let is_read_only = variables::switch(READ_ONLY_VARIABLE)?;
        let reading = Faults::new("cannot read the shared cache, so more may be compiled");
        let Some(remote) = reading.attempt(|| Remote::open(&location)) else { return Ok(None) };
        let (uploads, queue) = mpsc::channel();
        Ok(Some(Self {
            remote,
            reading,
            writing: Faults::new("cannot write to the shared cache, so others may compile this again"),
            damage: Once::new(),
            uploads: Mutex::new(if is_read_only { None } else { Some(uploads) }),
            queue: Mutex::new(queue),
            settled: Mutex::default(),
            found: AtomicUsize::new(0),
            written: AtomicUsize::new(0),
        }))
    }

    /// Runs `work` while what it offers is uploaded from `store`, and waits for the last upload.
    pub fn upload_during<T>(&self, store: &Store, work: impl FnOnce() -> T) -> T {
        /// Ends the uploaders' wait, also if `work` panics.
        struct Closer<'a>(&'a SharedStore);
        impl Drop for Closer<'_> {
            fn drop(&mut self) {
                self.0.uploads.lock().expect("no holder panics").take();
            }
        }
        let next = || self.queue.lock().expect("no holder panics").recv();
        let result = thread::scope(|scope| {
            for _ in 0..UPLOADERS {
                scope.spawn(|| {
                    while let Ok(upload) = next() {
                        self.writing.attempt(|| self.upload(&upload, store));
                    }
                });
            }
            let _closer = Closer(self);
            work()
        });
        let [found, written] = [&self.found, &self.written].map(|count| count.load(Ordering::Relaxed));
        ui::status("Shared", format_args!("{} from the cache, and {written} to it", ui::count(found, "step")));
        result
    }

    pub fn record(&self, key: Sha256) -> Option<Record> {
        let packed = self.reading.attempt(|| self.remote.get(&entry(key, RECORD)))??;
        let mut bytes = Vec::new();
        let unpacked = GzDecoder::new(&packed[..]).take(LARGEST_RECORD).read_to_end(&mut bytes);
        let Some(record) = unpacked.ok().and_then(|_| decode(key, &bytes)) else {
            self.report_damage(key, RECORD);
            return None;
        };
        self.settled.lock().expect("no holder panics").insert(key);
        self.found.fetch_add(1, Ordering::Relaxed);
        Some(record)
    }

    /// Puts an output at `to`, where nothing is yet. False if there is no sound one.
    pub fn fetch(&self, sha256: Sha256, to: &Path) -> Result<bool> {
        let packed = self.reading.attempt(|| self.remote.get(&entry(sha256, OUTPUT)));
        let Some(packed) = packed.flatten() else { return Ok(false) };
        let unpacked = io::copy(&mut GzDecoder::new(&packed[..]).take(LARGEST_OUTPUT), &mut files::create(to)?);
        if unpacked.is_ok() && Sha256::of_file(to)? == sha256 {
            return Ok(true);
        }
        self.report_damage(sha256, OUTPUT);
        files::remove(to).map(|()| false)
    }

    /// Has the record uploaded, with its outputs, if other machines may have it.
    pub fn offer(&self, key: Sha256, record: &Record, age: Age) {
        let is_unsettled = record.is_portable && self.settled.lock().expect("no holder panics").insert(key);
        let is_due = is_unsettled || (record.is_portable && age == Age::New);
        if is_due && let Some(uploads) = &*self.uploads.lock().expect("no holder panics") {
            uploads.send(PendingUpload { key, record: record.clone(), age }).expect("we hold the other end");
        }
    }

    /// The record goes last, so that whoever finds it finds its outputs too.
    fn upload(&self, PendingUpload { key, record, age }: &PendingUpload, store: &Store) -> Result<()> {
        if *age == Age::Old && self.remote.has(&entry(*key, RECORD))? {
            return Ok(());
        }
        for &sha256 in record.outputs.values() {
            if let Some(content) = store.content(sha256) {
                self.remote.put(&entry(sha256, OUTPUT), pack(&content))?;
            }
        }
        self.remote.put(&entry(*key, RECORD), pack(&encode(*key, record)))?;
        self.written.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    fn report_damage(&self, sha256: Sha256, extension: &str) {
        self.damage.call_once(|| {
            let warning = Error::new("the shared cache has a damaged entry, so its step is run again");
            ui::warning(&warning.note(entry(sha256, extension)));
        });
    }
}

impl Faults {
    fn new(warning: &'static str) -> Self {
        Self { warning, in_a_row: AtomicUsize::new(0), warned: Once::new() }
    }

    /// `None` if the request fails, or too many have.
    fn attempt<T>(&self, request: impl FnOnce() -> Result<T>) -> Option<T> {
        if self.in_a_row.load(Ordering::Relaxed) >= PATIENCE {
            return None;
        }
        match request() {
            Ok(answer) => {
                self.in_a_row.store(0, Ordering::Relaxed);
                Some(answer)
            }
            Err(cause) => {
                self.in_a_row.fetch_add(1, Ordering::Relaxed);
                let hint = format!(
                    "check {} and its credentials, or set {READ_ONLY_VARIABLE}=1 to write nothing",
                    location::VARIABLE
                );
                self.warned.call_once(|| ui::warning(&Error::new(self.warning).note(cause.message()).hint(hint)));
                None
            }
        }
    }
}

/// Not `.gz`, which some servers take as a cue to unpack it on the way.
fn entry(sha256: Sha256, extension: &str) -> String {
    format!("{FORMAT}/{}", name(sha256, extension))
}

fn pack(content: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    GzEncoder::new(content, Compression::new(3)).read_to_end(&mut packed).expect("memory can be read");
    packed
}
