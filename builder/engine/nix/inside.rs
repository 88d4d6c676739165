//! What derivations run, inside Nix's sandbox.
//!
//! The sandbox has no loader and no C library. A toolchain's programs therefore ask for `lib/<loader>`, which Linux
//! looks up in the working folder, and each build folder has the compiler's own C library there.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use clap::ValueEnum;
use serde::{Serialize, de::DeserializeOwned};

use super::shell;
use crate::{
    cache::Cache,
    catalogue::{Archive, Component},
    engine::{
        Linked, diagnose,
        local::sandbox::system_libraries,
        machine,
        unit::{self, Outcome, Runner, Step, Workspace},
    },
    plan::{Plan, Unit},
    support::{Error, IoContext, Result, digest::Sha256, files, parallel, process::Finished, ui},
    toolchain::{Toolchains, interpreter, unpack},
    trim,
};

// Names of inputs. Those of objects end in a number.
pub const SOURCES: &str = "sources";
pub const HEADERS: &str = "headers";
pub const OBJECTS: &str = "objects-";
pub const LIBC: &str = "libc";
pub const BASH: &str = "bash";
/// A folder of the output, with a file for each unit that needed the full headers.
pub const FELL_BACK: &str = "fell-back";

// Lines of the log that the engine looks for. The first three go on with a source, or with `LINK`.
pub const STARTED: &str = "kernel-builder: building ";
pub const SUCCEEDED: &str = "kernel-builder: built ";
pub const FAILED: &str = "kernel-builder: cannot build ";
pub const LINK: &str = "the library";
pub const SANDBOXED: &str = "kernel-builder: the sandbox is on";
pub const UNSANDBOXED: &str = "kernel-builder: the sandbox is off";

const LOADER_FOLDER: &str = "lib";

#[derive(Clone, Copy, Debug, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Probe,
    Download,
    Checkout,
    Unpack,
    Compile,
    Variant,
    // The flake's alone.
    KernelGraph,
    ToolGraph,
    Bundle,
    Script,
}

/// What `lib/nix/step.nix` hands us.
pub struct Derivation {
    pub inputs: BTreeMap<String, PathBuf>,
    pub out: PathBuf,
}

impl Derivation {
    /// Call it while the program has one thread.
    pub fn enter() -> Result<Self> {
        let inputs = read_json("inputsPath")?;
        let derivation = Self { inputs, out: path_in("out")? };
        // Nix sets each variable that it lets in, even one that was not set, and a path may not exist in here.
        let unusable = env::vars_os().filter(|(_, value)| value.is_empty()).map(|(name, _)| name);
        let choices = [path_in("SSL_CERT_FILE").ok(), Some("/etc/ssl/certs/ca-certificates.crt".into())];
        let ours = derivation.inputs.get("certificates").cloned();
        let certificates = choices.into_iter().chain([ours]).flatten().find(|path| path.is_file());
        // SAFETY: no other thread exists to read the environment.
        unsafe {
            unusable.for_each(|name| env::remove_var(name));
            certificates.inspect(|path| env::set_var("SSL_CERT_FILE", path));
        }
        // A Nix that is killed leaves its builders running.
        #[cfg(target_os = "linux")]
        // SAFETY: this only sets a flag of our own process.
        unsafe {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        }
        // The log is a terminal, but nobody watches it as one.
        ui::set_verbosity(ui::Verbosity::Quiet);
        Ok(derivation)
    }

    pub fn job<T: DeserializeOwned>(&self) -> Result<T> {
        read_json("jobPath")
    }

    /// Always fails, so that Nix runs it each time and keeps nothing.
    pub fn probe(&self) -> Result<()> {
        // The sandbox has process numbers of its own.
        Err(Error::new(if std::process::id() == 1 { SANDBOXED } else { UNSANDBOXED }))
    }

