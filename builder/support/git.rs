//! Runs git on the repository that holds a folder.

use std::path::{Path, PathBuf};

use super::{
    Error, IoContext, Result,
    process::{Command, is_secret},
    ui,
};

/// Git sets these for its hooks. They would make it read another repository than the folder's.
const REDIRECTING: [&str; 5] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"];

/// With the user's configuration, wherever that is kept.
pub fn command(folder: &Path) -> Command {
    Command::new("git")
        .inheriting(|name| !is_secret(name) && !REDIRECTING.contains(&name) && !name.ends_with("_PATHSPECS"))
        // Otherwise `git status` writes to the index.
        .variable("GIT_OPTIONAL_LOCKS", "0")
        .arguments([Path::new("-C"), folder])
}

/// What git prints on stdout.
pub fn ask(folder: &Path, arguments: &[&str]) -> Result<String> {
    let output = command(folder).arguments(arguments).capture()?;
    if !output.status.success() {
        let error = Error::new(format!("`git {}` failed in {}", arguments[0], folder.display()));
        return Err(error.note(output.stderr));
    }
    Ok(output.stdout)
}

/// The top of the working tree, with links resolved.
pub fn top(folder: &Path) -> Result<PathBuf> {
    let top = PathBuf::from(ask(folder, &["rev-parse", "--show-toplevel"])?.trim_end_matches(['\r', '\n']));
    top.canonicalize().doing("find", &top)
}

/// Stages new `paths`, since Nix sees only what git tracks. Inside a repository no second one is started.
pub fn track<'a>(folder: &Path, paths: impl IntoIterator<Item = &'a String>) -> Result<()> {
    if which::which("git").is_err() {
        ui::notice("git is not installed, so no repository is started");
        return Ok(());
    }
    let git = command(folder).variable("GIT_LITERAL_PATHSPECS", "1");
    let paths: Vec<&String> = paths.into_iter().collect();
    // A command line takes only so many.
    let mut steps: Vec<Command> =
        paths.chunks(500).map(|some| git.clone().arguments(["add", "--"]).arguments(some.iter().copied())).collect();
    if !git.clone().arguments(["rev-parse", "--git-dir"]).run()?.status.success() {
        steps.insert(0, git.arguments(["init", "--quiet"]));
    }
    for step in steps {
        let finished = step.run()?;
        if !finished.status.success() {
            ui::warning(&Error::new("the files are written, but git has not staged them").note(finished.output));
            break;
        }
    }
    Ok(())
}
