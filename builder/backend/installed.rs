//! Describes what is installed as a toolchain, for the planner.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    Provision, Target,
    toolchain::{Compiler, Flavour, Installed, Toolchain, Toolkit},
};
use crate::{
    platform::{Backend, Capability, Compute, System, Version, loader},
    support::{
        Error, Result,
        digest::{Sha256, file_state},
        files, ui,
    },
    toolchain::{
        Toolchains,
        catalogue::torch_wheels,
        installed::{
            environment::Environment,
            folders::Folders,
            python::{self, Python},
            windows,
        },
    },
};

const OLDEST_CMAKE: Version = Version::new(3, 25);

#[derive(Debug, Default)]
pub struct FoundToolkit {
    pub mount: &'static str,
    pub root: PathBuf,
    pub compiler: PathBuf,
    /// The options that its compiler takes, if that compiles the C++ sources too.
    pub cxx_flavour: Option<Flavour>,
    /// In full, such as `13.0.88`.
    pub version: String,
    pub includes: Vec<PathBuf>,
    pub libraries: Vec<PathBuf>,
    /// Linked only if the kernel calls them.
    pub optional_libraries: Vec<PathBuf>,
    pub archs: Vec<Capability>,
    pub has_ocloc: bool,
}

/// This machine, with the torch that it builds for.
#[derive(Debug)]
pub struct Machine {
    environment: Environment,
    python: Python,
    system: System,
}

impl Machine {
    /// `system` is the one to build for. Only Windows builds for another processor. `python` is the one that the user names, if any.
    pub fn find(system: System, python: Option<&Path>) -> Result<Self> {
        if system != System::host() && !(system.is_windows() && System::host().is_windows()) {
            return Err(Error::new(format!("the host engine cannot build for {system} on {}", System::host())));
        }
        let environment = Environment::users();
        let python = Python::find(&environment, python)?;
        if let Some(other) = windows::system_of(&python.torch.folder.join("lib/c10.dll")).filter(|it| *it != system) {
            return Err(Error::new(format!("the torch in {} is for {other}", python.torch.folder.display()))
                .hint(format!("give --system {other}, or put a torch for {system} on PYTHONPATH")));
        }
        Ok(Self { environment, python, system })
    }

    pub fn backend(&self) -> Backend {
        self.python.torch.compute().backend
    }

    /// What this torch needs a variant for `backend` to be. Every torch can build for the CPU.
    pub fn target(&self, backend: Backend) -> Result<Target> {
        let torch = &self.python.torch;
        let compute = if backend == Backend::Cpu { Compute::CPU } else { torch.compute() };
        if compute.backend != backend {
            return Err(Error::new(format!("the installed torch is for {compute}, so it cannot build for {backend}"))
                .note(format!("torch {} in {}", torch.version, torch.folder.display()))
                .hint(format!("install a torch for {backend}")));
        }
        Ok(Target { torch: torch.release()?, compute, system: self.system })
    }

