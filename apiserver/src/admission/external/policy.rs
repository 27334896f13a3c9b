//! A ValidatingAdmissionPolicy, with the bindings that put it into force.

use keelson_api::admissionregistration::{
    ParamKind, ParamRef, ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding, Validation,
};
use keelson_api::{Selector, json};
use serde_json::{Value, json};

use super::Attempt;
use super::expressions::{Evaluation, Expression};
use super::question::Question;
use super::reach::Reach;
use crate::catalog::Handler;
use crate::status::{Error, Result};

/// For all the rules of a policy, with one binding and one parameter.
const BUDGET: u64 = 10_000_000;
const MAX_MESSAGE_BYTES: usize = 5 << 10;
const MAX_ANNOTATION_BYTES: usize = 10 << 10;

pub struct Policy {
    name: String,
    pub reach: Reach,
    fails_open: bool,
    param_kind: Option<Box<ParamKind>>,
    conditions: Vec<Expression>,
    rules: Vec<Rule>,
    annotations: Vec<(String, Expression)>,
    bindings: Vec<Binding>,
}

struct Rule {
    stated: Validation,
    test: Expression,
    message: Option<Expression>,
}

struct Binding {
    name: String,
    reach: Reach,
    params: Option<Box<ParamRef>>,
    actions: Vec<String>,
}

#[derive(Default)]
struct Failure {
    message: String,
    reason: Option<String>,
    index: usize,
}

impl Policy {
    /// `None` if nothing binds it.
    pub fn new(policy: ValidatingAdmissionPolicy, bindings: &[ValidatingAdmissionPolicyBinding]) -> Option<Self> {
        let (name, spec) = (policy.metadata.name, policy.spec);
        let bind = |ValidatingAdmissionPolicyBinding { metadata, spec }| Binding {
            name: metadata.name,
            reach: Reach::new(*spec.match_resources.unwrap_or_default()).or_everything(),
            params: spec.param_ref,
            actions: spec.validation_actions,
        };
        let bindings: Vec<_> = bindings.iter().filter(|it| it.spec.policy_name == name).cloned().map(bind).collect();
        bindings.first()?;
        let mut scope = keelson_kinds::admission_scope(spec.param_kind.is_some());
        for variable in &spec.variables {
            // Whatever uses one that does not compile will not either.
            if let Ok(program) = scope.compile(&variable.expression) {
                scope = scope.defining(&format!("variables.{}", variable.name), program);
            }
        }
        let compile = |source: &String| Expression::new(&scope, source);
        let rule = |stated: Validation| Rule {
            test: compile(&stated.expression),
            message: Some(&stated.message_expression).filter(|source| !source.is_empty()).map(compile),
            stated,
        };
        Some(Self {
            reach: Reach::new(*spec.match_constraints.unwrap_or_default()),
            fails_open: spec.failure_policy.as_deref() == Some("Ignore"),
            param_kind: spec.param_kind,
            conditions: Expression::conditions(&scope, &spec.match_conditions),
            rules: spec.validations.into_iter().map(rule).collect(),
            annotations: spec
                .audit_annotations
                .iter()
                .map(|it| (format!("{name}/{}", it.key), compile(&it.value_expression)))
                .collect(),
            bindings,
            name,
        })
    }

    pub async fn judge(&self, question: &Question<'_>) -> Result<()> {
        let attempt = question.attempt;
        // A policy that asks the authorizer must not be able to stop all others from asking.
        let is_review = ["authentication.k8s.io", "authorization.k8s.io"].contains(&attempt.access.group.as_str());
        let Some(form) = self.reach.includes(question).await?.filter(|_| !is_review) else { return Ok(()) };
        let shown = question.show(form.as_ref()).await?;
        let namespace = question.namespace().await?.map(|entry| json::to_value(&*entry.object())).unwrap_or_default();
        for binding in &self.bindings {
            if binding.reach.includes(question).await?.is_none() {
                continue;
            }
            let all = match self.params(attempt, binding).await {
                Err(_) if self.fails_open => continue,
                all => all.map_err(|why| {
                    self.refusal(question, binding, &Failure::from(format!("failed to configure binding: {why}")))
                })?,
            };
            for params in &all {
                let mut evaluation = Evaluation::new(attempt, &shown);
                (evaluation.namespace, evaluation.params) = (&namespace, params);
                self.act(question, binding, &self.failures(attempt, evaluation).await)?;
            }
        }
        Ok(())
    }

