//! Text as people save it and read it.

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// The bytes after the byte-order mark that some editors put first.
pub fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(bytes)
}

/// The byte-order mark, which may be empty, and the text after it.
pub fn split_mark(text: &str) -> (&str, &str) {
    text.split_at(text.len() - without_mark(text.as_bytes()).len())
}

/// A C++ symbol as it is written in source. Any other stays as it is.
pub fn demangled(symbol: &str) -> String {
    // Without the prefix, a C function called `f` would read as the type `float`.
    let parsed = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok());
    parsed.flatten().unwrap_or_else(|| symbol.to_owned())
}
