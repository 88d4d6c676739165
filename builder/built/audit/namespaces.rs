//! Finds the names that are fixed in C++, though the loader gives each build its own. Two builds that register one op
//! namespace abort the process that loads both.
//!
//! Each of torch's registration macros defines a static object whose name holds the namespace. So the symbols say what
//! was compiled, through any macro or `#if` of the author's. Torch's other ways to register take a string. There
//! the symbols say which units use them, and `registrations` reads the string from the source.

use std::{
    cell::OnceCell,
    collections::BTreeSet,
    fs::File,
    path::{Path, PathBuf},
};

use memchr::memmem;
use object::{Architecture, Object, ObjectSection, ObjectSymbol, ReadCache, SectionKind};

use super::{
    Findings, Link,
    registrations::{self, Call, Constants, Purpose},
};
use crate::{
    cxx::{self, Token},
    plan::ops_name::NameUse,
    support::{Error, error::Place, files, text::is_in_name},
};

const MARK: &str = "TORCH_LIBRARY_";
/// The namespaces of torch's own ops, which a kernel may mean to give an implementation.
pub const OF_TORCH: [&str; 5] = ["aten", "prims", WILDCARD, "c10d", "inductor"];
/// Stands for every namespace. It takes only fallbacks, and torch refuses a second fallback for a dispatch key.
const WILDCARD: &str = "_";

pub const WHY_NOT_FIXED: &str =
    "each build has its own namespace, so that two versions of a kernel can share a process";
const USE_MACRO: &str = "write `TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops)`, which registration.h provides";

// Parts of the symbols that a unit has if it uses an interface, as GCC and as MSVC spell them.
const LIBRARY: &[&str] = &["5torch7Library", "@Library@torch@@", "torch_library_"];
const CLASS: &[&str] = &["5torch6detail10class_base", "class_base@detail@torch@@"];
const OPERATORS: &[&str] = &["17RegisterOperators", "3jit16registerOperator", "@RegisterOperators@c10@@"];
/// A unit that was compiled with `-flto` has no other symbol.
const BYTECODE: &[&str] = &["__gnu_lto_slim"];

/// A table of the whole process, which refuses a second entry of one name.
struct Registry {
    symbols: &'static [&'static str],
    /// The prefix of the token that adds an entry.
    token: &'static str,
    entry: &'static str,
    hint: &'static str,
}

const REGISTRIES: [Registry; 3] = [
    Registry { symbols: OPERATORS, token: "RegisterOperators", entry: "an op", hint: USE_MACRO },
    Registry {
        symbols: &["C10FlagsRegistry"],
        token: "C10_DEFINE_",
        entry: "a command-line flag",
        hint: "use a plain variable",
    },
    Registry {
        symbols: &["TVMFFIFunctionSetGlobal"],
        token: "GlobalDef",
        entry: "a global function",
        hint: "export it with TVM_FFI_DLL_EXPORT_TYPED_FUNC, or put TVM_FFI_EXTENSION_NAME in its name",
    },
];

/// `id` is the ops name, and `library` the linked module.
pub(super) fn check(library: &Path, id: &str, link: &Link) -> Findings {
    let mut checker =
        Checker { id, link, can_spell_name: OnceCell::new(), seen: BTreeSet::new(), findings: Default::default() };
    let linked = Compiled { is_library: true, ..Compiled::read(library) };
    for (source, object) in &link.objects {
        let own = Compiled::read(object);
        checker.check_unit(source, if own.has_any(BYTECODE) { &linked } else { &own });
    }
    for block in linked.blocks() {
        checker.check_namespace("the library", &block.namespace, block.purpose, None);
    }
    checker.findings
}

/// An object or a library.
struct Compiled {
    path: PathBuf,
    /// The names of its symbols, with a NUL between them. A file whose symbols cannot be read has none.
    symbols: String,
    /// A library has the symbols of all units.
    is_library: bool,
}

/// A use of `TORCH_LIBRARY` or one of its kin.
#[derive(Debug, PartialEq, Eq)]
struct Block {
    namespace: String,
    purpose: Purpose,
}

impl Compiled {
    fn read(path: &Path) -> Self {
        let symbols = with_object(path, |object| {
            // One read of all names is much faster than one for each.
            let table = object.section_by_name(".strtab").or_else(|| object.section_by_name(".dynstr"));
            match table.and_then(|names| names.data().ok()) {
                Some(names) => String::from_utf8_lossy(names).into_owned(),
                None => object.symbols().filter_map(|symbol| symbol.name().ok()).collect::<Vec<_>>().join("\0"),
            }
        });
        Self { path: path.to_owned(), symbols: symbols.unwrap_or_default(), is_library: false }
    }

