//! Reads and updates `kernel-builder.toml`.

use std::{fs, io, path::Path};

use super::{
    HeaderOrigin, HeaderPin, Matrix, Settings,
    document::{self, Document},
    paths,
    table::{Field, Table},
    values,
};
use crate::support::{Error, IoContext, Result, error::Place, files};

const FILE: &str = "kernel-builder.toml";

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
            headers: file.get("headers").iter().flat_map(Field::members).filter_map(header).collect(),
            test_packages: file
                .get("test")
                .and_then(|field| field.table(|test| test.list("packages", requirement)))
                .unwrap_or_default(),
        })?;
        // No older tool wrote this file, so there is nothing to be lenient for.
        Error::all(warnings)?;
        Ok(settings)
    }

    /// Sets `snapshot`, and changes no other byte of the file.
    pub fn record_snapshot(root: &Path, name: &str) -> Result<()> {
        let path = root.join(FILE);
        if is_absent(&path) {
            return files::write_atomic(&path, with_snapshot(&path, "", name)?);
        }
        // This refuses what is not UTF-8, but drops the byte-order mark and the line endings.
        document::load(&path)?;
        let before = fs::read_to_string(&path).doing("read", &path)?;
        let after = with_snapshot(&path, &before, name)?;
        if after == before {
            return Ok(());
        }
        files::rewrite(&path, after)
    }
}

fn is_absent(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound)
}

/// Splices the text, since `toml_edit` would print every line ending as LF.
fn with_snapshot(path: &Path, whole: &str, name: &str) -> Result<String> {
    let text = whole.trim_start_matches('\u{feff}');
    let mark = &whole[..whole.len() - text.len()];
    let value = toml_edit::Value::from(name);
    if let Some((key, item)) = document::parse(path, text)?.get_key_value("snapshot") {
        let Some(span) = item.as_value().filter(|old| !old.is_inline_table()).and_then(toml_edit::Value::span) else {
            let place = key.span().map(|span| Place::new(path, text, span));
            return Err(Error::new("`snapshot` must be a string, not a table").at(place).hint("remove it"));
        };
        if item.as_str() == Some(name) {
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
    Ok(format!("{mark}{head}{before}snapshot = {value}{after}{tail}"))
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
        let refuse =
            |cause: glob::PatternError| entry.refuse(|| Error::new(format!("`{text}` is not a glob: {}", cause.msg)));
        glob::Pattern::new(text.trim()).map_or_else(refuse, Some)
    });
    Matrix { torch, exclude }
}

fn header((name, field): (&str, Field)) -> Option<(String, HeaderPin)> {
    if !values::is_plain(name, "") {
        let error = Error::new(format!("`{name}` cannot name a header library"));
        field.refuse_key(|| error.hint("use only letters, digits, `_` and `-`"));
    }
    let pin = field.table(|table| {
        let origin = match (table.get("url"), table.get("path")) {
            (Some(field), None) => url(&field).map(HeaderOrigin::Url),
            (None, Some(field)) => field.text().map(|path| HeaderOrigin::Path(path.replace('\\', "/").into())),
            _ => field.refuse(|| Error::new(format!("{} needs exactly one of `url` and `path`", table.title()))),
        };
        let example = "\"...\", from `sha256sum ARCHIVE` or `nix hash path FOLDER`";
        let sha256 = table.require("sha256", example).and_then(|field| {
            field.string()?.parse().map_or_else(|cause: String| field.refuse(|| Error::new(cause)), Some)
        });
        let include = table.get("include").map(|field| field.set(|entry| paths::relative(entry, "library")));
        Some(HeaderPin {
            origin: origin?,
            sha256: sha256?,
            include: include.unwrap_or_else(|| vec!["include".to_owned()]),
        })
    })??;
    Some((name.to_owned(), pin))
}

fn url(field: &Field) -> Option<String> {
    let text = field.string()?.trim();
    if !["https://", "http://"].iter().any(|scheme| text.starts_with(scheme)) {
        let error = Error::new(format!("`{text}` is not an https or http URL"));
        return field.refuse(|| error.hint("for a file or folder on this machine, write `path` in place of `url`"));
    }
    Some(text.to_owned())
}

fn requirement(field: &Field) -> Option<String> {
    let text = field.text()?.trim().to_owned();
    // An installer would take it for one of its own options.
    if text.starts_with('-') {
        let error = Error::new(format!("`{text}` is an option, not a Python requirement"));
        return field.refuse(|| error.hint("name a package, such as \"numpy\" or \"scipy>=1.14\""));
    }
    Some(text)
}
