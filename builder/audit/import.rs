//! Imports built variants with the user's own Python, where its torch suits them.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::{
    support::{
        Error, Result, assets, files,
        process::{Command, is_secret},
        ui,
    },
    target::{Backend, System, VariantName, Version},
};

/// Lines of a traceback that are shown.
const TRACEBACK_LINES: usize = 12;

/// What the Python on `PATH` has.
#[derive(Deserialize)]
struct Installed {
    torch: String,
    cuda: Option<String>,
}

/// Fails if a variant that should import does not. Those that are not tried are named.
pub fn variants(folders: &[PathBuf]) -> Result<()> {
    let found = ["python3", "python"].into_iter().filter_map(|name| which::which(name).ok()).find_map(|python| {
        let output = script(&python).prepare().output().ok()?.stdout;
        let installed: Installed = serde_json::from_str(String::from_utf8_lossy(&output).lines().last()?).ok()?;
        Some((python, installed))
    });
    let mut untried = Vec::new();
    for folder in folders {
        let name = files::name(folder);
        match &found {
            Some((python, installed)) if name.parse().is_ok_and(|name| installed.suits(name)) => {
                import(python, folder, &name)?
            }
            _ => untried.push(name),
        }
    }
    if !untried.is_empty() {
        let why = found
            .map_or("no Python on PATH has torch".to_owned(), |(_, it)| format!("the torch at hand is {}", it.torch));
        ui::notice(format_args!("not imported, since {why}: {}", untried.join(", ")));
    }
    Ok(())
}

/// The kernel's code runs here, so it gets no credentials.
fn script(python: &Path) -> Command {
    Command::new(python).inheriting(|name| !is_secret(name)).arguments([
        "-B",
        "-c",
        assets::text("python/import_variant.py"),
    ])
}

fn import(python: &Path, folder: &Path, name: &str) -> Result<()> {
    let finished = script(python).arguments([files::absolute(folder)?]).run()?;
    if finished.status.success() {
        ui::status("Imported", name);
        return Ok(());
    }
    let lines: Vec<&str> = finished.output.lines().collect();
    Err(Error::new(format!("{name} does not import under {} ({})", python.display(), finished.status))
        .note(lines[lines.len().saturating_sub(TRACEBACK_LINES)..].join("\n"))
        .hint("if only a Python package is missing here, install it, or run `build` and `upload` one after the other"))
}

impl Installed {
    fn suits(&self, name: VariantName) -> bool {
        let (installed, cuda) = (Version::leading(&self.torch), self.cuda.as_deref().and_then(Version::leading));
        let torch_suits = match name {
            VariantName::Torch { torch, .. } => installed == Some(torch),
            VariantName::StableAbi { abi, .. } => installed >= Some(abi),
            VariantName::Noarch(_) => true,
            VariantName::TvmFfi { .. } | VariantName::MlxNoarch => false,
        };
        let backend_suits = match (name.backend(), name.compute().toolkit) {
            (Backend::Cpu, _) => true,
            (Backend::Cuda, Some(toolkit)) => cuda.is_some_and(|cuda| cuda.major == toolkit.major && cuda >= toolkit),
            (Backend::Cuda, None) => cuda.is_some(),
            _ => false,
        };
        torch_suits && backend_suits && name.system().is_none_or(|system| system == System::host())
    }
}
