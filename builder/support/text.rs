//! Text as people save it.

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// The bytes after the byte-order mark that some editors put first.
pub fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(bytes)
}

/// The byte-order mark, which may be empty, and the text after it.
pub fn split_mark(text: &str) -> (&str, &str) {
    text.split_at(text.len() - without_mark(text.as_bytes()).len())
}
