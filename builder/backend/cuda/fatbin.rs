//! The CUDA code in a library, against what `metadata.json` says of it.
//!
//! NVIDIA does not document `.nv_fatbin`; this is what nvcc writes. The section holds a container for each compiled
//! file, even one without kernels, and a container holds an entry for each `-gencode`. Only an entry's payload is ever
//! compressed, so the headers are enough. Numbers are little-endian:
//!
//! | Header    | 0         | 4               | 6               | 8               | 28                | 40        |
//! |-----------|-----------|-----------------|-----------------|-----------------|-------------------|-----------|
//! | container | magic u32 | version u16     | header size u16 | content size u64 |                  |           |
//! | entry     | kind u16  | header size u32 |                 | content size u64 | architecture u32 | flags u64 |

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{Read, Seek, SeekFrom},
    ops::Range,
};

use super::archs::has_family_twin;
use crate::{
    backend::images::{Damage, differences},
    platform::{Capability, Features, Version},
    support::Error,
};

const MAGIC: u64 = 0xba55_ed50;
const KIND_PTX: u64 = 1;
const KIND_CUBIN: u64 = 2;
const FLAG_ARCHITECTURE: u64 = 1 << 20;
const FLAG_FAMILY: u64 = 1 << 21;
const CONTAINER_ALIGNMENT: u64 = 8;

/// The size of each image in the bytes `section` of `file`. An image with `ptx` set stands for the PTX alone.
pub fn sizes(mut file: impl Read + Seek, section: Range<u64>) -> Result<BTreeMap<Capability, u64>, Damage> {
    let mut images = BTreeMap::new();
    let mut at = section.start;
    while at < section.end {
        if header::<8>(&mut file, at..section.end)? == [0; 8] {
            at += CONTAINER_ALIGNMENT;
            continue;
        }
        let container = header::<16>(&mut file, at..section.end)?;
        if number(&container[..4]) != MAGIC {
            return Err(damaged());
        }
        let entries = content(&container, 6..8, at..section.end)?;
        at = entries.start;
        while at < entries.end {
            let entry = header::<48>(&mut file, at..entries.end)?;
            let end = content(&entry, 4..8, at..entries.end)?.end;
            if let Some(image) = image(&entry) {
                *images.entry(image).or_default() += end - at;
            }
            at = end;
        }
    }
    Ok(images)
}

fn header<const SIZE: usize>(file: &mut (impl Read + Seek), room: Range<u64>) -> Result<[u8; SIZE], Damage> {
    let mut bytes = [0; SIZE];
    if room.end - room.start < SIZE as u64 {
        return Err(damaged());
    }
    file.seek(SeekFrom::Start(room.start))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// Where the content lies that follows a header at the start of `room`.
fn content(header: &[u8], size_field: Range<usize>, room: Range<u64>) -> Result<Range<u64>, Damage> {
    let header_size = number(&header[size_field]);
    let start = room.start.saturating_add(header_size);
    let end = start.saturating_add(number(&header[8..16]));
    if header_size < header.len() as u64 || end > room.end { Err(damaged()) } else { Ok(start..end) }
}

fn image(entry: &[u8; 48]) -> Option<Capability> {
    let ptx = match number(&entry[..2]) {
        KIND_PTX => true,
        KIND_CUBIN => false,
        _ => return None,
    };
    let features = match number(&entry[40..48]) {
        flags if flags & FLAG_ARCHITECTURE != 0 => Features::Architecture,
        flags if flags & FLAG_FAMILY != 0 => Features::Family,
        _ => Features::Baseline,
    };
    let architecture = number(&entry[28..32]) as u32;
    Some(Capability { version: Version::new(architecture / 10, architecture % 10), features, ptx })
}

fn number(little_endian: &[u8]) -> u64 {
    little_endian.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn damaged() -> Damage {
    Damage("its GPU code (.nv_fatbin) is damaged".to_owned())
}

/// A finding unless `images` are exactly those that `archs` promises.
pub fn compare(images: &BTreeSet<Capability>, archs: &[String]) -> Option<Error> {
    let mut promised = BTreeSet::new();
    for arch in archs {
        match arch.parse::<Capability>() {
            Ok(capability) => promised.extend([capability, capability.with_ptx(false)]),
            Err(cause) => return Some(Error::new(cause).context("`backend.archs` in metadata.json")),
        }
    }
    let listed = Vec::from_iter(promised.iter().copied());
    promised.retain(|&arch| arch.ptx || images.contains(&arch) || !has_family_twin(arch, &listed));
    let describe = |image: &Capability| {
        format!("{} for {}", if image.ptx { "PTX" } else { "machine code" }, image.with_ptx(false))
    };
    let hint = "choose architectures with `cuda-capabilities`, not with -gencode or -arch in `cuda-flags`";
    differences(images, &promised, describe, hint)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Cursor;

    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    fn container(entries: &[(u64, u32, u64)]) -> Vec<u8> {
        let mut body = Vec::new();
        for &(kind, architecture, flags) in entries {
            let mut entry = [0xee; 80 + 24];
            entry[..2].copy_from_slice(&kind.to_le_bytes()[..2]);
            entry[4..8].copy_from_slice(&80_u32.to_le_bytes());
            entry[8..16].copy_from_slice(&24_u64.to_le_bytes());
            entry[28..32].copy_from_slice(&architecture.to_le_bytes());
            entry[40..48].copy_from_slice(&flags.to_le_bytes());
            body.extend(entry);
        }
        [&[0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0], &(body.len() as u64).to_le_bytes(), &body[..]].concat()
    }

    /// Two files' containers, with the flags that nvcc sets on plain and compressed entries.
    fn section() -> Vec<u8> {
        let first = container(&[(KIND_CUBIN, 90, 0x11), (KIND_PTX, 90, 0x2011), (KIND_CUBIN, 90, 0x10_8011)]);
        [first, vec![0; 8], container(&[(KIND_CUBIN, 90, 0x11), (KIND_CUBIN, 100, 0x120_0011)])].concat()
    }

    fn images(bytes: &[u8]) -> Option<BTreeSet<Capability>> {
        Some(sizes(Cursor::new(bytes), 0..bytes.len() as u64).ok()?.into_keys().collect())
    }

    fn finding(archs: &str) -> Option<String> {
        let archs: Vec<String> = archs.split(' ').map(str::to_owned).collect();
        compare(&images(&section()).unwrap(), &archs).map(|error| error.to_string())
    }

    #[test]
    fn the_code_must_equal_the_list() {
        assert_eq!(finding("10.0f 9.0 9.0+PTX 9.0a"), None);
        assert_eq!(finding("10.0f 9.0+PTX 9.0a"), None);
        for (archs, line) in [
            ("10.0f 9.0 9.0a", "PTX for 9.0 is there, but not listed"),
            ("10.0f 9.0+PTX", "machine code for 9.0a is there, but not listed"),
            ("10.0 9.0+PTX 9.0a", "machine code for 10.0 is listed, but missing"),
            ("10.0f 9.0+PTX 9.0a+PTX", "PTX for 9.0a is listed, but missing"),
            ("sm_90", "not a CUDA capability"),
        ] {
            assert!(finding(archs).unwrap().contains(line), "{archs}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn damage_neither_panics_nor_invents_entries(changes in vec((0..section().len(), any::<u8>()), 1..40)) {
            let mut bytes = section();
            prop_assert!(images(&bytes[..bytes.len() - changes.len()]).is_none());
            for (at, byte) in changes {
                bytes[at] = byte;
            }
            prop_assert!(images(&bytes).is_none_or(|images| images.len() <= 5));
        }
    }
}
