//! Expands an nvcc command into the steps that `nvcc --dryrun` lists for it.
//!
//! Left to itself, nvcc puts the source's absolute path, its process id and sometimes the time into symbol names, and
//! runs its steps through a shell. As actions of ours they give the same bytes anywhere, each architecture is a job for
//! the scheduler, and a step whose input has not changed is not run again. A list with a step that we do not understand
//! is left to nvcc after all.

mod cicc;
mod device_link;
pub mod front_end;
pub mod source_paths;
pub mod steps;

use std::{
    collections::BTreeMap,
    mem,
    sync::atomic::{AtomicBool, Ordering},
};

use super::toolkit::OTHER_RELEASE;
use crate::{
    action::{Action, Entry, Halt, Input, OUT, Outcome, Output, Runner, SHELL, SMALL},
    backend::{CompilerRun, recipe::real_folder_options},
    support::{Error, Result, digest::Sha256, parallel},
};
use steps::{ListedStep, value_of};

pub use device_link::link;

/// nvcc splits paths at commas and quotes them badly, so it sees plain ones in place of the kernel's.
const STAND_IN: &str = "kernel-path-";
/// The inputs that hold the steps' programs. Only the preprocessor needs the others.
const PROGRAM_FOLDERS: [&str; 3] = ["cc", "cuda", OTHER_RELEASE];
/// The suffixes of the files that the generated host code includes, and that no command line names.
const INCLUDED: [&str; 2] = [".stub.c", ".fatbin.c"];
/// nvcc names an architecture's files after the whole list of architectures. cicc and ptxas get this name and the
/// file's extension, so that their keys stay the same when the list changes.
const DEVICE: &str = "device";

#[derive(Clone)]
struct Product {
    /// As nvcc's command lines have it.
    path: String,
    output: Output,
}

/// The results of some steps that ran one after another.
#[derive(Default)]
struct Chain {
    /// The outcome of the step that failed, or else of the last step.
    outcome: Option<Outcome>,
    log: String,
    products: Vec<Product>,
}

pub fn compile(compile: CompilerRun, runner: &dyn Runner) -> Result<Outcome, Halt> {
    let (dry_run, originals) = dry_run(&compile);
    let listed = Outcome::of(dry_run, runner)?;
    let remarks: String = listed.log.split_inclusive('\n').filter(|line| !line.starts_with("#$ ")).collect();
    if listed.failure.is_some() {
        return Ok(Outcome { log: remarks, ..listed });
    }
    let Some(mut steps) = steps::parse(&listed.log, &compile.action.environment) else {
        return compile_whole(compile, runner);
    };
    for argument in steps.iter_mut().flat_map(|step| &mut step.arguments) {
        if let Some(original) = originals.get(argument) {
            argument.clone_from(original);
        }
    }

    let (chains, rest) = steps::split(steps);
    let has_failed = AtomicBool::new(false);
    let run = |steps: &Vec<ListedStep>, mut progress: Chain| -> Result<Chain, Halt> {
        for step in steps {
            if has_failed.load(Ordering::Relaxed) {
                break;
            }
            let done = run_step(step, &compile, &progress.products, runner);
            has_failed.fetch_or(done.as_ref().map_or(true, Chain::has_failed), Ordering::Relaxed);
            progress.add(done?);
        }
        Ok(progress)
    };
    let mut progress = Chain { log: remarks, ..Chain::default() };
    for chain in parallel::map(&chains, runner.width(), |chain| run(chain, Chain::default())) {
        progress.add(chain?);
    }
    let Chain { outcome, log, .. } = run(&rest, progress)?;
    Ok(Outcome { log, ..outcome.expect("there are steps, and none is passed over until one has failed") })
}

/// The action that lists the steps, and the kernel's paths by their stand-ins in it.
fn dry_run(compile: &CompilerRun) -> (Action, BTreeMap<String, String>) {
    let mut action = steps::dry_run(&compile.action);
    if !compile.is_read_throughout {
        keep_only_programs(&mut action);
    }
    let mut originals = BTreeMap::new();
    for argument in &mut action.arguments {
        let stand_in = match argument.strip_prefix("-I") {
            Some(folder) if !folder.is_empty() => format!("-I{STAND_IN}{}", originals.len()),
            _ if argument.strip_prefix("src/") == Some(compile.source) => format!("{STAND_IN}source.cu"),
            _ => continue,
        };
        originals.insert(stand_in.clone(), mem::replace(argument, stand_in));
    }

    (action, originals)
}

fn keep_only_programs(action: &mut Action) {
    action.inputs.retain(|(path, _)| PROGRAM_FOLDERS.contains(&path.as_str()));
}

/// nvcc gives the include folders to the host's compile too, whose source is preprocessed already. Those that the step
/// does not have can change nothing, and would give each Python its own key.
fn drop_absent_folders(arguments: &mut Vec<String>) {
    let is_absent = |folder: &str| {
        let top = folder.split('/').next().unwrap_or_default();
        !PROGRAM_FOLDERS.contains(&top) && !["", ".", OUT].contains(&top)
    };
    let mut rest = mem::take(arguments).into_iter().peekable();
    while let Some(argument) = rest.next() {
        let is_dropped = match argument.strip_prefix("-I") {
            Some(folder) => is_absent(folder),
            None => argument == "-isystem" && rest.next_if(|folder| is_absent(folder)).is_some(),
        };
        if !is_dropped {
            arguments.push(argument);
        }
    }
}

