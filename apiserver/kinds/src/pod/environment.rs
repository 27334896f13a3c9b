//! Validation of a container's environment, and of references to the pod's own fields.

use keelson_api::core::{Container, EnvVarSource, ObjectFieldSelector, ResourceFieldSelector};
use keelson_api::names;

use super::chosen;
use crate::At;

const FIELDS: &[&str] = &[
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];

pub(super) fn validate(container: &Container, at: At<'_>) {
    at.field("env").each(&container.env, |variable, at| {
        at.field("name").present_and_follows(&variable.name, variable_name);
        let (Some(source), at) = (&variable.value_from, at.field("valueFrom")) else { return };
        match chosen(&**source).len() {
            0 => at.invalid(
                "",
                "must specify one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef` or `secretKeyRef`",
            ),
            _ if !variable.value.is_empty() => at.invalid("", "may not be specified when `value` is not empty"),
            1 => {}
            _ => at.invalid("", "may not have more than one field specified at a time"),
        }
        validate_source(source, at);
    });
    at.field("envFrom").each(&container.env_from, |source, item| {
        item.field("prefix").follows_if_set(&source.prefix, variable_name);
        if let Some(map) = &source.config_map_ref {
            item.field("configMapRef.name").present_and_follows(&map.name, names::dns_subdomain);
        }
        if let Some(secret) = &source.secret_ref {
            item.field("secretRef.name").present_and_follows(&secret.name, names::dns_subdomain);
        }
        if chosen(source).len() != 1 {
            at.field("envFrom").invalid("", "must specify one of: `configMapRef` or `secretRef`");
        }
    });
}

fn validate_source(source: &EnvVarSource, at: At<'_>) {
    source.field_ref.iter().for_each(|field| validate_field(field, FIELDS, at.field("fieldRef")));
    source.resource_field_ref.iter().for_each(|resource| validate_resource(resource, at.field("resourceFieldRef")));
    let maps = source.config_map_key_ref.iter().map(|from| ("configMapKeyRef", &from.name, &from.key));
    for (field, name, key) in
        maps.chain(source.secret_key_ref.iter().map(|from| ("secretKeyRef", &from.name, &from.key)))
    {
        at.field(field).field("name").follows(name, names::dns_subdomain);
        at.field(field).field("key").present_and_follows(key, names::data_key);
    }
}

pub(super) fn validate_field(selector: &ObjectFieldSelector, allowed: &[&str], at: At<'_>) {
    let (path, at) = (&selector.field_path, at.field("fieldPath"));
    if selector.api_version != "v1" {
        return at.invalid(path, &format!("a pod has no version {:?}", selector.api_version));
    }
    match path.strip_suffix("']").and_then(|rest| rest.split_once("['")) {
        Some(("metadata.labels", key)) => at.follows(key, names::qualified_name),
        Some(("metadata.annotations", key)) => at.follows(&key.to_lowercase(), names::qualified_name),
        Some(_) => at.invalid(path, "only labels and annotations take a subscript"),
        None if at.present(path) => at.one_of(path, allowed),
        None => {}
    }
}

pub(super) fn validate_resource(selector: &ResourceFieldSelector, at: At<'_>) {
    let (name, at) = (&selector.resource, at.field("resource"));
    if at.present(name) && !name.starts_with("limits.hugepages-") && !name.starts_with("requests.hugepages-") {
        let limits = ["limits.cpu", "limits.ephemeral-storage", "limits.memory"];
        at.one_of(name, &[limits, ["requests.cpu", "requests.ephemeral-storage", "requests.memory"]].concat());
    }
}

fn variable_name(text: &str) -> Result<(), String> {
    let is_valid = text.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'=');
    is_valid.then_some(()).ok_or_else(|| "must consist of printable ASCII characters other than '='".to_owned())
}
