//! Finds op namespaces that are fixed in C++. Two builds that register one abort the process that loads both.
//!
//! Each of torch's registration macros defines a static object whose name holds the namespace. So the symbols say what
//! was compiled, through any macro or `#if` of the author's.

use std::{collections::BTreeSet, fs::File, path::Path};

use object::{Object, ObjectSection, ObjectSymbol, ReadCache};

use super::Link;
use crate::support::{Error, error::Place, files};

const MARK: &str = "TORCH_LIBRARY_";
/// The namespaces of torch's own ops, which a kernel may mean to give an implementation.
pub const OF_TORCH: [&str; 5] = ["aten", "prims", "_", "c10d", "inductor"];

#[derive(Default)]
pub struct NamespaceFindings {
    pub errors: Vec<Error>,
    pub warnings: Vec<Error>,
}

/// `id` is the ops name, and `library` the linked module.
pub fn check(library: &Path, id: &str, link: &Link) -> NamespaceFindings {
    let mut findings = NamespaceFindings::default();
    let mut seen = BTreeSet::new();
    // The library comes last, for the units whose objects are bytecode.
    let objects = link.objects.iter().map(|(source, object)| (Some(source.as_str()), object.as_path()));
    for (source, file) in objects.chain([(None, library)]) {
        for namespace in registered_in(file) {
            if namespace.contains(id) || !seen.insert(namespace.clone()) {
                continue;
            }
            let who = source.unwrap_or("the library");
            let place = source.and_then(|source| place_of(&namespace, &link.root.join(source)));
            let hint = "write `TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops)`, which registration.h provides";
            if OF_TORCH.contains(&namespace.as_str()) {
                let warning =
                    Error::new(format!("{who} registers outside the kernel's op namespace, in `{namespace}`"));
                findings.warnings.push(warning.at(place));
            } else {
                let why = "each build has its own namespace, so that two versions of a kernel can share a process";
                let error = Error::new(format!("{who} registers in the fixed op namespace `{namespace}`"));
                findings.errors.push(error.at(place).note(why).hint(hint));
            }
        }
    }
    findings
}

/// A file whose symbols cannot be read has none.
fn registered_in(path: &Path) -> Vec<String> {
    let Ok(file) = File::open(path) else { return Vec::new() };
    let data = ReadCache::new(file);
    let Ok(object) = object::File::parse(&data) else { return Vec::new() };
    // One read of all names is much faster than one for each.
    match object.section_by_name(".strtab").and_then(|names| names.data().ok()) {
        Some(names) => String::from_utf8_lossy(names).split('\0').filter_map(namespace_of).collect(),
        None => object.symbols().filter_map(|symbol| namespace_of(symbol.name().ok()?)).collect(),
    }
}

fn namespace_of(symbol: &str) -> Option<String> {
    let (before, after) = symbol.split_once(MARK)?;
    let (kind, rest) = after.split_once("static_init_")?;
    // GCC and Clang put a name's length before it, and MSVC an `@` after it.
    let stable = if before.ends_with("STABLE_") { "STABLE_".len() } else { 0 };
    let before = &before[..before.len() - stable];
    let digits = &before[before.trim_end_matches(|letter: char| letter.is_ascii_digit()).len()..];
    let taken = symbol.len() - before.len() - rest.len();
    let name = match digits.parse::<usize>() {
        Ok(length) => rest.get(..length.checked_sub(taken)?)?,
        Err(_) => rest.split(['@', '.']).next()?,
    };
    let without_counter = || Some(name.rsplit_once('_')?.0);
    let namespace = match kind {
        "" => name,
        "FRAGMENT_" => without_counter()?,
        "IMPL_" => without_counter()?.rsplit_once('_')?.0,
        _ => return None,
    };
    Some(namespace.to_owned())
}

/// The first registration in `source` that spells the namespace out.
fn place_of(namespace: &str, source: &Path) -> Option<Place> {
    let text = files::read_text(source).ok()?;
    text.match_indices("TORCH_LIBRARY").find_map(|(start, _)| {
        let arguments = text[start..].trim_start_matches(|letter: char| letter.is_ascii_uppercase() || letter == '_');
        let first = arguments.trim_start().strip_prefix('(')?.trim_start();
        let after = first.strip_prefix(namespace).filter(|after| after.trim_start().starts_with(','))?;
        Some(Place::new(source, &text, text.len() - first.len()..text.len() - after.len()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_compilers_symbols_name_the_namespace() {
        for (symbol, namespace) in [
            ("_ZL32TORCH_LIBRARY_static_init_my_ops", Some("my_ops")),
            ("_ZN4demoL39STABLE_TORCH_LIBRARY_static_init_my_opsE", Some("my_ops")),
            ("_ZL44TORCH_LIBRARY_IMPL_static_init_my_ops_CUDA_2.lto_priv.0", Some("my_ops")),
            ("_ZL41TORCH_LIBRARY_FRAGMENT_static_init_ops_12", Some("ops")),
            ("_ZL38TORCH_LIBRARY_IMPL_static_init___CPU_0", Some("_")),
            ("?TORCH_LIBRARY_static_init_ops@@3VTorchLibraryInit@detail@torch@@B", Some("ops")),
            ("_ZL22TORCH_LIBRARY_init_opsRN5torch7LibraryE", None),
        ] {
            assert_eq!(namespace_of(symbol).as_deref(), namespace, "{symbol}");
        }
    }
}
