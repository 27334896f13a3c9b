//! The two kinds that register admission webhooks.

use std::collections::HashSet;

use jiff::Timestamp;
use keelson_api::admissionregistration::{
    MutatingWebhook, MutatingWebhookConfiguration, ValidatingWebhook, ValidatingWebhookConfiguration,
    WebhookClientConfig,
};
use keelson_api::names::{self, Verdict};
use serde_json::Value;

use super::expression::Variables;
use super::matching::{self, FAILURE_POLICIES, MATCH_POLICIES, or_word, validate_selector, validate_word};
use super::webhook;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Strategy};

pub(super) const INFO: Info =
    Info { categories: &["api-extensions"], has_generation: true, update_needs_version: true, ..Info::PLAIN };

/// A mutating webhook is a validating one with one more field, which `$reinvocation` names.
macro_rules! configurations {
    ($strategy:ident, $object:ty, $hook:ty $(, $reinvocation:ident)?) => {
        pub(crate) struct $strategy;

        impl Strategy for $strategy {
            type Object = $object;
            const INFO: Info = INFO;
            const KNOWS_FINALIZERS: bool = false;
            const COLUMNS: &'static [Column] = &[NAME, Column::number("Webhooks", "The number of its webhooks."), AGE];

            fn fill_defaults(configuration: &mut $object) {
                for hook in &mut configuration.webhooks {
                    or_word(&mut hook.failure_policy, "Fail");
                    or_word(&mut hook.match_policy, "Equivalent");
                    $(or_word(&mut hook.$reinvocation, "Never");)?
                    hook.namespace_selector.get_or_insert_default();
                    hook.object_selector.get_or_insert_default();
                    hook.timeout_seconds.get_or_insert(10);
                    hook.rules.iter_mut().for_each(|rule| or_word(&mut rule.scope, "*"));
                    if let Some(service) = &mut hook.client_config.service {
                        service.port.get_or_insert(443);
                    }
                }
            }

            fn is_new_generation(configuration: &$object, old: &$object) -> bool {
                configuration.webhooks != old.webhooks
            }

            fn validate(configuration: &$object, at: At<'_>) {
                let mut seen = HashSet::new();
                at.field("webhooks").each(&configuration.webhooks, |hook: &$hook, at| {
                    if at.field("name").present(&hook.name) {
                        at.field("name").follows(&hook.name, hook_name);
                        at.field("name").unique(&hook.name, &mut seen);
                    }
                    validate_client(&hook.client_config, at.field("clientConfig"));
                    at.field("rules").each(&hook.rules, matching::validate_rule);
                    validate_word(&hook.failure_policy, FAILURE_POLICIES, at.field("failurePolicy"));
                    validate_word(&hook.match_policy, MATCH_POLICIES, at.field("matchPolicy"));
                    $(validate_word(&hook.$reinvocation, &["IfNeeded", "Never"], at.field("reinvocationPolicy"));)?
                    validate_selector(&hook.namespace_selector, at.field("namespaceSelector"));
                    validate_selector(&hook.object_selector, at.field("objectSelector"));
                    match &hook.side_effects {
                        Some(class) => at.field("sideEffects").one_of(class, &["None", "NoneOnDryRun"]),
                        None => at.field("sideEffects").required("must be None or NoneOnDryRun"),
                    }
                    at.field("timeoutSeconds").within(hook.timeout_seconds.unwrap_or(0), 1, 30);
                    let versions = &hook.admission_review_versions;
                    webhook::validate_review_versions(versions, at.field("admissionReviewVersions"));
                    Variables::new(false).validate_conditions(&hook.match_conditions, at.field("matchConditions"));
                });
            }

            fn row(configuration: &$object, now: Timestamp) -> Vec<Value> {
                let metadata = &configuration.metadata;
                cells![metadata.name, configuration.webhooks.len(), age(metadata.creation_timestamp, now)]
            }
        }
    };
}

configurations!(MutatingConfigurations, MutatingWebhookConfiguration, MutatingWebhook, reinvocation_policy);
configurations!(ValidatingConfigurations, ValidatingWebhookConfiguration, ValidatingWebhook);

fn hook_name(name: &str) -> Verdict {
    names::dns_subdomain(name)?;
    if name.split('.').count() < 3 { Err("must be a domain of at least three labels".to_owned()) } else { Ok(()) }
}

fn validate_client(client: &WebhookClientConfig, at: At<'_>) {
    match (&client.url, &client.service) {
        (Some(url), None) => webhook::validate_url(url, at.field("url")),
        (None, Some(to)) => {
            webhook::validate_service(
                &to.namespace,
                &to.name,
                to.path.as_deref(),
                to.port.unwrap_or(0),
                at.field("service"),
            );
        }
        _ => at.required("needs either a url or a service"),
    }
}
