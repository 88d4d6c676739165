//! Reads and edits `METADATA` and `WHEEL`, which have the form of an email. What is not edited keeps its bytes.

use std::fmt;

#[derive(Default)]
pub struct Headers {
    /// Each with the lines that continue it, and its last line end.
    fields: Vec<String>,
    /// From the empty line on.
    body: String,
    line_end: &'static str,
}

impl Headers {
    pub fn parse(text: &str) -> Self {
        let line_end = if text.split('\n').next().is_some_and(|line| line.ends_with('\r')) { "\r\n" } else { "\n" };
        let mut fields: Vec<String> = Vec::new();
        let mut length = 0;
        for line in text.split_inclusive('\n').take_while(|line| !["\n", "\r\n"].contains(line)) {
            length += line.len();
            match fields.last_mut() {
                Some(field) if line.starts_with([' ', '\t']) => field.push_str(line),
                _ => fields.push(line.to_owned()),
            }
        }
        if let Some(last) = fields.last_mut().filter(|last| !last.ends_with('\n')) {
            last.push_str(line_end);
        }
        Self { fields, body: text[length..].to_owned(), line_end }
    }

    pub fn all(&self, name: &str) -> Vec<String> {
        let values = self.fields.iter().filter_map(|field| value(field, name));
        values.map(|value| value.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    pub fn first(&self, name: &str) -> Option<String> {
        self.all(name).into_iter().next()
    }

    /// Puts `values` where the fields of that name were.
    pub fn set(&mut self, name: &str, values: impl IntoIterator<Item = String>) {
        let at = self.fields.iter().position(|field| value(field, name).is_some()).unwrap_or(self.fields.len());
        self.fields.retain(|field| value(field, name).is_none());
        let line_end = self.line_end;
        self.fields.splice(at..at, values.into_iter().map(|value| format!("{name}: {value}{line_end}")));
    }

    /// Adds a field after the others of that name.
    pub fn add(&mut self, name: &str, text: &str) {
        let last = self.fields.iter().rposition(|field| value(field, name).is_some());
        let at = last.map_or(self.fields.len(), |last| last + 1);
        self.fields.insert(at, format!("{name}: {text}{}", self.line_end));
    }
}

fn value<'a>(field: &'a str, name: &str) -> Option<&'a str> {
    let (key, value) = field.split_once(':')?;
    key.eq_ignore_ascii_case(name).then_some(value)
}

impl fmt::Display for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.fields.concat(), self.body)
    }
}
