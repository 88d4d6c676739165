//! Bounds the time, memory and stack that a card's template can take.
//!
//! The template engine recurses as deep as an expression or a value is nested. The number of tokens bounds the first
//! and the number of steps the second, as long as no value holds itself. The stack is sized for both.

use std::{
    collections::BTreeSet,
    panic,
    path::Path,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use minijinja::{
    ErrorKind,
    machinery::{Span, Token, tokenize},
    syntax::SyntaxConfig,
};

use crate::support::{Error, IoContext, Result, error::Place, files};

const MAX_TEMPLATE_MEBIBYTES: u64 = 1;
const MAX_CARD_MEBIBYTES: usize = 2;
/// The names, literals and operators in all tags together.
const MAX_TOKENS: usize = 10_000;
/// The engine's fuel. A step is one instruction, or 64 bytes that are made or read.
pub const MAX_STEPS: u64 = 100_000;
/// One step can take for ever: it may print or compare a list that holds one list twice, many levels deep.
const MAX_SECONDS: u64 = 5;
/// Only the part that is used takes memory.
const STACK: usize = 256 << 20;

/// What stands between the delimiters of one tag.
type Tag<'a> = Vec<(Token<'a>, Span)>;

/// Reads the template, unless it is too large to be meant.
pub fn read(path: &Path) -> Result<String> {
    let found = files::open(path)?.metadata().doing("read", path)?;
    if found.len() > MAX_TEMPLATE_MEBIBYTES << 20 {
        return Err(Error::new(format!("{} is larger than the limit of {MAX_TEMPLATE_MEBIBYTES} MiB", path.display()))
            .hint("link to images and long tables in place of embedding them"));
    }
    files::read_text(path)
}

/// Refuses a template that could nest an expression or a value beyond the stack.
pub fn check_tags(path: &Path, template: &str, syntax: SyntaxConfig) -> Result<()> {
    let place = |span: Span| Place::new(path, template, span.start_offset as usize..span.end_offset as usize);
    let mut tags: Vec<Tag> = Vec::new();
    let mut count = 0;
    // The parser stops at the same fault as the lexer, and reports it.
    for (token, span) in tokenize(template, false, syntax).map_while(Result::ok) {
        match token {
            Token::BlockStart | Token::VariableStart => tags.push(Tag::new()),
            Token::BlockEnd | Token::VariableEnd | Token::TemplateData(_) => {}
            _ if count == MAX_TOKENS => {
                return Err(Error::new(format!("the card's tags hold more than the limit of {MAX_TOKENS} tokens"))
                    .at(place(span))
                    .hint("write what never changes as plain text, and what repeats as a loop"));
            }
            _ => {
                count += 1;
                tags.last_mut().expect("a tag has been opened").push((token, span));
            }
        }
    }
    if let Some(span) = namespace_as_value(&tags) {
        return Err(Error::new("a namespace whose fields are set may be used only through its fields")
            .at(place(span))
            .note("otherwise it could come to hold itself, and be nested without end")
            .hint(
                "make it with `{% set ns = namespace() %}` and write `ns.field`; macros below that line see it too",
            ));
    }
    Ok(())
}

/// Finds where a namespace that the template changes is, or could be, a value like any other.
/// Setting a field is the only way to change a value, and so the only way to make one hold itself.
fn namespace_as_value(tags: &[Tag]) -> Option<Span> {
    let mut changed = BTreeSet::new();
    for tag in tags.iter().filter(|tag| matches!(tag[..], [(Token::Ident("set"), _), ..])) {
        let end = tag.iter().position(|(token, _)| matches!(token, Token::Assign | Token::Pipe)).unwrap_or(tag.len());
        for tokens in tag[..end].windows(3) {
            match tokens {
                [(Token::Dot, _), (_, span), (Token::Dot, _)] => return Some(*span),
                [_, (Token::Ident(name), _), (Token::Dot, _)] => drop(changed.insert(*name)),
                _ => {}
            }
        }
    }
    for tag in tags {
        let token = |index: usize| tag.get(index).map(|(token, _)| token);
        for (index, (current, span)) in tag.iter().enumerate() {
            let is_changed = matches!(current, Token::Ident(name) if changed.contains(name));
            let is_field = index > 0 && matches!(token(index - 1), Some(Token::Dot));
            let has_field = matches!(token(index + 1), Some(Token::Dot | Token::BracketOpen));
            let is_made_here = index == 1 && makes_namespace(tag);
            if is_changed && !is_field && !has_field && !is_made_here {
                return Some(*span);
            }
        }
    }
    None
}

/// Whether the tag is `set NAME = namespace(...)` and nothing more.
fn makes_namespace(tag: &Tag) -> bool {
    let tokens: Vec<&Token> = tag.iter().map(|(token, _)| token).collect();
    let [Token::Ident("set"), _, Token::Assign, Token::Ident("namespace"), Token::ParenOpen, rest @ ..] = &tokens[..]
    else {
        return false;
    };
    let mut depth = 1;
    for (index, token) in rest.iter().enumerate() {
        match token {
            Token::ParenOpen => depth += 1,
            Token::ParenClose if depth == 1 => return index + 1 == rest.len(),
            Token::ParenClose => depth -= 1,
            _ => {}
        }
    }
    // The parser reports the missing bracket.
    true
}

/// Runs `render` on a stack that holds whatever the limits allow. The engine's values must be dropped there too.
///
/// A render that is out of time cannot be stopped. It ends with the program, which the error must therefore end.
pub fn confined(path: &Path, render: impl FnOnce() -> Result<String> + Send + 'static) -> Result<String> {
    let (sender, receiver) = mpsc::channel();
    let renderer = thread::Builder::new().stack_size(STACK).spawn(move || drop(sender.send(render())));
    let renderer = renderer.doing("render", path)?;
    match receiver.recv_timeout(Duration::from_secs(MAX_SECONDS)) {
        Ok(card) => card,
        Err(RecvTimeoutError::Timeout) => {
            Err(Error::new(format!("{} takes longer than the limit of {MAX_SECONDS} seconds", path.display()))
                .hint("look for a value that holds copies of itself, many levels deep"))
        }
        Err(RecvTimeoutError::Disconnected) => panic::resume_unwind(renderer.join().expect_err("it sent nothing")),
    }
}

/// The error to show if `cause` says that the engine has reached one of its limits.
pub fn exceeded(path: &Path, cause: &minijinja::Error) -> Option<Error> {
    let (problem, hint) = match (cause.kind(), cause.detail()) {
        (ErrorKind::OutOfFuel, _) => (
            format!("takes more than the limit of {MAX_STEPS} steps"),
            "shorten its loops and the values that it makes",
        ),
        (_, Some("template exceeds maximum recursion limits")) => {
            ("is nested deeper than the limit of 150 levels".to_owned(), "give inner parts a name with {% set %}")
        }
        (_, Some("recursion limit exceeded")) => {
            ("recurses deeper than the limit of 500 levels".to_owned(), "give the macro or loop a case that ends it")
        }
        _ => return None,
    };
    Some(Error::new(format!("{} {problem}", path.display())).hint(hint))
}

/// Refuses a rendered card that is too large to be meant.
pub fn check_card(path: &Path, card: &str) -> Result<()> {
    if card.len() > MAX_CARD_MEBIBYTES << 20 {
        return Err(Error::new(format!(
            "{} renders to more than the limit of {MAX_CARD_MEBIBYTES} MiB",
            path.display()
        ))
        .hint("shorten its loops and the values that it prints"));
    }
    Ok(())
}
