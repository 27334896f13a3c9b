//! The cost of an expression on the largest values that its variables' types allow.
//!
//! The prices are upstream's. Where upstream loses track of a size and refuses the expression, this keeps a guess.

use std::rc::Rc;

use crate::cost::{LIST_COST, MAP_COST, Price};
use crate::declared::{Declared, Form};
use crate::syntax::{Call, Expr, Fold, Literal, Loop, Node, Selection};
use crate::types::Kind;

pub fn max_cost(tree: &Expr, declared: &[(String, Declared)]) -> u64 {
    let variables = declared.iter().map(|(_, declared)| Extent::of(declared)).collect();
    let mut estimator = Estimator { variables, cost: 0 };
    estimator.visit(tree);
    estimator.cost
}

/// How large a value can be. An optional is as large as its content.
#[derive(Clone)]
struct Extent {
    size: u64,
    parts: Parts,
}

#[derive(Clone)]
enum Parts {
    None,
    Declared(Declared),
    List(Rc<Extent>),
    Map(Rc<Extent>),
}

impl Extent {
    const SCALAR: Self = Self::flat(1);

    const fn flat(size: u64) -> Self {
        Self { size, parts: Parts::None }
    }

    fn list(size: u64, item: Self) -> Self {
        Self { size, parts: Parts::List(item.shallow().into()) }
    }

    fn map(size: u64, value: Self) -> Self {
        Self { size, parts: Parts::Map(value.shallow().into()) }
    }

    fn of(declared: &Declared) -> Self {
        match &*declared.form {
            Form::Optional(inner) => Self::of(inner),
            _ => Self { size: declared.most, parts: Parts::Declared(declared.clone()) },
        }
    }

    /// Forgets the parts of a value that nests deeper than any useful one.
    fn shallow(self) -> Self {
        const MOST_LEVELS: usize = 8;
        let mut levels = std::iter::successors(Some(&self), |extent| match &extent.parts {
            Parts::List(inner) | Parts::Map(inner) => Some(inner),
            _ => None,
        });
        if levels.nth(MOST_LEVELS).is_some() { Self::flat(self.size) } else { self }
    }

    fn is_map(&self) -> bool {
        match &self.parts {
            Parts::Declared(declared) => matches!(*declared.form, Form::Map(_)),
            parts => matches!(parts, Parts::Map(_)),
        }
    }

    /// A list's item or a map's value.
    fn item(&self) -> Self {
        match &self.parts {
            Parts::None => Self::SCALAR,
            Parts::List(item) | Parts::Map(item) => Self::clone(item),
            Parts::Declared(declared) => match &*declared.form {
                Form::List(item, _) | Form::Map(item) => Self::of(item),
                _ => self.clone(),
            },
        }
    }

    fn field(&self, name: &str) -> Self {
        if let Parts::Declared(declared) = &self.parts
            && let Form::Object(object) = &*declared.form
        {
            return object.field(name).map_or(Self::SCALAR, |(_, field)| Self::of(field));
        }
        self.item()
    }

    fn larger(self, other: Self) -> Self {
        let size = self.size.max(other.size);
        let rank = |extent: &Self| (matches!(extent.parts, Parts::Declared(_)), extent.item().size);
        Self { size, ..if rank(&other) > rank(&self) { other } else { self } }
    }
}

struct Estimator {
    variables: Vec<Extent>,
    cost: u64,
}

impl Estimator {
    fn add(&mut self, cost: u64) {
        self.cost = self.cost.saturating_add(cost);
    }

    /// Returns the cost instead of adding it.
    fn apart(&mut self, expr: &Expr) -> (u64, Extent) {
        let before = std::mem::take(&mut self.cost);
        let extent = self.visit(expr);
        (std::mem::replace(&mut self.cost, before), extent)
    }

    fn visit(&mut self, expr: &Expr) -> Extent {
        match &*expr.node {
            Node::Literal(Literal::String(text)) => Extent::flat(text.chars().count() as u64),
            Node::Literal(Literal::Bytes(bytes)) => Extent::flat(bytes.len() as u64),
            Node::Literal(_) => Extent::SCALAR,
            Node::Variable { slot, .. } => {
                self.add(1);
                self.variables[*slot].clone()
            }
            Node::Select { operand, mode: Selection::Presence, .. } => {
                self.visit(operand);
                Extent::SCALAR
            }
            Node::Select { operand, field, .. } => {
                self.add(1);
                self.visit(operand).field(field)
            }
            Node::Call(call) => self.call(call),
            Node::Logic { terms, .. } => {
                self.largest(terms.iter());
                Extent::SCALAR
            }
            Node::Conditional { condition, then, otherwise } => {
                self.visit(condition);
                let (then, otherwise) = (self.apart(then), self.apart(otherwise));
                self.add(then.0.max(otherwise.0));
                then.1.larger(otherwise.1)
            }
            Node::List(items) => {
                self.add(LIST_COST);
                Extent::list(items.len() as u64, self.largest(items.iter().map(|item| &item.value)))
            }
            Node::Map(entries) => {
                self.add(MAP_COST);
                self.largest(entries.iter().map(|(key, _)| key));
                Extent::map(entries.len() as u64, self.largest(entries.iter().map(|(_, entry)| &entry.value)))
            }
            Node::Loop(each) => self.each(each),
        }
    }

