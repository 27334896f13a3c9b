//! The CEL expressions of admission policies and webhooks must compile.

use std::collections::HashSet;

use keelson_api::admissionregistration::{MatchCondition, Variable};
use keelson_api::apiextensions::JSONSchemaProps;
use keelson_api::{Message, names};
use keelson_cel::{Declared, Output, Scope};
use serde_json::json;

use crate::At;

const MAX_CONDITIONS: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum Yields {
    Bool,
    Message,
    TextOrNull,
    Anything,
}

/// What an expression may speak of.
pub(super) struct Variables {
    scope: Scope,
    /// The schema of `variables`.
    defined: JSONSchemaProps,
}

impl Variables {
    pub fn of_request() -> Self {
        let names = ["object", "oldObject", "request", "namespaceObject", "authorizer"];
        let scope = names.into_iter().fold(Scope::default(), |scope, name| scope.with(name, Declared::dynamic()));
        Self { scope, defined: JSONSchemaProps { r#type: "object".to_owned(), ..Default::default() } }
    }

    pub fn with_params(self, has_params: bool) -> Self {
        if has_params { Self { scope: self.scope.with("params", Declared::dynamic()), ..self } } else { self }
    }

    pub fn define(&mut self, Variable { name, expression }: &Variable, at: At<'_>) {
        at.field("name").present_and_follows(name, identifier);
        let schema = match self.compile(expression, Yields::Anything, at.field("expression")) {
            Some(Output::Bool) => json!({"type": "boolean"}),
            None if expression.trim().is_empty() => return,
            Some(Output::String) => json!({"type": "string"}),
            _ => json!({"x-kubernetes-int-or-string": true}),
        };
        self.defined.properties.insert(name.clone(), JSONSchemaProps::from_value(&schema).unwrap_or_default());
        let all = Declared::of(&self.defined, false).unwrap_or_else(Declared::dynamic);
        self.scope = std::mem::take(&mut self.scope).with("variables", all);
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

    fn compile(&self, expression: &str, yields: Yields, at: At<'_>) -> Option<Output> {
        if !at.present(expression.trim()) {
            return None;
        }
        let refuse = |why: &str| at.invalid(expression, why);
        let output = self
            .scope
            .compile(expression)
            .map_err(|error| refuse(&format!("compilation failed: {error}")))
            .ok()?
            .output();
        match (yields, output) {
            (Yields::Anything, _) | (Yields::Bool, Output::Bool) | (Yields::TextOrNull, Output::Null) => {}
            (Yields::Message | Yields::TextOrNull, Output::String) => {}
            (Yields::Bool, _) => refuse("must evaluate to bool"),
            _ => refuse("must evaluate to string"),
        }
        Some(output)
    }
}

pub(crate) fn identifier(text: &str) -> names::Verdict {
    let is_valid =
        !text.starts_with(|c: char| c.is_ascii_digit()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_valid { Ok(()) } else { Err("must be an identifier: letters, digits and '_', but no digit first".to_owned()) }
}
