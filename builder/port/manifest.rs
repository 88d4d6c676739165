//! Writes `build.toml` and the files beside it, in the newest edition that upstream's released tool reads.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use toml_edit::ser::ValueSerializer;

use super::{Choices, Ported, binding::ENTRY_SOURCE, draft::Draft, layout::imported_tops, native::PortedSection};
use crate::{
    backend::cuda::{self, archs::merge},
    built::extras::is_licence,
    kernel::manifest::{FILE_NAME, SETTINGS_FILE_NAME},
    platform::{Backend, is_git_url},
    project::source::normalised,
    support::{assets, relative, secrets, toml},
};

const EDITION: i64 = 5;
/// What the loader lets any kernel depend on. Each is imported by the name under which it is installed.
const LOADABLE: [&str; 2] = ["einops", "helion"];
/// Packages that tests often import without saying so, and whose names on the index are known to be theirs.
const TEST_HELPERS: [&str; 6] = ["einops", "expecttest", "hypothesis", "packaging", "parameterized", "scipy"];
/// Projects list these as requirements, though only their builds need them, or every kernel has them.
const NOT_REQUIRED: [&str; 6] = ["torch", "ninja", "setuptools", "wheel", "pybind11", "cmake"];
/// Words that only one licence's text has. The longer BSD licence has all of the shorter one's.
const LICENCES: [(&str, &str); 4] = [
    ("Apache-2.0", "Apache License Version 2.0"),
    ("MIT", "Permission is hereby granted, free of charge"),
    ("BSD-3-Clause", "may be used to endorse or promote"),
    ("BSD-2-Clause", "Redistribution and use in source and binary forms"),
];

pub fn add(ported: &mut Ported, choices: &Choices) {
    let imported: BTreeSet<&str> = ported.layout.taken().flat_map(imported_tops).collect();
    let depends: Vec<&str> = LOADABLE.into_iter().filter(|name| imported.contains(name)).collect();
    let values = minijinja::context! { name => &ported.layout.name, flake_url => assets::text("nix/url").trim() };
    for (name, text) in [
        (FILE_NAME, build_toml(ported, choices, &depends)),
        (SETTINGS_FILE_NAME, settings(ported, choices, &depends)),
        ("flake.nix", assets::render("templates/kernel/flake.nix.in", &values)),
        (".gitignore", assets::render("templates/kernel/gitignore.in", &values)),
    ] {
        ported.draft.add_file(name, text.trim_start().into());
    }
}

fn build_toml(ported: &mut Ported, choices: &Choices, depends: &[&str]) -> String {
    let Ported { draft, layout, modules, sections, .. } = ported;
    let metadata = &draft.original.main().heard.metadata;
    let addresses = [metadata.all("Home-page"), metadata.all("Project-URL")].concat();
    let mut addresses = addresses.iter().filter_map(|labelled| labelled.rsplit(", ").next());
    let general = json!({
        "name": layout.name,
        "version": 1,
        "edition": EDITION,
        "license": license(draft),
        "upstream": addresses.find(|it| is_git_url(it) && secrets::hide(it) == *it),
        "backends": Vec::from_iter(draft.original.builds.iter().map(|build| build.backend)),
        "python-depends": depends,
    });
    let mut endings = BTreeSet::from(["py", "pyi"]);
    for name in layout.files.values() {
        match relative::name_of(name).rsplit_once('.') {
            Some((_, ending)) => drop(endings.insert(ending)),
            None => draft.notice(format!("{name} will not ship: give its name an extension, and add that to `pyext`")),
        }
    }
    let is_compiled = !sections.is_empty();
    let src = is_compiled.then(|| Vec::from_iter(modules.has_entry_source.then_some(ENTRY_SOURCE)));
    let keys = entries(json!({ "src": src, "pyext": (endings.len() > 2).then_some(endings) }));
    let framework = format!("\n[{}]\n{keys}", if is_compiled { "torch" } else { "torch-noarch" });
    let start = table("general", general) + &table("general.hub", json!({ "repo-id": choices.repo_id })) + &framework;
    start + &sections.iter().map(section).collect::<String>()
}

fn section(section: &PortedSection) -> String {
    let PortedSection { name, backend, sources, headers, include, cxx, device, has_default_archs, .. } = section;
    let mut keys = json!({
        "backend": backend,
        "depends": ["torch"],
        "src": Vec::from_iter(sources.iter().chain(headers)),
        "include": include,
        "cxx-flags": cxx.as_ref().map(|cxx| &cxx.flags),
    });
    if let Some(device) = device {
        let (key, archs_key, archs) = match backend {
            Backend::Cuda => ("cuda-flags", "cuda-capabilities", json!(merge(cuda::parsed(&device.archs)))),
            Backend::Rocm => ("hip-flags", "rocm-archs", json!(device.archs)),
            _ => ("sycl-flags", "", Value::Null),
        };
        keys[key] = json!(device.flags);
        keys[archs_key] = if *has_default_archs { Value::Null } else { archs };
    }
    table(&format!("kernel.{name}"), keys)
}

