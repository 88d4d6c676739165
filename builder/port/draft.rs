//! The kernel's files as they are gathered, and what is to be said about them.

use std::collections::BTreeSet;

use super::original::{Files, Original};
use crate::{
    kernel::manifest::FILE_NAME,
    support::{Error, error::Place, files},
};

/// The files in which a project says how it is built.
const SCRIPTS: [&str; 4] = ["setup.py", "CMakeLists.txt", "meson.build", "pyproject.toml"];
pub const WHEEL_HINT: &str = "`kernel-builder wheel` ships the project as it is";

pub struct Draft<'a> {
    pub original: &'a Original,
    pub files: Files,
    pub problems: Vec<Problem>,
    pub notices: BTreeSet<String>,
}

/// Something in which the kernel may differ from the project.
#[derive(Clone)]
pub struct Problem {
    pub error: Error,
    /// The kernel's file in which to see to it. Once the author has changed that, we cannot tell whether it is still
    /// there, and only warn. `None` for a problem that is certain.
    pub file: Option<String>,
}

impl Draft<'_> {
    pub fn add_file(&mut self, path: &str, bytes: Vec<u8>) {
        if self.files.insert(path.to_owned(), bytes).is_some_and(|other| other != self.files[path]) {
            let error = Error::new(format!("two different files would be {path}, and the kernel has only one"))
                .hint("if the build makes one for each backend, choose in it with `#ifdef CUDA_KERNEL` and its like")
                .hint("if a kernel needs that name itself, rename the project's file");
            self.add_problem(path, error);
        }
    }

    pub fn add_problem(&mut self, file: &str, error: Error) {
        if self.problems.iter().all(|known| known.error.message() != error.message()) {
            self.problems.push(Problem { error, file: Some(file.to_owned()) });
        }
    }

    /// Lists something that the build does. It points to where a script has `spelling`, or else calls `setup`.
    pub fn refuse(&mut self, spelling: &str, message: impl Into<String>, hint: &str) {
        let find = |text: &str, script: &str| {
            let path = self.original.folder.join(script);
            let whole = files::read_text(&path).ok()?;
            whole.find(text).map(|start| Place::new(&path, &whole, start..start + text.len()))
        };
        let place = SCRIPTS.iter().find_map(|script| find(spelling, script)).or_else(|| find("setup(", SCRIPTS[0]));
        self.add_problem(FILE_NAME, Error::new(message).at(place).hint(hint));
    }

    pub fn notice(&mut self, text: impl Into<String>) {
        self.notices.insert(text.into());
    }
}
