//! Finds the ways in which a unit could notice that something is missing, and compile all the same.
//!
//! C++ has two: the preprocessor may ask about a macro, and a template may ask whether an expression is valid. The
//! unit's macros are not expanded, so each question is followed through all of their definitions.

use std::collections::{HashMap, HashSet};

use super::macros::Macro;
use crate::cxx::{
    lex::{Lexed, is_condition},
    words::*,
};

/// The code and directives of all of a unit's files.
#[derive(Default)]
pub struct Text {
    code: Vec<Vec<Word>>,
    macros: Vec<Macro>,
    /// The words of every `#if` and its like.
    conditions: Vec<Word>,
    undefined: Vec<Word>,
    /// By word, whether it is read in any code, condition or macro's body, but for those that only Windows compiles.
    used: Vec<bool>,
    /// The words after `py::` and `pybind11::`, and those namespaces themselves where any word may follow.
    in_pybind11: HashSet<Word>,
}

pub type Spellings<'a> = HashSet<&'a [u8]>;

/// What a unit can observe.
pub struct Probes<'a> {
    pub reads_counter: bool,
    /// How it can tell whether a declaration exists, if it can.
    pub detection: Option<&'static str>,
    /// The names that it reads, unless it is compiled for Windows.
    pub used: Spellings<'a>,
    /// What it names in pybind11's namespace. With `py` or `pybind11` among them, that may be anything.
    pub in_pybind11: Spellings<'a>,
    /// The macros whose existence or value it may test.
    pub tested: Spellings<'a>,
    /// Whether it may also ask for a name that `##` makes.
    pub tests_pasted_names: bool,
    /// The macros that it defines or undefines.
    pub defined: Spellings<'a>,
    /// The names that one of its macros may turn into a call, whatever they look like where they stand.
    pub called: Spellings<'a>,
    /// The functions that it may declare, which would be chosen in place of a missing overload.
    pub declared: Spellings<'a>,
    /// The words that it hands to `##`.
    pub pieces: Spellings<'a>,
    /// Whether it may be inside the namespace `torch`, or have a `using namespace` or an alias for it.
    pub opens_torch: bool,
    /// Whether it has `using namespace std`.
    pub opens_std: bool,
}

impl Text {
    pub fn add(&mut self, lexed: Lexed, text: &[u8], dictionary: &Dictionary) {
        for directive in &lexed.directives {
            let Some((command, rest)) = directive.words.split_first() else { continue };
            match dictionary.spelling(*command) {
                b"define" => self.macros.extend(Macro::parse(directive, text)),
                b"undef" => self.undefined.extend(rest),
                name if is_condition(name) => self.conditions.extend(rest),
                _ => {}
            }
        }
        self.note_uses(&lexed, dictionary);
        self.code.push(lexed.words);
    }

    fn note_uses(&mut self, lexed: &Lexed, dictionary: &Dictionary) {
        self.used.resize(dictionary.len(), false);
        // For each open `#if`, whether only Windows takes the current branch.
        let mut branches: Vec<bool> = Vec::new();
        let mut position = 0;
        for directive in &lexed.directives {
            if !branches.contains(&true) {
                self.note_words(&lexed.words[position..directive.position]);
            }
            position = directive.position;
            let spelled: Vec<&[u8]> = directive.words.iter().map(|word| dictionary.spelling(*word)).collect();
            let Some((command, rest)) = spelled.split_first() else { continue };
            if command.starts_with(b"el") || *command == b"endif" {
                branches.pop();
            }
            if !branches.contains(&true) {
                let first_read = match *command {
                    b"define" | b"undef" => 2,
                    b"include" if directive.words.get(1) == Some(&LESS) => spelled.len(),
                    _ => 1,
                };
                self.note_words(directive.words.get(first_read..).unwrap_or_default());
            }
            if is_condition(command) || *command == b"else" {
                let is_for_windows = match (*command, rest) {
                    (b"ifdef" | b"if", [b"_WIN32"]) => true,
                    (b"if", [b"defined", _, b"_WIN32", _]) => directive.words[2] == PAREN,
                    _ => false,
                };
                branches.push(is_for_windows);
            }
        }
        self.note_words(&lexed.words[position..]);
    }

