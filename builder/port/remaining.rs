//! Finds what a ported kernel still needs done by hand. It reads the files as they are, so what is done is not listed.

use std::{collections::BTreeSet, ops::Range, path::Path};

use ruff_python_ast::{
    Expr, ExprCall, InterpolatedStringElement, Stmt,
    visitor::{Visitor, walk_expr, walk_interpolated_string_element, walk_stmt},
};
use ruff_text_size::{Ranged, TextRange};

use super::{
    Ported, binding,
    draft::{Problem, WHEEL_HINT},
    original::top_of,
    package::{HELPERS, RENAMED},
};
use crate::{
    built::audit::{
        OF_TORCH,
        sources::{Facts, Modules, position_of},
    },
    cxx,
    kernel::manifest::Manifest,
    plan::{NAME_MACRO, Sources, pybind11},
    support::{
        Error, Result,
        error::Place,
        files,
        python::{self, last_name},
        relative,
    },
};

/// The names with which C++ fills a module through Python's C API.
const C_API: &str = "PyMethodDef PyModule_AddObject PyModule_AddIntConstant PyModule_AddStringConstant NB_MODULE";
/// What may stand before `(TORCH_EXTENSION_NAME` in what we write.
const TAKE_NAME: &str = "TORCH_LIBRARY C10_CONCATENATE C10_STRINGIZE PYBIND11_MODULE REGISTER_EXTENSION";
/// A line with one of these uses a package's plain name to find or to recognise a module.
const FIND_MODULES: &str = "import_module __import__ find_spec modules __module__ __name__ __package__ files( get_data \
    resource_ locate resolve_name";
const IMPORTERS: [&str; 4] =
    ["importlib.import_module", "importlib.util.find_spec", "__import__", "pkgutil.iter_modules"];
const RUN_BY_PATH: [&str; 4] = ["run_path", "run_module", "spec_from_file_location", "SourceFileLoader"];
const DATA_EXTENSIONS: [&str; 8] = ["json", "yaml", "yml", "toml", "cfg", "ini", "gin", "txt"];

/// What is wrong, and what to do.
#[derive(Clone, Copy)]
enum Finding {
    Certain(&'static str, &'static str),
    Doubt(&'static str, &'static str),
}
use Finding::{Certain, Doubt};

const OLD_MODULE: Finding = Doubt(
    "this may name a module by the package's old name",
    "start from `__package__`: the loader gives the package another name in each build",
);
const OLD_OP: &str = "this may name an op by its old namespace, which differs in each build";
const RENAME_OP: &str = "if torch gets the name, pass it through `_renamed` of `._ported`";
const OTHER_PACKAGE: Finding = Doubt(
    "this may reach a package that was installed beside this one, and a kernel is one package",
    "import that by a statement in the project, and port again: it then goes inside",
);

/// `modules` are those of the kernel's package.
pub fn remaining(ported: &Ported, manifest: &Manifest, sources: &Sources, modules: &Modules) -> Result<Vec<Problem>> {
    let mut found = Vec::new();
    let old_modules = &ported.layout.old_names();
    let facts = &Facts::default();
    let package = manifest.package_folder() + "/";
    for name in sources.listed.iter().chain(&sources.package) {
        let path = &manifest.root.join(name);
        let scanner = Scanner { ported, sources, old_modules, name, path, text: "", facts, found: &mut found };
        let module = name.strip_prefix(&package).and_then(position_of).map(|position| position.module);
        if let Some(facts) = module.filter(|it| it != HELPERS).and_then(|it| modules.get(&it)) {
            python::inspect(path, |it| Scanner { text: it.text, facts, ..scanner }.visit_body(it.body))?;
        } else if sources.listed.contains(name) && path.is_file() {
            Scanner { text: &String::from_utf8_lossy(&files::read(path)?), ..scanner }.check_cxx();
        } else if DATA_EXTENSIONS.iter().any(|it| path.extension() == Some(it.as_ref())) {
            Scanner { text: &String::from_utf8_lossy(&files::read(path)?), ..scanner }.check_data();
        }
    }
    Ok(found)
}

/// Reads the kernel's file `name`.
struct Scanner<'a> {
    ported: &'a Ported<'a>,
    sources: &'a Sources,
    old_modules: &'a BTreeSet<String>,
    name: &'a str,
    path: &'a Path,
    text: &'a str,
    facts: &'a Facts,
    found: &'a mut Vec<Problem>,
}

