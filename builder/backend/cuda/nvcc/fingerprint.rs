//! Takes the positions of lines out of a preprocessed source, so that keys do not change when code only moves.
//!
//! The *fingerprint* is a hash without the positions in the toolchain's headers, which differ between releases of torch.
//! The kernel's own lines keep theirs, so that a stored warning names the right one. The *flat* text has every line at
//! line 1. It is for cicc's front end, whose output would otherwise hold the line of each statement.

use std::{cmp::Reverse, ops::Range, path::Path};

use memchr::memmem;

use crate::{
    action::{Action, Output},
    support::{Result, digest::Sha256, files},
};

/// The output that holds the hash.
pub const HASH: &str = "fingerprint";
/// An output that is there if the text has one of the [`ARCH_AWARE_WORDS`].
pub const ARCH_AWARE: &str = "arch-aware";
/// The output that holds the flat text.
pub const FLAT: &str = "flat.ii";
const SOURCE: &str = "source.ii";

/// With these, code can tell where it stands in a header.
const POSITION_WORDS: [&str; 4] = ["__builtin_LINE", "__builtin_FILE", "__builtin_COLUMN", "__builtin_source_location"];
/// cicc compiles these by the architecture, though the text is the same. For one, `__nv_atomic_add` takes a cluster's
/// scope on 9.0, and the device's on 8.0.
const ARCH_AWARE_WORDS: [&str; 3] = ["__nv_atomic_", "__nvvm_reflect", "__bf16"];
/// The headers that only declare those.
const DECLARING: [&str; 3] = ["/include/crt/", "/device_atomic_functions.h", "/lib/gcc/"];

pub fn action(source: Output, has_debug_information: bool) -> Action {
    Action::function(write, &["fingerprint-1", positions(has_debug_information)], SOURCE, source)
}

pub fn flattening(source: Output, has_debug_information: bool) -> Action {
    Action::function(write_flat, &["flatten-1", positions(has_debug_information)], SOURCE, source)
}

fn positions(has_debug_information: bool) -> &'static str {
    if has_debug_information { "positions matter" } else { "positions may matter" }
}

/// Whether moving a line may change the code.
fn is_exact(words: &[String], text: &[u8]) -> bool {
    words[1] == positions(true) || mentions(text, &POSITION_WORDS)
}

pub fn write_flat(words: &[String], out: &Path) -> Result<()> {
    let text = files::read(&out.join(SOURCE))?;
    if is_exact(words, &text) {
        return files::write(&out.join(FLAT), text);
    }
    let mut flat = Vec::with_capacity(text.len() * 5 / 4);
    for (line, is_in_string) in lines(&text) {
        let is_code = marked_file(line).is_none() && !line.trim_ascii().is_empty();
        if is_code && !is_in_string {
            flat.extend_from_slice(b"#line 1\n");
        }
        flat.extend_from_slice(line);
    }
    files::write(&out.join(FLAT), flat)
}

/// Each line, and whether it starts inside a raw string.
fn lines(text: &[u8]) -> impl Iterator<Item = (&[u8], bool)> {
    let (raw_strings, mut start) = (raw_strings(text), 0);
    text.split_inclusive(|&byte| byte == b'\n').map(move |line| {
        let next = raw_strings.partition_point(|string| string.end <= start);
        let is_in_string = raw_strings.get(next).is_some_and(|string| string.start < start);
        start += line.len();
        (line, is_in_string)
    })
}

pub fn write(words: &[String], out: &Path) -> Result<()> {
    let text = files::read(&out.join(SOURCE))?;
    let (reduced, is_arch_aware) = reduce(&text);
    if is_arch_aware {
        files::write(&out.join(ARCH_AWARE), "")?;
    }

    files::write(&out.join(HASH), Sha256::of(if is_exact(words, &text) { &text } else { &reduced }).to_string())
}

fn mentions(text: &[u8], words: &[&str]) -> bool {
    words.iter().any(|word| memmem::find(text, word.as_bytes()).is_some())
}

