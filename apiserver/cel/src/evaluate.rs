//! Walks a checked tree.

use crate::cost::{LIST_COST, MAP_COST, Meter, VALUE_WORK, VISIT_WORK};
use crate::error::Outcome;
use crate::library;
use crate::pattern::{Matcher, Patterns};
use crate::syntax::{Call, Element, Expr, Fold, Loop, Node, Selection};
use crate::value::{Entries, List, Map, Value};

/// `variables` are in the order of their slots. One that could not be bound fails only where it is used.
pub fn evaluate<'a>(
    tree: &'a Expr,
    variables: Vec<Outcome<Value<'a>>>,
    patterns: &Patterns,
    meter: &Meter,
) -> Outcome<Value<'a>> {
    Evaluator { variables, matcher: Matcher::new(patterns), meter }.value(tree)
}

struct Evaluator<'a, 'm> {
    variables: Vec<Outcome<Value<'a>>>,
    matcher: Matcher<'m>,
    meter: &'m Meter,
}

impl<'a> Evaluator<'a, '_> {
    fn value(&mut self, expr: &'a Expr) -> Outcome<Value<'a>> {
        self.meter.work(VISIT_WORK)?;
        let value = match &*expr.node {
            Node::Literal(literal) => Ok(literal.into()),
            Node::Variable { slot, .. } => self.meter.charge(1).and_then(|()| self.variables[*slot].clone()),
            Node::Select { operand, field, mode } => {
                self.value(operand).and_then(|operand| select(&operand, field, *mode, self.meter))
            }
            Node::Call(call) => self.call(call),
            Node::Logic { decisive, terms } => decide(*decisive, terms.iter().map(|term| self.condition(term))),
            Node::Conditional { condition, then, otherwise } => {
                self.condition(condition).and_then(|holds| self.value(if holds { then } else { otherwise }))
            }
            Node::List(items) => self.list(items),
            Node::Map(entries) => self.map(entries),
            Node::Loop(each) => self.each(each),
        };
        value.and_then(Value::within_depth)
    }

    fn condition(&mut self, expr: &'a Expr) -> Outcome<bool> {
        self.value(expr)?.bool()
    }

    fn call(&mut self, call: &'a Call) -> Outcome<Value<'a>> {
        let mut arguments = Vec::with_capacity(call.arguments.len());
        for argument in &call.arguments {
            // The fallback of `or` and `orValue` is evaluated only if it is needed.
            let is_needless = matches!(arguments[..], [Value::Optional(Some(_))]) && call.function.starts_with("or");
            arguments.push(if is_needless { Value::Optional(None) } else { self.value(argument)? });
        }
        library::run(call, &arguments, self.meter, &self.matcher)
    }

    fn element(&mut self, element: &'a Element) -> Outcome<Option<Value<'a>>> {
        self.meter.work(VALUE_WORK)?;
        let value = self.value(&element.value)?;
        if element.is_optional { Ok(value.content()?.cloned()) } else { Ok(Some(value)) }
    }

    fn list(&mut self, elements: &'a [Element]) -> Outcome<Value<'a>> {
        let mut items = Vec::with_capacity(elements.len());
        self.meter.charge(if elements.iter().all(|item| item.value.literal().is_some()) { 0 } else { LIST_COST })?;
        for element in elements {
            items.extend(self.element(element)?);
        }
        Ok(List::of(items).into())
    }

    fn map(&mut self, elements: &'a [(Expr, Element)]) -> Outcome<Value<'a>> {
        self.meter.charge(MAP_COST)?;
        let mut entries = Entries::default();
        for (key, element) in elements {
            if let (key, Some(value)) = (self.value(key)?, self.element(element)?) {
                entries.set(key, value, self.meter)?;
            }
        }
        Ok(Map::of(entries).into())
    }

    fn each(&mut self, each: &'a Loop) -> Outcome<Value<'a>> {
        let (range, meter) = (self.value(&each.range)?, self.meter);
        let mut turns = turns(each, &range, meter)?;
        let mut results = std::iter::from_fn(|| {
            loop {
                let (key, value) = turns.next()?;
                match self.turn(each, [key.clone(), value]) {
                    Ok(None) => {}
                    Ok(Some(body)) => return Some(key.map(|key| (key, body))),
                    Err(error) => return Some(Err(error)),
                }
            }
        });
        fold(each.fold, &mut results, meter)
    }

    /// The body's value, unless the filter leaves it out.
    fn turn(&mut self, each: &'a Loop, bound: [Outcome<Value<'a>>; 2]) -> Outcome<Option<Value<'a>>> {
        self.meter.charge(2)?;
        let outer = self.variables.len();
        self.variables.extend(bound.into_iter().take(each.variables.len()));
        let wanted = each.filter.as_ref().map_or(Ok(true), |filter| self.condition(filter));
        let body = wanted.and_then(|wanted| wanted.then(|| self.value(&each.body)).transpose());
        self.variables.truncate(outer);
        body
    }
}

fn select<'a>(operand: &Value<'a>, field: &'a str, mode: Selection, meter: &Meter) -> Outcome<Value<'a>> {
    meter.charge(u64::from(mode != Selection::Presence))?;
    let key = Value::from(field);
    match mode {
        Selection::Value => operand.index(&key, meter),
        Selection::Optional => operand.find(&key, meter).map(Value::from),
        Selection::Presence => operand.find(&key, meter).map(|found| found.is_some().into()),
    }
}

/// `||` or `&&`. A term that decides the matter wins over an error in another, whichever comes first.
fn decide<'a>(decisive: bool, terms: impl Iterator<Item = Outcome<bool>>) -> Outcome<Value<'a>> {
    let mut undecided = Ok(Value::Bool(!decisive));
    for term in terms {
        match term {
            Ok(truth) if truth == decisive => return Ok(truth.into()),
            Err(error) if error.is_fatal() => return Err(error),
            Err(error) if undecided.is_ok() => undecided = Err(error),
            _ => {}
        }
    }
    undecided
}

type Turns<'i, 'a> = Box<dyn Iterator<Item = (Outcome<Value<'a>>, Outcome<Value<'a>>)> + 'i>;

/// What the first and the second variable are in each turn. A loop with one variable ignores the second.
fn turns<'i, 'a>(each: &Loop, range: &'i Value<'a>, meter: &'i Meter) -> Outcome<Turns<'i, 'a>> {
    let alone = |value| (value, Ok(Value::Null));
    Ok(match (range, each.variables.len()) {
        _ if matches!(each.fold, Fold::OptionalMap | Fold::OptionalFlatMap) => {
            Box::new(range.content()?.cloned().map(Ok).into_iter().map(alone))
        }
        (Value::List(list), 1) => Box::new(list.items(meter).map(alone)),
        (Value::List(list), _) => Box::new((0..).map(|index| Ok(Value::Int(index))).zip(list.items(meter))),
        _ => Box::new(range.map()?.entries(meter).map(|(key, value)| (Ok(key), value))),
    })
}

/// `results` has the first variable and the body's value for each turn.
fn fold<'a>(
    fold: Fold,
    results: &mut dyn Iterator<Item = Outcome<(Value<'a>, Value<'a>)>>,
    meter: &Meter,
) -> Outcome<Value<'a>> {
    match fold {
        Fold::All | Fold::Exists => decide(fold == Fold::Exists, results.map(|result| result?.1.bool())),
        Fold::ExistsOne => {
            results.map(|result| result?.1.bool().map(u64::from)).sum::<Outcome<u64>>().map(|count| (count == 1).into())
        }
        Fold::List => List::collect(results.map(|result| Ok(result?.1)), meter).map(Value::from),
        Fold::Map | Fold::Entries => fold_map(fold, results, meter),
        Fold::OptionalMap => results.next().transpose().map(|result| result.map(|(_, body)| body).into()),
        Fold::OptionalFlatMap => results.next().map_or(Ok(Value::Optional(None)), |result| Ok(result?.1)),
    }
}

fn fold_map<'a>(
    fold: Fold,
    results: &mut dyn Iterator<Item = Outcome<(Value<'a>, Value<'a>)>>,
    meter: &Meter,
) -> Outcome<Value<'a>> {
    let mut entries = Entries::default();
    for result in results {
        match result? {
            (key, body) if fold == Fold::Map => entries.add(key, body, meter)?,
            (_, body) => body.map()?.entries(meter).try_for_each(|(key, value)| entries.add(key, value?, meter))?,
        }
    }
    Ok(Map::of(entries).into())
}
