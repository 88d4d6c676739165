//! The link line: torch's libraries, the toolkit's, and what the author's flags add.

use std::collections::{BTreeMap, BTreeSet};

use super::{gcc, msvc};
use crate::{
    backend::{Flavour, LinkItem, PlanContext, Recipe, Remarks, Support, Syntax},
    support::{Error, Result},
    toolchain::catalogue::Exports,
};

/// What every link has, or on Windows the C runtime.
const RUNTIME: [&str; 10] = ["c", "m", "dl", "rt", "pthread", "stdc++", "stdc++fs", "gcc", "gcc_s", "atomic"];
/// The other libraries of the pinned GCC, and the file to link for each.
const OF_PINNED_GCC: [(&str, &str); 4] =
    [("util", "-lutil"), ("resolv", "-lresolv"), ("mvec", "-lmvec"), ("stdc++exp", "-l:libstdc++exp.a")];

/// `remarks` has what the flags of all units ask of the link.
pub fn recipe(
    support: &dyn Support,
    stubs: Option<&Exports>,
    remarks: &mut Remarks,
    context: &PlanContext,
) -> Result<Recipe> {
    let Remarks { link: asked, warnings, .. } = remarks;
    let toolchain = context.toolchain;
    let needed = needed(support, context);
    let mut recipe = match toolchain.compiler.flavour {
        Flavour::Msvc => msvc::link(context, needed),
        Flavour::Gcc | Flavour::Clang => gcc::link(context, needed),
    };
    recipe.libraries.extend(toolchain.toolkit.optional_libraries.iter().cloned().map(LinkItem::File));
    recipe.libraries.extend(toolchain.toolkit.possible_libraries.iter().cloned().map(LinkItem::IfPresent));
    recipe.libraries.extend(stubs.iter().flat_map(|stubs| stubs.files()).map(LinkItem::File));
    let mut seen = BTreeSet::new();
    for name in asked.libraries.iter().filter(|name| seen.insert(*name)) {
        let added = library(name, &recipe, support, context)?;
        recipe.libraries.extend(added.map(LinkItem::Flag));
    }
    recipe.flags.extend(support.link_flags(context));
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
    recipe.environment = toolchain.environment.clone();
    Ok(recipe)
}

/// The libraries that are linked whether or not the kernel calls them.
fn needed(support: &dyn Support, context: &PlanContext) -> Vec<LinkItem> {
    let toolchain = context.toolchain;
    let file = |folder: &str, name: &str| format!("{folder}/{}", toolchain.target.system.link_library(name));
    let mut files = Vec::new();
    if context.variant.is_tvm_ffi() {
        files.push(file(&toolchain.torch_libraries, "tvm_ffi"));
    } else {
        files.extend(["torch_cpu", "c10"].map(|name| file(&toolchain.torch_libraries, name)));
        let folder = toolchain.toolkit.torch_libraries.as_ref().unwrap_or(&toolchain.torch_libraries);
        files.extend(support.torch_libraries().iter().map(|name| file(folder, name)));
    }
    files.extend(toolchain.toolkit.libraries.iter().cloned());
    files.extend(toolchain.python_library.clone());
    files.into_iter().map(|file| if file.contains('/') { LinkItem::File(file) } else { LinkItem::Flag(file) }).collect()
}

/// What `-lname` adds to the link line. That is nothing for a library that the kernel gets anyway.
fn library(name: &str, recipe: &Recipe, support: &dyn Support, context: &PlanContext) -> Result<Option<String>> {
    let mut at_hand: BTreeSet<&str> = RUNTIME.into();
    at_hand.extend(recipe.libraries.iter().filter_map(LinkItem::name));
    if !context.variant.is_tvm_ffi() {
        // Torch loads these, and a kernel finds their functions through torch's libraries.
        at_hand.extend(["torch", "gomp"]);
        at_hand.extend(support.loaded_by_torch(context.toolchain.target.system));
    }
    let is_installed_atomic = name == "atomic" && !context.toolchain.is_pinned() && recipe.syntax == Syntax::Gnu;
    if at_hand.contains(name) && !(is_installed_atomic && context.toolchain.target.system.is_linux()) {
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

/// One for each scope in which some of `recipes` need it.
pub fn device_links(support: &dyn Support, recipes: &[Recipe]) -> Result<Vec<Recipe>> {
    let mut by_scope: BTreeMap<&Option<String>, Vec<&Recipe>> = BTreeMap::new();
    for recipe in recipes.iter().filter(|recipe| recipe.needs_device_link) {
        by_scope.entry(&recipe.scope).or_default().push(recipe);
    }
    by_scope.values().map(|recipes| support.device_link_recipe(recipes)).collect()
}
