//! Pages for `pip --find-links`: one for each toolkit, so that pip never sees a wheel for another.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io,
    path::{Path, PathBuf},
};

use zip::ZipArchive;

use super::{
    contents::{self, Contents},
    metadata::GENERATOR,
};
use crate::{
    platform::Compute,
    support::{Error, IoContext, Result, digest::Sha256, files, http, ui},
};

/// Lists every wheel of ours in `folder`, so that versions, systems and kernels can be added one run at a time.
pub fn write(folder: &Path) -> Result<Vec<PathBuf>> {
    let present = files::entries(folder)?;
    let with_extension =
        |wanted: &'static str| present.iter().filter(move |it| it.extension() == Some(wanted.as_ref()));
    let mut links: BTreeMap<String, String> = BTreeMap::new();
    for wheel in with_extension("whl") {
        let toolkits = toolkits(files::open(wheel)?)
            .doing("read", wheel)
            .map_err(|error| error.hint("remove it, or pack it again"))?;
        if toolkits.is_empty() {
            ui::notice(format_args!("{} is on no page: it holds no variant", wheel.display()));
            continue;
        }
        let link = link(&files::name(wheel), Sha256::of_file(wheel)?);
        for toolkit in toolkits {
            *links.entry(toolkit).or_default() += &link;
        }
    }
    let pages: BTreeMap<PathBuf, String> =
        links.iter().map(|(toolkit, links)| (folder.join(format!("{toolkit}.html")), page(toolkit, links))).collect();
    let is_ours = |path: &&PathBuf| files::read_text(path).is_ok_and(|text| text.starts_with(&head()));
    let (ours, others): (Vec<_>, Vec<_>) = with_extension("html").partition(is_ours);
    if let Some(path) = others.iter().find(|path| pages.contains_key(**path)) {
        return Err(Error::new(format!("{} is in the way of an index page", path.display())).hint("move it"));
    }
    ours.iter().filter(|path| !pages.contains_key(**path)).try_for_each(|stale| files::remove(stale))?;
    pages.into_iter().map(|(path, text)| files::write_atomic(&path, text).map(|()| path)).collect()
}

/// Whether `path` is a wheel that we packed.
pub(super) fn is_our_wheel(path: &Path) -> bool {
    files::open(path).is_ok_and(|wheel| toolkits(wheel).is_ok_and(|toolkits| !toolkits.is_empty()))
}

/// None for a wheel that is not ours.
fn toolkits(wheel: File) -> io::Result<BTreeSet<String>> {
    let mut archive = ZipArchive::new(io::BufReader::new(wheel))?;
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index)?;
        let is_contents =
            entry.name_raw().splitn(2, |&byte| byte == b'/').nth(1) == Some(contents::FILE_NAME.as_bytes());
        drop(entry);
        if is_contents && let Ok(contents) = serde_json::from_reader::<_, Contents>(archive.by_index(index)?) {
            return Ok(contents.computes().map(Compute::tag).collect());
        }
    }
    Ok(BTreeSet::new())
}

fn head() -> String {
    format!(
        "<!DOCTYPE html>\n<html>\n<head>\n<meta charset=\"utf-8\">\n<meta name=\"generator\" content=\"{GENERATOR}\">\n"
    )
}

fn page(toolkit: &str, links: &str) -> String {
    format!("{}<title>Wheels for {toolkit}</title>\n</head>\n<body>\n{links}</body>\n</html>\n", head())
}

fn link(name: &str, sha256: Sha256) -> String {
    let text = name.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!("<a href=\"{}#sha256={sha256}\">{text}</a><br>\n", http::percent_encode(name))
}
