//! The installed Python, and its torch.

use std::{fs, path::PathBuf};

use serde::Deserialize;

use super::{environment::Environment, layout::Folders};
use crate::{
    support::{Error, Result, assets},
    target::{Compute, System, Version, loader},
};

pub const VARIABLE: &str = "KERNEL_BUILDER_PYTHON";

#[derive(Debug, Deserialize)]
pub struct Python {
    pub executable: PathBuf,
    pub version: String,
    pub base_prefix: PathBuf,
    prefix: PathBuf,
    include: PathBuf,
    is_free_threaded: bool,
    pub torch: Torch,
}

#[derive(Debug, Deserialize)]
pub struct Torch {
    pub folder: PathBuf,
    pub version: String,
    cuda: Option<String>,
    hip: Option<String>,
    /// ROCm's release, which torch states since 2.10.
    rocm: Option<String>,
    /// Such as `20250302`.
    xpu: Option<String>,
}

impl Python {
    /// The one that the variable names, or the first on `PATH` that has torch.
    pub fn find(environment: &Environment) -> Result<Self> {
        let names = environment.path(VARIABLE).map_or(vec!["python".into(), "python3".into()], |name| vec![name]);
        let mut error = Error::new("the host engine found no Python that has torch");
        for name in names {
            let Some(program) = environment.which(&name) else {
                error = error.note(format!("there is no {}", name.display()));
                continue;
            };
            let answer = environment.ask(&program, &["-B", "-c", assets::text("python/describe_torch.py")]);
            let line = answer.as_deref().map(|text| text.lines().last().unwrap_or_default());
            if let Ok(Ok(python)) = line.map(serde_json::from_str) {
                return Ok(python);
            }
            error = error.note(match answer {
                Ok(_) => format!("{} has no torch", program.display()),
                Err(cause) => cause.to_string(),
            });
        }
        Err(error.hint(format!("activate the environment that has torch, or set {VARIABLE} to its Python")))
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

    /// The version of an installed ROCm, in the numbering in which the loader knows this torch.
    ///
    /// `hip` is the version of the installation's HIP, and `release` its own, if it states one.
    pub fn rocm_version(&self, hip: String, release: Option<String>) -> String {
        match &self.rocm {
            None => hip,
            Some(own) if self.hip.as_deref().and_then(Version::leading) == Version::leading(&hip) => {
                release.filter(|release| Version::leading(release) == Version::leading(own)).unwrap_or(own.clone())
            }
            Some(_) => release.unwrap_or(hip),
        }
    }

    fn lacks(&self, what: &str) -> Error {
        Error::new(format!("the torch in {} has no {what} to build with", self.folder.display()))
            .hint("install torch from its wheel, or finish building it")
    }
}
