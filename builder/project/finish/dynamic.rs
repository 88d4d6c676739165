//! Edits the paths in the dynamic section of an ELF file, in place. No code or data moves.
//!
//! The linker lets one string be the end of another, so a byte is blanked only if no name that is still used covers it.
//! A new search path takes the place of blanked bytes. If it does not fit, a copy of the string table is added at the end
//! of the file, in a new segment that also holds the longer list of segments.

use std::{
    fs::File,
    io::{self, Seek, SeekFrom, Write},
    mem,
    path::{Path, PathBuf},
};

use object::{
    I64, LittleEndian as LE, ReadCache, U64, bytes_of, bytes_of_slice,
    elf::{self, Dyn64, DynamicTag, FileHeader64, ProgramHeader64, SectionHeader64, Sym64},
    read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader},
};

use crate::{
    backend::images::Damage,
    support::{Error, IoContext, Result},
};

const SEARCH_PATHS: [DynamicTag; 2] = [elf::DT_RUNPATH, elf::DT_RPATH];
const LIBRARY_NAMES: [DynamicTag; 2] = [elf::DT_NEEDED, elf::DT_SONAME];
/// The most zeros that may come between the end of a file and a new segment.
const LARGEST_GAP: u64 = 4 << 30;

#[derive(Clone)]
pub struct Dynamic {
    path: PathBuf,
    header: FileHeader64<LE>,
    segments: Vec<ProgramHeader64<LE>>,
    /// Without the entries that end the list.
    entries: Vec<Dyn64<LE>>,
    entries_section: SectionHeader64<LE>,
    strings: Vec<u8>,
    strings_section: SectionHeader64<LE>,
    /// Where the names of symbols and versions start in `strings`.
    other_names: Vec<usize>,
    versioned_libraries: Vec<VersionedLibrary>,
}

/// A library of which certain versions are needed. The loader insists that it has the name of a `DT_NEEDED` entry.
#[derive(Clone)]
struct VersionedLibrary {
    /// Where the file has the number `name`.
    field: u64,
    name: usize,
}

impl Dynamic {
    /// `None` for a static program.
    pub fn read(path: &Path) -> Result<Option<Self>, Damage> {
        let data = &ReadCache::new(File::open(path)?);
        let header = FileHeader64::<LE>::parse(data)?;
        let sections = header.section_headers(LE, data)?;
        let Some(entries_section) = sections.iter().find(|section| section.sh_type(LE) == elf::SHT_DYNAMIC) else {
            return Ok(None);
        };
        let table = entries_section.sh_link(LE);
        let strings_section = sections.get(table as usize).filter(|section| section.sh_type(LE) == elf::SHT_STRTAB);
        let strings_section = strings_section.ok_or_else(|| Damage("it has no strings".to_owned()))?;
        let entries: &[Dyn64<LE>] = entries_section.data_as_array(LE, data)?;

        let mut other_names = Vec::new();
        let mut versioned_libraries = Vec::new();
        for section in sections.iter().filter(|section| section.sh_link(LE) == table) {
            if section.sh_type(LE) == elf::SHT_DYNSYM {
                let symbols: &[Sym64<LE>] = section.data_as_array(LE, data)?;
                other_names.extend(symbols.iter().map(|symbol| symbol.st_name.get(LE) as usize));
            }
            if let Some((mut definitions, _)) = section.gnu_verdef(LE, data)? {
                while let Some((_, mut names)) = definitions.next()? {
                    while let Some(name) = names.next()? {
                        other_names.push(name.vda_name.get(LE) as usize);
                    }
                }
            }
            if let Some((mut libraries, _)) = section.gnu_verneed(LE, data)? {
                let mut field = section.sh_offset(LE) + mem::offset_of!(elf::Verneed<LE>, vn_file) as u64;
                while let Some((library, mut versions)) = libraries.next()? {
                    versioned_libraries.push(VersionedLibrary { field, name: library.vn_file.get(LE) as usize });
                    field += u64::from(library.vn_next.get(LE));
                    while let Some(version) = versions.next()? {
                        other_names.push(version.vna_name.get(LE) as usize);
                    }
                }
            }
        }
        Ok(Some(Self {
            path: path.to_owned(),
            header: *header,
            segments: header.program_headers(LE, data)?.to_vec(),
            entries: entries.iter().take_while(|entry| entry.d_tag(LE) != elf::DT_NULL).copied().collect(),
            entries_section: *entries_section,
            strings: strings_section.data(LE, data)?.to_vec(),
            strings_section: *strings_section,
            other_names,
            versioned_libraries,
        }))
    }

