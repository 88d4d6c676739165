//! Reads what C++ registers with torch and Python, and gives that the build's names.

use std::collections::{BTreeMap, BTreeSet};

use super::edits::Edits;
use crate::{
    built::audit::registrations::{Call, Constants, Purpose::*, calls},
    cxx::{self, Token},
    plan::{NAME_MACRO, pybind11::MODULE_MACRO},
};

/// The source that is the library's entry point, unless a `PYBIND11_MODULE` is.
pub const ENTRY_SOURCE: &str = "torch-ext/entry_point.cpp";
pub const ENTRY_TEXT: &str =
    "// Lets Python import the library.\n#include \"registration.h\"\n\nREGISTER_EXTENSION(TORCH_EXTENSION_NAME)\n";

/// For each op namespace of the project, what follows the build's ops name in its place. One has nothing.
pub type Namespaces = BTreeMap<String, String>;

/// What the files of one library register. Ops are `namespace::name`, and `namespace::` stands for any there.
#[derive(Default)]
pub struct Registrations {
    pub defined: BTreeSet<String>,
    pub implemented: BTreeSet<String>,
    /// For each `PYBIND11_MODULE`, whether it is certain to be compiled and has the build's name.
    pub python_modules: Vec<bool>,
}

/// A use of one of torch's macros that open a block of registrations.
pub struct LibraryBlock<'a> {
    name: &'a Token<'a>,
    pub namespace: &'a Token<'a>,
}

impl LibraryBlock<'_> {
    fn is_implementation(&self) -> bool {
        self.name.as_str().contains("_IMPL")
    }

    /// `extension_name` is what the project's build gave [`NAME_MACRO`].
    fn old_namespace<'a>(&'a self, extension_name: &'a str) -> &'a str {
        if self.namespace.is(NAME_MACRO) { extension_name } else { self.namespace.as_str() }
    }
}

