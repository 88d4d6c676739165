//! Gives a project's unit no more of its own Python's headers than it can notice, so that Pythons share its steps.

use std::sync::LazyLock;

use super::trim::{self, PYTHON_HEADERS};
use crate::action::{Action, Entry, Input};

/// The headers of one Python.
#[derive(Clone)]
pub struct PythonHeaders {
    pub input: Input,
    /// The folder in `input` that has `Python.h`.
    pub folder: String,
}

/// Those of no Python. A unit that reads one of them after all fails, where it might have found a namesake.
pub static WITHHELD: LazyLock<PythonHeaders> = LazyLock::new(|| {
    let folder = "include/python";
    let entries = trim::python_header_names().map(|(name, has_stand_in)| {
        // Python's folder may be searched before the trimmed headers, which have the stand-in.
        let entry = if has_stand_in { Entry::Text(format!("#include_next <{name}>\n")) } else { Entry::Withheld };
        (format!("{folder}/{name}"), entry)
    });
    PythonHeaders { input: Input::files(entries), folder: folder.to_owned() }
});

impl PythonHeaders {
    /// Puts these in place of the headers that `action` has.
    pub fn give_to(&self, action: &mut Action) {
        for (_, input) in action.inputs.iter_mut().filter(|(path, _)| path == PYTHON_HEADERS) {
            input.clone_from(&self.input);
        }
        for argument in &mut action.arguments {
            if let Some((option, _)) = trim::split_python_folder(argument) {
                *argument = format!("{option}{PYTHON_HEADERS}/{}", self.folder);
            }
        }
    }
}
