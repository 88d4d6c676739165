//! A group's compile line: the part that every backend starts from, and what the language changes.

use super::{debugging, gcc, msvc, rust};
use crate::{
    backend::{
        Definition, Flavour, Group, Language, PlanContext, Recipe, Remarks, Syntax, instructions, mounted, strings,
    },
    compile::trim,
    kernel::manifest::flags,
    platform::VariantName,
    support::{Error, Result},
    toolchain::catalogue::Component,
};

/// How the group's sources are compiled. `headers` are the header libraries, with their folders.
pub fn of(
    group: &Group,
    headers: &[(String, Component)],
    definition: &Definition,
    context: &PlanContext,
    remarks: &mut Remarks,
) -> Result<Recipe> {
    if group.language == Language::Rust {
        return rust::recipe(context);
    }
    if group.language == Language::Object {
        return Ok(Recipe {
            instructions: group.instructions.clone(),
            ..Recipe::new(Language::Object, "cp".to_owned())
        });
    }
    let mut recipe = for_cxx(group, headers, context);
    if group.language.is_assembly() && recipe.syntax != Syntax::Gnu {
        return Err(Error::new(format!("{} has no assembler for `.s` and `.S` files", context.variant))
            .hint("write that code with intrinsics, or build this kernel for Linux alone"));
    }
    definition.recipes.adapt(&mut recipe, group, context, remarks)?;
    if recipe.syntax == Syntax::Msvc && !group.device_flags.is_empty() {
        // Intel's compiler gets `sycl-flags` as they are, and would only warn of one that it lacks on Windows.
        recipe.flags.push("-Werror=unknown-argument".to_owned());
    }
    settle_language(&mut recipe, group);
    read_flags(&mut recipe, remarks);
    debugging::add_flags(&mut recipe, context.options);
    Ok(recipe)
}

/// Notes in the recipe's fields what the author's flags mean, so that no later code searches them.
fn read_flags(recipe: &mut Recipe, remarks: &mut Remarks) {
    const OPENMP_SWITCHES: [&str; 6] = ["-fopenmp", "-fno-openmp", "-fiopenmp", "-qopenmp", "/openmp", "/openmp-"];
    let options = recipe.options();
    recipe.has_debug_information = debugging::is_asked_for(&options, recipe.language);
    recipe.chooses_openmp =
        options.iter().any(|option| OPENMP_SWITCHES.contains(&option.split(['=', ':']).next().unwrap_or_default()));
    recipe.has_bytecode = recipe.syntax == Syntax::Gnu && flags::lto_switch(&options) == Some(true);
    if let Some(flag) = options.iter().find(|option| instructions::is_native(option)) {
        recipe.is_tuned = true;
        recipe.defines.push(instructions::this_processor().to_owned());
        remarks.notices.push(format!("`{flag}` tunes this build to this machine, so it is a trial"));
    }
}

fn for_cxx(group: &Group, headers: &[(String, Component)], context: &PlanContext) -> Recipe {
    let toolchain = context.toolchain;
    let mut recipe = Recipe::new(Language::Cxx, toolchain.compiler.program.clone());
    recipe.flavour = Some(toolchain.compiler.flavour);
    recipe.environment = toolchain.environment.clone();
    recipe.instructions.clone_from(&group.instructions);
    if !context.options.debug {
        recipe.defines.push("NDEBUG".to_owned());
    }
    if !context.variant.is_tvm_ffi() {
        recipe.trim = trim::is_compared(toolchain) && !context.options.full_headers && !context.options.is_for_cmake;
        recipe.defines.extend(torch_defines(context));
    }
    recipe.includes = group.includes.iter().map(|folder| mounted("src", folder)).collect();
    if toolchain.is_pinned() {
        recipe.system_includes.push(trim::OVERLAY.to_owned());
    }
    recipe.system_includes.extend(toolchain.includes.iter().cloned());
    for (mount, component) in headers {
        recipe.system_includes.extend(component.include.iter().map(|folder| mounted(mount, folder)));
    }
    recipe.system_includes.extend(toolchain.toolkit.includes.iter().cloned());
    (recipe.syntax, recipe.flags) = match toolchain.compiler.flavour {
        Flavour::Msvc => (Syntax::Msvc, msvc::compile_flags(context)),
        Flavour::Gcc | Flavour::Clang => (Syntax::Gnu, gcc::compile_flags(context)),
    };
    recipe
}

/// Makes a finished C++ recipe one for C or assembly, if that is the group's language. `cxx-flags` may name a standard
/// for C and one for C++.
fn settle_language(recipe: &mut Recipe, group: &Group) {
    const ONLY_CXX: [&str; 8] = [
        "-fno-gnu-unique",
        "-fpermissive",
        "-frtti",
        "-fno-rtti",
        "-fvisibility-inlines-hidden",
        "/EHsc",
        "/permissive-",
        "/Zc:__cplusplus",
    ];
    let is_cxx_standard = |flag: &str| standard(flag).is_some_and(|name| name.contains("++"));
    let own: &[&str] = match (group.language, recipe.syntax) {
        (Language::C, Syntax::Gnu) => &["-x", "c", "-std=gnu17"],
        (Language::C, _) => &["/TC", "/std:c17"],
        (Language::Assembly, _) => &["-x", "assembler"],
        (Language::AssemblyWithCpp, _) => &["-x", "assembler-with-cpp"],
        _ => {
            recipe.flags.retain(|flag| standard(flag).is_none() || is_cxx_standard(flag));
            return;
        }
    };
    recipe.language = group.language;
    recipe.trim = false;
    recipe.flags.retain(|flag| !ONLY_CXX.contains(&flag.as_str()) && !is_cxx_standard(flag));
    if group.language.is_assembly() {
        // So that `.include` and `.incbin` take a path in the kernel.
        recipe.flags.push(format!("-Wa,-I{}", Recipe::marked("src")));
    }
    recipe.flags.splice(..0, own.iter().map(|&flag| flag.to_owned()));
}

fn standard(flag: &str) -> Option<&str> {
    ["-std=", "--std=", "/std:"].iter().find_map(|option| flag.strip_prefix(option))
}

fn torch_defines(context: &PlanContext) -> Vec<String> {
    // Python 3.9, which the audit and a wheel's tag promise.
    let mut defines = strings(["Py_LIMITED_API=0x03090000", "USE_DISTRIBUTED", "USE_C10D_GLOO"]);
    if context.toolchain.target.system.is_windows() {
        // Sources written for Linux count on `std::max` and `M_PI`.
        defines.extend(strings(["NOMINMAX", "_USE_MATH_DEFINES"]));
    } else {
        defines.extend(strings(["USE_RPC", "USE_TENSORPIPE"]));
    }
    if let VariantName::StableAbi { abi, .. } = context.variant {
        let target = u64::from(abi.major) << 56 | u64::from(abi.minor) << 48;
        defines.push(format!("TORCH_TARGET_VERSION={target:#x}"));
    }
    defines
}
