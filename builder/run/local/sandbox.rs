//! bubblewrap: an action sees its inputs and nothing else, and has no network.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use crate::{
    action::{Action, OUT, SHELL, SYSTEM_LIBRARIES},
    platform::System,
    run::staging::Stage,
    support::{Error, Result, process::Command},
    toolchain::{Check, Toolchains},
};

pub struct Sandbox {
    program: PathBuf,
}

impl Sandbox {
    /// On a system for which the catalogue has no bubblewrap, the installed one will do.
    pub fn fetch(toolchains: &Toolchains) -> Result<Self> {
        let program = match toolchains.catalogue.tool("bubblewrap") {
            Ok(component) => toolchains.get(component, Check::Intact)?.join("bin/bwrap"),
            Err(_) => which::which("bwrap").unwrap_or_default(),
        };
        Ok(Self { program })
    }

    /// Has bubblewrap run itself. The error says why the system allows no sandbox.
    pub fn checked(self) -> Result<Self> {
        if !System::host().is_linux() {
            return Err(Error::new("there is no sandbox here, since it needs Linux"));
        }
        if !self.program.exists() {
            return Err(missing("bubblewrap is not installed"));
        }
        let trial =
            Command::new(&self.program).arguments(["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--"]);
        match trial.arguments([self.program.as_os_str(), "--version".as_ref()]).run() {
            Ok(finished) if finished.status.success() => Ok(self),
            Ok(finished) => Err(missing(&finished.output)),
            Err(error) => Err(missing(error.message())),
        }
    }

    /// With nothing in it yet.
    fn empty(&self) -> Command {
        // As process 1 the step is waited for, so its time and memory are counted as our child's.
        let isolation = ["--unshare-all", "--die-with-parent", "--as-pid-1", "--cap-drop", "ALL", "--proc", "/proc"];
        // No /dev/tty, so the terminal is out of reach without a new session, which would escape the user's `nice`.
        let devices = ["/dev/null", "/dev/urandom"].into_iter().flat_map(|device| ["--dev-bind", device, device]);
        Command::new(&self.program).arguments(isolation).arguments(devices)
    }

    /// For a project's own build, with what programs expect of Linux itself. Its folders are to follow.
    pub fn for_project(&self) -> Command {
        const PROCESSORS: &str = "/sys/devices/system/cpu";
        let mut command = self.empty().arguments(["--hostname", "builder", "--tmpfs", "/dev/shm"]);
        command = command.arguments(["--ro-bind-try", PROCESSORS, PROCESSORS]);
        for device in ["/dev/random", "/dev/zero"] {
            command = command.arguments(["--dev-bind", device, device]);
        }
        for (name, number) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
            command = command.arguments(["--symlink", &format!("/proc/self/fd{number}"), &format!("/dev/{name}")]);
        }
        command
    }

    /// For a Python that imports a kernel. It sees no other process. Its folders are to follow.
    pub fn for_import(&self) -> Command {
        Command::new(&self.program).arguments(["--unshare-all", "--die-with-parent", "--cap-drop", "ALL"])
    }

    pub fn command(&self, action: &Action, stage: &Stage) -> Command {
        let mut command = self.empty();
        let mut bind = |how: &str, path: &Path, name: &str| {
            command.arguments.extend([how.into(), path.into(), OsString::from(format!("/{name}"))]);
        };
        for (name, path) in &stage.mounts {
            bind("--ro-bind", path, name);
        }
        // The programs run on the toolchain's own C library.
        if let Some(libraries) = stage.mounts.get("cc").and_then(|cc| system_libraries(cc)) {
            bind("--ro-bind", &libraries, "lib64");
            // Where the loader is on aarch64.
            bind("--ro-bind", &libraries, SYSTEM_LIBRARIES);
        }
        bind("--bind", &stage.out(), OUT);
        if stage.mounts.contains_key(SHELL) {
            command = command.arguments(["--symlink", "/shell/bin/bash", "/bin/sh"]);
        }
        for (name, value) in &action.environment {
            command = command.arguments(["--setenv", name, value]);
        }
        // bubblewrap sets PWD to the folder as it is spelled here; the folder is the root.
        command.arguments(["--chdir", "/proc/self/cwd", "--"]).arguments(&action.arguments)
    }
}

fn missing(cause: &str) -> Error {
    Error::new("there is no sandbox here").note(cause.trim()).hint("allow unprivileged user namespaces to get one")
}

/// The folder of the C library that the compiler runs on. A cross compiler has another beside it.
pub fn system_libraries(cc: &Path) -> Option<PathBuf> {
    Some(cc.join(format!("{}-conda-linux-gnu/sysroot/lib64", System::host().processor()))).filter(|it| it.is_dir())
}
