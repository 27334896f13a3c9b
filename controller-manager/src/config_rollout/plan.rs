//! Which ConfigMaps and Secrets a template uses, and whether one has changed since its pods were made.

use std::collections::BTreeMap;

use keelson_api::core::{ConfigMap, PodSpec, Secret};
use keelson_api::meta::ObjectMeta;
use keelson_api::{Message, Object};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

/// With "true", a workload rolls when the configuration that it uses changes.
pub const WANTED: &str = "keelson.dev/roll-on-config-change";
/// On the workload: the digest of each source, as JSON.
pub const SEEN: &str = "keelson.dev/config-seen";
/// On the template: what caused the last rollout.
const CHANGED: &str = "keelson.dev/config-changed";
const ABSENT: &str = "absent";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    /// `ConfigMap` or `Secret`.
    pub kind: &'static str,
    pub name: String,
}

/// Each with whether the pod can start without it. Pull secrets are not the pod's own concern.
pub fn sources(spec: &PodSpec) -> BTreeMap<Source, bool> {
    let mut found = BTreeMap::new();
    let mut note = |kind, name: &str, optional: Option<bool>| {
        *found.entry(Source { kind, name: name.to_owned() }).or_insert(true) &= optional == Some(true);
    };
    for container in spec.all_containers() {
        for from in &container.env_from {
            from.config_map_ref.iter().for_each(|it| note("ConfigMap", &it.name, it.optional));
            from.secret_ref.iter().for_each(|it| note("Secret", &it.name, it.optional));
        }
        for from in container.env.iter().filter_map(|variable| variable.value_from.as_ref()) {
            from.config_map_key_ref.iter().for_each(|it| note("ConfigMap", &it.name, it.optional));
            from.secret_key_ref.iter().for_each(|it| note("Secret", &it.name, it.optional));
        }
    }
    for volume in &spec.volumes {
        volume.config_map.iter().for_each(|it| note("ConfigMap", &it.name, it.optional));
        volume.secret.iter().for_each(|it| note("Secret", &it.secret_name, it.optional));
        for part in volume.projected.iter().flat_map(|projected| &projected.sources) {
            part.config_map.iter().for_each(|it| note("ConfigMap", &it.name, it.optional));
            part.secret.iter().for_each(|it| note("Secret", &it.name, it.optional));
        }
    }
    found.retain(|source, _| !source.name.is_empty());
    found
}

fn short_digest(content: &impl Message) -> String {
    hex::encode(&digest(&SHA256, &content.to_protobuf()).as_ref()[..8])
}

pub fn of_config_map(ConfigMap { data, binary_data, .. }: ConfigMap) -> String {
    short_digest(&ConfigMap { data, binary_data, ..ConfigMap::default() })
}

/// The UID is the salt: whoever can read only the workload cannot test guesses against the digest.
pub fn of_secret(Secret { metadata, data, .. }: Secret) -> String {
    let metadata = ObjectMeta { uid: metadata.uid, ..ObjectMeta::default() };
    short_digest(&Secret { metadata, data, ..Secret::default() })
}

/// A source as it is now.
pub struct Reading {
    pub source: Source,
    pub is_optional: bool,
    pub digest: Option<String>,
}

/// The merge patch for a workload, and the sources that it rolls for. A source that is seen for the first time came
/// with the template, and without a required one no new pod could start: neither is a reason to roll.
pub fn plan(workload: &impl Object, readings: Vec<Reading>) -> Option<(Value, String)> {
    let metadata = workload.metadata();
    let before: BTreeMap<String, String> =
        metadata.annotation(SEEN).and_then(|seen| serde_json::from_str(seen).ok()).unwrap_or_default();
    let entry = |Reading { source, is_optional, digest }| {
        let name = format!("{}/{}", source.kind, source.name);
        let digest =
            digest.or_else(|| if is_optional { Some(ABSENT.to_owned()) } else { before.get(&name).cloned() })?;
        Some((name, digest))
    };
    let now: BTreeMap<String, String> = readings.into_iter().filter_map(entry).collect();
    if now == before {
        return None;
    }
    let changed = now.iter().filter(|(name, digest)| before.get(*name).is_some_and(|earlier| earlier != *digest));
    let changed = changed.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
    let (seen, version) = ((!now.is_empty()).then(|| json!(now).to_string()), &metadata.resource_version);
    let mut patch = json!({"metadata": {"resourceVersion": version, "annotations": {SEEN: seen}}});
    if !changed.is_empty() {
        let stamp = format!("{changed} (after version {version})");
        patch["spec"] = json!({"template": {"metadata": {"annotations": {CHANGED: stamp}}}});
    }
    Some((patch, changed))
}

#[cfg(test)]
mod tests {
    use keelson_api::apps::Deployment;

    use super::*;
    use crate::testing::parse;

    #[test]
    fn every_way_to_use_a_source_is_found() {
        let spec = parse(json!({
            "initContainers": [{"envFrom": [{"configMapRef": {"name": "a"}}, {"secretRef": {"name": "b", "optional": true}}]}],
            "containers": [{"env": [{"valueFrom": {"secretKeyRef": {"name": "c"}}}, {"valueFrom": {"configMapKeyRef": {"name": "a", "optional": true}}}]}],
            "volumes": [{"secret": {"secretName": "d"}}, {"projected": {"sources": [{"configMap": {"name": "e"}}]}}],
            "imagePullSecrets": [{"name": "f"}],
        }));
        let found = sources(&spec)
            .into_iter()
            .map(|(it, optional)| format!("{:.1}{}{}", it.kind, it.name, if optional { "?" } else { "" }));
        assert_eq!(found.collect::<Vec<_>>(), ["Ca", "Ce", "Sb?", "Sc", "Sd"]);
    }

    #[test]
    fn only_a_change_of_what_the_pods_have_read_rolls() {
        for (seen, is_optional, digest, expected) in [
            ("", false, Some("1"), Some("")),
            ("1", false, Some("1"), None),
            ("1", false, Some("2"), Some("ConfigMap/a")),
            ("1", false, None, None),
            ("", false, None, None),
            ("1", true, None, Some("ConfigMap/a")),
            (ABSENT, true, Some("1"), Some("ConfigMap/a")),
        ] {
            let seen =
                if seen.is_empty() { json!({}) } else { json!({SEEN: json!({"ConfigMap/a": seen}).to_string()}) };
            let workload = parse::<Deployment>(json!({"metadata": {"annotations": seen}}));
            let source = Source { kind: "ConfigMap", name: "a".into() };
            let found = plan(&*workload, vec![Reading { source, is_optional, digest: digest.map(Into::into) }]);
            assert_eq!(found.as_ref().map(|(_, changed)| changed.as_str()), expected, "{seen} {digest:?}");
            assert!(found.is_none_or(|(patch, changed)| patch["spec"].is_null() == changed.is_empty()));
        }
    }

    #[test]
    fn labels_do_not_change_a_digest_and_a_secret_is_salted() {
        let stated =
            |uid: &str, label: &str| json!({"metadata": {"uid": uid, "labels": {label: ""}}, "data": {"k": "dg=="}});
        let map = |uid, label| of_config_map(ConfigMap::from_value(&stated(uid, label)).unwrap());
        let secret = |uid, label| of_secret(Secret::from_value(&stated(uid, label)).unwrap());
        assert_eq!((map("1", "a"), secret("1", "a")), (map("2", "b"), secret("1", "b")));
        assert_ne!(secret("1", "a"), secret("2", "a"));
    }
}
