//! Finds the build's own files that a compile may read, by following includes as they are on the disk just now.
//!
//! An action gets these files alone, and a mark in place of every other header in its include folders. So an include
//! that is not foreseen here fails the action, and the real compiler then runs.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    env, fs,
    path::{Path, PathBuf},
};

use super::{Folders, Obstacle};
use crate::{
    action::SOURCE_DATE,
    cxx::{includes, search},
    support::{digest::Sha256, files, relative},
};

/// An include path with more entries is something like `/usr`, and marking them would cost more than the cache saves.
const MOST_ENTRIES: usize = 100_000;
/// The extensions that the toolchain's headers use in their own includes. Many have none.
const HEADER_EXTENSIONS: &str = "h hh hpp hxx h++ cuh inl inc tcc def ipp tpp hip";
/// What a build leaves beside its sources while it runs. No macro makes the name of such a file.
const PRODUCT_EXTENSIONS: &str = "o d a so pyc";

/// The build's own part of what a command line has the preprocessor search. Paths are real and absolute.
#[derive(Default)]
pub struct SearchPath {
    /// For names in quotes alone.
    quote_folders: Vec<String>,
    folders: Vec<String>,
    /// The pinned folders. Their files are an action's anyway.
    pinned: Vec<String>,
    /// The source, and the files that are read before it.
    files: Vec<String>,
    /// The names of those that must be searched for.
    names: Vec<String>,
}

#[derive(Default)]
pub struct Reached {
    /// By their paths below `src/`.
    pub files: BTreeMap<String, ReachedFile>,
    pub folders: BTreeSet<String>,
    pub withheld: BTreeSet<String>,
    /// Whether a macro gives the name of some include.
    pub is_open: bool,
    /// The absolute paths that an include may mean, and that have no file.
    pub missing: BTreeSet<String>,
}

pub struct ReachedFile {
    pub path: String,
    pub sha256: Sha256,
    pub content: Vec<u8>,
}

struct Scan<'a> {
    search: &'a SearchPath,
    folders: &'a Folders,
    reached: Reached,
    /// The paths that have been tried, and the files among them whose includes are not followed yet.
    tried: HashSet<String>,
    pending: Vec<String>,
    /// The folders of the files in which a macro gives the name of an include.
    computing: BTreeSet<String>,
    /// The macros that would tell an action another time than the real compiler.
    times: &'static [&'static str],
}

fn place(path: &str, folders: &Folders) -> Result<String, Obstacle> {
    folders.of_own(path).ok_or_else(|| format!("it may read {path}"))
}

impl SearchPath {
    /// Returns the folder's path below `src/`.
    pub fn add_folder(&mut self, path: &str, option: &str, folders: &Folders) -> Result<String, Obstacle> {
        if option == "-iquote" { &mut self.quote_folders } else { &mut self.folders }.push(path.to_owned());
        place(path, folders)
    }

    pub fn add_pinned(&mut self, path: &str) {
        self.pinned.push(path.to_owned());
    }

    /// Returns the file's path below `src/`.
    pub fn add_file(&mut self, path: &str, folders: &Folders) -> Result<String, Obstacle> {
        self.files.push(path.to_owned());
        place(path, folders)
    }

    pub fn add_name(&mut self, name: &str) -> String {
        self.names.push(name.to_owned());
        name.to_owned()
    }

    /// `macros` are the command line's.
    pub fn scan(&self, macros: &[String], folders: &Folders) -> Result<Reached, Obstacle> {
        let mut scan = Scan {
            search: self,
            folders,
            reached: Reached::default(),
            tried: self.files.iter().cloned().collect(),
            pending: self.files.clone(),
            computing: BTreeSet::new(),
            times: match env::var("SOURCE_DATE_EPOCH") {
                Ok(date) if date == SOURCE_DATE => &["__TIMESTAMP__"],
                _ => &["__TIMESTAMP__", "__DATE__", "__TIME__"],
            },
        };
        for name in &self.names {
            scan.include(name, None, true)?;
        }
        scan.follow()?;
        scan.follow_computed(macros)?;
        scan.mark_the_rest()?;
        Ok(Reached { is_open: !scan.computing.is_empty(), ..scan.reached })
    }
}

