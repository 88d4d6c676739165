//! Parses Python source without running it.

use std::{mem, panic, path::Path, thread};

use ruff_python_ast::{
    Expr, PySourceType, Stmt,
    token::TokenKind,
    visitor::{Visitor, walk_expr},
};
use ruff_python_parser::{Mode, lexer};
use ruff_text_size::TextRange;

use super::{Error, IoContext, Result, error::Place, files};

/// CPython's own limits.
const MAX_BRACKETS: usize = 200;
const MAX_INDENTS: usize = 100;
/// Of an expression's tree. This is far beyond what CPython compiles.
const MAX_DEPTH: usize = 25_000;
/// Walking and dropping a tree recurse as deep as it is. Only the part of a stack that is used takes memory.
const STACK_SIZE: usize = 256 << 20;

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

/// Whether the statement is a string by itself.
pub fn is_docstring(statement: &Stmt) -> bool {
    matches!(statement, Stmt::Expr(it) if it.value.is_string_literal_expr())
}

/// Parses the file and lends its tree to `look`.
pub fn inspect<T: Send>(path: &Path, look: impl FnOnce(&Module) -> T + Send) -> Result<T> {
    let text = &files::read_text(path)?.replace('\r', "\n");
    let too_deep = || {
        Error::new(format!("{} is nested more deeply than Python allows", path.display()))
            .hint("split the deepest expression or block")
    };
    if has_too_many_levels(text) {
        return Err(too_deep());
    }
    let parse = move || {
        let parsed = ruff_python_parser::parse_unchecked_source(text, PySourceType::Python);
        let mut limit = DepthLimit::default();
        limit.visit_body(parsed.suite());
        if limit.is_exceeded {
            mem::forget(parsed);
            return Err(too_deep());
        }
        let module = Module { body: parsed.suite(), path, text };
        match parsed.errors().first() {
            Some(cause) => Err(Error::new(format!("invalid Python: {}", cause.error)).at(module.place(cause.location))),
            None => Ok(look(&module)),
        }
    };
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, parse).doing("parse", path)?;
        parser.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

fn has_too_many_levels(text: &str) -> bool {
    let mut tokens = lexer::lex(text, Mode::Module);
    let mut brackets = 0;
    let mut indents = 0;
    while brackets <= MAX_BRACKETS && indents < MAX_INDENTS {
        match tokens.next_token() {
            TokenKind::EndOfFile => return false,
            TokenKind::Indent => indents += 1,
            TokenKind::Dedent => indents = indents.saturating_sub(1),
            TokenKind::Lpar | TokenKind::Lsqb | TokenKind::Lbrace => brackets += 1,
            TokenKind::Rpar | TokenKind::Rsqb | TokenKind::Rbrace => brackets = brackets.saturating_sub(1),
            _ => {}
        }
    }
    true
}

#[derive(Default)]
struct DepthLimit {
    depth: usize,
    is_exceeded: bool,
}

impl Visitor<'_> for DepthLimit {
    fn visit_expr(&mut self, expression: &Expr) {
        self.is_exceeded |= self.depth == MAX_DEPTH;
        if !self.is_exceeded {
            self.depth += 1;
            walk_expr(self, expression);
            self.depth -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn statements(source: impl AsRef<[u8]>) -> Result<usize> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.py");
        files::write(&path, source).unwrap();
        inspect(&path, |module| module.body.len())
    }

    #[test]
    fn reads_files_as_people_save_them() {
        assert_eq!(statements("\u{feff}a = 1\r\nb = 2\r\n").unwrap(), 2);
        assert_eq!(statements("a = 1\rb = 2").unwrap(), 2);
        assert!(statements(b"# coding: latin-1\na = '\xe9'\n").unwrap_err().to_string().contains("a.py:2"));
        assert!(statements("a = 1\r\ndef f(:\r\n").unwrap_err().to_string().contains("a.py:2"));
    }

    #[test]
    fn no_nesting_overflows_the_stack() {
        for step in ["-", "1+", "a.", "lambda a, b: ", "a if b else ", "not ", "2**"] {
            assert_eq!(statements(format!("{}x", step.repeat(5_000))).unwrap(), 1, "{step}");
            assert!(statements(format!("{}x", step.repeat(60_000))).unwrap_err().message().contains("nested"));
        }
        let chains_in_brackets = format!("{}1{}", "(".repeat(150), format!("{},)", "+1".repeat(1_000)).repeat(150));
        assert!(statements(chains_in_brackets).unwrap_err().message().contains("nested"));
        assert!(statements("(".repeat(100_000)).unwrap_err().message().contains("nested"));
        assert_eq!(statements(format!("[{}]", "(1, -2), ".repeat(20_000))).unwrap(), 1);
    }
}