    pub fn download(&self) -> Result<()> {
        let (archive, cache): (Archive, _) = (self.job()?, Cache::open()?);
        files::copy(&Toolchains::new(&cache, false).with_unpacked(&self.inputs).archive(&archive)?, &self.out)
    }

    pub fn checkout(&self) -> Result<()> {
        Toolchains::new(&Cache::open()?, false).with_unpacked(&self.inputs).unpack(&self.job()?, &self.out)
    }

    pub fn unpack(&self) -> Result<()> {
        let component: Component = self.job()?;
        let archive = |index: usize| self.inputs[&index.to_string()].clone();
        unpack::component(&component, &(0..component.archives.len()).map(archive).collect::<Vec<_>>(), &self.out)?;
        let Some(libc) = self.inputs.get(LIBC) else {
            return interpreter::redirect(&self.out, Path::new(LOADER_FOLDER));
        };
        // conda-forge's programs look for libraries in their own `lib/`.
        for library in files::entries(libc)? {
            let link = self.out.join("lib").join(library.file_name().unwrap_or_default());
            files::remove(&link)?;
            files::symlink(&library, &link)?;
        }
        interpreter::redirect(&self.out, libc)
    }

    pub fn compile(&self) -> Result<()> {
        let mut plan: Plan = self.job()?;
        let mut native = plan.native.as_deref().cloned().unwrap_or_default();
        let mut mounts = self.mounts(&plan);
        let (sources, generated) = (scratch("src")?, scratch("generated")?);
        for input in [HEADERS, SOURCES] {
            copy_sources(&self.inputs[input], &sources, "", &mut native.files)?;
        }
        native.write_generated(&generated)?;
        mounts.extend([("src".to_owned(), sources.clone()), ("generated".to_owned(), generated)]);
        mounts.extend(self.inputs.get(BASH).map(|bash| (BASH.to_owned(), bash.clone())));
        plan.native = Some(native.clone().into());

        let workspace = Workspace { folder: scratch("work")?, mounts: &mounts };
        workspace.link_mounts()?;
        let torch = plan.recipes[0].trim.then(|| trim::Headers::open(&mounts["torch"].join("include"))).transpose()?;
        let trimmed = |names: &_| torch.as_ref().map_or_else(|| Ok(trim::Overlay::default()), |it| it.overlay(names));
        for unit in &native.units {
            let compile = || unit::compile(&plan, &native, unit, &trimmed, &workspace, &Direct(&workspace));
            if logged(&sources, &plan, Some(unit), compile)?.fell_back.is_some() {
                files::write(&self.out.join(FELL_BACK).join(Sha256::of(&unit.source).short(16)), &unit.source)?;
            }
            files::copy(&workspace.folder.join(Plan::OBJECT), &self.out.join(unit.object()))?;
        }
        Ok(())
    }

    /// `None` for a noarch plan.
    pub fn link(&self, plan: &Plan) -> Result<Option<Linked>> {
        if plan.native.is_none() {
            return Ok(None);
        }
        let gathered = scratch("gathered")?;
        for (_, batch) in self.inputs.iter().filter(|(name, _)| name.starts_with(OBJECTS)) {
            for name in files::walk(batch)? {
                if name.starts_with(FELL_BACK) {
                    files::copy(&batch.join(&name), &self.out.join(name))?;
                } else {
                    files::symlink(&batch.join(&name), &gathered.join(name))?;
                }
            }
        }
        let mut mounts = self.mounts(plan);
        mounts.insert("objects".to_owned(), gathered.join("objects"));
        let workspace = Workspace { folder: scratch("work")?, mounts: &mounts };
        workspace.link_mounts()?;
        logged(&self.inputs[SOURCES], plan, None, || unit::link(plan, &workspace, &Direct(&workspace)))?;
        Ok(Some(Linked {
            library: workspace.folder.join("out").join(plan.library()),
            objects: plan.units().iter().map(|unit| (unit.source.clone(), gathered.join(unit.object()))).collect(),
            providers: plan.providers(&mounts),
        }))
    }

