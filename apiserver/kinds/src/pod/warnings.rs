//! What is allowed in a pod, but probably not meant.

use std::collections::HashSet;
use std::hash::Hash;

use keelson_api::core::{Container, PodSpec};
use keelson_api::meta::ObjectMeta;
use keelson_api::names;

use super::source;

const RENAMED_LABELS: [(&str, &str); 5] = [
    ("beta.kubernetes.io/arch", "kubernetes.io/arch"),
    ("beta.kubernetes.io/instance-type", "node.kubernetes.io/instance-type"),
    ("beta.kubernetes.io/os", "kubernetes.io/os"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
];

pub(crate) fn label_successor(key: &str) -> Option<&'static str> {
    RENAMED_LABELS.iter().find(|(old, _)| *old == key).map(|(_, new)| *new)
}

pub(crate) fn label_warning(path: &str, key: &str) -> Option<String> {
    label_successor(key).map(|new| format!("{path}: the node label {key} is deprecated; use {new:?} instead"))
}

/// For a pod, and for whatever names its pods after itself.
pub(crate) fn name_warning(metadata: &ObjectMeta) -> Option<String> {
    let why = names::dns_label(&metadata.name).err()?;
    Some(format!("metadata.name: it becomes part of a host name, so a DNS label is recommended: {why}"))
}

/// `prefix` leads to the pod's metadata and spec.
pub(crate) fn warnings(metadata: &ObjectMeta, spec: &PodSpec, prefix: &str) -> Vec<String> {
    let mut all = Vec::new();
    let nodes = spec.affinity.iter().flat_map(|affinity| &affinity.node_affinity);
    let terms = nodes
        .flat_map(|nodes| &nodes.required_during_scheduling_ignored_during_execution)
        .flat_map(|all| &all.node_selector_terms);
    all.extend(
        terms.flat_map(|term| &term.match_expressions).filter_map(|rule| label_warning("spec.affinity", &rule.key)),
    );
    all.extend(spec.node_selector.keys().filter_map(|key| label_warning("spec.nodeSelector", key)));
    for (index, rule) in spec.topology_spread_constraints.iter().enumerate() {
        let path = format!("spec.topologySpreadConstraints[{index}]");
        all.extend(label_warning(&path, &rule.topology_key));
        all.extend(
            rule.label_selector.is_none().then(|| format!("{path}: a null labelSelector results in matching no pod")),
        );
    }
    for (index, volume) in spec.volumes.iter().enumerate() {
        all.extend(source::warning(volume).map(|text| format!("spec.volumes[{index}].{text}")));
        let claims = volume.ephemeral.iter().flat_map(|ephemeral| &ephemeral.volume_claim_template);
        let texts = claims.flat_map(|claim| crate::storage::claim::spec_warnings(&claim.spec));
        all.extend(texts.map(|text| format!("spec.volumes[{index}].ephemeral.volumeClaimTemplate.{text}")));
    }
    all.extend(
        repeats(&spec.host_aliases, |alias| &alias.ip).map(|index| format!("spec.hostAliases[{index}]: duplicate ip")),
    );
    all.extend(
        repeats(&spec.image_pull_secrets, |secret| &secret.name)
            .map(|index| format!("spec.imagePullSecrets[{index}]: duplicate name")),
    );
    for (field, containers) in [("initContainers", &spec.init_containers), ("containers", &spec.containers)] {
        for (index, container) in containers.iter().enumerate() {
            all.extend(of_container(container).map(|text| format!("spec.{field}[{index}].{text}")));
        }
    }
    for key in metadata.annotations.keys() {
        if key.contains("seccomp.security.alpha.kubernetes.io/") || key.starts_with("container.apparmor.security.beta.")
        {
            all.push(format!("metadata.annotations[{key}]: deprecated; use the securityContext instead"));
        }
    }
    all.into_iter().map(|text| format!("{prefix}{text}")).collect()
}

fn of_container(container: &Container) -> impl Iterator<Item = String> {
    let amounts = [("limits", &container.resources.limits), ("requests", &container.resources.requests)];
    let in_bytes = amounts
        .into_iter()
        .flat_map(|(field, list)| ["memory", "ephemeral-storage"].map(|name| (field, name, list.get(name))));
    let fractions = in_bytes.filter_map(|(field, name, amount)| {
        let amount = amount.filter(|amount| !amount.is_whole())?;
        Some(format!("resources.{field}[{name}]: fractional byte value \"{amount}\" is invalid, must be an integer"))
    });
    let variables = repeats(&container.env, |variable| &variable.name)
        .map(|index| format!("env[{index}]: hides a previous definition"));
    let ports = repeats(&container.ports, |port| (port.container_port, &port.protocol))
        .map(|index| format!("ports[{index}]: duplicate port"));
    fractions.chain(variables).chain(ports)
}

/// The places of the items whose key an earlier item has.
fn repeats<'a, T, K: Eq + Hash>(items: &'a [T], key: impl Fn(&'a T) -> K) -> impl Iterator<Item = usize> {
    let mut seen = HashSet::new();
    items.iter().enumerate().filter(move |(_, item)| !seen.insert(key(item))).map(|(index, _)| index)
}
