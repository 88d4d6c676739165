//! `test` and `devshell` for a project.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process,
};

use super::{
    run::Wrapped,
    wheel::{Engine, WheelBuild},
};
use crate::{
    kernel::TEST_FOLDERS,
    ops::develop::{
        interpreter::{NO_TESTS, names_tests},
        python::PythonEnvironment,
        shell::in_front_of,
    },
    project::{
        Cell, build,
        matrix::{self, CellSelection},
        source::normalised,
    },
    support::{Error, IoContext, Result, children, files, relative, report, text, ui},
    toolchain::{
        index,
        installed::{environment::Environment, python::Python},
        wheels,
    },
};

/// The extras under which projects list what their tests need.
const TEST_EXTRAS: [&str; 3] = ["test", "tests", "testing"];

pub struct ProjectLoop<'a> {
    pub build: WheelBuild<'a>,
    pub selection: CellSelection,
}

impl ProjectLoop<'_> {
    /// Builds the wheel, installs it, and runs the project's tests against that. `python` is one that has torch and pytest.
    pub fn test(
        &self,
        python: Option<&Path>,
        is_on_host: bool,
        arguments: &[OsString],
        may_lack_tests: bool,
    ) -> Result<()> {
        let project = self.build.project;
        let named = || Python::find(&Environment::users(), python);
        let (engine, python) = match python {
            _ if is_on_host => (Engine::host(project, &self.selection, python)?, Some(named()?.executable)),
            Some(_) => {
                let python = named()?;
                (
                    Engine::Pinned(vec![matrix::cell_of_python(project, &self.selection, &python)?]),
                    Some(python.executable),
                )
            }
            None => (Engine::Pinned(vec![self.cell()?]), None),
        };
        let scratch = self.build.context.cache()?.scratch()?;
        let mut wheel = PathBuf::new();
        self.build.build(&engine, |reports| {
            report::add_fields(&serde_json::json!({ "cells": reports }));
            let Some(built) = &reports[0].wheel else { return Ok(()) };
            wheel = scratch.folder.join(files::name(built));
            files::link_or_copy(built, &wheel)
        })?;
        let python = match python {
            Some(python) => python,
            None => self.environment(&engine.cells()[0], requirements_of(&wheel)?)?.python(),
        };

        let site = scratch.folder.join("site");
        self.install(&wheel, &python, &site)?;
        let copy = project.source.copy_to(&scratch.folder)?;
        remove_shadows(&copy, &site)?;
        let folder = copy.join(project.source.subfolder());
        let mut command = process::Command::new(&python);
        command.current_dir(&folder).args(["-m", "pytest", "-p", "no:cacheprovider"]);
        if !names_tests(&folder, arguments) {
            command.args(TEST_FOLDERS.into_iter().filter(|name| folder.join(name).is_dir()));
        }
        command.args(arguments).env("PYTHONPATH", &site);
        command.env("PATH", in_front_of("PATH", &[site.join("bin"), python.with_file_name("")])?);
        if report::is_wanted() {
            command.stdout(io::stderr());
        }
        children::end_in_foreground_with_us(&mut command);
        ui::status("Testing", files::name(&wheel));
        let status = command.status().doing("run", &python)?;
        match status.code() {
            Some(0) => Ok(()),
            Some(NO_TESTS) if may_lack_tests => Ok(()),
            Some(NO_TESTS) => Err(Error::new("pytest has found no test").hint("name the tests after `--`")),
            _ => Err(Error::new(format!("the tests failed ({status})"))),
        }
    }

    /// Runs `command_line`, or else the user's shell, with the cell's compilers and a Python that has its torch.
    pub fn shell(&self, command_line: &[OsString]) -> Result<i32> {
        let WheelBuild { context, project, run: options, .. } = &self.build;
        let cell = &self.cell()?;
        // The cell's own torch is there already.
        let mut requirements = build::requirements(project);
        requirements.retain(|requirement| normalised(requirement) != "torch");
        requirements.extend(["setuptools", "wheel"].map(str::to_owned));
        let environment = self.environment(cell, requirements)?;

        // What the user installs goes into a layer of this project's, and not into what other projects share.
        let own = environment.layer(context.cache()?, project.source.root())?;
        let program = command_line.first().cloned().unwrap_or_else(|| {
            ui::status("Entering", "a shell; leave it with `exit`");
            env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or_else(|| "/bin/sh".into())
        });
        let mut command = process::Command::new(program);
        command.args(command_line.iter().skip(1)).envs(&project.build.variables);
        command.env("VIRTUAL_ENV", own.folder()).env("PYTHONNOUSERSITE", "1");
        Wrapped { context, python: &environment.describe()?, cell, options }
            .run(command, &[own.programs(), environment.programs()])
    }

    fn cell(&self) -> Result<Cell> {
        // Of several Pythons, the newest with a GIL is the likeliest to have wheels of all that tests need.
        let cells = matrix::cells(self.build.project, &self.selection)?.into_iter();
        let best = cells.max_by_key(|cell| (cell.target(), !cell.python.is_free_threaded, cell.python));
        best.ok_or_else(|| Error::new("no variant is selected"))
    }

    fn environment(&self, cell: &Cell, requirements: Vec<String>) -> Result<PythonEnvironment> {
        let WheelBuild { context, project, run, .. } = &self.build;
        let mut requirements = BTreeSet::from_iter(requirements);
        requirements.extend(project.test_packages.iter().cloned().chain(["numpy", "pytest"].map(str::to_owned)));
        PythonEnvironment::for_project(context, project.catalogue, cell, &requirements, run.network)
    }

    /// Installs the wheel alone into the folder `site`.
    fn install(&self, wheel: &Path, python: &Path, site: &Path) -> Result<()> {
        let toolchains = self.build.context.toolchains(self.build.run.network)?;
        let installer = match toolchains.catalogue.tool("uv") {
            Ok(_) => {
                index::uv(&toolchains)?.arguments(["pip", "install", "--no-cache", "--python"]).arguments([python])
            }
            Err(_) => Environment::users().command(python).arguments(["-m", "pip", "install"]),
        };
        let finished = installer.arguments(["--no-deps", "--no-index", "--target"]).arguments([site, wheel]).run()?;
        if finished.status.success() {
            return Ok(());
        }
        Err(Error::new(format!("cannot install {}", files::name(wheel))).note(text::last_lines(&finished.output, 15)))
    }
}

