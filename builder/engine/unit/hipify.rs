//! Converts a unit's CUDA sources for ROCm, with the hipify of its torch.
//!
//! Hipify writes beside its input, so it works on copies in `out/`, and the compiler then reads those.

use std::{collections::BTreeMap, path::Path};

use super::{Runner, Step, Workspace};
use crate::{
    plan::Recipe,
    support::{Error, Result, assets, files},
};

/// Stands for `src` on the command line.
pub const FOLDER: &str = "out/src";
const LIST: &str = "out/hipify.txt";

/// `sources` and what hipify makes of them, starting from the unit's own `source`.
pub fn convert(
    sources: &BTreeMap<String, Vec<u8>>,
    source: &str,
    recipe: &Recipe,
    workspace: &Workspace,
    runner: &dyn Runner,
) -> Result<BTreeMap<String, Vec<u8>>> {
    workspace.reset()?;
    let folder = workspace.folder.join(FOLDER);
    write(sources, &folder)?;
    files::write(&workspace.folder.join(LIST), source)?;
    let script = assets::text("python/hipify_sources.py");
    let words = ["python/bin/python3.12", "-IBS", "-Xutf8", "-c", script, "torch", FOLDER, LIST];
    let mut step = Step::new(words.map(str::to_owned).into(), recipe);
    // Older releases of hipify read HIP's version.
    step.environment.insert("ROCM_PATH".to_owned(), "rocm".to_owned());
    let finished = runner.run(&step)?;
    if !finished.status.success() {
        return Err(failure(&finished.output).context(source));
    }
    files::walk(&folder)?.into_iter().map(|name| Ok((name.clone(), files::read(&folder.join(name))?))).collect()
}

pub fn write(sources: &BTreeMap<String, Vec<u8>>, folder: &Path) -> Result<()> {
    sources.iter().try_for_each(|(name, bytes)| files::write(&folder.join(name), bytes))
}

/// Has the command read the copies.
pub fn redirect(words: &mut [String], source: &str, recipe: &Recipe) {
    let own = |word: &str| word.strip_prefix("-I").is_some_and(|folder| recipe.includes.iter().any(|it| it == folder));
    for word in words.iter_mut().filter(|word| own(word) || word.strip_prefix("src/") == Some(source)) {
        *word = word.replacen("src", FOLDER, 1);
    }
}

pub fn failure(output: &str) -> Error {
    Error::new("torch's hipify cannot convert the CUDA sources")
        .note(output.trim())
        .hint("convert them yourself, and list them as .hip files")
}
