//! The functions and operators. Each file is a table of signatures, prices and implementations.

mod authorization;
mod conversions;
mod formats;
mod lists;
mod network;
mod operators;
mod optionals;
mod printf;
mod quantities;
mod signature;
mod strings;
mod times;
mod urls;
mod versions;

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::LazyLock;

pub use authorization::Authorizer;
pub use formats::Format;
pub use quantities::Amount;
pub use urls::Url;

use crate::cost::{Meter, Price};
use crate::error::{EvalError, Fault, Outcome};
use crate::pattern::{Matcher, Patterns};
use crate::syntax::{Call, Literal, Node};
use crate::types::Type;
use crate::value::Value;

const TABLES: [&[Function]; 12] = [
    authorization::FUNCTIONS,
    conversions::FUNCTIONS,
    formats::FUNCTIONS,
    lists::FUNCTIONS,
    network::FUNCTIONS,
    operators::FUNCTIONS,
    optionals::FUNCTIONS,
    quantities::FUNCTIONS,
    strings::FUNCTIONS,
    times::FUNCTIONS,
    urls::FUNCTIONS,
    versions::FUNCTIONS,
];

/// Signatures as [`signature::parse`] reads them, their price, and what they do.
type Function = (&'static str, Price, Body);

/// A body whose result can be much larger than its arguments pays the meter before it allocates.
type Body = for<'a> fn(&Arguments<'_, 'a>) -> Outcome<Value<'a>>;

/// The arguments of a call, with a receiver first. There are as many as one of the signatures has.
struct Arguments<'c, 'a> {
    values: &'c [Value<'a>],
    meter: &'c Meter,
    matcher: &'c Matcher<'c>,
}

impl<'a> Deref for Arguments<'_, 'a> {
    type Target = [Value<'a>];

    fn deref(&self) -> &Self::Target {
        self.values
    }
}

pub struct Overload {
    is_method: bool,
    parameters: Vec<Type>,
    pub result: Type,
    pub price: Price,
    body: Body,
}

impl Overload {
    /// `None` if the overload does not take such arguments.
    pub fn result_for(&self, is_method: bool, arguments: &[Type]) -> Option<Type> {
        let mut bindings = [Type::Open, Type::Open];
        let fits = self.is_method == is_method
            && self.parameters.len() == arguments.len()
            && self.parameters.iter().zip(arguments).all(|(wanted, given)| wanted.takes(given, &mut bindings));
        fits.then(|| self.result.filled_with(&bindings))
    }

    fn takes(&self, values: &[Value]) -> bool {
        self.parameters.iter().zip(values).all(|(wanted, given)| wanted.kind().is_none_or(|kind| kind == given.kind()))
    }
}

pub fn overloads(function: &str) -> Option<&'static [Overload]> {
    static BY_NAME: LazyLock<HashMap<String, Vec<Overload>>> = LazyLock::new(|| {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (name, overload) in TABLES.into_iter().flatten().flat_map(signature::parse) {
            by_name.entry(name).or_default().push(overload);
        }
        by_name
    });
    BY_NAME.get(function).map(Vec::as_slice)
}

pub fn run<'a>(call: &Call, values: &[Value<'a>], meter: &Meter, matcher: &Matcher) -> Outcome<Value<'a>> {
    let Some(overload) = call.overloads.iter().find(|overload| overload.takes(values)) else {
        let kinds: Vec<_> = values.iter().map(|value| value.kind().name()).collect();
        return Err(EvalError::NoSuchOverload(format!("{}({})", call.function, kinds.join(", "))));
    };
    meter.charge(overload.price.of([0, 1].map(|place| values.get(place).map_or(0, Value::size) as u64)))?;
    meter.scan(values.iter().map(Value::text_bytes).sum())?;
    let result = (overload.body)(&Arguments { values, meter, matcher })?;
    let is_part_of_an_argument = overload.result.kind().is_none();
    meter.work(if is_part_of_an_argument { 0 } else { result.text_bytes() })?;
    Ok(result)
}

/// Refuses a call that its literal arguments doom, and compiles a literal pattern.
pub fn vet_literals(call: &Call, patterns: &mut Patterns) -> Result<(), Fault> {
    let literal = |place: usize| call.arguments.get(place).and_then(|argument| argument.literal());
    let (place, problem) = match (call.function.as_str(), literal(0), literal(1)) {
        ("matches" | "find" | "findAll", _, Some(Literal::String(source))) => {
            (1, patterns.add(source).err().map(|error| format!("invalid {} argument: {error}", call.function)))
        }
        ("bool" | "int" | "uint" | "double" | "string" | "duration" | "timestamp", Some(literal), _) => {
            let converted = run(call, &[literal.into()], &Meter::new(u64::MAX), &Matcher::new(patterns));
            (0, converted.err().map(|error| format!("invalid {} argument: {error}", call.function)))
        }
        ("format", Some(Literal::String(template)), _) => match &*call.arguments[1].node {
            Node::List(items) => (1, printf::vet(template, items).err().map(|error| error.to_string())),
            _ => return Ok(()),
        },
        _ => return Ok(()),
    };
    problem.map_or(Ok(()), |problem| Err(Fault::new(call.arguments[place].at, problem)))
}
