//! ValidatingAdmissionPolicies, and the bindings that put them to work.

use std::collections::HashSet;

use jiff::Timestamp;
use keelson_api::admissionregistration::{
    ParamKind, ParamRef, ValidatingAdmissionPolicy as Policy, ValidatingAdmissionPolicyBinding as Binding, Validation,
};
use keelson_api::{Selector, names};
use serde_json::Value;

use super::expression::{Variables, Yields};
use super::matching::{self, FAILURE_POLICIES, or_word, validate_selector, validate_word};
use super::webhook_configuration::INFO;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy, metadata};

const MAX_AUDIT_ANNOTATIONS: usize = 20;
const MAX_AUDIT_EXPRESSION_BYTES: usize = 5 << 10;

pub(crate) struct Policies;

impl Strategy for Policies {
    type Object = Policy;
    const INFO: Info = Info { parts: &[Part::Status], ..INFO };
    const KNOWS_FINALIZERS: bool = false;
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::number("Validations", "The number of its rules."),
        Column::text("ParamKind", "The kind of its parameters."),
        AGE,
    ];

    fn fill_defaults(policy: &mut Policy) {
        or_word(&mut policy.spec.failure_policy, "Fail");
        policy.spec.match_constraints.as_deref_mut().into_iter().for_each(matching::fill_defaults);
    }

    fn prepare_create(policy: &mut Policy) {
        policy.status = Default::default();
    }

    fn prepare_update(policy: &mut Policy, old: &Policy, part: Part) {
        if part == Part::Status {
            policy.spec = old.spec.clone();
            metadata::keep(&mut policy.metadata, &old.metadata);
        } else {
            policy.status = old.status.clone();
        }
    }

    fn is_new_generation(policy: &Policy, old: &Policy) -> bool {
        policy.spec != old.spec
    }

    fn validate(policy: &Policy, at: At<'_>) {
        let (spec, at) = (&policy.spec, at.field("spec"));
        validate_word(&spec.failure_policy, FAILURE_POLICIES, at.field("failurePolicy"));
        spec.param_kind.iter().for_each(|kind| validate_param_kind(kind, at.field("paramKind")));
        match &spec.match_constraints {
            None => at.field("matchConstraints").required(""),
            Some(constraints) => {
                matching::validate(constraints, at.field("matchConstraints"));
                if constraints.resource_rules.is_empty() {
                    at.field("matchConstraints.resourceRules").required("");
                }
            }
        }
        if spec.validations.is_empty() && spec.audit_annotations.is_empty() {
            for field in ["validations", "auditAnnotations"] {
                at.field(field).required("a policy needs validations or auditAnnotations");
            }
        }
        let mut known = Variables::new(spec.param_kind.is_some());
        known.validate_conditions(&spec.match_conditions, at.field("matchConditions"));
        at.field("variables").each(&spec.variables, |variable, at| known.define(variable, at));
        at.field("validations").each(&spec.validations, |rule, at| validate_rule(rule, &known, at));
        validate_audit_annotations(policy, &known, at.field("auditAnnotations"));
    }

    fn validate_status(Policy { status, .. }: &Policy, _old: &Policy, at: At<'_>) {
        if let Some(checking) = &status.type_checking {
            at.field("status.typeChecking.expressionWarnings").each(&checking.expression_warnings, |warning, at| {
                at.field("warning").present(&warning.warning);
                at.field("fieldRef").present(warning.field_ref.trim());
            });
        }
        metadata::conditions(&status.conditions, at.field("status.conditions"));
    }

    fn row(Policy { metadata, spec, .. }: &Policy, now: Timestamp) -> Vec<Value> {
        let kind =
            spec.param_kind.as_ref().map_or("<unset>".to_owned(), |it| format!("{}/{}", it.api_version, it.kind));
        cells![metadata.name, spec.validations.len(), kind, age(metadata.creation_timestamp, now)]
    }
}

fn validate_param_kind(ParamKind { api_version, kind }: &ParamKind, at: At<'_>) {
    at.field("apiVersion").present_and_follows(api_version, |text| match text.split_once('/') {
        Some(("", version)) => names::letter_label(version),
        Some((group, version)) => names::dns_subdomain(group).and(names::letter_label(version)),
        None => names::letter_label(text),
    });
    at.field("kind").present_and_follows(kind, |kind| names::letter_label(&kind.to_lowercase()));
}

