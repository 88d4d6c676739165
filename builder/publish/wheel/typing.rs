//! The files by which editors and type checkers see a wheel's package.
//!
//! They look at the top of the package (PEP 561), and cannot follow an import into a variant's folder. So the top also
//! has a copy of one variant's Python sources. Python never imports those: the package's path is the variant's folder.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::Path,
};

use ruff_python_ast::{ExceptHandler, Expr, Stmt};
use zip::ZipArchive;

use crate::{
    built::variant::BuiltVariant,
    kernel::manifest::BuildLayout,
    support::{IoContext, Result, files, python},
};

const INIT: &str = "__init__.py";
const INIT_STUB: &str = "__init__.pyi";
/// The module that holds the kernel's `__init__.py`, whose own place the wheel's has.
const KERNEL_INIT: &str = "_kernel_init";

/// The content of each file, by its path in the package.
pub fn files(variant: &BuiltVariant) -> Result<BTreeMap<String, Vec<u8>>> {
    if variant.metadata.build_layout == BuildLayout::Files {
        return of_sources(&variant.folder, variant);
    }
    let archive = variant.folder.join(format!("{}.zip", variant.metadata.id));
    let unpacked = files::temporary_folder(&std::env::temp_dir())?;
    let mut zip = ZipArchive::new(files::open(&archive)?).map_err(io::Error::from).doing("read", &archive)?;
    zip.extract(unpacked.path()).map_err(io::Error::from).doing("unpack", &archive)?;
    of_sources(unpacked.path(), variant)
}

fn of_sources(folder: &Path, variant: &BuiltVariant) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut copies = BTreeMap::from([("py.typed".to_owned(), Vec::new())]);
    for path in files::walk(folder)? {
        if path != INIT && is_module(&path) {
            copies.insert(path.clone(), files::read(&folder.join(&path))?);
        }
    }
    // The package for old loaders is no part of the kernel's own.
    let for_old_loaders = format!("{}/{INIT}", variant.metadata.name.replace('-', "_"));
    if copies.get(&for_old_loaders).is_some_and(|text| text.starts_with(b"# Written by kernel-builder")) {
        copies.remove(&for_old_loaders);
    }
    if !copies.contains_key(INIT_STUB) {
        // Not the stub itself: a stub hides the names that it imports, and no types are inferred from its code.
        copies.insert(format!("{KERNEL_INIT}.py"), files::read(&folder.join(INIT))?);
        copies.insert(INIT_STUB.to_owned(), python::inspect(&folder.join(INIT), stub)?.into_bytes());
    }
    Ok(copies)
}

/// Whether an `import` statement can name the file.
fn is_module(path: &str) -> bool {
    let stem = path.strip_suffix(".py").or_else(|| path.strip_suffix(".pyi"));
    stem.is_some_and(|stem| stem.chars().all(|letter| letter.is_alphanumeric() || "_/".contains(letter)))
}

/// An `__init__.pyi` with the docstring of `init`, and every name that it binds.
pub fn stub(init: &python::Module) -> String {
    let mut text = "# Written by kernel-builder, for editors and type checkers.\n".to_owned();
    if let Some(Stmt::Expr(first)) = init.body.first()
        && first.value.is_string_literal_expr()
    {
        text += &format!("{}\n", &init.text[first.range]);
    }
    let mut names = Names::default();
    names.add_block(init.body);
    for module in &names.starred {
        text += &format!("from {module} import *\n");
    }
    for name in &names.submodules {
        text += &format!("from . import {name} as {name}\n");
    }
    for name in names.others.difference(&names.submodules) {
        text += &format!("from .{KERNEL_INIT} import {name} as {name}\n");
    }
    text
}

#[derive(Default)]
struct Names<'a> {
    /// From `from . import name`. To take one of these from the kernel's `__init__.py` would be a cycle.
    submodules: BTreeSet<&'a str>,
    others: BTreeSet<&'a str>,
    /// The modules of `from module import *`.
    starred: Vec<String>,
}

impl<'a> Names<'a> {
    fn add_block(&mut self, block: &'a [Stmt]) {
        for statement in block {
            match statement {
                Stmt::FunctionDef(function) => self.others.extend([function.name.as_str()]),
                Stmt::ClassDef(class) => self.others.extend([class.name.as_str()]),
                Stmt::Assign(assign) => assign.targets.iter().for_each(|target| self.add_target(target)),
                Stmt::AnnAssign(assign) => self.add_target(&assign.target),
                Stmt::TypeAlias(alias) => self.add_target(&alias.name),
                Stmt::Import(import) => {
                    self.others.extend(import.names.iter().filter_map(|alias| alias.asname.as_deref()));
                }
                Stmt::ImportFrom(import) if import.module.as_deref() != Some("__future__") => {
                    for alias in &import.names {
                        let bound = alias.asname.as_ref().unwrap_or(&alias.name).as_str();
                        if bound == "*" {
                            let dots = ".".repeat(import.level as usize);
                            self.starred.push(dots + import.module.as_deref().unwrap_or_default());
                        } else if import.level == 1 && import.module.is_none() && bound == alias.name.as_str() {
                            self.submodules.insert(bound);
                        } else {
                            self.others.insert(bound);
                        }
                    }
                }
                Stmt::If(branch) => {
                    self.add_block(&branch.body);
                    branch.elif_else_clauses.iter().for_each(|clause| self.add_block(&clause.body));
                }
                Stmt::Try(attempt) => {
                    for ExceptHandler::ExceptHandler(handler) in &attempt.handlers {
                        self.add_block(&handler.body);
                    }
                    for block in [&attempt.body, &attempt.orelse, &attempt.finalbody] {
                        self.add_block(block);
                    }
                }
                Stmt::With(with) => self.add_block(&with.body),
                _ => {}
            }
        }
    }

    fn add_target(&mut self, target: &'a Expr) {
        match target {
            Expr::Name(name) => self.others.extend([name.id.as_str()]),
            Expr::Tuple(tuple) => tuple.elts.iter().for_each(|item| self.add_target(item)),
            Expr::List(list) => list.elts.iter().for_each(|item| self.add_target(item)),
            _ => {}
        }
    }
}
