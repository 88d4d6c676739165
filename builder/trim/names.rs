//! What a unit's own text mentions.

use std::collections::{BTreeSet, HashMap};

use super::{
    lex::lex,
    macros::Macro,
    mention::{Usage, mentions},
    words::{Dictionary, INCLUDE, OTHER, Word},
};

/// The most pieces that a name is taken to be pasted from.
const MOST_PIECES: usize = 4;

/// The identifiers and header paths in a unit's sources, headers and command line.
#[derive(Clone, Debug, Default)]
pub struct Names {
    /// With each way in which it may be used.
    pub(super) words: HashMap<Box<[u8]>, Vec<Usage>>,
    pub(super) headers: BTreeSet<String>,
    /// For each chain of `##`, the pieces that are not arguments.
    pastes: BTreeSet<Vec<Box<[u8]>>>,
}

fn contains(text: &[u8], part: &[u8]) -> bool {
    part.is_empty() || text.windows(part.len()).any(|window| window == part)
}

impl Names {
    /// Takes a source file, or a command line with one argument a line.
    pub fn add(&mut self, text: &[u8]) {
        let mut dictionary = Dictionary::default();
        let lexed = lex(text, &mut dictionary);
        let (includes, others): (Vec<_>, Vec<_>) =
            lexed.directives.iter().partition(|directive| directive.words.first() == Some(&INCLUDE));
        includes
            .iter()
            .flat_map(|include| &include.words)
            .for_each(|word| self.add_word(dictionary.spelling(*word), Usage::Local));
        let directives = others.iter().flat_map(|directive| directive.words.iter().skip(1).chain(&[OTHER]));
        let words: Vec<Word> = directives.chain(&lexed.words).copied().collect();
        for same in mentions(&words, None, &dictionary).chunk_by(|left, right| left.word == right.word) {
            let is_declared = same[0].usage == Usage::Local;
            for mention in same {
                // The unit's macros are not expanded, so any other word may end up as a call.
                let usage = match mention.usage {
                    Usage::Local | Usage::Plain | Usage::Type | Usage::Pointer | Usage::Callable if is_declared => {
                        Usage::Local
                    }
                    Usage::Member | Usage::EmptyMember | Usage::Foreign => Usage::Member,
                    Usage::InAten => Usage::InAten,
                    _ => Usage::Call,
                };
                self.add_word(dictionary.spelling(mention.word), usage);
            }
        }

        // A path counts in any directive, since `#include` may be given a macro.
        for directive in &lexed.directives {
            self.add_paths(&text[directive.span.clone()]);
            for pieces in Macro::parse(directive, text).iter().flat_map(Macro::pastes) {
                self.pastes.insert(pieces.iter().map(|piece| dictionary.spelling(*piece).into()).collect());
            }
        }
        text.split(|byte| *byte == b'\n').for_each(|line| self.add_argument(line));
    }

    /// A command line has one argument a line. In it `//` opens no comment, and `-DNAME` mentions `NAME`.
    fn add_argument(&mut self, line: &[u8]) {
        if matches!(line, [b'-', ..] | [.., b'.', b'h'] | [.., b'.', b'c', b'u', b'h']) {
            self.add_paths(line);
        }
        if let (true, Some(definition)) = (line.starts_with(b"-"), memchr::memmem::find(line, b"-D")) {
            let words = line[definition + 2..].split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_');
            words.for_each(|word| self.add_word(word, Usage::Call));
            if contains(line, b"##") {
                self.pastes.insert(Vec::new());
            }
        }
    }

    pub fn merge(&mut self, other: &Names) {
        for (word, usages) in &other.words {
            usages.iter().for_each(|usage| self.add_word(word, *usage));
        }
        self.headers.extend(other.headers.iter().cloned());
        self.pastes.extend(other.pastes.iter().cloned());
    }

    fn add_word(&mut self, word: &[u8], usage: Usage) {
        match self.words.get_mut(word) {
            Some(usages) if usages.contains(&usage) => {}
            Some(usages) => usages.push(usage),
            None if word.is_empty() => {}
            None => {
                // Such as `C10_CONCATENATE` and `__CONCAT`, which are defined elsewhere.
                if [&b"CAT"[..], b"PASTE", b"JOIN", b"GLUE"].iter().any(|part| contains(word, part)) {
                    self.pastes.insert(Vec::new());
                }
                self.words.insert(word.into(), vec![usage]);
            }
        }
    }

    fn add_paths(&mut self, text: &[u8]) {
        let runs = text.split(|byte| !byte.is_ascii_alphanumeric() && !b"_-./".contains(byte));
        self.headers.extend(runs.filter(|run| run.contains(&b'/')).map(|run| String::from_utf8_lossy(run).into()));
    }

    /// Whether `##` could make `name` out of several of the unit's words.
    pub(super) fn could_paste(&self, name: &[u8]) -> bool {
        self.pastes.iter().any(|pieces| pieces.iter().all(|piece| contains(name, piece)))
            && self.splits(name, MOST_PIECES)
    }

    fn splits(&self, name: &[u8], pieces: usize) -> bool {
        let splits_at = |cut: usize| self.words.contains_key(&name[..cut]) && self.splits(&name[cut..], pieces - 1);
        pieces < MOST_PIECES && self.words.contains_key(name) || pieces > 1 && (1..name.len()).any(splits_at)
    }
}
