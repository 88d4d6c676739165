//! Visual Studio and oneAPI work only in the environment that their batch files leave.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use super::environment::Environment;
use crate::{
    support::{Error, IoContext, Result, files},
    target::System,
};

/// Paths arrive in variables and leave as JSON, so neither cmd's quoting nor its code page touches them.
const IMPORT_SCRIPT: &str = "@echo off\r\n\
    call \"%KERNEL_BUILDER_SCRIPT%\" %*\r\n\
    if errorlevel 1 exit /b 1\r\n\
    \"%KERNEL_BUILDER_PYTHON%\" -I -c \"import json, os; print(); print(json.dumps(dict(os.environ)))\"\r\n";

pub fn processor(system: System) -> &'static str {
    if system == System::Aarch64Windows { "arm64" } else { "x64" }
}

/// The environment in which `cl` builds for `target`. That of a developer's prompt for the same target is kept.
pub fn with_visual_studio(environment: Environment, python: &Path, target: System) -> Result<Environment> {
    let (host, wanted) = (processor(System::host()), processor(target));
    if environment.path("VSCMD_ARG_TGT_ARCH") == Some(wanted.into()) && environment.which("cl").is_some() {
        return Ok(environment);
    }
    let installation =
        environment.path("VSINSTALLDIR").map_or_else(|| newest_installation(&environment, target), Ok)?;
    let tools = if host == wanted { host.to_owned() } else { format!("{host}_{wanted}") };
    import(environment, python, &installation.join(r"VC\Auxiliary\Build\vcvarsall.bat"), &[&tools])
}

fn newest_installation(environment: &Environment, target: System) -> Result<PathBuf> {
    let tools = if target == System::Aarch64Windows { "ARM64" } else { "x86.x64" };
    let component = format!("Microsoft.VisualStudio.Component.VC.Tools.{tools}");
    let missing = || {
        Error::new(format!("found no Visual Studio with the C++ tools for {}", processor(target)))
            .hint(format!("install Visual Studio or its Build Tools, with {component}"))
    };
    let usual = programs(environment).join(r"Microsoft Visual Studio\Installer\vswhere.exe");
    let vswhere = environment.which(usual).or_else(|| environment.which("vswhere")).ok_or_else(missing)?;
    let arguments = ["-latest", "-products", "*", "-requires", &component, "-property", "installationPath", "-utf8"];
    let answer = environment.ask(&vswhere, &arguments)?;
    let line = answer.trim_start_matches('\u{feff}').lines().map(str::trim).find(|line| !line.is_empty());
    line.map(PathBuf::from).ok_or_else(missing)
}

/// The environment in which `icx` works.
pub fn with_oneapi(environment: Environment, python: &Path) -> Result<Environment> {
    if environment.path("SETVARS_COMPLETED").is_some() || environment.which("icx").is_some() {
        return Ok(environment);
    }
    let suite = environment.path("ONEAPI_ROOT").unwrap_or(programs(&environment).join(r"Intel\oneAPI"));
    import(environment, python, &suite.join("setvars.bat"), &[])
        .map_err(|error| error.hint("install oneAPI's C++ compiler, or set ONEAPI_ROOT"))
}

fn programs(environment: &Environment) -> PathBuf {
    environment.path("ProgramFiles(x86)").unwrap_or(r"C:\Program Files (x86)".into())
}

fn import(mut environment: Environment, python: &Path, script: &Path, arguments: &[&str]) -> Result<Environment> {
    script.metadata().doing("find", script)?;
    let folder = tempfile::tempdir().doing("write in", &std::env::temp_dir())?;
    let importer = folder.path().join("import.bat");
    files::write(&importer, IMPORT_SCRIPT)?;
    environment.set("KERNEL_BUILDER_SCRIPT", script);
    environment.set("KERNEL_BUILDER_PYTHON", python);
    let failed = |error: Error| error.context(format_args!("cannot take the environment of {}", script.display()));
    let output = environment.ask(&importer, arguments).map_err(failed)?;
    let variables: BTreeMap<String, String> = serde_json::from_str(output.lines().last().unwrap_or_default())
        .map_err(|_| failed(Error::new("it did not return").note(&output)))?;
    Ok(Environment::of(variables.into_iter().map(|(name, value)| (name.into(), value.into()))))
}

/// The system that a DLL is for.
pub fn system_of(dll: &Path) -> Option<System> {
    use object::Object;
    let data = object::ReadCache::new(std::fs::File::open(dll).ok()?);
    match object::File::parse(&data).ok()?.architecture() {
        object::Architecture::X86_64 => Some(System::X86_64Windows),
        object::Architecture::Aarch64 => Some(System::Aarch64Windows),
        _ => None,
    }
}
