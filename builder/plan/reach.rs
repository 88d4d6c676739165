//! Foresees which of the kernel's files a source will read, by following its includes.
//!
//! A unit is given these files alone. So a mistake here costs a second attempt with all files, and nothing else.

use std::collections::{BTreeSet, HashMap};

use super::{
    generated::{self, Generated, REGISTRATION_HEADER},
    includes::Includes,
    sources::Sources,
};
use crate::support::relative;

/// What a source reaches.
#[derive(Debug, Default)]
pub struct Reach {
    pub files: BTreeSet<String>,
    /// Whether one of them has the ops name's macro.
    pub mentions_name: bool,
    /// Whether it may read files in other ways than by `#include`. It then reaches every header.
    pub is_open: bool,
    /// Whether one of them may use pybind11.
    pub uses_pybind11: bool,
    pub generated: Generated,
    /// The included names that are neither the kernel's nor generated.
    pub foreign: BTreeSet<String>,
}

/// Follows includes for sources that share their include folders and flags.
pub struct Resolver<'a> {
    sources: &'a Sources,
    folders: &'a [String],
    /// The listed files that are not compiled.
    headers: &'a [&'a str],
    /// Whether the flags may name files.
    has_open_flags: bool,
    pub reaches: Vec<Reach>,
    /// Places in `reaches`, by a source's folder and includes. Thousands of generated sources tend to have the same.
    known: HashMap<(&'a str, &'a Includes), usize>,
}

impl<'a> Resolver<'a> {
    pub fn new(sources: &'a Sources, folders: &'a [String], headers: &'a [&'a str], has_open_flags: bool) -> Self {
        Self { sources, folders, headers, has_open_flags, reaches: Vec::new(), known: HashMap::new() }
    }

    /// The place in `reaches` of what the file at `path` reaches.
    pub fn resolve(&mut self, path: &'a str, includes: &'a Includes) -> usize {
        let start = (folder_of(path), includes);
        if let Some(&index) = self.known.get(&start) {
            return index;
        }
        self.reaches.push(self.follow(path, includes));
        self.known.insert(start, self.reaches.len() - 1);
        self.reaches.len() - 1
    }

    fn follow(&self, path: &'a str, includes: &'a Includes) -> Reach {
        let mut reach = Reach { is_open: self.has_open_flags, ..Reach::default() };
        let mut pending = vec![(path, includes)];
        let mut has_every_header = false;
        while let Some((path, includes)) = pending.pop() {
            reach.is_open |= includes.embeds;
            let mut found = Vec::new();
            if (reach.is_open || includes.computed) && !has_every_header {
                has_every_header = true;
                found.extend(self.headers.iter().map(|header| (*header).to_owned()));
                reach.generated.registration_bases.insert(folder_of(REGISTRATION_HEADER).to_owned());
            }
            for (name, is_quoted) in &includes.names {
                let beside = is_quoted.then(|| folder_of(path));
                let mut is_found = false;
                for base in beside.into_iter().chain(self.folders.iter().map(String::as_str)) {
                    let Some(target) = relative::join(base, name) else { continue };
                    if target == REGISTRATION_HEADER {
                        reach.generated.registration_bases.insert(base.to_owned());
                        is_found = true;
                        break;
                    }
                    if self.sources.get(&target).is_some() {
                        found.push(target);
                        is_found = !includes.wraps;
                        // `#include_next` goes on to the namesakes in later folders.
                        if !includes.wraps {
                            break;
                        }
                    }
                }
                if !is_found {
                    self.add_outside(name, &mut reach);
                }
            }
            for (path, source) in found.iter().filter_map(|path| self.sources.get(path)) {
                if reach.files.insert(path.to_owned()) {
                    reach.mentions_name |= source.mentions_name;
                    reach.uses_pybind11 |= source.uses_pybind11;
                    pending.push((path, &source.includes));
                }
            }
        }
        reach
    }

    /// Notes an include that leads to no file of the kernel's.
    fn add_outside(&self, name: &str, reach: &mut Reach) {
        let (folder, registration) = REGISTRATION_HEADER.split_once('/').expect("it is in a folder");
        if name == registration && self.sources.is_for_torch {
            reach.generated.registration_bases.insert(folder.to_owned());
        } else if generated::is_pybind11_header(name) && self.sources.is_for_torch {
            reach.generated.pybind11_headers.insert(name.to_owned());
        } else {
            reach.foreign.insert(name.to_owned());
        }
    }
}

/// Whether a compiler's flag may make it read one of the kernel's files, or look for headers in another folder.
pub fn may_name_files(flag: &str) -> bool {
    const STARTS: [&str; 9] = ["@", "-I", "/I", "/FI", "-i", "-B", "--include", "--pre-include", "--system-include"];
    const WORDS: [&str; 6] = ["src", "-optf", "--options-file", "-specs", "--specs", "--sysroot"];
    let is_telling = |word: &str| WORDS.contains(&word) || STARTS.iter().any(|start| word.starts_with(start));
    flag.contains("src/") || flag.split([',', '=', ' ']).any(is_telling)
}

/// As `include` in build.toml spells it, so `.` for the kernel's own.
pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or(".", |(folder, _)| folder)
}
