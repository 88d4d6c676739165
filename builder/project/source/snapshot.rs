//! Hashes a project's source, and copies it for builds.
//!
//! The first build takes a snapshot, which is checked against the hash. Each build gets a copy of that, so the user may
//! go on editing while a matrix is built.

use std::{
    fs::{self, File, Metadata},
    io,
    path::{Path, PathBuf},
    sync::OnceLock,
    time::Duration,
};

use super::{
    git::Git,
    tree::{self, Entry, Kind, LeftOut, Omission, Reach, Tree},
};
use crate::{
    cache::{self, Cache, Part, Scratch},
    project::layout::{self, Mount},
    support::{
        Error, IoContext, Result,
        digest::{Sha256, file_state},
        files, parallel, ui,
    },
};

/// Where a build sees what `--add` names.
pub const ADDED: &str = "/kernel-builder/added";

/// The time of every file, in seconds. A zip has none before 1980, and this one is in 1980 in every time zone.
const FILE_TIME: u64 = 315_619_200;
/// A file that is younger may change again with the same time, or still be written.
const RECENT: Duration = Duration::from_secs(3);
/// The bytes of one recent file that are held in memory, and of all.
const LARGEST_HELD: u64 = 256 << 10;
const ALL_HELD: u64 = 64 << 20;
/// Earlier builds leave these, and nobody needs to be told that they are ignored.
const BUILT_ENDINGS: [&str; 8] = [".so", ".pyd", ".o", ".pyc", ".egg-info", ".DS_Store", "build", "dist"];
const SHOWN_IGNORED: usize = 8;

pub struct Source {
    root: PathBuf,
    subfolder: String,
    reach: Reach,
    hashed: OnceLock<Result<Hashed>>,
    snapshot: OnceLock<Result<Scratch>>,
}

struct Hashed {
    tree: Tree,
    /// For each entry, the content of a new file that git does not track. It may be the log of this very run.
    held: Vec<Option<Vec<u8>>>,
    sha256: Sha256,
}

impl Source {
    pub(super) fn new(root: PathBuf, subfolder: String, reach: Reach) -> Self {
        Self { root, subfolder, reach, hashed: OnceLock::new(), snapshot: OnceLock::new() }
    }

    /// The top of the tree on this machine: the user's folder, or the unpacked archive in the cache.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where `setup.py` or `pyproject.toml` is, below the root. It is empty at the top.
    pub fn subfolder(&self) -> &str {
        &self.subfolder
    }

    pub fn is_users_folder(&self) -> bool {
        self.reach.is_users_folder
    }

    pub(super) fn git(&self) -> &Git {
        &self.reach.git
    }

    /// Of all that a build can see, and of the folder that it starts in.
    pub fn sha256(&self) -> Result<Sha256> {
        Ok(Sha256::of_value(&(self.hashed()?.sha256, &self.subfolder)))
    }

    /// The real paths of the project's files that a build gets.
    pub fn files(&self) -> Result<impl Iterator<Item = &Path>> {
        let is_own_file =
            |entry: &&Entry| matches!(entry.kind, Kind::File { .. }) && entry.path.starts_with(tree::PROJECT);
        Ok(self.hashed()?.tree.entries.iter().filter(is_own_file).map(|entry| entry.real.as_path()))
    }

    pub fn left_out(&self) -> Result<&[LeftOut]> {
        Ok(&self.hashed()?.tree.left_out)
    }

    /// Makes a copy in `folder` that a build may change. Returns that of the root.
    pub fn copy_to(&self, folder: &Path) -> Result<PathBuf> {
        let tree = &self.hashed()?.tree;
        let snapshot = &self.snapshot.get_or_init(|| self.take_snapshot()).as_ref().map_err(Clone::clone)?.folder;
        write_entries(tree, folder, |index, to| copy(&snapshot.join(&tree.entries[index].path), to))?;
        for (path, _) in &tree.checkouts {
            copy_repository(&snapshot.join(path).join(".git"), &folder.join(path).join(".git"))?;
            fix_time(&folder.join(path))?;
        }
        Ok(folder.join(tree::PROJECT))
    }

    /// What shows a sandbox the copy in `folder`.
    pub fn mounts(folder: &Path) -> Vec<Mount> {
        let mount = |(name, seen): (&str, &str)| Mount::Writable { real: folder.join(name), seen: seen.to_owned() };
        [(tree::PROJECT, layout::PROJECT), (tree::ADDED, ADDED)].map(mount).into()
    }

    fn hashed(&self) -> Result<&Hashed> {
        self.hashed.get_or_init(|| Hashed::of(Tree::scan(&self.root, &self.reach)?)).as_ref().map_err(Clone::clone)
    }

