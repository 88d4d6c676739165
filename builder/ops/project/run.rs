//! Runs a command of the user's with the pinned compilers, wrapped and cached. Nothing but its compiles is confined.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
};

use crate::{
    cache::once,
    ops::{Context, develop::shell::in_front_of},
    platform::System,
    project::{
        Cell, build,
        compilers::Compilers,
        layout::{self, Place},
        python,
        wrapper::{SOCKET_VARIABLE, Server},
    },
    run::{RunOptions, progress::Progress, service},
    support::{IoContext, Result, children, digest::Sha256, files, ui},
    toolchain::{Check, Toolchains, installed::python::Python},
};

/// What a shell gives for a command that Ctrl-C has ended.
const INTERRUPTED: i32 = 130;

pub struct Wrapped<'a> {
    pub context: &'a Context,
    /// The Python that the command will build for, and its cell.
    pub python: &'a Python,
    pub cell: &'a Cell,
    pub options: &'a RunOptions,
}

impl Wrapped<'_> {
    /// Runs `command` with the user's variables and terminal. `programs` go in front of `PATH`. Returns its exit status.
    pub fn run(&self, mut command: Command, programs: &[PathBuf]) -> Result<i32> {
        let toolchains = self.context.toolchains(self.options.network)?;
        let mut compilers = Compilers::get(&toolchains, &self.cell.toolchain, Place::Here)?;
        compilers.toolset.folders.own = vec![(String::new(), String::new())];
        compilers.toolset.folders.file_names = vec!["src/=/".to_owned()];
        self.add_tools(&mut command, programs, &compilers, &toolchains)?;

        let mut code = 0;
        service::serve(&toolchains, self.options, &Progress::of_wheels(0), |service| {
            let socket = service.scratch().join("socket");
            command.env(SOCKET_VARIABLE, &socket).envs(build::wrapped_job_variables(service));
            children::end_in_foreground_with_us(&mut command);
            children::leave_interrupts_to_child();
            let folder = env::current_dir().unwrap_or_default().display().to_string();
            let server = Server {
                service,
                toolset: &compilers.toolset,
                project_folder: &folder,
                on_log: &|_, _| {},
                shard: None,
            };
            let (status, report) = server.serve_during(&socket, || {
                let status = command.status().map(code_of);
                // The compiles that are left end with us, and nobody waits for them.
                if status.as_ref().is_ok_and(|code| *code == INTERRUPTED) {
                    std::process::exit(INTERRUPTED);
                }
                status
            })?;
            code = status.doing("run", Path::new(command.get_program()))?;
            if report.compiled + report.cached + report.passed_on > 0 {
                ui::status("Compiled", &report);
            }
            report.error.map_or(Ok(()), Err)
        })?;
        Ok(code)
    }

    fn add_tools(
        &self,
        command: &mut Command,
        programs: &[PathBuf],
        compilers: &Compilers,
        toolchains: &Toolchains,
    ) -> Result<()> {
        let first: Vec<PathBuf> = compilers.path.iter().map(PathBuf::from).chain(programs.iter().cloned()).collect();
        let mut path = in_front_of("PATH", &first)?;
        // The user's own CMake and Ninja come first.
        path.extend([":".as_ref(), toolchains.tool("cmake")?.join("bin").as_os_str()]);
        command.env("PATH", path).envs(&compilers.variables);
        // A Python names the compiler that built it, which may be none of ours. And torch would put ccache in front.
        command.envs([("CC", "gcc"), ("CXX", "g++"), ("CUDAHOSTCXX", "g++"), ("TORCH_NO_COMPILER_WRAPPER", "1")]);
        command.envs(build::arch_variables(self.cell).into_iter().filter(|(name, _)| env::var_os(name).is_none()));
        if let Some(folder) = self.missing_headers(toolchains)? {
            for name in ["C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"] {
                command.env(name, in_front_of(name, std::slice::from_ref(&folder))?);
            }
        }
        Ok(())
    }

    /// A folder with what the pinned GCC would not find of Python's headers. Debian installs them only with a compiler,
    /// and keeps `pyconfig.h` in a folder that only its own GCC searches.
    fn missing_headers(&self, toolchains: &Toolchains) -> Result<Option<PathBuf>> {
        let version = self.cell.python;
        let include = &self.python.include;
        if !include.join("Python.h").is_file() {
            let headers = toolchains.get(&python::headers(version)?, Check::Intact)?;
            return Ok(Some(headers.join(layout::python_headers(version))));
        }
        let name = format!("{}-linux-gnu/python{version}/pyconfig.h", System::host().processor());
        let configuration = include.with_file_name(&name);
        if !configuration.is_file() {
            return Ok(None);
        }
        let folder = format!("pyconfig-{}", Sha256::of_value(&configuration).short(12));
        once::folder(toolchains.cache, &folder, |folder| files::symlink(&configuration, &folder.join(&name))).map(Some)
    }
}

/// As a shell gives it.
fn code_of(status: ExitStatus) -> i32 {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return 128 + signal;
    }
    status.code().unwrap_or(1)
}
