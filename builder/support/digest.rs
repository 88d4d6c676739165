//! SHA-256, of bytes, files and values.

use std::{
    fmt, fs,
    io::{self, Read},
    path::Path,
    str::FromStr,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use sha2::Digest as _;

use super::{IoContext, Result, files, text};

/// Written as hex; read as hex or as `sha256-<base64>`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Sha256(pub [u8; 32]);

impl Sha256 {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(sha2::Sha256::digest(bytes).into())
    }

    /// The hash of a file's content that is the same in every checkout: text loses its byte-order mark, and CRLF
    /// becomes LF. Content with a NUL is no text, and is hashed as it is.
    pub fn of_text(bytes: &[u8]) -> Self {
        let mut hasher = TextHasher::default();
        hasher.update(bytes);
        hasher.finish().unwrap_or_else(|| Self::of(bytes))
    }

    /// The hash of a value's JSON, which keeps its fields apart.
    pub fn of_value(value: &impl Serialize) -> Self {
        Self::of(serde_json::to_vec(value).expect("our own types have string keys"))
    }

    pub fn of_reader(reader: impl Read) -> io::Result<Self> {
        let mut hasher = sha2::Sha256::new();
        each_chunk(reader, |chunk| hasher.update(chunk))?;
        Ok(Self(hasher.finalize().into()))
    }

    pub fn of_file(path: &Path) -> Result<Self> {
        Self::of_reader(files::open(path)?).doing("read", path)
    }

    /// The hash that Nix gives a file or folder.
    pub fn of_nar(path: &Path) -> Result<Self> {
        nix_nar::Encoder::new(path).map_err(io::Error::other).and_then(Self::of_reader).doing("hash", path)
    }

    /// Changes whenever a file of the folder does, and reads none: a program cannot set a file's change time back.
    pub fn of_state(folder: &Path, is_ignored: impl Fn(&str) -> bool) -> Option<Self> {
        let mut facts = Vec::new();
        for name in files::walk(folder).ok()?.into_iter().filter(|name| !is_ignored(name)) {
            let found = folder.join(&name).metadata().ok()?;
            facts.push((name, found.len(), last_change(&found)));
        }
        Some(Self::of_value(&facts))
    }

    /// The first `digits` hex digits.
    pub fn short(&self, digits: usize) -> String {
        self.to_string()[..digits].to_owned()
    }

    pub fn base64(&self) -> String {
        BASE64_STANDARD.encode(self.0)
    }
}

/// Both hashes of a file, from one pass that holds little of it in memory.
#[derive(Clone, Copy, Debug)]
pub struct FileHashes {
    pub exact: Sha256,
    /// As [`Sha256::of_text`] gives it, if the file is text.
    pub text: Option<Sha256>,
}

impl FileHashes {
    pub fn of(path: &Path) -> Result<Self> {
        let mut exact = sha2::Sha256::new();
        let mut text = TextHasher::default();
        let consume = |chunk: &[u8]| {
            exact.update(chunk);
            text.update(chunk);
        };
        each_chunk(files::open(path)?, consume).doing("read", path)?;
        Ok(Self { exact: Sha256(exact.finalize().into()), text: text.finish() })
    }
}

/// Hashes text in chunks, without its byte-order mark and with LF for CRLF.
#[derive(Default)]
struct TextHasher {
    hasher: sha2::Sha256,
    has_begun: bool,
    /// Whether the last chunk ended in a CR, which counts unless the next starts with LF.
    has_pending_cr: bool,
    is_binary: bool,
}

impl TextHasher {
    fn update(&mut self, chunk: &[u8]) {
        self.is_binary = self.is_binary || memchr::memchr(0, chunk).is_some();
        if self.is_binary {
            return;
        }
        let chunk = if self.has_begun { chunk } else { text::without_mark(chunk) };
        self.has_begun = true;
        if self.has_pending_cr && !chunk.starts_with(b"\n") {
            self.hasher.update(b"\r");
        }
        self.has_pending_cr = chunk.ends_with(b"\r");
        let mut start = 0;
        for end in memchr::memmem::find_iter(chunk, b"\r\n") {
            self.hasher.update(&chunk[start..end]);
            start = end + 1;
        }
        self.hasher.update(&chunk[start..chunk.len() - usize::from(self.has_pending_cr)]);
    }

    /// `None` if there was a NUL.
    fn finish(mut self) -> Option<Sha256> {
        if self.has_pending_cr {
            self.hasher.update(b"\r");
        }
        (!self.is_binary).then(|| Sha256(self.hasher.finalize().into()))
    }
}

/// Changes whenever the file does.
pub fn file_state(file: &fs::Metadata) -> Sha256 {
    let time = file.modified().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    Sha256::of_value(&(file.len(), time, last_change(file)))
}

/// A value that changes whenever a file's content or mode does.
#[cfg(unix)]
pub fn last_change(file: &fs::Metadata) -> impl Serialize + use<> {
    use std::os::unix::fs::MetadataExt;
    (file.ino(), file.ctime(), file.ctime_nsec())
}

#[cfg(not(unix))]
pub fn last_change(file: &fs::Metadata) -> impl Serialize + use<> {
    file.modified().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok())
}

pub fn each_chunk(mut reader: impl Read, mut consume: impl FnMut(&[u8])) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        match reader.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => consume(&buffer[..length]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Sha256 {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = match text.trim().strip_prefix("sha256-") {
            Some(encoded) => BASE64_STANDARD.decode(encoded).ok(),
            None => hex::decode(text.trim()).ok(),
        };
        bytes
            .and_then(|bytes| bytes.try_into().ok())
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a SHA-256: write 64 hex digits, or `sha256-` and base64"))
    }
}

crate::serde_as_text!(Sha256);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_has_one_hash_wherever_its_chunks_end() {
        let text = "\u{feff}a\r\n\r\r\nb\r".as_bytes();
        for end in 3..text.len() {
            let mut hasher = TextHasher::default();
            hasher.update(&text[..end]);
            hasher.update(&text[end..]);
            assert_eq!(hasher.finish(), Some(Sha256::of("a\n\r\nb\r")), "{end}");
        }
    }
}
