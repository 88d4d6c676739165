//! What `lock` writes into `kernel-builder.toml`. The author's comments and line endings stay.

use std::{collections::BTreeMap, fs, path::Path};

use toml_edit::{Array, DocumentMut, Item, Table};

use super::{
    Narrowing, Settings, document,
    settings_file::{FILE, LOCK, is_absent},
};
use crate::{
    support::{Error, IoContext, Result, error::Place, files, text, toml},
    toolchain::catalogue::Locked,
};

impl Settings {
    /// Sets a top-level `key` to a string, and changes no other byte of the file.
    pub fn record(root: &Path, key: &str, value: &str) -> Result<()> {
        let path = root.join(FILE);
        if is_absent(&path) {
            return files::write_atomic(&path, with_value(&path, "", key, value)?);
        }
        // This refuses what is not UTF-8, but drops the byte-order mark and the line endings.
        document::load(&path)?;
        let before = fs::read_to_string(&path).doing("read", &path)?;
        let after = with_value(&path, &before, key, value)?;
        if after == before {
            return Ok(());
        }
        files::rewrite(&path, after)
    }

    /// Replaces `[lock]`.
    pub fn record_locked(root: &Path, locked: &Locked) -> Result<()> {
        edit(root, locked, |_| {})
    }

    /// Adds to `[matrix]` and `[ptxas]` of the file that `self` was read from.
    pub fn record_narrowing(&self, root: &Path, narrowing: &Narrowing) -> Result<()> {
        edit(root, &self.locked, |document| {
            if !narrowing.systems.is_empty() {
                // One list for every backend becomes a list for each.
                let matrix = table(document, "matrix");
                matrix["systems"] = Item::None;
                for (backend, systems) in self.matrix.systems.iter().chain(&narrowing.systems) {
                    let names: Array = systems.iter().map(|system| system.as_str()).collect();
                    matrix["systems"][backend.as_str()] = names.into();
                }
            }
            for name in &narrowing.exclude {
                let list = table(document, "matrix")["exclude"].or_insert(Array::new().into());
                list.as_array_mut().expect("the settings were read").push(name);
            }
            for (cuda, other) in &narrowing.ptxas {
                table(document, "ptxas")[&cuda.to_string()] = other.to_string().into();
            }
        })
    }
}

fn table<'a>(document: &'a mut DocumentMut, name: &str) -> &'a mut Item {
    document[name].or_insert(Item::Table(Table::new()))
}

/// Changes the author's part of the file, and writes `locked` after it.
fn edit(root: &Path, locked: &Locked, change: impl FnOnce(&mut DocumentMut)) -> Result<()> {
    let path = root.join(FILE);
    let (saved, text) = (files::read(&path)?, document::load(&path)?);
    let mut document = document::parse(&path, &text)?.into_mut();
    document.remove(LOCK);
    change(&mut document);
    let mut after = format!("{}\n", document.to_string().trim_end());
    if !locked.rows.is_empty() {
        after += "\n# `kernel-builder lock --torch` writes all from here on.\n";
        after += &toml::tables(&BTreeMap::from([(LOCK, locked)]));
    }
    files::rewrite(&path, text::saved_like(&after, &saved))
}

/// Splices the text, since `toml_edit` would print every line ending as LF.
fn with_value(path: &Path, whole: &str, name: &str, wanted: &str) -> Result<String> {
    let (mark, text) = text::split_mark(whole);
    let value = toml_edit::Value::from(wanted);
    if let Some((key, item)) = document::parse(path, text)?.get_key_value(name) {
        let Some(span) = item.as_value().filter(|old| !old.is_inline_table()).and_then(toml_edit::Value::span) else {
            let place = key.span().map(|span| Place::new(path, text, span));
            return Err(Error::new(format!("`{name}` must be a string, not a table")).at(place).hint("remove it"));
        };
        if item.as_str() == Some(wanted) {
            return Ok(whole.to_owned());
        }
        return Ok(format!("{mark}{}{value}{}", &text[..span.start], &text[span.end..]));
    }
    // Opening comments stay first, unless they lead straight into a key or table, which they then describe.
    let comments: usize = text.split_inclusive('\n').take_while(|line| line.starts_with('#')).map(str::len).sum();
    let stand_alone = text[comments..].lines().next().is_none_or(|line| line.trim().is_empty());
    let (head, tail) = text.split_at(if stand_alone { comments } else { 0 });
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let before = newline.repeat(if head.is_empty() { 0 } else { 1 + usize::from(!head.ends_with('\n')) });
    let after = newline.repeat(if stand_alone { 1 } else { 2 });
    Ok(format!("{mark}{head}{before}{name} = {value}{after}{tail}"))
}
