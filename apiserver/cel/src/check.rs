//! Gives each part of an expression a type, and notes in the tree what its names refer to.

use std::collections::BTreeSet;

use crate::Declared;
use crate::error::Fault;
use crate::library;
use crate::pattern::Patterns;
use crate::syntax::{Call, Element, Expr, Fold, Literal, Loop, Node, Selection};
use crate::types::{Kind, Type};

/// A loop can double the size of a type, and a chain of loops can do so again and again.
const MOST_TYPE_SIZE: usize = 64;

type Typed = Result<Type, Fault>;

pub struct Checked {
    pub result: Type,
    /// The slots of the declared variables that the expression names.
    pub used: BTreeSet<usize>,
    pub patterns: Patterns,
}

pub fn check(tree: &mut Expr, declared: &[(String, Declared)]) -> Result<Checked, Fault> {
    let mut checker = Checker {
        variables: declared.iter().map(|(name, declared)| (name.clone(), declared.ty())).collect(),
        declared_count: declared.len(),
        used: BTreeSet::new(),
        patterns: Patterns::default(),
        allows_mixed: false,
    };
    let result = checker.type_of(tree)?;
    Ok(Checked { result, used: checker.used, patterns: checker.patterns })
}

struct Checker {
    /// The declared ones, and then those of the loops around this place.
    variables: Vec<(String, Type)>,
    declared_count: usize,
    used: BTreeSet<usize>,
    patterns: Patterns,
    /// Within a call of `format`, a list may hold values of several types.
    allows_mixed: bool,
}

impl Checker {
    fn type_of(&mut self, expr: &mut Expr) -> Typed {
        self.resolve_dotted_variable(expr);
        self.resolve_type_name(expr);
        let at = expr.at;
        let ty = match &mut *expr.node {
            Node::Literal(literal) => Ok(Type::Plain(literal.kind())),
            Node::Variable { name, slot } => self.variable(at, name, slot),
            Node::Select { operand, field, mode } => self.type_of(operand).and_then(|ty| select(at, &ty, field, *mode)),
            Node::Call(call) => self.call(at, call),
            Node::Logic { terms, .. } => terms.iter_mut().try_fold(Type::BOOL, |_, term| self.condition(term)),
            Node::Conditional { condition, then, otherwise } => self.conditional(at, [condition, then, otherwise]),
            Node::List(items) => {
                items.iter_mut().try_fold(Type::Open, |ty, item| self.element(&ty, item)).map(Type::list)
            }
            Node::Map(entries) => self.map(entries),
            Node::Loop(each) => self.each(each),
        }?;
        expr.kind = ty.kind();
        if ty.size() > MOST_TYPE_SIZE { Err(Fault::new(at, "the type of this value nests too deep")) } else { Ok(ty) }
    }

    fn slot(&self, name: &str) -> Option<usize> {
        self.variables.iter().rposition(|(known, _)| known == name)
    }

    /// Turns `variables.a` into the one variable of that name, if there is one.
    fn resolve_dotted_variable(&self, expr: &mut Expr) {
        if let Some(name) = self.free_name(expr, 2).filter(|name| self.slot(name).is_some()) {
            *expr.node = Node::Variable { name, slot: 0 };
        }
    }

    /// Turns `int` or `net.IP` into a literal, unless a variable hides it.
    fn resolve_type_name(&self, expr: &mut Expr) {
        if let Some(kind) = self.free_name(expr, 3).and_then(|name| Kind::named(&name)) {
            *expr.node = Node::Literal(Literal::Type(kind));
        }
    }

    fn free_name(&self, expr: &Expr, most_parts: usize) -> Option<String> {
        match &*expr.node {
            Node::Variable { name, .. } => self.slot(name).is_none().then(|| name.clone()),
            Node::Select { operand, field, mode: Selection::Value } if most_parts > 1 => {
                Some(format!("{}.{field}", self.free_name(operand, most_parts - 1)?))
            }
            _ => None,
        }
    }

    fn variable(&mut self, at: usize, name: &str, slot: &mut usize) -> Typed {
        *slot = self.slot(name).ok_or_else(|| undeclared(at, name))?;
        if *slot < self.declared_count {
            self.used.insert(*slot);
        }
        Ok(self.variables[*slot].1.clone())
    }

    fn condition(&mut self, expr: &mut Expr) -> Typed {
        let ty = self.type_of(expr)?;
        ty.join(&Type::BOOL).map(|_| Type::BOOL).ok_or_else(|| mismatch(expr.at, &Type::BOOL, &ty))
    }

    fn conditional(&mut self, at: usize, [condition, then, otherwise]: [&mut Expr; 3]) -> Typed {
        let types = [self.type_of(condition)?, self.type_of(then)?, self.type_of(otherwise)?];
        types[0].join(&Type::BOOL).and(types[1].join(&types[2])).ok_or_else(|| no_overload(at, "_?_:_", false, &types))
    }

    fn call(&mut self, at: usize, call: &mut Call) -> Typed {
        resolve_namespace(call);
        let outer = self.allows_mixed;
        self.allows_mixed |= call.function == "format";
        let mut types = Vec::new();
        for argument in &mut call.arguments {
            types.push(self.type_of(argument)?);
        }
        self.allows_mixed = outer;
        let result = resolve_overloads(at, call, &types)?;
        library::vet_literals(call, &mut self.patterns).map(|()| result)
    }

    /// The type that the elements of a literal share, once this one is among them.
    fn element(&mut self, others: &Type, element: &mut Element) -> Typed {
        let (ty, at) = (self.type_of(&mut element.value)?, element.value.at);
        self.alike(at, others, &if element.is_optional { content(at, &ty)? } else { ty })
    }

