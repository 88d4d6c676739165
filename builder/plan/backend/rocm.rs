//! The ROCm backend. The toolkit's Clang compiles every file.

use std::collections::BTreeSet;

use super::{Compiles, Context, Remarks, add_cxx_flags, cxx_language, device_flags};
use crate::{
    manifest::Section,
    plan::{Language, Recipe, units::Group},
    support::{Error, Result},
};

const DEFAULT_ARCHS: [&str; 10] =
    ["gfx906", "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1101", "gfx1200", "gfx1201"];
const ARCH_OPTION: &str = "--offload-arch=";

pub struct Rocm;

impl Compiles for Rocm {
    fn language(&self, extension: &str) -> Option<Language> {
        if ["cu", "hip"].contains(&extension) { Some(Language::Hip) } else { cxx_language(extension) }
    }

    fn adapt(&self, recipe: &mut Recipe, group: &Group, context: &Context, remarks: &mut Remarks) -> Result<()> {
        recipe.defines.extend(["ROCM_KERNEL", "USE_ROCM=1", "__HIP_PLATFORM_AMD__=1", "HIPBLAS_V2"].map(str::to_owned));
        if group.language != Language::Hip {
            add_cxx_flags(recipe, group, remarks);
            return Ok(());
        }
        recipe.language = Language::Hip;
        recipe.flags.extend(["-x", "hip"].map(str::to_owned));
        recipe.flags.extend(device_flags(group).cloned());
        let mut archs = BTreeSet::new();
        for table in &group.tables {
            archs.extend(section_archs(table.section, context)?);
        }
        recipe.flags.extend(archs.iter().map(|arch| format!("{ARCH_OPTION}{arch}")));
        Ok(())
    }

    fn archs(&self, recipe: &Recipe) -> Vec<String> {
        recipe.flags.iter().filter_map(|flag| flag.strip_prefix(ARCH_OPTION)).map(str::to_owned).collect()
    }

    fn torch_libraries(&self) -> &[&str] {
        &["torch_hip", "c10_hip"]
    }
}

fn section_archs<'a>(section: Option<&Section>, context: &Context<'a>) -> Result<Vec<&'a str>> {
    let mut archs: Vec<&str> = match &context.options.rocm_archs {
        Some(trial) => trial.iter().map(String::as_str).collect(),
        None => DEFAULT_ARCHS.into(),
    };
    let Some((name, requested)) = section.and_then(|section| Some((&section.name, section.rocm_archs.as_ref()?)))
    else {
        return Ok(archs);
    };
    let offered = archs.join(" ");
    archs.retain(|arch| requested.iter().any(|wanted| wanted == arch));
    if archs.is_empty() {
        return Err(Error::new(format!("this build is for none of the `rocm-archs` of [kernel.{name}]"))
            .note(format!("the section names: {}\nthe build is for: {offered}", requested.join(" ")))
            .hint("add one of those to the section, or name one of the section's with --archs"));
    }
    Ok(archs)
}
