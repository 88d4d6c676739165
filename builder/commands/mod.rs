//! The command line. Each command parses its arguments, calls one operation and shows the result.

mod check_config;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::support::{
    Result,
    ui::{self, Verbosity},
};

#[derive(Parser)]
#[command(name = "kernel-builder", version, about)]
struct Arguments {
    /// Say more, such as why each unit is compiled
    #[arg(short, long, global = true)]
    verbose: bool,
    /// Print only warnings and errors
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    quiet: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Check build.toml, the files that it lists, and kernel-builder.toml
    CheckConfig(check_config::Arguments),
}

impl Command {
    fn run(self) -> Result<()> {
        match self {
            Self::CheckConfig(arguments) => check_config::run(arguments),
        }
    }
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    ui::set_verbosity(match (arguments.verbose, arguments.quiet) {
        (true, _) => Verbosity::Verbose,
        (_, true) => Verbosity::Quiet,
        _ => Verbosity::Normal,
    });
    match arguments.command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            ui::error(&error);
            ExitCode::FAILURE
        }
    }
}
