//! Downloads one file, or some ranges of it: resumed, retried and hash-checked.

use std::{
    fs::{self, File},
    io::{Read, Seek, Write},
    path::Path,
    sync::Mutex,
    time::{Duration, Instant},
};

use super::excerpt::Excerpt;
use crate::support::{
    Error, IoContext, Result,
    digest::Sha256,
    files, http,
    retry::{self, Backoff},
    secrets, size, ui,
};

const SILENCE: Duration = Duration::from_secs(30);
/// In a row without a byte gained.
const RETRIES: u32 = 2;

/// Servers that stayed silent through all the attempts of one download, with how. A build has dozens of downloads, and
/// would otherwise wait as long for each.
static SILENT: Mutex<Vec<(Option<url::Origin>, String)>> = Mutex::new(Vec::new());

/// Where a file can be had, and the setting that changes that.
pub struct Address {
    pub url: String,
    pub setting: String,
}

enum DownloadFailure {
    /// Worth another attempt.
    Passing(String),
    /// The same, but it has cost a whole timeout.
    Silent(String),
    Final(String),
    Local(Error),
}

impl From<Error> for DownloadFailure {
    fn from(error: Error) -> Self {
        Self::Local(error)
    }
}

/// What is known of a file before it is downloaded.
#[derive(Clone, Copy, Default)]
pub struct Expected<'a> {
    pub size: Option<u64>,
    pub sha256: Option<Sha256>,
    /// Only this part of it is wanted. The size and the hash are then the part's.
    pub excerpt: Option<&'a Excerpt>,
}

/// One attempt to complete the file `part`.
struct Attempt<'a> {
    agent: &'a ureq::Agent,
    url: &'a str,
    part: &'a Path,
    bar: &'a indicatif::ProgressBar,
}

/// `to` appears only when it is whole, and has the hash if one is given.
pub fn fetch(address: &Address, name: &str, expected: Expected, to: &Path) -> Result<()> {
    let Expected { size, sha256, .. } = expected;
    let agent = http::agent(SILENCE)?;
    let part = to.with_extension("part");
    let bar = ui::transfer_bar("Downloading", name, size.unwrap_or(0));
    let length = || fs::metadata(&part).map_or(0, |found| found.len());
    let (mut backoff, mut furthest, mut wrong_hashes) = (Backoff::new(RETRIES), length(), 0);
    let server = http::origin(&address.url);
    let silent = || SILENT.lock().expect("no holder panics");
    let cause = loop {
        if let Some((_, cause)) = silent().iter().find(|(origin, _)| *origin == server) {
            break cause.clone();
        }
        let failure = match (Attempt { agent: &agent, url: &address.url, part: &part, bar: &bar }).run(expected) {
            Ok(()) => match (sha256, Sha256::of_file(&part)?) {
                (Some(expected), found) if expected != found => {
                    files::remove(&part)?;
                    (furthest, wrong_hashes) = (0, wrong_hashes + 1);
                    let cause = format!("its SHA-256 is {found}, not the pinned {expected}");
                    // Once may be a damaged part that we resumed; twice is the server.
                    if wrong_hashes < 2 { DownloadFailure::Passing(cause) } else { DownloadFailure::Final(cause) }
                }
                _ => return files::rename(&part, to),
            },
            Err(failure) => failure,
        };
        if length() > furthest {
            (backoff, furthest) = (Backoff::new(RETRIES), length());
        }
        match failure {
            DownloadFailure::Passing(cause) | DownloadFailure::Silent(cause)
                if backoff.wait(&secrets::hide_in_mirrors(&format!("{name}: {cause}")), None) => {}
            DownloadFailure::Silent(cause) => silent().push((server.clone(), cause)),
            DownloadFailure::Passing(cause) | DownloadFailure::Final(cause) => break cause,
            DownloadFailure::Local(error) => return Err(error),
        }
    };
    Err(Error::new(secrets::hide_in_mirrors(&format!("cannot download {}: {cause}", address.url)))
        .hint(&address.setting)
        .hint(format!("HTTPS_PROXY, SSL_CERT_FILE and {} (seconds of silence) also apply", http::TIMEOUT_VARIABLE)))
}

