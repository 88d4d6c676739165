//! Trimming as an action.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Headers, IndexPool, Names, Overlay, PythonNeed};
use crate::{
    action::{Action, Entry, Folders, Halt, Input, Node, Output, Program, Record, Runner},
    support::{Result, files},
};

/// The folder that a compile has in place of torch's headers.
pub const OVERLAY: &str = "overlay";
/// The folder in `generated/` whose headers are found before their namesakes in torch.
pub const REPLACEMENTS: &str = "stable-pybind11";
/// The folder that a project's compile has Python's headers in.
pub const PYTHON_HEADERS: &str = "python-headers";
/// The empty file that an action leaves to say that the full headers are needed, or may be.
const NEEDS_ALL: &str = "needs-all-headers";
/// The empty files that say that a project's unit needs less of Python than everything.
const PYTHON_MARKS: [(PythonNeed, &str); 2] =
    [(PythonNeed::None, "needs-no-python"), (PythonNeed::OnHost, "needs-python-on-host")];
/// The empty file that stands for Python's headers where a folder within them is on the include path.
const SEARCHED_WITHIN: &str = "searched-within";
/// The bytes that trimming is taken to need.
const MEMORY: u64 = 64 << 20;

/// The result of trimming.
pub enum Trimmed {
    Overlay,
    NoHeaderNeeded,
    AllHeadersNeeded { why: String },
}

impl Trimmed {
    pub fn of(Record { outputs, log, .. }: Record) -> Self {
        if outputs.contains_key(NEEDS_ALL) {
            Self::AllHeadersNeeded { why: log }
        } else if outputs.contains_key(OVERLAY) {
            Self::Overlay
        } else {
            Self::NoHeaderNeeded
        }
    }
}

/// What the unit needs of Python, by the record of its trimming.
pub fn python_need(record: &Record) -> PythonNeed {
    let marked = PYTHON_MARKS.into_iter().find(|(_, mark)| record.outputs.contains_key(*mark));
    marked.map(|(need, _)| need).unwrap_or_default()
}

/// The trimmed headers for `compile`. [`Trimmed::of`] its maker's record says whether there are any.
pub fn overlay(compile: Action, pool: &Arc<IndexPool>) -> Output {
    let node = with_index(compile, pool, |headers, names, out| {
        let Overlay { files, why_full, python } = headers.overlay(names)?;
        if names.is_projects
            && let Some((_, mark)) = PYTHON_MARKS.into_iter().find(|(need, _)| *need == python)
        {
            files::write(&out.join(mark), "")?;
        }
        for (name, text) in files {
            files::write(&out.join(OVERLAY).join(name), text)?;
        }
        let Some(why) = why_full else { return Ok(String::new()) };
        files::write(&out.join(NEEDS_ALL), "").map(|()| why.to_owned())
    });
    node.output(OVERLAY)
}

/// Whether the full headers may have a name or a header, called `missing`, that the overlay of `compile` lacks.
pub fn may_hide(mut compile: Action, missing: &str, pool: &Arc<IndexPool>, runner: &dyn Runner) -> Result<bool, Halt> {
    // The name must be in the key. As an argument, it would count as a name that the source mentions.
    compile.add("missing", Input::files([("name".to_owned(), Entry::Text(missing.to_owned()))]));
    let missing = missing.to_owned();
    let node = with_index(compile, pool, move |headers, names, out| {
        if headers.may_hide(names, &missing)? {
            files::write(&out.join(NEEDS_ALL), "")?;
        }
        Ok(String::new())
    });
    Ok(runner.run(&node)?.outputs.contains_key(NEEDS_ALL))
}

/// An action with the inputs of `compile`, in which `work` gets torch's headers, the source's names and `out/`.
fn with_index(
    mut compile: Action,
    pool: &Arc<IndexPool>,
    work: impl Fn(&Headers, &Names, &Path) -> Result<String> + Send + Sync + 'static,
) -> Arc<Node> {
    forget_python(&mut compile);
    let pool = Arc::clone(pool);
    let run = move |action: &Action, Folders { inputs, out }: &Folders| {
        let names = names(action, inputs)?;
        pool.with(&inputs["torch"], |headers| work(headers, &names, out))
    };
    Node::new(Action {
        program: Program::Function { run: Arc::new(run), is_versioned: false },
        memory: MEMORY,
        ..compile
    })
}

