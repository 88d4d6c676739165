//! The CPU backend.

use super::{
    Group, Language, PlanContext, Recipe, Remarks, SourceTable, Support, Template, TorchSource,
    context::{add_cxx_flags, cxx_language},
};
use crate::{
    backend::Target,
    platform::{Backend, Version},
    support::Result,
};

/// The newest torch that conda-forge is known to have. Later ones are asked for all the same.
const NEWEST_ON_CONDA_FORGE: Version = Version::new(2, 13);

pub struct Cpu;

impl Support for Cpu {
    fn backend(&self) -> Backend {
        Backend::Cpu
    }

    fn language(&self, extension: &str, _: &[SourceTable]) -> Option<Language> {
        cxx_language(extension)
    }

    fn adapt(&self, recipe: &mut Recipe, group: &Group, context: &PlanContext, remarks: &mut Remarks) -> Result<()> {
        recipe.defines.push("CPU_KERNEL".to_owned());
        add_cxx_flags(recipe, group, context, remarks);
        Ok(())
    }

    fn template(&self) -> Template {
        Template { folder: "cpu", file: "add_one.cpp", text: "templates/kernel/cpu.cpp.in" }
    }

    fn torch_source(&self, target: Target) -> TorchSource {
        if target.torch <= NEWEST_ON_CONDA_FORGE { TorchSource::CondaForge } else { TorchSource::OversizedFromIndex }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        platform::{Compute, System},
        toolchain::catalogue::Catalogue,
    };

    /// Otherwise a newcomer's first `test` downloads gigabytes of CUDA libraries.
    #[test]
    fn the_newest_snapshot_has_a_torch_that_conda_forge_has() {
        let computes = Catalogue::embedded().newest().computes(NEWEST_ON_CONDA_FORGE, System::X86_64Linux);
        assert!(computes.contains(&Compute::CPU));
    }
}
