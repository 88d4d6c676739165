//! Parses Python source without running it.
//!
//! Walking and dropping a syntax tree recurse as deep as the tree is. So the tokens are counted first, for a bound on
//! that depth, and the tree lives and dies on a thread whose stack is sized from the bound.

use std::{mem, panic, path::Path, thread};

use ruff_python_ast::{Expr, Stmt, token::TokenKind};
use ruff_python_parser::{Mode, lexer};
use ruff_text_size::TextRange;

use super::{Error, IoContext, Result, error::Place, files};

/// CPython's own limits.
const MAX_BRACKETS: usize = 200;
const MAX_INDENTS: usize = 100;
/// Far beyond what CPython compiles.
const MAX_DEPTH: usize = 50_000;

const BASE_STACK: usize = 4 << 20;
const STACK_PER_LEVEL: usize = 4 << 10;

pub struct Module<'a> {
    pub body: &'a [Stmt],
    path: &'a Path,
    /// With LF for every line ending, and no byte-order mark.
    pub text: &'a str,
}

impl Module<'_> {
    pub fn place(&self, range: TextRange) -> Place {
        Place::new(self.path, self.text, range.into())
    }
}

/// `name` of `name` and of `anything.name`.
pub fn last_name(expression: &Expr) -> Option<&str> {
    match expression {
        Expr::Name(name) => Some(&name.id),
        Expr::Attribute(attribute) => Some(&attribute.attr),
        _ => None,
    }
}

/// Parses the file and lends its tree to `look`.
pub fn inspect<T: Send>(path: &Path, look: impl FnOnce(&Module) -> T + Send) -> Result<T> {
    let text = &read(path)?;
    let depth = depth_bound(text).ok_or_else(|| {
        Error::new(format!("{} is nested more deeply than Python allows", path.display()))
            .hint("split the deepest expression or block")
    })?;
    let parse = move || match ruff_python_parser::parse_module(text) {
        Ok(parsed) => Ok(look(&Module { body: parsed.suite(), path, text })),
        Err(cause) => Err(Error::new(format!("invalid Python: {}", cause.error)).at(Place::new(
            path,
            text,
            cause.location.into(),
        ))),
    };
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(BASE_STACK + depth * STACK_PER_LEVEL);
        let parser = builder.spawn_scoped(scope, parse).doing("parse", path)?;
        parser.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

fn read(path: &Path) -> Result<String> {
    let bytes = files::read(path)?;
    let text = if str::from_utf8(&bytes).is_err() && declares_other_encoding(&bytes) {
        // Python's syntax is ASCII, so reading any such encoding as Latin-1 keeps the structure.
        bytes.iter().copied().map(char::from).collect::<String>().replace("\r\n", "\n")
    } else {
        files::read_text(path)?
    };
    Ok(text.replace('\r', "\n"))
}

/// Whether a coding line (PEP 263) names something other than UTF-8.
fn declares_other_encoding(bytes: &[u8]) -> bool {
    bytes.split(|&byte| byte == b'\n').take(2).any(|line| {
        let line = String::from_utf8_lossy(line).to_lowercase();
        let declared = line.split_once("coding:").or_else(|| line.split_once("coding="));
        line.trim_start().starts_with('#') && declared.is_some_and(|(_, name)| !name.trim_start().starts_with("utf"))
    })
}

/// What is known of the depth of one logical line, or of one pair of brackets in it.
#[derive(Default)]
struct Level {
    /// Tokens since the last comma, each of which may add a node above the others.
    run: usize,
    longest_run: usize,
    /// Counted apart, because the commas between their parameters start no new run.
    lambdas: usize,
    deepest_inner: usize,
}

impl Level {
    fn depth(&self) -> usize {
        self.longest_run.max(self.run) + self.lambdas + self.deepest_inner
    }
}

/// A bound on the depth of any expression, or `None` if Python would refuse the nesting.
fn depth_bound(text: &str) -> Option<usize> {
    let mut tokens = lexer::lex(text, Mode::Module);
    let (mut level, mut outer) = (Level::default(), Vec::<Level>::new());
    let (mut indents, mut deepest) = (0_usize, 0);
    while outer.len() <= MAX_BRACKETS && indents < MAX_INDENTS {
        match tokens.next_token() {
            TokenKind::EndOfFile => {
                let unfinished = level.depth() + outer.iter().map(Level::depth).sum::<usize>();
                return Some(unfinished.max(deepest)).filter(|&depth| depth <= MAX_DEPTH);
            }
            TokenKind::Indent => indents += 1,
            TokenKind::Dedent => indents = indents.saturating_sub(1),
            TokenKind::Newline if outer.is_empty() => deepest = deepest.max(mem::take(&mut level).depth()),
            TokenKind::Lambda => level.lambdas += 1,
            TokenKind::Comma => level.longest_run = level.longest_run.max(mem::take(&mut level.run)),
            TokenKind::Lpar | TokenKind::Lsqb | TokenKind::Lbrace => outer.push(mem::take(&mut level)),
            TokenKind::Rpar | TokenKind::Rsqb | TokenKind::Rbrace => {
                if let Some(around) = outer.pop() {
                    let inner = mem::replace(&mut level, around).depth();
                    level.deepest_inner = level.deepest_inner.max(inner);
                    level.run += 1;
                }
            }
            TokenKind::String | TokenKind::Comment | TokenKind::NonLogicalNewline => {}
            _ => level.run += 1,
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use ruff_python_ast::visitor::Visitor;

    use super::*;

    struct Walk;

    impl Visitor<'_> for Walk {}

    fn statements(source: impl AsRef<[u8]>) -> Result<usize> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.py");
        files::write(&path, source).unwrap();
        inspect(&path, |module| {
            Walk.visit_body(module.body);
            module.body.len()
        })
    }

    #[test]
    fn reads_files_as_people_save_them() {
        assert_eq!(statements("\u{feff}a = 1\r\nb = 2\r\n").unwrap(), 2);
        assert_eq!(statements("a = 1\rb = 2").unwrap(), 2);
        assert_eq!(statements(b"#!/bin/python\n# -*- coding: latin-1 -*-\na = '\xe9'\n").unwrap(), 1);
        assert!(statements(b"# coding: utf-8\na = '\xe9'\n").unwrap_err().to_string().contains("a.py:2"));
        assert!(statements("a = 1\r\ndef f(:\r\n").unwrap_err().to_string().contains("a.py:2"));
    }

    #[test]
    fn no_nesting_overflows_the_stack() {
        for step in ["-", "1+", "a.", "lambda a, b: ", "a if b else ", "f() or not ", "2**"] {
            assert_eq!(statements(format!("{}x", step.repeat(5_000))).unwrap(), 1, "{step}");
            assert!(statements(format!("{}x", step.repeat(60_000))).unwrap_err().message().contains("nested"));
        }
        let chains_in_brackets = format!("{}1{}", "(".repeat(150), format!("{},)", "+1".repeat(1_000)).repeat(150));
        assert!(statements(chains_in_brackets).unwrap_err().message().contains("nested"));
        assert!(statements("(".repeat(100_000)).unwrap_err().message().contains("nested"));
        assert_eq!(statements(format!("[{}]", "(1, -2), ".repeat(20_000))).unwrap(), 1);
    }
}
