//! Flags that several commands share.

use std::path::{Path, PathBuf};

use clap::Args;

use crate::{
    backend::{self, Archs, PlanOptions, RealPaths},
    cache,
    kernel::Kernel,
    ops::{
        develop::{
            choice::{self, AUTO, Choice},
            watch::WatchedRun,
        },
        planning::{Supply, Wanted},
    },
    plan::matrix::Selection,
    platform::{Backend, System},
    support::{Error, Result, files},
    toolchain::installed::python::Python,
};

/// A kernel, and which of its variants.
#[derive(Args)]
pub struct Variants {
    /// The kernel's folder
    #[arg(default_value = ".")]
    pub dir: PathBuf,
    /// Only this variant: a glob within the pin, the exact name of any in the catalogue, or `auto` for this machine and its GPU. Repeatable
    #[arg(long = "variant", value_name = "VARIANT")]
    pub variants: Vec<String>,
    /// Only this backend's variants. Repeatable
    #[arg(long = "backend", value_name = "BACKEND", value_delimiter = ',')]
    pub backends: Vec<Backend>,
    /// The system whose variants are meant
    #[arg(long, default_value_t = System::host())]
    pub system: System,
}

/// What changes a plan.
#[derive(Args)]
pub struct Planning {
    /// Build for these GPUs alone, such as 9.0, "8.0;9.0", gfx942 or gfx120X-all. The result is marked as a trial
    #[arg(long, value_name = "LIST", value_parser = backend::read_archs)]
    archs: Option<Archs>,
    /// Compile with all of torch's headers, without trying trimmed ones first
    #[arg(long)]
    full_headers: bool,
}

/// Debug information. It makes the build a trial.
#[derive(Args)]
pub struct Debugging {
    /// Build without optimisation, with assertions and with debug information, for gdb and cuda-gdb
    #[arg(long)]
    debug: bool,
    /// Record the source line of each instruction, for profilers and compute-sanitizer
    #[arg(long)]
    pub lineinfo: bool,
}

impl Debugging {
    pub fn is_given(&self) -> bool {
        self.debug || self.lineinfo
    }

    /// `plan` with what these flags ask. `root` is the kernel's folder.
    pub fn added_to(&self, mut plan: PlanOptions, root: &Path) -> Result<PlanOptions> {
        if self.is_given() {
            plan.real_paths = Some(RealPaths { root: files::absolute(root)?, cache: cache::location()? });
        }
        Ok(PlanOptions { debug: self.debug, ..plan })
    }
}

/// What an author asks for while working on a kernel. Each makes the build a trial.
#[derive(Args)]
pub struct Editing {
    #[command(flatten)]
    pub debugging: Debugging,
    /// Run again whenever a file of the kernel changes
    #[arg(long)]
    pub watch: bool,
    /// This is one run of a watcher that has this folder
    #[arg(long, hide = true, value_name = "FOLDER")]
    watch_run: Option<PathBuf>,
}

impl Editing {
    pub fn is_given(&self) -> bool {
        self.debugging.is_given() || self.watch || self.is_watched()
    }

    pub fn is_watched(&self) -> bool {
        self.watch_run.is_some()
    }

    pub fn watched_run(&self) -> Result<Option<WatchedRun>> {
        self.watch_run.as_deref().map(WatchedRun::begin).transpose()
    }

    /// `plan` with what these flags ask. `root` is the kernel's folder.
    pub fn added_to(&self, plan: PlanOptions, root: &Path) -> Result<PlanOptions> {
        Ok(PlanOptions { may_precompile: self.is_watched(), ..self.debugging.added_to(plan, root)? })
    }
}

/// A whole hash: a branch's name would move, and a short one may become ambiguous.
pub fn commit(text: &str) -> Result<String, &'static str> {
    let is_valid = [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_valid.then(|| text.to_lowercase()).ok_or("write all its hex digits, as `git rev-parse HEAD` prints them")
}

impl Planning {
    pub fn options(&self) -> PlanOptions {
        PlanOptions {
            archs: self.archs.clone().unwrap_or_default(),
            are_archs_named: self.archs.as_ref().is_some_and(|archs| !archs.is_empty()),
            full_headers: self.full_headers,
            ..PlanOptions::default()
        }
    }

    pub fn is_trial(&self) -> bool {
        self.archs.is_some()
    }
}

impl Variants {
    pub fn is_auto(&self) -> bool {
        self.variants.iter().any(|variant| variant == AUTO)
    }

    /// `auto` also narrows `plan` to this machine's GPUs, unless it names others.
    pub fn wanted(&self, kernel: &Kernel, supply: Supply, mut plan: PlanOptions) -> Result<Wanted> {
        if !self.is_auto() {
            let selection =
                Selection { system: self.system, variants: self.variants.clone(), backends: self.backends.clone() };
            if plan.is_trial() && plan.archs.is_empty() {
                plan.archs = backend::archs_for_edit_loop(Archs::new())?;
            }
            return Ok(Wanted { selection, plan, supply });
        }
        if self.variants.len() > 1 || !self.backends.is_empty() || self.system != System::host() {
            return Err(Error::new("`--variant auto` is the one variant that suits this machine")
                .hint("leave out --backend, --system and any other --variant"));
        }
        let (selection, archs) = match &supply {
            Supply::Installed(python) => choice::installed(kernel, &Python::find_with_runtime(python.as_deref())?.1),
            Supply::Pinned => {
                let choice = Choice::suited(kernel)?;
                (choice.selection(), choice.archs)
            }
        };
        if plan.archs.is_empty() {
            plan.archs = backend::archs_for_edit_loop(archs)?;
        }
        Ok(Wanted { selection, plan, supply })
    }
}
