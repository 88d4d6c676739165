//! The files of `lib/`, embedded in the binary.

use minijinja::{Environment, Value, syntax::SyntaxConfig};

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

/// Fills in the template `lib/<name>`.
pub fn render(name: &'static str, values: &Value) -> String {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build();
    environment.set_syntax(syntax.expect("the delimiters are the defaults"));
    environment.render_str(text(name), values).expect("our own template renders")
}
