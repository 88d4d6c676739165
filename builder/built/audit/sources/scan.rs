//! Collects the imports and op registrations of one Python file.

use std::mem;

use ruff_python_ast::{
    CmpOp, ExceptHandler, Expr, ExprCall, Parameter, Stmt, StmtImport, StmtImportFrom, StmtTry,
    visitor::{Visitor, walk_expr, walk_stmt},
};
use ruff_text_size::{Ranged, TextRange};

use super::scopes::{Binding, ScopeId, Scopes};
use crate::{
    built::audit::OF_TORCH,
    support::{error::Place, python::Module},
};

/// Functions of `torch.library` that take an op's name first, and what that parameter is called. Wrappers keep these
/// names, so they count wherever they come from.
const REGISTRARS: &[(&str, &str)] = &[
    ("custom_op", "name"),
    ("triton_op", "name"),
    ("impl_abstract", "qualname"),
    ("register_autocast", "op"),
    ("register_autograd", "op"),
    ("register_fake", "op"),
    ("register_kernel", "op"),
    ("register_torch_dispatch", "op"),
    ("register_vmap", "op"),
];

/// Those whose names are too common to count unless they are torch's.
const PLAINLY_NAMED: &[(&str, &str)] = &[("define", "qualname"), ("impl", "qualname"), ("Library", "ns")];

const IMPORT_HOOKS: &[&str] = &["sys.modules.setdefault", "sys.modules.update", "sys.meta_path.", "sys.path."];

/// When a statement runs, from always to never.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RunsWhen {
    Plain,
    /// In a `try` that catches a failed import, or in its fallback.
    Guarded,
    /// Under `if __name__ == "__main__"`, or in a module that was not imported as part of a package.
    Script,
    /// Under `if TYPE_CHECKING`.
    Never,
}

#[derive(Default)]
pub struct Facts {
    /// The names inside the package that it imports. Not all are modules.
    pub imports: Vec<String>,
    /// Where it imports the package by its absolute name.
    pub own_imports: Vec<(Place, RunsWhen)>,
    pub registrations: Vec<Registration>,
    /// It changes `sys.modules` or the search path, which can make an absolute import work.
    pub changes_import_system: bool,
}

/// A registration whose namespace cannot be the kernel's, because it is a constant or missing.
pub struct Registration {
    pub namespace: Option<String>,
    /// It adds to an op of torch's own.
    pub extends_torch: bool,
    pub place: Place,
    pub context: RunsWhen,
}

struct Scanner<'a> {
    module: &'a Module<'a>,
    own_name: &'a str,
    folder: &'a [&'a str],
    scopes: Scopes<'a>,
    scope: ScopeId,
    context: RunsWhen,
    /// Looked at last, when every binding is known.
    calls: Vec<(&'a ExprCall, ScopeId, RunsWhen)>,
    facts: Facts,
}

/// `folder` is the path from the package to the file's folder.
pub fn scan(module: &Module, own_name: &str, folder: &[&str]) -> Facts {
    let mut scanner = Scanner {
        module,
        own_name,
        folder,
        scopes: Scopes::new(),
        scope: ScopeId::default(),
        context: RunsWhen::Plain,
        calls: Vec::new(),
        facts: Facts::default(),
    };
    scanner.visit_body(module.body);
    for (call, scope, context) in mem::take(&mut scanner.calls) {
        (scanner.scope, scanner.context) = (scope, context);
        scanner.examine_call(call);
    }
    scanner.facts
}

impl<'a> Scanner<'a> {
    fn bind(&mut self, name: &'a str, binding: Binding<'a>) {
        self.scopes.bind(self.scope, name, binding);
    }

    fn assign(&mut self, target: &'a Expr, value: &'a Expr) {
        match target {
            Expr::Name(name) => self.bind(&name.id, Binding::Value(value)),
            _ => self.visit_expr(target),
        }
    }

    fn visit_under(&mut self, context: RunsWhen, body: &'a [Stmt]) {
        let outer = self.context;
        self.context = outer.max(context);
        self.visit_body(body);
        self.context = outer;
    }

    fn visit_definition(&mut self, name: &'a str, is_class: bool, visit: impl FnOnce(&mut Self)) {
        self.bind(name, Binding::Unknown);
        let outer = self.scope;
        self.scope = self.scopes.open(outer, is_class);
        visit(self);
        self.scope = outer;
    }

