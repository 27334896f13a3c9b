//! The downward API: a pod's own fields and resources, as text.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use keelson_api::core::{Pod, ResourceFieldSelector};
use keelson_api::pod::Resources;

/// A pod, with what its spec does not say.
#[derive(Clone, Copy)]
pub struct Downward<'a> {
    pub pod: &'a Pod,
    pub pod_addresses: &'a [String],
    pub host_address: &'a str,
    /// Stands in for a limit that is not set.
    pub allocatable: &'a Resources,
}

impl Downward<'_> {
    pub fn field(&self, path: &str) -> Result<String> {
        let Pod { metadata, spec, .. } = self.pod;
        if let Some((map, key)) = path.strip_suffix("']").and_then(|path| path.split_once("['")) {
            let map = match map {
                "metadata.labels" => &metadata.labels,
                "metadata.annotations" => &metadata.annotations,
                _ => bail!("the field {map} has no keys"),
            };
            return Ok(map.get(key).cloned().unwrap_or_default());
        }
        Ok(match path {
            "metadata.name" => metadata.name.clone(),
            "metadata.namespace" => metadata.namespace.clone(),
            "metadata.uid" => metadata.uid.clone(),
            "metadata.labels" => lines(&metadata.labels),
            "metadata.annotations" => lines(&metadata.annotations),
            "spec.nodeName" => spec.node_name.clone(),
            "spec.serviceAccountName" => spec.service_account_name.clone(),
            "status.hostIP" | "status.hostIPs" => self.host_address.to_owned(),
            "status.podIP" => self.pod_addresses.first().cloned().unwrap_or_default(),
            "status.podIPs" => self.pod_addresses.join(","),
            _ => bail!("the downward API has no field {path}"),
        })
    }

    /// In whole multiples of the divisor, rounded up. `asker` is the container meant when the selector names none.
    pub fn resource(&self, selector: &ResourceFieldSelector, asker: &str) -> Result<String> {
        let name = if selector.container_name.is_empty() { asker } else { &selector.container_name };
        let container = self.pod.spec.all_containers().find(|container| container.name == name);
        let stated = &container.with_context(|| format!("the pod has no container {name:?}"))?.resources;
        let whole = self.pod.spec.resources.as_deref().map(|whole| &whole.limits);
        let amount = match selector.resource.split_once('.') {
            Some(("requests", resource)) => stated.requests.get(resource),
            Some(("limits", resource)) => [Some(&stated.limits), whole, Some(self.allocatable)]
                .into_iter()
                .find_map(|limits| limits?.get(resource).filter(|limit| !limit.is_zero())),
            _ => bail!("the downward API has no resource {}", selector.resource),
        };
        let divisor = if selector.divisor.is_zero() { 1000 } else { selector.divisor.milli_value().unsigned_abs() };
        Ok(amount.map_or(0, |amount| amount.milli_value().unsigned_abs()).div_ceil(divisor).to_string())
    }
}

/// One `key="value"` a line, with the value quoted as Go's `strconv.Unquote` reads it.
fn lines(map: &BTreeMap<String, String>) -> String {
    let escape = |letter: char| match letter {
        '"' | '\\' | '\n' | '\r' | '\t' => letter.escape_default().to_string(),
        _ if letter.is_control() => format!("\\u{:04x}", u32::from(letter)),
        _ => letter.to_string(),
    };
    let line = |(key, value): (_, &String)| format!("{key}=\"{}\"", value.chars().map(escape).collect::<String>());
    map.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    #[test]
    fn fields_and_resources_read_as_text() {
        let pod = object(json!({
            "metadata": {"labels": {"app": "web"}, "annotations": {"a": "it's \"so\"\n", "b": "é"}},
            "spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "20m"}, "limits": {"memory": "64Mi"}}}]},
        }));
        let allocatable = [("cpu".to_owned(), "4".parse().unwrap())].into();
        let downward = Downward { pod: &pod, pod_addresses: &[], host_address: "", allocatable: &allocatable };
        assert_eq!(downward.field("metadata.labels['app']").unwrap(), "web");
        assert_eq!(downward.field("metadata.annotations").unwrap(), "a=\"it's \\\"so\\\"\\n\"\nb=\"é\"");
        assert!(downward.field("spec.priority").is_err());
        for (resource, divisor, expected) in [
            ("requests.cpu", "1m", "20"),
            ("requests.cpu", "0", "1"),
            ("requests.memory", "1", "0"),
            ("limits.memory", "1Mi", "64"),
            ("limits.cpu", "1", "4"),
        ] {
            let selector = object(json!({"resource": resource, "divisor": divisor}));
            assert_eq!(downward.resource(&selector, "app").unwrap(), expected, "{resource}");
        }
    }
}
