//! Compiles one unit, or links one library, in a build folder. Every engine does this the same way,
//! which is why they give the same bytes.

pub mod hipify;
mod inline_copies;
mod nvcc;
mod trimming;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Mutex,
};

use crate::{
    plan::{Language, Native, Plan, Recipe, Sources, Unit, instructions, lto},
    support::{Error, IoContext, Result, digest::Sha256, files, process, process::Finished, relative::join},
    trim,
};

/// The whole environment of a compiler. With this `PWD`, debug information names no real folder.
const ENVIRONMENT: [(&str, &str); 7] = [
    // NVIDIA's programs need a libgcc_s.
    ("LD_LIBRARY_PATH", "cc/baseline/lib"),
    ("PATH", "cc/bin"),
    ("PWD", "/proc/self/cwd"),
    ("TMPDIR", "out"),
    ("LC_ALL", "C"),
    ("TZ", "UTC"),
    ("SOURCE_DATE_EPOCH", "315532800"),
];

/// One program to run in the build folder.
#[derive(Clone, Debug)]
pub struct Step {
    pub words: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// The program runs others through `/bin/sh`.
    pub needs_shell: bool,
}

/// An engine's way to run steps. A step that dies of something other than its input is an `Err`.
pub trait Runner: Sync {
    fn run(&self, step: &Step) -> Result<Finished>;

    /// How many steps of one unit may run at once.
    fn width(&self) -> usize;
}

/// A build folder: its own `out/` and `overlay/`, and the folders that it shows by their mount names.
pub struct Workspace<'a> {
    pub folder: PathBuf,
    pub mounts: &'a BTreeMap<String, PathBuf>,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// The step that failed, as a command line, with how it ended.
    pub failure: Option<String>,
    /// What the compiler printed.
    pub output: String,
    /// The files that it read, as paths in the build folder.
    pub read: BTreeSet<String>,
    /// Why the trimmed headers would not do, if they were tried.
    pub fell_back: Option<String>,
}

impl Step {
    pub fn new(words: Vec<String>, recipe: &Recipe) -> Self {
        let usual = ENVIRONMENT.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
        Self { words, environment: usual.chain(recipe.environment.clone()).collect(), needs_shell: false }
    }

    /// Has the preprocessor list what it reads, in a file that [`files_read`] finds.
    fn list_reads(&mut self, number: usize) {
        self.words.extend(["-MD".to_owned(), "-MF".to_owned(), format!("out/{number}.d")]);
    }
}

impl Workspace<'_> {
    /// Links the mounts into the folder, for steps that run without a sandbox of ours.
    pub fn link_mounts(&self) -> Result<()> {
        self.mounts.iter().try_for_each(|(name, path)| files::symlink(path, &self.folder.join(name)))
    }

    /// The step as a plain child process. [`Self::link_mounts`] comes first.
    pub fn command(&self, step: &Step) -> process::Command {
        let mut command = process::Command::new(&step.words[0]).arguments(&step.words[1..]);
        command.folder = Some(self.folder.clone());
        step.environment.iter().fold(command, |command, (name, value)| command.variable(name, value))
    }

    fn reset(&self) -> Result<()> {
        ["out", "overlay"].iter().map(|name| self.folder.join(name)).try_for_each(|path| {
            files::remove(&path)?;
            files::create_dir(&path)
        })
    }
}

impl Outcome {
    /// Runs `step` and records it. False if it failed.
    fn run(outcome: &Mutex<Self>, runner: &dyn Runner, step: &Step) -> Result<bool> {
        let finished = runner.run(step)?;
        let mut outcome = outcome.lock().expect("no holder panics");
        // Each GPU architecture repeats the same complaints.
        if outcome.failure.is_none() && !outcome.output.contains(&finished.output) {
            outcome.output += &finished.output;
        }
        if !finished.status.success() && outcome.failure.is_none() {
            outcome.failure = Some(format!("{}\n({})", process::quoted(&step.words), finished.status));
        }
        Ok(finished.status.success())
    }

    /// The kernel's files that were read, and that the plan did not foresee.
    pub fn unforeseen<'a>(&'a self, native: &'a Native, unit: &'a Unit) -> impl Iterator<Item = &'a str> {
        let foreseen = &native.header_sets[unit.headers].files;
        (self.read.iter().filter_map(|path| path.strip_prefix("src/"))).filter(move |path| {
            *path != unit.source && foreseen.binary_search_by(|known| known.as_str().cmp(path)).is_err()
        })
    }
}

/// Copies the kernel's `paths` into `folder`, which becomes `src/`.
pub fn stage<'a>(
    root: &Path,
    native: &Native,
    paths: impl IntoIterator<Item = &'a String>,
    folder: &Path,
) -> Result<()> {
    files::create_dir(folder)?;
    for (name, sha256) in paths.into_iter().filter_map(|path| native.files.get_key_value(path)) {
        let path = folder.join(name);
        let mut file = files::create(&path)?;
        std::io::Write::write_all(&mut file, &Sources::read_unchanged(root, name, *sha256)?)
            .and_then(|()| file.set_modified(files::fixed_time()))
            .doing("write", &path)?;
    }
    Ok(())
}

