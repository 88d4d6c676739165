//! The kernel's Python package: the project's files, and a small module in the place of each extension module.
//!
//! What changes in a file is its imports of the project, the names of its ops, and how it loads a library.

use std::collections::BTreeSet;

use ruff_python_ast::{
    Alias, Expr, ExprCall, ExprStringLiteral, Stmt, StringFlags,
    visitor::{Visitor, walk_expr, walk_stmt},
};
use ruff_text_size::{Ranged, TextRange};
use serde_json::json;

use super::{draft::Draft, edits::Edits, layout::Layout, modules::Modules, original::top_of};
use crate::{
    built::audit::sources::{Facts, position_of},
    support::{
        Result, assets, files,
        python::{self, Module},
        text,
    },
};

/// The module that we add, with what the changed files call.
pub const HELPERS: &str = "_ported";
pub const RENAMED: &str = "_renamed";

pub fn gather(layout: &Layout, modules: &Modules, draft: &mut Draft) -> Result<()> {
    for (original, name) in &layout.files {
        let path = draft.original.main().heard.installed.join(original);
        let mut bytes = files::read(&path)?;
        if name.ends_with(".py") || name.ends_with(".pyi") {
            let mut folder: Vec<&str> = name.split('/').collect();
            folder.pop();
            let of_stub = Facts::default();
            let facts = position_of(original).and_then(|it| layout.facts.get(&it.module)).unwrap_or(&of_stub);
            let (edits, used, loading) = Default::default();
            let rewriter = Rewriter { layout, modules, facts, folder, edits, used, loading };
            // The audit tells of a file that does not parse.
            if let Ok(Some(text)) = python::inspect(&path, |module| rewriter.rewrite(module)) {
                bytes = text::saved_like(&text, &bytes).into_bytes();
            }
        }
        draft.add_file(&layout.path_of(name), bytes);
    }

    let mut backends = json!({});
    for (module, built) in &modules.all {
        let place = layout.place_of(module).expect("the layout has a place for each extension module");
        let helpers = relative_name(&place[..place.len().saturating_sub(1)], &[HELPERS]);
        let name = if place.is_empty() { "__init__.py".to_owned() } else { format!("{}.py", place.join("/")) };
        let values = minijinja::context! { module, helpers, functions => built.functions.clone() };
        draft.add_file(&layout.path_of(&name), assets::render("templates/port/extension.py.in", &values).into());
        backends[name] = json!(built.backends);
    }
    let values = minijinja::context! {
        backends => backends.to_string(),
        endings => json!(modules.namespaces).to_string(),
        namespaces => Vec::from_iter(modules.namespaces.keys().cloned()),
    };
    let helpers = assets::render("templates/port/ported.py.in", &values);
    draft.add_file(&layout.path_of(&format!("{HELPERS}.py")), helpers.into());

    let mut entry = String::new();
    for part in layout.places.values().filter(|place| !place.is_empty()) {
        entry += &format!("with contextlib.suppress(ImportError):\n    from . import {part}\n");
    }
    if !entry.is_empty() {
        entry.insert_str(0, "import contextlib\n\n# A backend's build may lack one.\n");
    }
    draft.files.entry(layout.path_of("__init__.py")).or_insert(entry.into());
    Ok(())
}

/// How a file in the package's `folder` names what is at `place`, such as `..ops`.
fn relative_name(folder: &[&str], place: &[&str]) -> String {
    let common = folder.iter().zip(place).take_while(|(first, second)| first == second).count();
    ".".repeat(folder.len() - common + 1) + &place[common..].join(".")
}

struct Rewriter<'a> {
    layout: &'a Layout,
    modules: &'a Modules<'a>,
    facts: &'a Facts,
    /// The names that lead from the package to the file's folder.
    folder: Vec<&'a str>,
    edits: Edits,
    /// The helpers that it has put in, which the file must import.
    used: BTreeSet<String>,
    loading: Loading,
}

/// How a file finds and loads libraries. That is changed whole or not at all.
#[derive(Default)]
struct Loading {
    /// Each `torch.ops.load_library`.
    calls: Vec<TextRange>,
    /// Each string that names a library, with the same for the module in its place.
    file_names: Vec<(TextRange, String)>,
    finds_spec: bool,
    /// Whether another string may be a part of a library's name.
    is_unclear: bool,
}

