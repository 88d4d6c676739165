//! The environment of the host engine's programs: the user's, without credentials.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

use crate::support::{
    Error, Result,
    process::{self, Command},
};

#[derive(Clone, Debug)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    pub fn users() -> Self {
        Self::of(env::vars_os())
    }

    pub fn of(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let kept = variables.into_iter().filter(|(name, _)| !process::is_secret(&name.to_string_lossy()));
        Self(kept.map(|(name, value)| (key(&name), value)).collect())
    }

    pub fn variables(&self) -> Vec<(OsString, OsString)> {
        self.0.clone().into_iter().collect()
    }

    /// An empty variable counts as unset.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.0.get(&key(name.as_ref())).filter(|value| !value.is_empty()).map(PathBuf::from)
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(key(name.as_ref()), value.into());
    }

    /// Adds `folder` to the end of a list of folders.
    pub fn append(&mut self, name: &str, folder: &Path) {
        let old = self.path(name);
        let folders = old.iter().flat_map(env::split_paths).chain([folder.to_owned()]);
        if let Ok(joined) = env::join_paths(folders) {
            self.set(name, joined);
        }
    }

    /// A program on `PATH`, or at the path that is given.
    pub fn which(&self, program: impl AsRef<OsStr>) -> Option<PathBuf> {
        let found = which::which_in(program, Some(self.path("PATH").unwrap_or_default()), env::current_dir().ok()?);
        std::path::absolute(found.ok()?).ok()
    }

    pub fn command(&self, program: &Path) -> Command {
        Command { environment: self.variables(), ..Command::new(program) }
    }

    /// What the program prints on stdout. It must succeed.
    pub fn ask(&self, program: &Path, arguments: &[&str]) -> Result<String> {
        let output = self.command(program).arguments(arguments).capture()?;
        if !output.status.success() {
            let said = [output.stdout, output.stderr].concat();
            return Err(Error::new(format!("{} failed ({})", program.display(), output.status)).note(said));
        }
        Ok(output.stdout)
    }

    /// The first line of `--version`.
    pub fn version(&self, program: &Path) -> Result<String> {
        Ok(self.ask(program, &["--version"])?.lines().next().unwrap_or_default().trim().to_owned())
    }
}

fn key(name: &OsStr) -> OsString {
    if cfg!(windows) { name.to_ascii_uppercase() } else { name.to_owned() }
}
