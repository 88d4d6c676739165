//! Gives some of a library's C++ types names that no other build has.
//!
//! Torch keeps two tables for the whole process whose keys are the names of C++ types: its custom classes, and the
//! graphs of compiled autograd. A second build of a kernel has the same names, so it would get the first one's methods
//! and backward passes. A name is a string in the library's run-time type information. We overwrite those strings with
//! a hash of the ops name, after the link, so that no source is compiled again for a new ops name.

use std::{
    collections::BTreeMap,
    fs::{File, OpenOptions},
    io::{Seek, SeekFrom, Write},
    path::Path,
};

use memchr::memmem;
use object::{BinaryFormat, Object, ObjectSection, ObjectSymbol, ReadCache, ReadRef};

use crate::support::{Error, IoContext, Result, digest::Sha256, files};

/// How a C++ ABI spells the names that matter. Each pair is the text before and after the kernel's own type `T`.
struct Mangling {
    /// `c10::tagged_capsule<T>`, which only `torch::class_<T>` uses.
    capsule: (&'static str, &'static str),
    /// `c10::intrusive_ptr<T, ...>`, up to the start of its second argument.
    pointer: (&'static str, &'static str),
    /// `torch::autograd::CppNode<T>`, the backward pass of a `torch::autograd::Function<T>`.
    node: (&'static str, &'static str),
    /// What comes before `T` in its own name.
    plain: &'static str,
    /// What must stay at the start and the end of a name that is overwritten.
    frame: (&'static str, &'static str),
}

const ITANIUM: Mangling = Mangling {
    capsule: ("N3c1014tagged_capsuleI", "EE"),
    pointer: ("N3c1013intrusive_ptrI", "N"),
    node: ("N5torch8autograd7CppNodeI", "EE"),
    plain: "",
    frame: ("", ""),
};
const MSVC: Mangling = Mangling {
    capsule: (".?AU?$tagged_capsule@", "@c10@@"),
    pointer: (".?AV?$intrusive_ptr@", "U"),
    node: (".?AU?$CppNode@", "@autograd@torch@@"),
    plain: ".?A",
    frame: (".?AU", "@@"),
};

/// In the name of the constructor that registers a custom class.
const CLASS_BASE: [&str; 2] = ["5torch6detail10class_baseC", "??0class_base@detail@torch@@"];

/// The names of a library's types, by their offsets in the file.
type TypeNames = BTreeMap<u64, String>;

/// Changes the library at `path`, whose ops name is `id`. The audit reports a file that is no library.
pub fn make_unique(path: &Path, id: &str) -> Result<()> {
    let data = ReadCache::new(files::open(path)?);
    let Ok(library) = object::File::parse(&data) else { return Ok(()) };
    let (mangling, names) = match library.format() {
        BinaryFormat::Pe => (&MSVC, in_data_section(&library)),
        _ => (&ITANIUM, by_symbols(&library, &data)),
    };
    if !names.values().any(|name| name.contains(mangling.capsule.0)) && has_custom_class(&library) {
        return Err(Error::new("a custom class cannot be kept apart from another build's in a stripped library")
            .hint("link without `-s`"));
    }
    let mut file = OpenOptions::new().write(true).open(path).doing("write", path)?;
    for (offset, name) in mangling.keys_of_torch(&names) {
        file.seek(SeekFrom::Start(offset)).doing("write", path)?;
        file.write_all(mangling.unique(name, id).as_bytes()).doing("write", path)?;
    }
    Ok(())
}

