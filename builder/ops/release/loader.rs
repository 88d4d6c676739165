//! Has one Python load one variant of an upload, out of reach of the user's token.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    process::ExitStatus,
    sync::OnceLock,
};

use super::{isolation::Isolation, pythons::Found};
use crate::{
    built::variant::BuiltVariant,
    cache::Cache,
    ops::{
        Context,
        load::{Answer, Exchange, Request},
    },
    platform::{Backend, loader::Offer},
    publish::hub::TOKEN_VARIABLES,
    run::local::sandbox::Sandbox,
    support::{Result, files, process::Command},
    toolchain::{Network, installed::environment::Environment},
};

/// Where a variant comes from, which says how far it is trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// It is being uploaded.
    Own,
    /// It is on the Hub already.
    Published,
}

pub struct Loader<'a> {
    context: &'a Context,
    cache: &'a Cache,
    network: Network,
    sandbox: OnceLock<Result<Sandbox>>,
}

impl<'a> Loader<'a> {
    pub fn new(context: &'a Context, network: Network) -> Result<Self> {
        Ok(Self { context, cache: context.cache()?, network, sandbox: OnceLock::new() })
    }

    /// Without one, a published variant cannot be loaded.
    pub fn sandbox(&self) -> Result<&Sandbox> {
        let fetch = || Sandbox::fetch(&self.context.toolchains(self.network)?)?.checked();
        self.sandbox.get_or_init(fetch).as_ref().map_err(Clone::clone)
    }

    pub fn load(
        &self,
        variant: &BuiltVariant,
        source: Source,
        found: &Found,
        requirements: BTreeSet<String>,
    ) -> Result<Answer> {
        let is_compiled = Offer::parse(&variant.label).and_then(Offer::name).is_some_and(|it| it.system().is_some());
        let may_link_driver = is_compiled && variant.metadata.backend.kind == Backend::Cuda.to_string();
        let mut request = Request {
            variant: files::absolute(&variant.folder)?,
            requirements,
            needs_gil: is_compiled,
            driver_stubs: if may_link_driver { self.driver_stubs() } else { Vec::new() },
            ..Request::default()
        };
        let scratch = self.cache.scratch()?;
        if !variant.metadata.kernel_depends.is_empty() {
            match self.fetch_dependencies(&request, found)? {
                Answer::Loaded(fetched) => request.dependencies = fetched.dependencies,
                failure => return Ok(failure),
            }
            if source == Source::Published {
                copy_out_of_hub_cache(&mut request.dependencies, &scratch.folder)?;
            }
        }
        let blank = scratch.folder.join("blank");
        files::write(&blank, "")?;
        let python = &found.python;
        request.run(self.cache, |Exchange { script, answer, arguments }| {
            let command = match (source, self.sandbox()) {
                (Source::Own, Err(_)) => Command { environment: variables(found), ..Command::new(&python.executable) },
                (Source::Own, Ok(sandbox)) => Isolation::of_own(variables(found)).command(sandbox, python, &blank),
                (Source::Published, sandbox) => {
                    let mut readable = vec![script, request.variant.clone()];
                    readable.extend(request.dependencies.values().chain(&request.driver_stubs).cloned());
                    Isolation::of_published(variables(found), python, readable, &answer)?
                        .command(sandbox?, python, &blank)
                }
            };
            let finished = command.arguments(arguments).run()?;
            Ok((as_pythons(finished.status), finished.output))
        })
    }

    /// A private dependency needs the token, so they are downloaded by a Python that runs no kernel's code.
    fn fetch_dependencies(&self, request: &Request, found: &Found) -> Result<Answer> {
        let mut environment = variables(found);
        environment.extend(TOKEN_VARIABLES.iter().filter_map(|name| Some((name.into(), env::var_os(name)?))));
        Request { only_fetches: true, ..request.clone() }.run(self.cache, |Exchange { arguments, .. }| {
            let finished =
                Command { environment, ..Command::new(&found.python.executable) }.arguments(arguments).run()?;
            Ok((finished.status, finished.output))
        })
    }

    /// Empty where the stubs cannot be had. A variant that links the driver is then reported as needing a GPU.
    fn driver_stubs(&self) -> Vec<PathBuf> {
        let folder = self.context.toolchains(self.network).and_then(|tools| tools.tool("cuda-driver-stubs"));
        folder.and_then(|folder| files::entries(&folder.join("stubs"))).unwrap_or_default()
    }
}

/// The user's, without credentials. Dependencies come from the Hub, as they will for the kernel's users.
fn variables(found: &Found) -> Vec<(OsString, OsString)> {
    let mut variables = Environment::users().variables();
    variables.retain(|(name, _)| name != "LOCAL_KERNELS");
    if found.is_ours {
        variables.retain(|(name, _)| name != "PYTHONPATH" && name != "PYTHONHOME");
        variables.push(("PYTHONNOUSERSITE".into(), "1".into()));
    }
    variables
}

/// Their files are links into the Hub client's cache, which may hold the user's private models too.
fn copy_out_of_hub_cache(dependencies: &mut BTreeMap<String, PathBuf>, to: &Path) -> Result<()> {
    for (number, folder) in dependencies.values_mut().enumerate() {
        let copy = to.join(number.to_string()).join(files::name(folder));
        files::copy_folder(folder, &copy)?;
        *folder = copy;
    }
    Ok(())
}

/// Where a signal has ended the Python, bubblewrap exits with 128 and the signal's number.
fn as_pythons(status: ExitStatus) -> ExitStatus {
    #[cfg(unix)]
    if let Some(code @ 129..=159) = status.code() {
        return std::os::unix::process::ExitStatusExt::from_raw(code - 128);
    }
    status
}
