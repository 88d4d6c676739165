//! Finds the calls in C++ text that give torch a name as a string, and works out that string where it is a constant.
//!
//! No symbol holds such a name, and an optimiser may spread it over several instructions. So the source is read.

use std::{collections::HashMap, ops::Range};

use crate::cxx::Token;

/// How many macros and variables are followed for one string, in all. It also ends `#define A A`.
const MAX_STEPS: u32 = 64;

/// What stands around a string without changing it.
const WRAPPERS: [&str; 9] =
    ["+", "::", "std", "string", "torch", "c10", "schema", "TORCH_SELECTIVE_NAME", "TORCH_SELECTIVE_SCHEMA"];

/// What the string is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The namespace of a library that may define ops.
    Definitions,
    /// The namespace of a library that only implements ops.
    Implementations,
    /// The namespace of a custom class.
    Class,
    /// An op's name or schema for `def` or `impl`. It need not have a namespace.
    OpInLibrary,
    /// The same for `RegisterOperators`, where it must have one.
    OpByItself,
    /// The name of an op that is looked up.
    Lookup,
    /// The Python module with an op's fake implementation.
    PythonModule,
}

pub struct Call {
    pub purpose: Purpose,
    /// The function, type or macro that takes the string.
    pub callee: String,
    /// The start of the string, as far as it is constant.
    pub text: String,
    pub is_whole: bool,
    /// The string's first token.
    pub span: Range<usize>,
    /// The offset of its opening quote, if it starts with an ordinary literal in the call itself.
    pub quote: Option<usize>,
    /// Whether it is compiled whatever the macros are.
    pub is_certain: bool,
}

/// The macros and variables of a unit, each with the tokens from its value on. One that is given two values has none.
#[derive(Default)]
pub struct Constants<'a>(HashMap<&'a str, Option<&'a [Token<'a>]>>);

impl<'a> Constants<'a> {
    pub fn add(&mut self, tokens: &'a [Token<'a>]) {
        for index in 0..tokens.len() {
            let (name, value) = match &tokens[index..] {
                [define, name, rest @ ..] if define.is("define") && define.directive.is_some() => {
                    (name, &rest[..rest.iter().take_while(|token| token.directive == define.directive).count()])
                }
                [name, equals, rest @ ..] if equals.is("=") => (name, rest),
                [name, open, close, equals, rest @ ..] if open.is("[") && close.is("]") && equals.is("=") => {
                    (name, rest)
                }
                _ => continue,
            };
            self.0.entry(name.as_str()).and_modify(|known| *known = None).or_insert(Some(value));
        }
    }

    /// Appends to `text` the string that `tokens` start with. False if it goes on with something unknown.
    fn spell(&self, tokens: &[Token], steps_left: &mut u32, text: &mut String) -> bool {
        let mut depth = 0;
        for token in tokens {
            match token.as_str() {
                "(" | "{" => depth += 1,
                ")" | "}" if depth > 0 => depth -= 1,
                ")" | "}" | "," | ";" => break,
                word if WRAPPERS.contains(&word) => {}
                word => {
                    if let Some(literal) = token.string().or(token.raw_string().map(str::trim_start)) {
                        text.push_str(literal);
                        continue;
                    }
                    let Some(Some(value)) = self.0.get(word) else { return false };
                    let Some(fewer) = steps_left.checked_sub(1) else { return false };
                    *steps_left = fewer;
                    if !self.spell(value, steps_left, text) {
                        return false;
                    }
                }
            }
        }
        true
    }
}

pub fn calls(tokens: &[Token], constants: &Constants) -> Vec<Call> {
    let mut found = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        let before = index.checked_sub(1).map_or("", |index| tokens[index].as_str());
        let Some((purpose, argument)) = name_argument(before, token.as_str(), &tokens[index + 1..]) else { continue };
        let Some(first) = argument.first() else { continue };
        let mut text = String::new();
        let mut steps_left = MAX_STEPS;
        let is_whole = if !token.as_str().starts_with("MAKE_TORCH_LIBRARY") {
            constants.spell(argument, &mut steps_left, &mut text) && !text.is_empty()
        } else if token.directive.is_none() {
            // These macros make a string of their argument without expanding it.
            text.push_str(first.as_str());
            true
        } else {
            false
        };
        let unwrapped = argument.iter().find(|it| !it.is("(") && !WRAPPERS.contains(&it.as_str()));
        let quote = unwrapped.filter(|it| it.string().is_some()).map(|it| it.start);
        let callee = token.as_str().to_owned();
        found.push(Call { purpose, callee, text, is_whole, span: first.span(), quote, is_certain: token.is_certain });
    }
    found
}

