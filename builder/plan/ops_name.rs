//! Gives a library its ops name when it is linked, so that no source has to be compiled again for a new name.
//!
//! The name changes with any edit, even to Python. Nearly every kernel uses it only as the first argument of the macros
//! of `registration.h`. Those can read it from a variable, which a tiny unit of ours defines. Any other use needs the
//! name when the source is compiled.

use memchr::memmem;

use super::{NAME_MACRO, trim};
use crate::support::assets;

/// Has `registration.h` use that variable.
pub const DEFINE: &str = "KERNEL_BUILDER_NAME_AT_LINK";
pub const SOURCE: &str = "ops-name.cpp";
/// Where the link line finds the unit's object.
pub const OBJECT: &str = "name/ops-name.o";

const PYBIND_MACRO: &str = "PYBIND11_MODULE";
const ENTRY_MACRO: &str = "REGISTER_EXTENSION";
const MACROS: [&str; 5] = [
    ENTRY_MACRO,
    "TORCH_LIBRARY_EXPAND",
    "TORCH_LIBRARY_IMPL_EXPAND",
    "STABLE_TORCH_LIBRARY_EXPAND",
    "STABLE_TORCH_LIBRARY_IMPL_EXPAND",
];

/// How a text uses the ops name and those macros. For several texts, the greatest holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum NameUse {
    #[default]
    None,
    InMacros,
    /// The same, and one of them defines the library's entry point.
    InMacrosWithEntry,
    /// It has the name without such a macro, or such a macro without the name.
    Other,
}

pub fn name_use(text: &[u8]) -> NameUse {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let (mut found, mut arguments) = (NameUse::None, 0);
    for name in MACROS {
        for start in memmem::find_iter(text, name) {
            let (before, after) = (&text[..start], &text[start + name.len()..]);
            if before.last().is_some_and(is_word) || after.first().is_some_and(is_word) {
                continue;
            }
            let argument = after.trim_ascii_start().strip_prefix(b"(").map(<[u8]>::trim_ascii_start);
            let rest = argument.and_then(|argument| argument.strip_prefix(NAME_MACRO.as_bytes()));
            let has_name = rest.is_some_and(|rest| matches!(rest.trim_ascii_start(), [b',' | b')', ..]));
            arguments += usize::from(has_name);
            let line = &before[memchr::memrchr(b'\n', before).map_or(0, |newline| newline + 1)..];
            if line.trim_ascii_start().starts_with(b"//") {
                continue;
            }
            if !has_name {
                return NameUse::Other;
            }
            found = found.max(if name == ENTRY_MACRO { NameUse::InMacrosWithEntry } else { NameUse::InMacros });
        }
    }
    if mentions(text) == arguments { found } else { NameUse::Other }
}

/// How often `text` spells out the name. A comment counts, since that is how a unit asks for a name that it pastes
/// together. A pybind11 binding that was commented out when the extension became a kernel does not.
pub fn mentions(text: &[u8]) -> usize {
    let all = memmem::find_iter(text, NAME_MACRO).count();
    if all == 0 {
        return 0;
    }
    let bindings = memmem::find_iter(text, &format!("{PYBIND_MACRO}({NAME_MACRO}")).count();
    if bindings == 0 || trim::has_in_code(text, PYBIND_MACRO) { all } else { all - bindings }
}

/// The text of the unit that defines the name.
pub fn source(id: &str) -> String {
    assets::text("templates/ops_name.cpp.in").replace("@ID@", id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_argument_of_our_macros_can_wait_for_the_link() {
        for (text, expected) in [
            ("MY_TORCH_LIBRARY_EXPAND(a, b)\n// TORCH_LIBRARY_EXPAND is explained", NameUse::None),
            ("STABLE_TORCH_LIBRARY_IMPL_EXPAND (\n TORCH_EXTENSION_NAME , CUDA, m)", NameUse::InMacros),
            (
                "TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) REGISTER_EXTENSION(TORCH_EXTENSION_NAME)",
                NameUse::InMacrosWithEntry,
            ),
            ("TORCH_LIBRARY_EXPAND(CONCAT(TORCH_EXTENSION_NAME, _cache), m)", NameUse::Other),
            ("TORCH_LIBRARY_EXPAND(fixed, m)", NameUse::Other),
            ("#define REGISTER_EXTENSION(NAME)", NameUse::Other),
            ("REGISTER_EXTENSION(TORCH_EXTENSION_NAME) // TORCH_EXTENSION_NAME", NameUse::Other),
            ("/*\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {}\n*/", NameUse::None),
            ("// PYBIND11_MODULE(TORCH_EXTENSION_NAME, m)\nint TORCH_EXTENSION_NAME;", NameUse::Other),
            ("auto s = \"/*\"; PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {}", NameUse::Other),
            ("#define BIND PYBIND11_MODULE(TORCH_EXTENSION_NAME, m)", NameUse::Other),
        ] {
            assert_eq!(name_use(text.as_bytes()), expected, "{text}");
        }
    }
}