    fn largest<'e>(&mut self, all: impl Iterator<Item = &'e Expr>) -> Extent {
        all.map(|expr| self.visit(expr)).reduce(Extent::larger).unwrap_or(Extent::flat(0))
    }

    fn call(&mut self, call: &Call) -> Extent {
        let mut extents = Vec::new();
        for argument in &call.arguments {
            extents.push(self.visit(argument));
        }
        extents.resize(3, Extent::flat(0));
        let result = result_of(call, &extents);
        let cost = |price: Price| match price {
            _ if call.function == "join" => Price::Scan(0).of([result.size, 0]),
            Price::Each(0) if extents[0].item().size > 1 => {
                extents[0].size.saturating_mul(1 + Price::Scan(0).of([extents[0].item().size, 0]))
            }
            _ => price.of([extents[0].size, extents[1].size]),
        };
        self.add(call.overloads.iter().map(|overload| cost(overload.price)).max().unwrap_or(1));
        result
    }

    fn each(&mut self, each: &Loop) -> Extent {
        let range = self.visit(&each.range);
        let is_optional = matches!(each.fold, Fold::OptionalMap | Fold::OptionalFlatMap);
        // No schema can bound the keys of a map, so upstream takes them to be empty.
        let bound = match each.variables.len() {
            _ if is_optional => vec![range.clone()],
            1 if range.is_map() => vec![Extent::flat(0)],
            1 => vec![range.item()],
            _ => vec![Extent::flat(u64::from(!range.is_map())), range.item()],
        };
        let outer = self.variables.len();
        self.variables.extend(bound);
        let filter_cost = each.filter.as_ref().map_or(0, |filter| self.apart(filter).0);
        let (body_cost, body) = self.apart(&each.body);
        self.variables.truncate(outer);

        let (once, per_turn, result) = match each.fold {
            Fold::All => (1, 3, Extent::SCALAR),
            Fold::Exists => (1, 4, Extent::SCALAR),
            Fold::ExistsOne => (2, 2, Extent::SCALAR),
            Fold::List => (LIST_COST + 1, LIST_COST + 2, Extent::list(range.size, body)),
            Fold::Map => (MAP_COST + 1, 3, Extent::map(range.size, body)),
            Fold::Entries => (MAP_COST + 1, 2, Extent::map(range.size, body.item())),
            Fold::OptionalMap | Fold::OptionalFlatMap => (LIST_COST + 2, 0, body),
        };
        let turns = if is_optional { 1 } else { range.size };
        self.add(once);
        self.add(turns.saturating_mul(body_cost.saturating_add(filter_cost).saturating_add(per_turn)));
        result
    }
}

fn result_of(call: &Call, extents: &[Extent]) -> Extent {
    let (first, second) = (&extents[0], &extents[1]);
    let has_size =
        |kind| matches!(kind, Kind::String | Kind::Bytes | Kind::List | Kind::Map | Kind::Optional | Kind::Url);
    match call.function.as_str() {
        _ if !call.overloads.iter().any(|overload| overload.result.kind().is_none_or(has_size)) => Extent::SCALAR,
        "_+_" => Extent { size: first.size.saturating_add(second.size), ..first.clone().larger(second.clone()) },
        "_[_]" | "_[?_]" | "first" | "last" | "min" | "max" => first.item(),
        "or" | "orValue" => first.clone().larger(second.clone()),
        "charAt" | "validate" => Extent::SCALAR,
        "join" => Extent::flat(first.size.saturating_mul(first.item().size.saturating_add(second.size))),
        "replace" => Extent::flat(first.size.max((first.size / second.size.max(1)).saturating_mul(extents[2].size))),
        // The pieces share one text, so the most pieces are also the shortest.
        "split" | "findAll" => match call.arguments.get(2).and_then(Expr::literal) {
            Some(Literal::Int(most @ 0..)) => Extent::list(first.size.min(most.unsigned_abs()), Extent::SCALAR),
            _ => Extent::list(first.size, Extent::SCALAR),
        },
        _ => first.clone(),
    }
}
