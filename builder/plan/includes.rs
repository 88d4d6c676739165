//! Reads `#include` lines without a preprocessor. Conditions are ignored, so it finds too much, never too little.

/// What a source text asks the preprocessor for.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Includes {
    /// Each name, and whether it is in quotes.
    pub names: Vec<(String, bool)>,
    /// An include whose name a macro makes: it may be any file.
    pub computed: bool,
    /// `__has_include`, which depends on files that it does not read.
    pub probes: bool,
}

pub fn scan(text: &[u8]) -> Includes {
    let text = String::from_utf8_lossy(text).replace("\\\r\n", "").replace("\\\n", "");
    let mut found = Includes::default();
    for (start, word) in text.match_indices("include") {
        let (before, after) = (&text[..start], &text[start + word.len()..]);
        let after = after.strip_prefix("_next").unwrap_or(after);
        if after.starts_with(|next: char| next.is_alphanumeric() || next == '_') {
            continue;
        }
        let argument = if before.ends_with("__has_") {
            found.probes = true;
            match skip_blanks(after).strip_prefix('(') {
                Some(argument) => skip_blanks(argument),
                None => continue,
            }
        } else if starts_directive(before) {
            skip_blanks(after)
        } else {
            continue;
        };
        let line = || argument[1..].split('\n').next().unwrap_or_default();
        match argument.chars().next() {
            Some('"') => found.names.extend(line().split_once('"').map(|(name, _)| (name.to_owned(), true))),
            Some('<') => found.names.extend(line().split_once('>').map(|(name, _)| (name.to_owned(), false))),
            Some(first) => found.computed |= first.is_alphabetic() || first == '_',
            None => {}
        }
    }
    found
}

/// Whether `before` ends in a `#` that is the first thing on its line.
fn starts_directive(before: &str) -> bool {
    let Some(rest) = skip_blanks_back(before).strip_suffix('#') else { return false };
    let rest = skip_blanks_back(rest).trim_end_matches('\u{feff}');
    rest.is_empty() || rest.ends_with(['\n', '\r'])
}

const BLANKS: [char; 4] = [' ', '\t', '\x0b', '\x0c'];

fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(BLANKS);
        match text.strip_prefix("/*").and_then(|comment| comment.split_once("*/")) {
            Some((_, rest)) => text = rest,
            None => return text,
        }
    }
}

fn skip_blanks_back(mut text: &str) -> &str {
    loop {
        text = text.trim_end_matches(BLANKS);
        match text.strip_suffix("*/").and_then(|comment| comment.rsplit_once("/*")) {
            Some((rest, _)) => text = rest,
            None => return text,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_include_is_found() {
        let text = "\u{feff}#include \"a.h\"\r\n  #  include<b/c.h>\n/* x */ # /**/ inc\\\nlude /* y */ \"d.h\"\n\
                    #if __has_include( <e.h>)\n#include_next <f.h>\n// #include \"no.h\"\nint include_count;\n";
        let found = scan(text.as_bytes());
        let names: Vec<_> = found.names.iter().map(|(name, quoted)| (name.as_str(), *quoted)).collect();
        assert_eq!(names, [("a.h", true), ("b/c.h", false), ("d.h", true), ("e.h", false), ("f.h", false)]);
        assert!(found.probes && !found.computed);
        assert!(scan(b"#include NAME(x)\n").computed);
    }
}
