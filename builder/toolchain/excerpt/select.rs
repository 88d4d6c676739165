//! Works out a wheel's excerpt, from the whole wheel.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    path::Path,
};

use zip::{CompressionMethod, ZipArchive};

use super::{
    Excerpt, Piece, copy_ranges,
    deflate::{self, Block},
};
use crate::{
    support::{Error, IoContext, Result, digest::Sha256, files},
    toolchain::{
        catalogue::{Archive, Component},
        stub,
        unpack::{Unpacker, unreadable},
    },
};

/// A gap of fewer bytes costs less than another request.
const SMALL_GAP: u64 = 256 << 10;
/// A library that is smaller when compressed is taken whole.
const LARGE_LIBRARY: u64 = 1 << 20;

type Range = (u64, u64);

/// What `component` needs of `archive`, which lies at `wheel`. `None` if that is most of it. `scratch` is a folder.
pub fn excerpt(component: &Component, archive: &Archive, wheel: &Path, scratch: &Path) -> Result<Option<Excerpt>> {
    let unpacker = Unpacker::of(component, archive, scratch)?;
    let size = wheel.metadata().doing("examine", wheel)?.len();
    let mut zip = ZipArchive::new(BufReader::new(files::open(wheel)?)).map_err(unreadable)?;
    let (mut ranges, mut tables) = (vec![(zip.central_directory_start(), size)], BTreeMap::new());
    for (index, name) in unpacker.wanted_members(&zip)? {
        let mut member = zip.by_index(index).map_err(unreadable)?;
        let start = member.data_start().ok_or_else(|| Error::new(format!("{name} has no data")))?;
        let end = start + member.compressed_size();
        let is_large = member.compression() == CompressionMethod::Deflated && end - start >= LARGE_LIBRARY;
        let library = scratch.join(files::name(Path::new(&name)));
        if is_large && unpacker.is_stub(&name)? {
            io::copy(&mut member, &mut files::create(&library)?).doing("unpack", &library)?;
            let found = pieces_of(&library, wheel, (start, end))?;
            files::remove(&library)?;
            if let Some([header, symbols, names]) = found {
                ranges.extend([header.1, symbols.1, names.1]);
                tables.insert(name, [header.0, symbols.0, names.0]);
                continue;
            }
        }
        ranges.push((member.header_start(), end));
    }

    let ranges = merged(ranges);
    let cut = scratch.join("excerpt");
    copy_ranges(wheel, &ranges, &mut files::create(&cut)?).doing("copy a part of", wheel)?;
    let excerpt = Excerpt { sha256: Sha256::of_file(&cut)?, ranges, tables };
    Ok((excerpt.size() < size / 5 * 4).then_some(excerpt))
}

fn merged(mut ranges: Vec<Range>) -> Vec<Range> {
    ranges.sort_unstable();
    ranges.dedup_by(|later, earlier| {
        let is_near = later.0 <= earlier.1 + SMALL_GAP;
        if is_near {
            earlier.1 = earlier.1.max(later.1);
        }
        is_near
    });
    ranges
}

/// The tables of `library`, whose deflated bytes are at `member` in the wheel. `None` if they do not give its stub.
fn pieces_of(library: &Path, wheel: &Path, member: Range) -> Result<Option<[(Piece, Range); 3]>> {
    let places = stub::tables(library)?;
    let mut file = files::open(library)?;
    let [header, symbols, names] = places.map(|place| read_at(&mut file, place).doing("read", library));
    let contents = [header?, symbols?, names?];
    if stub::of_tables(&contents[0], &contents[1], &contents[2], &files::name(library)) != Some(stub::of(library)?) {
        return Ok(None);
    }
    let mut reader = BufReader::new(files::open(wheel)?);
    let blocks = deflate::blocks(&mut reader, member.0).doing("read", wheel)?;
    let [header, symbols, names] = [0, 1, 2]
        .map(|index| piece(&mut reader, &blocks, member, places[index].0, &contents[index]).doing("read", wheel));
    Ok(Some([header?, symbols?, names?]))
}

fn read_at(file: &mut File, (offset, length): (u64, u64)) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Goes back ever more blocks from the one that has `offset`, until `content` comes out. From the first it must.
fn piece(
    wheel: &mut BufReader<File>,
    blocks: &[Block],
    member: Range,
    offset: u64,
    content: &[u8],
) -> io::Result<(Piece, Range)> {
    let length = content.len() as u64;
    let nearest = blocks.partition_point(|block| block.offset <= offset) - 1;
    let after = blocks.iter().find(|block| block.offset >= offset + length);
    let end = after.map_or(member.1, |block| block.bit.div_ceil(8));
    let mut back = 0;
    loop {
        let block = blocks[nearest.saturating_sub(back)];
        let piece = Piece(block.bit, offset - block.offset, length);
        if back >= nearest || deflate::read(wheel, piece)? == content {
            return Ok((piece, (block.bit / 8, end)));
        }
        back = back * 2 + 1;
    }
}