    async fn params(&self, attempt: Attempt<'_>, binding: &Binding) -> Result<Vec<Value>, String> {
        let Some((kind, wanted)) = self.param_kind.as_ref().zip(binding.params.as_ref()) else {
            return Ok(vec![Value::Null]);
        };
        let edition = attempt.server.edition();
        let endpoints =
            edition.apis.iter().filter(|api| api.api_version() == kind.api_version).flat_map(|api| &api.endpoints);
        let found = endpoints
            .filter(|it| it.subresource.is_empty() && it.resource.kind == kind.kind)
            .map(|it| &it.handler)
            .next();
        let Some(Handler::Objects(objects)) = found else {
            return Err(format!("{} has no {}", kind.api_version, kind.kind));
        };
        let namespace = match (objects.kind.resource().namespaced, wanted.namespace.as_str()) {
            (false, "") => "",
            (false, _) => return Err(format!("a {} is in no namespace", kind.kind)),
            (true, "") if attempt.access.namespace.is_empty() => {
                return Err("paramRef must name a namespace".to_owned());
            }
            (true, "") => &attempt.access.namespace,
            (true, named) => named,
        };
        let shelf = &objects.source.shelf;
        let entries = match wanted.selector.as_deref().map(Selector::try_from) {
            None => Vec::from_iter(shelf.get(namespace, &wanted.name)),
            Some(selector) => {
                let terms = selector.map_err(|error| error.to_string())?.requirements;
                shelf
                    .all(namespace)
                    .into_iter()
                    .filter(|entry| terms.iter().all(|it| it.admits(entry.label(&it.key))))
                    .collect()
            }
        };
        if entries.is_empty() && wanted.parameter_not_found_action.as_deref() != Some("Allow") {
            return Err("no params found for policy binding with `Deny` parameterNotFoundAction".to_owned());
        }
        let shown = objects.source.show(attempt.server, entries).await.map_err(|error| error.to_string())?;
        Ok(shown.iter().map(|entry| json::to_value(&*objects.show(&*entry.object()))).collect())
    }

    async fn failures(&self, attempt: Attempt<'_>, mut evaluation: Evaluation<'_>) -> Vec<Failure> {
        let broken = |why: String| (!self.fails_open).then(|| Failure::from(why));
        match evaluation.meets(&self.conditions).await {
            Ok(true) => {}
            other => return Vec::from_iter(other.err().and_then(broken)),
        }
        let (mut failures, mut budget) = (Vec::new(), BUDGET);
        for (index, rule) in self.rules.iter().enumerate() {
            let failure = match evaluation.value(&rule.test, &mut budget).await {
                Ok(holds) if holds == true => None,
                Ok(_) => Some(Failure {
                    reason: rule.stated.reason.clone(),
                    ..rule.explain(&mut evaluation, &mut budget).await.into()
                }),
                Err(why) => broken(why),
            };
            failures.extend(failure.map(|failure| Failure { index, ..failure }));
        }
        for (key, expression) in &self.annotations {
            match evaluation.value(expression, &mut budget).await {
                Ok(Value::String(text)) if !text.trim().is_empty() => {
                    attempt.call.trail.annotate(key, &text[..text.floor_char_boundary(MAX_ANNOTATION_BYTES)]);
                }
                outcome => failures.extend(outcome.err().and_then(broken)),
            }
        }
        failures
    }

    fn act(&self, question: &Question<'_>, binding: &Binding, failures: &[Failure]) -> Result<()> {
        let (call, does) = (question.attempt.call, |action| binding.actions.iter().any(|one| one == action));
        let Some(first) = failures.first() else { return Ok(()) };
        for Failure { message, .. } in failures.iter().filter(|_| does("Warn")) {
            call.warn(format!("Validation failed for {}: {message}", self.title(binding)));
        }
        if does("Audit") {
            let note = |failure: &Failure| {
                json!({
                    "message": failure.message,
                    "policy": self.name,
                    "binding": binding.name,
                    "expressionIndex": failure.index,
                    "validationActions": binding.actions,
                })
            };
            call.trail.annotate(
                "validation.policy.admission.k8s.io/validation_failure",
                &Value::from_iter(failures.iter().map(note)).to_string(),
            );
        }
        if does("Deny") { Err(self.refusal(question, binding, first)) } else { Ok(()) }
    }

    fn title(&self, binding: &Binding) -> String {
        format!("ValidatingAdmissionPolicy '{}' with binding '{}'", self.name, binding.name)
    }

    fn refusal(&self, question: &Question<'_>, binding: &Binding, failure: &Failure) -> Error {
        let message = format!("{} denied request: {}", self.title(binding), failure.message);
        let mut error = question.subject().forbidden(&message).because("", "", &message);
        error.0.reason = failure.reason.clone().unwrap_or("Invalid".to_owned());
        error.0.code = match error.0.reason.as_str() {
            "Unauthorized" => 401,
            "Forbidden" => 403,
            "RequestEntityTooLarge" => 413,
            _ => 422,
        };
        error
    }
}

impl Rule {
    async fn explain(&self, evaluation: &mut Evaluation<'_>, budget: &mut u64) -> String {
        if let Some(expression) = &self.message
            && let Ok(Value::String(text)) = evaluation.value(expression, budget).await
            && (1..=MAX_MESSAGE_BYTES).contains(&text.trim().len())
            && !text.trim().contains('\n')
        {
            return text.trim().to_owned();
        }
        match self.stated.message.trim() {
            "" => format!("failed expression: {}", self.test.source),
            message => message.to_owned(),
        }
    }
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, ..Self::default() }
    }
}
