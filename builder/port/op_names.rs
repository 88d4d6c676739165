//! Gives the ops that Python defines or calls the build's namespace.

use std::collections::{BTreeMap, BTreeSet};

use ruff_python_ast::{
    Expr, ExprCall, InterpolatedStringElement, Stmt,
    visitor::{Visitor, walk_expr, walk_stmt},
};
use ruff_text_size::{Ranged, TextRange};

use super::{edits::Edits, layout::Layout};
use crate::{
    built::audit::OF_TORCH,
    support::python::{self, Module, last_name},
};

/// What `_ops.py` has for making an op's full name.
pub const PREFIXER: &str = "add_op_namespace_prefix";

#[derive(Default)]
pub struct OpNamespaces {
    /// Those in which the project defines ops.
    pub own: BTreeSet<String>,
    /// The package's top-level variables that hold a string. One with several values has none here.
    constants: BTreeMap<String, Option<String>>,
}

/// A string that starts with a namespace and `::`.
struct Qualified {
    namespace: String,
    /// The namespace as it is spelled, with the `::`.
    span: TextRange,
}

impl OpNamespaces {
    pub fn of_python(layout: &Layout) -> Self {
        let mut found = Self::default();
        let files = || layout.files.iter().filter(|(name, _)| name.ends_with(".py")).map(|(_, path)| path);
        // A file that does not parse is reported with the rest that remains.
        for path in files() {
            drop(python::inspect(path, |module| found.add_constants(module)));
        }
        for path in files() {
            drop(python::inspect(path, |module| Finder { found: &mut found, module }.visit_body(module.body)));
        }
        found.own.retain(|namespace| !OF_TORCH.contains(&namespace.as_str()));
        found
    }

    fn add_constants(&mut self, module: &Module) {
        for statement in module.body {
            let (target, value) = match statement {
                Stmt::Assign(it) => (it.targets.first(), Some(&*it.value)),
                Stmt::AnnAssign(it) => (Some(&*it.target), it.value.as_deref()),
                _ => continue,
            };
            if let (Some(Expr::Name(name)), Some(Expr::StringLiteral(text))) = (target, value) {
                let text = text.value.to_str();
                let known = self.constants.entry(name.id.to_string()).or_insert_with(|| Some(text.to_owned()));
                known.take_if(|known| known != text);
            }
        }
    }

    /// The string that `expression` is, if it is a literal or one of the constants.
    fn value_of<'a>(&'a self, expression: &'a Expr) -> Option<&'a str> {
        match expression {
            Expr::StringLiteral(text) => Some(text.value.to_str()),
            _ => self.constants.get(last_name(expression)?)?.as_deref(),
        }
    }

    fn qualified(&self, expression: &Expr, text: &str) -> Option<Qualified> {
        let spelled = &text[expression.range()];
        let namespace = match expression {
            Expr::StringLiteral(literal) => literal.value.to_str().split_once("::")?.0,
            Expr::FString(format) => match format.value.elements().next()? {
                InterpolatedStringElement::Literal(literal) => literal.value.split_once("::")?.0,
                InterpolatedStringElement::Interpolation(field) => {
                    text[field.end().into()..].starts_with("::").then(|| self.value_of(&field.expression))??
                }
            },
            _ => return None,
        };
        let quotes = spelled.find(['"', '\''])?;
        let start = spelled.len() - spelled[quotes..].trim_start_matches(['"', '\'']).len();
        let offset = |index: usize| Some(expression.start() + ruff_text_size::TextSize::try_from(index).ok()?);
        let span = TextRange::new(offset(start)?, offset(spelled.find("::")? + 2)?);
        namespace
            .chars()
            .all(|it| it.is_alphanumeric() || it == '_')
            .then(|| Qualified { namespace: namespace.to_owned(), span })
    }

    /// The namespace, if the call opens a `torch.library.Library`.
    fn library<'a>(&'a self, call: &'a ExprCall) -> Option<&'a str> {
        self.value_of(call.arguments.args.first().filter(|_| last_name(&call.func) == Some("Library"))?)
    }
}

