//! `ci matrix` and `ci init`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::flags::commit;
use crate::{
    ops::Context,
    platform::{Backend, System},
    publish::ci::{matrix, workflow},
    support::{Error, Result, ui},
};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: CiCommand,
}

#[derive(Args)]
struct Kernels {
    /// A kernel's folder, or a folder of kernels
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Only this system. Repeatable [default: x86_64-linux, aarch64-linux and x86_64-windows]
    #[arg(long = "system", value_name = "SYSTEM", value_delimiter = ',')]
    systems: Vec<System>,
}

#[derive(Subcommand)]
enum CiCommand {
    /// Print a job for each variant that can be built
    Matrix {
        #[command(flatten)]
        kernels: Kernels,
        /// Only this backend's variants. Repeatable
        #[arg(long = "backend", value_name = "BACKEND", value_delimiter = ',')]
        backends: Vec<Backend>,
        /// Leave out the variants that match. Repeatable
        #[arg(long, value_name = "GLOB")]
        exclude: Vec<glob::Pattern>,
        /// Only the kernels that have changed since HEAD branched off this revision
        #[arg(long, value_name = "REV")]
        changed_since: Option<String>,
        /// Print the jobs as JSON, in the form of a GitHub matrix
        #[arg(long)]
        json: bool,
    },
    /// Write a GitHub workflow that builds, tests and releases those jobs
    Init {
        #[command(flatten)]
        kernels: Kernels,
        /// Let a release publish wheels too
        #[arg(long)]
        wheels: bool,
        /// The git repository that the workflow installs kernel-builder from [default: its variable KERNEL_BUILDER_GIT]
        #[arg(long, value_name = "URL", requires = "builder_rev")]
        builder_git: Option<String>,
        /// The full commit to install [default: the workflow's variable KERNEL_BUILDER_REV]
        #[arg(long, value_name = "COMMIT", requires = "builder_git", value_parser = commit)]
        builder_rev: Option<String>,
        /// Replace a workflow that is already there
        #[arg(long)]
        overwrite: bool,
    },
}

pub fn run(context: &Context, Arguments { action }: Arguments) -> Result<()> {
    match action {
        CiCommand::Matrix { kernels: Kernels { dir, systems }, backends, exclude, changed_since, json } => {
            let matrix = matrix::of(
                context.catalogue(),
                &dir,
                &matrix::MatrixOptions { systems, backends, exclude, changed_since },
            )?;
            if json {
                ui::json(&matrix);
            } else {
                ui::data_lines(matrix.include.iter().map(|job| format!("{}\t{}\t{}", job.path, job.variant, job.host)));
            }
        }
        CiCommand::Init { kernels: Kernels { dir, systems }, wheels, builder_git, builder_rev, overwrite } => {
            let options =
                workflow::WorkflowOptions { systems, wheels, builder: builder_git.zip(builder_rev), overwrite };
            ui::status("Wrote", workflow::write(&dir, &options)?.display());
            if options.builder.is_none() {
                let hint = "set the repository's variables KERNEL_BUILDER_GIT and KERNEL_BUILDER_REV, \
                            or give --builder-git and --builder-rev";
                ui::warning(&Error::new("the workflow does not say where kernel-builder comes from").hint(hint));
            }
            ui::notice("a release needs the secret HF_TOKEN in the repository's environment `release`");
        }
    }
    Ok(())
}