    /// Whether the loader would open a needed library by this name, which no user's machine has, and not search for it.
    pub fn is_path(name: &str) -> bool {
        name.contains('/') && !name.starts_with('$')
    }

    pub fn needed(&self) -> Vec<String> {
        self.texts(elf::DT_NEEDED)
    }

    pub fn search_path(&self) -> Vec<String> {
        let lists = self.texts(self.search_tag());
        lists.iter().flat_map(|list| list.split(':')).map(str::to_owned).collect()
    }

    /// An RPATH also serves the libraries that the needed ones need. A RUNPATH does not.
    pub fn is_search_path_inherited(&self) -> bool {
        self.search_tag() == elf::DT_RPATH
    }

    /// The loader ignores an RPATH beside a RUNPATH.
    fn search_tag(&self) -> DynamicTag {
        SEARCH_PATHS.into_iter().find(|&tag| !self.texts(tag).is_empty()).unwrap_or(elf::DT_RUNPATH)
    }

    fn texts(&self, tag: DynamicTag) -> Vec<String> {
        let tagged = self.entries.iter().filter(|entry| entry.d_tag(LE) == tag);
        tagged.map(|entry| String::from_utf8_lossy(self.string(entry.d_val(LE) as usize)).into_owned()).collect()
    }

    fn string(&self, start: usize) -> &[u8] {
        let rest = self.strings.get(start..).unwrap_or_default();
        &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
    }

    /// Sets the search path, and names libraries without their folders. Returns whether the file has changed.
    pub fn rewrite(&self, search_path: &[String]) -> Result<bool> {
        let mut new = self.clone();
        for entry in new.entries.iter_mut().filter(|entry| LIBRARY_NAMES.contains(&entry.d_tag(LE))) {
            entry.d_val.set(LE, self.without_folder(entry.d_val(LE) as usize) as u64);
        }
        for library in &mut new.versioned_libraries {
            library.name = self.without_folder(library.name);
        }
        let tag = self.search_tag();
        let is_new_path = search_path != self.search_path();
        let is_dropped = |other| SEARCH_PATHS.contains(&other) && (is_new_path || other != tag);
        new.entries.retain(|entry| !is_dropped(entry.d_tag(LE)));

        let is_used = new.used_bytes();
        new.blank_paths(&is_used);
        if is_new_path && !search_path.is_empty() {
            let start = new.add_string(&search_path.join(":"), &is_used);
            new.entries.push(Dyn64 { d_tag: I64::new(LE, tag), d_val: U64::new(LE, start as u64) });
        }
        if new.strings == self.strings && bytes_of_slice(&new.entries) == bytes_of_slice(&self.entries) {
            return Ok(false);
        }
        if size_of_val(&new.entries[..]) as u64 >= self.entries_section.sh_size(LE) {
            return Err(Error::new("it needs a library by its path, and has no room for a search path")
                .hint("link that library with -soname, and this one with -rpath '$ORIGIN'"));
        }
        new.write().doing("write", &self.path)?;
        Ok(true)
    }

    fn without_folder(&self, start: usize) -> usize {
        let name = self.string(start);
        match memchr::memrchr(b'/', name) {
            Some(slash) if Self::is_path(&String::from_utf8_lossy(name)) => start + slash + 1,
            _ => start,
        }
    }

    fn used_bytes(&self) -> Vec<bool> {
        let mut starts = self.other_names.clone();
        starts.push(0);
        starts.extend(self.versioned_libraries.iter().map(|library| library.name));
        starts.extend(self.entries.iter().filter(|entry| entry.is_string(LE)).map(|entry| entry.d_val(LE) as usize));
        let mut is_used = vec![false; self.strings.len()];
        for start in starts {
            if let Some(bytes) = is_used.get_mut(start..=start.saturating_add(self.string(start).len())) {
                bytes.fill(true);
            }
        }
        is_used
    }

