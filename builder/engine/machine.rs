//! How many jobs and how much memory a build may use.

use std::{fs, num::NonZeroUsize, path::Path};

use super::Options;
use crate::{
    plan::Language,
    support::{Error, IoContext, Result, files, parallel, process::Finished, variables},
};

/// Left for this program and for what estimates miss.
const RESERVE: u64 = 128 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub jobs: usize,
    /// The most jobs that one unit may take.
    pub jobs_per_unit: usize,
    pub memory: u64,
}

impl Limits {
    /// The options, then `MAX_JOBS` and `NVCC_THREADS`, then what the machine and our cgroup have.
    pub fn of(options: &Options) -> Result<Self> {
        let or_variable = |given: Option<usize>, name| {
            given.filter(|&count| count > 0).map_or_else(|| count(name), |it| Ok(Some(it)))
        };
        let jobs = or_variable(options.max_jobs, "MAX_JOBS")?.unwrap_or_else(parallel::cores);
        let free =
            [available_memory(), cgroup_room()].into_iter().flatten().min().map(|free| free.saturating_sub(RESERVE));
        Ok(Self {
            jobs,
            jobs_per_unit: or_variable(options.cores, "NVCC_THREADS")?.unwrap_or(jobs).min(jobs),
            memory: [options.max_memory, free].into_iter().flatten().min().unwrap_or(u64::MAX),
        })
    }
}

/// What a job is taken to need until one like it has been measured.
pub fn assumed_memory(language: Language) -> u64 {
    match language {
        Language::Cuda | Language::Hip | Language::Sycl => 2 << 30,
        Language::Cxx => 1 << 30,
        Language::Link => 512 << 20,
    }
}

/// The kernel kills with SIGKILL, which bubblewrap reports as 137 and GCC's driver in words.
pub fn ran_out_of_memory(finished: &Finished) -> bool {
    #[cfg(unix)]
    let is_killed = std::os::unix::process::ExitStatusExt::signal(&finished.status) == Some(libc::SIGKILL);
    #[cfg(not(unix))]
    let is_killed = false;
    let phrases = [
        "Killed signal terminated program",
        "virtual memory exhausted",
        "out of memory allocating",
        "LLVM ERROR: out of memory",
    ];
    let is_said = || {
        finished.output.lines().any(|line| !line.starts_with(' ') && phrases.iter().any(|phrase| line.contains(phrase)))
    };
    !finished.status.success() && (is_killed || finished.status.code() == Some(137) || is_said())
}

/// An error if a step, which ran in `folder` and printed `output`, met a full disk.
///
/// The disk is asked too: some programs do not say why they failed, and ptxas succeeds with a truncated file.
pub fn check_space(succeeded: bool, output: &str, folder: &Path) -> Result<()> {
    // One that fails may have removed what it was writing.
    let least = if succeeded { 1 } else { 1 << 20 };
    let is_said = || ["No space left on device", "Disk quota exceeded"].iter().any(|phrase| output.contains(phrase));
    if files::free_space(folder, true).is_some_and(|free| free < least) || (!succeeded && is_said()) {
        return Err(std::io::Error::from(std::io::ErrorKind::StorageFull)).doing("compile in", folder);
    }
    Ok(())
}

fn count(name: &str) -> Result<Option<usize>> {
    let Some(text) = variables::text(name) else { return Ok(None) };
    let parsed = text.parse::<NonZeroUsize>();
    parsed
        .map(|count| Some(count.get()))
        .map_err(|_| Error::new(format!("{name} is `{text}`")).hint("give a whole number from 1 up, or unset it"))
}

/// The number after `key` in a file of such lines.
fn field(path: &Path, key: &str) -> Option<u64> {
    fs::read_to_string(path)
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}

fn available_memory() -> Option<u64> {
    Some(field(Path::new("/proc/meminfo"), "MemAvailable:")? * 1024)
}

/// The least room under the limit of our cgroup or one above it, in version 1 or 2. File caches count as room.
fn cgroup_room() -> Option<u64> {
    let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
    let rooms = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, limit, used) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max", "anon "),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "),
            _ => return None,
        };
        let room = |group: &Path| {
            let folder = Path::new(root).join(group);
            Some(field(&folder.join(limit), "")?.saturating_sub(field(&folder.join("memory.stat"), used).unwrap_or(0)))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(room).min()
    });
    rooms.min()
}
