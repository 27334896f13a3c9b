//! Runs the CEL of webhooks and policies, and answers what it asks of the authorizer.

use keelson_api::admissionregistration::MatchCondition;
use keelson_cel::{Authorizer, EvalError, Program, Scope};
use serde_json::{Value, json};

use super::Attempt;
use super::question::Shown;
use crate::auth::{self, Access};

const CONDITIONS_BUDGET: u64 = 2_500_000;

pub struct Expression {
    pub source: String,
    /// Another server may have stored what this one cannot compile.
    program: Result<Program, String>,
}

impl Expression {
    pub fn new(scope: &Scope, source: &str) -> Self {
        Self { source: source.trim().to_owned(), program: scope.compile(source).map_err(|error| error.to_string()) }
    }

    pub fn conditions(scope: &Scope, all: &[MatchCondition]) -> Vec<Self> {
        all.iter().map(|condition| Self::new(scope, &condition.expression)).collect()
    }
}

/// The values of the variables.
pub struct Evaluation<'a> {
    attempt: Attempt<'a>,
    shown: &'a Shown,
    pub namespace: &'a Value,
    pub params: &'a Value,
    authorizer: Authorizer,
}

impl<'a> Evaluation<'a> {
    pub fn new(attempt: Attempt<'a>, shown: &'a Shown) -> Self {
        let Access { group, resource, subresource, namespace, .. } = attempt.access;
        let about = json!({"group": group, "resource": resource, "subresource": subresource, "namespace": namespace, "name": attempt.name});
        Self { attempt, shown, namespace: &Value::Null, params: &Value::Null, authorizer: Authorizer::new(about) }
    }

    pub async fn value(&mut self, expression: &Expression, budget: &mut u64) -> Result<Value, String> {
        let failed =
            |why: &dyn std::fmt::Display| format!("expression '{}' resulted in error: {why}", expression.source);
        let (program, Shown { request, object, old }) =
            (expression.program.as_ref().map_err(|why| failed(why))?, self.shown);
        loop {
            let variables = [
                ("object", object),
                ("oldObject", old),
                ("request", request),
                ("namespaceObject", self.namespace),
                ("params", self.params),
                ("authorizer", self.authorizer.as_json()),
            ];
            let mut left = *budget;
            match program.evaluate(&variables.map(|(name, value)| (name, Some(value))), &mut left) {
                Err(EvalError::Unanswered(question)) => {
                    self.authorizer.answer(&question, allows(self.attempt, &question).await)
                }
                outcome => {
                    *budget = left;
                    return outcome.map_err(|error| failed(&error));
                }
            }
        }
    }

    /// One that is false settles it, whatever else fails.
    pub async fn meets(&mut self, conditions: &[Expression]) -> Result<bool, String> {
        let (mut budget, mut verdict) = (CONDITIONS_BUDGET, Ok(true));
        for condition in conditions {
            match self.value(condition, &mut budget).await {
                Ok(holds) if holds == false => return Ok(false),
                outcome => verdict = verdict.and(outcome.map(|_| true)),
            }
        }
        verdict
    }
}

async fn allows(attempt: Attempt<'_>, question: &str) -> bool {
    let asked: Value = serde_json::from_str(question).unwrap_or_default();
    let text = |name| asked[name].as_str().unwrap_or_default();
    let access = Access {
        path: text("path").to_owned(),
        subresource: text("subresource").to_owned(),
        field_selector: text("fieldSelector").to_owned(),
        ..Access::to(text("verb"), text("group"), text("resource"), text("namespace"), text("name"))
    };
    let account = asked["account"].is_string().then(|| auth::account_user(text("accountNamespace"), text("account")));
    auth::allows(attempt.server, account.as_ref().unwrap_or(attempt.user), &access).await
}