    fn note_words(&mut self, words: &[Word]) {
        let mut index = 0;
        while index < words.len() {
            // Many a header repeats this line of torch's, which by itself uses nothing.
            if let [NAMESPACE, PY, EQUALS, PYBIND11, SEMICOLON, ..] = words[index..] {
                index += 5;
                continue;
            }
            self.used[words[index] as usize] = true;
            let follows_namespace = matches!(words[..index], [.., NAMESPACE] | [.., NAMESPACE, _, EQUALS]);
            // At the end of a macro's body, anything may come next.
            let may_qualify = follows_namespace || matches!(at(words, index + 1), SCOPE | NONE);
            match words[index..] {
                [PY | PYBIND11, SCOPE, name, ..] if is_name(name) => self.in_pybind11.extend([name]),
                [namespace @ (PY | PYBIND11), ..] if may_qualify || namespace == PYBIND11 => {
                    self.in_pybind11.extend([namespace]);
                }
                _ => {}
            }
            index += 1;
        }
    }

    pub fn probes<'a>(&self, dictionary: &'a Dictionary) -> Probes<'a> {
        let spell = |words: HashSet<Word>| -> Spellings<'a> {
            words.into_iter().filter(|word| is_name(*word)).map(|word| dictionary.spelling(word)).collect()
        };
        let pastes = |word: Word| word == PASTE || may_paste(dictionary.spelling(word));
        let pasters = self.macros_that(|defined| defined.body.iter().any(|word| pastes(*word)));
        let callers = self.macros_that(calls_argument);
        let own: HashSet<Word> = self.macros.iter().map(|defined| defined.name).collect();

        let mut called = HashSet::new();
        let mut declared = HashSet::new();
        let mut pieces = HashSet::new();
        let mut tested: HashSet<Word> = self.conditions.iter().copied().collect();
        let code = self.code.iter().map(|words| (&words[..], None));
        let bodies = self.macros.iter().map(|defined| (&defined.body[..], Some(defined)));
        for (words, within) in code.chain(bodies).chain([(&self.conditions[..], None)]) {
            for Argument { callee, word, is_last } in arguments(words) {
                // A macro that is passed as an argument may be any.
                let is_unknown = within.is_some_and(|defined| defined.parameter(callee).is_some());
                if is_last && (is_unknown || callers.contains(&callee)) {
                    called.insert(word);
                }
                if is_unknown || pasters.contains(&callee) || pastes(callee) {
                    pieces.insert(word);
                }
                // With `#` or `##`, a macro can tell whether its argument is one too.
                if dictionary.looks_like_macro(word)
                    && (is_unknown || own.contains(&callee) || dictionary.looks_like_macro(callee))
                {
                    tested.insert(word);
                }
            }
            for window in words.windows(3) {
                match *window {
                    [left, PASTE, right] => pieces.extend([left, right]),
                    [GREATER | STAR | AMPERSAND | AUTO, name, PAREN] => declared.extend([name]),
                    [before, name, PAREN] if is_name(before) => declared.extend([name]),
                    _ => {}
                }
            }
        }
        called.extend(self.macros.iter().filter_map(|defined| defined.body.last()));
        declared.extend(&called);

        let in_conditions = self.expansions(self.conditions.iter().copied().collect(), |_| true);
        let is_constant = |defined: &Macro| defined.parameters.is_none();
        tested = self.expansions(tested, is_constant);
        tested.extend(&in_conditions);
        Probes {
            reads_counter: self.conditions.contains(&COUNTER) || self.runs().any(|words| words.contains(&COUNTER)),
            detection: self.detection(),
            used: spell((0..).zip(&self.used).filter(|(_, is_used)| **is_used).map(|(word, _)| word).collect()),
            in_pybind11: spell(self.in_pybind11.clone()),
            tested: spell(tested),
            tests_pasted_names: in_conditions.into_iter().any(pastes),
            defined: spell(own.into_iter().chain(self.undefined.iter().copied()).collect()),
            called: spell(called),
            declared: spell(declared),
            pieces: spell(self.expansions(pieces, is_constant)),
            opens_torch: self.expansions(self.runs().flat_map(opened_namespaces).collect(), |_| true).contains(&TORCH),
            opens_std: self.runs().any(opens_std),
        }
    }

    /// Each file's code, and each macro's body.
    fn runs(&self) -> impl Iterator<Item = &[Word]> {
        self.code.iter().chain(self.macros.iter().map(|defined| &defined.body)).map(Vec::as_slice)
    }

    fn detection(&self) -> Option<&'static str> {
        if self.runs().any(|words| words.contains(&REQUIRES)) {
            return Some("it has `requires`, which can tell what torch declares");
        }
        let templates = self.macros_that(|defined| (0..defined.body.len()).any(|at| opens_template(&defined.body, at)));
        let with_operands =
            self.macros_that(|defined| (0..defined.body.len()).any(|at| takes_operand(&defined.body, at)));
        for words in self.runs() {
            let mut start = 0;
            while start < words.len() {
                let end = signature_end(words, start, &templates).unwrap_or(start);
                if (start..end).any(|index| takes_operand(words, index) || with_operands.contains(&words[index])) {
                    return Some(
                        "a template's signature has `decltype`, `sizeof` or the like, which can tell what torch declares",
                    );
                }
                start = end.max(start + 1);
            }
        }
        None
    }

    /// The macros that pass `test`, and those that use one of them, however indirectly.
    fn macros_that(&self, test: impl Fn(&Macro) -> bool) -> HashSet<Word> {
        let mut users: HashMap<Word, Vec<Word>> = HashMap::new();
        for defined in &self.macros {
            for word in defined.body.iter().filter(|word| is_name(**word)) {
                users.entry(*word).or_default().push(defined.name);
            }
        }
        closure(self.macros.iter().filter(|defined| test(defined)).map(|defined| defined.name).collect(), users)
    }

    /// `words`, and all that the macros among them which pass `test` may expand to.
    fn expansions(&self, words: HashSet<Word>, test: impl Fn(&Macro) -> bool) -> HashSet<Word> {
        let mut bodies: HashMap<Word, Vec<Word>> = HashMap::new();
        for defined in self.macros.iter().filter(|defined| test(defined)) {
            let fixed = defined.body.iter().filter(|word| defined.parameter(**word).is_none());
            bodies.entry(defined.name).or_default().extend(fixed);
        }
        closure(words, bodies)
    }
}

