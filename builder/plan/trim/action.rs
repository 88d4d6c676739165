//! Trimming as an action. It leaves an overlay, or nothing for a unit that needs no header of torch's.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{Lender, Names, Overlay};
use crate::{
    action::Action,
    plan::generated::PYBIND11_FOLDER,
    support::{Result, files},
};

/// The folder that a compile has in place of torch's headers.
pub const OVERLAY: &str = "overlay";
/// With this variable, the action only says whether the unit needs the full headers for the name or header in it.
pub const QUESTION: &str = "MISSING";
/// The bytes that trimming is taken to need.
pub const MEMORY: u64 = 64 << 20;

/// `inputs` says where the action's inputs are. Returns why the unit needs the full headers, or else nothing.
pub fn run(action: &Action, inputs: &BTreeMap<String, PathBuf>, lender: &Lender, out: &Path) -> Result<String> {
    let (torch, names) = (&inputs["torch"], names(action, inputs)?);
    if let Some(missing) = action.environment.get(QUESTION) {
        let may_hide = lender.lend(torch, |headers| headers.may_hide(&names, missing))?;
        return Ok(if may_hide { format!("the full headers may have {missing}") } else { String::new() });
    }
    let Overlay { files, why_full } = lender.lend(torch, |headers| headers.overlay(&names))?;
    for (name, text) in files {
        files::write(&out.join(OVERLAY).join(name), text)?;
    }
    Ok(why_full.unwrap_or_default().to_owned())
}

/// What the unit's own text mentions: its command line, its files, and the headers that the author pins.
fn names(action: &Action, inputs: &BTreeMap<String, PathBuf>) -> Result<Names> {
    let mut names = Names::default();
    names.add(action.words.join("\n").as_bytes());
    for folder in ["generated", "src"] {
        add_files(&inputs[folder], &mut names)?;
    }
    // Torch's namesakes of the headers that we generate are never reached.
    names.headers.retain(|name| !inputs["generated"].join(PYBIND11_FOLDER).join(name).is_file());
    let toolchain: BTreeMap<_, _> = action.toolchain().map(|(mount, part)| (mount.as_str(), part)).collect();
    for pair in action.words.windows(2).filter(|pair| pair[0] == "-isystem") {
        let (mount, rest) = split_mount(&pair[1]);
        let Some(component) = toolchain.get(mount).filter(|_| mount != "torch") else { continue };
        let folder = inputs[mount].join(rest);
        if component.is_authors() && !component.include.is_empty() {
            add_files(&folder, &mut names)?;
        }
        let folders = if component.tree.is_some() { &mut names.libraries } else { &mut names.system };
        folders.includes.push(folder);
    }
    // Every compiler takes its standard library from GCC.
    let compilers = BTreeSet::from(["cc", split_mount(&action.words[0]).0]);
    names.system.compilers = compilers.into_iter().filter_map(|mount| inputs.get(mount).cloned()).collect();
    Ok(names)
}

fn add_files(folder: &Path, names: &mut Names) -> Result<()> {
    for name in files::walk(folder)? {
        let path = folder.join(name);
        if !path.is_file() {
            continue;
        }
        let bytes = files::read(&path)?;
        // Data for the assembler to embed names nothing.
        if memchr::memchr(0, &bytes).is_none() {
            names.add(&bytes);
        }
    }
    Ok(())
}

/// The first folder of a path in the action's folder, and the rest of it.
fn split_mount(path: &str) -> (&str, &str) {
    path.split_once('/').unwrap_or((path, ""))
}
