//! What a unit's own text mentions.

use std::collections::{BTreeSet, HashSet};

use super::{
    lex::lex,
    mention::{Usage, mentions},
    words::{Dictionary, INCLUDE, OTHER, Word},
};

/// The most pieces that a name is taken to be pasted from.
const MOST_PIECES: usize = 4;

/// The identifiers and header paths in a unit's sources, headers and command line.
#[derive(Clone, Debug, Default)]
pub struct Names {
    pub(super) words: HashSet<Box<[u8]>>,
    /// Those that may be functions: all but the ones that a file declares as variables and never calls or qualifies.
    pub(super) callable: HashSet<Box<[u8]>>,
    pub(super) headers: BTreeSet<String>,
}

impl Names {
    pub fn add(&mut self, text: &[u8]) {
        let mut dictionary = Dictionary::default();
        let lexed = lex(text, &mut dictionary);
        let (includes, others): (Vec<_>, Vec<_>) =
            lexed.directives.iter().partition(|directive| directive.words.first() == Some(&INCLUDE));
        includes
            .iter()
            .flat_map(|include| &include.words)
            .for_each(|word| self.add_word(dictionary.spelling(*word), false));
        let directives = others.iter().flat_map(|directive| directive.words.iter().skip(1).chain(&[OTHER]));
        let words: Vec<Word> = directives.chain(&lexed.words).copied().collect();
        for same in mentions(&words, None, &dictionary).chunk_by(|left, right| left.word == right.word) {
            let is_variable = same[0].usage == Usage::Local
                && same.iter().all(|mention| {
                    matches!(
                        mention.usage,
                        Usage::Local | Usage::Type | Usage::Pointer | Usage::Plain | Usage::Callable
                    )
                });
            self.add_word(dictionary.spelling(same[0].word), !is_variable);
        }

        // A path counts in any directive, since `#include` may be given a macro.
        for directive in &lexed.directives {
            self.add_paths(&text[directive.span.clone()]);
        }
        // On a command line, `//` opens no comment, quotes may be the shell's, and `-DNAME` mentions `NAME`.
        for line in text.split(|byte| *byte == b'\n') {
            let mut arguments = line.split(|byte| byte.is_ascii_whitespace() || *byte == 0);
            if arguments.any(|argument| matches!(argument, [b'-', b'D' | b'i' | b'-', _, ..])) || line.ends_with(b"h") {
                self.add_paths(line);
            }
        }
        for definition in memchr::memmem::find_iter(text, b"-D") {
            let line = text[definition + 2..].split(|byte| *byte == b'\n').next().unwrap_or_default();
            let words = line.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_');
            words.for_each(|word| self.add_word(word, true));
        }
    }

    pub fn merge(&mut self, other: &Names) {
        self.words.extend(other.words.iter().cloned());
        self.callable.extend(other.callable.iter().cloned());
        self.headers.extend(other.headers.iter().cloned());
    }

    fn add_word(&mut self, word: &[u8], is_callable: bool) {
        if word.is_empty() {
            return;
        }
        self.words.insert(word.into());
        if is_callable {
            self.callable.insert(word.into());
        }
    }

    fn add_paths(&mut self, text: &[u8]) {
        let runs = text.split(|byte| !byte.is_ascii_alphanumeric() && !b"_-./".contains(byte));
        self.headers.extend(runs.filter(|run| run.contains(&b'/')).map(|run| String::from_utf8_lossy(run).into()));
    }

    /// Whether `##` could make `name` out of several of the unit's words.
    pub(super) fn could_paste(&self, name: &[u8]) -> bool {
        self.splits(name, MOST_PIECES)
    }

    fn splits(&self, name: &[u8], pieces: usize) -> bool {
        let splits_at = |cut: usize| self.words.contains(&name[..cut]) && self.splits(&name[cut..], pieces - 1);
        pieces < MOST_PIECES && self.words.contains(name) || pieces > 1 && (1..name.len()).any(splits_at)
    }
}
