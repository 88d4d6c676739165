//! Makes sure that a test is of this build, loaded as a user's program would load it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{EditLoop, failures, job::Job, launcher::Launcher, shell::Shell};
use crate::{
    built::{discover, metadata::Metadata},
    kernel::{Kernel, manifest::KernelDependency},
    ops::load::{
        self, Answer, Exchange, Request,
        record::{Identity, Records},
    },
    platform::{VariantName, loader::Offer},
    support::{Error, Result, files, ui},
    toolchain::{Network, installed::python::Python},
};

/// Given a variant's own folder, the loader takes it under any torch. No user gets such a pair.
pub fn check_taken(variant: VariantName, python: &Python) -> Result<()> {
    let Some(why) = load::refusal(&Offer::from(variant), python) else { return Ok(()) };
    Err(Error::new(format!("the loader would not take {variant} under torch {}: {why}", python.torch.version))
        .note(format!("the Python is {}", python.executable.display()))
        .hint("leave out --variant to test the one that it takes, or --python to get a torch for this one"))
}

/// Loads the variant in `folder`, and remembers that for an upload. Returns the folders of the kernels that it depends on.
pub fn load(
    edit_loop: &EditLoop,
    launcher: &Launcher,
    shell: &Shell,
    folder: &Path,
) -> Result<BTreeMap<String, PathBuf>> {
    let cache = edit_loop.context.cache()?;
    let python = &launcher.python;
    let records = Records::new(cache);
    let name = files::name(folder);
    let depends = Metadata::read(folder)?.kernel_depends;
    let mut request = Request { variant: files::absolute(folder)?, checks_gpu: true, ..Request::default() };
    if edit_loop.run.network == Network::Offline {
        add_published_here(&records, &depends, &mut request.dependencies)?;
    }
    match request.run(cache, |Exchange { arguments, .. }| launcher.capture(Job { arguments, ..Job::new(shell)? }))? {
        Answer::Loaded(loaded) => {
            ui::status("Loaded", &name);
            // Its dependencies may be local builds here, and an upload needs to see it load with the Hub's.
            // A watcher's Python has imported more than a user's may have.
            if depends.is_empty() && edit_loop.watcher.is_none() {
                records.add_load(Identity::of_folder(folder)?, python.torch.release()?, &loaded.interface)?;
            }
            Ok(loaded.dependencies)
        }
        Answer::Lacks(packages) => Err(load::lack(python, &packages)),
        Answer::Unsuited(cause) | Answer::NeedsGpu(cause) | Answer::Failed(cause) => {
            let exception = failures::of_traceback(&edit_loop.kernel.manifest, folder, &cause);
            let error = load::failure(&name, python, &cause).with_items(exception);
            Err(match depends.first() {
                Some(KernelDependency { repo_id, .. }) => {
                    error.hint(format!("to take a dependency from a folder, set LOCAL_KERNELS={repo_id}=FOLDER"))
                }
                None => error,
            })
        }
    }
}

/// Adds the dependencies that were uploaded from this machine, and so need not have been downloaded.
fn add_published_here(
    records: &Records,
    depends: &[KernelDependency],
    found: &mut BTreeMap<String, PathBuf>,
) -> Result<()> {
    for dependency in depends {
        if !found.contains_key(&dependency.repo_id)
            && let Some(folder) = records.published_from(dependency)
        {
            found.insert(dependency.repo_id.clone(), folder.clone());
            for variant in discover::variants_in(&folder)? {
                add_published_here(records, &Metadata::read(&variant)?.kernel_depends, found)?;
            }
        }
    }
    Ok(())
}

/// Fails unless a suite has loaded the variant in `folder`. `list` has a line for each variant that it did load.
pub fn check_loaded(kernel: &Kernel, folder: &Path, list: &str) -> Result<()> {
    let own = Identity::of_folder(folder)?;
    let loaded: BTreeSet<&Path> = list.lines().map(Path::new).collect();
    let (ours, others): (Vec<&Path>, Vec<&Path>) = loaded
        .into_iter()
        .partition(|path| files::is_same(path, folder) || Identity::of_folder(path).ok() == Some(own));
    let shown =
        |paths: &[&Path]| paths.iter().map(|path| format!("they loaded {}\n", path.display())).collect::<String>();
    if !ours.is_empty() {
        let is_namesake = |path: &&Path| Metadata::read(path).is_ok_and(|other| other.is_of(&kernel.manifest.name));
        let namesakes: Vec<&Path> = others.into_iter().filter(is_namesake).collect();
        if !namesakes.is_empty() {
            ui::warning(&Error::new("the tests also used another build of this kernel").note(shown(&namesakes)));
        }
        return Ok(());
    }
    let call = match &kernel.manifest.repo_id {
        Some(repo_id) => format!("kernels.get_kernel(\"{repo_id}\", version={})", kernel.manifest.version),
        None => "kernels.get_local_kernel(Path(os.environ[\"KERNEL_BUILDER_VARIANT_FOLDER\"]))".to_owned(),
    };
    Err(Error::new(format!("the tests passed, but never loaded this build, {}", folder.display()))
        .note(if others.is_empty() { "they loaded no kernel".to_owned() } else { shown(&others) })
        .hint(format!("have them call {call}")))
}
