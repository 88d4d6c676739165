//! A new kernel, from the templates in `lib/templates/kernel/`.

use std::{collections::BTreeMap, path::Path};

use minijinja::{Environment, Value, context, syntax::SyntaxConfig};

use crate::{
    backend::{self, Template},
    kernel::manifest::Manifest,
    platform::Backend,
    support::{Error, Result, assets, files, git, ui},
    toolchain::catalogue::Catalogue,
};

pub fn backends() -> impl Iterator<Item = Backend> {
    backend::ALL.into_iter().map(|support| support.backend())
}

/// The files of a new kernel, by path.
pub struct Scaffold(BTreeMap<String, String>);

impl Scaffold {
    /// `repo_id` is a valid `owner/name`, and `name` a valid kernel's name.
    pub fn new(catalogue: &Catalogue, repo_id: &str, name: &str, license: &str, backends: &[Backend]) -> Result<Self> {
        let module = name.replace('-', "_");
        let mut sources: Vec<(Backend, String, &str)> = Vec::new();
        for support in backend::ALL.into_iter().filter(|support| backends.contains(&support.backend())) {
            let Template { folder, file, text } = support.template();
            sources.push((support.backend(), format!("{module}_{folder}/{file}"), text));
        }
        let backends: Vec<&str> = sources.iter().map(|(backend, ..)| backend.as_str()).collect();
        let sections = sources.iter().map(|(backend, source, _)| context! { backend => backend.as_str(), source });
        let values = context! {
            repo_id, name,
            module => &module,
            license => toml_edit::Value::from(license).to_string(),
            backends_list => backends.iter().copied().collect::<toml_edit::Array>().to_string(),
            device => render("templates/kernel/device.py.in", &context! { backends => &backends }),
            sections => sections.collect::<Vec<_>>(),
            snapshot => &catalogue.newest().name,
            flake_url => assets::text("nix/url").trim(),
        };

        let fixed = [
            (".gitattributes", "templates/kernel/gitattributes.in"),
            (".gitignore", "templates/kernel/gitignore.in"),
            ("CARD.md", "templates/kernel/CARD.md.in"),
            ("benchmarks/benchmark.py", "templates/kernel/benchmark.py.in"),
            ("build.toml", "templates/kernel/build.toml.in"),
            ("example.py", "templates/kernel/example.py.in"),
            ("flake.nix", "templates/kernel/flake.nix.in"),
            ("kernel-builder.toml", "templates/kernel/kernel-builder.toml.in"),
            ("tests/pytest.ini", "templates/kernel/pytest.ini.in"),
            (&format!("tests/test_{module}.py"), "templates/kernel/test.py.in"),
            (&format!("torch-ext/{module}/__init__.py"), "templates/kernel/package.py.in"),
            ("torch-ext/torch_binding.cpp", "templates/kernel/binding.cpp.in"),
            ("torch-ext/torch_binding.h", "templates/kernel/binding.h.in"),
        ];
        let all = fixed.into_iter().chain(sources.iter().map(|(_, path, template)| (path.as_str(), *template)));
        let scaffold = Self(all.map(|(path, template)| (path.to_owned(), render(template, &values))).collect());
        Manifest::parse(Path::new(""), &scaffold.0["build.toml"])?;
        Ok(scaffold)
    }

    /// Writes nothing if a file is in the way, unless `overwrite`.
    pub fn write(&self, folder: &Path, overwrite: bool) -> Result<()> {
        let present: Vec<&str> =
            self.0.keys().filter(|path| folder.join(path).symlink_metadata().is_ok()).map(String::as_str).collect();
        if !present.is_empty() && !overwrite {
            return Err(Error::new(format!("{} already has {}", folder.display(), present.join(", ")))
                .hint("name another folder, or replace these files with --overwrite"));
        }
        self.0.iter().try_for_each(|(path, text)| files::write_atomic(&folder.join(path), text))
    }

    /// Stages the files, since Nix sees only what git tracks. Inside a repository no second one is started.
    pub fn track(&self, folder: &Path) -> Result<()> {
        if which::which("git").is_err() {
            ui::notice("git is not installed, so no repository is started");
            return Ok(());
        }
        let git = git::command(folder);
        let mut steps = vec![git.clone().arguments(["add", "--"]).arguments(self.0.keys())];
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
}

fn render(template: &'static str, values: &Value) -> String {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build();
    environment.set_syntax(syntax.expect("the delimiters are the defaults"));
    environment.render_str(assets::text(template), values).expect("our own template renders")
}
