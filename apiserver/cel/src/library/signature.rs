//! The notation of the function tables.
//!
//! `size(string) -> int` is a function and `string.size() -> int` a method. `;` parts signatures. `A` and `B` are any
//! types, and `T` is each in turn of those after `for`: `-_(T) -> T for int double`.

use super::{Function, Overload};
use crate::types::{Kind, Type};

/// Each overload, with its function's name. Panics on a mistake in a table, which any test then shows.
pub fn parse(&(signatures, price, body): &Function) -> Vec<(String, Overload)> {
    let mut overloads = Vec::new();
    for signature in signatures.split(';') {
        let (signature, choices) = signature.split_once(" for ").unwrap_or((signature, "dyn"));
        let (call, result) = signature.trim().split_once(") -> ").expect("a signature has a result");
        let (head, arguments) = call.split_once('(').expect("a signature has arguments");
        for choice in choices.split_whitespace() {
            // `ip.isCanonical` is a function in a namespace, since the type is spelled `IP`.
            let method = head.split_once('.').and_then(|(receiver, name)| Some((parse_type(receiver, choice)?, name)));
            let (receiver, name) = method.map_or((None, head), |(receiver, name)| (Some(receiver), name));
            let known = |text| parse_type(text, choice).expect("a signature names known types");
            let is_method = receiver.is_some();
            let parameters = receiver.into_iter().chain(arguments.split_terminator(", ").map(known)).collect();
            overloads.push((name.to_owned(), Overload { is_method, parameters, result: known(result), price, body }));
        }
    }
    overloads
}

fn parse_type(text: &str, choice: &str) -> Option<Type> {
    let part = |text| parse_type(text, choice);
    match text.strip_suffix('>').and_then(|text| text.split_once('<')) {
        Some(("list", item)) => part(item).map(Type::list),
        Some(("optional", content)) => part(content).map(Type::optional),
        Some((_, parts)) => parts.split_once(':').and_then(|(key, value)| Some(Type::map(part(key)?, part(value)?))),
        None => Some(match text {
            "T" => part(choice)?,
            "A" => Type::Parameter(0),
            "B" => Type::Parameter(1),
            "dyn" => Type::Dyn,
            "duration" => Type::Plain(Kind::Duration),
            "timestamp" => Type::Plain(Kind::Timestamp),
            "URL" => Type::Plain(Kind::Url),
            "Quantity" => Type::Plain(Kind::Quantity),
            "IP" => Type::Plain(Kind::Ip),
            "CIDR" => Type::Plain(Kind::Cidr),
            "Format" => Type::Plain(Kind::Format),
            "Semver" => Type::Plain(Kind::Semver),
            _ => Type::Plain(Kind::named(text)?),
        }),
    }
}