/// Whether it is named as macros that paste are, such as `C10_CONCATENATE` and `__CONCAT`, which are defined elsewhere.
pub fn may_paste(name: &[u8]) -> bool {
    [&b"CAT"[..], b"PASTE", b"JOIN", b"GLUE"].iter().any(|part| name.windows(part.len()).any(|window| window == *part))
}

fn closure(mut found: HashSet<Word>, mut edges: HashMap<Word, Vec<Word>>) -> HashSet<Word> {
    let mut pending: Vec<Word> = found.iter().copied().collect();
    while let Some(word) = pending.pop() {
        for next in edges.remove(&word).unwrap_or_default() {
            found.insert(next);
            pending.push(next);
        }
    }
    found
}

/// The words after each `namespace`, up to the end of that name or alias.
fn opened_namespaces(words: &[Word]) -> impl Iterator<Item = Word> {
    let is_in_name = |word: &&Word| is_name(**word) || matches!(**word, SCOPE | EQUALS);
    words.split(|word| *word == NAMESPACE).skip(1).flat_map(move |rest| rest.iter().take_while(is_in_name)).copied()
}

fn opens_std(words: &[Word]) -> bool {
    (0..words.len())
        .any(|index| matches!(words[index..], [USING, NAMESPACE, STD, ..] | [USING, NAMESPACE, SCOPE, STD, ..]))
}

