//! A GitHub workflow, from `lib/ci/workflow.yml.in`. It asks `ci matrix` for its jobs, so it outlives a change of pin.

use std::path::{Path, PathBuf};

use minijinja::{Environment, context, syntax::SyntaxConfig};

use super::matrix;
use crate::{
    platform::System,
    support::{Error, IoContext, Result, assets, files, git, secrets},
};

const FILE: &str = ".github/workflows/kernels.yml";
const RUNNERS: [(System, &str); 3] = [
    (System::X86_64Linux, "ubuntu-24.04"),
    (System::Aarch64Linux, "ubuntu-24.04-arm"),
    (System::X86_64Windows, "windows-2022"),
];

pub struct WorkflowOptions {
    /// With none, each kernel gets those of `ci matrix`.
    pub systems: Vec<System>,
    pub wheels: bool,
    pub trusted_publishing: bool,
    /// The git repository and commit that kernel-builder is installed from. Without them, the user fills them in.
    /// They are never repository variables, which a pull request from a fork does not get.
    pub builder: Option<(String, String)>,
    pub overwrite: bool,
}

/// Writes the workflow for the kernel or kernels in `dir`, at the top of their repository. Returns its path.
pub fn write(dir: &Path, options: &WorkflowOptions) -> Result<PathBuf> {
    matrix::kernels(dir)?;
    let folder = dir.canonicalize().doing("find", dir)?;
    let is_tracked = folder.ancestors().any(|above| above.join(".git").exists());
    let top = if is_tracked { git::top(dir)? } else { folder.clone() };
    let within = folder.strip_prefix(&top).map_err(|_| {
        Error::new(format!("{} is outside git's working tree, {}", dir.display(), top.display()))
            .hint("look at `core.worktree` in git's configuration")
    })?;
    let text = render(&matrix::with_slashes(within)?, options)?;
    let path = top.join(FILE);
    if !options.overwrite && path.symlink_metadata().is_ok() {
        return Err(Error::new(format!("{} is already there", path.display())).hint("replace it with --overwrite"));
    }
    files::write_atomic(&path, text).map(|()| path)
}

fn render(kernels: &str, options: &WorkflowOptions) -> Result<String> {
    if let Some(system) = options.systems.iter().find(|system| !matrix::SYSTEMS.contains(system)) {
        return Err(Error::new(format!("the workflow cannot build for {system}"))
            .hint(format!("choose among {}", matrix::SYSTEMS.map(System::as_str).join(", "))));
    }
    let is_chosen = |system: &System| options.systems.is_empty() || options.systems.contains(system);
    let systems: Vec<&str> = options.systems.iter().map(|system| system.as_str()).collect();
    // Planning and publishing run on x86-64 Linux, whatever is built.
    let hosts = RUNNERS.iter().filter(|(system, _)| is_chosen(system) || *system == System::X86_64Linux);
    let hosts: Vec<_> =
        hosts.map(|(system, runner)| context! { system => system.as_str(), runner => *runner }).collect();
    let (builder_git, builder_rev) = match &options.builder {
        Some((git, _)) if secrets::hide(git) != *git => {
            return Err(Error::new(format!("{git} has a credential, which every reader of the workflow would see"))
                .hint("give --builder-git the address alone, and have the workflow log git in from a secret"));
        }
        Some((git, revision)) => (scalar(git)?, scalar(revision)?),
        None => (scalar("")?, scalar("")?),
    };
    let values = context! {
        hosts, builder_git, builder_rev,
        file => FILE,
        kernels => scalar(kernels)?,
        systems => scalar(&systems.join(","))?,
        windows => is_chosen(&System::X86_64Windows),
        wheels => options.wheels,
        trusted => options.trusted_publishing,
    };
    // Braces are GitHub's.
    let syntax = SyntaxConfig::builder()
        .block_delimiters("<%", "%>")
        .variable_delimiters("<=", "=>")
        .comment_delimiters("<#", "#>")
        .trim_blocks(true)
        .keep_trailing_newline(true)
        .build();
    let mut environment = Environment::new();
    environment.set_syntax(syntax.expect("the delimiters differ"));
    Ok(environment.render_str(assets::text("ci/workflow.yml.in"), values).expect("our own template renders"))
}

/// A YAML string that GitHub leaves as it is.
fn scalar(text: &str) -> Result<String> {
    if text.contains("${{") || text.contains(|letter: char| letter.is_control() || "\u{2028}\u{2029}".contains(letter))
    {
        return Err(Error::new(format!("a workflow cannot hold {text:?}")).hint("do without `${{` and line breaks"));
    }
    Ok(serde_json::Value::from(text).to_string())
}
