//! The command lines of nvcc, and of the C++ sources beside it.

use super::archs;
use crate::{
    backend::{Group, Language, PlanContext, Recipe, Recipes, Remarks, Syntax, context::add_cxx_flags, msvc, strings},
    kernel::manifest::{
        Section,
        flags::{self, Dialect, Flag},
    },
    platform::{Backend, Capability, Compute, Version, amd},
    support::{Error, Result},
    toolchain::catalogue::Snapshot,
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

/// nvcc's own options that start as GCC's do. It hands every other `-f`, `-m` and `-W` to the C++ compiler.
const LIKE_GCCS: &str = "-ftz -fmad -ftemplate-backtrace-limit -ftemplate-depth -forward-unknown-to-host-compiler \
    -forward-unknown-to-host-linker -forward-unknown-opts -forward-slash-prefix-opts -fdevice-syntax-only \
    -fdevice-time-trace -fdevice-sanitize -frandom-seed -m -m64 -maxrregcount -Werror -Wreorder \
    -Wno-deprecated-gpu-targets -Wno-deprecated-declarations -Wdefault-stream-launch -Wmissing-launch-bounds \
    -Wext-lambda-captures-this";

/// The options of a compile that the device link takes too.
const FOR_DEVICE_LINK: &str = "-gencode -Xfatbin --fatbin-options -compress-mode --compress-mode -no-compress \
    --no-compress -Xnvlink --nvlink-options -G --device-debug -fPIC -fno-gnu-unique";
/// The names that torch takes for architectures.
const GENERATIONS: [(&str, &str); 8] = [
    ("Maxwell", "5.0 5.2+PTX"),
    ("Pascal", "6.0 6.1+PTX"),
    ("Volta", "7.0+PTX"),
    ("Turing", "7.5+PTX"),
    ("Ampere", "8.0 8.6+PTX"),
    ("Ada", "8.9+PTX"),
    ("Hopper", "9.0+PTX"),
    ("Blackwell", "10.0 10.3 12.0 12.1+PTX"),
];
/// What ptxas says of an instruction, nvcc of an intrinsic that its headers leave out, and libcu++ of itself.
const NEEDS_NEWER_GPU: [&str; 5] =
    ["requires .target", "not supported on .target", "identifier \"__", "nvcuda::wmma", "only supported for sm_"];
/// What ptxas says of a function in another source, and nvcc of a launch from the GPU.
const NEEDS_DEVICE_LINK: [&str; 2] = ["Unresolved extern function", "requires separate compilation"];

pub struct Nvcc;

impl Recipes for Nvcc {
    fn omits(&self, section: &Section, context: &PlanContext) -> Option<String> {
        let needed = section.cuda_minver.filter(|&needed| toolkit(context) < needed)?;
        Some(format!("it needs CUDA {needed}"))
    }

    fn adapt(&self, recipe: &mut Recipe, group: &Group, context: &PlanContext, remarks: &mut Remarks) -> Result<()> {
        let target = context.toolchain.target;
        recipe.defines.push("CUDA_KERNEL".to_owned());
        if !context.variant.is_tvm_ffi() {
            recipe.defines.push("USE_CUDA=1".to_owned());
            if target.system.is_linux() {
                recipe.defines.push("USE_C10D_NCCL".to_owned());
                if target.torch >= Version::new(2, 9) {
                    recipe.defines.push("USE_NVSHMEM".to_owned());
                }
            }
        }
        if group.language != Language::Cuda {
            add_cxx_flags(recipe, group, context, remarks);
            return Ok(());
        }
        drive_with_nvcc(recipe, context);
        add_archs(recipe, group, context, remarks)?;
        add_device_flags(recipe, group, context, remarks);
        Ok(())
    }

    fn check(&self, groups: &[Group], recipes: &[Recipe]) -> Result<()> {
        let mut listed = Vec::new();
        for arch in recipes.iter().flat_map(|recipe| &recipe.archs) {
            listed.push(format!("sm_{}", arch.code()));
            listed.extend(arch.ptx.then(|| arch.virtual_name()));
        }
        for flag in groups.iter().flat_map(|group| flags::spelled_out(&group.device_flags, Dialect::Nvcc)) {
            if let Some(image) = images_of(&flag).find(|image| !listed.iter().any(|listed| listed == image)) {
                let error = Error::new(format!("`{flag}` adds code for {image}, which the metadata would not list"));
                return Err(error.hint("choose architectures with `cuda-capabilities`, and remove the flag"));
            }
        }
        Ok(())
    }

    fn runs_on(&self, built: &str, gpu: &str) -> bool {
        matches!((built.parse::<Capability>(), gpu.parse::<Capability>()), (Ok(built), Ok(gpu)) if built.runs_on(gpu.version))
    }

    fn default_archs(&self, snapshot: &Snapshot, compute: Compute) -> Vec<String> {
        snapshot.default_archs(compute.version()).iter().map(ToString::to_string).collect()
    }

    /// CUDA takes every entry that is not AMD's, so that a typo gets an error which shows the right form.
    fn read_archs(&self, entry: &str) -> Option<Result<Vec<String>, String>> {
        if amd::is_meant(entry) {
            return None;
        }
        let list = GENERATIONS.iter().find(|(name, _)| *name == entry).map_or(entry, |(_, list)| list);
        Some(list.split(' ').map(|arch| arch.parse().map(|arch: Capability| arch.to_string())).collect())
    }

    fn hint(&self, recipe: &Recipe, excerpt: &str) -> Option<String> {
        if NEEDS_DEVICE_LINK.iter().any(|phrase| excerpt.contains(phrase)) {
            return Some("to link GPU code across sources, add \"-rdc=true\" to the `cuda-flags` of each".to_owned());
        }
        if !NEEDS_NEWER_GPU.iter().any(|phrase| excerpt.contains(phrase)) {
            return None;
        }
        let oldest = recipe.archs.iter().min()?;
        Some(format!(
            "this source is built from {oldest} on, and an architecture may lack what it uses: \
             narrow the section's `cuda-capabilities`, or test __CUDA_ARCH__ around it"
        ))
    }
}

fn drive_with_nvcc(recipe: &mut Recipe, context: &PlanContext) {
    recipe.language = Language::Cuda;
    recipe.host_compiler = Some(std::mem::replace(&mut recipe.program, context.toolchain.toolkit.compiler.clone()));
    recipe.host_syntax = std::mem::take(&mut recipe.syntax);
    // Torch's own builds keep this flag from the C++ that nvcc generates.
    recipe.flags.retain(|flag| flag != "/permissive-");
    recipe.flags = recipe.flags.iter().map(|flag| through_nvcc(flag)).collect();
    if recipe.host_syntax == Syntax::Msvc {
        recipe.flags.extend(strings([
            "--use-local-env",
            "--Werror=cross-execution-space-call",
            "--no-host-device-move-forward",
        ]));
    }
    recipe.flags.push("-forward-unknown-to-host-compiler".to_owned());
    if !context.variant.is_tvm_ffi() {
        recipe.defines.extend(strings(["ONNX_NAMESPACE=onnx_c2", "ENABLE_FP8"]));
        let silenced = SILENCED.map(|name| format!("--diag_suppress={name}")).join(",");
        recipe.flags.push(format!("-Xcudafe={silenced}"));
        recipe.flags.extend(strings(["--expt-relaxed-constexpr", "--expt-extended-lambda"]));
    }
}

fn add_archs(recipe: &mut Recipe, group: &Group, context: &PlanContext, remarks: &mut Remarks) -> Result<()> {
    let mut chosen = Vec::new();
    for table in &group.tables {
        chosen.extend(section_archs(table.section, context, remarks)?);
    }
    let chosen = archs::merge(chosen);
    for &arch in &chosen {
        let has_twin = archs::has_family_twin(arch, &chosen);
        if has_twin && !arch.ptx {
            remarks.notices.push(format!("{arch} is not built where {}f is, which serves its GPUs", arch.version));
            continue;
        }
        let code = arch.code();
        recipe.archs.push(arch);
        recipe.listed_archs.push(arch.to_string());
        if !has_twin {
            recipe.flags.push(format!("-gencode=arch=compute_{code},code=sm_{code}"));
        }
        if arch.ptx {
            recipe.flags.push(format!("-gencode=arch=compute_{code},code=compute_{code}"));
        }
    }
    Ok(())
}

/// Adds compression unless the author has chosen it, then `cuda-flags`, then the flags for debugging, which must win.
fn add_device_flags(recipe: &mut Recipe, group: &Group, context: &PlanContext, remarks: &mut Remarks) {
    let drives_msvc = recipe.host_syntax == Syntax::Msvc;
    let mut own = flags::parse(&group.device_flags, Dialect::Nvcc);
    if !own.iter().any(chooses_compression) {
        recipe.flags.push("-Xfatbin=-compress-all".to_owned());
        // CUDA 12.8 has this mode too, but what it writes needs a newer driver than the rest of CUDA 12 does.
        if toolkit(context).major >= 13 {
            recipe.flags.push("--compress-mode=balance".to_owned());
        }
    }
    if toolkit(context) < Version::new(12, 8) {
        own.retain(|flag| flag.name.trim_start_matches('-') != "static-global-template-stub");
    }
    if drives_msvc {
        recipe.flags.extend(for_msvc(&own, &mut remarks.untranslated));
    } else {
        recipe.flags.extend(own.iter().flat_map(|flag| flag.entries).cloned());
    }
    if context.options.real_paths.is_some() {
        let lines = if drives_msvc { "-Xcompiler=/Z7" } else { "-Xcompiler=-g1" };
        recipe.flags.extend(if context.options.debug {
            strings(["-O0", "-g", "-G"])
        } else {
            strings(["-lineinfo", lines])
        });
    }
    let mut options = recipe.options();
    recipe.needs_device_link = is_relocatable(&options);
    options.retain(|option| FOR_DEVICE_LINK.split_whitespace().any(|name| name == flags::name_of(option)));
    recipe.device_link_flags = options;
}

fn toolkit(context: &PlanContext) -> Version {
    context.toolchain.target.compute.version()
}

fn chooses_compression(flag: &Flag) -> bool {
    let is_choice = |option: &str| {
        let name = flags::name_of(option).trim_start_matches('-');
        ["compress", "compress-all", "compress-mode", "no-compress"].contains(&name)
    };
    match flag.name {
        "-Xfatbin" | "--fatbin-options" => flag.value.split([',', ' ']).any(is_choice),
        name => is_choice(name),
    }
}

fn is_relocatable(options: &[String]) -> bool {
    let choice = |option: &String| match option.split_once('=') {
        Some(("-rdc" | "--relocatable-device-code", value)) => Some(value == "true"),
        _ => ["-dc", "--device-c"].contains(&option.as_str()).then_some(true),
    };
    options.iter().rev().find_map(choice).unwrap_or(false)
}

pub fn device_link(recipes: &[&Recipe]) -> Result<Recipe> {
    let first = recipes[0];
    if let Some(other) = recipes.iter().find(|recipe| recipe.archs != first.archs) {
        return Err(Error::new("the sources with `-rdc=true` are built for different architectures")
            .note(format!("some for: {}\nothers for: {}", listed(&first.archs), listed(&other.archs)))
            .hint("their GPU code is linked into one program: give their sections the same `cuda-capabilities`"));
    }
    let mut link = Recipe::new(Language::Cuda, first.program.clone());
    link.host_compiler.clone_from(&first.host_compiler);
    link.environment.clone_from(&first.environment);
    link.scope.clone_from(&first.scope);
    link.flags = strings(["-forward-unknown-to-host-compiler"]);
    for option in recipes.iter().flat_map(|recipe| &recipe.device_link_flags) {
        if !link.flags.contains(option) {
            link.flags.push(option.clone());
        }
    }
    Ok(link)
}

/// The machine code and PTX that one of nvcc's options asks for, such as `sm_90`.
pub fn images_of(flag: &str) -> impl Iterator<Item = &str> {
    let list = match flag.split_once('=') {
        Some(("-gencode" | "--generate-code", value)) => value.split_once("code=").map_or("", |(_, list)| list),
        Some(("-code" | "--gpu-code", list)) => list,
        // With `-code`, a `compute_` here only names the source's features.
        Some(("-arch" | "--gpu-architecture", value)) if !value.starts_with("compute_") => value,
        _ => "",
    };
    list.split([',', '[', ']', '"', '\\']).filter(|image| !image.is_empty())
}

fn section_archs(section: Option<&Section>, context: &PlanContext, remarks: &mut Remarks) -> Result<Vec<Capability>> {
    let supported = &context.toolchain.toolkit.archs;
    let trial = context.options.archs.get(&Backend::Cuda).map(parsed);
    let trial = trial.as_deref();
    if let Some(unknown) = trial.into_iter().flatten().find(|arch| !supported.contains(&arch.with_ptx(false))) {
        return Err(Error::new(format!("CUDA {} cannot build for {unknown}", toolkit(context)))
            .hint(format!("give --archs some of {}", listed(supported))));
    }
    let Some((name, requested)) =
        section.and_then(|section| Some((&section.name, section.cuda_capabilities.as_ref()?)))
    else {
        return trial.map_or_else(|| default_archs(context), |trial| Ok(trial.to_vec()));
    };

    let choice = archs::choose(requested, supported, &archs::every_gpu(supported));
    let Some(&oldest) = choice.kept.first() else {
        return Err(Error::new(format!(
            "CUDA {} builds none of the `cuda-capabilities` of [kernel.{name}]",
            toolkit(context)
        ))
        .note(format!("the section names: {}\nthis nvcc has: {}", listed(requested), listed(supported)))
        .hint("add one of those, or give the section a `cuda-minver`"));
    };
    let Some(gpus) = trial else {
        report_dropped(name, &choice, context, remarks);
        return Ok(choice.kept);
    };
    let versions: Vec<Version> = gpus.iter().map(|gpu| gpu.version).collect();
    let narrowed = archs::choose(&choice.kept, supported, &versions).kept;
    if narrowed.is_empty() {
        remarks.notices.push(format!(
            "[kernel.{name}] has nothing for {}; it is built for {oldest} so that it links",
            listed(gpus)
        ));
        return Ok(vec![oldest]);
    }
    Ok(narrowed)
}

/// A note is enough where no GPU is lost: another entry serves it, or its users have the torch of another variant.
fn report_dropped(section: &str, choice: &archs::ArchChoice, context: &PlanContext, remarks: &mut Remarks) {
    let supported = &context.toolchain.toolkit.archs;
    for &(arch, why) in &choice.dropped {
        let is_served = choice.kept.iter().any(|kept| kept.runs_on(arch.version));
        let is_buildable = supported.iter().chain(context.archs_of_matrix).any(|known| *known == arch.with_ptx(false));
        if !is_served && !is_buildable {
            remarks.warnings.push(format!(
                "[kernel.{section}] is not built for {arch} in any variant, since no CUDA of the kernel's matrix has it: \
                 correct or remove that entry of `cuda-capabilities`"
            ));
        } else if archs::leaves_gap(arch, &choice.kept, supported) {
            remarks.warnings.push(format!(
                "with CUDA {}, [kernel.{section}] is not built for {arch}, and fails on GPUs that only this entry serves: \
                 add an older entry to `cuda-capabilities` that runs on them",
                toolkit(context)
            ));
        } else {
            remarks.notices.push(format!("[kernel.{section}] is not built for {arch}: {why}"));
        }
    }
}

fn default_archs(context: &PlanContext) -> Result<Vec<Capability>> {
    let mut archs = context.snapshot.default_archs(toolkit(context)).to_vec();
    archs.retain(|arch| context.toolchain.toolkit.archs.contains(&arch.with_ptx(false)));
    if archs.is_empty() {
        return Err(Error::new(format!("the catalogue has no default architectures for CUDA {}", toolkit(context)))
            .hint("give the section `cuda-capabilities`"));
    }
    Ok(archs)
}

fn through_nvcc(flag: &str) -> String {
    match flag.strip_prefix("-std=gnu").or_else(|| flag.strip_prefix("/std:c")) {
        Some(standard) => format!("-std=c{standard}"),
        None if flag.starts_with("-O") => flag.to_owned(),
        None => format!("-Xcompiler={flag}"),
    }
}

/// `cuda-flags`, with the host compiler's flags among them translated for MSVC.
fn for_msvc(given: &[Flag], refused: &mut Vec<String>) -> Vec<String> {
    let mut own = Vec::new();
    let mut forwarded = Vec::new();
    for flag in given {
        let is_like_gccs = ["-f", "-m", "-W", "-pthread"].iter().any(|start| flag.name.starts_with(start));
        if let Some(listed) = flag.for_host_compiler() {
            forwarded.extend(listed);
        } else if is_like_gccs && LIKE_GCCS.split_whitespace().all(|name| name != flag.name) {
            forwarded.extend_from_slice(flag.entries);
        } else {
            own.extend_from_slice(flag.entries);
        }
    }
    let translated = msvc::translate(&forwarded, refused);
    own.extend(translated.iter().map(|flag| format!("-Xcompiler={flag}")));
    own
}

pub fn parsed<'a>(archs: impl IntoIterator<Item = &'a String>) -> Vec<Capability> {
    archs.into_iter().filter_map(|arch| arch.parse().ok()).collect()
}

fn listed(archs: &[Capability]) -> String {
    archs.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}