fn reads_sources(step: &ListedStep, compile: &CompilerRun) -> bool {
    let names_file = |argument: &String| {
        (argument.contains("src/") && !argument.ends_with(compile.source)) || argument == "-show-src"
    };
    match step.kind() {
        "preprocess" => true,
        "compile" => compile.is_read_throughout,
        _ => compile.is_read_throughout && step.arguments.iter().any(names_file),
    }
}

fn has_other_release(action: &Action) -> bool {
    action.toolchain().any(|(mount, _)| mount == OTHER_RELEASE)
}

fn compile_whole(compile: CompilerRun, runner: &dyn Runner) -> Result<Outcome, Halt> {
    if has_other_release(&compile.action) {
        let source = compile.source;
        return Err(Error::new(format!("[ptxas] cannot be used for {source}, whose flags change nvcc's steps"))
            .hint("remove [ptxas] from kernel-builder.toml, or the unusual flag from `cuda-flags`")
            .into());
    }
    let mut action = compile.action;
    action.inputs.extend(compile.shell.map(|shell| (SHELL.to_owned(), shell)));
    Outcome::of(action, runner)
}

fn run_step(step: &ListedStep, compile: &CompilerRun, earlier: &[Product], runner: &dyn Runner) -> Result<Chain, Halt> {
    let mut action = action_of(step, compile, earlier);
    let named = action.arguments.clone();
    let (outcome, outputs) = match step.kind() {
        "cicc" => {
            give_plain_names(&mut action);
            cicc::run(action, compile, runner)?
        }
        kind => {
            if kind == "ptxas" {
                give_plain_names(&mut action);
                action.kept = vec![format!("{DEVICE}.cubin")];
            }
            let outcome = Outcome::of(action, runner)?;
            let outputs = outcome.node.outputs();
            (outcome, outputs)
        }
    };
    let mut products = Vec::new();
    let outputs = if outcome.failure.is_none() { outputs } else { Vec::new() };
    for output in outputs {
        let output = source_paths::made_real(output, compile.real_folders, runner)?;
        let own = format!("{OUT}/{}", output.name);
        let original = named.iter().find(|argument| plain_name(argument).as_ref() == Some(&own));
        products.push(Product { path: original.cloned().unwrap_or(own), output });
    }
    Ok(Chain { log: outcome.log.clone(), outcome: Some(outcome), products })
}

fn action_of(step: &ListedStep, compile: &CompilerRun, earlier: &[Product]) -> Action {
    let kind = step.kind();
    let mut action = Action {
        kind: kind.to_owned(),
        arguments: step.arguments.clone(),
        environment: step.environment.clone(),
        ..compile.action.clone()
    };
    if !reads_sources(step, compile) {
        keep_only_programs(&mut action);
        drop_absent_folders(&mut action.arguments);
    }
    if kind == "preprocess" && step.arguments.iter().any(|argument| argument.starts_with("-D__CUDA_ARCH__=")) {
        (compile.adapt_for_gpu)(&mut action);
    }
    if kind == "compile" {
        action.arguments.extend(real_folder_options(compile.real_folders));
    } else {
        action.kept.clear();
    }
    match kind {
        "preprocess" | "fatbinary" => action.memory = SMALL,
        "ptxas" | "compile" => action.memory /= 2,
        _ => {}
    }
    for Product { path, output } in earlier {
        let is_included = kind == "compile" && INCLUDED.iter().any(|ending| path.ends_with(ending));
        if is_included || step.arguments.iter().any(|argument| argument.ends_with(path)) {
            action.add(path, Input::Output(output.clone()));
        }
    }
    // ptxas comes with the compiler that writes its input, as it does upstream.
    match kind {
        "ptxas" if has_other_release(&compile.action) => action.arguments[0] = format!("{OTHER_RELEASE}/bin/ptxas"),
        "cicc" if has_other_release(&compile.action) => action.arguments[0] = format!("{OTHER_RELEASE}/nvvm/bin/cicc"),
        _ => {}
    }
    if let Some(path) = value_of(&mut action.arguments, "--orig_src_path_name") {
        *path = format!("src/{}", compile.source);
    }
    // Symbols have the module's id in their names. nvcc would derive the id from the real path, so we supply one.
    action.arguments.retain(|argument| argument != "--gen_module_id_file");
    if let Some((_, name)) = value_of(&mut action.arguments, "--module_id_file_name").and_then(|it| it.split_once('/'))
    {
        let id = (name.to_owned(), Entry::Text(format!("_{}_cu", Sha256::of(compile.identity).short(16))));
        action.add(OUT, Input::files([id]));
    }
    action
}

/// What cicc and ptxas call the file that nvcc calls `path`, if that is one architecture's.
fn plain_name(path: &str) -> Option<String> {
    let is_own = |extension: &&str| path.starts_with("out/") && path.ends_with(&format!(".{extension}"));
    let extension = ["stub.c", "c", "gpu", "ii", "ptx", "cubin"].into_iter().find(is_own)?;
    Some(format!("{OUT}/{DEVICE}.{extension}"))
}

fn give_plain_names(action: &mut Action) {
    for path in action.arguments.iter_mut().chain(action.inputs.iter_mut().map(|(path, _)| path)) {
        if let Some(plain) = plain_name(path) {
            *path = plain;
        }
    }
}

impl Chain {
    fn has_failed(&self) -> bool {
        self.outcome.as_ref().is_some_and(|outcome| outcome.failure.is_some())
    }

    /// Adds steps that come after these. Nothing counts after the first failure.
    fn add(&mut self, later: Self) {
        if self.has_failed() {
            return;
        }
        // Each GPU architecture repeats the same complaints.
        if !self.log.contains(&later.log) {
            self.log += &later.log;
        }
        self.products.extend(later.products);
        self.outcome = later.outcome.or(self.outcome.take());
    }
}
