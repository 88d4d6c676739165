//! Settings in the environment. A blank one is not set: that is how a CI job passes on a setting that it lacks.

use std::{env, ffi::OsString, path::PathBuf};

fn value(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.as_encoded_bytes().trim_ascii().is_empty())
}

/// Without the blanks around it.
pub fn text(name: &str) -> Option<String> {
    Some(value(name)?.to_string_lossy().trim().to_owned())
}

pub fn path(name: &str) -> Option<PathBuf> {
    value(name).map(PathBuf::from)
}