    /// This also takes what Meson leaves of an old search path behind a shorter new one.
    fn blank_paths(&mut self, is_used: &[bool]) {
        let mut start = 0;
        for run in is_used.chunk_by(PartialEq::eq) {
            let bytes = &mut self.strings[start..start + run.len()];
            if !run[0] && bytes.contains(&b'/') {
                bytes.fill(0);
            }
            start += run.len();
        }
    }

    /// Returns where it starts.
    fn add_string(&mut self, text: &str, is_used: &[bool]) -> usize {
        let bytes = [text.as_bytes(), b"\0"].concat();
        let Some(start) = is_used.windows(bytes.len()).position(|window| !window.contains(&true)) else {
            self.strings.extend(&bytes);
            return self.strings.len() - bytes.len();
        };
        self.strings[start..start + bytes.len()].copy_from_slice(&bytes);
        start
    }

    fn write(mut self) -> io::Result<()> {
        let file = File::options().write(true).open(&self.path)?;
        let room = self.strings_section.sh_size(LE) as usize;
        write_at(&file, self.strings_section.sh_offset(LE), &self.strings[..room])?;
        if self.strings.len() > room {
            self.append_strings(&file)?;
        }
        for library in &self.versioned_libraries {
            write_at(&file, library.field, &(library.name as u32).to_le_bytes())?;
        }
        let mut entries = bytes_of_slice(&self.entries).to_vec();
        entries.resize(self.entries_section.sh_size(LE) as usize, 0);
        write_at(&file, self.entries_section.sh_offset(LE), &entries)
    }

    fn append_strings(&mut self, file: &File) -> io::Result<()> {
        let is_loaded = |segment: &ProgramHeader64<LE>| segment.p_type(LE) == elf::PT_LOAD;
        let last = self.segments.iter().rposition(is_loaded).ok_or_else(|| io::Error::other("it loads nothing"))?;
        let mut added = self.segments[last];
        // Linux before 5.18 finds a program's list of segments as if all the file were mapped like its start.
        let first = self.segments.iter().find(|segment| is_loaded(segment)).unwrap_or(&added);
        let base = first.p_vaddr(LE).saturating_sub(first.p_offset(LE));
        let mapped = added.p_vaddr(LE).saturating_add(added.p_memsz(LE)).saturating_sub(base);
        let length = file.metadata()?.len();
        // Older releases of `strip` move the segment's start down by up to a page, which must not be the one before.
        let page = added.p_align(LE).max(8);
        let start = mapped.max(length).saturating_add(page).checked_next_multiple_of(page);
        let Some(start) = start.filter(|start| start - length <= LARGEST_GAP && base <= u64::MAX / 2) else {
            return Err(io::Error::other("its segments leave no place for a longer search path"));
        };
        let place = |segment: &mut ProgramHeader64<LE>, size: u64| {
            segment.p_offset.set(LE, start);
            segment.p_vaddr.set(LE, base + start);
            segment.p_paddr.set(LE, base + start);
            segment.p_filesz.set(LE, size);
            segment.p_memsz.set(LE, size);
        };

        let list_size = (size_of_val(&self.segments[..]) + size_of_val(&added)) as u64;
        let strings_size = self.strings.len() as u64;
        place(&mut added, list_size + strings_size);
        added.p_flags.set(LE, elf::PF_R);
        self.segments.insert(last + 1, added);
        for list in self.segments.iter_mut().filter(|segment| segment.p_type(LE) == elf::PT_PHDR) {
            place(list, list_size);
        }
        write_at(file, start, &[bytes_of_slice(&self.segments), &self.strings].concat())?;
        self.header.e_phoff.set(LE, start);
        self.header.e_phnum.set(LE, self.segments.len() as u16);
        write_at(file, 0, bytes_of(&self.header))?;

        let address = base + start + list_size;
        for entry in &mut self.entries {
            match entry.d_tag(LE) {
                elf::DT_STRTAB => entry.d_val.set(LE, address),
                elf::DT_STRSZ => entry.d_val.set(LE, strings_size),
                _ => {}
            }
        }
        self.strings_section.sh_offset.set(LE, start + list_size);
        self.strings_section.sh_addr.set(LE, address);
        self.strings_section.sh_size.set(LE, strings_size);
        let before = u64::from(self.entries_section.sh_link(LE)) * size_of_val(&self.strings_section) as u64;
        write_at(file, self.header.e_shoff(LE) + before, bytes_of(&self.strings_section))
    }
}

fn write_at(mut file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.write_all(bytes)
}
