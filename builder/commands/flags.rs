//! Flags that several commands share.

use std::path::PathBuf;

use clap::Args;

use crate::{
    plan::{self, Plan, Planner, Sources},
    support::{Error, Result},
    target::{Backend, Capability, System},
    variants::{self, Kernel, Selection, Variant},
};

/// A kernel, and which of its variants.
#[derive(Args)]
pub struct Variants {
    /// The kernel's folder
    #[arg(default_value = ".")]
    pub dir: PathBuf,
    /// Only this variant: a glob within the pin, or the exact name of any row. Repeatable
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
    /// Build for these CUDA capabilities alone, such as 9.0 or "8.0;9.0". The result is marked as a trial
    #[arg(long, value_name = "LIST", value_parser = capabilities)]
    archs: Option<Capabilities>,
    /// Compile with all of torch's headers, without trying trimmed ones first
    #[arg(long)]
    full_headers: bool,
}

#[derive(Clone)]
struct Capabilities(Vec<Capability>);

fn capabilities(text: &str) -> Result<Capabilities, String> {
    let list: Vec<Capability> =
        text.split([',', ';', ' ']).filter(|word| !word.is_empty()).map(str::parse).collect::<Result<_, _>>()?;
    if list.is_empty() { Err("name at least one, such as 9.0".to_owned()) } else { Ok(Capabilities(list)) }
}

impl Planning {
    pub fn options(&self) -> plan::Options {
        plan::Options { archs: self.archs.clone().map(|list| list.0), full_headers: self.full_headers }
    }
}

/// A kernel with the chosen variants, each with its plan if it can be built.
pub struct Planned {
    pub kernel: Kernel,
    pub variants: Vec<(Variant, Option<Plan>)>,
}

impl Variants {
    pub fn selection(&self) -> Selection {
        Selection { system: self.system, variants: self.variants.clone(), backends: self.backends.clone() }
    }

    pub fn plan(&self, options: &plan::Options) -> Result<Planned> {
        let kernel = Kernel::open(&self.dir)?;
        let sources = Sources::read(&kernel.manifest)?;
        let selection = self.selection();
        let mut planner = Planner::new(&kernel, &sources, options);
        let plan = |variant: Variant| {
            let is_wanted = variant.reason().is_none() || (selection.demands(&variant) && !variant.is_left_out());
            let plan = is_wanted.then(|| planner.plan(&variant)).transpose();
            let plan = plan.map_err(|error: Error| error.context(format_args!("cannot plan {}", variant.name)))?;
            Ok((variant, plan))
        };
        let variants = variants::select(&kernel, &selection)?.into_iter().map(plan).collect::<Result<_>>()?;
        Ok(Planned { kernel, variants })
    }
}

impl Planned {
    pub fn plans(&self) -> Vec<&Plan> {
        self.variants.iter().filter_map(|(_, plan)| plan.as_ref()).collect()
    }
}
