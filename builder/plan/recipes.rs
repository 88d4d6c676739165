//! The compile and link lines that every backend starts from.

use super::{
    Language, Library, Recipe, Syntax,
    backend::{Compiles, Context},
    gcc, msvc,
    units::{Group, mounted},
};
use crate::{catalogue::Component, target::VariantName, variants::Flavour};

/// `headers` are the header libraries, with their folders.
pub fn compile(variant: VariantName, group: &Group, headers: &[(String, Component)], context: &Context) -> Recipe {
    let toolchain = context.toolchain;
    let mut recipe = Recipe::new(Language::Cxx, toolchain.compiler.program.clone());
    recipe.trim = toolchain.is_pinned() && !context.options.full_headers;
    let mut defines = vec!["Py_LIMITED_API=3"];
    defines.extend((!context.options.debug).then_some("NDEBUG"));
    defines.extend(["USE_DISTRIBUTED", "USE_C10D_GLOO"]);
    defines.extend(if toolchain.entry.system.is_windows() {
        // Sources written for Linux count on `std::max` and `M_PI`.
        ["NOMINMAX", "_USE_MATH_DEFINES"]
    } else {
        ["USE_RPC", "USE_TENSORPIPE"]
    });
    recipe.defines = defines.into_iter().map(str::to_owned).collect();
    if let VariantName::StableAbi { abi, .. } = variant {
        let target = u64::from(abi.major) << 56 | u64::from(abi.minor) << 48;
        recipe.defines.push(format!("TORCH_TARGET_VERSION={target:#x}"));
    }
    recipe.includes = group.includes.iter().map(|folder| mounted("src", folder)).collect();
    recipe.system_includes.extend(toolchain.is_pinned().then(|| "overlay".to_owned()));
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

pub fn link(backend: &dyn Compiles, context: &Context) -> Recipe {
    let toolchain = context.toolchain;
    let torch = ["torch_cpu", "c10"].iter().chain(backend.torch_libraries()).map(|name| toolchain.torch_library(name));
    let files = torch.chain(toolchain.toolkit.libraries.iter().cloned()).chain(toolchain.python_library.clone());
    let needed = files.map(|file| if file.contains('/') { Library::File(file) } else { Library::Flag(file) }).collect();
    let mut recipe = match toolchain.compiler.flavour {
        Flavour::Msvc => msvc::link(context, needed),
        Flavour::Gcc | Flavour::Clang => gcc::link(context, needed),
    };
    recipe.flags.extend(backend.link_flags(context));
    recipe
}