impl Mangling {
    /// The names that torch uses as keys.
    ///
    /// GCC starts a name with `*` if its type is in an anonymous namespace. Such a type is compared by its address, and
    /// matches nothing here.
    fn keys_of_torch<'a>(&self, names: &'a TypeNames) -> Vec<(u64, &'a str)> {
        let argument = |name: &'a str, (before, after): (&str, &str)| name.strip_prefix(before)?.strip_suffix(after);
        let mut whole = Vec::new();
        let mut starts = Vec::new();
        for name in names.values() {
            if let Some(class) = argument(name, self.capsule) {
                whole.push(name.clone());
                starts.push([self.pointer.0, class, self.pointer.1].concat());
            }
            // The node's own name stays, since Python shows it as the `grad_fn`.
            if let Some(function) = argument(name, self.node) {
                whole.push(format!("{}{function}", self.plain));
            }
        }
        let is_key = |name: &String| whole.contains(name) || starts.iter().any(|start| name.starts_with(start));
        names.iter().filter(|(_, name)| is_key(name)).map(|(offset, name)| (*offset, name.as_str())).collect()
    }

    /// A name of the same length.
    fn unique(&self, name: &str, id: &str) -> String {
        let (start, end) = self.frame;
        let hash = Sha256::of(format!("{id} {name}")).base64();
        let letters = hash.chars().filter(char::is_ascii_alphabetic).cycle();
        let middle: String = letters.take(name.len().saturating_sub(start.len() + end.len())).collect();
        format!("{start}{middle}{end}")
    }
}

type Library<'a> = object::File<'a, &'a ReadCache<File>>;

fn has_custom_class(library: &Library) -> bool {
    let is_constructor = |name: &[u8]| CLASS_BASE.iter().any(|part| memmem::find(name, part.as_bytes()).is_some());
    let Ok(imports) = library.imports() else { return false };
    imports.flatten().any(|import| matches!(import.name(), object::NameOrOrdinal::Name(name) if is_constructor(name)))
}

/// GCC and Clang give each name a symbol.
fn by_symbols(library: &Library, data: &ReadCache<File>) -> TypeNames {
    let mut names = TypeNames::new();
    for (table, symbols) in [(".dynstr", library.dynamic_symbols()), (".strtab", library.symbols())] {
        // Most libraries have neither kind of type, and one search is much faster than a read for each symbol.
        if let Some(strings) = library.section_by_name(table).and_then(|section| section.data().ok())
            && [ITANIUM.capsule.0, ITANIUM.node.0].iter().all(|name| memmem::find(strings, name.as_bytes()).is_none())
        {
            continue;
        }
        for symbol in symbols {
            if !symbol.name().is_ok_and(|name| name.trim_start_matches('_').starts_with("ZTS")) {
                continue;
            }
            let section = symbol.section_index().and_then(|index| library.section_by_index(index).ok());
            let Some(section) = section else { continue };
            let Some((start, length)) = section.file_range() else { continue };
            let offset = start.saturating_add(symbol.address().saturating_sub(section.address()));
            if let Ok(name) = data.read_bytes_at_until(offset..start.saturating_add(length), 0) {
                names.insert(offset, String::from_utf8_lossy(name).into_owned());
            }
        }
    }
    names
}

/// A Windows library has no such symbols, but all its names start alike.
fn in_data_section(library: &Library) -> TypeNames {
    let mut names = TypeNames::new();
    let Some(section) = library.section_by_name(".data") else { return names };
    let (Some((start, _)), Ok(bytes)) = (section.file_range(), section.data()) else { return names };
    for position in memmem::find_iter(bytes, MSVC.plain) {
        if let Some(length) = memchr::memchr(0, &bytes[position..]) {
            names.insert(start + position as u64, String::from_utf8_lossy(&bytes[position..][..length]).into_owned());
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernels_own_keys_change_and_each_keeps_its_length() {
        let names = [
            ".?AU?$tagged_capsule@UCounter@@@c10@@",
            ".?AV?$intrusive_ptr@UCounter@@U?$intrusive_target_default_null_type@UCounter@@@detail@c10@@@c10@@",
            ".?AUTwice@@",
            ".?AU?$CppNode@UTwice@@@autograd@torch@@",
            ".?AUCounter@@",
            ".?AV?$intrusive_ptr@VWork@c10d@@U?$intrusive_target_default_null_type@VWork@c10d@@@detail@c10@@@c10@@",
        ];
        let table: TypeNames = (0..).zip(names.map(str::to_owned)).collect();
        let keys: Vec<&str> = MSVC.keys_of_torch(&table).into_iter().map(|(_, name)| name).collect();
        assert_eq!(keys, names[..3]);
        for name in keys {
            let first = MSVC.unique(name, "_k_cpu_1");
            assert!(first.len() == name.len() && first.starts_with(".?AU") && first.ends_with("@@"), "{first}");
            assert_ne!(first, MSVC.unique(name, "_k_cpu_2"));
        }
    }
}