impl Scanner<'_> {
    fn add(&mut self, span: impl Into<Range<usize>>, finding: Finding) {
        let (Certain(message, hint) | Doubt(message, hint)) = finding;
        let place = Place::new(self.path, self.text, span.into());
        let file = matches!(finding, Doubt(..)).then(|| self.name.to_owned());
        self.found.push(Problem { error: Error::new(message).at(place).hint(hint), file });
    }

    /// Whether `text` starts as `package.module` does, or is `package.`.
    fn names_module(&self, text: &str) -> bool {
        let start: Vec<&str> = text.split([':', '.']).take(2).collect();
        let is_name = text.chars().all(|letter| letter.is_alphanumeric() || "_.:".contains(letter));
        let is_old = self.old_modules.contains(start.join(".").trim_end_matches('.'));
        is_name && is_old && start.len() == 2 && !text.contains("::")
    }

    fn is_namespace(&self, name: &str) -> bool {
        self.ported.modules.namespaces.contains_key(name)
    }

    /// A message that starts with an op's name has a blank after it.
    fn names_op(&self, text: &str) -> bool {
        let name = text.split('(').next().unwrap_or_default();
        name.split_once("::").is_some_and(|(namespace, _)| self.is_namespace(namespace)) && !name.contains(' ')
    }

    fn check_data(&mut self) {
        let mut words = self.text.split(|letter: char| !letter.is_alphanumeric() && !"_./".contains(letter));
        if let Some(word) = words.find(|word| self.names_module(word)) {
            let start = self.text.find(word).unwrap_or(0);
            self.add(start..start + word.len(), OLD_MODULE);
        }
    }

    fn check_cxx(&mut self) {
        let text = self.text.as_bytes();
        for unsupported in pybind11::unsupported_in(text) {
            let error = unsupported.error(self.path, text).hint(WHEEL_HINT);
            self.found.push(Problem { error, file: None });
        }
        let tokens = cxx::tokens(text);
        for namespace in binding::blocks(&tokens).iter().map(|block| block.namespace) {
            if !OF_TORCH.iter().chain(&[NAME_MACRO, "C10_CONCATENATE"]).any(|it| namespace.is(it)) {
                let hint = "a kernel's own differs in each build: write TORCH_EXTENSION_NAME";
                self.add(namespace.span(), Doubt("this namespace is another project's, or a macro makes it", hint));
            }
        }
        if let Some(token) = tokens.iter().find(|token| C_API.split(' ').any(|name| token.is(name))) {
            let message = "a kernel's library does not have what a module gets through Python's C API";
            self.add(token.span(), Certain(message, "bind it with PYBIND11_MODULE, or register ops"));
        }
        for window in tokens.windows(3) {
            let [before, between, token] = [0, 1, 2].map(|index| window[index].as_str());
            let is_directive = between.starts_with("if") || between == "define";
            let finding = match token {
                "class_" if between == "." || before == "torch" => {
                    Certain("a custom class has its namespace in its name, which differs in each build", WHEEL_HINT)
                }
                "set_python_module" | "impl_abstract_pystub" => {
                    Certain("this names a module by the package's old name", "delete the call")
                }
                NAME_MACRO if !is_directive && !TAKE_NAME.split(' ').any(|it| before.contains(it)) => {
                    Doubt("this was the module's name, and now differs in each build", "write the old name, if meant")
                }
                _ if window[2].string().is_some_and(|text| self.names_op(text)) && !before.contains("RECORD") => {
                    Doubt(OLD_OP, "if torch gets the name, make it of C10_STRINGIZE(TORCH_EXTENSION_NAME)")
                }
                _ => continue,
            };
            self.add(window[2].span(), finding);
        }
    }

    fn finding_of(&self, call: &ExprCall) -> Option<Finding> {
        let Ported { layout, modules, .. } = self.ported;
        let callee = self.facts.dotted_name(&call.func);
        let last = last_name(&call.func)?;
        let arguments = self.text[call.arguments.range()].replace('-', "_");
        let is_relative = arguments.contains("__package__") || arguments.contains("__name__");
        let is_literal = call.arguments.args.first().is_some_and(Expr::is_string_literal_expr);
        let may_be_own = || modules.all.values().any(|module| module.is_plain) || self.text.contains("__file__");
        Some(if callee == "torch.ops.load_library" || callee == "torch.classes.load_library" {
            let hint = "import the module of that name in the package, and delete the search for the file";
            Doubt("this loads a library by its file, and the kernel's has another name", hint)
        } else if callee.starts_with("torch.utils.cpp_extension.load") {
            Certain("this compiles when it runs, which takes a compiler on the user's machine", WHEEL_HINT)
        } else if (callee.replace('_', ".").contains("importlib.metadata.") || last == "get_distribution")
            && (is_relative || arguments.contains(&layout.distribution))
        {
            Certain("a kernel from the Hub is not an installed distribution", "write the value here")
        } else if RUN_BY_PATH.contains(&last) || (callee == "exec" && self.text.contains("open(")) {
            let hint = "import it, or see that it imports nothing of the package";
            Doubt("this runs a file by its path, where the package's imports do not work", hint)
        } else if callee.starts_with("ctypes.") && (last.ends_with("DLL") || last == "LoadLibrary") && may_be_own() {
            let hint = "its file is `extension.__file__`, of `extension` in `._ops`";
            Doubt("this may load a library of the project's, and the kernel's has another name", hint)
        } else if IMPORTERS.contains(&callee) && !is_literal && !is_relative && !layout.others.is_empty() {
            OTHER_PACKAGE
        } else {
            return None;
        })
    }

    /// Whether the call's arguments need no look.
    fn is_harmless(&self, call: &ExprCall) -> bool {
        match (last_name(&call.func).unwrap_or_default(), &call.arguments.args[..]) {
            ("getattr" | "hasattr", [owner, name, ..]) if last_name(owner) == Some("ops") => {
                self.facts.op_names.iter().any(|it| it.range == name.range())
                    || name.as_call_expr().is_some_and(|it| last_name(&it.func) == Some(RENAMED))
            }
            (name, _) => [RENAMED, "getLogger", "get_logger", "record_function"].contains(&name),
        }
    }

    fn check_string(&mut self, text: &str, range: TextRange) {
        let start = self.text[..range.start().into()].rfind('\n').map_or(0, |newline| newline + 1);
        let line = self.text[start..].lines().next().unwrap_or_default();
        let is_package = self.old_modules.contains(text) && FIND_MODULES.split(' ').any(|it| line.contains(it));
        let is_in_code =
            |name| (text.contains(&format!("torch.ops.{name}.")) && !text.contains(". ")) || text.starts_with("::");
        let has_part = |name: &str| text.split('/').any(|part| part == name);
        if is_package || self.names_module(text) {
            self.add(range, OLD_MODULE);
        } else if self.names_op(text) || self.ported.modules.namespaces.keys().any(is_in_code) {
            self.add(range, Doubt(OLD_OP, RENAME_OP));
        } else if self.sources.left_out.iter().any(|it| has_part(relative::name_of(&it.path))) {
            let hint = "give the file a name with an extension of `pyext`";
            self.add(range, Doubt("this names a file that a kernel does not ship", hint));
        } else if self.ported.layout.others.iter().any(|name| has_part(name)) && self.text.contains("__file__") {
            self.add(range, OTHER_PACKAGE);
        }
    }
}