    fn alike(&self, at: usize, others: &Type, next: &Type) -> Typed {
        others.same(next).or(self.allows_mixed.then_some(Type::Dyn)).ok_or_else(|| mismatch(at, others, next))
    }

    fn map(&mut self, entries: &mut [(Expr, Element)]) -> Typed {
        let (mut keys, mut values) = (Type::Open, Type::Open);
        for (key, value) in entries {
            keys = self.type_of(key).and_then(|ty| self.alike(key.at, &keys, &ty))?;
            values = self.element(&values, value)?;
        }
        Ok(Type::map(keys, values))
    }

    fn each(&mut self, each: &mut Loop) -> Typed {
        let bound = self.type_of(&mut each.range).and_then(|range| loop_variables(each, &range))?;
        let (outer, key) = (self.variables.len(), bound[0].clone());
        self.variables.extend(each.variables.iter().cloned().zip(bound));
        if let Some(filter) = &mut each.filter {
            self.condition(filter)?;
        }
        let body = self.type_of(&mut each.body)?;
        self.variables.truncate(outer);
        loop_result(each, key, body)
    }
}

/// Turns what was parsed as the method `contains` of `sets` into the function `sets.contains`.
fn resolve_namespace(call: &mut Call) {
    if call.is_method
        && let Node::Variable { name, .. } = &*call.arguments[0].node
        && let qualified = format!("{name}.{}", call.function)
        && library::overloads(&qualified).is_some()
    {
        (call.function, call.is_method) = (qualified, false);
        call.arguments.remove(0);
    }
}

fn resolve_overloads(at: usize, call: &mut Call, types: &[Type]) -> Typed {
    let known = library::overloads(&call.function).ok_or_else(|| undeclared(at, &call.function))?;
    let fitting = known.iter().filter_map(|overload| Some((overload, overload.result_for(call.is_method, types)?)));
    let results: Vec<Type>;
    (call.overloads, results) = fitting.unzip();
    let result = results.into_iter().reduce(|a, b| a.same(&b).unwrap_or(Type::Dyn));
    result.ok_or_else(|| no_overload(at, &call.function, call.is_method, types))
}

fn select(at: usize, operand: &Type, field: &str, mode: Selection) -> Typed {
    let (target, is_optional) = match operand {
        Type::Optional(inner) => (&**inner, true),
        _ => (operand, mode == Selection::Optional),
    };
    let ty = match target {
        Type::Dyn | Type::Open => Type::Dyn,
        Type::Map(_, value) => Type::clone(value),
        Type::Object(object) => {
            object.field(field).ok_or_else(|| Fault::new(at, format!("undefined field '{field}'")))?.1.ty()
        }
        _ => return Err(Fault::new(at, format!("type '{target}' does not support field selection"))),
    };
    Ok(match mode {
        Selection::Presence => Type::BOOL,
        _ if is_optional => Type::optional(ty),
        _ => ty,
    })
}

fn content(at: usize, optional: &Type) -> Typed {
    match optional {
        Type::Optional(inner) => Ok(Type::clone(inner)),
        Type::Dyn | Type::Open => Ok(Type::Dyn),
        _ => Err(mismatch(at, &Type::optional(optional.clone()), optional)),
    }
}

fn loop_variables(each: &Loop, range: &Type) -> Result<Vec<Type>, Fault> {
    let at = each.range.at;
    Ok(match range {
        _ if matches!(each.fold, Fold::OptionalMap | Fold::OptionalFlatMap) => vec![content(at, range)?],
        Type::List(item) if each.variables.len() == 1 => vec![Type::clone(item)],
        Type::List(item) => vec![Type::INT, Type::clone(item)],
        Type::Map(key, value) => vec![Type::clone(key), Type::clone(value)],
        Type::Dyn | Type::Open => vec![Type::Dyn, Type::Dyn],
        _ => return Err(Fault::new(at, format!("expression of type '{range}' cannot be range of a comprehension"))),
    })
}

fn loop_result(each: &Loop, key: Type, body: Type) -> Typed {
    let at = each.body.at;
    match (each.fold, &body) {
        (Fold::All | Fold::Exists | Fold::ExistsOne, _) => {
            body.join(&Type::BOOL).map(|_| Type::BOOL).ok_or_else(|| mismatch(at, &Type::BOOL, &body))
        }
        (Fold::List, _) => Ok(Type::list(body)),
        (Fold::Map, _) => Ok(Type::map(key, body)),
        (Fold::Entries, Type::Map(..)) => Ok(body),
        (Fold::Entries, Type::Dyn | Type::Open) => Ok(Type::map(Type::Dyn, Type::Dyn)),
        (Fold::Entries, _) => Err(mismatch(at, &Type::map(Type::Dyn, Type::Dyn), &body)),
        (Fold::OptionalMap, _) => Ok(Type::optional(body)),
        (Fold::OptionalFlatMap, _) => content(at, &body).map(Type::optional),
    }
}

fn undeclared(at: usize, name: &str) -> Fault {
    Fault::new(at, format!("undeclared reference to '{name}'"))
}

fn mismatch(at: usize, expected: &Type, found: &Type) -> Fault {
    Fault::new(at, format!("expected type '{expected}' but found '{found}'"))
}

fn no_overload(at: usize, function: &str, is_method: bool, types: &[Type]) -> Fault {
    let mut names = types.iter().map(Type::to_string);
    let receiver = if is_method { names.next().unwrap_or_default() + "." } else { String::new() };
    let arguments = names.collect::<Vec<_>>().join(", ");
    Fault::new(at, format!("found no matching overload for '{function}' applied to '{receiver}({arguments})'"))
}
