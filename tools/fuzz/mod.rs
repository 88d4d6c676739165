//! A seeded mutation fuzzer for the parsers that this project wrote. It has no coverage feedback.
//!
//!     FUZZ="SECONDS [TARGET ...]" cargo test fuzz -- --ignored --nocapture
//!
//! Each target runs for SECONDS of CPU time; FUZZ_SEED picks other mutations. An input is saved before it is tried, so one
//! that panics, aborts or hangs stays in target/fuzz/TARGET/, and the next run tries it first. The binary targets
//! need `cc`.

mod binaries;
mod compilers;
mod kernels;
mod mutation;
mod ports;
mod projects;
mod torch;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process,
    sync::mpsc,
    thread,
    time::Duration,
};

use mutation::{LONGEST_INPUT, Random};

use crate::support::{
    Result, files,
    ui::{self, Verbosity},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// The CPU time after which an input counts as a hang.
const HANG: Duration = Duration::from_secs(30);
/// With more, a target has a leak, which would in time take the whole machine's memory.
const MOST_MEMORY: u64 = 2 << 30;

struct FuzzTarget {
    name: &'static str,
    /// Where the input goes in the target's folder.
    file: &'static str,
    /// Fills the folder, and returns the seeds.
    prepare: fn(&Path) -> Vec<Vec<u8>>,
    /// Pieces to insert, with a blank between them. Without any, inputs keep their length.
    words: &'static str,
    /// Whether the input was accepted.
    run: fn(&Path, &[u8]) -> bool,
}

fn targets() -> impl Iterator<Item = &'static FuzzTarget> {
    [kernels::TARGETS, binaries::TARGETS, compilers::TARGETS, ports::TARGETS, projects::TARGETS, torch::TARGETS]
        .into_iter()
        .flatten()
}

fn named(name: &str) -> &'static FuzzTarget {
    targets().find(|target| target.name == name).unwrap()
}

/// For a target that is part of another, in whose `folder` it has its own.
impl FuzzTarget {
    fn prepare_below(&self, folder: &Path) -> Vec<Vec<u8>> {
        (self.prepare)(&folder.join(self.name))
    }

    fn run_below(&self, folder: &Path, input: &[u8]) -> bool {
        let own = folder.join(self.name);
        write(&own.join(self.file), input);
        (self.run)(&own, input)
    }
}

fn of_this_process(read: fn(&sysinfo::Process) -> u64) -> u64 {
    let pid = sysinfo::get_current_pid().unwrap();
    let mut system = sysinfo::System::new().unwrap();
    let wanted = sysinfo::ProcessRefreshKind::nothing().with_cpu().with_memory();
    system.refresh_processes_specifics(sysinfo::ProcessesToUpdate::Some(&[pid]), false, wanted.without_tasks());
    read(system.process(pid).unwrap())
}

/// Of all threads, so that a busy machine gives the same run as an idle one.
fn cpu_time() -> Duration {
    Duration::from_millis(of_this_process(sysinfo::Process::accumulated_cpu_time))
}

/// Drawing an error is part of what must not panic.
fn accepted<T>(result: Result<T>) -> bool {
    result.map_err(|error| error.to_string()).is_ok()
}

fn write(path: &Path, contents: impl AsRef<[u8]>) {
    // Some file systems go to the disk for a file that is truncated and written again.
    files::remove(path).and_then(|()| files::write(path, contents)).unwrap();
}

/// Runs the C compiler in `folder`.
fn cc(folder: &Path, arguments: &str) {
    let status = process::Command::new("cc").args(arguments.split_whitespace()).current_dir(folder).status();
    assert!(status.unwrap().success());
}

fn seeds(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}

/// The files of the example kernels whose names end so.
fn examples(ending: &str) -> Vec<Vec<u8>> {
    let kernels = Path::new(ROOT).join("kernels");
    let names = files::walk(&kernels).unwrap().into_iter().filter(|name| name.ends_with(ending));
    names.map(|name| fs::read(kernels.join(name)).unwrap()).collect()
}

/// Sends a sign of life after each input.
fn fuzz(target: &FuzzTarget, folder: &Path, time: Duration, alive: &mpsc::Sender<()>) {
    let mut random = Random(env::var("FUZZ_SEED").map_or(1, |seed| seed.parse().expect("FUZZ_SEED is a number")));
    let left = fs::read(folder.join(target.file));
    files::remove(folder).unwrap();
    let mut pool = (target.prepare)(folder);
    if let Ok(input) = left {
        write(&folder.join(target.file), &input);
        (target.run)(folder, &input);
    }
    let (given, words) = (pool.len(), target.words.split_terminator(' ').collect::<Vec<_>>());
    let (started, mut tried, mut passed) = (cpu_time(), 0, 0);
    while tried % 64 != 0 || cpu_time() - started < time {
        let from = *random.pick(&[given, pool.len()]);
        let mut input = random.pick(&pool[..from]).clone();
        for _ in 0..*random.pick(&[1, 1, 2, 4, 12]) {
            let other = random.pick(&pool);
            random.mutate(&mut input, other, &words);
        }
        write(&folder.join(target.file), &input);
        tried += 1;
        if tried % 64 == 0 {
            assert!(of_this_process(sysinfo::Process::memory) < MOST_MEMORY, "memory leaks");
        }
        if (target.run)(folder, &input) {
            // What is still accepted is mutated further.
            passed += 1;
            pool.truncate(given + random.below(2000));
            pool.extend((input.len() < LONGEST_INPUT / 8).then_some(input));
        }
        alive.send(()).unwrap();
    }
    files::remove(folder).unwrap();
    ui::data(format_args!("{}: {tried} inputs, {passed} accepted", target.name));
    assert!(passed > 0, "no input got past the first check");
}

/// Waits until the signs of life end, and says whether that was by a hang.
fn hangs(signs: &mpsc::Receiver<()>) -> bool {
    let mut silent_since = None;
    loop {
        match signs.recv_timeout(Duration::from_secs(1)) {
            Ok(()) => silent_since = None,
            Err(mpsc::RecvTimeoutError::Disconnected) => return false,
            Err(mpsc::RecvTimeoutError::Timeout) => {
                let since = *silent_since.get_or_insert_with(cpu_time);
                if cpu_time() - since > HANG {
                    return true;
                }
            }
        }
    }
}

#[test]
#[ignore = "it runs for as long as it is told to"]
fn run_targets() {
    let arguments: Vec<String> = env::var("FUZZ").unwrap_or_default().split_whitespace().map(str::to_owned).collect();
    let known = |name: &String| targets().any(|target| target.name == name);
    let seconds = arguments.first().and_then(|text| text.parse().ok()).filter(|_| arguments[1..].iter().all(known));
    let Some(seconds) = seconds else {
        let names: Vec<&str> = targets().map(|target| target.name).collect();
        ui::line(format_args!("set FUZZ to SECONDS [{}]...", names.join(" | ")));
        process::exit(2);
    };
    // Warnings are still drawn, but not shown.
    ui::set_verbosity(Verbosity::Silent);
    ui::mute_notices();
    for target in targets().filter(|it| arguments.len() == 1 || arguments.iter().any(|name| name == it.name)) {
        let folder = PathBuf::from(ROOT).join("target/fuzz").join(target.name);
        let (alive, signs) = mpsc::channel();
        let place = folder.clone();
        let worker = thread::spawn(move || fuzz(target, &place, Duration::from_secs(seconds), &alive));
        if hangs(&signs) || worker.join().is_err() {
            ui::data(format_args!("{} fails on {}", target.name, folder.join(target.file).display()));
            process::exit(1);
        }
    }
}
