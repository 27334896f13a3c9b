//! Which ReplicaSet is which version of a template. The labels and annotations are upstream's, which kubectl's
//! `rollout history` and `rollout undo` read.

use keelson_api::Resource;
use keelson_api::apps::{Deployment, ReplicaSet, ReplicaSetSpec};
use keelson_api::meta::ObjectMeta;
use keelson_process::Mark;

use super::sizes::{DESIRED_REPLICAS, MAX_REPLICAS};
use crate::config_rollout::SEEN;
use crate::history::hash;
use crate::pods::name_prefix;

const HASH_LABEL: &str = "pod-template-hash";
pub const REVISION: &str = "deployment.kubernetes.io/revision";
const HISTORY: &str = "deployment.kubernetes.io/revision-history";
/// Beyond this many earlier numbers of one ReplicaSet, the oldest are forgotten.
const MAX_HISTORY: usize = 100;
const NOT_INHERITED: [&str; 7] = [
    REVISION,
    HISTORY,
    DESIRED_REPLICAS,
    MAX_REPLICAS,
    SEEN,
    Mark::ANNOTATION,
    "kubectl.kubernetes.io/last-applied-configuration",
];

pub fn number(set: &ReplicaSet) -> i64 {
    set.metadata.annotations.get(REVISION).and_then(|number| number.parse().ok()).unwrap_or(0)
}

/// Templates are compared and hashes are not, so a ReplicaSet that upstream's controller named is recognised.
pub fn has_template(deployment: &Deployment, set: &ReplicaSet) -> bool {
    let (ours, theirs) = (&deployment.spec.template, &set.spec.template);
    let unhashed = |metadata: &ObjectMeta| {
        let mut metadata = metadata.clone();
        metadata.labels.remove(HASH_LABEL);
        metadata
    };
    ours.spec == theirs.spec && unhashed(&ours.metadata) == unhashed(&theirs.metadata)
}

/// Whether the ReplicaSet that holds the name we wanted can never be the Deployment's current one.
pub fn is_collision(deployment: &Deployment, existing: &ReplicaSet) -> bool {
    let out_of_reach = match existing.metadata.controller() {
        Some(controller) => controller.uid != deployment.metadata.uid,
        None => existing.metadata.is_deleting() || existing.metadata.labels != existing.spec.template.metadata.labels,
    };
    out_of_reach || !has_template(deployment, existing)
}

/// It has no replicas yet.
pub fn new_set(deployment: &Deployment, revision: i64) -> ReplicaSet {
    let hash = hash(&deployment.spec.template, deployment.status.collision_count);
    let (mut template, mut selector) = (deployment.spec.template.clone(), deployment.spec.selector.clone());
    template.metadata.labels.insert(HASH_LABEL.to_owned(), hash.clone());
    selector.get_or_insert_default().match_labels.insert(HASH_LABEL.to_owned(), hash.clone());
    let name = name_prefix(&deployment.metadata.name, 242) + &hash;
    let metadata = ObjectMeta {
        labels: template.metadata.labels.clone(),
        owner_references: vec![deployment.controller_reference()],
        ..ObjectMeta::named(&deployment.metadata.namespace, &name)
    };
    let spec = ReplicaSetSpec { replicas: Some(0), selector, template, ..ReplicaSetSpec::default() };
    let mut set = ReplicaSet { metadata, spec, ..ReplicaSet::default() };
    make_current(&mut set, deployment, revision);
    set
}

/// A ReplicaSet that a rollback brings back gets the next revision, and remembers those that it had.
pub fn make_current(set: &mut ReplicaSet, deployment: &Deployment, revision: i64) {
    set.spec.min_ready_seconds = deployment.spec.min_ready_seconds;
    let outdated = number(set) < revision;
    let annotations = &mut set.metadata.annotations;
    let inherited = deployment.metadata.annotations.iter().filter(|(key, _)| !NOT_INHERITED.contains(&key.as_str()));
    annotations.extend(inherited.map(|(key, value)| (key.clone(), value.clone())));
    if outdated && let Some(last) = annotations.insert(REVISION.to_owned(), revision.to_string()) {
        let earlier = annotations.get(HISTORY).into_iter().flat_map(|history| history.split(','));
        let history: Vec<&str> = earlier.chain([last.as_str()]).collect();
        let history = history[history.len().saturating_sub(MAX_HISTORY)..].join(",");
        annotations.insert(HISTORY.to_owned(), history);
    }
}

pub fn publish(deployment: &mut Deployment, current: &ReplicaSet) {
    deployment.metadata.annotations.insert(REVISION.to_owned(), number(current).to_string());
}