    fn has_any(&self, parts: &[&str]) -> bool {
        parts.iter().any(|part| memmem::find(self.symbols.as_bytes(), part.as_bytes()).is_some())
    }

    fn blocks(&self) -> Vec<Block> {
        if !self.has_any(&[MARK]) {
            return Vec::new();
        }
        self.symbols.split('\0').filter_map(block_of).collect()
    }

    /// Whether a call that is under an `#if` may have been compiled. Its string is then in the data, or on x86-64 in
    /// instructions that each hold 4 or 8 bytes of it. Other processors take smaller pieces, so there we cannot tell.
    fn may_have(&self, text: &str) -> bool {
        let Some(piece) = text.as_bytes().get(..8).or(text.as_bytes().get(..4)) else { return true };
        let is_absent = with_object(&self.path, |object| {
            let is_loaded = |kind| !matches!(kind, SectionKind::Metadata | SectionKind::Debug | SectionKind::Other);
            let mut sections = object.sections().filter(|section| is_loaded(section.kind()));
            object.architecture() == Architecture::X86_64
                && sections.all(|section| section.data().is_ok_and(|bytes| memmem::find(bytes, piece).is_none()))
        });
        is_absent != Some(true)
    }
}

fn with_object<T>(path: &Path, read: impl FnOnce(&object::File<&ReadCache<File>>) -> T) -> Option<T> {
    let data = ReadCache::new(File::open(path).ok()?);
    Some(read(&object::File::parse(&data).ok()?))
}

/// A unit's source, or one of the kernel's headers that it includes.
struct SourceFile<'a> {
    path: PathBuf,
    text: &'a [u8],
    tokens: Vec<Token<'a>>,
}

impl SourceFile<'_> {
    /// The place of the last of the first `length` tokens in a row that pass `test`.
    fn find(&self, length: usize, test: impl Fn(&[Token]) -> bool) -> Option<Place> {
        let token = self.tokens.windows(length).find(|window| test(window))?.last()?;
        Some(Place::in_bytes(&self.path, self.text, token.span()))
    }
}

struct Checker<'a> {
    id: &'a str,
    link: &'a Link,
    can_spell_name: OnceCell<bool>,
    /// What has been reported. A namespace is reported once, however often it is used.
    seen: BTreeSet<String>,
    findings: Findings,
}

