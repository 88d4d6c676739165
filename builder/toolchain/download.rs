//! Downloads one file: resumed, retried and hash-checked.

use std::{
    fs::{self, File},
    io::{Read, Write},
    path::Path,
    sync::Mutex,
    time::{Duration, Instant},
};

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

/// `to` appears only when it is whole, and has the hash if one is given.
pub fn fetch(address: &Address, name: &str, size: Option<u64>, sha256: Option<Sha256>, to: &Path) -> Result<()> {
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
        let failure = match attempt(&agent, &address.url, &part, size, &bar) {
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

fn attempt(
    agent: &ureq::Agent,
    url: &str,
    part: &Path,
    size: Option<u64>,
    bar: &indicatif::ProgressBar,
) -> Result<(), DownloadFailure> {
    if let Some(path) = url.strip_prefix("file://") {
        return Ok(files::copy(Path::new(&http::percent_decode(path)), part)?);
    }
    // The client would take the user's name in `http://user:pass/word@host` for the host, and send it the rest.
    if url::Url::parse(url).is_err() {
        return Err(DownloadFailure::Final("that is not an address".to_owned()));
    }
    let have = fs::metadata(part).map_or(0, |found| found.len());
    if size.is_some_and(|size| have >= size) {
        return Ok(());
    }
    let mut request = agent.get(url);
    if have > 0 {
        request = request.header("Range", format!("bytes={have}-"));
    }
    let response = request.call().map_err(|cause| match cause {
        ureq::Error::Timeout(_) => DownloadFailure::Silent("the server does not answer".to_owned()),
        ureq::Error::BadUri(_) | ureq::Error::Http(_) => DownloadFailure::Final("that is not an address".to_owned()),
        _ => DownloadFailure::Passing(cause.to_string()),
    })?;
    let status = response.status();
    let (mut file, mut position) = match status.as_u16() {
        200 => (files::create(part)?, 0),
        206 => (File::options().create(true).append(true).open(part).doing("write", part)?, have),
        416 => {
            files::remove(part)?;
            return Err(DownloadFailure::Passing("the server cannot resume it".to_owned()));
        }
        401 | 403 => {
            return Err(DownloadFailure::Final(format!("the server answered {status}; it may want credentials")));
        }
        code if retry::is_passing(code) => {
            return Err(DownloadFailure::Passing(format!("the server answered {status}")));
        }
        _ => return Err(DownloadFailure::Final(format!("the server answered {status}"))),
    };
    if let (None, Some(length)) = (size, response.body().content_length()) {
        bar.set_length(position + length);
    }
    // A byte too many is enough to fail the hash, and an endless reply must not fill the disk.
    let mut body = response.into_body().into_reader().take(size.map_or(u64::MAX, |size| size + 1 - position));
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
        file.write_all(&buffer[..length]).doing("write", part)?;
        position += length as u64;
        bar.set_position(position);
        if !ui::has_terminal() && last_line.elapsed() > ui::PLAIN_INTERVAL {
            ui::status("Downloading", format_args!("{}: {} so far", bar.message(), size::show(position)));
            last_line = Instant::now();
        }
    }
}