/// The SPDX name that the project gives, or else the one licence in its files, or else any name that it gives.
fn license(draft: &Draft) -> Option<String> {
    let mut found = BTreeSet::new();
    for (_, bytes) in draft.files.iter().filter(|(name, _)| is_licence(name) && !name.starts_with("NOTICE")) {
        let text = String::from_utf8_lossy(bytes).split_whitespace().collect::<Vec<_>>().join(" ");
        let mut own: Vec<&str> = LICENCES.iter().filter(|(_, words)| text.contains(words)).map(|it| it.0).collect();
        own.dedup_by(|second, first| first.starts_with("BSD") && second.starts_with("BSD"));
        found.extend(own);
    }
    let metadata = &draft.original.main().heard.metadata;
    let named = metadata.first("License-Expression").or_else(|| metadata.first("License"));
    // Some give the whole text.
    let named = named.filter(|text| (1..80).contains(&text.len()) && text != "UNKNOWN");
    let is_spdx = named.as_ref().is_some_and(|name| name == "MIT" || (name.contains('-') && !name.contains(' ')));
    if is_spdx || found.len() != 1 { named } else { found.pop_first().map(str::to_owned) }
}

fn settings(Ported { draft, sections, test_imports, .. }: &mut Ported, choices: &Choices, depends: &[&str]) -> String {
    let mut groups: BTreeMap<(Backend, &str), Vec<&str>> = BTreeMap::new();
    for section in sections.iter() {
        if let Some(module) = &section.module {
            groups.entry((section.backend, module)).or_default().push(&section.name);
        }
    }
    let mut separate = Vec::new();
    for ((backend, _), names) in &groups {
        if groups.keys().filter(|(own, _)| own == backend).count() > 1 {
            separate.push(if let [only] = names[..] { json!(only) } else { json!(names) });
        }
    }

    let (requires, mut for_tests) = requirements(draft, depends);
    if !requires.is_empty() {
        let names = requires.join(", ");
        draft.notice(format!("the loader installs nothing, so users of the Hub need these themselves: {names}"));
    }
    let imported = test_imports.iter().filter(|name| !depends.contains(&name.as_str()));
    for_tests.extend(imported.filter(|name| TEST_HELPERS.contains(&name.as_str())).cloned());
    for_tests.retain(|need| draft.files.contains_key("conftest.py") && normalised(need) != "pytest");
    entries(json!({ "snapshot": choices.snapshot }))
        + &table("matrix", json!({ "torch": choices.torch }))
        + &table("link", json!({ "separate": separate }))
        + &table("python", json!({ "requires": requires }))
        + &table("test", json!({ "packages": for_tests }))
}

/// What the package requires beyond `depends`, and what only its tests do.
fn requirements(draft: &mut Draft, depends: &[&str]) -> (Vec<String>, BTreeSet<String>) {
    let (mut always, mut for_tests) = (Vec::new(), BTreeSet::new());
    for need in draft.original.main().heard.metadata.all("Requires-Dist") {
        let name = normalised(&need);
        // The name of a repository or a commit would be taken for a token.
        let hide = if need.contains("git+") { secrets::hide } else { secrets::hide_in_mirrors };
        match need.split_once("extra ==") {
            Some((_, extra)) if !extra.contains("test") => {}
            _ if need.contains("://") && hide(&need) != need => draft.notice(format!(
                "the requirement `{name}` is left out of {SETTINGS_FILE_NAME}, since its address may hold a credential"
            )),
            _ if NOT_REQUIRED.iter().chain(depends).any(|it| *it == name) => {}
            Some((start, _)) => for_tests.extend(start.trim().strip_suffix(';').map(|it| it.trim().to_owned())),
            None => always.push(need),
        }
    }
    (always, for_tests)
}

/// Nothing if it has no entry.
fn table(name: &str, keys: Value) -> String {
    let lines = entries(keys);
    if lines.is_empty() { lines } else { format!("\n[{name}]\n{lines}") }
}

/// The `keys` that say something, and `src` always, as TOML.
/// A long list has a line for each entry, so that later changes merge.
fn entries(keys: Value) -> String {
    let mut lines = String::new();
    for (key, value) in
        keys.as_object().into_iter().flatten().filter(|(key, value)| **value != json!([]) || *key == "src")
    {
        let Ok(mut value) = serde::Serialize::serialize(value, ValueSerializer::new()) else { continue };
        if let Some(list) = value.as_array_mut().filter(|list| list.to_string().len() > 80) {
            toml::spread(list);
        }
        lines += &format!("{key} = {value}\n");
    }
    lines
}
