//! What the planner knows of a toolchain, whether the catalogue pins it or it is installed.
//!
//! Paths start with the name of a folder, as in a plan's command lines: `torch/include`.

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};

use super::Entry;
use crate::{
    catalogue::{Catalogue, Component},
    target::{Backend, Capability, System},
};

/// The folder of what torch's XPU build has, and the wheel that we compile against has not.
pub const TORCH_XPU: &str = "torch-xpu";

#[derive(Clone, Debug)]
pub struct Toolchain {
    pub entry: Entry,
    pub compiler: Compiler,
    /// Python's and torch's, or tvm-ffi's.
    pub includes: Vec<String>,
    /// The folder of torch's libraries, or of tvm-ffi's.
    pub torch_libraries: String,
    /// Only on Windows is a module linked with Python. Without a folder, the linker looks for it.
    pub python_library: Option<String>,
    pub toolkit: Toolkit,
    pub origin: Origin,
}

/// The C++ compiler. For ROCm and XPU it is the toolkit's, and compiles the GPU's code too.
#[derive(Clone, Debug)]
pub struct Compiler {
    pub flavour: Flavour,
    pub program: String,
    pub linker: String,
}

/// Which options a compiler takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    Gcc,
    Clang,
    Msvc,
}

/// The libraries of ROCm that torch loads, beside its runtime.
pub const ROCM_LIBRARIES: [&str; 17] = [
    "hiprtc",
    "hipblas",
    "hipblaslt",
    "hipfft",
    "hiprand",
    "hipsolver",
    "hipsparse",
    "hipsparselt",
    "rocblas",
    "rocfft",
    "rocrand",
    "rocsolver",
    "rocsparse",
    "MIOpen",
    "rccl",
    "roctx64",
    "hsa-runtime64",
];
/// Those of Intel's compiler that a kernel may call, beside SYCL's.
pub const ONEAPI_LIBRARIES: [&str; 3] = ["iomp5", "ur_loader", "OpenCL"];

/// Empty for the CPU.
#[derive(Clone, Debug, Default)]
pub struct Toolkit {
    pub nvcc: String,
    pub includes: Vec<String>,
    pub libraries: Vec<String>,
    /// Linked only if the kernel calls them.
    pub optional_libraries: Vec<String>,
    /// The same, if the author's SDK turns out to have them.
    pub possible_libraries: Vec<String>,
    /// What nvcc can build for.
    pub archs: Vec<Capability>,
    /// Whether `ocloc` is there, which compiles for Intel's GPUs ahead of time.
    pub has_ocloc: bool,
}

#[derive(Clone, Debug)]
pub enum Origin {
    Pinned(Pinned),
    Installed(Arc<Installed>),
}

/// A toolchain that the catalogue, or the author, names by hashes.
#[derive(Clone, Debug)]
pub struct Pinned {
    /// Where its programs run.
    pub host: System,
    /// The prefix of GCC's programs.
    pub triple: &'static str,
    /// By the folders that command lines know them as.
    pub components: BTreeMap<String, Component>,
}

/// Where an installed toolchain is, and what it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Installed {
    /// By the names that command lines know them as. A path is empty in a plan for another machine.
    pub folders: BTreeMap<String, PathBuf>,
    pub versions: BTreeMap<String, String>,
    pub cmake: PathBuf,
    pub ninja: PathBuf,
    pub python: PathBuf,
    /// The folder of the Python package.
    pub torch: PathBuf,
    /// The whole environment of the programs.
    #[serde(skip)]
    pub environment: Vec<(OsString, OsString)>,
}

impl Compiler {
    /// One that also drives the linker.
    pub fn driver(flavour: Flavour, program: impl Into<String>) -> Self {
        let program = program.into();
        Self { flavour, linker: program.clone(), program }
    }
}

pub fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).into()
}

impl Toolchain {
    /// What the vendors' installers leave on Windows, for planning without looking at a machine.
    pub fn usual_on_windows(entry: Entry) -> Self {
        let msvc = Compiler { flavour: Flavour::Msvc, program: "cc/cl.exe".into(), linker: "cc/link.exe".into() };
        let toolkit = |includes, library: &str| Toolkit { includes, libraries: words([library]), ..Toolkit::default() };
        let (compiler, toolkit) = match entry.compute.backend {
            Backend::Cuda => {
                let processor = if entry.system == System::Aarch64Windows { "arm64" } else { "x64" };
                let has_cccl = entry.compute.toolkit.is_some_and(|cuda| cuda.major >= 13);
                let includes = ["cuda/include"].into_iter().chain(has_cccl.then_some("cuda/include/cccl"));
                let row = Catalogue::get().rows.iter().find(|row| row.compute == entry.compute);
                let toolkit = Toolkit {
                    nvcc: "cuda/bin/nvcc.exe".to_owned(),
                    archs: row.map(|row| row.archs.clone()).unwrap_or_default(),
                    ..toolkit(includes.map(str::to_owned).collect(), &format!("cuda/lib/{processor}/cudart.lib"))
                };
                (msvc, toolkit)
            }
            Backend::Rocm => (
                Compiler::driver(Flavour::Clang, "rocm/bin/clang++.exe"),
                toolkit(words(["rocm/include"]), "rocm/lib/amdhip64.lib"),
            ),
            Backend::Xpu => (
                Compiler::driver(Flavour::Msvc, "oneapi/bin/icx.exe"),
                Toolkit { has_ocloc: true, ..toolkit(words(["oneapi/include"]), "oneapi/lib/sycl.lib") },
            ),
            _ => (msvc, Toolkit::default()),
        };
        let paths = [&compiler.program].into_iter().chain(&toolkit.libraries);
        let names = paths.filter_map(|path| path.split('/').next()).chain(["python", "torch"]);
        let folders = names.map(|name| (name.to_owned(), PathBuf::new())).collect();
        Self {
            entry,
            compiler,
            includes: words(["python/include", "torch/include", "torch/include/torch/csrc/api/include"]),
            torch_libraries: "torch/lib".to_owned(),
            python_library: Some("python/libs/python3.lib".to_owned()),
            toolkit,
            origin: Origin::Installed(Arc::new(Installed { folders, ..Installed::default() })),
        }
    }

    pub fn pinned(&self) -> Option<&Pinned> {
        if let Origin::Pinned(pinned) = &self.origin { Some(pinned) } else { None }
    }

    pub fn is_pinned(&self) -> bool {
        self.pinned().is_some()
    }

    /// Whether it was found on this machine.
    pub fn is_found(&self) -> bool {
        matches!(&self.origin, Origin::Installed(installed) if !installed.versions.is_empty())
    }

    /// The file to link for one of torch's libraries, such as `c10`.
    pub fn torch_library(&self, name: &str) -> String {
        let is_apart = self.pinned().is_some_and(|it| it.components.contains_key(TORCH_XPU)) && name.ends_with("_xpu");
        let folder = if is_apart { &format!("{TORCH_XPU}/lib") } else { &self.torch_libraries };
        format!("{folder}/{}", self.entry.system.link_library(name))
    }
}
