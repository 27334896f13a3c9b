//! The CEL expressions of admission policies and webhooks must compile.

use std::collections::HashSet;

use keelson_api::admissionregistration::{MatchCondition, Variable};
use keelson_api::names;
use keelson_cel::{Declared, Output, Program, Scope};

use crate::At;

const MAX_CONDITIONS: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum Yields {
    Bool,
    Message,
    TextOrNull,
    Anything,
}

/// What an admission rule may speak of.
pub fn admission_scope(has_params: bool) -> Scope {
    let names = ["object", "oldObject", "request", "namespaceObject", "authorizer"];
    let names = names.into_iter().chain(has_params.then_some("params"));
    names.fold(Scope::default(), |scope, name| scope.with(name, Declared::dynamic()))
}

/// An [`admission_scope`], and the variables that a policy has defined so far.
pub(super) struct Variables {
    scope: Scope,
}

impl Variables {
    pub fn new(has_params: bool) -> Self {
        Self { scope: admission_scope(has_params) }
    }

    pub fn define(&mut self, Variable { name, expression }: &Variable, at: At<'_>) {
        at.field("name").present_and_follows(name, identifier);
        // One that does not compile is reported here, and not again wherever it is used.
        let stand_in = || self.scope.compile("dyn(null)").ok().filter(|_| !expression.trim().is_empty());
        if let Some(program) = self.compile(expression, Yields::Anything, at.field("expression")).or_else(stand_in) {
            self.scope = std::mem::take(&mut self.scope).defining(&format!("variables.{name}"), program);
        }
    }

    pub fn validate(&self, expression: &str, yields: Yields, at: At<'_>) {
        self.compile(expression, yields, at);
    }

    pub fn validate_conditions(&self, conditions: &[MatchCondition], at: At<'_>) {
        at.at_most_items(conditions.len(), MAX_CONDITIONS);
        let mut seen = HashSet::new();
        at.each(conditions, |MatchCondition { name, expression }, at| {
            self.validate(expression, Yields::Bool, at.field("expression"));
            at.field("name").present_and_follows(name, names::qualified_name);
            if !name.is_empty() {
                at.field("name").unique(name, &mut seen);
            }
        });
    }

    fn compile(&self, expression: &str, yields: Yields, at: At<'_>) -> Option<Program> {
        if !at.present(expression.trim()) {
            return None;
        }
        let refuse = |why: &str| at.invalid(expression, why);
        let program = self.scope.compile(expression);
        let program = program.map_err(|error| refuse(&format!("compilation failed: {error}"))).ok()?;
        match (yields, program.output()) {
            (Yields::Anything, _) | (Yields::Bool, Output::Bool) | (Yields::TextOrNull, Output::Null) => {}
            (Yields::Message | Yields::TextOrNull, Output::String) => {}
            (Yields::Bool, _) => refuse("must evaluate to bool"),
            _ => refuse("must evaluate to string"),
        }
        Some(program)
    }
}

pub(crate) fn identifier(text: &str) -> names::Verdict {
    let is_valid =
        !text.starts_with(|c: char| c.is_ascii_digit()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_valid { Ok(()) } else { Err("must be an identifier: letters, digits and '_', but no digit first".to_owned()) }
}
