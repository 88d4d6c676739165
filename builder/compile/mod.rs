//! Turns one command line into an object, by actions. It knows no manifest, plan or variant.
//!
//! A source is first compiled with as little as is likely to do: the files that its includes reach, and torch's headers
//! trimmed. That keeps its key the same through most changes. If it fails, it is tried with all of torch's headers, and
//! if a file still seems to be missing, with every file, unless `blame` shows that to be in vain. Which attempt succeeds
//! depends on the inputs alone. Each attempt is one run of the compiler (`host`), or the steps of a GPU's backend.

mod attempts;
pub mod blame;
mod host;
pub mod link;
mod precompiled;
mod python;
#[cfg(test)]
mod tests;
pub mod trim;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use self::{attempts::Attempts, trim::IndexPool};
pub use self::{
    precompiled::{Precompile, Precompiling},
    python::PythonHeaders,
};
use crate::{
    action::{Action, Halt, Input, OBJECT, OUT, Outcome, Runner},
    backend::{Conversion, Steps},
    support::{Result, files},
};

/// One command line, with all that it may read. It names its source below `src/`, and writes [`OBJECT`] in `out/`.
pub struct Compile<'a> {
    pub arguments: Vec<String>,
    /// What the compiler needs beyond the usual variables, or in their place.
    pub environment: &'a BTreeMap<String, String>,
    /// Its path below `src/`.
    pub source: &'a str,
    /// What tells it from the other units of a link. nvcc's symbols are named after it.
    pub identity: &'a str,
    pub driver: Driver,
    /// Each part with the folder that the command line knows it as.
    pub toolchain: &'a [(String, Input)],
    /// For a compiler that may start one.
    pub shell: Option<Input>,
    pub files: Files<'a>,
    /// What rewrites the files first, if anything.
    pub conversion: Option<&'static Conversion>,
    /// Whether trimmed headers of torch are tried first. The command line must search [`trim::OVERLAY`] before torch.
    pub may_trim: bool,
    /// One Python's headers for the GPU code of all Pythons, where that cannot tell them apart.
    pub python_for_gpu: Option<&'a PythonHeaders>,
    /// A name in the arguments that is new in each build. Trimming does not get it, so that its key stays the same.
    pub unique_name: Option<&'a str>,
    pub has_debug_information: bool,
    /// By the name that the command line has for it, the folder that debug information is to name.
    pub real_folders: &'a BTreeMap<String, String>,
    /// The bytes that it is taken to need until it has been measured.
    pub memory: u64,
}

/// What kind of program the command line starts.
#[derive(Clone, Copy)]
pub enum Driver {
    Gcc {
        is_cxx: bool,
    },
    /// Any other that is run as it is.
    Plain,
    /// One whose steps a backend runs one by one.
    Stepwise(&'static Steps),
    /// None: the source is an object already.
    Prebuilt,
}

/// What goes into `src/` and `generated/`.
pub struct Files<'a> {
    pub source: Input,
    /// The files that the source is expected to include.
    pub headers: Input,
    /// The include folders, which must exist even where no file in them is given.
    pub folders: Vec<String>,
    /// The marks of the other files in those folders. To look for one is an error.
    pub withheld: Option<Input>,
    pub generated: Input,
    /// Every file that there is, for the last attempt. `None` if the caller has a last resort of its own.
    pub all: Option<Box<dyn Fn() -> Input + 'a>>,
    /// Whether other programs than the preprocessor may read them, as the assembler does for `.incbin`.
    pub are_read_throughout: bool,
}

pub struct Compiled {
    /// That of the last attempt. If it succeeded, its node has [`OBJECT`].
    pub outcome: Outcome,
    /// If trimmed headers would not do, what the compiler or the trimming said.
    pub fell_back: Option<String>,
}

/// What the compiles of one run share. They may come from any thread, at any time.
#[derive(Default)]
pub struct Compiler<'a> {
    indexes: Arc<IndexPool>,
    precompiling: Option<Precompiling<'a>>,
}

impl<'a> Compiler<'a> {
    pub fn new(precompiling: Option<Precompiling<'a>>) -> Self {
        Self { precompiling, ..Self::default() }
    }

    /// Compiles in as many attempts as that takes.
    pub fn compile(&self, compile: &Compile, runner: &dyn Runner) -> Result<Compiled, Halt> {
        if matches!(compile.driver, Driver::Prebuilt) {
            return Ok(Compiled { outcome: Outcome::of(copy(compile), runner)?, fell_back: None });
        }
        Attempts::new(self, compile).run_all(runner)
    }

    /// The first attempt, after the actions that make its inputs. Nothing is run.
    pub fn first_actions(&self, compile: &Compile) -> Vec<Action> {
        match compile.driver {
            Driver::Prebuilt => vec![copy(compile)],
            _ => Attempts::new(self, compile).first_action().after_its_needs(),
        }
    }
}

fn copy(compile: &Compile) -> Action {
    let copy = |arguments: &[String], out: &Path| files::copy(&out.join("src").join(&arguments[1]), &out.join(OBJECT));
    let mut action = Action::function(copy, &["copy-1", compile.source]);
    action.kept = vec![OBJECT.to_owned()];
    action.add(&format!("{OUT}/src"), compile.files.source.clone());
    action
}