fn validate_rule(rule: &Validation, known: &Variables, at: At<'_>) {
    known.validate(&rule.expression, Yields::Bool, at.field("expression"));
    match rule.message_expression.trim() {
        _ if rule.message_expression.is_empty() => {}
        "" => at.field("messageExpression").invalid(&rule.message_expression, "may not be blank"),
        expression => known.validate(expression, Yields::Message, at.field("messageExpression")),
    }
    let message = rule.message.trim();
    if (message.is_empty() && !rule.message.is_empty()) || message.contains(['\n', '\r']) {
        at.field("message").invalid(&rule.message, "must be one line of text");
    }
    validate_word(&rule.reason, &["Forbidden", "Invalid", "RequestEntityTooLarge"], at.field("reason"));
}

fn validate_audit_annotations(Policy { metadata, spec, .. }: &Policy, known: &Variables, at: At<'_>) {
    if spec.audit_annotations.len() > MAX_AUDIT_ANNOTATIONS {
        at.invalid(spec.audit_annotations.len(), &format!("must have at most {MAX_AUDIT_ANNOTATIONS} items"));
    }
    let mut seen = HashSet::new();
    at.each(&spec.audit_annotations, |annotation, at| {
        at.field("key").follows(&format!("{}/{}", metadata.name, annotation.key), names::qualified_name);
        at.field("key").unique(&annotation.key, &mut seen);
        let at = at.field("valueExpression");
        if annotation.value_expression.trim().len() > MAX_AUDIT_EXPRESSION_BYTES {
            return at.required(&format!("may not be more than {MAX_AUDIT_EXPRESSION_BYTES} bytes"));
        }
        known.validate(&annotation.value_expression, Yields::TextOrNull, at);
    });
}

pub(crate) struct Bindings;

impl Strategy for Bindings {
    type Object = Binding;
    const INFO: Info = INFO;
    const KNOWS_FINALIZERS: bool = false;
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("PolicyName", "The policy that it applies."),
        Column::text("ParamRef", "The parameters that it gives the policy."),
        AGE,
    ];

    fn fill_defaults(binding: &mut Binding) {
        binding.spec.match_resources.as_deref_mut().into_iter().for_each(matching::fill_defaults);
    }

    fn is_new_generation(binding: &Binding, old: &Binding) -> bool {
        binding.spec != old.spec
    }

    fn validate(Binding { spec, .. }: &Binding, at: At<'_>) {
        at.field("spec.policyName").present_and_follows(&spec.policy_name, names::dns_subdomain);
        spec.param_ref.iter().for_each(|params| validate_param_ref(params, at.field("spec.paramRef")));
        spec.match_resources
            .iter()
            .for_each(|resources| matching::validate(resources, at.field("spec.matchResources")));

        let (at, mut seen) = (at.field("spec.validationActions"), HashSet::new());
        at.each(&spec.validation_actions, |action, at| {
            at.one_of(action, &["Audit", "Deny", "Warn"]);
            at.unique(action.as_str(), &mut seen);
        });
        if seen.is_empty() {
            at.required("");
        } else if seen.contains("Deny") && seen.contains("Warn") {
            at.invalid(&spec.validation_actions, "Deny and Warn would say the same thing twice");
        }
    }

    fn row(Binding { metadata, spec }: &Binding, now: Timestamp) -> Vec<Value> {
        let params = match spec.param_ref.as_deref() {
            None => "<unset>".to_owned(),
            Some(ParamRef { selector: Some(selector), .. }) => {
                Selector::try_from(&**selector).map_or("<error>".to_owned(), |selector| selector.to_string())
            }
            Some(ParamRef { namespace, name, .. }) if namespace.is_empty() => format!("*/{name}"),
            Some(ParamRef { namespace, name, .. }) => format!("{namespace}/{name}"),
        };
        cells![metadata.name, spec.policy_name, params, age(metadata.creation_timestamp, now)]
    }
}

fn validate_param_ref(params: &ParamRef, at: At<'_>) {
    at.field("name").follows(&params.name, names::path_segment);
    validate_selector(&params.selector, at.field("selector"));
    match (params.name.is_empty(), params.selector.is_none()) {
        (true, true) => at.required("needs a name or a selector"),
        (false, false) => {
            ["name", "selector"]
                .iter()
                .for_each(|field| at.field(field).forbidden("name and selector exclude each other"));
        }
        _ => {}
    }
    let (action, at) =
        (params.parameter_not_found_action.as_deref().unwrap_or_default(), at.field("parameterNotFoundAction"));
    if at.present(action) {
        at.one_of(action, &["Allow", "Deny"]);
    }
}