    fn visit_try(&mut self, attempt: &'a StmtTry) {
        let handlers = || attempt.handlers.iter().map(|ExceptHandler::ExceptHandler(handler)| handler);
        let is_guard = handlers().any(|handler| handler.type_.as_deref().is_none_or(|kind| self.catches_imports(kind)));
        let context = if is_guard { RunsWhen::Guarded } else { RunsWhen::Plain };
        self.visit_under(context, &attempt.body);
        for handler in handlers() {
            self.visit_under(RunsWhen::Guarded, &handler.body);
        }
        self.visit_under(context, &attempt.orelse);
        self.visit_body(&attempt.finalbody);
    }

    fn catches_imports(&self, kind: &Expr) -> bool {
        match kind {
            Expr::Tuple(kinds) => kinds.iter().any(|kind| self.catches_imports(kind)),
            _ => ["ImportError", "ModuleNotFoundError", "Exception", "BaseException"]
                .contains(&self.scopes.dotted_name(kind, self.scope).as_str()),
        }
    }

    /// The contexts of the code that runs if `test` holds, and if it does not.
    fn branches(&self, test: &Expr) -> (RunsWhen, RunsWhen) {
        let name = |expression| self.scopes.dotted_name(expression, self.scope);
        let is_main = |side: &Expr| side.as_string_literal_expr().is_some_and(|text| text.value.to_str() == "__main__");
        match test {
            Expr::Compare(compare) if is_main(&compare.left) || compare.comparators.iter().any(is_main) => {
                match compare.ops[..] {
                    [CmpOp::NotEq] => (RunsWhen::Plain, RunsWhen::Script),
                    _ => (RunsWhen::Script, RunsWhen::Plain),
                }
            }
            Expr::UnaryOp(negated) if negated.op.is_not() => {
                let (holds, fails) = self.branches(&negated.operand);
                (fails, holds)
            }
            _ if name(test) == "__package__" => (RunsWhen::Plain, RunsWhen::Script),
            _ if name(test).ends_with("TYPE_CHECKING") => (RunsWhen::Never, RunsWhen::Plain),
            _ => (RunsWhen::Plain, RunsWhen::Plain),
        }
    }

    fn import(&mut self, import: &'a StmtImport) {
        for alias in &import.names {
            let top = alias.name.split('.').next().unwrap_or_default();
            let (name, target) = alias.asname.as_ref().map_or((top, top), |name| (name.as_str(), alias.name.as_str()));
            self.bind(name, Binding::Import(target.to_owned()));
            self.absolute_import(&alias.name, alias.range);
        }
    }

    fn import_from(&mut self, import: &'a StmtImportFrom) {
        let (module, level) = (import.module.as_ref().map(|module| module.as_str()), import.level as usize);
        for alias in &import.names {
            let target = format!("{}{}.{}", ".".repeat(level), module.unwrap_or_default(), alias.name);
            self.bind(alias.asname.as_ref().unwrap_or(&alias.name), Binding::Import(target));
            self.relative_import(level, &[module.as_slice(), &[alias.name.as_str()]].concat());
        }
        if let (Some(module), 0) = (module, level) {
            self.absolute_import(module, import.range);
        }
    }

    fn absolute_import(&mut self, module: &str, range: TextRange) {
        if module.split('.').next() == Some(self.own_name) {
            self.facts.own_imports.push((self.module.place(range), self.context));
        }
    }

    fn relative_import(&mut self, level: usize, rest: &[&str]) {
        if let Some(kept) = level.checked_sub(1).and_then(|up| self.folder.len().checked_sub(up))
            && self.context < RunsWhen::Script
        {
            self.facts.imports.push([&self.folder[..kept], rest].concat().join("."));
        }
    }

