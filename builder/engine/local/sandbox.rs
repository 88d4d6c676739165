//! bubblewrap: a step sees its build folder and nothing else, and has no network.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

use crate::{
    catalogue::Catalogue,
    engine::unit::{Step, Workspace},
    support::{Error, Result, files, process::Command, ui},
    toolchain::{Check, Toolchains},
};

pub struct Sandbox {
    program: PathBuf,
}

impl Sandbox {
    /// `None`, with a warning, where the system does not allow one. `compiler` is tried in it.
    pub fn find(
        toolchains: &Toolchains,
        compiler: &str,
        mounts: &BTreeMap<String, PathBuf>,
        folder: &Path,
    ) -> Result<Option<Self>> {
        let sandbox =
            Self { program: toolchains.get(Catalogue::get().tool("bubblewrap")?, Check::Intact)?.join("bin/bwrap") };
        ["out", "overlay"].iter().try_for_each(|name| files::create_dir(&folder.join(name)))?;
        let probe = Step { words: vec![compiler.to_owned(), "-dumpversion".to_owned()], environment: BTreeMap::new() };
        let cause = match sandbox.command(&Workspace { folder: folder.to_owned(), mounts }, &probe).run() {
            Ok(finished) if finished.status.success() => return Ok(Some(sandbox)),
            Ok(finished) => finished.output,
            Err(error) => error.message().to_owned(),
        };
        ui::warning(&missing(&cause));
        Ok(None)
    }

    pub fn command(&self, workspace: &Workspace, step: &Step) -> Command {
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
        }
        bind("--ro-bind", &workspace.folder.join("overlay"), "overlay");
        bind("--bind", &workspace.folder.join("out"), "out");
        for (name, value) in &step.environment {
            command = command.arguments(["--setenv", name, value]);
        }
        // bubblewrap sets PWD to the folder as it is spelled here; the folder is the root.
        command.arguments(["--chdir", "/proc/self/cwd", "--"]).arguments(&step.words)
    }
}

/// Whether the system allows a sandbox. This needs no compiler: bubblewrap runs itself in one.
pub fn probe(toolchains: &Toolchains) -> Result<()> {
    let program = toolchains.get(Catalogue::get().tool("bubblewrap")?, Check::Intact)?.join("bin/bwrap");
    let finished =
        (Command::new(&program).arguments(["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--"]))
            .arguments([program.as_os_str(), "--version".as_ref()])
            .run()?;
    if finished.status.success() { Ok(()) } else { Err(missing(&finished.output)) }
}

fn missing(cause: &str) -> Error {
    Error::new(
        "there is no sandbox here: compilers get a clean environment, but can read your files and use the network",
    )
    .note(cause.trim())
    .hint("allow unprivileged user namespaces to get one; the output is the same either way")
}

/// The C library's folder in the compiler's sysroot.
pub fn system_libraries(cc: &Path) -> Option<PathBuf> {
    files::entries(cc).ok()?.into_iter().map(|folder| folder.join("sysroot/lib64")).find(|folder| folder.is_dir())
}
