//! What looks like a call, but does not evaluate its arguments as one does.

use super::{Expr, Fold, Loop, Node, Selection};
use crate::error::Fault;

pub fn function(at: usize, name: &str, mut arguments: Vec<Expr>) -> Result<Expr, Fault> {
    if name != "has" || arguments.len() != 1 {
        return Expr::new(at, Node::call(name, false, arguments));
    }
    let mut argument = arguments.remove(0);
    match &mut *argument.node {
        Node::Select { mode: mode @ Selection::Value, .. } => *mode = Selection::Presence,
        _ => return Err(Fault::new(argument.at, "invalid argument to has() macro")),
    }
    Ok(argument)
}

pub fn method(at: usize, name: &str, range: Expr, mut arguments: Vec<Expr>) -> Result<Expr, Fault> {
    let (fold, variable_count) = match (name, arguments.len()) {
        ("all", count @ (2 | 3)) => (Fold::All, count - 1),
        ("exists", count @ (2 | 3)) => (Fold::Exists, count - 1),
        ("exists_one", count @ (2 | 3)) | ("existsOne", count @ 3) => (Fold::ExistsOne, count - 1),
        ("map", 2 | 3) | ("filter", 2) => (Fold::List, 1),
        ("transformList", 3 | 4) => (Fold::List, 2),
        ("transformMap", 3 | 4) => (Fold::Map, 2),
        ("transformMapEntry", 3 | 4) => (Fold::Entries, 2),
        ("optMap", 2) => (Fold::OptionalMap, 1),
        ("optFlatMap", 2) => (Fold::OptionalFlatMap, 1),
        _ => {
            arguments.insert(0, range);
            return Expr::new(at, Node::call(name, true, arguments));
        }
    };
    let mut variables = Vec::new();
    for argument in arguments.drain(..variable_count) {
        match *argument.node {
            Node::Variable { name, .. } if !variables.contains(&name) => variables.push(name),
            Node::Variable { name, .. } => {
                return Err(Fault::new(argument.at, format!("duplicate variable name: {name}")));
            }
            _ => return Err(Fault::new(argument.at, "argument must be a simple name")),
        }
    }
    let body = match name {
        "filter" => Expr::new(at, Node::variable(&variables[0]))?,
        _ => arguments.remove(arguments.len() - 1),
    };
    Expr::new(at, Node::Loop(Loop { fold, range, variables, filter: arguments.pop(), body }))
}
