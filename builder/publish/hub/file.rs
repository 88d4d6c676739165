//! A local file that has been hashed, and is never held in memory.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    time::SystemTime,
};

use sha2::Digest;

use super::repository::RemoteFile;
use crate::support::{
    Error, IoContext, Result,
    digest::{Sha256, each_chunk},
    files,
};

pub struct LocalFile {
    /// Its path in the repository.
    pub path: String,
    pub source: PathBuf,
    pub size: u64,
    pub sha256: Sha256,
    modified: Option<SystemTime>,
}

impl LocalFile {
    pub fn read(source: &Path, path: String) -> Result<Self> {
        let found = fs::metadata(source).doing("read", source)?;
        if !found.is_file() {
            return Err(Error::new(format!("{} is not a regular file", source.display())).hint("remove it"));
        }
        let sha256 = Sha256::of_file(source)?;
        Ok(Self { path, source: source.to_owned(), size: found.len(), sha256, modified: found.modified().ok() })
    }

    /// Fails if the file is no longer the one that was hashed. Called after its bytes were read.
    pub fn check_unchanged(&self) -> Result<()> {
        let found = fs::metadata(&self.source).ok();
        if found.is_some_and(|found| found.len() == self.size && found.modified().ok() == self.modified) {
            return Ok(());
        }
        Err(Error::new(format!("{} changed during the upload", self.source.display()))
            .hint("let the build finish, then upload again"))
    }

    /// Exactly `length` bytes from `offset`: a file that ends early is an error.
    pub fn open(&self, offset: u64, length: u64) -> Result<impl Read + use<>> {
        self.check_unchanged()?;
        let mut file = files::open(&self.source)?;
        file.seek(SeekFrom::Start(offset)).doing("read", &self.source)?;
        Ok(Exact(file.take(length)))
    }

    pub fn is_same_as(&self, remote: &RemoteFile) -> Result<bool> {
        Ok(match &remote.lfs {
            Some(large) => large.oid == self.sha256.to_string(),
            None if remote.size != self.size => false,
            None if remote.oid.len() == 64 => remote.oid == self.git_hash::<sha2::Sha256>()?,
            None => remote.oid == self.git_hash::<sha1::Sha1>()?,
        })
    }

    fn git_hash<H: Digest>(&self) -> Result<String> {
        let mut hasher = H::new_with_prefix(format!("blob {}\0", self.size));
        each_chunk(self.open(0, self.size)?, |chunk| hasher.update(chunk)).doing("read", &self.source)?;
        Ok(hex::encode(hasher.finalize()))
    }
}

struct Exact(io::Take<File>);

impl Read for Exact {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 && !buffer.is_empty() => Err(io::ErrorKind::UnexpectedEof.into()),
            length => Ok(length),
        }
    }
}
