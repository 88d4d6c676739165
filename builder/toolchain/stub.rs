//! Reduces a shared library to its name and exported symbols, which is all that a link reads.
//! torch's libraries shrink from a gigabyte to a few megabytes.

use std::{fs::File, path::Path};

use object::{
    Endianness, ReadCache, elf,
    read::elf::{FileHeader, SectionHeader},
};

use crate::support::{Error, IoContext, Result};

const HEADER_SIZE: usize = 64;
const SYMBOL_SIZE: usize = 24;
const DT_SONAME: u64 = 14;
const SECTION_NAMES: &[u8] = b"\0.text\0.dynsym\0.dynstr\0.dynamic\0.shstrtab\0";

/// The stub of the little-endian 64-bit library at `path`.
pub fn of(path: &Path) -> Result<Vec<u8>> {
    let data = ReadCache::new(File::open(path).doing("read", path)?);
    reduce(&data).ok_or_else(|| Error::new(format!("{} is not a shared library", path.display())))
}

fn reduce(data: &ReadCache<File>) -> Option<Vec<u8>> {
    let endian = Endianness::Little;
    let header = elf::FileHeader64::<Endianness>::parse(data).ok()?;
    let sections = header.section_headers(endian, data).ok()?;
    let of_type = |kind| sections.iter().find(|section| section.sh_type(endian) == kind);
    let symbols = of_type(elf::SHT_DYNSYM)?;
    let strings = sections.get(symbols.sh_link(endian) as usize)?.data(endian, data).ok()?;
    let mut entries = of_type(elf::SHT_DYNAMIC)?.data(endian, data).ok()?.chunks_exact(16);
    let soname = entries.find(|entry| entry[..8] == DT_SONAME.to_le_bytes())?;

    // Defined symbols that are not local, all moved to one empty section.
    let mut exported = vec![0; SYMBOL_SIZE];
    for symbol in symbols.data(endian, data).ok()?.chunks_exact(SYMBOL_SIZE) {
        if symbol[4] >> 4 != 0 && symbol[6..8] != [0, 0] {
            exported.extend([&symbol[..6], &1u16.to_le_bytes(), &symbol[8..]].concat());
        }
    }
    Some(assemble(object::bytes_of(header), &exported, strings, soname))
}

/// An x86-64 library with a name and no symbols.
pub fn empty(soname: &str) -> Vec<u8> {
    let mut header = [0; HEADER_SIZE];
    header[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
    // A shared object, for x86-64, of ELF's first version; and the size of this header.
    (header[16], header[18], header[20], header[52]) = (3, 62, 1, HEADER_SIZE as u8);
    let entry = [DT_SONAME, 1].map(u64::to_le_bytes).concat();
    assemble(&header, &[0; SYMBOL_SIZE], format!("\0{soname}\0").as_bytes(), &entry)
}

/// `soname` is that entry of the dynamic section.
fn assemble(header: &[u8], symbols: &[u8], strings: &[u8], soname: &[u8]) -> Vec<u8> {
    let dynamic = [soname, &[0; 16]].concat();

    // Name's offset, type, flags, link, info, size of an entry, content.
    let contents = [
        (1, 8, 6, 0, 0, 0, &[][..]),
        (7, 11, 2, 3, 1, SYMBOL_SIZE as u64, symbols),
        (15, 3, 2, 0, 0, 0, strings),
        (23, 6, 3, 3, 0, 16, &dynamic),
        (32, 3, 0, 0, 0, 0, SECTION_NAMES),
    ];
    let mut stub = header.to_vec();
    let mut table = vec![0; HEADER_SIZE];
    for (name, kind, flags, link, info, entry_size, content) in contents {
        table.extend([name, kind].map(u32::to_le_bytes).concat());
        table.extend([flags, 0, stub.len() as u64, content.len() as u64].map(u64::to_le_bytes).concat());
        table.extend([link, info].map(u32::to_le_bytes).concat());
        table.extend([8, entry_size].map(u64::to_le_bytes).concat());
        stub.extend(content);
        stub.resize(stub.len().next_multiple_of(8), 0);
    }
    // No entry point and no segments; the section table comes last, and its last entry has the names.
    let table_offset = stub.len() as u64;
    stub[24..48].copy_from_slice(&[0, 0, table_offset].map(u64::to_le_bytes).concat());
    stub[56..64].copy_from_slice(&[0, HEADER_SIZE as u16, 6, 5].map(u16::to_le_bytes).concat());
    stub.extend(table);
    stub
}
