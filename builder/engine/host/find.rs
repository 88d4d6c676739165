//! Describes what is installed as a toolchain, for the planner.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use super::{
    environment::Environment,
    layout::Folders,
    python::Python,
    toolkits::{self, Found},
    windows,
};
use crate::{
    cache::Cache,
    catalogue::Catalogue,
    support::{Error, Result, ui},
    target::{Backend, Compute, System, Version, loader},
    toolchain::{Check, Toolchains},
    variants::{Compiler, Entry, Flavour, Installed, Origin, Toolchain, Toolkit},
};

const OLDEST_CMAKE: Version = Version::new(3, 25);

/// This machine, with the torch that it builds for.
#[derive(Debug)]
pub struct Host {
    environment: Environment,
    python: Python,
    system: System,
}

impl Host {
    /// `system` is the one to build for. Only Windows builds for another processor.
    pub fn find(system: System) -> Result<Self> {
        if system != System::host() && !(system.is_windows() && System::host().is_windows()) {
            return Err(Error::new(format!("the host engine cannot build for {system} on {}", System::host())));
        }
        let environment = Environment::users();
        let python = Python::find(&environment)?;
        if let Some(other) = windows::system_of(&python.torch.folder.join("lib/c10.dll")).filter(|it| *it != system) {
            return Err(Error::new(format!("the torch in {} is for {other}", python.torch.folder.display()))
                .hint(format!("give --system {other}, or put a torch for {system} on PYTHONPATH")));
        }
        Ok(Self { environment, python, system })
    }

    /// The backend that torch was built for.
    pub fn backend(&self) -> Backend {
        self.python.torch.compute().backend
    }

    /// What this torch needs a variant for `backend` to be. Every torch can build for the CPU.
    pub fn entry(&self, backend: Backend) -> Result<Entry> {
        let torch = &self.python.torch;
        let compute = if backend == Backend::Cpu { Compute { backend, toolkit: None } } else { torch.compute() };
        if compute.backend != backend {
            return Err(Error::new(format!("the installed torch is for {compute}, so it cannot build for {backend}"))
                .note(format!("torch {} in {}", torch.version, torch.folder.display()))
                .hint(format!("install a torch for {backend}")));
        }
        Ok(Entry { torch: torch.release()?, compute, system: self.system })
    }

    /// Its entry has the toolkit's version, which may differ from torch's in the minor part.
    pub fn toolchain(&self, backend: Backend, offline: bool) -> Result<Toolchain> {
        let (mut entry, python) = (self.entry(backend)?, &self.python);
        let mut environment = self.environment_for(backend)?;
        let found = match backend {
            Backend::Cuda => Some(toolkits::cuda(&mut environment, self.system, &python.torch)?),
            Backend::Rocm => Some(toolkits::rocm(&mut environment, self.system, &python.torch)?),
            Backend::Xpu => Some(toolkits::oneapi(&environment, self.system)?),
            _ => None,
        };
        let mut folders = Folders::default();
        let mut versions: BTreeMap<String, String> =
            [("python".into(), python.version.clone()), ("torch".into(), python.torch.version.clone())].into();
        let mut toolkit = Toolkit::default();
        if let Some(found) = &found {
            entry.compute.toolkit = Some(self.agreed_version(entry.compute, found)?);
            versions.insert(backend.to_string(), found.version.clone());
            folders.0.insert(found.name.to_owned(), found.root.clone());
            toolkit = Toolkit {
                nvcc: folders.place(found.name, &found.compiler),
                includes: found.includes.iter().filter_map(|folder| folders.include(found.name, folder)).collect(),
                libraries: found.libraries.iter().map(|library| folders.place(found.name, library)).collect(),
                optional_libraries: found.optional_libraries.iter().map(|it| folders.place(found.name, it)).collect(),
                possible_libraries: Vec::new(),
                archs: found.archs.clone(),
                has_ocloc: backend == Backend::Xpu && environment.which("ocloc").is_some(),
            };
        }
        let (compiler, compiler_version) = match found.filter(|_| backend != Backend::Cuda) {
            Some(found) => {
                let flavour = if backend == Backend::Xpu && cfg!(windows) { Flavour::Msvc } else { Flavour::Clang };
                (Compiler::driver(flavour, std::mem::take(&mut toolkit.nvcc)), environment.version(&found.compiler)?)
            }
            None if cfg!(windows) => msvc(&environment, &mut folders)?,
            None => cxx(&environment, &mut folders)?,
        };
        versions.insert("compiler".to_owned(), compiler_version);

        let includes = python.includes(&mut folders)?;
        let torch_libraries = folders.place("torch", &python.torch_libraries(self.system)?);
        let python_library = cfg!(windows).then(|| match windows::system_of(&python.executable) {
            Some(system) if system != self.system => "python3.lib".to_owned(),
            _ => folders.place("python", &python.base_prefix.join("libs/python3.lib")),
        });
        let (cmake, ninja) = build_tools(&environment, offline)?;
        let cmake_version = environment.version(&cmake)?.replace("cmake version ", "");
        if Version::leading(&cmake_version) < Some(OLDEST_CMAKE) {
            return Err(Error::new(format!("{} is version {cmake_version}", cmake.display()))
                .hint(format!("install CMake {OLDEST_CMAKE} or later: `pip install cmake`")));
        }
        versions.insert("cmake".to_owned(), cmake_version);
        let installed = Installed {
            folders: folders.0,
            versions,
            cmake,
            ninja,
            python: python.executable.clone(),
            torch: python.torch.folder.clone(),
            environment: environment.variables(),
        };
        let origin = Origin::Installed(Arc::new(installed));
        Ok(Toolchain { entry, compiler, includes, torch_libraries, python_library, toolkit, origin })
    }

