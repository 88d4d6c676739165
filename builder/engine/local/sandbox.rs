//! bubblewrap: a step sees its build folder and nothing else, and has no network.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

use crate::{
    catalogue::Catalogue,
    engine::unit::{Step, Workspace},
    plan::Recipe,
    support::{Error, Result, files, process::Command, ui},
    target::System,
    toolchain::{Check, Toolchains},
};

const NOT_INSTALLED: &str = "bubblewrap is not installed";

pub struct Sandbox {
    program: PathBuf,
}

impl Sandbox {
    /// `None`, with a warning, where the system does not allow one. `compiler` is tried in it.
    pub fn find(
        toolchains: &Toolchains,
        compiler: &Recipe,
        mounts: &BTreeMap<String, PathBuf>,
        folder: &Path,
    ) -> Result<Option<Self>> {
        let Some(sandbox) = bubblewrap(toolchains)?.map(|program| Self { program }) else {
            ui::warning(&missing(NOT_INSTALLED));
            return Ok(None);
        };
        ["out", "overlay"].iter().try_for_each(|name| files::create_dir(&folder.join(name)))?;
        let probe = Step::new(vec![compiler.program.clone(), "-dumpversion".to_owned()], compiler);
        let cause = match sandbox.command(&Workspace { folder: folder.to_owned(), mounts }, &probe, None).run() {
            Ok(finished) if finished.status.success() => return Ok(Some(sandbox)),
            Ok(finished) => finished.output,
            Err(error) => error.message().to_owned(),
        };
        ui::warning(&missing(&cause));
        Ok(None)
    }

    /// `shell` is the folder of the pinned bash, for a step that needs one.
    pub fn command(&self, workspace: &Workspace, step: &Step, shell: Option<&Path>) -> Command {
        // As process 1 the step is waited for, so its time and memory are counted as our child's.
        let isolation = ["--unshare-all", "--die-with-parent", "--as-pid-1", "--cap-drop", "ALL", "--proc", "/proc"];
        // No /dev/tty, so the terminal is out of reach without a new session, which would escape the user's `nice`.
        let devices = ["/dev/null", "/dev/urandom"].into_iter().flat_map(|device| ["--dev-bind", device, device]);
        let mut command = Command::new(&self.program).arguments(isolation).arguments(devices);
        let mut bind = |how: &str, path: &Path, name: &str| {
            command.arguments.extend([how.into(), path.into(), OsString::from(format!("/{name}"))]);
        };
        for (name, path) in workspace.mounts {
            bind("--ro-bind", path, name);
        }
        // The programs run on the toolchain's own C library.
        if let Some(libraries) = workspace.mounts.get("cc").and_then(|cc| system_libraries(cc)) {
            bind("--ro-bind", &libraries, "lib64");
            // Where the loader is on aarch64.
            bind("--ro-bind", &libraries, "lib");
        }
        bind("--ro-bind", &workspace.folder.join("overlay"), "overlay");
        bind("--bind", &workspace.folder.join("out"), "out");
        if let Some(shell) = shell {
            bind("--ro-bind", shell, "shell");
            command = command.arguments(["--symlink", "/shell/bin/bash", "/bin/sh"]);
        }
        for (name, value) in &step.environment {
            command = command.arguments(["--setenv", name, value]);
        }
        // bubblewrap sets PWD to the folder as it is spelled here; the folder is the root.
        command.arguments(["--chdir", "/proc/self/cwd", "--"]).arguments(&step.words)
    }
}

/// Whether the system allows a sandbox. This needs no compiler: bubblewrap runs itself in one.
pub fn probe(toolchains: &Toolchains) -> Result<()> {
    let program = bubblewrap(toolchains)?.ok_or_else(|| missing(NOT_INSTALLED))?;
    let finished =
        (Command::new(&program).arguments(["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--"]))
            .arguments([program.as_os_str(), "--version".as_ref()])
            .run()?;
    if finished.status.success() { Ok(()) } else { Err(missing(&finished.output)) }
}

/// The catalogue's, or on a system for which it has none, the installed one.
fn bubblewrap(toolchains: &Toolchains) -> Result<Option<PathBuf>> {
    match Catalogue::get().tool("bubblewrap") {
        Ok(component) => Ok(Some(toolchains.get(component, Check::Intact)?.join("bin/bwrap"))),
        Err(_) => Ok(which::which("bwrap").ok()),
    }
}

fn missing(cause: &str) -> Error {
    Error::new(
        "there is no sandbox here: compilers get a clean environment, but can read your files and use the network",
    )
    .note(cause.trim())
    .hint("allow unprivileged user namespaces to get one; the output is the same either way")
}

/// The folder of the C library that the compiler runs on. A cross compiler has another beside it.
pub fn system_libraries(cc: &Path) -> Option<PathBuf> {
    Some(cc.join(format!("{}-conda-linux-gnu/sysroot/lib64", System::host().processor()))).filter(|it| it.is_dir())
}
