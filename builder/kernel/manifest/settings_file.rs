//! Reads `kernel-builder.toml`.

use std::{collections::BTreeMap, io, path::Path};

use super::{
    CiSettings, Manifest, Matrix, ProcessorSettings, Settings,
    document::{self, Document},
    flags::{self, Dialect},
    pins,
    table::{Field, Table},
    values,
};
use crate::{
    platform::{Backend, System, Version},
    support::{
        Error, Result,
        error::{Place, nearest},
    },
    toolchain::catalogue::Locked,
};

pub const FILE: &str = "kernel-builder.toml";
pub(super) const LOCK: &str = "lock";

impl Settings {
    /// The settings in `root`; the defaults if it has none.
    pub fn read(root: &Path) -> Result<Self> {
        let path = root.join(FILE);
        if is_absent(&path) { Ok(Self::default()) } else { Self::parse(root, &document::load(&path)?) }
    }

    /// Reads `text` as the settings in `root`.
    pub fn parse(root: &Path, text: &str) -> Result<Self> {
        let (settings, warnings) = Document::read(&root.join(FILE), text, |file| Self {
            snapshot: file.get("snapshot").and_then(|field| Some((snapshot(&field)?, field.place()))),
            matrix: file.get("matrix").and_then(|field| field.table(matrix)).unwrap_or_default(),
            processors: file.get("arch").and_then(|field| field.table(processors)).unwrap_or_default(),
            ptxas: file.get("ptxas").iter().flat_map(Field::members).filter_map(ptxas).collect(),
            headers: file.get("headers").iter().flat_map(Field::members).filter_map(pins::header).collect(),
            sdks: file.get("sdk").iter().flat_map(Field::members).filter_map(pins::sdk).collect(),
            ocloc: file.get("ocloc").and_then(|field| field.table(pins::archive)?),
            ci: file.get("ci").and_then(|field| field.table(ci)).unwrap_or_default(),
            locked: file.get(LOCK).and_then(|field| locked(&field, &root.join(FILE), text)).unwrap_or_default(),
            crates: file.get("crates").and_then(|field| pins::sha256(&field)),
            flake: file.get("flake").and_then(|field| pins::sha256(&field)),
            requires: file
                .get("python")
                .and_then(|field| field.table(|python| python.list("requires", requirement)))
                .unwrap_or_default(),
            separate: file
                .get("link")
                .and_then(|field| field.table(|link| link.list("separate", section_name)))
                .unwrap_or_default(),
            test_packages: file
                .get("test")
                .and_then(|field| field.table(|test| test.list("packages", requirement)))
                .unwrap_or_default(),
        })?;
        // No older tool wrote this file, so there is nothing to be lenient for.
        Error::all(warnings)?;
        Ok(settings)
    }

    /// Fails on names of sections that `manifest` lacks.
    pub fn check_against(&self, manifest: &Manifest) -> Result<()> {
        let known = || manifest.sections.iter().map(|section| section.name.as_str());
        let named = self.processors.values().flat_map(|own| {
            let omitted = own.omit.iter().map(|(name, place)| (name, place));
            omitted.chain(own.sections.iter().map(|(name, (_, place))| (name, place)))
        });
        let named = named.chain(self.separate.iter().map(|(name, place)| (name, place)));
        let unknown = named.filter(|(name, _)| known().all(|known| known != *name)).map(|(name, place)| {
            let choices = nearest(name, known()).map_or_else(|| known().collect::<Vec<_>>().join(", "), str::to_owned);
            Error::new(format!("build.toml has no [kernel.{name}]")).at(place.clone()).hint(format!("it has {choices}"))
        });
        Error::all(unknown)
    }
}

/// A program writes this table, so its first fault is enough.
fn locked(field: &Field, path: &Path, text: &str) -> Option<Locked> {
    #[derive(serde::Deserialize)]
    struct File {
        lock: Locked,
    }
    let refuse = |cause: toml_edit::de::Error| {
        let line = cause.span().map_or(1, |span| Place::new(path, text, span).line);
        let error = Error::new(format!("[lock] is damaged in line {line}: {}", cause.message()));
        field.refuse(|| error.hint("remove it, and run `kernel-builder lock --torch` again"))
    };
    toml_edit::de::from_str::<File>(text).map_or_else(refuse, |file| Some(file.lock))
}

