//! The CPU backend.

use super::{Compiles, Context, Remarks, add_cxx_flags, cxx_language};
use crate::{
    plan::{Language, Recipe, units::Group},
    support::Result,
};

pub struct Cpu;

impl Compiles for Cpu {
    fn language(&self, extension: &str) -> Option<Language> {
        cxx_language(extension)
    }

    fn adapt(&self, recipe: &mut Recipe, group: &Group, context: &Context, remarks: &mut Remarks) -> Result<()> {
        recipe.defines.push("CPU_KERNEL".to_owned());
        add_cxx_flags(recipe, group, context, remarks);
        Ok(())
    }
}
