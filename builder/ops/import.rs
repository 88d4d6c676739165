//! Imports built variants with the user's own Python, where its torch suits them.

use std::path::{Path, PathBuf};

use crate::{
    platform::loader::{Offer, Runtime},
    support::{Error, Result, assets, files, text, ui},
    toolchain::installed::{environment::Environment, python::Python},
};

/// Lines of a traceback that are shown.
const TRACEBACK_LINES: usize = 12;

/// Fails if a variant that should import does not. Those that are not tried are named.
pub fn variants(folders: &[PathBuf]) -> Result<()> {
    let found = Python::find_with_runtime(None).ok();
    let mut untried = Vec::new();
    for folder in folders {
        let name = files::name(folder);
        match &found {
            Some((python, runtime)) if is_loadable(&name, runtime) => import(&python.executable, folder, &name)?,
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

fn import(python: &Path, folder: &Path, name: &str) -> Result<()> {
    // The kernel's code runs here, so it gets no credentials.
    let script = Environment::users().command(python).arguments(["-B", "-c", assets::text("python/import_variant.py")]);
    let finished = script.arguments([files::absolute(folder)?]).run()?;
    if finished.status.success() {
        ui::status("Imported", name);
        return Ok(());
    }
    Err(Error::new(format!("{name} does not import under {} ({})", python.display(), finished.status))
        .note(text::last_lines(&finished.output, TRACEBACK_LINES))
        .hint("if only a Python package is missing here, install it, or run `build` and `upload` one after the other"))
}

/// Under any torch, the loader can also be asked for the CPU's variant.
fn is_loadable(name: &str, runtime: &Runtime) -> bool {
    Offer::parse(name).is_some_and(|offer| runtime.takes(&offer) || runtime.on_cpu().takes(&offer))
}
