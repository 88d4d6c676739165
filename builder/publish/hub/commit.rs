//! One commit: how each file travels, and the request that makes it.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufWriter, Read, Seek, Write},
};

use base64::{Engine, prelude::BASE64_STANDARD, write::EncoderWriter};
use serde::Deserialize;
use serde_json::json;
use ureq::http::Method;

use super::{
    changes::Changes,
    client::{Body, Failure, Reply},
    file::LocalFile,
    lfs, pull_request_query,
    repository::Repository,
};
use crate::support::{Error, IoContext, Result, http::percent_encode, ui};

const FILES_PER_CALL: usize = 256;
const SAMPLE: u64 = 512;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Regular,
    Lfs,
}

/// The files that are ready for a commit: their mode is known and, if they are large, their bytes have arrived.
/// It outlives an attempt, so that losing a race costs no transfer.
#[derive(Default)]
pub struct Prepared<'a>(BTreeMap<&'a str, Mode>);

pub struct Commit<'a> {
    pub branch: &'a str,
    /// The Hub answers 412 unless this is still the branch's head.
    pub parent: &'a str,
    pub title: &'a str,
    pub changes: &'a Changes<'a>,
    pub create_pr: bool,
}

impl<'a> Prepared<'a> {
    /// `branch` must exist; its rules say which files are large.
    pub fn add(&mut self, repository: &Repository, branch: &str, create_pr: bool, changes: &Changes<'a>) -> Result<()> {
        let new: Vec<_> = changes.written().filter(|file| !self.0.contains_key(file.path.as_str())).collect();
        for files in new.chunks(FILES_PER_CALL) {
            let modes = ask_modes(repository, branch, create_pr, files)?;
            self.0.extend(files.iter().map(|file| file.path.as_str()).zip(modes));
        }
        let unsent: Vec<_> = new.into_iter().filter(|file| self.is_large(file)).collect();
        lfs::send(repository, branch, create_pr, &unsent)
    }

    /// Whether a commit only names the file, in place of holding its bytes.
    pub fn is_large(&self, file: &LocalFile) -> bool {
        self.0.get(file.path.as_str()) == Some(&Mode::Lfs)
    }
}

fn ask_modes(repository: &Repository, branch: &str, create_pr: bool, files: &[&LocalFile]) -> Result<Vec<Mode>> {
    #[derive(Deserialize)]
    struct Answers {
        files: Vec<CommitAnswer>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct CommitAnswer {
        path: String,
        upload_mode: Mode,
        #[serde(default)]
        should_ignore: bool,
    }
    let mut described = Vec::new();
    for file in files {
        let mut sample = Vec::new();
        file.open(0, file.size.min(SAMPLE))?.read_to_end(&mut sample).doing("read", &file.source)?;
        described.push(json!({"path": file.path, "size": file.size, "sample": BASE64_STANDARD.encode(sample)}));
    }
    let url = format!("{}/preupload/{}{}", repository.api, percent_encode(branch), pull_request_query(create_pr));
    let answers = repository.client.post(&url, &json!({"files": described}))?.json::<Answers>()?.files;
    let ignored: Vec<_> = answers.iter().filter(|answer| answer.should_ignore).map(|answer| &*answer.path).collect();
    if !ignored.is_empty() {
        return Err(Error::new(format!("the .gitignore of {} would drop files of this upload", repository.id))
            .note(ignored.join("\n"))
            .hint(format!("remove the patterns that match them from .gitignore on {branch}")));
    }
    let mode = |file: &&LocalFile| match answers.iter().find(|answer| answer.path == file.path) {
        // Storage takes no empty object.
        Some(_) if file.size == 0 => Ok(Mode::Regular),
        Some(answer) => Ok(answer.upload_mode),
        None => Err(Error::new(format!("the Hub did not say how to upload {}", file.path)).hint("try again")),
    };
    files.iter().map(mode).collect()
}

impl Commit<'_> {
    /// Sends the commit once. After a transient failure it may have landed all the same.
    pub fn send(&self, repository: &Repository, prepared: &Prepared) -> Result<Reply, Failure> {
        // Small files add up, so the request waits on disk.
        let temporary = std::env::temp_dir();
        let mut spool = tempfile::tempfile().doing("write in", &temporary)?;
        self.write(&spool, prepared)?;
        let length = spool.stream_position().doing("write in", &temporary)?;
        let bar = ui::transfer_bar("Committing", self.branch, length);
        let open = || {
            (&spool).rewind().doing("read in", &temporary)?;
            Ok(Box::new(bar.wrap_read(&spool)) as Box<dyn Read>)
        };
        let body = Body::Stream { media_type: Some("application/x-ndjson"), length, open: &open };
        let url =
            format!("{}/commit/{}{}", repository.api, percent_encode(self.branch), pull_request_query(self.create_pr));
        repository.client.send_once(&repository.client.call(Method::POST, &url, body))
    }

    fn write(&self, spool: &File, prepared: &Prepared) -> Result<()> {
        let temporary = std::env::temp_dir();
        let mut out = BufWriter::new(spool);
        let description = format!("{}, by kernel-builder {}", self.changes.summary(), env!("CARGO_PKG_VERSION"));
        let header = json!({"summary": self.title, "description": description, "parentCommit": self.parent});
        let (large, inline): (Vec<_>, Vec<_>) = self.changes.written().partition(|file| prepared.is_large(file));
        // Deletions lead, since a file may take the place of a folder.
        let deletions = self.changes.deleted.iter().map(|path| ("deletedFile", json!({"path": path})));
        let pointers = large.into_iter().map(|file| {
            ("lfsFile", json!({"path": file.path, "algo": "sha256", "oid": file.sha256, "size": file.size}))
        });
        for (key, value) in [("header", header)].into_iter().chain(deletions).chain(pointers) {
            writeln!(out, "{}", json!({"key": key, "value": value})).doing("write in", &temporary)?;
        }
        for file in inline {
            let written = write_inline(&mut out, &file.path, file.open(0, file.size)?);
            file.check_unchanged()?;
            written.doing("write in", &temporary)?;
        }
        out.flush().doing("write in", &temporary)
    }
}

fn write_inline(out: &mut impl Write, path: &str, mut content: impl Read) -> io::Result<()> {
    write!(out, r#"{{"key":"file","value":{{"path":{},"encoding":"base64","content":""#, json!(path))?;
    let mut encoder = EncoderWriter::new(out, &BASE64_STANDARD);
    io::copy(&mut content, &mut encoder)?;
    encoder.finish()?.write_all(b"\"}}\n")
}