impl Checker<'_> {
    fn check_unit(&mut self, source: &str, compiled: &Compiled) {
        let blocks = compiled.blocks();
        let registries: Vec<&Registry> = REGISTRIES.iter().filter(|it| compiled.has_any(it.symbols)).collect();
        if blocks.is_empty() && registries.is_empty() && !compiled.has_any(LIBRARY) && !compiled.has_any(CLASS) {
            return;
        }
        let paths: Vec<PathBuf> = self.link.files_of(source).iter().map(|name| self.link.root.join(name)).collect();
        let texts: Vec<Vec<u8>> = paths.iter().map(|path| files::read(path).unwrap_or_default()).collect();
        let files: Vec<SourceFile> = (paths.into_iter().zip(&texts))
            .map(|(path, text)| SourceFile { path, text, tokens: cxx::tokens(text) })
            .collect();

        for Block { namespace, purpose } in blocks {
            let opens = |it: &[Token]| it[0].as_str().contains("TORCH_LIBRARY") && it[2].is(&namespace);
            let place = files.iter().find_map(|file| file.find(3, opens));
            // The library's symbols may be another unit's.
            if place.is_some() || !compiled.is_library {
                self.check_namespace(source, &namespace, purpose, place);
            }
        }

        let errors_before = self.findings.errors.len();
        let mut constants = Constants::default();
        files.iter().for_each(|file| constants.add(&file.tokens));
        for file in &files {
            for call in registrations::calls(&file.tokens, &constants) {
                self.check_call(source, file, &call, compiled);
            }
        }
        if self.findings.errors.len() > errors_before {
            return;
        }
        for registry in registries {
            let place = files.iter().find_map(|file| file.find(1, |it| it[0].as_str().starts_with(registry.token)));
            if place.is_some() && !self.can_spell_name() {
                let error = Error::new(format!("{source} registers {} under a fixed name", registry.entry)).at(place);
                let why = "a second build in one process would register it again, which ends the process";
                self.findings.errors.push(error.note(why).hint(registry.hint));
            }
        }
    }

    fn check_call(&mut self, source: &str, file: &SourceFile, call: &Call, compiled: &Compiled) {
        let interface = match call.purpose {
            Purpose::Class => CLASS,
            Purpose::OpByItself => OPERATORS,
            _ => LIBRARY,
        };
        let place = || Place::in_bytes(&file.path, file.text, call.span.clone());
        let is_compiled = || compiled.has_any(interface) && (call.is_certain || compiled.may_have(&call.text));
        match call.purpose {
            Purpose::OpInLibrary | Purpose::OpByItself => {
                let Some((namespace, _)) = call.text.split_once("::") else { return };
                // In torch's namespaces, the finding about the library says it all.
                let is_torchs = call.purpose == Purpose::OpInLibrary && OF_TORCH.contains(&namespace);
                if !namespace.is_empty() && namespace.bytes().all(is_in_name) && !is_torchs && is_compiled() {
                    self.check_namespace(source, namespace, call.purpose, Some(place()));
                }
            }
            Purpose::PythonModule => {
                let top = call.text.split('.').next().unwrap_or_default();
                let is_fixed = !top.is_empty() && (call.is_whole || top != call.text);
                if is_fixed && top != "torch" && is_compiled() && self.seen.insert(format!("module {}", call.text)) {
                    let message = format!("{source} tells torch to import `{}`, which no user can", call.text);
                    let why = "the loader gives the package another name, so the fake implementations would fail";
                    let hint = "delete the call of set_python_module or impl_abstract_pystub, and import the module in \
                                `__init__.py`";
                    self.findings.errors.push(Error::new(message).at(place()).note(why).hint(hint));
                }
            }
            Purpose::Lookup => {}
            _ if !is_compiled() => {}
            _ if call.is_whole => self.check_namespace(source, &call.text, call.purpose, Some(place())),
            _ => {
                if !self.can_spell_name() && self.seen.insert(format!("{}:{}", file.path.display(), call.span.start)) {
                    let error = Error::new(format!("{source} registers in an op namespace that is not the kernel's"));
                    self.findings.errors.push(error.at(place()).note(WHY_NOT_FIXED).hint(USE_MACRO));
                }
            }
        }
    }

    fn check_namespace(&mut self, who: &str, namespace: &str, purpose: Purpose, place: Option<Place>) {
        // A second implementation of one of torch's ops replaces the first. A second definition is refused.
        let is_override = purpose == Purpose::Implementations && OF_TORCH.contains(&namespace) && namespace != WILDCARD;
        if namespace.contains(self.id) || !self.seen.insert(format!("namespace {namespace} {is_override}")) {
            return;
        }
        if is_override {
            let warning = Error::new(format!("{who} registers outside the kernel's op namespace, in `{namespace}`"));
            self.findings.warnings.push(warning.at(place));
            return;
        }
        let hint = match purpose {
            Purpose::OpInLibrary => "leave the namespace out of the op's name, since its library has one",
            Purpose::Class => "write `ops.class_<T>(\"Name\")` in `TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops)`",
            _ => USE_MACRO,
        };
        let error = Error::new(format!("{who} registers in the fixed op namespace `{namespace}`"));
        self.findings.errors.push(error.at(place).note(WHY_NOT_FIXED).hint(hint));
    }

    /// Whether any of the kernel's files has the ops name outside our macros. If none has, no string can hold it.
    fn can_spell_name(&self) -> bool {
        let spells = |name: &String| {
            let text = files::read(&self.link.root.join(name)).unwrap_or_default();
            NameUse::of(&text).elsewhere || memmem::find(&text, b"TVM_FFI_EXTENSION_NAME").is_some()
        };
        *self.can_spell_name.get_or_init(|| self.link.native.files.keys().any(spells))
    }
}

fn block_of(symbol: &str) -> Option<Block> {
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
    let purpose = if kind == "IMPL_" { Purpose::Implementations } else { Purpose::Definitions };
    Some(Block { namespace: namespace.to_owned(), purpose })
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
            assert_eq!(block_of(symbol).map(|block| block.namespace).as_deref(), namespace, "{symbol}");
        }
    }
}
