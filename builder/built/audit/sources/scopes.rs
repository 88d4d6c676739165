//! Follows the variables of one Python file, as far as that is certain: a name that is bound twice is unknown.

use std::collections::{HashMap, HashSet};

use ruff_python_ast::{Expr, FStringPart, InterpolatedStringElement, Operator};

/// How many variables and operators are followed. It also ends `a = b; b = a`.
const MAX_STEPS: u32 = 12;

#[derive(Clone)]
pub enum Binding<'a> {
    Value(&'a Expr),
    /// The dotted name that was imported.
    Import(String),
    Unknown,
}

#[derive(Clone, Copy, Default)]
pub struct ScopeId(usize);

#[derive(Default)]
struct Scope<'a> {
    parent: Option<ScopeId>,
    is_class: bool,
    names: HashMap<&'a str, Binding<'a>>,
}

pub struct Scopes<'a> {
    scopes: Vec<Scope<'a>>,
    /// Named by `global` or `nonlocal`, so bound from anywhere.
    pub shared: HashSet<&'a str>,
}

/// How a string starts.
#[derive(Default)]
pub struct Prefix {
    pub text: String,
    pub is_whole: bool,
}

impl Prefix {
    fn whole(text: &str) -> Self {
        Self { text: text.to_owned(), is_whole: true }
    }

    fn then(self, next: impl FnOnce() -> Self) -> Self {
        if !self.is_whole {
            return self;
        }
        let next = next();
        Self { text: self.text + &next.text, is_whole: next.is_whole }
    }

    /// The part of a template before its first placeholder.
    fn before(self, placeholder: char) -> Self {
        Self { text: self.text.split(placeholder).next().unwrap_or_default().to_owned(), is_whole: false }
    }
}

impl<'a> Scopes<'a> {
    /// Starts with the module's scope, which is `ScopeId::default()`.
    pub fn new() -> Self {
        Self { scopes: vec![Scope::default()], shared: HashSet::new() }
    }

    pub fn open(&mut self, inside: ScopeId, is_class: bool) -> ScopeId {
        // What a class binds is not visible in its methods.
        let outer = &self.scopes[inside.0];
        let parent = if outer.is_class { outer.parent } else { Some(inside) };
        self.scopes.push(Scope { parent, is_class, names: HashMap::new() });
        ScopeId(self.scopes.len() - 1)
    }

    pub fn bind(&mut self, scope: ScopeId, name: &'a str, binding: Binding<'a>) {
        let known = self.scopes[scope.0].names.entry(name);
        known
            .and_modify(|old| match (&*old, &binding) {
                (Binding::Import(first), Binding::Import(second)) if first == second => {}
                _ => *old = Binding::Unknown,
            })
            .or_insert(binding);
    }

    fn find(&self, name: &str, mut scope: ScopeId) -> Option<(&Binding<'a>, ScopeId)> {
        while !self.shared.contains(name) {
            match self.scopes[scope.0].names.get(name) {
                Some(binding) => return Some((binding, scope)),
                None => scope = self.scopes[scope.0].parent?,
            }
        }
        None
    }

    /// `torch.library.custom_op`, however it was imported. A part that cannot be followed is kept as written.
    pub fn dotted_name(&self, expression: &Expr, scope: ScopeId) -> String {
        self.name_within(expression, scope, MAX_STEPS)
    }

    fn name_within(&self, expression: &Expr, scope: ScopeId, steps: u32) -> String {
        let Some(steps) = steps.checked_sub(1) else { return String::new() };
        match expression {
            Expr::Attribute(member) => format!("{}.{}", self.name_within(&member.value, scope, steps), member.attr),
            Expr::Name(name) => match self.find(&name.id, scope) {
                Some((Binding::Import(dotted), _)) => dotted.clone(),
                Some((Binding::Value(value @ (Expr::Name(_) | Expr::Attribute(_))), scope)) => {
                    self.name_within(value, scope, steps)
                }
                _ => name.id.to_string(),
            },
            _ => String::new(),
        }
    }

    pub fn prefix(&self, expression: &Expr, scope: ScopeId) -> Prefix {
        self.prefix_within(expression, scope, MAX_STEPS)
    }

    fn prefix_within(&self, expression: &Expr, scope: ScopeId, steps: u32) -> Prefix {
        let Some(steps) = steps.checked_sub(1) else { return Prefix::default() };
        let follow = |inner: &Expr| self.prefix_within(inner, scope, steps);
        let element = |element: &InterpolatedStringElement| match element {
            InterpolatedStringElement::Literal(literal) => Prefix::whole(&literal.value),
            InterpolatedStringElement::Interpolation(field) => follow(&field.expression),
        };
        match expression {
            Expr::StringLiteral(literal) => Prefix::whole(literal.value.to_str()),
            Expr::FString(string) => string.value.iter().fold(Prefix::whole(""), |prefix, part| match part {
                FStringPart::Literal(literal) => prefix.then(|| Prefix::whole(&literal.value)),
                FStringPart::FString(part) => {
                    part.elements.iter().fold(prefix, |so_far, next| so_far.then(|| element(next)))
                }
            }),
            Expr::BinOp(sum) if sum.op == Operator::Add => follow(&sum.left).then(|| follow(&sum.right)),
            Expr::BinOp(filled) if filled.op == Operator::Mod => follow(&filled.left).before('%'),
            Expr::Call(call) => match &*call.func {
                Expr::Attribute(method) if method.attr.as_str() == "format" => follow(&method.value).before('{'),
                _ => Prefix::default(),
            },
            Expr::Name(name) => match self.find(&name.id, scope) {
                Some((Binding::Value(value), scope)) => self.prefix_within(value, scope, steps),
                _ => Prefix::default(),
            },
            _ => Prefix::default(),
        }
    }
}