/// Leaves the object at [`Plan::OBJECT`]. `trimmed` gives torch's headers for the names that a unit uses.
pub fn compile(
    plan: &Plan,
    native: &Native,
    unit: &Unit,
    trimmed: &dyn Fn(&trim::Names) -> Result<trim::Overlay>,
    workspace: &Workspace,
    runner: &dyn Runner,
) -> Result<Outcome> {
    let recipe = &plan.recipes[unit.recipe];
    if recipe.defines.iter().any(|define| instructions::is_another_processor(define)) {
        return Err(Error::new(format!("{} is tuned to another machine's processor with `native`", unit.source))
            .hint("build it there with `--engine local`, or name a processor, as in `-march=x86-64-v3`"));
    }
    let mut sources = BTreeMap::new();
    if recipe.trim || plan.is_hipified(unit) {
        for path in native.header_sets[unit.headers].files.iter().chain([&unit.source]) {
            sources.insert(path.clone(), files::read(&workspace.mounts["src"].join(path))?);
        }
    }
    if plan.is_hipified(unit) {
        sources = hipify::convert(&sources, &unit.source, recipe, workspace, runner)?;
    }

    let overlay =
        recipe.trim.then(|| trimmed(&trimming::names(plan, native, unit, &sources, workspace)?)).transpose()?;
    let trim::Overlay { files: overlay, why_full } = overlay.unwrap_or_default();
    // Compiles are long and many run at once, so they hold only what cannot be read again.
    sources.retain(|_, _| plan.is_hipified(unit));
    let attempt = || attempt(plan, native, unit, &sources, workspace, runner);
    let mut fell_back = why_full.map(str::to_owned);
    if !overlay.is_empty() {
        workspace.reset()?;
        overlay
            .into_iter()
            .try_for_each(|(name, text)| files::write(&workspace.folder.join("overlay").join(name), text))?;
        let outcome = attempt()?;
        fell_back = outcome.why_untrusted(native, unit);
        if fell_back.is_none() {
            return Ok(outcome);
        }
    }
    workspace.reset()?;
    Ok(Outcome { fell_back, ..attempt()? })
}

/// Leaves the library in `out/`. The workspace mounts `objects/`.
pub fn link(plan: &Plan, workspace: &Workspace, runner: &dyn Runner) -> Result<Outcome> {
    workspace.reset()?;
    let recipe = plan.link_recipe().expect("a plan that is linked has recipes");
    let mut words = plan.link_command();
    let absent: Vec<_> = recipe.libraries.iter().filter(|library| library.is_absent(workspace.mounts)).collect();
    words.retain(|word| absent.iter().all(|library| library.argument() != word));
    let mut separated = inline_copies::separate(plan, &workspace.mounts["objects"], &workspace.folder)?;
    for word in &mut words {
        if let Some(replacement) = separated.remove(word) {
            *word = replacement;
        }
    }
    // In a response file, since thousands of objects do not fit on a command line.
    let escape = |word: String| {
        word.chars().flat_map(|it| (!it.is_alphanumeric()).then_some('\\').into_iter().chain([it])).collect()
    };
    let arguments: Vec<String> = words.drain(1..).map(escape).collect();
    files::write(&workspace.folder.join("out/link.rsp"), arguments.join("\n"))?;
    words.push("@out/link.rsp".to_owned());
    let outcome = Mutex::default();
    Outcome::run(&outcome, runner, &Step::new(words, recipe))?;
    Ok(outcome.into_inner().expect("no holder panics"))
}

/// `sources` are what hipify made of the unit's files, by path.
fn attempt(
    plan: &Plan,
    native: &Native,
    unit: &Unit,
    sources: &BTreeMap<String, Vec<u8>>,
    workspace: &Workspace,
    runner: &dyn Runner,
) -> Result<Outcome> {
    let recipe = &plan.recipes[unit.recipe];
    let mut step = Step::new(plan.command(native, unit), recipe);
    if plan.is_hipified(unit) {
        hipify::write(sources, &workspace.folder.join(hipify::FOLDER))?;
        hipify::redirect(&mut step.words, &unit.source, recipe);
    }
    // Left to themselves, the GPU compilers name a file's symbols by its real path, or at random.
    let unique = Sha256::of(&unit.source).short(16);
    match recipe.language {
        Language::Hip => step.words.push(format!("-cuid={unique}")),
        Language::Sycl => step.words.extend(["-Xclang".to_owned(), format!("-fsycl-unique-prefix=uid{unique}")]),
        Language::Cxx if lto::is_used_by(recipe) => step.words.push(format!("-frandom-seed={unique}")),
        _ => {}
    }
    let outcome = Mutex::default();
    if recipe.language == Language::Cuda {
        nvcc::compile(step, &unit.source, workspace, runner, &outcome)?;
    } else {
        step.list_reads(0);
        Outcome::run(&outcome, runner, &step)?;
    }
    let outcome: Outcome = outcome.into_inner().expect("no holder panics");
    let output = outcome.output.replace(hipify::FOLDER, "src");
    Ok(Outcome { read: files_read(&workspace.folder.join("out"))?, output, ..outcome })
}

fn files_read(out: &Path) -> Result<BTreeSet<String>> {
    let mut read = BTreeSet::new();
    for list in files::entries(out)?.iter().filter(|path| path.extension().is_some_and(|extension| extension == "d")) {
        // Make's syntax: a blank separates names unless a backslash escapes it.
        let text = String::from_utf8_lossy(&files::read(list)?).replace("\\\n", " ").replace("\\ ", "\0");
        let names =
            text.split_whitespace().skip(1).map(|name| name.replace('\0', " ").replace("\\#", "#").replace("$$", "$"));
        read.extend(names.filter_map(|name| join("", &name)));
    }
    Ok(read)
}
