//! The CUDA backend.

use super::{Compiles, Context, add_cxx_flags, cxx_language};
use crate::{
    manifest::Section,
    plan::{Language, Library, Recipe, archs, units::Group},
    support::{Error, Result},
    target::{Capability, Version},
};

/// Diagnostics that torch's headers set off.
const SILENCED: [&str; 6] = [
    "cc_clobber_ignored",
    "field_without_dll_interface",
    "base_class_has_different_dll_interface",
    "dll_interface_conflict_none_assumed",
    "dll_interface_conflict_dllexport_assumed",
    "bad_friend_decl",
];

pub struct Cuda;

fn toolkit(context: &Context) -> Version {
    context.row.compute.toolkit.expect("a CUDA row has a toolkit version")
}

fn target_folder(context: &Context) -> String {
    format!("cuda/targets/{}", context.row.system)
}

impl Compiles for Cuda {
    fn language(&self, extension: &str) -> Option<Language> {
        if extension == "cu" { Some(Language::Cuda) } else { cxx_language(extension) }
    }

    fn omits(&self, section: &Section, context: &Context) -> Option<String> {
        let needed = section.cuda_minver.filter(|&needed| toolkit(context) < needed)?;
        Some(format!("it needs CUDA {needed}"))
    }

    fn adapt(&self, recipe: &mut Recipe, group: &Group, context: &Context, notices: &mut Vec<String>) -> Result<()> {
        recipe.defines.extend(["CUDA_KERNEL", "USE_CUDA=1", "USE_C10D_NCCL"].map(str::to_owned));
        if context.row.torch >= Version::new(2, 9) {
            recipe.defines.push("USE_NVSHMEM".to_owned());
        }
        recipe.system_includes.push(format!("{}/include", target_folder(context)));
        if toolkit(context).major >= 13 {
            recipe.system_includes.push(format!("{}/include/cccl", target_folder(context)));
        }
        if group.language != Language::Cuda {
            add_cxx_flags(recipe, group);
            return Ok(());
        }

        recipe.language = Language::Cuda;
        recipe.host_compiler = Some(std::mem::replace(&mut recipe.program, "cuda/bin/nvcc".to_owned()));
        recipe.defines.extend(["ONNX_NAMESPACE=onnx_c2", "ENABLE_FP8"].map(str::to_owned));
        for flag in &mut recipe.flags {
            match flag.strip_prefix("-std=gnu") {
                Some(standard) => *flag = format!("-std=c{standard}"),
                None if flag.starts_with("-O") => {}
                None => *flag = format!("-Xcompiler={flag}"),
            }
        }
        let silenced = SILENCED.map(|name| format!("--diag_suppress={name}")).join(",");
        recipe.flags.push(format!("-Xcudafe={silenced}"));
        recipe.flags.extend(
            ["-forward-unknown-to-host-compiler", "--expt-relaxed-constexpr", "--expt-extended-lambda"]
                .map(str::to_owned),
        );

        let mut chosen = Vec::new();
        for table in &group.tables {
            chosen.extend(section_archs(table.section, context, notices)?);
        }
        let chosen = archs::merge(chosen.into_iter());
        recipe.archs = archs::without_family_twins(&chosen);
        let twins = chosen.iter().filter(|arch| !recipe.archs.contains(arch));
        notices
            .extend(twins.map(|arch| format!("{arch} is not built where {}f is, which serves its GPUs", arch.version)));
        for arch in &recipe.archs {
            let code = arch.code();
            recipe.flags.push(format!("-gencode=arch=compute_{code},code=sm_{code}"));
            recipe.flags.extend(arch.ptx.then(|| format!("-gencode=arch=compute_{code},code=compute_{code}")));
        }
        let is_known = |flag: &&String| {
            toolkit(context) >= Version::new(12, 8)
                || !flag.trim_start_matches('-').starts_with("static-global-template-stub=")
        };
        let own = group.tables.iter().filter_map(|table| table.section).flat_map(|section| &section.device_flags);
        recipe.flags.extend(own.filter(is_known).cloned());
        Ok(())
    }

    fn libraries(&self, context: &Context) -> Vec<Library> {
        let cudart = format!("{}/lib/libcudart.so", target_folder(context));
        ["torch/lib/libtorch_cuda.so".to_owned(), "torch/lib/libc10_cuda.so".to_owned(), cudart]
            .map(Library::File)
            .into()
    }
}

fn section_archs(section: Option<&Section>, context: &Context, notices: &mut Vec<String>) -> Result<Vec<Capability>> {
    let supported = &context.row.archs;
    let trial = context.options.archs.as_deref();
    if let Some(unknown) = trial.into_iter().flatten().find(|arch| !supported.contains(&arch.with_ptx(false))) {
        return Err(Error::new(format!("CUDA {} cannot build for {unknown}", toolkit(context)))
            .hint(format!("give --archs some of {}", listed(supported))));
    }
    let Some((name, requested)) =
        section.and_then(|section| Some((&section.name, section.cuda_capabilities.as_ref()?)))
    else {
        return Ok(trial.unwrap_or(context.snapshot.default_archs(toolkit(context))).to_vec());
    };

    let choice = archs::choose(requested, supported, supported);
    let Some(&oldest) = choice.kept.first() else {
        return Err(Error::new(format!(
            "CUDA {} builds none of the `cuda-capabilities` of [kernel.{name}]",
            toolkit(context)
        ))
        .note(format!("the section names: {}\nthis nvcc has: {}", listed(requested), listed(supported)))
        .hint("add one of those, or give the section a `cuda-minver`"));
    };
    let Some(gpus) = trial else {
        notices
            .extend(choice.dropped.iter().map(|(arch, why)| format!("[kernel.{name}] is not built for {arch}: {why}")));
        return Ok(choice.kept);
    };
    let narrowed = archs::choose(&choice.kept, supported, gpus).kept;
    if narrowed.is_empty() {
        notices.push(format!(
            "[kernel.{name}] has nothing for {}; it is built for {oldest} so that it links",
            listed(gpus)
        ));
        return Ok(vec![oldest]);
    }
    Ok(narrowed)
}

fn listed(archs: &[Capability]) -> String {
    archs.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}
