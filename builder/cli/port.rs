//! `port`.

use std::{collections::BTreeMap, env, path::PathBuf};

use clap::Args;

use crate::{
    backend,
    ops::{self, Context},
    platform::{Backend, Version},
    port::options::PortOptions,
    support::{Error, Result, secrets},
    toolchain::Network,
};

#[derive(Args)]
pub struct Arguments {
    /// A project as `wheel` takes it, or .cpp and .cu files. It is never changed
    #[arg(required = true)]
    source: Vec<PathBuf>,
    /// The kernel's folder. If it holds an earlier port, that is updated, with the same options unless you give others
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Any of cpu, cuda, rocm and xpu [default: those of cpu and cuda that the project builds for]
    #[arg(long, num_args = 1.., value_delimiter = ',', value_parser = compiled_backend)]
    backends: Vec<Backend>,
    /// The releases of torch that the kernel is for [default: those of the snapshot]
    #[arg(long, value_name = "X.Y", num_args = 1.., value_delimiter = ',')]
    torch: Vec<Version>,
    /// The folder of the project's setup.py or pyproject.toml, if that is not the top
    #[arg(long, value_name = "DIR")]
    subfolder: Option<String>,
    /// A file of settings for the project, such as one with a lock of ROCm. Porting again needs it again
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// The kernel's name, or its repository on the Hub [default: the package's name, or for loose files that of DIR]
    #[arg(long, value_name = "[OWNER/]NAME")]
    name: Option<String>,
    /// A variable for the project's build, which sees none of yours. NAME alone passes your own. Its value is kept secret, so
    /// porting again needs it again. Repeatable
    #[arg(long = "env", value_name = "NAME[=VALUE]")]
    variables: Vec<String>,
    /// The same for a value that is no secret, which port.json records. Repeatable
    #[arg(long = "public-env", value_name = "NAME[=VALUE]")]
    public_variables: Vec<String>,
    /// A Python package that the project's build needs. Repeatable
    #[arg(long = "with", value_name = "PACKAGE", value_parser = package)]
    packages: Vec<String>,
    /// The functions of loose files that Python is to call [default: those that take or return a tensor]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    functions: Vec<String>,
    /// Fail rather than download
    #[arg(long)]
    offline: bool,
    /// For `setup.py build`
    #[arg(last = true, value_name = "SETUP_ARGS")]
    arguments: Vec<String>,
}

fn compiled_backend(word: &str) -> Result<Backend, &'static str> {
    word.parse().ok().filter(|&backend| backend::of(backend).is_some()).ok_or("name cpu, cuda, rocm or xpu")
}

/// The errors quote nothing, since `text` may be a credential that has lost its name.
fn read_variables(texts: &[String]) -> Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::new();
    for text in texts {
        let (name, value) = match text.split_once('=') {
            Some((name, value)) => (name, Some(value.to_owned())),
            None => (text.as_str(), env::var(text).ok()),
        };
        let is_name = !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || "_-.".contains(letter));
        if is_name && let Some(value) = value {
            variables.insert(name.to_owned(), value);
        } else {
            return Err(Error::new("a variable is neither NAME=VALUE nor the name of one that is set")
                .hint("check what follows each --env and --public-env"));
        }
    }
    Ok(variables)
}

/// `--env A=1 B=2` makes a source of `B=2`.
fn refuse_stray_variable(source: &[PathBuf]) -> Result<()> {
    for path in source.iter().filter(|path| !path.exists()) {
        let text = path.to_string_lossy();
        if text.contains('=') {
            let shown = secrets::hide_in_argument(&text);
            return Err(Error::new(format!("there is no source {shown}")).hint("give each variable its own --env"));
        }
    }
    Ok(())
}

fn package(text: &str) -> Result<String, &'static str> {
    if text.starts_with(char::is_alphanumeric) { Ok(text.to_owned()) } else { Err("name a package, such as cython") }
}

pub fn run(context: &Context, arguments: Arguments) -> Result<()> {
    let Arguments { source, out, mut backends, torch, subfolder, settings, name, packages, functions, offline, .. } =
        arguments;
    refuse_stray_variable(&source)?;
    backends.sort();
    backends.dedup();
    let mut variables = read_variables(&arguments.variables)?;
    let public_variables = read_variables(&arguments.public_variables)?;
    let public = public_variables.values().cloned().collect();
    variables.extend(public_variables);
    let options = PortOptions {
        name,
        backends,
        torch,
        subfolder,
        has_settings: settings.is_some(),
        variables,
        packages,
        functions,
        arguments: arguments.arguments,
        public,
    };
    ops::port::port(
        context,
        &ops::port::Request { paths: &source, out: &out, options, settings, network: Network::unless(offline) },
    )
}
