//! Runs an nvcc command as the steps that `nvcc --dryrun` lists for it.
//!
//! Left to itself, nvcc puts the source's absolute path, its process id and sometimes the time into
//! symbol names, and runs its steps through a shell. Running them ourselves gives the same bytes
//! anywhere, needs no shell in the sandbox, and makes each architecture a job for the scheduler.
//! A list with a step that we do not understand is left to nvcc after all.

use std::sync::Mutex;

use super::{Outcome, Runner, Step, Workspace};
use crate::support::{Error, Result, digest::Sha256, files, parallel};

/// nvcc splits paths at commas and quotes them badly, so it sees plain ones in place of the kernel's.
const STAND_IN: &str = "kernel-path-";
/// The folder of the CUDA that `[ptxas]` names.
const OTHER_RELEASE: &str = "ptxas";
/// How the names end of the programs whose steps we know.
const PROGRAMS: [&str; 5] = ["g++", "cudafe++", "cicc", "ptxas", "fatbinary"];

pub fn compile(
    mut nvcc: Step,
    source: &str,
    workspace: &Workspace,
    runner: &dyn Runner,
    outcome: &Mutex<Outcome>,
) -> Result<()> {
    let mut whole = Step { needs_shell: true, ..nvcc.clone() };
    let mut originals = Vec::new();
    let source_path = format!("src/{source}");
    for word in &mut nvcc.words {
        let stand_in = match word.strip_prefix("-I") {
            Some(folder) if !folder.is_empty() => format!("-I{STAND_IN}{}", originals.len()),
            _ if *word == source_path => format!("{STAND_IN}source.cu"),
            _ => continue,
        };
        originals.push((stand_in.clone(), std::mem::replace(word, stand_in)));
    }
    nvcc.words.extend(["--dryrun", "--keep", "--keep-dir=out"].map(str::to_owned));

    let listing = Mutex::default();
    let is_listed = Outcome::run(&listing, runner, &nvcc)?;
    let mut listing: Outcome = listing.into_inner().expect("no holder panics");
    let text = std::mem::take(&mut listing.output);
    listing.output = text.split_inclusive('\n').filter(|line| !line.starts_with("#$ ")).collect();
    *outcome.lock().expect("no holder panics") = listing;
    if !is_listed {
        return Ok(());
    }

    let Some(mut steps) = parse(&text, &nvcc) else {
        if workspace.mounts.contains_key(OTHER_RELEASE) {
            return Err(Error::new(format!("[ptxas] cannot be used for {source}, whose flags change nvcc's steps"))
                .hint("remove [ptxas] from kernel-builder.toml, or the unusual flag from `cuda-flags`"));
        }
        // It repeats what the dry run has said.
        outcome.lock().expect("no holder panics").output.clear();
        whole.list_reads(0);
        return Outcome::run(outcome, runner, &whole).map(drop);
    };
    for (number, step) in steps.iter_mut().enumerate() {
        for word in &mut step.words {
            if let Some((_, original)) = originals.iter().find(|(stand_in, _)| stand_in == word) {
                word.clone_from(original);
            }
        }
        if workspace.mounts.contains_key(OTHER_RELEASE) {
            take_from_other_release(&mut step.words[0]);
        }
        step.words.retain(|word| word != "--gen_module_id_file");
        if let Some(path) = value_of(step, "--orig_src_path_name") {
            path.clone_from(&source_path);
        }
        if let Some(path) = value_of(step, "--module_id_file_name") {
            files::write(&workspace.folder.join(path), format!("_{}_cu", Sha256::of(source).short(16)))?;
        }
        if step.words.iter().any(|word| word == "-E") {
            step.list_reads(number);
        }
    }

    let (chains, rest) = split(steps);
    let run_all = |steps: &Vec<Step>| -> Result<()> {
        for step in steps {
            if outcome.lock().expect("no holder panics").failure.is_some() || !Outcome::run(outcome, runner, step)? {
                break;
            }
        }
        Ok(())
    };
    parallel::map(&chains, runner.width(), run_all).into_iter().collect::<Result<()>>()?;
    run_all(&rest)
}

/// ptxas comes with the compiler that writes its input, as it does upstream.
fn take_from_other_release(program: &mut String) {
    match program.rsplit('/').next() {
        Some("ptxas") => *program = format!("{OTHER_RELEASE}/bin/ptxas"),
        Some("cicc") => *program = format!("{OTHER_RELEASE}/nvvm/bin/cicc"),
        _ => {}
    }
}

fn value_of<'a>(step: &'a mut Step, option: &str) -> Option<&'a mut String> {
    let index = step.words.iter().position(|word| word == option)?;
    step.words.get_mut(index + 1)
}

/// Each line of the listing sets a variable or is a command, quoted for a shell. `None` if one is more than that.
fn parse(listing: &str, nvcc: &Step) -> Option<Vec<Step>> {
    let mut environment = nvcc.environment.clone();
    let mut steps = Vec::new();
    for line in listing.lines().filter_map(|line| line.strip_prefix("#$ ")) {
        let is_name = |name: &str| name.chars().all(|it| it.is_ascii_uppercase() || it == '_');
        if let Some((name, value)) = line.split_once('=').filter(|(name, _)| is_name(name)) {
            environment.insert(name.to_owned(), value.to_owned());
            continue;
        }
        let mut words = shlex::split(line).filter(|words| !words.is_empty())?;
        if let Some((name, program)) = words[0].strip_prefix('$').and_then(|path| path.split_once('/')) {
            words[0] = format!("{}/{program}", environment.get(name).map_or("", String::as_str));
        }
        // Neither a clean-up nor one of nvcc's own `-- steps --` makes anything that we keep.
        if ["rm", "--"].contains(&words[0].as_str()) {
            continue;
        }
        let is_known = PROGRAMS.iter().any(|program| words[0].ends_with(program));
        let is_for_shell = |word: &String| word.trim_start_matches(['1', '2']).starts_with(['<', '>', '|', '&', ';']);
        if !is_known || words.iter().any(is_for_shell) {
            return None;
        }
        steps.push(Step { words, environment: environment.clone(), needs_shell: false });
    }
    (!steps.is_empty()).then_some(steps)
}

/// Chains of steps that share no file and can run side by side, then the steps that join them.
fn split(steps: Vec<Step>) -> (Vec<Vec<Step>>, Vec<Step>) {
    let is_product = |word: &&String| word.starts_with("out/") && !word.ends_with(".module_id");
    let mut chains: Vec<Vec<Step>> = Vec::new();
    let mut steps = steps.into_iter().peekable();
    while let Some(step) = steps.peek() {
        let feeds = |earlier: &Step| {
            earlier.words.iter().filter(is_product).any(|file| step.words.iter().any(|word| word.ends_with(file)))
        };
        let feeding: Vec<usize> = (0..chains.len()).filter(|&index| chains[index].iter().any(feeds)).collect();
        match feeding[..] {
            _ if step.words[0] == "fatbinary" => break,
            [] => chains.push(steps.next().into_iter().collect()),
            [index] => chains[index].extend(steps.next()),
            _ => break,
        }
    }
    (chains, steps.collect())
}
