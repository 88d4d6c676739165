//! The command lines of ROCm's Clang.

use std::collections::BTreeSet;

use crate::{
    backend::{Group, Language, PlanContext, Recipe, Recipes, Remarks, context::add_cxx_flags, strings},
    kernel::manifest::Section,
    platform::{Backend, Compute, Version, amd},
    support::{Error, Result},
    toolchain::catalogue::Snapshot,
};

const DEFAULT_ARCHS: [&str; 10] =
    ["gfx906", "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1101", "gfx1200", "gfx1201"];
/// Early MI300s, which upstream's kernels still name and Clang no longer has. The compiler judges every other name.
const RETIRED_ARCHS: [&str; 2] = ["gfx940", "gfx941"];
const ARCH_OPTION: &str = "--offload-arch=";

pub struct HipClang;

impl Recipes for HipClang {
    fn adapt(&self, recipe: &mut Recipe, group: &Group, context: &PlanContext, remarks: &mut Remarks) -> Result<()> {
        recipe.defines.extend(strings(["ROCM_KERNEL", "USE_ROCM=1", "__HIP_PLATFORM_AMD__=1", "HIPBLAS_V2"]));
        // Torch's headers test two versions that its CMake defines. From ROCm 10 on, HIP has numbers of its own.
        let Version { major, minor } = context.toolchain.target.compute.version();
        let hip = if major < 10 {
            (major * 100 + minor).to_string()
        } else {
            "(HIP_VERSION_MAJOR*100+HIP_VERSION_MINOR)".into()
        };
        recipe.defines.push(format!("ROCM_VERSION={}", major * 10000 + minor * 100));
        recipe.defines.push(format!("TORCH_HIP_VERSION={hip}"));
        // Torch's ROCm build names its templates as GCC does, which Clang has not done since version 18.
        recipe.flags.push("-fclang-abi-compat=17".to_owned());
        let authors =
            group.cxx_flags.iter().chain(&group.device_flags).filter_map(|flag| flag.strip_prefix(ARCH_OPTION));
        recipe.listed_archs = authors.map(|arch| amd::without_features(arch).to_owned()).collect();
        if group.language != Language::Hip {
            add_cxx_flags(recipe, group, context, remarks);
            return Ok(());
        }
        recipe.language = Language::Hip;
        recipe.flags.extend(strings(["-x", "hip"]));
        if context.toolchain.is_pinned() {
            recipe.flags.push("--rocm-path=rocm".to_owned());
            recipe.seed = vec!["-cuid=".to_owned()];
        }
        recipe.flags.extend_from_slice(&group.device_flags);
        let mut archs = BTreeSet::new();
        for table in &group.tables {
            archs.extend(section_archs(table.section, context, &mut remarks.notices)?);
        }
        for arch in archs {
            recipe.flags.push(format!("{ARCH_OPTION}{arch}"));
            recipe.listed_archs.push(amd::without_features(arch).to_owned());
        }
        Ok(())
    }

    fn runs_on(&self, built: &str, gpu: &str) -> bool {
        built == amd::without_features(gpu)
    }

    fn default_archs(&self, _: &Snapshot, _: Compute) -> Vec<String> {
        strings(DEFAULT_ARCHS)
    }

    fn read_archs(&self, entry: &str) -> Option<Result<Vec<String>, String>> {
        amd::is_meant(entry).then(|| amd::expand(entry))
    }
}

fn section_archs<'a>(
    section: Option<&'a Section>,
    context: &PlanContext<'a>,
    notices: &mut Vec<String>,
) -> Result<Vec<&'a str>> {
    let trial = context.options.archs.get(&Backend::Rocm);
    let Some((name, requested)) = section.and_then(|section| Some((&section.name, section.rocm_archs.as_ref()?)))
    else {
        return Ok(trial.map_or(DEFAULT_ARCHS.into(), |trial| trial.iter().map(String::as_str).collect()));
    };
    let is_wanted = |arch: &&str| match trial {
        Some(trial) => trial.iter().any(|gpu| amd::without_features(gpu) == amd::without_features(arch)),
        None => !RETIRED_ARCHS.contains(&amd::without_features(arch)),
    };
    let (kept, dropped): (Vec<&str>, Vec<&str>) = requested.iter().map(String::as_str).partition(is_wanted);
    if kept.is_empty() {
        let offered = trial.map_or_else(|| DEFAULT_ARCHS.join(" "), |trial| trial.join(" "));
        return Err(Error::new(format!("this build is for none of the `rocm-archs` of [kernel.{name}]"))
            .note(format!("the section names: {}\nthe build is for: {offered}", requested.join(" ")))
            .hint("add one of those to the section, or name one of the section's with --archs"));
    }
    if trial.is_none() && !dropped.is_empty() {
        notices.push(format!("[kernel.{name}] is not built for {}, which gfx942 has replaced", dropped.join(", ")));
    }
    Ok(kept)
}
