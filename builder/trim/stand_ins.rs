//! Chooses among the stand-ins of `lib/trim/stand-ins.h`, which explains them.

use super::{Names, directives::Role, index::Index, reach::Reached, words::Word};
use crate::support::assets;

pub struct StandIn {
    pub headers: Vec<&'static str>,
    pub text: &'static str,
}

/// The stand-ins that will do for a unit, given the files that it includes and the words that they need.
pub fn usable(index: &Index, included: &[bool], reached: &Reached, names: &Names) -> Vec<StandIn> {
    let by_unit: Vec<&[u8]> = names.words.keys().map(|word| &**word).collect();
    let spell = |mentioned: &[bool]| -> Vec<&[u8]> {
        let words = (0..).zip(mentioned).filter(|(_, is_mentioned)| **is_mentioned);
        words.map(|(word, _): (Word, _)| index.dictionary.spelling(word)).collect()
    };
    let (anywhere, in_std) = (spell(&reached.mentioned), spell(&reached.mentioned_in_std));
    let files = || index.files_among(included);
    let lines = files().flat_map(|file| &file.lines);
    let foreign =
        lines.filter_map(|line| if let Role::IncludeForeign(path) = &line.role { Some(&**path) } else { None });
    let headers: Vec<&str> =
        foreign.chain(files().map(|file| &file.path).chain(&names.headers).map(String::as_str)).collect();

    let sections = assets::text("trim/stand-ins.h").split("// instead of:").skip(1);
    let all = sections.filter_map(|section| section.split_once('\n'));
    all.map(|(headers, text)| StandIn { headers: headers.split_whitespace().collect(), text })
        .filter(|stand_in| {
            let by_torch = if stand_in.headers[0].ends_with(".h") { &anywhere } else { &in_std };
            let is_other = |header: &&&str| !stand_in.headers.contains(header);
            let clashes = |folder: &str| headers.iter().filter(is_other).any(|header| header.starts_with(folder));
            !stand_in.list("// needed by:").any(|pattern| matches(pattern, &by_unit) || matches(pattern, by_torch))
                && !stand_in.list("// needed in a unit by:").any(|pattern| matches(pattern, &by_unit))
                && !stand_in.list("// needed beside:").any(clashes)
        })
        .collect()
}

impl StandIn {
    /// Where it stands in an overlay.
    pub fn path(&self) -> String {
        format!("kernel-builder-stand-ins/{}", self.headers[0])
    }

    fn list(&self, label: &str) -> impl Iterator<Item = &'static str> {
        self.text.lines().filter_map(move |line| line.strip_prefix(label)).flat_map(str::split_whitespace)
    }
}

fn matches(pattern: &str, words: &[&[u8]]) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => words.iter().any(|word| word.starts_with(prefix.as_bytes())),
        None => words.contains(&pattern.as_bytes()),
    }
}