/// What the wheel and its tests need beside torch.
fn requirements_of(wheel: &Path) -> Result<Vec<String>> {
    let metadata = wheels::metadata(wheel)?;
    let headers = metadata.lines().take_while(|line| !line.is_empty());
    let mut requirements = Vec::new();
    for requirement in headers.filter_map(|line| line.strip_prefix("Requires-Dist:")) {
        let mut requirement = requirement.trim().replace('\'', "\"");
        // An installer takes the condition on any other extra to be false.
        for extra in TEST_EXTRAS {
            requirement = requirement.replace(&format!("extra == \"{extra}\""), "python_version >= \"3\"");
        }
        if normalised(&requirement) != "torch" {
            requirements.push(requirement);
        }
    }
    Ok(requirements)
}

/// Removes from the `copy` of the source the packages and modules that are installed in `site`, apart from tests that lie
/// in them. Python would find those first, and a wheel that lacks a file would pass.
fn remove_shadows(copy: &Path, site: &Path) -> Result<()> {
    let is_of_tests = |path: &str| path.split('/').any(|name| name.starts_with("test") || name == "conftest.py");
    let installed: BTreeSet<String> = files::entries(site)?.iter().map(|path| files::name(path)).collect();
    let paths = files::walk(copy)?;
    let is_package = |folder: &str| paths.binary_search(&format!("{folder}/__init__.py")).is_ok();
    for path in paths.iter().filter(|path| !is_of_tests(path)) {
        let mut ancestors = path.match_indices('/').map(|(end, _)| &path[..end]).chain([path.as_str()]);
        let is_shadow = |top: &str| {
            let is_importable = is_package(top) || top.ends_with(".py");
            is_importable && installed.contains(relative::name_of(top)) && !is_package(relative::folder_of(top))
        };
        if ancestors.any(is_shadow) {
            files::remove(&copy.join(path))?;
        }
    }
    Ok(())
}
