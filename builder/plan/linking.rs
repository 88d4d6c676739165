//! The link line: torch's libraries, the toolkit's, and what the author's flags add.

use std::collections::BTreeSet;

use super::{
    Library, Recipe, Syntax,
    backend::{Compiles, Context, Remarks},
    gcc, msvc, recipes,
};
use crate::{
    catalogue::Exports,
    support::{Error, Result},
    target::{Backend, VariantName},
    variants::Flavour,
};

/// What every link has, or on Windows the C runtime.
const RUNTIME: [&str; 10] = ["c", "m", "dl", "rt", "pthread", "stdc++", "stdc++fs", "gcc", "gcc_s", "atomic"];
/// The other libraries of the pinned GCC, and the file to link for each.
const OF_PINNED_GCC: [(&str, &str); 4] =
    [("util", "-lutil"), ("resolv", "-lresolv"), ("mvec", "-lmvec"), ("stdc++exp", "-l:libstdc++exp.a")];

/// `remarks` has what the flags of all units ask of the link.
pub fn recipe(
    backend: &dyn Compiles,
    stubs: Option<&Exports>,
    remarks: &mut Remarks,
    context: &Context,
) -> Result<Recipe> {
    let Remarks { link: asked, warnings, .. } = remarks;
    let toolchain = context.toolchain;
    let framework = match context.variant {
        VariantName::TvmFfi { .. } => vec!["tvm_ffi"],
        _ => [&["torch_cpu", "c10"], backend.torch_libraries()].concat(),
    };
    let framework = framework.into_iter().map(|name| toolchain.torch_library(name));
    let files = framework.chain(toolchain.toolkit.libraries.iter().cloned()).chain(toolchain.python_library.clone());
    let needed = files.map(|file| if file.contains('/') { Library::File(file) } else { Library::Flag(file) }).collect();
    let mut recipe = match toolchain.compiler.flavour {
        Flavour::Msvc => msvc::link(context, needed),
        Flavour::Gcc | Flavour::Clang => gcc::link(context, needed),
    };
    recipe.libraries.extend(toolchain.toolkit.optional_libraries.iter().cloned().map(Library::File));
    recipe.libraries.extend(toolchain.toolkit.possible_libraries.iter().cloned().map(Library::IfPresent));
    recipe.libraries.extend(stubs.iter().flat_map(|stubs| stubs.files()).map(Library::File));
    let mut seen = BTreeSet::new();
    for name in asked.libraries.iter().filter(|name| seen.insert(*name)) {
        let added = library(name, &recipe, context)?;
        recipe.libraries.extend(added.map(Library::Flag));
    }
    recipe.flags.extend(backend.link_flags(context));
    for flag in &asked.linker {
        recipe.flags.push(match flag.strip_prefix("-L") {
            _ if recipe.syntax == Syntax::Gnu => flag.clone(),
            Some(folder) if recipe.syntax == Syntax::MsvcLinker => format!("/LIBPATH:{folder}"),
            _ => {
                warnings.push(format!("`{flag}` is left out: MSVC has no such option"));
                continue;
            }
        });
    }
    recipe.environment = recipes::environment(context);
    Ok(recipe)
}

/// What `-lname` adds to the link line. That is nothing for a library that the kernel gets anyway.
fn library(name: &str, recipe: &Recipe, context: &Context) -> Result<Option<String>> {
    let mut at_hand: BTreeSet<&str> = RUNTIME.into();
    at_hand.extend(recipe.libraries.iter().filter_map(Library::name));
    if !context.variant.is_tvm_ffi() {
        // Torch loads these, and a kernel finds their functions through torch's libraries.
        at_hand.extend(["torch", "gomp"]);
        if context.variant.backend() == Backend::Cuda && context.toolchain.entry.system.is_linux() {
            at_hand.extend(["cudnn", "nccl"]);
        }
    }
    let is_installed_atomic = name == "atomic" && !context.toolchain.is_pinned() && recipe.syntax == Syntax::Gnu;
    if at_hand.contains(name) && !(is_installed_atomic && context.toolchain.entry.system.is_linux()) {
        return Ok(None);
    }
    if !context.toolchain.is_pinned() {
        return Ok(Some(if recipe.syntax == Syntax::Gnu { format!("-l{name}") } else { format!("{name}.lib") }));
    }
    if let Some((_, file)) = OF_PINNED_GCC.iter().find(|(known, _)| *known == name) {
        return Ok(Some((*file).to_owned()));
    }
    at_hand.extend(OF_PINNED_GCC.map(|(known, _)| known));
    Err(Error::new(format!("`-l{name}` names a library that this variant cannot have"))
        .note(format!("it can have: {}", at_hand.into_iter().collect::<Vec<_>>().join(", ")))
        .hint("remove the flag; if the kernel calls that library, list the library's sources in `src`"))
}