pub(super) fn is_absent(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound)
}

fn snapshot(field: &Field) -> Option<String> {
    // Names are dates, which TOML also takes without quotes.
    let date = field.value().and_then(toml_edit::Value::as_datetime);
    date.map(ToString::to_string).or_else(|| Some(field.text()?.trim().to_owned()))
}

fn matrix(table: &mut Table) -> Matrix {
    let torch = table.get("torch").and_then(|field| {
        if field.value().and_then(toml_edit::Value::as_array).is_some_and(toml_edit::Array::is_empty) {
            return field
                .refuse(|| Error::new("`matrix.torch` is empty").hint("remove it to build the snapshot's releases"));
        }
        Some((field.set(values::version), field.place()))
    });
    let exclude = table.list("exclude", |entry| {
        let text = entry.text()?;
        let glob = glob::Pattern::new(text.trim());
        entry.accept(glob.map_err(|cause| Error::new(format!("`{text}` is not a glob: {}", cause.msg))))
    });
    Matrix { torch, exclude, systems: table.get("systems").map(|field| systems(&field)).unwrap_or_default() }
}

fn ci(table: &mut Table) -> CiSettings {
    let shards = table.get("shards").and_then(|field| match field.count()? {
        count @ 1..=256 => Some(count as usize),
        count => field.refuse(|| Error::new(format!("`ci.shards` is {count}")).hint("give a number from 1 to 256")),
    });
    CiSettings { windows: table.get("windows").and_then(|field| field.boolean()).unwrap_or(false), shards }
}

/// A list for every backend, or a table of lists.
fn systems(field: &Field) -> BTreeMap<Backend, Vec<System>> {
    let list = |field: &Field| field.set(|entry| entry.word("system", System::WORDS)?.parse().ok());
    if !field.is_table() {
        let systems = list(field);
        return Backend::ALL.iter().map(|&backend| (backend, systems.clone())).collect();
    }
    let by_backend = |table: &mut Table| {
        Backend::ALL.iter().filter_map(|&backend| Some((backend, list(&table.get(backend.as_str())?)))).collect()
    };
    field.table(by_backend).unwrap_or_default()
}

fn processors(table: &mut Table) -> BTreeMap<&'static str, ProcessorSettings> {
    ["x86_64", "aarch64"].into_iter().filter_map(|name| Some((name, table.get(name)?.table(processor)?))).collect()
}

fn processor(table: &mut Table) -> ProcessorSettings {
    let cxx_flags = |field: Field| flags::read(&field, Dialect::Gnu);
    let section = |(name, field): (&str, Field)| {
        let flags = field.table(|table| table.require("cxx-flags", "[]").map(cxx_flags))??;
        Some((name.to_owned(), (flags, field.place())))
    };
    ProcessorSettings {
        cxx_flags: table.get("cxx-flags").map(cxx_flags).unwrap_or_default(),
        omit: table.list("omit", section_name),
        sections: table.get("kernel").iter().flat_map(Field::members).filter_map(section).collect(),
    }
}

fn section_name(entry: &Field) -> Option<(String, Place)> {
    Some((entry.text()?, entry.place()))
}

fn ptxas((key, field): (&str, Field)) -> Option<(Version, Version)> {
    let (cuda, other) = (values::version_key(key, &field)?, values::version(&field)?);
    if other.major != cuda.major || other < cuda {
        let error = Error::new(format!("CUDA {cuda} cannot take the ptxas of {other}"));
        return field.refuse(|| error.hint(format!("name a later {}.x", cuda.major)));
    }
    Some((cuda, other))
}

fn requirement(field: &Field) -> Option<String> {
    let text = field.text()?.trim().to_owned();
    if text.contains(char::is_control) {
        return field.refuse(|| Error::new("a requirement must be one line").hint("give each package an entry"));
    }
    // An installer would take it for one of its own options.
    if text.starts_with('-') {
        let error = Error::new(format!("`{text}` is an option, not a Python requirement"));
        return field.refuse(|| error.hint("name a package, such as \"numpy\" or \"scipy>=1.14\""));
    }
    Some(text)
}