    fn mounts(&self, plan: &Plan) -> BTreeMap<String, PathBuf> {
        let libc = self.inputs.get("cc").and_then(|cc| Some((LOADER_FOLDER.to_owned(), system_libraries(cc)?)));
        plan.toolchain.keys().map(|mount| (mount.clone(), self.inputs[mount].clone())).chain(libc).collect()
    }
}

/// Runs steps as plain children: the sandbox is already there.
struct Direct<'a>(&'a Workspace<'a>);

impl Runner for Direct<'_> {
    fn run(&self, step: &Step) -> Result<Finished> {
        let mut step = step.clone();
        *step.environment.entry("LD_LIBRARY_PATH".to_owned()).or_default() += &format!(":{LOADER_FOLDER}");
        if step.needs_shell {
            shell::provide(&self.0.folder, &self.0.mounts[LOADER_FOLDER], &self.0.mounts[BASH])?;
            let path = step.environment.entry("LD_LIBRARY_PATH".to_owned()).or_default();
            *path = format!("{}:{path}", shell::LIBRARIES);
        }
        let finished = self.0.command(&step).run()?;
        machine::check_space(finished.status.success(), &finished.output, &self.0.folder)?;
        if machine::ran_out_of_memory(&finished) {
            return Err(Error::new("the compiler was killed for lack of memory")
                .hint("build with a lower --max-jobs or --cores; units that have compiled are kept"));
        }
        Ok(finished)
    }

    fn width(&self) -> usize {
        let given = env::var("NIX_BUILD_CORES").ok().and_then(|text| text.parse().ok());
        given.filter(|&cores| cores > 0).unwrap_or_else(parallel::cores)
    }
}

/// Runs a compile or the link, with its output between two marks.
fn logged(root: &Path, plan: &Plan, unit: Option<&Unit>, work: impl FnOnce() -> Result<Outcome>) -> Result<Outcome> {
    let name = unit.map_or(LINK, |unit| &unit.source);
    ui::line(format_args!("{STARTED}{name}"));
    let outcome = work()?;
    outcome.output.lines().for_each(ui::line);
    let Some(failure) = &outcome.failure else {
        ui::line(format_args!("{SUCCEEDED}{name}"));
        return Ok(outcome);
    };
    ui::line(format_args!("{FAILED}{name}\n{failure}"));
    Err(diagnose::explain(root, plan, unit, &outcome.output))
}

/// Adds the folder `prefix` of `from` to `to`, with its empty folders, and notes each file's hash.
fn copy_sources(from: &Path, to: &Path, prefix: &str, hashes: &mut BTreeMap<String, Sha256>) -> Result<()> {
    files::create_dir(&to.join(prefix))?;
    for path in files::entries(&from.join(prefix))? {
        let name = format!("{prefix}{}", files::name(&path));
        if path.is_dir() {
            copy_sources(from, to, &format!("{name}/"), hashes)?;
            continue;
        }
        let copy = to.join(&name);
        files::copy(&path, &copy)?;
        std::fs::File::open(&copy).and_then(|file| file.set_modified(files::fixed_time())).doing("write", &copy)?;
        hashes.insert(name, Sha256::of_file(&path)?);
    }
    Ok(())
}

fn scratch(name: &str) -> Result<PathBuf> {
    let folder = files::absolute(Path::new(name))?;
    files::create_dir(&folder).map(|()| folder)
}

fn path_in(variable: &str) -> Result<PathBuf> {
    let outside = || Error::new(format!("${variable} is not set")).hint("only Nix runs this command");
    env::var_os(variable).map(PathBuf::from).ok_or_else(outside)
}

fn read_json<T: DeserializeOwned>(variable: &str) -> Result<T> {
    serde_json::from_slice(&files::read(&path_in(variable)?)?).map_err(|cause| {
        Error::new(format!("the derivation cannot be read: {cause}"))
            .hint("the flake and its `builder` must be of one release")
    })
}