/// Finds the namespaces in which a file defines ops.
struct Finder<'a> {
    found: &'a mut OpNamespaces,
    module: &'a Module<'a>,
}

impl Visitor<'_> for Finder<'_> {
    fn visit_expr(&mut self, expression: &Expr) {
        if let Expr::Call(call) = expression {
            // Wrappers have such names too, as `_custom_op_wrapper` does.
            let callee = last_name(&call.func).unwrap_or_default();
            let defines = callee == "define" || callee.contains("custom_op") || callee.contains("triton_op");
            let first = call.arguments.args.first().or_else(|| Some(&call.arguments.find_keyword("name")?.value));
            let of_op = first.filter(|_| defines).and_then(|name| self.found.qualified(name, self.module.text));
            let kind = call.arguments.args.get(1).and_then(|kind| self.found.value_of(kind));
            let of_library = self.found.library(call).filter(|_| kind != Some("IMPL")).map(str::to_owned);
            self.found.own.extend(of_op.map(|name| name.namespace).or(of_library));
        }
        walk_expr(self, expression);
    }
}

pub struct OpRewriter<'a> {
    pub namespaces: &'a OpNamespaces,
    pub text: &'a str,
    /// What the file is to call the build's `torch.ops` namespace.
    pub ops: &'a str,
    pub edits: &'a mut Edits,
    /// The names that it has put in, which the file must import.
    pub used: BTreeSet<&'a str>,
}

impl OpRewriter<'_> {
    fn is_own(&self, namespace: Option<&str>) -> bool {
        namespace.is_some_and(|namespace| self.namespaces.own.contains(namespace))
    }

    /// Whether the expression is `torch.ops.namespace` for one of the project's.
    fn is_namespace(&self, expression: &Expr) -> bool {
        let is_torch_ops = |owner: &Expr| &self.text[owner.range()] == "torch.ops";
        match expression {
            Expr::Attribute(it) => is_torch_ops(&it.value) && self.is_own(Some(&it.attr)),
            Expr::Call(call) if last_name(&call.func) == Some("getattr") => {
                matches!(&call.arguments.args[..], [owner, name] if is_torch_ops(owner) && self.is_own(self.namespaces.value_of(name)))
            }
            _ => false,
        }
    }
}

impl Visitor<'_> for OpRewriter<'_> {
    fn visit_stmt(&mut self, statement: &Stmt) {
        // A docstring stays what it is.
        if !matches!(statement, Stmt::Expr(it) if it.value.is_string_literal_expr()) {
            walk_stmt(self, statement);
        }
    }

    fn visit_expr(&mut self, expression: &Expr) {
        if self.is_namespace(expression) {
            self.edits.replace(expression.range(), self.ops);
            self.used.insert(self.ops);
            return;
        }
        let name = self.namespaces.qualified(expression, self.text);
        if let Some(Qualified { span, .. }) = name.filter(|name| self.is_own(Some(&name.namespace))) {
            let (before, after) =
                (expression.start().into()..span.start().into(), span.end().into()..expression.end().into());
            let (mut opening, rest): (&str, &str) = (&self.text[before], &self.text[after]);
            if !rest.contains(['{', '}']) {
                opening = opening.trim_start_matches(['f', 'F']);
            }
            self.edits.replace(expression.range(), format!("{PREFIXER}({opening}{rest})"));
            self.used.insert(PREFIXER);
            return;
        }
        if let Expr::Call(call) = expression
            && self.is_own(self.namespaces.library(call))
        {
            self.edits.replace(call.arguments.args[0].range(), format!("{PREFIXER}(\"\").rstrip(\":\")"));
            // Several namespaces have become one, which only one library may own.
            if let Some(kind) = call.arguments.args.get(1).filter(|kind| self.namespaces.value_of(kind) == Some("DEF"))
            {
                self.edits.replace(kind.range(), "\"FRAGMENT\"");
            }
            self.used.insert(PREFIXER);
        }
        walk_expr(self, expression);
    }
}