impl Rewriter<'_> {
    /// The file's new text, if it has to change.
    fn rewrite(mut self, module: &Module) -> Option<String> {
        self.visit_body(module.body);
        for name in &self.facts.op_names {
            let may_be_named = |own| name.namespaces.is_empty() || name.namespaces.contains(own);
            if self.modules.namespaces.keys().any(may_be_named) {
                self.wrap(name.range, RENAMED);
            }
        }
        let Loading { calls, file_names, finds_spec, is_unclear } = std::mem::take(&mut self.loading);
        if !calls.is_empty() && !is_unclear && (finds_spec || !file_names.is_empty()) {
            calls.into_iter().for_each(|call| self.call_helper(call, "_load_library"));
            file_names.into_iter().for_each(|(range, text)| self.edits.replace(range, text));
        }
        if !self.used.is_empty() {
            let names = Vec::from_iter(self.used).join(", ");
            let import = format!("from {} import {names}", relative_name(&self.folder, &[HELPERS]));
            add_import(module, &import, &mut self.edits);
        }
        let text = self.edits.apply(module.text.as_bytes());
        String::from_utf8(text).ok().filter(|text| text != module.text)
    }

    fn call_helper(&mut self, range: TextRange, helper: &str) {
        self.edits.replace(range, helper);
        self.used.insert(helper.to_owned());
    }

    fn wrap(&mut self, range: TextRange, helper: &str) {
        self.edits.insert(range.start().into(), format!("{helper}("));
        self.edits.insert(range.end().into(), ")");
        self.used.insert(helper.to_owned());
    }

    /// The statements that do what `import alias` did.
    fn importing(&self, alias: &Alias) -> String {
        let name = alias.name.as_str();
        let Some(place) = self.layout.place_of(name) else {
            return alias.asname.as_ref().map_or(format!("import {name}"), |bound| format!("import {name} as {bound}"));
        };
        match (&alias.asname, name.rsplit_once('.')) {
            (Some(bound), _) => self.binding(&place, bound),
            (None, None) => self.binding(&place, name),
            // It loads the last part, and binds the first.
            (None, Some((_, last))) => {
                let first = &place[..place.len() - name.matches('.').count()];
                format!("{}; {}", self.binding(&place, &format!("_{last}_module")), self.binding(first, top_of(name)))
            }
        }
    }

    fn binding(&self, place: &[&str], bound: &str) -> String {
        // No relative import can name the package itself.
        let (last, parent) = place.split_last().unwrap_or((&"_package", &[HELPERS]));
        let renaming = if *last == bound { String::new() } else { format!(" as {bound}") };
        format!("from {} import {last}{renaming}", relative_name(&self.folder, parent))
    }

    fn rewrite_call(&mut self, call: &ExprCall) {
        let callee = self.facts.dotted_name(&call.func);
        if ["importlib.import_module", "importlib.util.find_spec"].contains(&callee)
            && let ([Expr::StringLiteral(name)], []) = (&call.arguments.args[..], &call.arguments.keywords[..])
            && let Some(place) = self.layout.place_of(name.value.to_str())
        {
            let name_from_here = quoted_like(name, &relative_name(&self.folder, &place));
            self.edits.replace(name.range(), format!("{name_from_here}, __package__"));
        }
        if callee == "torch.ops.load_library" {
            self.loading.calls.push(call.func.range());
        }
        if python::last_name(&call.func) == Some("find_spec") && !self.modules.all.is_empty() {
            self.loading.finds_spec = true;
            self.wrap(call.range(), "_if_built");
        }
    }

    /// Notes a string such as `_C*.so`. It has a twin if it names one module, which every backend has.
    fn note_file_name(&mut self, literal: &ExprStringLiteral) {
        let text = literal.value.to_str();
        let (folder, name) = text.split_at(text.rfind('/').map_or(0, |slash| slash + 1));
        let is_named = |file: &str| glob::Pattern::new(name).is_ok_and(|pattern| pattern.matches(file));
        if let [module] = Vec::from_iter(self.modules.all.values().filter(|it| is_named(&it.file_name)))[..]
            && self.modules.linked.iter().all(|it| module.backends.contains(&it.build.backend))
            && !text.contains(['\\', '"', '\''])
        {
            let twin = format!("{folder}{}.py", top_of(&module.file_name));
            self.loading.file_names.push((literal.range(), quoted_like(literal, &twin)));
        } else {
            self.loading.is_unclear = true;
        }
    }
}

/// The quotes must not be those of an f-string around it.
fn quoted_like(literal: &ExprStringLiteral, text: &str) -> String {
    let quote = literal.value.first_literal_flags().quote_str();
    format!("{quote}{text}{quote}")
}

impl Visitor<'_> for Rewriter<'_> {
    fn visit_stmt(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Import(import) if import.names.iter().any(|alias| self.layout.place_of(&alias.name).is_some()) => {
                let statements: Vec<String> = import.names.iter().map(|alias| self.importing(alias)).collect();
                self.edits.replace(import.range(), statements.join("; "));
            }
            Stmt::ImportFrom(import) if import.level == 0 => {
                if let Some(module) = &import.module
                    && let Some(place) = self.layout.place_of(module)
                {
                    self.edits.replace(module.range(), relative_name(&self.folder, &place));
                }
            }
            _ => walk_stmt(self, statement),
        }
    }

    fn visit_expr(&mut self, expression: &Expr) {
        match expression {
            Expr::Attribute(attribute) if attribute.ctx.is_load() => {
                let namespace = self.facts.dotted_name(expression).strip_prefix("torch.ops.");
                if let Some(namespace) = namespace.filter(|it| self.modules.namespaces.contains_key(*it)) {
                    return self.call_helper(expression.range(), &format!("_ops_{namespace}"));
                }
            }
            Expr::Call(call) => self.rewrite_call(call),
            Expr::StringLiteral(literal) if literal.value.to_str().ends_with(".so") => self.note_file_name(literal),
            Expr::FString(format) => {
                self.loading.is_unclear |=
                    format.value.elements().any(|it| it.as_literal().is_some_and(|it| it.ends_with(".so")))
            }
            _ => {}
        }
        walk_expr(self, expression);
    }
}

/// Adds `import` after the docstring and the imports with which the file starts.
fn add_import(module: &Module, import: &str, edits: &mut Edits) {
    let is_opening = |it: &&Stmt| it.is_import_stmt() || it.is_import_from_stmt() || python::is_docstring(it);
    let opening = module.body.iter().take_while(is_opening).count();
    let next = module.body.get(opening).map_or(module.text.len(), |statement| statement.start().into());
    let end = module.body[..opening].last().map(|statement| usize::from(statement.end()));
    match end.and_then(|end| Some(end + module.text[end..next].find('\n')?)) {
        Some(line_end) => edits.insert(line_end, format!("\n{import}")),
        None => edits.insert(next, format!("{import}\n")),
    }
}
