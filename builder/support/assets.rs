//! The files of `lib/`, embedded in the binary.

const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

/// The text of `lib/<name>`. Names are literals in our source, so a missing one is our bug.
pub fn text(name: &'static str) -> &'static str {
    let found = FILES.iter().find(|(path, _)| *path == name);
    found.unwrap_or_else(|| panic!("lib/{name} is not embedded")).1
}

/// Every file whose name starts with `prefix`, as (rest of the name, text).
pub fn under(prefix: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    FILES.iter().filter_map(move |(path, text)| Some((path.strip_prefix(prefix)?, *text)))
}
