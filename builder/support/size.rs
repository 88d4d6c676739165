//! Sizes in bytes: of folders, and as people write and read them.

use std::{collections::HashSet, fs, path::Path};

/// `512M`, `1.5 GiB`, `2gb` or plain bytes. All units are powers of 1024.
pub fn parse(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let number = lower.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let unit = lower[number.len()..].trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit);
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number >= 0.0 => Ok((number * 1024f64.powi(power as i32)) as u64),
        _ => Err(format!("`{text}` is not a size: write it like 512M or 8GiB")),
    }
}

/// Counts a file once, however many hard links lead to it. Python environments are mostly such links.
#[derive(Default)]
pub struct Meter {
    /// By device and inode.
    seen: HashSet<(u64, u64)>,
}

impl Meter {
    /// Others may be adding and removing files meanwhile, so what has gone counts as nothing.
    pub fn measure(&mut self, path: &Path) -> u64 {
        match fs::symlink_metadata(path) {
            Ok(found) if found.is_dir() => {
                fs::read_dir(path).into_iter().flatten().flatten().map(|entry| self.measure(&entry.path())).sum()
            }
            Ok(found) if shared_identity(&found).is_none_or(|identity| self.seen.insert(identity)) => found.len(),
            _ => 0,
        }
    }
}

#[cfg(unix)]
fn shared_identity(file: &fs::Metadata) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    (file.nlink() > 1).then(|| (file.dev(), file.ino()))
}

#[cfg(not(unix))]
fn shared_identity(_: &fs::Metadata) -> Option<(u64, u64)> {
    None
}

pub fn show(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn sizes_read_in_every_usual_spelling() {
        for text in ["1536M", "1.5G", " 1.5 GiB ", "1.5gb", "1610612736"] {
            assert_eq!(parse(text), Ok(3 << 29), "{text}");
        }
        for text in ["", "G", "-1G", "1,5G", "2X", "nan"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
