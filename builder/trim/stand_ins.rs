//! Light stand-ins for heavy headers of other projects, which torch includes and most units never use.
//!
//! Each is a file in `lib/trim/stand-ins/` that holds whatever the real header brings along besides its own names.
//! Its `// needed by:` lines list the names that call for the real one, with `*` for any ending.

use super::{Names, index::Index, reach::Reached, words::Word};
use crate::support::assets;

pub struct StandIn {
    pub header: &'static str,
    pub text: &'static str,
}

/// The stand-ins that will do for this unit.
pub fn usable(index: &Index, reached: &Reached, names: &Names) -> Vec<StandIn> {
    let by_unit: Vec<&[u8]> = names.words.iter().map(|word| &**word).collect();
    let by_torch = (0..).zip(&reached.mentioned).filter(|(_, is_mentioned)| **is_mentioned);
    let by_torch: Vec<&[u8]> = by_torch.map(|(word, _): (Word, _)| index.dictionary.spelling(word)).collect();
    let all = assets::under("trim/stand-ins/").map(|(header, text)| StandIn { header, text });
    all.filter(|stand_in| {
        !stand_in.lists("// needed by:", &by_unit)
            && !stand_in.lists("// needed by:", &by_torch)
            && !stand_in.lists("// needed outside torch by:", &by_unit)
    })
    .collect()
}

impl StandIn {
    fn lists(&self, label: &str, words: &[&[u8]]) -> bool {
        let mut patterns =
            self.text.lines().filter_map(|line| line.strip_prefix(label)).flat_map(str::split_whitespace);
        patterns.any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => words.iter().any(|word| word.starts_with(prefix.as_bytes())),
            None => words.contains(&pattern.as_bytes()),
        })
    }
}