/// The text without the line markers and blank lines of other files than the kernel's, and whether it is arch-aware.
fn reduce(text: &[u8]) -> (Vec<u8>, bool) {
    let mut reduced = Vec::with_capacity(text.len());
    let mut aware: Vec<usize> = ARCH_AWARE_WORDS.iter().flat_map(|word| memmem::find_iter(text, word)).collect();
    aware.sort_by_key(|&position| Reverse(position));
    let (mut is_own, mut only_declares, mut is_arch_aware) = (true, false, false);
    let mut start = 0;
    for (line, is_in_string) in lines(text) {
        start += line.len();
        while aware.pop_if(|position| *position < start).is_some() {
            is_arch_aware |= !only_declares;
        }
        let marked = marked_file(line).filter(|_| !is_in_string);
        if let Some(file) = marked {
            is_own = file.starts_with(b"src/");
            only_declares = !is_own && mentions(file, &DECLARING);
        }
        if is_own || is_in_string || (marked.is_none() && !line.trim_ascii().is_empty()) {
            reduced.extend_from_slice(line);
        }
    }
    (reduced, is_arch_aware)
}

/// What follows the first quote of a line such as `# 12 "a.h" 3`.
fn marked_file(line: &[u8]) -> Option<&[u8]> {
    let rest = line.strip_prefix(b"# ").filter(|rest| rest.first().is_some_and(u8::is_ascii_digit))?;
    Some(&rest[memchr::memchr(b'"', rest)? + 1..])
}

/// Sorted ranges that cover every raw string. What only looks like one counts too, which keeps more of the text.
fn raw_strings(text: &[u8]) -> Vec<Range<usize>> {
    const LONGEST_DELIMITER: usize = 16;
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for start in memmem::find_iter(text, b"R\"") {
        let rest = &text[start + 2..];
        let ends_delimiter = |byte: &u8| b"()\\".contains(byte) || byte.is_ascii_whitespace();
        let length = rest.iter().take(LONGEST_DELIMITER + 1).position(ends_delimiter);
        let Some(length) = length.filter(|&length| rest[length] == b'(') else { continue };
        let closing = [b")", &rest[..length], b"\""].concat();
        let end = memmem::find(rest, &closing).map_or(text.len(), |offset| start + 2 + offset + closing.len());
        match ranges.last_mut() {
            Some(last) if start < last.end => last.end = last.end.max(end),
            _ => ranges.push(start..end),
        }
        if end == text.len() {
            break;
        }
    }
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reduced(text: &str) -> String {
        String::from_utf8(reduce(text.as_bytes()).0).unwrap()
    }

    /// Stored results are found by the action's first word. Give it a new number when this has to change.
    #[test]
    fn only_the_kernels_own_lines_keep_their_positions() {
        let text = "# 1 \"src/a.cu\"\n\na\n# 7 \"torch/b.h\" 1 3\n\nb\n# 9 \"torch/b.h\" 3\n#pragma c\n# 4 \"src/a.cu\" 2\nd\n";
        assert_eq!(reduced(text), "# 1 \"src/a.cu\"\n\na\nb\n#pragma c\n# 4 \"src/a.cu\" 2\nd\n");
    }

    #[test]
    fn a_raw_string_stays_whole() {
        for string in ["R\"x(\n\n# 3 \"c.h\"\n)\"\n\n)x\"\n", "\"R\"(f); R\"y(\n)\"\n\n)y\"\n"] {
            assert_eq!(reduced(&format!("# 1 \"b.h\"\n{string}\n\nz\n")), format!("{string}z\n"));
        }
    }

    #[test]
    fn a_declaration_does_not_make_a_text_arch_aware() {
        let declared = "# 1 \"cuda/include/device_atomic_functions.h\"\nvoid __nv_atomic_add();\n";
        assert!(!reduce(declared.as_bytes()).1);
        assert!(reduce(format!("{declared}# 1 \"headers-x/a.h\"\n__nv_atomic_add();").as_bytes()).1);
    }
}
