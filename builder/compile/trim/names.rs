//! What a unit's own text mentions.

use std::collections::{BTreeSet, HashMap};

use memchr::memmem;

use super::{
    foreign::ForeignFolders,
    macros::Macro,
    mention::{NameUsage, mentions},
    probes::{Probes, Text, may_paste},
};
use crate::cxx::{
    lex::lex,
    search::DirectiveLine,
    words::{Dictionary, INCLUDE, OTHER, Word},
};

/// The most words that a name is taken to be pasted from, besides those that we see handed to `##`.
const MOST_PIECES: usize = 4;

/// The identifiers and header paths in a unit's sources, headers and command line.
#[derive(Default)]
pub struct Names {
    /// With each way in which it may be used.
    pub(super) words: HashMap<Box<[u8]>, Vec<NameUsage>>,
    pub(super) headers: BTreeSet<String>,
    /// For each chain of `##`, the pieces that are not arguments.
    pastes: BTreeSet<Vec<Box<[u8]>>>,
    dictionary: Dictionary,
    text: Text,
    /// The compiler's and the toolkit's headers, among which are those that have stand-ins.
    pub system: ForeignFolders,
    /// Libraries such as CUTLASS, whose conditions count as the unit's.
    pub libraries: ForeignFolders,
    /// Whether it is compiled with Python's own Python.h, as a project's units are. A kernel has ours in front of it.
    pub is_projects: bool,
    /// Whether a folder within Python's is on its include path, so that a header of any name may be Python's.
    pub searches_within_python: bool,
}

impl Names {
    /// Takes a source file, or a command line with one argument a line.
    pub fn add(&mut self, text: &[u8]) {
        let mut dictionary = std::mem::take(&mut self.dictionary);
        let lexed = lex(text, &mut dictionary);
        let (includes, others): (Vec<_>, Vec<_>) =
            lexed.directives.iter().partition(|directive| directive.words.first() == Some(&INCLUDE));
        for word in includes.iter().flat_map(|include| &include.words) {
            self.add_word(dictionary.spelling(*word), NameUsage::Local);
        }
        let directives = others.iter().flat_map(|directive| directive.words.iter().skip(1).chain(&[OTHER]));
        let words: Vec<Word> = directives.chain(&lexed.words).copied().collect();
        for same in mentions(&words, None, &dictionary).chunk_by(|left, right| left.word == right.word) {
            let is_declared = same[0].usage == NameUsage::Local;
            for mention in same {
                use NameUsage::*;
                // The unit's macros are not expanded, so any other word may end up as a call.
                let usage = match mention.usage {
                    Local | Plain | Type | Pointer | Callable if is_declared => Local,
                    Member | EmptyMember | Foreign => Member,
                    InAten | InPybind11 => mention.usage,
                    _ => Call,
                };
                self.add_word(dictionary.spelling(mention.word), usage);
            }
        }

        // A path counts in any directive, since `#include` may be given a macro.
        for directive in &lexed.directives {
            let line = &text[directive.span.clone()];
            self.add_paths(line);
            if directive.words.first() == Some(&INCLUDE) {
                self.headers.extend(DirectiveLine(line).header().map(str::to_owned));
            }
            for pieces in Macro::parse(directive, text).iter().flat_map(Macro::pastes) {
                self.pastes.insert(pieces.iter().map(|piece| dictionary.spelling(*piece).into()).collect());
            }
        }
        self.text.add(lexed, text, &dictionary);
        self.dictionary = dictionary;
        text.split(|byte| *byte == b'\n').for_each(|line| self.add_argument(line));
    }

    pub(super) fn probes(&self) -> Probes<'_> {
        self.text.probes(&self.dictionary)
    }

    /// A command line has one argument a line. In it `//` opens no comment, and `-DNAME` mentions `NAME`.
    fn add_argument(&mut self, line: &[u8]) {
        if matches!(line, [b'-', ..] | [.., b'.', b'h'] | [.., b'.', b'c', b'u', b'h']) {
            self.add_paths(line);
        }
        if line.starts_with(b"-")
            && let Some(option) = memmem::find(line, b"-D")
        {
            let definition = &line[option + 2..];
            DirectiveLine(definition).words().for_each(|word| self.add_word(word, NameUsage::Call));
            if memmem::find(line, b"##").is_some() {
                self.pastes.insert(Vec::new());
            }
            let mut directive = [b"#define ", definition].concat();
            if let Some(equals) = memchr::memchr(b'=', &directive) {
                directive[equals] = b' ';
            }
            let lexed = lex(&directive, &mut self.dictionary);
            self.text.add(lexed, &directive, &self.dictionary);
        }
    }

    fn add_word(&mut self, word: &[u8], usage: NameUsage) {
        match self.words.get_mut(word) {
            Some(usages) if usages.contains(&usage) => {}
            Some(usages) => usages.push(usage),
            None if word.is_empty() => {}
            None => {
                if may_paste(word) {
                    self.pastes.insert(Vec::new());
                }
                self.words.insert(word.into(), vec![usage]);
            }
        }
    }

    fn add_paths(&mut self, text: &[u8]) {
        let runs = text.split(|byte| !byte.is_ascii_alphanumeric() && !b"_-./".contains(byte));
        let is_path = |run: &&[u8]| run.contains(&b'/') || run.ends_with(b".h") || run.ends_with(b".hpp");
        self.headers.extend(runs.filter(is_path).map(|run| String::from_utf8_lossy(run).into()));
    }

    /// Whether `##` could make `name` out of several of the unit's words.
    pub(super) fn could_paste(&self, name: &[u8], probes: &Probes) -> bool {
        if !self.pastes.iter().any(|pieces| pieces.iter().all(|piece| memmem::find(name, piece).is_some())) {
            return false;
        }
        // By length, the fewest words that count towards the limit and make up the start of the name.
        let mut fewest = vec![usize::MAX; name.len() + 1];
        fewest[0] = 0;
        for start in 0..name.len() {
            if fewest[start] > MOST_PIECES {
                continue;
            }
            let last_end = if start == 0 { name.len() - 1 } else { name.len() };
            for end in start + 1..=last_end {
                let piece = &name[start..end];
                if self.words.contains_key(piece) {
                    fewest[end] = fewest[end].min(fewest[start] + usize::from(!probes.pieces.contains(piece)));
                }
            }
        }
        fewest[name.len()] <= MOST_PIECES
    }
}