/// The blocks among `tokens`, without those in a macro whose parameter is the namespace.
pub fn blocks<'a>(tokens: &'a [Token<'a>]) -> Vec<LibraryBlock<'a>> {
    let mut found = Vec::new();
    for (index, window) in tokens.windows(3).enumerate() {
        let [name, opening, namespace] = window else { continue };
        let kind = name.as_str().trim_start_matches("STABLE_").trim_end_matches("_EXPAND");
        let is_block = ["TORCH_LIBRARY", "TORCH_LIBRARY_FRAGMENT", "TORCH_LIBRARY_IMPL"].contains(&kind);
        if is_block && opening.is("(") && !is_of_macro(&tokens[..index], namespace) {
            found.push(LibraryBlock { name, namespace });
        }
    }
    found
}

/// Whether `word` is a parameter of the macro that is being defined at the end of `before`.
fn is_of_macro(before: &[Token], word: &Token) -> bool {
    let Some(directive) = word.directive else { return false };
    let mut own = before.iter().rev().take_while(|token| token.directive == Some(directive));
    before.last().is_some_and(|token| token.is("define")) || own.any(|token| token.text == word.text)
}

/// The calls that give torch an op's name or schema.
fn op_names(tokens: &[Token]) -> Vec<Call> {
    let mut found = calls(tokens, &Constants::default());
    found.retain(|it| !it.text.is_empty() && matches!(it.purpose, OpInLibrary | OpByItself | Lookup));
    found
}

impl Registrations {
    pub fn add(&mut self, text: &[u8], extension_name: &str) {
        let tokens = cxx::tokens(text);
        let blocks = blocks(&tokens);
        let entries: Vec<&[Token]> = tokens.windows(3).filter(|it| it[0].is(MODULE_MACRO) && it[1].is("(")).collect();
        self.python_modules.extend(entries.iter().map(|entry| entry[0].is_certain && entry[2].is(NAME_MACRO)));
        for block in &blocks {
            let namespace = block.old_namespace(extension_name);
            if block.is_implementation() {
                self.implemented.insert(format!("{namespace}::"));
            } else if block.namespace.is(NAME_MACRO) || !may_be_macro(&tokens, namespace) {
                self.defined.insert(format!("{namespace}::"));
            }
        }
        let has_old_interface = tokens.iter().any(|token| token.is("RegisterOperators"));
        for Call { purpose, callee, text, span, .. } in op_names(&tokens) {
            let name = text.split('(').next().unwrap_or_default().trim_end();
            let block = blocks.iter().rfind(|block| block.name.start < span.start);
            if purpose == OpInLibrary
                && let Some(block) = block
                && !entries.iter().any(|entry| (block.name.start..span.start).contains(&entry[0].start))
            {
                let ops = if callee == "def" { &mut self.defined } else { &mut self.implemented };
                let name = name.rsplit("::").next().unwrap_or(name);
                ops.insert(format!("{}::{name}", block.old_namespace(extension_name)));
            } else if purpose == OpByItself
                && has_old_interface
                && let Some((namespace, _)) = name.split_once("::")
            {
                self.defined.extend([name.to_owned(), format!("{namespace}::")]);
            }
        }
    }
}

/// One in capitals may be another file's macro. `_C` is a usual namespace.
fn may_be_macro(tokens: &[Token], name: &str) -> bool {
    let is_in_capitals = name.len() > 2 && !name.contains(char::is_lowercase);
    is_in_capitals || tokens.windows(2).any(|pair| pair[0].is("define") && pair[1].is(name))
}

/// `submodule` is the new name of its `PYBIND11_MODULE`. It is empty if that stays the library's entry point.
pub fn rename(text: &[u8], namespaces: &Namespaces, extension_name: &str, submodule: &str, edits: &mut Edits) {
    let tokens = cxx::tokens(text);
    for block in blocks(&tokens) {
        let Some(ending) = namespaces.get(block.old_namespace(extension_name)) else { continue };
        // These two macros take a namespace that is itself a macro.
        let kind = if block.is_implementation() { "IMPL" } else { "FRAGMENT" };
        let stable = if block.name.as_str().starts_with("STABLE_") { "STABLE_" } else { "" };
        edits.replace(block.name.span(), format!("{stable}TORCH_LIBRARY_{kind}"));
        let joined = format!("C10_CONCATENATE({NAME_MACRO}, {ending})");
        edits.replace(block.namespace.span(), if ending.is_empty() { NAME_MACRO } else { &joined });
    }
    for call in op_names(&tokens) {
        if let Some((namespace, _)) = call.text.split_once("::")
            && let Some((ending, quote)) = namespaces.get(namespace).zip(call.quote)
            && text[quote + 1..].starts_with(namespace.as_bytes())
        {
            edits.replace(quote..quote + 1 + namespace.len(), format!("C10_STRINGIZE({NAME_MACRO}) \"{ending}"));
        }
    }
    for window in tokens.windows(4).filter(|it| it[1].is("(") && it[0].directive.is_none()) {
        if window[0].is("REGISTER_EXTENSION") {
            let comment = format!("/* The entry point is in {ENTRY_SOURCE}. */");
            edits.replace(window[0].start..window[3].span().end, comment);
        } else if window[0].is(MODULE_MACRO) && !submodule.is_empty() {
            edits.replace(window[2].span(), submodule);
        }
    }
    renew_dispatches(&tokens, edits);
}

/// Older extensions give `AT_DISPATCH_...` a tensor's `type()`, which torch no longer takes.
fn renew_dispatches(tokens: &[Token], edits: &mut Edits) {
    for start in (0..tokens.len()).filter(|&index| tokens[index].as_str().starts_with("AT_DISPATCH_")) {
        // The type is the argument before the name, which is a string.
        let length = tokens[start..].iter().position(|token| token.as_str().starts_with('"') || token.is("["));
        if let [.., dot, name, opening, closing, comma] = &tokens[start..start + length.unwrap_or(0)]
            && [dot, name, opening, closing, comma].map(Token::as_str) == [".", "type", "(", ")", ","]
        {
            edits.replace(name.span(), "scalar_type");
        }
    }
}