impl Attempt<'_> {
    fn run(&self, Expected { size, excerpt, .. }: Expected) -> Result<(), DownloadFailure> {
        let Self { url, part, .. } = *self;
        if let Some(path) = url.strip_prefix("file://").map(http::percent_decode) {
            let path = Path::new(&path);
            return Ok(excerpt.map_or_else(|| files::copy(path, part), |excerpt| excerpt.cut(path, part))?);
        }
        // The client would take the user's name in `http://user:pass/word@host` for the host, and send it the rest.
        if url::Url::parse(url).is_err() {
            return Err(DownloadFailure::Final("that is not an address".to_owned()));
        }
        let have = fs::metadata(part).map_or(0, |found| found.len());
        match excerpt {
            Some(excerpt) => self.ranges(&excerpt.ranges_after(have)),
            None if size.is_some_and(|size| have >= size) => Ok(()),
            None => self.whole(have, size),
        }
    }

    fn whole(&self, have: u64, size: Option<u64>) -> Result<(), DownloadFailure> {
        let (body, is_range) = self.request((have > 0).then(|| format!("bytes={have}-")))?;
        let (mut file, position) = if is_range { (self.append()?, have) } else { (files::create(self.part)?, 0) };
        if let (None, Some(length)) = (size, body.content_length()) {
            self.bar.set_length(position + length);
        }
        // A byte too many is enough to fail the hash, and an endless reply must not fill the disk.
        let limit = size.map_or(u64::MAX, |size| size + 1 - position);
        self.receive(&mut body.into_reader().take(limit), Some(&mut file))
    }

    /// A server that knows no ranges sends the whole file, out of which they are then taken.
    fn ranges(&self, ranges: &[(u64, u64)]) -> Result<(), DownloadFailure> {
        let mut file = self.append()?;
        for (index, &(start, end)) in ranges.iter().enumerate() {
            let (body, is_range) = self.request(Some(format!("bytes={start}-{}", end - 1)))?;
            let (mut body, mut position) = (body.into_reader(), if is_range { start } else { 0 });
            let in_reply = if is_range { &ranges[index..=index] } else { &ranges[index..] };
            for &(start, end) in in_reply {
                self.receive(&mut (&mut body).take(start - position), None)?;
                let mut wanted = (&mut body).take(end - start);
                self.receive(&mut wanted, Some(&mut file))?;
                if wanted.limit() > 0 {
                    return Err(DownloadFailure::Final("it is shorter than the pinned file".to_owned()));
                }
                position = end;
            }
            if !is_range {
                break;
            }
        }
        Ok(())
    }

    fn append(&self) -> Result<File> {
        File::options().create(true).append(true).open(self.part).doing("write", self.part)
    }

    /// The reply, and whether it is only the `range`.
    fn request(&self, range: Option<String>) -> Result<(ureq::Body, bool), DownloadFailure> {
        let mut request = self.agent.get(self.url);
        if let Some(range) = range {
            request = request.header("Range", range);
        }
        let response = request.call().map_err(|cause| match cause {
            ureq::Error::Timeout(_) => DownloadFailure::Silent("the server does not answer".to_owned()),
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
                DownloadFailure::Final("that is not an address".to_owned())
            }
            _ => DownloadFailure::Passing(cause.to_string()),
        })?;
        let status = response.status();
        match status.as_u16() {
            code @ (200 | 206) => Ok((response.into_body(), code == 206)),
            416 => {
                files::remove(self.part)?;
                Err(DownloadFailure::Passing("the server cannot resume it".to_owned()))
            }
            401 | 403 => Err(DownloadFailure::Final(format!("the server answered {status}; it may want credentials"))),
            code if retry::is_passing(code) => Err(DownloadFailure::Passing(format!("the server answered {status}"))),
            _ => Err(DownloadFailure::Final(format!("the server answered {status}"))),
        }
    }

    /// Reads `body` to its end. Without a `file`, the bytes are dropped.
    fn receive(&self, body: &mut impl Read, mut file: Option<&mut File>) -> Result<(), DownloadFailure> {
        let mut buffer = vec![0; 256 * 1024];
        let mut last_line = Instant::now();
        loop {
            let length = body.read(&mut buffer).map_err(|cause| match ureq::Error::from(cause) {
                ureq::Error::Timeout(_) => DownloadFailure::Silent("the server stalled".to_owned()),
                cause => DownloadFailure::Passing(format!("the connection broke ({cause})")),
            })?;
            if length == 0 {
                return Ok(());
            }
            if let Some(file) = &mut file {
                let written = file.write_all(&buffer[..length]).and_then(|()| file.stream_position());
                self.bar.set_position(written.doing("write", self.part)?);
            }
            if !ui::has_terminal() && last_line.elapsed() > ui::PLAIN_INTERVAL {
                let (name, so_far) = (self.bar.message(), size::show(self.bar.position()));
                ui::status("Downloading", format_args!("{name}: {so_far} so far"));
                last_line = Instant::now();
            }
        }
    }
}
