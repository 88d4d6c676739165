//! Reads the page on which a package index lists one package's files (PEP 503).
//!
//! uv can say where a wheel is only in a lock file, for which it downloads every wheel that is listed without a hash.
//! PyTorch's nightlies and AMD's wheels are listed so.

use url::Url;

use super::{
    download::{self, Address},
    mirrors::with_credentials,
};
use crate::support::{Result, digest::Sha256, http};

/// A wheel on an index.
#[derive(Clone)]
pub struct IndexedWheel {
    pub file: String,
    pub url: String,
    /// What the index says, if anything.
    pub sha256: Option<Sha256>,
    /// Whether its makers have withdrawn it.
    pub is_yanked: bool,
}

impl IndexedWheel {
    pub fn name(&self) -> WheelName<'_> {
        WheelName::of(&self.file)
    }
}

/// What a wheel's file name starts with.
#[derive(PartialEq, Eq)]
pub struct WheelName<'a> {
    /// With `_` for `-`.
    pub package: &'a str,
    pub version: &'a str,
}

impl<'a> WheelName<'a> {
    pub fn of(file: &'a str) -> Self {
        let mut parts = file.split('-');
        Self { package: parts.next().unwrap_or_default(), version: parts.next().unwrap_or_default() }
    }

    /// What follows the `+` of its version, such as `rocm7.14.0`.
    pub fn label(&self) -> Option<&'a str> {
        self.version.split_once('+').map(|(_, label)| label)
    }

    pub fn is_nightly(&self) -> bool {
        self.version.contains(".dev")
    }
}

/// The wheels of `package` on the index at `index`. `None` if it shows us no page for that package.
pub fn wheels(index: &Address, package: &str) -> Result<Option<Vec<IndexedWheel>>> {
    let Some(mut wheels) = files(index, package)? else { return Ok(None) };
    wheels.retain(|it| it.file.ends_with(".whl"));
    Ok(Some(wheels))
}

/// Like [`wheels`], with the source archives too.
pub fn files(index: &Address, package: &str) -> Result<Option<Vec<IndexedWheel>>> {
    let folder = format!("{}/", package.to_lowercase().replace(['_', '.'], "-"));
    let address = Address { url: http::join(&index.url, &folder), setting: index.setting.clone() };
    let Some(page) = download::page(&address, &format!("the list of {package}"))? else { return Ok(None) };
    let mut wheels = linked_files(&page.text, page.url);
    for wheel in &mut wheels {
        wheel.url = with_credentials(&wheel.url, &index.url);
    }
    Ok(Some(wheels))
}

/// `base` is where the page was found.
pub fn linked_files(html: &str, mut base: Url) -> Vec<IndexedWheel> {
    let Ok(document) = tl::parse(html, tl::ParserOptions::default()) else { return Vec::new() };
    let mut wheels = Vec::new();
    for tag in document.nodes().iter().filter_map(tl::Node::as_tag) {
        let Some(target) = tag.attributes().get("href").flatten() else { continue };
        let Ok(mut url) = base.join(&html_escape::decode_html_entities(&target.as_utf8_str())) else { continue };
        if tag.name().as_bytes() == b"base" {
            base = url;
            continue;
        }
        let file = http::file_name(url.as_str());
        // A page must not have us read this machine's files.
        if http::origin(url.as_str()).is_some() {
            let sha256 = url.fragment().and_then(|fragment| fragment.strip_prefix("sha256=")?.parse().ok());
            url.set_fragment(None);
            let is_yanked = tag.attributes().contains("data-yanked");
            wheels.push(IndexedWheel { file, url: url.into(), sha256, is_yanked });
        }
    }
    wheels
}
