//! A token for the Hub, and the places where the official Python client keeps one.

use std::{env, fs, io, path::PathBuf};

use ureq::http::HeaderValue;

use crate::support::{Error, IoContext, Result, text, variables};

/// It has no `Debug` and no `Display`, so that it cannot slip into a message.
#[derive(Clone, PartialEq, Eq)]
pub struct HubToken {
    pub(super) secret: String,
    /// The variable or file that it came from.
    pub source: String,
    /// Whether a trusted publisher got it by an exchange. It then lasts an hour, and another can be had.
    pub is_exchanged: bool,
}

impl HubToken {
    /// The token in a variable, or else the one that `hf auth login` has stored.
    pub fn stored() -> Result<Option<Self>> {
        for name in TOKEN_VARIABLES {
            if let Some(token) = Self::from_variable(name)? {
                return Ok(Some(token));
            }
        }
        let Some(path) = stored_paths().next() else { return Ok(None) };
        match fs::read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            // Not `read_text`, whose errors quote the file.
            read => Self::new(&String::from_utf8_lossy(&read.doing("read", &path)?), &path.display().to_string()),
        }
    }

    pub fn missing() -> Error {
        let error = Error::new("found no token for the Hub");
        if variables::is_on(DISABLE) {
            return error.hint(format!("unset {DISABLE}, which forbids looking for one"));
        }
        let file = stored_paths().next().map(|path| format!(" and {}", path.display())).unwrap_or_default();
        error
            .note(format!("looked in HF_TOKEN, HUGGING_FACE_HUB_TOKEN{file}"))
            .hint("set HF_TOKEN to a token with write access, or run `hf auth login`")
    }

    pub fn header(&self) -> HeaderValue {
        let mut value = HeaderValue::from_str(&format!("Bearer {}", self.secret)).expect("`new` admits only ASCII");
        value.set_sensitive(true);
        value
    }

    /// For what a server says, which may echo the request.
    pub fn hide_in(&self, text: &str) -> String {
        text.replace(&self.secret, "<token>")
    }

    pub fn new(text: &str, source: &str) -> Result<Option<Self>> {
        let secret = text::split_mark(text).1.trim().replace(['\r', '\n'], "");
        if !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::new(format!("the token in {source} has spaces or characters outside ASCII"))
                .hint("put the token there alone, as UTF-8"));
        }
        Ok((!secret.is_empty()).then(|| Self { secret, source: source.to_owned(), is_exchanged: false }))
    }

    pub fn from_variable(name: &str) -> Result<Option<Self>> {
        Self::new(&variables::text(name).unwrap_or_default(), name)
    }
}

pub const TOKEN_VARIABLES: [&str; 2] = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"];
pub const DISABLE: &str = "HF_HUB_DISABLE_IMPLICIT_TOKEN";

/// Every file in which the Python client may have stored tokens.
pub fn token_files() -> Vec<PathBuf> {
    stored_paths().flat_map(|path| [path.with_file_name("stored_tokens"), path]).collect()
}

/// The first is the one that counts.
fn stored_paths() -> impl Iterator<Item = PathBuf> {
    let path = |name| {
        let given = variables::path(name)?;
        match given.strip_prefix("~") {
            Ok(rest) => Some(env::home_dir()?.join(rest)),
            Err(_) => Some(given),
        }
    };
    let caches = path("XDG_CACHE_HOME").into_iter().chain(env::home_dir().map(|home| home.join(".cache")));
    let homes = path("HF_HOME").into_iter().chain(caches.map(|cache| cache.join("huggingface")));
    path("HF_TOKEN_PATH").into_iter().chain(homes.map(|home| home.join("token")))
}
