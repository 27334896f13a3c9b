//! The CEL rules of `x-kubernetes-validations`.

use keelson_api::apiextensions::{JSONSchemaProps, ValidationRule};
use keelson_cel::{Declared, EvalError, Output, Program, Scope};
use keelson_kinds::{At, Problem};
use serde_json::Value;

use super::Node;
use super::keys::Shown;
use crate::path;

/// What all rules together may spend on one object.
pub const BUDGET: u64 = 10_000_000;
const MAX_MESSAGE_BYTES: usize = 5 << 10;

pub(super) struct Rule {
    source: ValidationRule,
    /// An earlier server may have accepted a rule that this one cannot compile. It then fails, and says why.
    program: Result<Program, String>,
    message: Option<Program>,
}

pub fn scope(declared: &Declared, rule: &ValidationRule) -> Scope {
    let old = if rule.optional_old_self == Some(true) { declared.clone().optional() } else { declared.clone() };
    Scope::default().with("self", declared.clone()).with("oldSelf", old)
}

pub fn compile(scope: &Scope, rule: &str) -> Result<Program, String> {
    let program = scope.compile(rule).map_err(|error| format!("compilation failed: {error}"))?;
    (program.output() == Output::Bool).then_some(program).ok_or("cel expression must evaluate to a bool".to_owned())
}

pub fn compile_message(scope: &Scope, expression: &str) -> Result<Program, String> {
    let program =
        scope.compile(expression).map_err(|error| format!("messageExpression compilation failed: {error}"))?;
    (program.output() == Output::String)
        .then_some(program)
        .ok_or("messageExpression must evaluate to a string".to_owned())
}

pub(super) fn of(schema: &JSONSchemaProps, is_resource: bool) -> Vec<Rule> {
    if schema.x_kubernetes_validations.is_empty() {
        return Vec::new();
    }
    let declared = Declared::of(schema, is_resource).unwrap_or_else(Declared::dynamic);
    let rule = |source: &ValidationRule| {
        let scope = scope(&declared, source);
        let (program, message) =
            (compile(&scope, &source.rule), compile_message(&scope, &source.message_expression).ok());
        Rule { source: source.clone(), program, message }
    };
    schema.x_kubernetes_validations.iter().map(rule).collect()
}

impl Node {
    pub fn has_rules(&self) -> bool {
        self.has_rules
    }

    /// `None` once the budget is spent.
    pub fn run_rules(&self, value: &Value, old: Option<&Value>, at: At<'_>, budget: &mut u64) -> Option<()> {
        self.run_within(value, old, false, at, budget)
    }

    fn run_within(
        &self,
        value: &Value,
        old: Option<&Value>,
        is_same: bool,
        at: At<'_>,
        budget: &mut u64,
    ) -> Option<()> {
        if !self.has_rules || value.is_null() {
            return Some(());
        }
        let old = old.filter(|old| !old.is_null());
        let is_same = is_same || old == Some(value);
        for rule in &self.rules {
            // Only a rule about the change itself judges a value that stays as it was.
            if !is_same || rule.program.as_ref().is_ok_and(|program| program.uses("oldSelf")) {
                self.run(rule, value, old, at, budget)?;
            }
        }
        match (value, &self.items) {
            (Value::Object(fields), _) => fields.iter().try_for_each(|(name, value)| {
                let Some(node) = self.child(name) else { return Some(()) };
                node.run_within(value, old.and_then(|old| old.get(name)), is_same, self.step(&at, name), budget)
            }),
            (Value::Array(items), Some(node)) => (self.paired(items, old).enumerate())
                .try_for_each(|(index, (item, old))| node.run_within(item, old, is_same, at.index(index), budget)),
            _ => Some(()),
        }
    }

    fn run(&self, rule: &Rule, value: &Value, old: Option<&Value>, at: At<'_>, budget: &mut u64) -> Option<()> {
        let (source, variables) = (&rule.source, [("self", Some(value)), ("oldSelf", old)]);
        let name = if source.message.is_empty() { source.rule.trim() } else { source.message.trim() };
        let outcome = match &rule.program {
            Ok(program) if old.is_none() && program.uses("oldSelf") && source.optional_old_self != Some(true) => {
                return Some(());
            }
            Ok(program) => program.evaluate(&variables, budget),
            Err(why) => Err(EvalError::Failed(why.clone())),
        };
        match outcome {
            Ok(Value::Bool(true)) => {}
            Ok(_) => {
                let computed = rule.message.as_ref().and_then(|message| message.evaluate(&variables, budget).ok());
                let is_fit = |text: &&str| !text.is_empty() && text.len() <= MAX_MESSAGE_BYTES && !text.contains('\n');
                let message = match computed.as_ref().and_then(Value::as_str).map(str::trim).filter(is_fit) {
                    Some(text) => text.to_owned(),
                    None if source.message.is_empty() => format!("failed rule: {name}"),
                    None => name.to_owned(),
                };
                let path = path::names(&source.field_path).unwrap_or_default();
                self.descend(&path, at, &|at| refuse(source, value, &message, at));
            }
            Err(error @ (EvalError::OutOfBudget | EvalError::TooCostly)) => {
                at.invalid(&self.own.r#type, &format!("{error}, no further validation rules will be run: {name}"));
                return None;
            }
            Err(error) => at.invalid(&self.own.r#type, &format!("{error} evaluating rule: {name}")),
        }
        Some(())
    }

    fn descend(&self, path: &[String], at: At<'_>, then: &dyn Fn(At<'_>)) {
        match path.split_first().and_then(|(name, rest)| Some((self.child(name)?, name, rest))) {
            Some((node, name, rest)) => node.descend(rest, self.step(&at, name), then),
            None => then(at),
        }
    }
}

fn refuse(rule: &ValidationRule, value: &Value, message: &str, at: At<'_>) {
    let shown = Shown(value);
    let shown = (!value.is_object() && !value.is_array()).then_some(&shown as _);
    match rule.reason.as_deref() {
        Some("FieldValueRequired") => at.required(message),
        Some("FieldValueForbidden") => at.forbidden(message),
        Some("FieldValueDuplicate") => at.report(Problem::Duplicate, shown, message),
        _ => at.report(Problem::Invalid, shown, message),
    }
}
