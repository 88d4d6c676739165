//! Finds an archive's address. Wheels are found by a pinned `uv`, so the user's index settings apply.

use std::{env, path::Path, sync::OnceLock};

use url::Url;

use super::{Toolchains, catalogue::Origin, download::Address};
use crate::support::{Error, Result, files, http, process::Command, secrets, variables};

const CHANNEL_VARIABLE: &str = "KERNEL_BUILDER_CONDA_CHANNEL";
const INDEX_HINT: &str =
    "for another package index, set UV_DEFAULT_INDEX or PIP_INDEX_URL (credentials go in the address)";

/// conda-forge, or the user's mirror of it.
pub fn conda_channel() -> String {
    let channel = variables::text(CHANNEL_VARIABLE).unwrap_or_else(|| env!("DEFAULT_CONDA_CHANNEL").to_owned());
    channel.trim_end_matches('/').to_owned()
}

pub fn locate(toolchains: &Toolchains, origin: &Origin) -> Result<Address> {
    Ok(match origin {
        Origin::Conda(path) => Address {
            url: http::join(&conda_channel(), path),
            setting: format!("for a mirror of conda-forge, set {CHANNEL_VARIABLE} (credentials go in the address)"),
        },
        Origin::Wheel(file) => Address { url: wheel_url(toolchains, file)?, setting: INDEX_HINT.to_owned() },
        Origin::Url(url) => Address { url: url.clone(), setting: "check its `url` in kernel-builder.toml".to_owned() },
        Origin::Path(path) => return Err(Error::new(format!("{} is not a download", path.display()))),
    })
}

/// Whether a variable tells a program how to reach the network.
pub fn is_network_variable(name: &str) -> bool {
    name.starts_with("SSL_") || name.to_ascii_lowercase().ends_with("_proxy") || name == "NETRC"
}

/// The pinned `uv`, with the user's settings for it and for pip.
pub fn uv(toolchains: &Toolchains) -> Result<Command> {
    let program = toolchains.tool("uv")?.join("bin/uv");
    let wanted =
        |name: &str| name.starts_with("UV_") || name.starts_with("XDG_") || name == "HOME" || is_network_variable(name);
    let mut uv = Command::new(program)
        .inheriting(wanted)
        // An address that is broken over two lines could not have its token hidden.
        .variable("UV_NO_WRAP", "1")
        .variable("UV_SYSTEM_CERTS", "1")
        .variable("UV_PYTHON_DOWNLOADS", "never");
    if let Some(index) = index() {
        uv = uv.variable("UV_DEFAULT_INDEX", index);
    }
    if let Some(seconds) = variables::text(http::TIMEOUT_VARIABLE) {
        uv = uv.variable("UV_HTTP_TIMEOUT", seconds);
    }
    Ok(uv)
}

fn wheel_url(toolchains: &Toolchains, file: &str) -> Result<String> {
    /// What uv said when the index stayed silent. Other wheels do not wait for it again.
    static SILENCE: OnceLock<String> = OnceLock::new();
    let failure = |what: &str, said: &str| {
        Error::new(format!("cannot find {file}: {what}")).note(secrets::hide_in_mirrors(said.trim())).hint(INDEX_HINT)
    };
    let silent = |said: &String| {
        failure("the package index does not answer", said)
            .hint(format!("{} sets the seconds to wait", http::TIMEOUT_VARIABLE))
    };
    if let Some(said) = SILENCE.get() {
        return Err(silent(said));
    }
    let python = toolchains.tool("python-3.12")?.join("bin/python3.12");
    let scratch = toolchains.cache.scratch()?;
    let (wanted, answer) = (scratch.folder.join("wanted.txt"), scratch.folder.join("pylock.toml"));
    let mut parts = file.split('-');
    files::write(&wanted, format!("{}=={}", parts.next().unwrap_or_default(), parts.next().unwrap_or_default()))?;
    let platform = if file.contains("aarch64") { "aarch64-manylinux_2_28" } else { "x86_64-manylinux_2_28" };

    let finished = uv(toolchains)?
        .arguments([
            "pip",
            "compile",
            "--quiet",
            "--no-deps",
            "--no-cache",
            "--no-build",
            "--python-platform",
            platform,
        ])
        .arguments([wanted, "--python".into(), python, "--output-file".into(), answer.clone()])
        .run()?;
    if !finished.status.success() && finished.output.contains("timed out") {
        return Err(silent(SILENCE.get_or_init(|| finished.output)));
    }
    let failure = |what: &str| failure(what, &finished.output);
    if !finished.status.success() {
        return Err(failure("the package index did not give it"));
    }
    let lock: toml_edit::DocumentMut =
        files::read_text(&answer)?.parse().map_err(|_| failure("uv's answer is not TOML"))?;
    let wheels = lock.get("packages").and_then(|packages| packages.get(0)?.get("wheels")?.as_array());
    let urls = wheels.into_iter().flatten().filter_map(|wheel| {
        let text = |key| wheel.as_inline_table()?.get(key)?.as_str();
        text("url")
            .map(str::to_owned)
            .or_else(|| Some(format!("file://{}", scratch.folder.join(text("path")?).display())))
    });
    let mut urls = urls.filter(|url| http::percent_decode(&http::redact(url)).ends_with(&format!("/{file}")));
    let url = urls.next().ok_or_else(|| failure("the package index has other builds of that version only"))?;
    Ok(with_credentials(&url, &index().unwrap_or_default()))
}

/// uv leaves the index's credentials out of its answer. They go back in for that origin alone.
fn with_credentials(url: &str, index: &str) -> String {
    let (Ok(mut parsed), Ok(index)) = (Url::parse(url), Url::parse(index)) else { return url.to_owned() };
    let is_added = parsed.origin() == index.origin()
        && parsed.set_username(index.username()).is_ok()
        && parsed.set_password(index.password()).is_ok();
    if is_added { parsed.into() } else { url.to_owned() }
}

/// The index that the environment or pip's configuration names. uv reads its own files.
pub fn index() -> Option<String> {
    if let Some(index) = ["UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"].into_iter().find_map(variables::text) {
        return Some(index);
    }
    let home = env::home_dir().unwrap_or_default();
    let user = variables::path("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
    let standard = [user.join("pip/pip.conf"), home.join(".pip/pip.conf"), "/etc/pip.conf".into()];
    variables::path("PIP_CONFIG_FILE").into_iter().chain(standard).find_map(|path| pips_index(&path))
}

fn pips_index(path: &Path) -> Option<String> {
    // pip takes backslashes and quotes as they are, and a value may go on in indented lines.
    let options = ini::ParseOption {
        enabled_quote: false,
        enabled_escape: false,
        enabled_indented_mutiline_value: true,
        ..ini::ParseOption::default()
    };
    let settings = ini::Ini::load_from_str_opt(&files::read_text(path).ok()?, options).ok()?;
    for section in ["install", "global"] {
        if let Some(index) = ["index-url", "index_url"].iter().find_map(|key| settings.get_from(Some(section), key)) {
            return Some(index.trim().to_owned());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::with_credentials;

    #[test]
    fn credentials_go_only_to_the_index_itself() {
        let index = "https://me:secret@mirror.example/simple";
        assert_eq!(with_credentials("https://mirror.example/a.whl", index), "https://me:secret@mirror.example/a.whl");
        for other in ["https://mirror.example.net/a.whl", "http://mirror.example/a.whl", "https://cdn.example/a.whl"] {
            assert_eq!(with_credentials(other, index), other);
        }
    }
}
