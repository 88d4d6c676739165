//! Changes to a text that leave the rest of it as it is.

use std::ops::Range;

#[derive(Default)]
pub struct Edits(Vec<(Range<usize>, String)>);

impl Edits {
    pub fn replace(&mut self, span: impl Into<Range<usize>>, text: impl Into<String>) {
        self.0.push((span.into(), text.into()));
    }

    pub fn insert(&mut self, position: usize, text: impl Into<String>) {
        self.replace(position..position, text);
    }

    /// An edit inside another is left out.
    pub fn apply(mut self, text: &[u8]) -> Vec<u8> {
        self.0.sort_by_key(|(span, _)| (span.start, span.end));
        let mut result = Vec::new();
        let mut done = 0;
        for (span, replacement) in self.0 {
            if span.start >= done {
                result.extend([&text[done..span.start], replacement.as_bytes()].concat());
                done = span.end;
            }
        }
        result.extend(&text[done..]);
        result
    }
}
