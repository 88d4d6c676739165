//! `port`.

use std::path::PathBuf;

use clap::Args;

use crate::{
    backend,
    ops::{self, Context},
    platform::Backend,
    port::update::PortOptions,
    support::Result,
    toolchain::Network,
};

#[derive(Args)]
pub struct Arguments {
    /// The folder of a project with setup.py, or .cpp and .cu files. It is never changed
    #[arg(required = true)]
    source: Vec<PathBuf>,
    /// The kernel's folder. If it holds an earlier port, that is updated, with the same options unless you give others
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Any of cpu, cuda, rocm and xpu [default: those of cpu and cuda that the project builds for]
    #[arg(long, num_args = 1.., value_delimiter = ',', value_parser = compiled_backend)]
    backends: Vec<Backend>,
    /// The kernel's name, or its repository on the Hub [default: the package's name, or for loose files that of DIR]
    #[arg(long, value_name = "[OWNER/]NAME")]
    name: Option<String>,
    /// A variable for setup.py, which sees none of yours. Repeatable
    #[arg(long = "env", value_name = "NAME=VALUE", value_parser = variable)]
    variables: Vec<(String, String)>,
    /// A Python package that setup.py imports. Repeatable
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

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn package(text: &str) -> Result<String, &'static str> {
    text.starts_with(char::is_alphanumeric).then(|| text.to_owned()).ok_or("name a package, such as cython")
}

pub fn run(context: &Context, arguments: Arguments) -> Result<()> {
    let Arguments { source, out, mut backends, name, variables, packages, functions, offline, arguments } = arguments;
    backends.sort();
    backends.dedup();
    let variables = variables.into_iter().collect();
    let options = PortOptions { name, backends, variables, packages, functions, arguments };
    ops::port::port(context, &source, &out, options, Network::unless(offline))
}
