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
        match chosen(&**source).count() {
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
            item.field("configMapRef.name").present_and_follows(&map.name, source_name);
        }
        if let Some(secret) = &source.secret_ref {
            item.field("secretRef.name").present_and_follows(&secret.name, source_name);
        }
        if chosen(source).count() != 1 {
            at.field("envFrom").invalid("", "must specify one of: `configMapRef` or `secretRef`");
        }
    });
}

fn validate_source(source: &EnvVarSource, at: At<'_>) {
    source.field_ref.iter().for_each(|field| validate_field(field, FIELDS, at.field("fieldRef")));
    source
        .resource_field_ref
        .iter()
        .for_each(|resource| validate_resource(resource, false, at.field("resourceFieldRef")));
    let maps = source.config_map_key_ref.iter().map(|from| ("configMapKeyRef", &from.name, &from.key));
    for (field, name, key) in
        maps.chain(source.secret_key_ref.iter().map(|from| ("secretKeyRef", &from.name, &from.key)))
    {
        at.field(field).field("name").follows(name, names::dns_subdomain);
        at.field(field).field("key").present_and_follows(key, names::data_key);
    }
}

pub(super) fn validate_field(selector: &ObjectFieldSelector, allowed: &[&str], at: At<'_>) {
    const ELSEWHERE: &[&str] =
        &["metadata.annotations", "metadata.labels", "spec.restartPolicy", "spec.schedulerName", "status.phase"];
    let (path, field) = (selector.field_path.as_str(), at.field("fieldPath"));
    match path.strip_suffix("']").and_then(|rest| rest.split_once("['")) {
        _ if !field.present(path) => {}
        _ if selector.api_version != "v1" => {
            field.invalid(path, &format!("a pod has no version {:?}", selector.api_version))
        }
        Some(("metadata.labels", key)) => at.follows(key, names::qualified_name),
        Some(("metadata.annotations", key)) => at.follows(&key.to_lowercase(), names::qualified_name),
        _ if FIELDS.contains(&path) || ELSEWHERE.contains(&path) => field.one_of(path, allowed),
        _ => field.invalid(path, &format!("field label not supported; use one of {}", allowed.join(", "))),
    }
}

pub(super) fn validate_resource(selector: &ResourceFieldSelector, in_volume: bool, at: At<'_>) {
    const NAMES: &[&str] = &[
        "limits.cpu",
        "limits.ephemeral-storage",
        "limits.memory",
        "requests.cpu",
        "requests.ephemeral-storage",
        "requests.memory",
    ];
    let name = selector.resource.as_str();
    let is_huge = name.starts_with("limits.hugepages-") || name.starts_with("requests.hugepages-");
    let has_container = !in_volume || at.field("containerName").present(&selector.container_name);
    if has_container && at.field("resource").present(name) && !is_huge {
        at.field("resource").one_of(name, NAMES);
    }
    let units = if name.ends_with(".cpu") { "0 1m 1" } else { "0 1 1k 1M 1G 1T 1P 1E 1Ki 1Mi 1Gi 1Ti 1Pi 1Ei" };
    let divisor = selector.divisor.to_string();
    if (is_huge || NAMES.contains(&name)) && !units.split(' ').any(|unit| unit == divisor) {
        at.field("divisor").invalid(divisor, &format!("must be one of {}", &units[2..]));
    }
}

/// It is judged as a prefix, which may end in a dash.
fn source_name(name: &str) -> Result<(), String> {
    names::dns_subdomain(
        &name.strip_suffix('-').filter(|rest| !rest.is_empty()).map_or(name.to_owned(), |rest| format!("{rest}a")),
    )
}

fn variable_name(text: &str) -> Result<(), String> {
    let is_valid = text.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'=');
    is_valid.then_some(()).ok_or_else(|| "must consist of printable ASCII characters other than '='".to_owned())
}
