//! A Python that is already there: what it has, whether it loads a variant, and running pytest in it.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
};

use super::shell::Shell;
use crate::{
    engine::host::PYTHON_VARIABLE,
    support::{Error, IoContext, Result, assets, children, files, ui, variables},
    target::loader::Runtime,
};

/// pytest's exit status when it finds or selects no test.
const NO_TESTS: i32 = 5;

#[derive(Debug)]
pub struct Interpreter {
    pub program: PathBuf,
}

impl Interpreter {
    /// `name` is a program on `PATH`, or a path. Links are not followed: a virtual environment's Python is one.
    pub fn find(name: &Path) -> Result<Self> {
        let program = which::which(name).map_err(|_| {
            Error::new(format!("there is no program `{}`", name.display()))
                .hint("give --python the interpreter itself, such as .venv/bin/python")
        })?;
        Ok(Self { program: files::absolute(&program)? })
    }

    /// The one that the host engine's variable names, or else the one on `PATH`.
    pub fn usual() -> Result<Self> {
        match variables::path(PYTHON_VARIABLE) {
            Some(name) => Self::find(&name),
            None => Self::find(Path::new("python")).or_else(|_| Self::find(Path::new("python3"))),
        }
    }

    fn command(&self, shell: &Shell) -> Result<Command> {
        let mut command = shell.command(&self.program)?;
        children::end_in_foreground_with_us(&mut command);
        Ok(command)
    }

    pub fn runtime(&self) -> Result<Runtime> {
        let mut command = self.command(&Shell::default())?;
        let output = command.args(["-c", assets::text("python/runtime.py")]).output().doing("run", &self.program)?;
        let last_line = |bytes| String::from_utf8_lossy(bytes).lines().last().unwrap_or_default().to_owned();
        serde_json::from_str(&last_line(&output.stdout)).map_err(|_| {
            Error::new(format!("{} has no working torch", self.program.display()))
                .note(last_line(&output.stderr))
                .hint("install torch there, or name another Python with --python")
        })
    }

    /// Loads the variant in `folder` with the `kernels` loader.
    pub fn load(&self, shell: &Shell, folder: &Path) -> Result<()> {
        let name = files::name(folder);
        let mut command = self.command(shell)?;
        command.args(["-c", assets::text("python/load_variant.py")]).arg(files::absolute(folder)?);
        let status = command.status().doing("run", &self.program)?;
        if !status.success() {
            return Err(Error::new(format!("{name} does not load in {} ({status})", self.program.display())));
        }
        ui::status("Loaded", name);
        Ok(())
    }

    /// Runs pytest in the kernel's folder: on `tests/`, unless an argument names a file or folder.
    pub fn pytest(&self, shell: &Shell, root: &Path, arguments: &[OsString]) -> Result<()> {
        let is_path = |word: &OsString| {
            word.to_string_lossy().split("::").next().is_some_and(|path| !path.is_empty() && root.join(path).exists())
        };
        // What follows an option may be its value, as in `-k cpu` beside a folder `cpu`.
        let takes_value = |word: &OsString| ["-k", "-m", "-c", "--ignore", "--deselect"].iter().any(|it| word == it);
        let names_tests = (arguments.iter().enumerate())
            .any(|(index, word)| is_path(word) && !arguments[..index].last().is_some_and(takes_value));
        let status = if names_tests || root.join("tests").is_dir() {
            let mut command = self.command(shell)?;
            command.current_dir(root).args(["-m", "pytest"]).args((!names_tests).then_some("tests")).args(arguments);
            command.status().doing("run", &self.program)?.code()
        } else {
            Some(NO_TESTS)
        };
        match status {
            Some(0) => Ok(()),
            Some(NO_TESTS) if arguments.is_empty() => {
                ui::notice("the kernel has no tests in tests/, so only its import was checked");
                Ok(())
            }
            Some(NO_TESTS) => Err(Error::new("no test matches pytest's arguments")),
            Some(code) => Err(Error::new(format!("the tests failed (pytest's exit status is {code})"))),
            None => Err(Error::new("the tests crashed: a signal ended pytest")),
        }
    }
}