/// Leaves only the facts that the compile has some Python's headers, and whether it searches a folder within them. So
/// all Pythons share one action.
fn forget_python(compile: &mut Action) {
    let Some((_, headers)) = compile.inputs.iter_mut().find(|(path, _)| path == PYTHON_HEADERS) else { return };
    let mut mark = "any";
    for argument in &mut compile.arguments {
        let Some((_, below)) = split_python_folder(argument) else { continue };
        if !below.is_empty() {
            mark = SEARCHED_WITHIN;
        }
        argument.clear();
    }
    *headers = Input::files([(mark.to_owned(), Entry::Text(String::new()))]);
}

/// If the argument names Python's include folder or one within it: the option before the path, and the path's rest.
pub fn split_python_folder(argument: &str) -> Option<(&str, &str)> {
    let path = joined_folder(argument).unwrap_or(argument);
    let below = path.strip_prefix(PYTHON_HEADERS)?.strip_prefix("/include/")?;
    Some((&argument[..argument.len() - path.len()], split_mount(below).1))
}

/// The folder in `-Ifolder`, `-isystemfolder` or nvcc's `-isystem=folder`.
fn joined_folder(argument: &str) -> Option<&str> {
    ["-I", "-isystem=", "-isystem"].iter().find_map(|option| argument.strip_prefix(option))
}

/// What the unit's own text mentions: its command line, its files, and the headers that the author pins.
fn names(action: &Action, inputs: &BTreeMap<String, PathBuf>) -> Result<Names> {
    let mut names = Names::default();
    names.is_projects = inputs.contains_key(PYTHON_HEADERS);
    names.searches_within_python = inputs.get(PYTHON_HEADERS).is_some_and(|it| it.join(SEARCHED_WITHIN).exists());
    names.add(action.arguments.join("\n").as_bytes());
    for folder in ["generated", "src"] {
        add_files(&inputs[folder], &mut names)?;
    }
    // Torch's namesakes of the headers that we generate are never reached.
    names.headers.retain(|name| !inputs["generated"].join(REPLACEMENTS).join(name).is_file());
    let mut toolchain: BTreeMap<_, _> = action.toolchain().map(|(mount, part)| (mount.as_str(), part)).collect();
    toolchain.remove("torch");
    for pair in action.arguments.windows(2) {
        let folder = if pair[0] == "-isystem" || pair[0] == "-I" { Some(&*pair[1]) } else { joined_folder(&pair[1]) };
        let (mount, rest) = split_mount(folder.unwrap_or_default());
        let Some(component) = toolchain.get(mount) else { continue };
        let folder = inputs[mount].join(rest);
        if component.is_authors() && !component.include.is_empty() {
            add_files(&folder, &mut names)?;
        }
        let folders = if component.tree.is_some() { &mut names.libraries } else { &mut names.system };
        folders.includes.push(folder);
    }
    // Every compiler takes its standard library from GCC.
    let compilers = BTreeSet::from(["cc", split_mount(&action.arguments[0]).0]);
    names.system.compilers = compilers.into_iter().filter_map(|mount| inputs.get(mount).cloned()).collect();
    Ok(names)
}

fn add_files(folder: &Path, names: &mut Names) -> Result<()> {
    for name in files::walk(folder)? {
        let path = folder.join(name);
        if !path.is_file() {
            continue;
        }
        let bytes = files::read(&path)?;
        // Data for the assembler to embed names nothing.
        if memchr::memchr(0, &bytes).is_none() {
            names.add(&bytes);
        }
    }
    Ok(())
}

/// The first folder of a path in the action's folder, and the rest of it.
fn split_mount(path: &str) -> (&str, &str) {
    path.split_once('/').unwrap_or((path, ""))
}
