//! A new kernel, from the templates in `lib/templates/kernel/`.

use std::{collections::BTreeMap, path::Path};

use minijinja::context;

use crate::{
    backend::{self, Template},
    kernel::manifest::Manifest,
    platform::Backend,
    support::{Error, Result, assets, files, git},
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
            device => assets::render("templates/kernel/device.py.in", &context! { backends => &backends }),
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
        let scaffold = Self(all.map(|(path, template)| (path.to_owned(), assets::render(template, &values))).collect());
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

    pub fn track(&self, folder: &Path) -> Result<()> {
        git::track(folder, self.0.keys())
    }
}