/// Whether an argument that is a bare name may end up as the name of a function.
fn calls_argument(defined: &Macro) -> bool {
    (0..defined.body.len()).any(|index| {
        let before = behind(&defined.body, index, 1);
        let after = at(&defined.body, index + 1);
        let may_open_call = matches!(after, PAREN | LESS | NONE | VARIADIC) || is_name(after);
        defined.parameter(defined.body[index]).is_some() && before != HASH && (may_open_call || before == SCOPE)
    })
}

/// The first or last word of an argument. Only these get new neighbours if the callee is a macro.
struct Argument {
    callee: Word,
    word: Word,
    is_last: bool,
}

fn arguments(words: &[Word]) -> Vec<Argument> {
    let mut found = Vec::new();
    let mut callees = Vec::new();
    for (index, &word) in words.iter().enumerate() {
        let before = behind(words, index, 1);
        match word {
            PAREN => callees.push(before),
            END_PAREN => {
                callees.pop();
            }
            _ if is_name(word) => {
                let is_last = matches!(at(words, index + 1), COMMA | END_PAREN);
                if let Some(&callee) = callees.last()
                    && (is_last || matches!(before, PAREN | COMMA))
                {
                    found.push(Argument { callee, word, is_last });
                }
            }
            _ => {}
        }
    }
    found
}

/// Whether the word at `index` takes an expression or a type, and does not evaluate it.
fn takes_operand(words: &[Word], index: usize) -> bool {
    match words[index..] {
        [SIZEOF, ELLIPSIS, ..] | [DECLTYPE, PAREN, AUTO, END_PAREN, ..] => false,
        [NOEXCEPT, PAREN, ..] => true,
        [DECLTYPE | SIZEOF | ALIGNOF | GNU_ALIGNOF | GNU_DECLTYPE | TYPEOF | GNU_TYPEOF | SHORT_GNU_TYPEOF, ..] => true,
        _ => false,
    }
}

fn opens_template(words: &[Word], index: usize) -> bool {
    match words[index..] {
        [TEMPLATE, LESS, GREATER, ..] => false,
        [TEMPLATE, LESS, ..] | [END_BRACKET, LESS, CLASS | TYPENAME, ..] => true,
        _ => false,
    }
}

/// The end of the template's signature that begins at `start`, if one does. There an error only rules the template
/// out (SFINAE), and anywhere else it fails the compile. `templates` are the macros that begin a template.
fn signature_end(words: &[Word], start: usize, templates: &HashSet<Word>) -> Option<usize> {
    let earlier = |distance: usize| behind(words, start, distance);
    let is_auto_parameter = words[start] == AUTO && {
        let distance = if earlier(1) == CONST { 2 } else { 1 };
        earlier(distance) == COMMA || earlier(distance) == PAREN && !matches!(earlier(distance + 1), FOR | IF)
    };
    let is_return_type = words[start] == ARROW && (!is_name(earlier(1)) || earlier(1) == MUTABLE);
    if !is_auto_parameter && !is_return_type && !opens_template(words, start) && !templates.contains(&words[start]) {
        return None;
    }
    let mut index = start + 1;
    loop {
        index = match at(words, index) {
            // A member's call, as in `f()->g(x)`, and no type.
            PAREN if is_return_type && is_name(words[index - 1]) => return Some(index),
            PAREN | BRACKET => after_group(words, index),
            LESS => after_angles(words, index).unwrap_or(index + 1),
            NONE | SEMICOLON | BRACE | END_BRACE | END_PAREN => return Some(index.min(words.len())),
            _ => index + 1,
        };
    }
}