    fn examine_call(&mut self, call: &ExprCall) {
        let callee = self.scopes.dotted_name(&call.func, self.scope);
        let (owner, function) = callee.rsplit_once('.').unwrap_or(("", &callee));
        self.facts.changes_import_system |= IMPORT_HOOKS.iter().any(|hook| callee.starts_with(hook));
        let first_argument = |keyword| {
            let argument = call.arguments.find_argument_value(keyword, 0)?;
            Some((self.scopes.prefix(argument, self.scope), argument.range()))
        };

        if ["importlib.import_module", "__import__"].contains(&callee.as_str()) {
            let Some((module, range)) = first_argument("name") else { return };
            let name = module.text.trim_start_matches('.');
            if name.len() < module.text.len() {
                self.relative_import(module.text.len() - name.len(), &[name]);
            } else if module.is_whole || name.contains('.') {
                self.absolute_import(name, range);
            }
            return;
        }

        let is_torch = ["torch.library", "torch._library"].contains(&owner);
        let mut registrars = REGISTRARS.iter().chain(if is_torch { PLAINLY_NAMED } else { &[] });
        let Some(&(_, keyword)) = registrars.find(|(name, _)| *name == function) else { return };
        let Some((name, range)) = first_argument(keyword) else { return };
        let namespace = match name.text.split_once("::") {
            Some((namespace, _)) => Some(namespace.to_owned()),
            // A method such as `op.register_kernel("cuda")` takes no name, and a wrapper may add the namespace.
            None if !is_torch || !name.is_whole => return,
            None => (function == "Library").then_some(name.text),
        };
        let extends_torch = namespace.as_deref().is_some_and(|namespace| OF_TORCH.contains(&namespace));
        let place = self.module.place(range);
        self.facts.registrations.push(Registration { namespace, extends_torch, place, context: self.context });
    }
}

impl<'a> Visitor<'a> for Scanner<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::Import(import) => self.import(import),
            Stmt::ImportFrom(import) => self.import_from(import),
            Stmt::Global(shared) => self.scopes.shared.extend(shared.names.iter().map(|name| name.as_str())),
            Stmt::Nonlocal(shared) => self.scopes.shared.extend(shared.names.iter().map(|name| name.as_str())),
            Stmt::Assign(assign) => {
                self.visit_expr(&assign.value);
                assign.targets.iter().for_each(|target| self.assign(target, &assign.value));
            }
            Stmt::AnnAssign(assign) => {
                if let Some(value) = &assign.value {
                    self.visit_expr(value);
                    self.assign(&assign.target, value);
                }
            }
            Stmt::FunctionDef(function) => {
                function.decorator_list.iter().for_each(|decorator| self.visit_decorator(decorator));
                self.visit_definition(&function.name, false, |scanner| {
                    scanner.visit_parameters(&function.parameters);
                    scanner.visit_body(&function.body);
                });
            }
            Stmt::ClassDef(class) => {
                class.decorator_list.iter().for_each(|decorator| self.visit_decorator(decorator));
                self.visit_definition(&class.name, true, |scanner| scanner.visit_body(&class.body));
            }
            Stmt::If(choice) => {
                let later = choice.elif_else_clauses.iter().map(|clause| (clause.test.as_ref(), &clause.body[..]));
                let mut remaining = RunsWhen::Plain;
                for (test, body) in [(Some(&*choice.test), &choice.body[..])].into_iter().chain(later) {
                    let (holds, fails) = test.map_or((remaining, remaining), |test| self.branches(test));
                    test.into_iter().for_each(|test| self.visit_expr(test));
                    self.visit_under(remaining.max(holds), body);
                    remaining = remaining.max(fails);
                }
            }
            Stmt::Try(attempt) => self.visit_try(attempt),
            Stmt::With(block) => {
                let suppresses = block.items.iter().filter_map(|item| item.context_expr.as_call_expr()).any(|call| {
                    self.scopes.dotted_name(&call.func, self.scope) == "contextlib.suppress"
                        && call.arguments.args.iter().any(|kind| self.catches_imports(kind))
                });
                block.items.iter().for_each(|item| self.visit_with_item(item));
                self.visit_under(if suppresses { RunsWhen::Guarded } else { RunsWhen::Plain }, &block.body);
            }
            _ => walk_stmt(self, statement),
        }
    }

    fn visit_expr(&mut self, expression: &'a Expr) {
        match expression {
            Expr::Call(call) => self.calls.push((call, self.scope, self.context)),
            Expr::Name(name) if name.ctx.is_store() => self.bind(&name.id, Binding::Unknown),
            Expr::Subscript(item) if item.ctx.is_store() => {
                self.facts.changes_import_system |= self.scopes.dotted_name(&item.value, self.scope) == "sys.modules";
            }
            _ => {}
        }
        walk_expr(self, expression);
    }

    fn visit_parameter(&mut self, parameter: &'a Parameter) {
        self.bind(&parameter.name, Binding::Unknown);
    }
}
