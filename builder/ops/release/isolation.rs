//! Keeps the user's token from the kernels that an upload loads.
//!
//! The user's own variant gets the machine as a test would, except for the Hub's token files and other processes, whose
//! environments may hold the token. A published variant may be anyone's, so it gets only what an import needs.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs, iter,
    path::{Component, Path, PathBuf},
};

use crate::{
    publish::hub::token_files,
    run::local::sandbox::Sandbox,
    support::{Result, files, process::Command},
    toolchain::installed::python::Python,
};

/// The system's programs and libraries, and the settings by which they are found.
const SYSTEM: &str = "/bin /gnu/store /lib /lib32 /lib64 /nix/store /opt /run/opengl-driver /sbin /sys /usr \
    /etc/OpenCL /etc/alternatives /etc/group /etc/ld.so.cache /etc/localtime /etc/os-release /etc/passwd";
const GPU_DEVICES: [&str; 4] = ["nvidia", "kfd", "dri", "dxg"];
/// The variables by which Python finds its packages, and torch its libraries and GPUs, start with these.
const VARIABLES: [&str; 10] = ["CUDA_", "HIP_", "HOME", "LANG", "LC_", "LD_", "ONEAPI_", "PATH", "PYTHON", "ROCM_"];

/// What a sandboxed Python gets of the machine.
pub struct Isolation {
    /// By real path. An entry holds for all below it, up to the next entry.
    access: BTreeMap<PathBuf, Access>,
    /// The real paths of those that were named through a symbolic link.
    links: BTreeMap<PathBuf, PathBuf>,
    options: &'static [&'static str],
    variables: Vec<(OsString, OsString)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    None,
    Read,
    /// With devices.
    Full,
}

impl Isolation {
    pub fn of_own(variables: Vec<(OsString, OsString)>) -> Self {
        let access = BTreeMap::from([("/".into(), Access::Full)]);
        Self { access, links: BTreeMap::new(), options: &["--share-net"], variables }
    }

    /// It has no network. Of the user's files it sees `python` and `readable`, and may write to `answer`.
    pub fn of_published(
        mut variables: Vec<(OsString, OsString)>,
        python: &Python,
        readable: Vec<PathBuf>,
        answer: &Path,
    ) -> Result<Self> {
        variables.retain(|(name, _)| VARIABLES.iter().any(|start| name.to_string_lossy().starts_with(start)));
        // A new session keeps the user's terminal out of reach.
        let options = &["--new-session", "--dev", "/dev", "--dir", "/tmp", "--chdir", "/"];
        let mut isolation = Self { access: BTreeMap::new(), links: BTreeMap::new(), options, variables };
        isolation.give(Access::Read, SYSTEM.split_whitespace().map(PathBuf::from));
        isolation.give(Access::Read, needed_by(python).into_iter().chain(readable));
        let is_gpu = |device: &PathBuf| GPU_DEVICES.iter().any(|start| files::name(device).starts_with(start));
        isolation.give(Access::Full, files::entries(Path::new("/dev"))?.into_iter().filter(is_gpu));
        isolation.give(Access::Full, [answer.to_owned()]);
        // These may be on `PYTHONPATH`, or in a folder of the system.
        isolation.give(Access::None, env::home_dir().into_iter().chain(env::current_dir()));
        Ok(isolation)
    }

    /// Runs `python`. `blank` is an empty file.
    pub fn command(mut self, sandbox: &Sandbox, python: &Python, blank: &Path) -> Command {
        self.give(Access::None, token_files());
        let mut command = sandbox.for_import().arguments(self.options);
        for (path, access) in self.access.iter().filter(|(path, access)| self.access_around(path) != **access) {
            command = match access {
                Access::None if path.is_dir() => command.arguments([Path::new("--tmpfs"), path]),
                Access::None => command.arguments([Path::new("--ro-bind"), blank, path]),
                Access::Read => command.arguments([Path::new("--ro-bind"), path, path]),
                Access::Full => command.arguments([Path::new("--dev-bind"), path, path]),
            };
        }
        for (link, real) in &self.links {
            let is_behind_link = link.ancestors().skip(1).any(|above| self.links.contains_key(above));
            if self.access_around(link) == Access::None && !is_behind_link {
                command = command.arguments([Path::new("--symlink"), real, link]);
            }
        }
        let command = command.arguments(["--proc", "/proc", "--"]).arguments([&python.executable]);
        Command { environment: self.variables, ..command }
    }

    /// A later call overrules an earlier one. What does not exist is passed over.
    fn give(&mut self, access: Access, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            let Ok(real) = path.canonicalize() else { continue };
            let is_plain = path.is_absolute() && !path.components().any(|part| part == Component::ParentDir);
            if path != real && is_plain && access != Access::None {
                self.links.insert(path, real.clone());
            }
            self.access.insert(real, access);
        }
    }

    /// What `path` has if it has no entry of its own.
    fn access_around(&self, path: &Path) -> Access {
        path.ancestors().skip(1).find_map(|above| self.access.get(above).copied()).unwrap_or(Access::None)
    }
}

/// The folders of the interpreter, of the links that lead to it, and of its packages and libraries.
fn needed_by(python: &Python) -> Vec<PathBuf> {
    let follow = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    let links = iter::successors(Some(python.executable.clone()), follow).take(files::MOST_LINKS);
    let mut folders: Vec<PathBuf> = links.filter_map(|link| Some(link.parent()?.to_owned())).collect();
    folders.extend([&python.prefix, &python.base_prefix, &python.torch.folder].map(PathBuf::clone));
    folders.extend_from_slice(&python.import_path);
    folders.extend(env::var_os("LD_LIBRARY_PATH").iter().flat_map(env::split_paths));
    // An empty entry of a search path would mean the working folder.
    folders.retain(|folder| folder.is_absolute() && folder.parent().is_some());
    folders
}