    fn take_snapshot(&self) -> Result<Scratch> {
        let Hashed { tree, held, sha256 } = self.hashed()?;
        self.tell_of_omissions(tree);
        let scratch = Cache::open()?.scratch()?;
        let place = |path: &Path| scratch.folder.join(path);
        let written = write_entries(tree, &scratch.folder, |index, to| match &held[index] {
            Some(content) => files::write(to, content),
            None => copy(&tree.entries[index].real, to),
        });
        let copied =
            written.and_then(|()| content_hash(tree, |index| Sha256::of_file(&place(&tree.entries[index].path))));
        if copied.as_ref().ok() != Some(sha256) {
            let changed =
                tree.entries.iter().filter(|entry| has_changed(entry)).map(|entry| entry.real.display().to_string());
            let error = Error::listing("the source changed while it was read", changed);
            let error = error.map(|error| error.hint("run this again, and have git ignore what is being written"));
            return Err(error.or(copied.err()).unwrap_or_else(|| Error::new("the source changed while it was read")));
        }
        for (path, checkout) in &tree.checkouts {
            checkout.write(self.git(), &place(path)).map_err(|error| error.context("cannot copy the repository"))?;
            fix_time(&place(path))?;
        }
        Ok(scratch)
    }

    fn tell_of_omissions(&self, tree: &Tree) {
        let names = |why: Omission| {
            let paths = tree.left_out.iter().filter(move |it| it.why == why).map(|it| &it.real);
            paths.map(|path| path.strip_prefix(&self.root).unwrap_or(path).display().to_string())
        };
        let is_built = |name: &String| BUILT_ENDINGS.iter().any(|ending| name.ends_with(ending));
        let mut ignored: Vec<String> = names(Omission::Ignored).filter(|name| !is_built(name)).collect();
        if ignored.len() > SHOWN_IGNORED && !ui::is_verbose() {
            let more = ignored.split_off(SHOWN_IGNORED).len();
            ignored.push(format!("and {more} more, which -v shows"));
        }
        if !ignored.is_empty() {
            ui::notice(format_args!("the build does not get what git ignores: {}", ignored.join(", ")));
        }
        let message = "the build does not get links that lead out of the source";
        if let Some(warning) = Error::listing(message, names(Omission::LinkToOutside)) {
            ui::warning(&warning.hint("name a folder that has their targets too, and the project's with --subfolder"));
        }
    }
}

impl Hashed {
    /// Reads no file if none has changed since the last run.
    fn of(tree: Tree) -> Result<Self> {
        let mut held = Vec::new();
        let mut room = ALL_HELD;
        let mut has_recent_file = false;
        for entry in &tree.entries {
            let mut content = None;
            if let Kind::File { found, is_tracked } = &entry.kind
                && is_recent(found)
            {
                has_recent_file = true;
                if !is_tracked && found.len() <= LARGEST_HELD.min(room) {
                    room -= found.len();
                    content = Some(files::read(&entry.real)?);
                }
            }
            held.push(content);
        }

        let states = hash_with(&tree, tree.entries.iter().map(state).collect());
        let stamp = cache::location()?.join(Part::Verified.name()).join(states.short(32));
        if let Some(sha256) = files::read_text(&stamp).ok().and_then(|text| text.parse().ok()) {
            return Ok(Self { tree, held, sha256 });
        }
        let sha256 = content_hash(&tree, |index| match &held[index] {
            Some(content) => Ok(Sha256::of(content)),
            None => Sha256::of_file(&tree.entries[index].real),
        })?;
        if !has_recent_file {
            // Without the stamp, the next run only takes longer.
            drop(files::write_atomic(&stamp, sha256.to_string()));
        }
        Ok(Self { tree, held, sha256 })
    }
}

fn is_recent(file: &Metadata) -> bool {
    file.modified().is_ok_and(|time| !time.elapsed().is_ok_and(|age| age > RECENT))
}

fn state(entry: &Entry) -> Option<Sha256> {
    let Kind::File { found, .. } = &entry.kind else { return None };
    Some(file_state(found))
}

fn has_changed(entry: &Entry) -> bool {
    state(entry).is_some_and(|state| !entry.real.metadata().is_ok_and(|now| file_state(&now) == state))
}

