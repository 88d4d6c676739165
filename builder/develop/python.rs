//! A Python with the torch that a variant needs, the loader, pytest and the kernel's own packages.
//!
//! micromamba supplies Python, and torch too if it is for the CPU and conda-forge has that release: the
//! package index's torch brings gigabytes of CUDA. uv adds the rest. Both link files out of their caches,
//! so a further environment with the same torch costs little.
//!
//! Those caches hold the addresses that files came from. For a mirror with a token they are not kept, since our cache
//! is one that people share and save in CI.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use super::once;
use crate::{
    cache::{Cache, INSTALLERS},
    catalogue::Catalogue,
    manifest::python_distribution,
    support::{
        Error, Result, digest::Sha256, files, files::Lock, process::Command, process::Finished, secrets, ui, variables,
    },
    target::{Backend, Compute, Version},
    toolchain::{Check, Toolchains, index},
    variants::{Entry, Kernel},
};

const PACKAGES_VARIABLE: &str = "KERNEL_BUILDER_TEST_PACKAGES";
const PYTHON: &str = "python=3.12";
const ALWAYS: [&str; 3] = ["kernels", "numpy", "pytest"];
/// The newest torch that conda-forge is known to have. Later ones are asked for all the same.
const NEWEST_ON_CONDA_FORGE: Version = Version::new(2, 13);
/// The CUDA of the package index's torch, from each release on, newest first.
const INDEX_CUDA: [(Version, Version); 4] = [
    (Version::new(2, 15), Version::new(13, 2)),
    (Version::new(2, 11), Version::new(13, 0)),
    (Version::new(2, 8), Version::new(12, 8)),
    (Version::new(2, 7), Version::new(12, 6)),
];
/// Lines of an installer's output that an error shows.
const SHOWN_LINES: usize = 15;

#[derive(Debug)]
pub struct Environment {
    prefix: PathBuf,
}

/// Whether the torch for `entry` is had in the usual way: conda-forge's for the CPU, the index's for CUDA.
pub fn is_at_hand(Entry { torch, compute, .. }: Entry) -> bool {
    match compute {
        Compute { backend: Backend::Cpu, .. } => torch <= NEWEST_ON_CONDA_FORGE,
        Compute { backend: Backend::Cuda, toolkit: Some(toolkit) } => {
            let own = INDEX_CUDA.iter().find(|(first, _)| torch >= *first);
            own.is_some_and(|(_, cuda)| cuda.major == toolkit.major && *cuda >= toolkit)
        }
        _ => false,
    }
}

/// What uv calls PyTorch's own build for `entry`, if the package index's will not do.
fn torch_backend(entry: Entry) -> Option<String> {
    match (entry.compute.backend, entry.compute.toolkit) {
        (Backend::Cuda, Some(cuda)) if !is_at_hand(entry) => Some(format!("cu{}{}", cuda.major, cuda.minor)),
        (Backend::Rocm, Some(rocm)) => Some(format!("rocm{rocm}")),
        (Backend::Xpu, _) => Some("xpu".to_owned()),
        _ => None,
    }
}

/// What the kernel and its tests need beside torch.
pub fn requirements(kernel: &Kernel, backend: Backend) -> Result<BTreeSet<String>> {
    let extra = variables::text(PACKAGES_VARIABLE).unwrap_or_default();
    if let Some(option) = extra.split_whitespace().find(|word| word.starts_with('-')) {
        return Err(Error::new(format!("{PACKAGES_VARIABLE} has `{option}`, which is an option, not a requirement"))
            .hint("list packages with spaces between them, such as \"einops scipy>=1.14\""));
    }
    let depends = kernel.manifest.runtime_depends(backend).python;
    let names = (ALWAYS.into_iter().chain(extra.split_whitespace()))
        .chain(depends.iter().filter_map(|name| python_distribution(name)))
        .chain(python_distribution("tvm-ffi").filter(|_| kernel.is_tvm_ffi()))
        .chain(kernel.settings.test_packages.iter().map(String::as_str));
    Ok(names.map(str::to_owned).collect())
}

impl Environment {
    /// Made on first use.
    pub fn get(cache: &Cache, kernel: &Kernel, entry: Entry, offline: bool) -> Result<Self> {
        let Entry { torch, compute: Compute { backend, .. }, .. } = entry;
        let requirements = requirements(kernel, backend)?;
        let hash = Sha256::of_value(&(PYTHON, torch_backend(entry), &requirements));
        let prefix = once::folder(cache, &format!("torch{torch}-{backend}-{}", hash.short(12)), |prefix| {
            if offline {
                return Err(Error::new(format!("there is no Python environment for torch {torch} yet"))
                    .hint("run this once without --offline"));
            }
            let listed = requirements.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
            ui::status("Installing", format_args!("Python with torch {torch} ({backend}), {listed}"));
            let (packages, scratch) = (once::environments(cache).join(INSTALLERS), cache.scratch()?);
            Maker { toolchains: Toolchains::new(cache, false), packages, scratch: &scratch.folder }.make(
                prefix,
                entry,
                &requirements,
            )
        })?;
        Ok(Self { prefix })
    }