    fn environment_for(&self, backend: Backend) -> Result<Environment> {
        let (mut environment, python) = (self.environment.clone(), &self.python.executable);
        // `pip install cmake ninja` puts them here, and the environment need not be active.
        python.parent().into_iter().flat_map(|it| [it.to_owned(), it.join("Scripts")]).for_each(|folder| {
            environment.append("PATH", &folder);
        });
        if cfg!(windows) {
            environment = windows::with_visual_studio(environment, python, self.system)?;
            if backend == Backend::Xpu {
                environment = windows::with_oneapi(environment, python)?;
            }
        }
        Ok(environment)
    }

    fn agreed_version(&self, torchs: Compute, found: &Found) -> Result<Version> {
        let disagreement = || {
            let torch = &self.python.torch.version;
            Error::new(format!("the toolkit is version {}, and torch {torch} is for {torchs}", found.version))
                .note(found.compiler.display().to_string())
        };
        let fits = |version: &Version| torchs.toolkit.is_none_or(|wanted| wanted.major == version.major);
        let version = Version::leading(&found.version)
            .filter(fits)
            .ok_or_else(|| disagreement().hint("use the toolkit that torch was built with, or another torch"))?;
        if torchs.toolkit.is_some() && !loader::serves(Compute { toolkit: Some(version), ..torchs }, torchs) {
            let hint = "the variant is named after the toolkit, so the loader will not choose it for this torch";
            ui::warning(&disagreement().hint(hint));
        }
        Ok(version)
    }
}

/// `CXX`, or the system's, with its version.
fn cxx(environment: &Environment, folders: &mut Folders) -> Result<(Compiler, String)> {
    let program = match environment.path("CXX") {
        Some(name) => environment.which(&name).ok_or_else(|| {
            Error::new(format!("CXX is `{}`, which is not a program", name.display()))
                .hint("name one compiler, without options; ccache goes in CMAKE_CXX_COMPILER_LAUNCHER")
        })?,
        None => (["c++", "g++", "clang++"].iter().find_map(|name| environment.which(name)))
            .ok_or_else(|| Error::new("found no C++ compiler").hint("install GCC or Clang, or set CXX"))?,
    };
    let version = environment.version(&program)?;
    let is_clang = version.contains("clang") || version.contains("oneAPI");
    let flavour = if is_clang { Flavour::Clang } else { Flavour::Gcc };
    Ok((Compiler::driver(flavour, folders.place("cc", &program)), version))
}

fn msvc(environment: &Environment, folders: &mut Folders) -> Result<(Compiler, String)> {
    let cl = environment.which("cl").ok_or_else(|| {
        Error::new("Visual Studio's environment has no cl.exe").hint("install its C++ tools for this processor")
    })?;
    // By its place, since Git brings a `link` too.
    let linker = folders.place("cc", &cl.with_file_name("link.exe"));
    let version = format!("MSVC {}", environment.path("VCToolsVersion").unwrap_or_default().display());
    Ok((Compiler { flavour: Flavour::Msvc, program: folders.place("cc", &cl), linker }, version))
}

/// CMake and Ninja. The catalogue's stand in for one that is not installed.
fn build_tools(environment: &Environment, offline: bool) -> Result<(PathBuf, PathBuf)> {
    let find = |name: &str| {
        let pinned = || {
            let component = Catalogue::get().tool("cmake")?;
            Ok(Toolchains::new(&Cache::open()?, offline).get(component, Check::Intact)?.join("bin").join(name))
        };
        environment.which(name).map_or_else(pinned, Ok).map_err(|error: Error| {
            error.context(format_args!("{name} is not installed")).hint("`pip install cmake ninja` installs both")
        })
    };
    Ok((find("cmake")?, find("ninja")?))
}