/// `hash_file` takes the index of an entry.
fn content_hash(tree: &Tree, hash_file: impl Fn(usize) -> Result<Sha256> + Sync) -> Result<Sha256> {
    let indexes: Vec<usize> = (0..tree.entries.len()).collect();
    let hashes = parallel::map(&indexes, parallel::cores(), |&index| match tree.entries[index].kind {
        Kind::File { .. } => hash_file(index).map(Some),
        Kind::Folder | Kind::Link(_) => Ok(None),
    });
    Ok(hash_with(tree, hashes.into_iter().collect::<Result<_>>()?))
}

/// The hash of the tree, with one of `hashes` for each entry that is a file.
fn hash_with(tree: &Tree, hashes: Vec<Option<Sha256>>) -> Sha256 {
    let mut bytes = Vec::new();
    for (entry, hash) in tree.entries.iter().zip(hashes) {
        let (kind, target) = match &entry.kind {
            Kind::Folder => (b'd', Path::new("")),
            Kind::Link(target) => (b'l', target.as_path()),
            Kind::File { found, .. } => (if is_executable(found) { b'x' } else { b'f' }, Path::new("")),
        };
        bytes.push(kind);
        for path in [&entry.path, target] {
            bytes.extend_from_slice(path.as_os_str().as_encoded_bytes());
            bytes.push(0);
        }
        bytes.extend_from_slice(hash.as_ref().map_or(&[], |hash| &hash.0));
    }
    let checkouts: Vec<_> = tree.checkouts.iter().map(|(path, checkout)| (path.to_string_lossy(), checkout)).collect();
    Sha256::of_value(&(Sha256::of(bytes), checkouts))
}

/// Makes each entry in `folder`. `write_file` takes the index of an entry, and its place.
fn write_entries(tree: &Tree, folder: &Path, write_file: impl Fn(usize, &Path) -> Result<()> + Sync) -> Result<()> {
    files::create_dir(&folder.join(tree::ADDED))?;
    let mut folders = Vec::new();
    let mut others = Vec::new();
    for (index, entry) in tree.entries.iter().enumerate() {
        let to = folder.join(&entry.path);
        if matches!(entry.kind, Kind::Folder) {
            files::create_dir(&to)?;
            set_mode(&to, true)?;
            folders.push(to);
        } else {
            others.push((index, to));
        }
    }
    let write = |(index, to): &(usize, PathBuf)| {
        match &tree.entries[*index].kind {
            Kind::Link(target) => files::symlink(target, to)?,
            Kind::File { found, .. } => {
                write_file(*index, to)?;
                set_mode(to, is_executable(found))?;
            }
            Kind::Folder => {}
        }
        fix_time(to)
    };
    parallel::map(&others, parallel::cores(), write).into_iter().collect::<Result<()>>()?;
    folders.iter().try_for_each(|folder| fix_time(folder))
}

/// Like [`files::copy`], for a folder that exists.
fn copy(from: &Path, to: &Path) -> Result<()> {
    let mut source = files::open(from)?;
    File::create(to).and_then(|mut file| io::copy(&mut source, &mut file)).map(drop).doing("write", to)
}

fn copy_repository(from: &Path, to: &Path) -> Result<()> {
    for name in files::walk(from)? {
        // Git never changes a pack.
        let copy = if name.starts_with("objects/") { files::link_or_copy } else { files::copy };
        copy(&from.join(&name), &to.join(&name))?;
    }
    ["objects", "refs"].iter().try_for_each(|name| files::create_dir(&to.join(name)))
}

#[cfg(unix)]
fn is_executable(file: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::mode(file) & 0o100 != 0
}

/// As git does, this keeps only whether a file may run. The rest depends on the umask of whoever checked it out.
#[cfg(unix)]
fn set_mode(path: &Path, is_executable: bool) -> Result<()> {
    let mode = if is_executable { 0o755 } else { 0o644 };
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode)).doing("change the mode of", path)
}

#[cfg(unix)]
fn fix_time(path: &Path) -> Result<()> {
    use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};
    let time = Timespec { tv_sec: FILE_TIME as _, tv_nsec: 0 };
    let times = Timestamps { last_access: time, last_modification: time };
    utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW).map_err(io::Error::from).doing("set the time of", path)
}

#[cfg(not(unix))]
fn is_executable(_: &Metadata) -> bool {
    false
}

#[cfg(not(unix))]
fn set_mode(_: &Path, _: bool) -> Result<()> {
    Ok(())
}

#[cfg(not(unix))]
fn fix_time(path: &Path) -> Result<()> {
    if !fs::symlink_metadata(path).is_ok_and(|found| found.is_file()) {
        return Ok(());
    }
    let time = std::time::UNIX_EPOCH + Duration::from_secs(FILE_TIME);
    File::options().write(true).open(path).and_then(|file| file.set_modified(time)).doing("set the time of", path)
}
