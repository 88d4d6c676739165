//! `doctor`: what this machine can build, and what to do about each lack.

use std::path::Path;

use super::build::{ENGINE_VARIABLE, EngineChoice};
use crate::{
    cache::{self, Cache},
    develop::gpu,
    engine::{self, host::Host, local, machine, nix::Nix},
    plan::Language,
    support::{Error, Result, files, size, ui, variables},
    target::System,
    toolchain::Toolchains,
    upload::account,
};

/// About what a CUDA toolchain and a Python with its torch take, with their downloads.
const ENOUGH_DISK: u64 = 12 << 30;

/// A lack is advice. Only a cache that cannot be used stops every build, and is a failure.
pub fn run() -> Result<()> {
    show("System", Ok(format!("{}, kernel-builder {}", System::host(), env!("CARGO_PKG_VERSION"))));
    show("Engine", engine());
    let cache = Cache::open();
    if let Ok(cache) = &cache {
        show("Sandbox", sandbox(cache));
    }
    show("Cache", cache.as_ref().map(|cache| usage(cache.root())).map_err(Clone::clone));
    if let Some(free) = cache.as_ref().ok().and_then(|cache| files::free_space(cache.root(), false)) {
        show("Disk", disk(free));
    }
    show("Memory", memory());
    show("GPU", gpus());
    show("Token", account::token_source().map(|source| format!("from {source}")));
    cache.map(drop).map_err(|_| Error::new("nothing can be built without a cache"))
}

fn show(topic: &str, finding: Result<String>) {
    let text = finding.unwrap_or_else(|lack| lack.to_string().trim_start_matches("error: ").replace("\n  ", "\n"));
    ui::data(format_args!("{topic:8} {}", text.replace('\n', "\n         ")));
}

fn engine() -> Result<String> {
    let told = variables::text(ENGINE_VARIABLE).filter(|name| name != "auto");
    let told = told.map(|name| format!("{name}, as {ENGINE_VARIABLE} says; otherwise ")).unwrap_or_default();
    let (found, without) = if EngineChoice::Auto.is_host() {
        (Host::find(System::host()).map(|host| format!("host, with a torch for {}", host.backend())), "host")
    } else {
        (
            Nix::find(&engine::Options::default()).map(|_| "nix, whose sandbox works".to_owned()),
            "local, which needs no Nix",
        )
    };
    found.map(|found| format!("{told}{found}")).map_err(|error| error.context(format_args!("{told}{without}")))
}

fn sandbox(cache: &Cache) -> Result<String> {
    if !System::host().is_linux() {
        return Ok("none: it needs Linux".to_owned());
    }
    local::probe_sandbox(&Toolchains::new(cache, false)).map(|()| "bubblewrap works".to_owned())
}

fn usage(root: &Path) -> String {
    format!("{} in {}", size::show(cache::usage(root).iter().map(|part| part.bytes).sum()), root.display())
}

fn disk(free: u64) -> Result<String> {
    let found = format!("{} free for the cache", size::show(free));
    if free < ENOUGH_DISK {
        return Err(Error::new(format!("only {found}; building and testing for CUDA may need more"))
            .hint(format!("run `kernel-builder cache prune`, or set {} to a larger disk", cache::LOCATION_VARIABLE)));
    }
    Ok(found)
}

fn memory() -> Result<String> {
    let limits = machine::Limits::of(&engine::Options::default())?;
    let jobs = ui::count(limits.jobs, "job");
    match limits.memory {
        u64::MAX => Ok(format!("not known here; up to {jobs}")),
        free if free < machine::assumed_memory(Language::Cuda) => {
            Err(Error::new(format!("only {} free, which one run of nvcc may exceed", size::show(free)))
                .hint("close other programs, or raise the container's limit"))
        }
        free => Ok(format!("{} free, for up to {jobs}", size::show(free))),
    }
}

fn gpus() -> Result<String> {
    let describe = |gpu: &gpu::Gpu| {
        let found = format!("{} ({}), driver {}", gpu.name, gpu.capability, gpu.driver);
        match gpu.cuda_major() {
            Some(major @ 12..) => Ok(format!("{found}, which runs CUDA {major}")),
            _ => Err(Error::new(format!("{found}, which is too old for CUDA 12")).hint("upgrade NVIDIA's driver")),
        }
    };
    let lines = gpu::visible()?.iter().map(describe).collect::<Result<Vec<_>>>()?;
    if lines.is_empty() {
        return Err(Error::new(
            "none of NVIDIA's is visible: CUDA variants still build, and `test` takes the CPU variant",
        )
        .hint("if there is one, install its driver with nvidia-smi, and check CUDA_VISIBLE_DEVICES"));
    }
    Ok(lines.join("\n"))
}
