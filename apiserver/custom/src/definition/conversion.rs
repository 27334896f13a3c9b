//! How a definition's objects get from one version to another.

use keelson_api::apiextensions::{CustomResourceConversion, CustomResourceDefinitionSpec};
use keelson_kinds::{At, webhook};

pub fn fill_defaults(spec: &mut CustomResourceDefinitionSpec) {
    let none = || Box::new(CustomResourceConversion { strategy: "None".to_owned(), webhook: None });
    let hook = spec.conversion.get_or_insert_with(none).webhook.as_mut();
    if let Some(service) = hook.and_then(|hook| hook.client_config.as_mut()?.service.as_mut()) {
        service.port.get_or_insert(443);
    }
}

/// Clients know the webhook's fields by their names in `v1beta1`.
pub fn validate(spec: &CustomResourceDefinitionSpec, at: At<'_>) {
    let Some(CustomResourceConversion { strategy, webhook: hook }) = spec.conversion.as_deref() else { return };
    if at.field("strategy").present(strategy) {
        at.field("strategy").one_of(strategy, &["None", "Webhook"]);
    }
    if strategy != "None" && spec.preserve_unknown_fields {
        at.field("strategy").invalid(strategy, "must be None if spec.preserveUnknownFields is true");
    }
    let hook = hook.as_deref().cloned().unwrap_or_default();
    let (client, reviews) = (at.field("webhookClientConfig"), at.field("conversionReviewVersions"));
    let versions = &hook.conversion_review_versions;
    if strategy != "Webhook" {
        let set = [(hook.client_config.is_some(), client), (!versions.is_empty(), reviews)];
        return set.iter().filter(|(is_set, _)| *is_set).for_each(|(_, at)| at.forbidden("needs the strategy Webhook"));
    }
    match hook.client_config.as_ref().map(|config| (&config.url, &config.service)) {
        Some((Some(url), None)) => webhook::validate_url(url, client.field("url")),
        Some((None, Some(service))) => {
            let (path, port) = (service.path.as_deref(), service.port.unwrap_or_default());
            webhook::validate_service(&service.namespace, &service.name, path, port, client.field("service"));
        }
        _ => client.required("exactly one of url or service is required"),
    }
    webhook::validate_review_versions(versions, reviews);
}
