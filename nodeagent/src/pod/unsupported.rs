//! The fields of a pod that the agent does not honour yet. docs/nodeagent.md lists the same.

use keelson_api::Message;
use keelson_api::core::Pod;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    /// The pod runs without it.
    Warn,
    /// Without it the pod would be less confined than it asked, or would lose data.
    Refuse,
}

use Treatment::{Refuse, Warn};

/// A path within the spec, the values that are honoured, and what to do about any other.
///
/// A step passes through lists. `CONTAINER` is any container, and a last step that ends in `*` is a prefix.
const TABLE: &[(&str, &[&str], Treatment)] = &[
    ("hostUsers", &["true"], Refuse),
    ("hostnameOverride", &[], Warn),
    ("resourceClaims", &[], Refuse),
    ("resources.limits.hugepages-*", &["0"], Refuse),
    ("volumes.emptyDir.medium", &["Memory"], Refuse),
    ("volumes.projected.sources.clusterTrustBundle", &[], Refuse),
    ("volumes.projected.sources.podCertificate", &[], Refuse),
    ("CONTAINER.env.valueFrom.fileKeyRef", &[], Refuse),
    ("CONTAINER.lifecycle.stopSignal", &[], Warn),
    ("CONTAINER.resources.limits.hugepages-*", &["0"], Refuse),
    ("CONTAINER.restartPolicyRules", &[], Warn),
    ("CONTAINER.securityContext.procMount", &["Default"], Warn),
    ("containers.restartPolicy", &[], Warn),
    ("initContainers.restartPolicy", &["Always"], Warn),
];

/// A volume of any other type is refused.
const VOLUME_FIELDS: [&str; 10] = [
    "name",
    "persistentVolumeClaim",
    "ephemeral",
    "csi",
    "emptyDir",
    "hostPath",
    "configMap",
    "secret",
    "downwardAPI",
    "projected",
];
const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

#[derive(Debug, PartialEq, Eq)]
pub struct Finding {
    /// Such as `spec.containers[0].restartPolicy`.
    pub path: String,
    pub treatment: Treatment,
}

impl Finding {
    pub fn message(&self) -> String {
        let effect = if self.treatment == Warn { "it is ignored" } else { "it cannot safely be ignored" };
        format!("{} is not supported by this node, and {effect}", self.path)
    }
}

pub fn findings(pod: &Pod) -> Vec<Finding> {
    let spec = pod.spec.to_value();
    let mut findings = Vec::new();
    for &(path, honoured, treatment) in TABLE {
        let mut paths = CONTAINER_LISTS.map(|list| path.replace("CONTAINER", list)).to_vec();
        paths.dedup();
        for (path, value) in paths.iter().flat_map(|path| select(&spec, path)) {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            if !honoured.contains(&text.as_str()) {
                findings.push(Finding { path, treatment });
            }
        }
    }
    for (path, _) in select(&spec, "volumes.*") {
        if !VOLUME_FIELDS.iter().any(|field| path.rsplit('.').next() == Some(field)) {
            findings.push(Finding { path, treatment: Refuse });
        }
    }
    findings
}

/// The values that a path of the table leads to, each with its own path.
fn select<'a>(spec: &'a Value, path: &str) -> Vec<(String, &'a Value)> {
    let mut found = vec![("spec".to_owned(), spec)];
    for step in path.split('.') {
        let matches = |key: &str| step.strip_suffix('*').map_or(key == step, |prefix| key.starts_with(prefix));
        let items = found.into_iter().flat_map(|(path, value)| match value {
            Value::Array(items) => items.iter().enumerate().map(|(at, item)| (format!("{path}[{at}]"), item)).collect(),
            _ => vec![(path, value)],
        });
        let fields = items.flat_map(|(path, item)| {
            let fields = item.as_object().into_iter().flatten().filter(|(key, _)| matches(key));
            fields.map(move |(key, value)| (format!("{path}.{key}"), value))
        });
        found = fields.collect();
    }
    found
}

#[cfg(test)]
mod tests {
    use keelson_api::core::PodSpec;
    use keelson_api::schema::Type;
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    #[test]
    fn findings_name_their_fields() {
        let pod = object(json!({"spec": {
            "hostUsers": true,
            "volumes": [{"name": "a", "emptyDir": {"medium": "Memory"}}, {"name": "b", "nfs": {}}],
            "initContainers": [{"restartPolicy": "Always", "resources": {"limits": {"hugepages-2Mi": "2Mi"}}}],
            "containers": [{}, {"lifecycle": {"stopSignal": "SIGINT"}}],
        }}));
        let found: Vec<_> = findings(&pod).iter().map(|it| format!("{:?} {}", it.treatment, it.path)).collect();
        let expected = [
            "Warn spec.containers[1].lifecycle.stopSignal",
            "Refuse spec.initContainers[0].resources.limits.hugepages-2Mi",
            "Refuse spec.volumes[1].nfs",
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn each_path_is_in_the_schema_and_in_the_manual() {
        let manual = include_str!("../../../docs/nodeagent.md");
        for (path, ..) in TABLE {
            let mut at = Type::Struct(PodSpec::schema);
            for step in path.replace("CONTAINER", "containers").split('.') {
                at = match at {
                    Type::Struct(schema) | Type::List(&Type::Struct(schema)) => schema().field(step).expect(path).ty,
                    Type::Map(value) => *value,
                    _ => panic!("{path} goes on after a scalar"),
                };
            }
            assert!(manual.contains(&format!("`{}`", path.trim_start_matches("CONTAINER."))), "{path}");
        }
    }
}
