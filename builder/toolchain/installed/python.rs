//! The installed Python, and its torch.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::{environment::Environment, folders::Folders};
use crate::{
    platform::{
        Compute, PythonVersion, System, Version,
        loader::{self, Runtime},
    },
    support::{Error, Result, assets},
};

pub const VARIABLE: &str = "KERNEL_BUILDER_PYTHON";

#[derive(Debug, Deserialize)]
pub struct Python {
    pub executable: PathBuf,
    pub version: String,
    pub base_prefix: PathBuf,
    pub prefix: PathBuf,
    /// Its `sys.path`.
    pub import_path: Vec<PathBuf>,
    pub include: PathBuf,
    pub is_free_threaded: bool,
    pub torch: Torch,
    imported: Option<Imported>,
}

/// What only importing torch shows.
#[derive(Clone, Debug, Deserialize)]
struct Imported {
    /// The loader's backend, where torch's build does not tell it.
    backend: Option<Compute>,
    cxx11_abi: bool,
    tvm_ffi: Option<Version>,
    has_mlx: bool,
    gpu: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Torch {
    pub folder: PathBuf,
    pub version: String,
    cuda: Option<String>,
    pub hip: Option<String>,
    /// ROCm's release, which torch states since 2.10.
    pub rocm: Option<String>,
    /// Such as `20250302`.
    xpu: Option<String>,
}

impl Python {
    /// The Python that `named` or else [`VARIABLE`] names. Without either, the first on `PATH` that has torch.
    pub fn find(environment: &Environment, named: Option<&Path>) -> Result<Self> {
        Self::search(environment, named, &[])
    }

    /// Like [`Self::find`], with what the loader would see there. This imports torch.
    pub fn find_with_runtime(named: Option<&Path>) -> Result<(Self, Runtime)> {
        let python = Self::search(&Environment::users(), named, &["--import"])?;
        let runtime = python.runtime()?;
        Ok((python, runtime))
    }

    /// What the loader would see there. Only a description that was made with `--import` tells it.
    pub fn runtime(&self) -> Result<Runtime> {
        let Some(Imported { backend, cxx11_abi, tvm_ffi, has_mlx, gpu }) = self.imported.clone() else {
            return Err(Error::new(format!("{} has no working torch", self.executable.display())));
        };
        Ok(Runtime {
            torch: self.torch.release()?,
            compute: backend.unwrap_or(self.torch.compute()),
            system: System::host(),
            python: self.release().release,
            free_threaded: self.is_free_threaded,
            cxx11_abi,
            tvm_ffi,
            has_mlx,
            gpu,
        })
    }

    pub fn release(&self) -> PythonVersion {
        let release = Version::leading(&self.version).unwrap_or(Version::new(3, 0));
        PythonVersion { release, is_free_threaded: self.is_free_threaded }
    }

    fn search(environment: &Environment, named: Option<&Path>, flags: &[&str]) -> Result<Self> {
        let names = match named.map(Path::to_owned).or_else(|| environment.path(VARIABLE)) {
            Some(name) => vec![name],
            None => vec!["python".into(), "python3".into()],
        };
        let arguments = [&["-B", "-c", assets::text("python/describe_python.py")], flags].concat();
        let mut error = Error::new("found no Python that has torch");
        for name in names {
            let Some(program) = environment.which(&name) else {
                error = error.note(format!("there is no program `{}`", name.display()));
                continue;
            };
            match environment.ask(&program, &arguments) {
                Ok(answer) => match serde_json::from_str(answer.lines().last().unwrap_or_default()) {
                    Ok(python) => return Ok(python),
                    Err(_) => error = error.note(format!("{} has no torch", program.display())),
                },
                Err(cause) => error = error.note(cause.to_string()),
            }
        }
        Err(error.hint(match named {
            Some(_) => "give --python an interpreter that has torch, such as .venv/bin/python".to_owned(),
            None => format!("activate the environment that has torch, or set {VARIABLE} to its Python"),
        }))
    }

    /// conda keeps torch's headers and libraries in its prefix, which a virtual environment may be built on.
    fn torch_places(&self, name: &str) -> Vec<PathBuf> {
        let base = self.torch.folder.starts_with(&self.base_prefix).then_some(&self.base_prefix);
        let prefixes =
            base.into_iter().chain([&self.prefix]).flat_map(|prefix| [prefix.clone(), prefix.join("Library")]);
        [self.torch.folder.clone()].into_iter().chain(prefixes).map(|folder| folder.join(name)).collect()
    }

    pub fn includes(&self, folders: &mut Folders) -> Result<Vec<String>> {
        if self.is_free_threaded {
            return Err(Error::new(format!("{} is free-threaded, so it has no stable ABI", self.executable.display()))
                .hint("build with an ordinary Python"));
        }
        if !self.include.join("Python.h").is_file() {
            return Err(Error::new(format!("{} has no Python.h", self.include.display()))
                .hint("install Python's headers (on Debian, python3-dev)"));
        }
        let torch = self.torch_places("include").into_iter().find(|folder| folder.join("torch/library.h").is_file());
        let torch = torch.ok_or_else(|| self.torch.lacks("headers"))?;
        let includes = [("python", &self.include), ("torch", &torch)];
        let mut includes: Vec<_> = includes.iter().filter_map(|(name, path)| folders.include(name, path)).collect();
        includes.push(format!("{}/torch/csrc/api/include", folders.place("torch", &torch)));
        Ok(includes)
    }

    /// The folder of torch's libraries.
    pub fn torch_libraries(&self, system: System) -> Result<PathBuf> {
        let settings = fs::read_to_string(self.torch.folder.join("share/cmake/Torch/TorchConfig.cmake"));
        if system.is_linux() && settings.is_ok_and(|text| text.contains("_GLIBCXX_USE_CXX11_ABI=0")) {
            return Err(Error::new(format!("torch {} has the C++ ABI from before C++11", self.torch.version))
                .hint("install torch 2.7 or later"));
        }
        let has_libraries = |folder: &PathBuf| folder.join(system.link_library("torch_cpu")).is_file();
        self.torch_places("lib").into_iter().find(has_libraries).ok_or_else(|| self.torch.lacks("libraries"))
    }
}

impl Torch {
    pub fn release(&self) -> Result<Version> {
        Version::leading(&self.version)
            .ok_or_else(|| Error::new(format!("cannot read torch's version, `{}`", self.version)))
    }

    /// What the loader takes it to be built for.
    pub fn compute(&self) -> Compute {
        loader::built_for(self.cuda.as_deref(), self.hip.as_deref(), self.rocm.as_deref(), self.xpu.as_deref())
    }

    /// The text of its `METADATA`. A torch that is used from its source folder has none.
    pub fn metadata(&self) -> String {
        // On the package index, the version lacks the label that torch itself states.
        let unlabelled = self.version.split('+').next().unwrap_or_default();
        let read = |version: &str| {
            fs::read_to_string(self.folder.with_file_name(format!("torch-{version}.dist-info")).join("METADATA"))
        };
        read(&self.version).or_else(|_| read(unlabelled)).unwrap_or_default()
    }

    fn lacks(&self, what: &str) -> Error {
        Error::new(format!("the torch in {} has no {what} to build with", self.folder.display()))
            .hint("install torch from its wheel, or finish building it")
    }
}