    /// Its target has the toolkit's version, which may differ from torch's in the minor part.
    pub fn toolchain(&self, backend: Backend, toolchains: &Toolchains) -> Result<Toolchain> {
        let mut target = self.target(backend)?;
        let python = &self.python;
        let mut environment = self.environment_for_compilers()?;
        let definition = super::required(backend)?;
        definition.toolkit.supply(&mut environment, target, toolchains)?;
        let found = definition.toolkit.find(&mut environment, self.system, &python.torch)?;
        let mut folders = Folders::default();
        let mut versions: BTreeMap<String, String> =
            [("python".into(), python.version.clone()), ("torch".into(), python.torch.version.clone())].into();
        let mut toolkit = Toolkit::default();
        if let Some(found) = &found {
            target.compute.toolkit = Some(self.agreed_version(target.compute, found)?);
            versions.insert(backend.to_string(), found.version.clone());
            folders.0.insert(found.mount.to_owned(), found.root.clone());
            toolkit = Toolkit {
                compiler: folders.place(found.mount, &found.compiler),
                includes: found.includes.iter().filter_map(|folder| folders.include(found.mount, folder)).collect(),
                libraries: found.libraries.iter().map(|library| folders.place(found.mount, library)).collect(),
                optional_libraries: found.optional_libraries.iter().map(|it| folders.place(found.mount, it)).collect(),
                archs: found.archs.clone(),
                has_ocloc: found.has_ocloc,
                unrequired: torch_wheels::unrequired(&python.torch.metadata()),
                ..Toolkit::default()
            };
        }
        let (compiler, compiler_version) = match found {
            Some(FoundToolkit { cxx_flavour: Some(flavour), compiler, .. }) => {
                (Compiler::driver(flavour, std::mem::take(&mut toolkit.compiler)), environment.version(&compiler)?)
            }
            _ if cfg!(windows) => msvc(&environment, &mut folders)?,
            _ => cxx(&environment, &mut folders)?,
        };
        versions.insert("compiler".to_owned(), compiler_version);

        let includes = python.includes(&mut folders)?;
        let torch_libraries = folders.place("torch", &python.torch_libraries(self.system)?);
        let python_library = cfg!(windows).then(|| match windows::system_of(&python.executable) {
            Some(system) if system != self.system => "python3.lib".to_owned(),
            _ => folders.place("python", &python.base_prefix.join("libs/python3.lib")),
        });
        let (cmake, ninja) = build_tools(&environment, toolchains)?;
        let cmake_version = environment.version(&cmake)?.replace("cmake version ", "");
        if Version::leading(&cmake_version) < Some(OLDEST_CMAKE) {
            return Err(Error::new(format!("{} is version {cmake_version}", cmake.display()))
                .hint(format!("install CMake {OLDEST_CMAKE} or later: `pip install cmake`")));
        }
        versions.insert("cmake".to_owned(), cmake_version);
        let libraries = files::entries(&python.torch.folder.join("lib")).unwrap_or_default();
        let state_of = |path: &PathBuf| path.metadata().ok().map(|file| file_state(&file));
        let installed = Installed {
            torch_state: Sha256::of_value(&libraries.iter().map(state_of).collect::<Vec<_>>()).to_string(),
            folders: folders.0,
            versions,
            cmake,
            ninja,
            python: python.executable.clone(),
            torch: python.torch.folder.clone(),
            environment: environment.variables(),
        };
        let provision = Provision::Installed(Arc::new(installed));
        let environment = BTreeMap::new();
        Ok(Toolchain { target, compiler, includes, torch_libraries, python_library, toolkit, environment, provision })
    }

    pub fn python(&self) -> &Python {
        &self.python
    }

    /// The variables for a project's own build, which finds the compilers by itself.
    pub fn environment_for_project(&self, target: Target, toolchains: &Toolchains) -> Result<Environment> {
        let mut environment = self.environment_for_compilers()?;
        super::required(target.compute.backend)?.toolkit.supply(&mut environment, target, toolchains)?;
        if cfg!(windows) {
            // Otherwise setuptools would set Visual Studio up a second time, which torch refuses.
            environment.set("DISTUTILS_USE_SDK", "1");
        }
        Ok(environment)
    }

    fn environment_for_compilers(&self) -> Result<Environment> {
        let mut environment = self.environment.clone();
        // `pip install cmake ninja` puts them here, and the environment need not be active.
        if let Some(folder) = self.python.executable.parent() {
            environment.append("PATH", folder);
            environment.append("PATH", &folder.join("Scripts"));
        }
        if cfg!(windows) {
            environment.set(python::VARIABLE, &self.python.executable);
            windows::add_visual_studio(&mut environment, self.system)?;
        }
        Ok(environment)
    }

    fn agreed_version(&self, torchs: Compute, found: &FoundToolkit) -> Result<Version> {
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
    // Not from `PATH`, where Git has a `link` too.
    let linker = folders.place("cc", &cl.with_file_name("link.exe"));
    // cl.exe lies in VC/Tools/MSVC/VERSION/bin/HostPROCESSOR/PROCESSOR.
    let version = format!("MSVC {}", cl.ancestors().nth(4).map(files::name).unwrap_or_default());
    Ok((Compiler { flavour: Flavour::Msvc, program: folders.place("cc", &cl), linker }, version))
}

/// CMake and Ninja. The catalogue's stand in for one that is not installed.
fn build_tools(environment: &Environment, toolchains: &Toolchains) -> Result<(PathBuf, PathBuf)> {
    let find = |name: &str| match environment.which(name) {
        Some(program) => Ok(program),
        None => toolchains.tool("cmake").map(|folder| folder.join("bin").join(name)).map_err(|error| {
            error.context(format_args!("{name} is not installed")).hint("`pip install cmake ninja` installs both")
        }),
    };
    Ok((find("cmake")?, find("ninja")?))
}