impl Visitor<'_> for Scanner<'_> {
    fn visit_stmt(&mut self, statement: &Stmt) {
        if !python::is_docstring(statement) && !statement.is_raise_stmt() {
            walk_stmt(self, statement);
        }
    }

    fn visit_expr(&mut self, expression: &Expr) {
        let dotted = self.facts.dotted_name(expression);
        let range = expression.range();
        match expression {
            Expr::Call(call) if self.is_harmless(call) => return,
            Expr::Call(call) if let Some(finding) = self.finding_of(call) => self.add(call.func.range(), finding),
            Expr::StringLiteral(literal) => self.check_string(literal.value.to_str(), range),
            Expr::Attribute(_) if dotted == "torch.ops" && !self.ported.modules.namespaces.is_empty() => {
                self.add(range, Doubt(OLD_OP, RENAME_OP));
            }
            Expr::Attribute(_) if let Some(rest) = dotted.strip_prefix("torch.ops.") => {
                if self.is_namespace(top_of(rest)) {
                    self.add(range, Certain(OLD_OP, RENAME_OP));
                }
                return;
            }
            Expr::Attribute(_) if dotted.ends_with("EXTENSION_SUFFIXES") => {
                self.add(range, Doubt("this looks for a library, and a module is in its place", "import that module"));
            }
            _ => {}
        }
        walk_expr(self, expression);
    }

    fn visit_interpolated_string_element(&mut self, element: &InterpolatedStringElement) {
        if let Some(literal) = element.as_literal() {
            self.check_string(literal, literal.range());
        }
        walk_interpolated_string_element(self, element);
    }
}
