//! Tells the text files that we wrote among a user's own.

use std::{io::Read, path::Path};

use super::files;

/// This is in the first two lines of every such file.
pub const MARK: &str = "Written by kernel-builder";
/// The mark is within this many bytes of the start.
const HEAD: u64 = 512;

/// Whether `path` is a file that says that we wrote it. Only such a file is ours to replace or delete.
pub fn is_ours(path: &Path) -> bool {
    let Ok(file) = files::open(path) else { return false };
    let mut head = Vec::new();
    file.take(HEAD).read_to_end(&mut head).is_ok()
        && String::from_utf8_lossy(&head).lines().take(2).any(|line| line.contains(MARK))
}
