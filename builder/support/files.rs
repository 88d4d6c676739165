//! File work whose errors name the path.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::{Error, IoContext, Result, error::Place};
use crate::support::text;

/// Starts the name of what is still being written. Whoever has its folder to themselves may remove it.
pub const UNFINISHED: &str = ".unfinished-";

/// Opens a file to read it. Whatever reads a user's file comes through here, since a named pipe or a device would
/// keep it waiting, or never end.
pub fn open(path: &Path) -> Result<File> {
    refuse_special(path, fs::metadata(path).doing("read", path)?.file_type())?;
    File::open(path).doing("read", path)
}

/// An error if `kind`, which is that of `path`, is not a regular file, a folder or a link.
pub fn refuse_special(path: &Path, kind: fs::FileType) -> Result<()> {
    if kind.is_file() || kind.is_dir() || kind.is_symlink() {
        return Ok(());
    }
    Err(Error::new(format!("{} is not a regular file", path.display()))
        .hint("a named pipe, a socket or a device will not do: remove it, or put a file in its place"))
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::Read::read_to_end(&mut open(path)?, &mut bytes).doing("read", path)?;
    Ok(bytes)
}

/// A text file as people save it: the byte-order mark goes, and CRLF becomes LF.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = read(path)?;
    let is_utf16 = matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [_, 0, _, 0, ..] | [0, _, 0, _, ..]);
    if is_utf16 {
        return Err(Error::new(format!("{} is saved as UTF-16", path.display())).hint("save it as UTF-8"));
    }
    let text = std::str::from_utf8(&bytes).map_err(|cause| {
        let offset = cause.valid_up_to();
        Error::new(format!("{} is not valid UTF-8", path.display()))
            .at(Place::new(path, &String::from_utf8_lossy(&bytes), offset..offset + 3))
            .hint("save it as UTF-8")
    })?;
    Ok(text::split_mark(text).1.replace("\r\n", "\n"))
}

pub fn create_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path).doing("create", path)
}

pub fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), create_dir)
}

/// Creates the file, and its folder if need be.
pub fn create(path: &Path) -> Result<File> {
    create_parent(path)?;
    File::create(path).doing("write", path)
}

pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    io::Write::write_all(&mut create(path)?, contents.as_ref()).doing("write", path)
}

/// Leaves a file that is already right alone, so that its time tells a build tool nothing new.
pub fn update(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    if let Ok(found) = fs::metadata(path) {
        refuse_special(path, found.file_type())?;
    }
    if read(path).is_ok_and(|old| old == contents.as_ref()) { Ok(()) } else { write(path, contents) }
}

/// A file beside `path` that is to replace it, and is removed if it is dropped first.
pub fn unfinished(path: &Path) -> Result<tempfile::NamedTempFile> {
    create_parent(path)?;
    let folder = path.parent().unwrap_or(Path::new("."));
    // `File::create_new` leaves the mode to the umask, which tempfile's own files do not.
    tempfile::Builder::new().prefix(UNFINISHED).make_in(folder, |name| File::create_new(name)).doing("write", path)
}

/// Replaces the file in one step, so that no reader and no interruption sees half of it.
pub fn write_atomic(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let mut file = unfinished(path)?;
    io::Write::write_all(file.as_file_mut(), contents.as_ref()).doing("write", path)?;
    file.persist(path).map(drop).map_err(|failure| failure.error).doing("write", path)
}

/// Replaces the content of a user's file in one step. A link stays a link, and the file keeps its mode.
pub fn rewrite(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let target = path.canonicalize().doing("find", path)?;
    let permissions = fs::metadata(&target).doing("examine", path)?.permissions();
    write_atomic(&target, contents)?;
    fs::set_permissions(&target, permissions).doing("change the mode of", path)
}

/// Copies the content alone: the copy is writable and not executable, whatever the original is.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    let mut source = open(from)?;
    io::copy(&mut source, &mut create(to)?).map(drop).doing("write", to)
}

/// Copies every file below `from`, as [`copy`] does.
pub fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    walk(from)?.iter().try_for_each(|name| copy(&from.join(name), &to.join(name)))
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    create_parent(to)?;
    fs::rename(from, to).doing("write", to)
}

/// Removes a file, link or folder. One that is not there is fine.
pub fn remove(path: &Path) -> Result<()> {
    let removed = match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(cause) => Err(cause),
    };
    match removed {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.doing("remove", path),
    }
}