impl Scan<'_> {
    fn follow(&mut self) -> Result<(), Obstacle> {
        while let Some(path) = self.pending.pop() {
            let content = files::read(Path::new(&path)).map_err(|error| error.message().to_owned())?;
            let found = includes::scan(&content);
            if found.embeds {
                return Err(format!("{path} may embed a file"));
            }
            if let Some(name) = self.times.iter().find(|name| search::has_word(&content, name)) {
                return Err(format!("{path} has {name}"));
            }
            let folder = relative::folder_of(&path);
            if found.computed {
                self.computing.insert(folder.to_owned());
            }
            for (name, is_quoted) in &found.names {
                self.include(name, Some(folder), *is_quoted)?;
            }
            let file = ReachedFile { path: path.clone(), sha256: Sha256::of(&content), content };
            if let Some(namesake) = self.reached.files.insert(place(&path, self.folders)?, file) {
                return Err(format!("an action cannot tell {path} from {}", namesake.path));
            }
        }
        Ok(())
    }

    /// Takes every file that the name may mean, so the order of the folders and `#include_next` need no thought.
    fn include(&mut self, name: &str, own_folder: Option<&str>, is_quoted: bool) -> Result<(), Obstacle> {
        if name.starts_with('/') {
            return if Path::new(name).exists() { Err(format!("it includes {name}")) } else { Ok(()) };
        }
        let search = self.search;
        if name.starts_with("pybind11/") {
            search.pinned.iter().try_for_each(|folder| self.follow_pinned(folder, name))?;
        }
        let mut bases: Vec<&str> = search.folders.iter().map(String::as_str).collect();
        if is_quoted {
            bases.extend(search.quote_folders.iter().map(String::as_str).chain(own_folder));
        }
        for base in bases {
            let spelled = format!("{base}/{name}");
            if !self.tried.insert(spelled.clone()) {
                continue;
            }
            let is_file = Path::new(&spelled).is_file();
            let path = format!("/{}", relative::join("", &spelled[1..]).unwrap_or_default());
            if name.contains("..") {
                // An action has no links, so there `link/..` would lead elsewhere.
                let is_same = files::is_same(Path::new(&spelled), Path::new(&path));
                if !is_same
                    && (is_file || Path::new(&spelled).parent().is_some_and(Path::exists) && Path::new(&path).is_file())
                {
                    return Err(format!("it includes {name} through a link"));
                }
                self.add_folders_on_the_way(&spelled, is_file)?;
            }
            if !is_file {
                self.reached.missing.insert(path);
            } else if path == spelled || self.tried.insert(path.clone()) {
                self.pending.push(path);
            }
        }
        Ok(())
    }

    /// Torch's copy of pybind11 has headers for libraries that the build brings itself, such as Eigen.
    fn follow_pinned(&mut self, folder: &str, name: &str) -> Result<(), Obstacle> {
        let path = format!("{folder}/{name}");
        if !self.tried.insert(path.clone()) {
            return Ok(());
        }
        let Ok(content) = fs::read(&path) else { return Ok(()) };
        for (included, is_quoted) in &includes::scan(&content).names {
            match relative::join(relative::folder_of(name), included) {
                Some(beside) if *is_quoted => self.follow_pinned(folder, &beside)?,
                _ => self.include(included, None, false)?,
            }
        }
        Ok(())
    }

    /// `a/../b.h` is found only if the folder `a` is there.
    fn add_folders_on_the_way(&mut self, spelled: &str, is_file: bool) -> Result<(), Obstacle> {
        for (end, _) in spelled.match_indices("/../") {
            if is_file && let Some(folder) = relative::join("", &spelled[1..end]) {
                self.reached.folders.insert(place(&format!("/{folder}"), self.folders)?);
            }
        }
        Ok(())
    }

    /// Where a macro names an include, tries each name that a macro's definition spells out.
    fn follow_computed(&mut self, macros: &[String]) -> Result<(), Obstacle> {
        let mut files_known = 0;
        while !self.computing.is_empty() && self.reached.files.len() > files_known {
            files_known = self.reached.files.len();
            let mut lines: Vec<_> = macros.iter().map(|text| search::DirectiveLine(text.as_bytes())).collect();
            for file in self.reached.files.values() {
                let directives = search::directive_lines(&file.content).into_iter();
                lines.extend(directives.filter(|line| line.words().next() == Some(b"define")));
            }
            let names = lines.into_iter().filter_map(search::DirectiveLine::header);
            let names: BTreeSet<String> = names.filter(|name| !name.starts_with('/')).map(str::to_owned).collect();
            for folder in self.computing.clone() {
                for name in &names {
                    self.include(name, Some(&folder), true)?;
                }
            }
            self.follow()?;
        }
        Ok(())
    }

    /// The toolchain's headers search the build's include folders too, and a macro may name any file.
    fn mark_the_rest(&mut self) -> Result<(), Obstacle> {
        let search = self.search;
        let mut pending: Vec<PathBuf> = Vec::new();
        for folder in search.folders.iter().chain(&search.quote_folders) {
            self.reached.folders.insert(place(folder, self.folders)?);
            pending.push(folder.into());
        }
        pending.extend(self.computing.iter().map(PathBuf::from));
        let mut listed = HashSet::new();
        let mut entries = 0;
        while let Some(folder) = pending.pop() {
            if !listed.insert(folder.clone()) {
                continue;
            }
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                entries += 1;
                if entries > MOST_ENTRIES {
                    return Err(format!("its include folders have more than {MOST_ENTRIES} files"));
                }
                let path = entry.path();
                let (Some(text), Ok(kind)) = (path.to_str(), entry.file_type()) else { continue };
                let name = relative::name_of(text);
                if kind.is_dir() || (kind.is_symlink() && path.is_dir()) {
                    let leads_back = kind.is_symlink() && folder.ancestors().any(|above| files::is_same(above, &path));
                    if may_hold_headers(name) && !leads_back && self.folders.of_pinned(text).is_none() {
                        pending.push(path);
                    }
                } else if self.may_be_included(name) {
                    self.reached.withheld.insert(place(text, self.folders)?);
                }
            }
        }
        let Reached { files, withheld, .. } = &mut self.reached;
        withheld.retain(|path| !files.contains_key(path));
        Ok(())
    }

    fn may_be_included(&self, name: &str) -> bool {
        let Some((_, extension)) = name.rsplit_once('.') else { return true };
        if self.computing.is_empty() {
            is_header(name)
        } else {
            PRODUCT_EXTENSIONS.split(' ').all(|it| it != extension)
        }
    }
}

pub fn is_header(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, extension)| HEADER_EXTENSIONS.split(' ').any(|known| known == extension))
}

/// False for the folders that tools fill as they work. Marking their files would give each compile a new key.
fn may_hold_headers(name: &str) -> bool {
    ![".git", "__pycache__", "CMakeFiles"].contains(&name)
        && !name.ends_with(".egg-info")
        && !name.ends_with(".dist-info")
}
