//! Flags that several commands share.

use std::path::PathBuf;

use clap::Args;

use crate::{
    backend::{self, Archs, PlanOptions},
    kernel::Kernel,
    ops::{
        develop::choice::{self, AUTO, Choice},
        planning::{Supply, Wanted},
    },
    plan::matrix::Selection,
    platform::{Backend, System},
    support::{Error, Result},
    toolchain::installed::python::Python,
};

/// A kernel, and which of its variants.
#[derive(Args)]
pub struct Variants {
    /// The kernel's folder
    #[arg(default_value = ".")]
    pub dir: PathBuf,
    /// Only this variant: a glob within the pin, the exact name of any row, or `auto` for this machine and its GPU. Repeatable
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

/// A whole hash: a branch's name would move, and a short one may become ambiguous.
pub fn commit(text: &str) -> Result<String, &'static str> {
    let is_valid = [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_valid.then(|| text.to_lowercase()).ok_or("write all its hex digits, as `git rev-parse HEAD` prints them")
}

impl Planning {
    pub fn options(&self) -> PlanOptions {
        PlanOptions {
            archs: self.archs.clone().unwrap_or_default(),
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
            plan.archs = archs;
        }
        Ok(Wanted { selection, plan, supply })
    }
}