/// If `word` starts a call that takes a name: what the name is for, and the tokens from the name on.
fn name_argument<'a>(before: &str, word: &str, after: &'a [Token<'a>]) -> Option<(Purpose, &'a [Token<'a>])> {
    let is_method = before == "." || before == "->";
    Some(match word {
        // The first argument of a library's constructor, as in `torch::Library::DEF`.
        "DEF" | "FRAGMENT" if before == "::" => (Purpose::Definitions, library_arguments(after)?),
        "IMPL" if before == "::" => (Purpose::Implementations, library_arguments(after)?),
        "MAKE_TORCH_LIBRARY" | "aoti_torch_library_init_def" | "aoti_torch_library_init_fragment" => {
            (Purpose::Definitions, past("(", after)?)
        }
        "MAKE_TORCH_LIBRARY_IMPL" | "aoti_torch_library_init_impl" => (Purpose::Implementations, past("(", after)?),
        // As a method it takes the library's namespace.
        "class_" if !is_method && before != "template" => {
            (Purpose::Class, constructor_arguments(past_template_arguments(after)?)?)
        }
        "def" | "impl" if is_method => (Purpose::OpInLibrary, past("(", after)?),
        "op" | "schema" if is_method => (Purpose::OpByItself, past("(", after)?),
        "RegisterOperators" | "Operator" | "OperatorGenerator" => (Purpose::OpByItself, constructor_arguments(after)?),
        "findSchemaOrThrow" | "aoti_torch_call_dispatcher" | "torch_call_dispatcher" => {
            (Purpose::Lookup, past("(", after)?)
        }
        "set_python_module" | "impl_abstract_pystub" if is_method => (Purpose::PythonModule, past("(", after)?),
        _ => return None,
    })
}

fn past<'a>(word: &str, tokens: &'a [Token<'a>]) -> Option<&'a [Token<'a>]> {
    let (first, rest) = tokens.split_first()?;
    first.is(word).then_some(rest)
}

/// The four arguments that a library takes after its kind. They are counted, since another enum may have a `DEF` too.
fn library_arguments<'a>(tokens: &'a [Token<'a>]) -> Option<&'a [Token<'a>]> {
    let arguments = past(",", tokens)?;
    let mut depth = 0;
    let mut count = 1;
    for token in arguments {
        match token.as_str() {
            "(" | "{" => depth += 1,
            ")" | "}" if depth == 0 => break,
            ")" | "}" => depth -= 1,
            "," if depth == 0 => count += 1,
            _ => {}
        }
    }
    (count == 4).then_some(arguments)
}

fn past_template_arguments<'a>(tokens: &'a [Token<'a>]) -> Option<&'a [Token<'a>]> {
    let inside = past("<", tokens)?;
    let mut depth = 0;
    for (index, token) in inside.iter().enumerate() {
        match token.as_str() {
            "<" => depth += 1,
            ">" if depth == 0 => return Some(&inside[index + 1..]),
            ">" => depth -= 1,
            _ => {}
        }
    }
    None
}

/// After a type's name: the arguments of a temporary, or of a variable that is declared.
fn constructor_arguments<'a>(tokens: &'a [Token<'a>]) -> Option<&'a [Token<'a>]> {
    let opening = tokens.iter().take(2).position(|token| token.is("(") || token.is("{"))?;
    Some(&tokens[opening + 1..])
}

#[cfg(test)]
mod tests {
    use super::{Purpose::*, *};
    use crate::cxx;

    #[test]
    fn a_constant_name_is_found_however_it_is_spelled() {
        const REST: &str = ", std::nullopt, __FILE__, __LINE__);";
        for (source, purpose, text, is_whole) in [
            ("torch::Library a(torch::Library::DEF, \"x\"REST", Definitions, "x", true),
            ("#define N \"x\"\nnew Library(Library::Kind::FRAGMENT, N \"y\"REST", Definitions, "xy", true),
            ("const char n[] = \"x\"; Library a{Library::IMPL, std::string(n)REST", Implementations, "x", true),
            ("Library(Library::DEF, \"x\" STRINGIFY(TORCH_EXTENSION_NAME)REST", Definitions, "x", false),
            ("#define A A\nLibrary(Library::DEF, AREST", Definitions, "", false),
            ("n = \"x\"; n = own(); Library(Library::DEF, nREST", Definitions, "", false),
            ("auto a = MAKE_TORCH_LIBRARY(TORCH_EXTENSION_NAME);", Definitions, "TORCH_EXTENSION_NAME", true),
            ("static torch::class_<A<int>> a(\"x\", \"A\");", Class, "x", true),
            ("m.def(TORCH_SELECTIVE_SCHEMA(\"x::f()\"));", OpInLibrary, "x::f()", true),
            ("m->impl(R\"(x::f)\", f);", OpInLibrary, "x::f", true),
            ("static torch::RegisterOperators a(\"x::\" + name, f);", OpByItself, "x::", false),
            ("d.findSchemaOrThrow(\"x::f\", \"\");", Lookup, "x::f", true),
            ("m.impl_abstract_pystub(\"k.fakes\");", PythonModule, "k.fakes", true),
        ] {
            let source = source.replace("REST", REST);
            let tokens = cxx::tokens(source.as_bytes());
            let mut constants = Constants::default();
            constants.add(&tokens);
            let found = calls(&tokens, &constants);
            let found: Vec<_> = found.iter().map(|call| (call.purpose, call.text.as_str(), call.is_whole)).collect();
            assert_eq!(found, [(purpose, text, is_whole)], "{source}");
        }
        for source in ["m.class_<A>(\"A\");", "f(Mode::DEF, \"x\");", "// m.def(\"x::f\")"] {
            assert!(calls(&cxx::tokens(source.as_bytes()), &Constants::default()).is_empty(), "{source}");
        }
    }

    #[test]
    fn macros_that_multiply_each_other_are_not_followed_to_their_end() {
        let mut text = "#define M0 \"a\"\n".to_owned();
        for level in 1..8 {
            text += &format!("#define M{level} {}\n", format!("M{} ", level - 1).repeat(100));
        }
        text += "m.def(M7); m.def(M0 M0);";
        let tokens = cxx::tokens(text.as_bytes());
        let mut constants = Constants::default();
        constants.add(&tokens);
        let found = calls(&tokens, &constants);
        assert_eq!((found[0].is_whole, found[1].is_whole, found[1].text.as_str()), (false, true, "aa"));
    }
}