pub fn symlink(target: &Path, link: &Path) -> Result<()> {
    #[cfg(unix)]
    use std::os::unix::fs::symlink;
    #[cfg(windows)]
    use std::os::windows::fs::symlink_dir as symlink;
    create_parent(link)?;
    symlink(target, link).doing("create", link)
}

pub fn make_executable(path: &Path) -> Result<()> {
    #[cfg(unix)]
    let done = fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755));
    #[cfg(windows)]
    let done = Ok(());
    done.doing("change the mode of", path)
}

/// The time of every file that a compiler sees. It is what Nix gives the files in its store.
pub fn fixed_time() -> std::time::SystemTime {
    std::time::UNIX_EPOCH + std::time::Duration::from_secs(1)
}

/// Gives a file that time.
pub fn fix_time(path: &Path) -> Result<()> {
    File::options().write(true).open(path).and_then(|file| file.set_modified(fixed_time())).doing("write", path)
}

/// A new folder in `parent`, which is removed when dropped.
pub fn temporary_folder(parent: &Path) -> Result<TempDir> {
    tempfile::tempdir_in(parent).doing("write in", parent)
}

pub fn is_executable(path: &Path) -> bool {
    #[cfg(unix)]
    let may_run = |found: fs::Metadata| std::os::unix::fs::MetadataExt::mode(&found) & 0o100 != 0;
    #[cfg(not(unix))]
    let may_run = |_| false;
    fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file).is_some_and(may_run)
}

/// Links `to` to the same content where it can, and copies where it cannot.
pub fn link_or_copy(from: &Path, to: &Path) -> Result<()> {
    create_parent(to)?;
    remove(to)?;
    fs::hard_link(from, to).or_else(|_| copy(from, to))
}

/// The last part of `path`.
pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The error for a path that cannot be written as text.
pub fn not_utf8(path: &Path) -> Error {
    Error::new(format!("the name of {} is not valid UTF-8", path.display())).hint("rename it")
}

/// Whether both paths lead to one file or folder, which exists.
pub fn is_same(first: &Path, second: &Path) -> bool {
    first.canonicalize().is_ok_and(|first| second.canonicalize().is_ok_and(|second| first == second))
}

pub fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).doing("find", path)
}

/// An error if links take `path` out of the kernel's folder, `root`.
pub fn refuse_outside(root: &Path, path: &Path) -> Result<()> {
    let root = Path::new(".").join(root).canonicalize().doing("find", root)?;
    if path.canonicalize().doing("follow", path)?.starts_with(root) {
        return Ok(());
    }
    Err(Error::new(format!("{} leads outside the kernel's folder", path.display())).hint("put a copy in its place"))
}

/// The entries of a folder, sorted. A folder that is not there has none.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = fs::read_dir(folder).and_then(|list| list.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match listed {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
        other => other.doing("list", folder)?,
    };
    paths.sort();
    Ok(paths)
}

/// Everything below `root` that is not a folder, as sorted relative paths with `/`.
/// Links are listed and never entered.
pub fn walk(root: &Path) -> Result<Vec<String>> {
    let mut found = Vec::new();
    let mut pending = vec![String::new()];
    while let Some(prefix) = pending.pop() {
        let folder = root.join(&prefix);
        for entry in fs::read_dir(&folder).doing("list", &folder)? {
            let entry = entry.doing("list", &folder)?;
            let name = entry.file_name().into_string().map_err(|_| not_utf8(&entry.path()))?;
            if entry.file_type().doing("examine", &entry.path())?.is_dir() {
                pending.push(format!("{prefix}{name}/"));
            } else {
                found.push(format!("{prefix}{name}"));
            }
        }
    }
    found.sort();
    Ok(found)
}

/// The bytes free on the disk of `folder`, where the system says. Root may, or may not, be able to use its reserve.
#[cfg(unix)]
pub fn free_space(folder: &Path, reserve: Reserve) -> Option<u64> {
    // A file system with no limit has no blocks at all.
    let found = rustix::fs::statvfs(folder).ok().filter(|found| found.f_blocks > 0)?;
    let has_reserve = reserve == Reserve::Counted && rustix::process::geteuid().is_root();
    Some(found.f_frsize.saturating_mul(if has_reserve { found.f_bfree } else { found.f_bavail }))
}

/// Whether the room that a disk keeps for root counts as free.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reserve {
    Counted,
    LeftOut,
}

#[cfg(not(unix))]
pub fn free_space(_: &Path, _: Reserve) -> Option<u64> {
    None
}