    pub fn programs(&self) -> PathBuf {
        self.prefix.join("bin")
    }

    pub fn python(&self) -> PathBuf {
        self.programs().join("python")
    }

    /// Whether its torch is for the CPU alone, so that the loader picks CPU variants.
    pub fn is_cpu_only(&self) -> bool {
        let installed = files::entries(&self.prefix.join("conda-meta")).unwrap_or_default();
        installed.iter().filter_map(|path| path.file_name()?.to_str()).any(|name| name.starts_with("pytorch-"))
    }
}

struct Maker<'a> {
    toolchains: Toolchains<'a>,
    /// The installers' caches.
    packages: PathBuf,
    /// Takes their place for a mirror with a token.
    scratch: &'a Path,
}

impl Maker<'_> {
    fn make(&self, prefix: &Path, entry: Entry, requirements: &BTreeSet<String>) -> Result<()> {
        let _lock = Lock::exclusive(&self.packages.with_extension("lock"), "another Python environment to be made")?;
        let torch = entry.torch;
        let mut made = None;
        if entry.compute.backend == Backend::Cpu {
            made = Some(self.micromamba(prefix, &[&format!("pytorch={torch}.*=cpu_generic*"), "numpy"])?);
            if made.take_if(|finished| is_unsolvable(finished)).is_some() {
                ui::notice(format_args!("conda-forge has no torch {torch}: taking the package index's, with its CUDA"));
            }
        }
        let made = made.map_or_else(|| self.micromamba(prefix, &[]), Ok)?;
        succeeded(&made, "cannot install Python from conda-forge")
            .map_err(|error| error.hint("for a mirror of conda-forge, set KERNEL_BUILDER_CONDA_CHANNEL"))?;

        let mut uv = index::uv(&self.toolchains)?
            .variable("UV_CACHE_DIR", self.folder_for(&index::index().unwrap_or_default()).join("uv"))
            // A package without a wheel is built, which takes the user's compiler.
            .inheriting(|name| name == "PATH")
            .arguments(["pip", "install", "--python"])
            .arguments([prefix.join("bin/python")])
            .arguments(torch_backend(entry).map(|backend| format!("--torch-backend={backend}")))
            .arguments([format!("torch=={torch}.*")])
            .arguments(requirements);
        // Otherwise the project that we happen to be in would configure it.
        uv.folder = Some(prefix.to_owned());
        succeeded(&uv.run()?, "cannot install the Python packages").map_err(|error| {
            error
                .hint(format!("check `[test] packages` in kernel-builder.toml, and {PACKAGES_VARIABLE}"))
                .hint("for another package index, set UV_DEFAULT_INDEX or PIP_INDEX_URL")
        })
    }

    fn micromamba(&self, prefix: &Path, packages: &[&str]) -> Result<Finished> {
        let folder = self.toolchains.get(Catalogue::get().tool("micromamba")?, Check::Intact)?;
        let channel = index::conda_channel();
        let home = self.folder_for(&channel);
        let mut command = Command::new(folder.join("bin/micromamba"))
            .inheriting(index::is_network_variable)
            // It would otherwise list the environment in the user's own ~/.conda.
            .variable("HOME", home)
            .variable("MAMBA_ROOT_PREFIX", home.join("conda"))
            .variable("PATH", "/usr/bin:/bin")
            // Not on the command line, where other users could read a password in it.
            .variable("CONDA_CHANNELS", channel)
            .arguments(["create", "--yes", "--no-rc", "--prefix"])
            .arguments([prefix])
            .arguments([PYTHON, "pip"])
            .arguments(packages);
        if let Some(certificates) = variables::path("SSL_CERT_FILE") {
            command = command.variable("CURL_CA_BUNDLE", certificates);
        }
        let finished = command.run()?;
        hide_channel(prefix)?;
        Ok(finished)
    }

    /// Where an installer that takes its files from `mirror` has its cache.
    fn folder_for(&self, mirror: &str) -> &Path {
        if secrets::hide_in_mirrors(mirror) == mirror { &self.packages } else { self.scratch }
    }
}

/// micromamba records in the environment where each package came from.
fn hide_channel(prefix: &Path) -> Result<()> {
    for record in files::entries(&prefix.join("conda-meta"))? {
        let text = String::from_utf8_lossy(&files::read(&record)?).into_owned();
        files::update(&record, secrets::hide_in_mirrors(&text))?;
    }
    Ok(())
}

/// Whether the channel answered, and has Python but not such a torch.
fn is_unsolvable(finished: &Finished) -> bool {
    let says = |words| finished.output.contains(words);
    !finished.status.success() && says("Could not solve") && says("pytorch") && !says("Failed to load subdir")
}

fn succeeded(finished: &Finished, failure: &str) -> Result<()> {
    let lines: Vec<&str> = finished.output.trim().lines().collect();
    let tail = lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n");
    if finished.status.success() { Ok(()) } else { Err(Error::new(failure).note(secrets::hide_in_mirrors(&tail))) }
}
