//! Flags that several commands share.

use std::path::PathBuf;

use clap::Args;

use crate::{
    develop::{
        choice::{self, AUTO, Choice},
        interpreter::Interpreter,
    },
    plan::{self, Plan, Planner, Sources},
    support::{Error, Result},
    target::{Backend, Capability, System, amd},
    variants::{self, Kernel, Selection, Variant},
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
    #[arg(long, value_name = "LIST", value_parser = archs)]
    archs: Option<Archs>,
    /// Compile with all of torch's headers, without trying trimmed ones first
    #[arg(long)]
    full_headers: bool,
}

#[derive(Clone, Default)]
struct Archs {
    cuda: Option<Vec<Capability>>,
    rocm: Option<Vec<String>>,
}

fn archs(text: &str) -> Result<Archs, String> {
    let mut archs = Archs::default();
    for word in text.split([',', ';', ' ']).filter(|word| !word.is_empty()) {
        if amd::is_meant(word) {
            archs.rocm.get_or_insert_default().extend(amd::expand(word)?);
        } else {
            archs.cuda.get_or_insert_default().push(word.parse()?);
        }
    }
    if archs.cuda.is_none() && archs.rocm.is_none() {
        Err("name at least one, such as 9.0".to_owned())
    } else {
        Ok(archs)
    }
}

/// A whole hash: a branch's name would move, and a short one may become ambiguous.
pub fn commit(text: &str) -> Result<String, &'static str> {
    let is_valid = [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_valid.then(|| text.to_lowercase()).ok_or("write all its hex digits, as `git rev-parse HEAD` prints them")
}

impl Planning {
    pub fn options(&self) -> plan::Options {
        let Archs { cuda, rocm } = self.archs.clone().unwrap_or_default();
        plan::Options { archs: cuda, rocm_archs: rocm, full_headers: self.full_headers, ..plan::Options::default() }
    }

    pub fn is_trial(&self) -> bool {
        self.archs.is_some()
    }
}

/// A kernel with the chosen variants, each with its plan if it can be built.
pub struct Planned {
    pub kernel: Kernel,
    pub variants: Vec<(Variant, Option<Plan>)>,
}

impl Variants {
    pub fn is_auto(&self) -> bool {
        self.variants.iter().any(|variant| variant == AUTO)
    }

    /// `auto` also narrows `options` to this machine's GPUs, unless they name others.
    pub fn selection(&self, kernel: &Kernel, is_installed: bool, options: &mut plan::Options) -> Result<Selection> {
        if !self.is_auto() {
            return Ok(Selection {
                system: self.system,
                variants: self.variants.clone(),
                backends: self.backends.clone(),
            });
        }
        if self.variants.len() > 1 || !self.backends.is_empty() || self.system != System::host() {
            return Err(Error::new("`--variant auto` is the one variant that suits this machine")
                .hint("leave out --backend, --system and any other --variant"));
        }
        if is_installed {
            return Ok(choice::installed(kernel, &Interpreter::usual()?.runtime()?, options));
        }
        let choice = Choice::suited(kernel)?;
        options.archs = options.archs.take().or_else(|| choice.archs.clone());
        Ok(choice.selection())
    }

    pub fn plan(&self, options: &plan::Options) -> Result<Planned> {
        self.plan_with(options, false, variants::select)
    }

    /// `select` says which variants there are.
    pub fn plan_with(
        &self,
        options: &plan::Options,
        is_installed: bool,
        select: impl FnOnce(&Kernel, &Selection) -> Result<Vec<Variant>>,
    ) -> Result<Planned> {
        let kernel = Kernel::open(&self.dir)?;
        let sources = Sources::read(&kernel.manifest)?;
        let mut options = options.clone();
        let selection = self.selection(&kernel, is_installed, &mut options)?;
        let mut planner = Planner::new(&kernel, &sources, &options);
        let plan = |variant: Variant| {
            let is_wanted = variant.reason().is_none() || (selection.demands(&variant) && !variant.is_left_out());
            let plan = is_wanted.then(|| planner.plan(&variant)).transpose();
            let plan = plan.map_err(|error: Error| error.context(format_args!("cannot plan {}", variant.name)))?;
            Ok((variant, plan))
        };
        let variants = select(&kernel, &selection)?.into_iter().map(plan).collect::<Result<_>>()?;
        Ok(Planned { kernel, variants })
    }
}

impl Planned {
    pub fn plans(&self) -> Vec<&Plan> {
        self.variants.iter().filter_map(|(_, plan)| plan.as_ref()).collect()
    }
}
