//! Imports built variants with the user's own Python, where its torch suits them.

use std::path::{Path, PathBuf};

use crate::{
    support::{
        Error, Result, assets, files,
        process::{Command, is_secret},
        ui,
    },
    target::loader::{Offer, Runtime},
};

/// Lines of a traceback that are shown.
const TRACEBACK_LINES: usize = 12;

/// Fails if a variant that should import does not. Those that are not tried are named.
pub fn variants(folders: &[PathBuf]) -> Result<()> {
    let found = ["python3", "python"].into_iter().filter_map(|name| which::which(name).ok()).find_map(|python| {
        let output = script(&python, "python/runtime.py").prepare().output().ok()?.stdout;
        let runtime: Runtime = serde_json::from_str(String::from_utf8_lossy(&output).lines().last()?).ok()?;
        Some((python, runtime))
    });
    let mut untried = Vec::new();
    for folder in folders {
        let name = files::name(folder);
        match &found {
            Some((python, runtime)) if is_loadable(&name, runtime) => import(python, folder, &name)?,
            _ => untried.push(name),
        }
    }
    if !untried.is_empty() {
        let why = match found {
            Some((_, Runtime { torch, compute, .. })) => format!("the torch at hand is {torch} for {compute}"),
            None => "no Python on PATH has torch".to_owned(),
        };
        ui::notice(format_args!("not imported, since {why}: {}", untried.join(", ")));
    }
    Ok(())
}

/// The kernel's code runs here, so it gets no credentials.
fn script(python: &Path, name: &'static str) -> Command {
    Command::new(python).inheriting(|name| !is_secret(name)).arguments(["-B", "-c", assets::text(name)])
}

fn import(python: &Path, folder: &Path, name: &str) -> Result<()> {
    let finished = script(python, "python/import_variant.py").arguments([files::absolute(folder)?]).run()?;
    if finished.status.success() {
        ui::status("Imported", name);
        return Ok(());
    }
    let lines: Vec<&str> = finished.output.lines().collect();
    Err(Error::new(format!("{name} does not import under {} ({})", python.display(), finished.status))
        .note(lines[lines.len().saturating_sub(TRACEBACK_LINES)..].join("\n"))
        .hint("if only a Python package is missing here, install it, or run `build` and `upload` one after the other"))
}

/// Under any torch, the loader can also be asked for the CPU's variant.
fn is_loadable(name: &str, runtime: &Runtime) -> bool {
    Offer::parse(name).is_some_and(|offer| runtime.takes(&offer) || runtime.on_cpu().takes(&offer))
}
