//! Runs `setup.py` in the sandbox, on a copy of the project, and reads what it would have built.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use super::project::{Answer, Build, MOUNT};
use crate::{
    platform::{Backend, Compute},
    run::local::sandbox::Sandbox,
    support::{Error, IoContext, Result, assets, error::Place, files, text},
};

/// Where the script has its own files, and where the toolkit is.
const OUT: &str = "/record";
const TOOLKIT: &str = "/toolkit";
/// Lines of a failed run's output that an error shows.
const SHOWN_LINES: usize = 12;

/// With no network, submodules cannot be updated. What is missing of them is reported later.
const GIT: &str = "#!/bin/sh\ncase \" $* \" in *' submodule '*) exit 0 ;; esac\nPATH=${PATH#*:} exec git \"$@\"\n";

pub struct Recorder<'a> {
    pub sandbox: &'a Sandbox,
    pub source: &'a Path,
    /// The folder of a Python environment with torch and setuptools.
    pub python: &'a Path,
    pub variables: &'a BTreeMap<String, String>,
    /// For `setup.py build`.
    pub arguments: &'a [String],
}

impl Recorder<'_> {
    /// `toolkit` is the backend's, if the catalogue pins it. `scratch` is a new folder, which the result needs.
    pub fn record(&self, compute: Compute, toolkit: Option<&Path>, scratch: &Path) -> Result<Build> {
        let (tree, out) = (scratch.join("tree"), scratch.join("out"));
        copy_project(self.source, &tree)?;
        files::write(&out.join("record_setup.py"), assets::text("python/record_setup.py"))?;
        write_program(&out.join("bin/git"), GIT)?;
        let version = compute.toolkit.map_or("0.0".to_owned(), |version| version.to_string());
        let toolkit = toolkit.map_or_else(|| scratch.join("toolkit"), Path::to_owned);
        if !toolkit.exists() {
            files::create_dir(&toolkit)?;
            if compute.backend == Backend::Rocm {
                // Projects ask for its version, and authors have no SDK until they pin one.
                write_program(&toolkit.join("bin/hipcc"), &format!("#!/bin/sh\necho 'HIP version: {version}.0-0'\n"))?;
            }
        }

        let mut read_only = vec![(self.python.to_owned(), self.python.to_owned()), (toolkit, TOOLKIT.into())];
        let repository = self.source.join(".git");
        read_only.extend(repository.is_dir().then(|| (repository, Path::new(MOUNT).join(".git"))));
        let writable = [(tree.clone(), PathBuf::from(MOUNT)), (out.clone(), OUT.into())];
        let programs = self.python.join("bin");
        let finished = (self.sandbox.for_script(&read_only, &writable, MOUNT))
            .variable("PATH", format!("{OUT}/bin:{TOOLKIT}/bin:{}:/usr/bin:/bin", programs.display()))
            .variable("HOME", "/tmp")
            .variable("LC_ALL", "C.UTF-8")
            .variables(self.variables)
            .arguments([programs.join("python")])
            .arguments(["-Bs", &format!("{OUT}/record_setup.py"), compute.backend.as_str(), &version, TOOLKIT, OUT])
            .arguments(self.arguments)
            .run()?;
        if !finished.status.success() {
            return Err(self.failure(compute.backend, &finished.output));
        }
        let answer = super::project::read_inside(&out, "answer.json").ok();
        let answer: Answer = answer.and_then(|bytes| serde_json::from_slice(&bytes).ok()).ok_or_else(|| {
            Error::new(format!("setup.py ends for {} without having built anything", compute.backend))
                .note(text::last_lines(&finished.output, SHOWN_LINES))
        })?;
        files::create_dir(&out.join("lib"))?;
        files::refuse_outside(&out, &out.join("lib"))?;
        Ok(Build { backend: compute.backend, tree, installed: out.join("lib"), answer })
    }

    fn failure(&self, backend: Backend, output: &str) -> Error {
        let path = self.source.join("setup.py");
        let frames = output.lines().filter_map(|line| line.split_once(&format!("\"{MOUNT}/setup.py\", line ")));
        let line = frames.filter_map(|(_, rest)| rest.split(',').next()?.parse::<usize>().ok()).next_back();
        let place = line.and_then(|line| Some(Place::of_line(&path, &files::read_text(&path).ok()?, line)));
        let hint = if output.contains("ModuleNotFoundError") {
            "install what it imports with `--with PACKAGE`"
        } else {
            "it runs with no network and none of your variables: fetch what it downloads first, and pass variables \
             with `--env NAME=VALUE`"
        };
        Error::new(format!("setup.py fails for {backend}"))
            .at(place)
            .note(text::last_lines(output, SHOWN_LINES))
            .hint(hint)
    }
}

fn write_program(path: &Path, text: &str) -> Result<()> {
    files::write(path, text)?;
    files::make_executable(path)
}

/// Copies all but repositories' own data and Python environments. Links stay links.
fn copy_project(from: &Path, to: &Path) -> Result<()> {
    files::create_dir(to)?;
    for path in files::entries(from)? {
        let (Some(name), kind) = (path.file_name(), path.symlink_metadata().doing("examine", &path)?) else { continue };
        if name == ".git" || name == "__pycache__" {
            continue;
        }
        if kind.is_symlink() {
            files::symlink(&fs::read_link(&path).doing("read", &path)?, &to.join(name))?;
        } else if kind.is_file() {
            fs::copy(&path, to.join(name)).doing("copy", &path)?;
        } else if kind.is_dir() && !path.join("pyvenv.cfg").exists() && !path.join("conda-meta").exists() {
            copy_project(&path, &to.join(name))?;
        }
    }
    Ok(())
}
