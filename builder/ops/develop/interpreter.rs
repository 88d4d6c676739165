//! Has a Python load a variant, and run pytest on it.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
};

use super::shell::Shell;
use crate::support::{Error, IoContext, Result, assets, children, files, ui};

/// pytest's exit status when it finds or selects no test.
const NO_TESTS: i32 = 5;

#[derive(Debug)]
pub struct Interpreter {
    pub program: PathBuf,
}

impl Interpreter {
    fn command(&self, shell: &Shell) -> Result<Command> {
        let mut command = shell.command(&self.program)?;
        children::end_in_foreground_with_us(&mut command);
        Ok(command)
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

    /// Runs pytest in the kernel's folder: on `tests/` and `test/`, unless an argument names a file or folder.
    pub fn pytest(&self, shell: &Shell, root: &Path, arguments: &[OsString]) -> Result<()> {
        let is_path = |word: &OsString| {
            word.to_string_lossy().split("::").next().is_some_and(|path| !path.is_empty() && root.join(path).exists())
        };
        // What follows an option may be its value, as in `-k cpu` beside a folder `cpu`.
        let takes_value = |word: &OsString| ["-k", "-m", "-c", "--ignore", "--deselect"].iter().any(|it| word == it);
        let names_tests = (arguments.iter().enumerate())
            .any(|(index, word)| is_path(word) && !arguments[..index].last().is_some_and(takes_value));
        let folders: Vec<&str> =
            ["tests", "test"].into_iter().filter(|it| !names_tests && root.join(it).is_dir()).collect();
        let status = if names_tests || !folders.is_empty() {
            let mut command = self.command(shell)?;
            command.current_dir(root).args(["-m", "pytest"]).args(folders).args(arguments);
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
