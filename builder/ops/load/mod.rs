//! Has a Python load a built variant with the real loader, and says what came of it.

pub mod interface;
pub mod record;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    path::PathBuf,
    process::ExitStatus,
};

use serde::{Deserialize, Serialize};

use self::interface::Interface;
use crate::{
    cache::Cache,
    platform::{
        Compute, System, VariantName, Version,
        loader::{Offer, Runtime},
    },
    support::{Error, Result, assets, files, process::quoted},
    toolchain::installed::python::Python,
};

const SCRIPT: &str = "python/load_variant.py";
/// The Python of the environments that we make.
pub const MADE_PYTHON: Version = Version::new(3, 12);
/// Lines of a failure's cause that are shown.
const SHOWN_LINES: usize = 14;

/// What `lib/python/load_variant.py` is asked.
#[derive(Clone, Default, Serialize)]
pub struct Request {
    /// The variant's folder, as an absolute path.
    pub variant: PathBuf,
    /// The Python packages without which it is not tried.
    pub requirements: BTreeSet<String>,
    /// Whether it is compiled, and so cannot be tried in a free-threaded Python.
    pub needs_gil: bool,
    /// Whether the loader may refuse it for having no code for this machine's GPU.
    pub checks_gpu: bool,
    /// The folders that stand for kernels on the Hub, by repository.
    pub dependencies: BTreeMap<String, PathBuf>,
    /// Whether only its dependencies are downloaded. No kernel's code runs then, and the interface is empty.
    pub only_fetches: bool,
    /// Libraries that take the place of a GPU's driver where there is none.
    pub driver_stubs: Vec<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Loaded(Loaded),
    /// The Python lacks these, so nothing was tried.
    Lacks(Vec<String>),
    /// Why the Python cannot load any such variant. Nothing was tried.
    Unsuited(String),
    /// Importing the kernel asks for a GPU, and there is none. With the error.
    NeedsGpu(String),
    /// With the cause.
    Failed(String),
}

#[derive(Deserialize)]
pub struct Loaded {
    pub interface: Interface,
    /// Where each kernel that it depends on was found.
    pub dependencies: BTreeMap<String, PathBuf>,
}

/// The files by which a Python is asked.
pub struct Exchange {
    pub script: PathBuf,
    /// It is empty until the Python has answered.
    pub answer: PathBuf,
    /// What the Python is to be run with.
    pub arguments: Vec<OsString>,
}

impl Request {
    /// `python` runs a Python, and returns its status and all that it prints.
    pub fn run(&self, cache: &Cache, python: impl FnOnce(Exchange) -> Result<(ExitStatus, String)>) -> Result<Answer> {
        let scratch = cache.scratch()?;
        let answer = scratch.folder.join("answer.json");
        files::write(&answer, "")?;
        let mut request = serde_json::to_value(self).map_err(|_| files::not_utf8(&self.variant))?;
        request["answer"] = answer.to_string_lossy().into();
        // A file, since Windows takes no command line as long as the script.
        let script = scratch.folder.join("load_variant.py");
        files::write(&script, assets::text(SCRIPT))?;
        let arguments = vec![script.clone().into(), request.to_string().into()];
        let (status, output) = python(Exchange { script, answer: answer.clone(), arguments })?;
        Ok(match serde_json::from_slice(&files::read(&answer)?) {
            Ok(answer) if status.success() => answer,
            _ => Answer::Failed(crash(&output, status)),
        })
    }
}

/// The error for a variant that does not load.
pub fn failure(variant: &str, python: &Python, cause: &str) -> Error {
    Error::new(format!("{variant} does not load under torch {}", python.torch.version))
        .note(brief(cause))
        .note(format!("the Python is {}", python.executable.display()))
}

/// The error for a Python that lacks what a variant needs.
pub fn lack(python: &Python, packages: &[String]) -> Error {
    let program = python.executable.to_string_lossy().into_owned();
    let install = [vec![program.clone()], ["-m", "pip", "install"].map(str::to_owned).to_vec(), packages.to_vec()];
    Error::new(format!("{program} lacks {}", packages.join(", "))).hint(format!("run {}", quoted(&install.concat())))
}

/// An error's first lines, without the stack that torch prints after its message.
pub fn brief(cause: &str) -> String {
    let is_stack =
        |line: &str| ["frame #", "Exception raised from", "<omitting"].iter().any(|start| line.starts_with(start));
    let lines = cause.lines().filter(|line| !line.trim().is_empty() && !is_stack(line));
    lines.take(SHOWN_LINES).collect::<Vec<_>>().join("\n")
}

/// What a Python said before it ended without an answer.
fn crash(output: &str, status: ExitStatus) -> String {
    let lines: Vec<&str> = output.lines().collect();
    // C++ prints this for an exception that nothing catches, as when torch refuses an op's registration.
    let exception = lines.iter().rposition(|line| line.starts_with("terminate called"));
    let start = exception.unwrap_or(lines.len().saturating_sub(SHOWN_LINES - 1));
    format!("loading it ends Python ({status})\n{}", lines[start..].join("\n"))
}

/// Why the loader would not take the variant in this Python, even if told the backend. Torch is not imported.
pub fn refusal(offer: &Offer, python: &Python) -> Option<String> {
    let Ok(torch) = python.torch.release() else { return Some("its torch has no version".to_owned()) };
    let runtime = Runtime {
        torch,
        compute: python.torch.compute(),
        python: Version::leading(&python.version).unwrap_or(Version::new(3, 0)),
        ..runtime_for(offer)
    };
    if runtime.on_cpu().takes(offer) { None } else { offer.refusal(&runtime) }
}

/// A runtime on this machine, but for its torch. What only an import would tell is as the variant needs it.
pub fn runtime_for(offer: &Offer) -> Runtime {
    let tvm_ffi = match offer.name() {
        Some(VariantName::TvmFfi { tvm_ffi, .. }) => Some(tvm_ffi),
        _ => None,
    };
    Runtime { tvm_ffi, ..usual_runtime() }
}

/// What is assumed of a Python that is not asked. The caller fills in its torch.
pub fn usual_runtime() -> Runtime {
    Runtime {
        torch: Version::new(0, 0),
        compute: Compute::CPU,
        system: System::host(),
        cxx11_abi: true,
        python: MADE_PYTHON,
        free_threaded: false,
        tvm_ffi: None,
        has_mlx: false,
        gpu: None,
    }
}
