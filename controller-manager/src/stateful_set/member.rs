//! What makes a pod one member of a StatefulSet: its name, its labels and its claims.

use keelson_api::Resource;
use keelson_api::apps::StatefulSet;
use keelson_api::core::{PersistentVolumeClaim, PersistentVolumeClaimVolumeSource, Pod, PodTemplateSpec, Volume};
use keelson_api::meta::{ObjectMeta, OwnerReference};

use crate::history::REVISION_LABEL;
use crate::pods;

/// One revision's name and template.
#[derive(Clone, Copy)]
pub struct Version<'a> {
    pub name: &'a str,
    pub template: &'a PodTemplateSpec,
}

/// Splits `db-2` into the name of a StatefulSet and an ordinal.
pub fn split(name: &str) -> Option<(&str, i64)> {
    let (set, digits) = name.rsplit_once('-')?;
    Some((set, digits.parse::<u32>().ok().filter(|ordinal| ordinal.to_string() == digits)?.into()))
}

pub fn ordinal(set: &StatefulSet, pod: &Pod) -> Option<i64> {
    split(&pod.metadata.name).filter(|(name, _)| *name == set.metadata.name).map(|(_, ordinal)| ordinal)
}

pub fn revision(pod: &Pod) -> &str {
    pod.metadata.label(REVISION_LABEL).unwrap_or_default()
}

/// The labels by which a Service can select one member.
pub fn identity(name: &str, ordinal: i64) -> [(String, String); 2] {
    [
        ("statefulset.kubernetes.io/pod-name".to_owned(), name.to_owned()),
        ("apps.kubernetes.io/pod-index".to_owned(), ordinal.to_string()),
    ]
}

pub fn new_pod(set: &StatefulSet, ordinal: i64, version: Version<'_>) -> Pod {
    let (mut pod, name) = (pods::from_template(set, version.template), format!("{}-{ordinal}", set.metadata.name));
    pod.metadata.labels.extend(identity(&name, ordinal));
    pod.metadata.labels.insert(REVISION_LABEL.to_owned(), version.name.to_owned());
    let templates = &set.spec.volume_claim_templates;
    let mounted = templates.iter().map(|template| {
        let source =
            PersistentVolumeClaimVolumeSource { claim_name: claim_name(set, template, ordinal), read_only: false };
        Volume {
            name: template.metadata.name.clone(),
            persistent_volume_claim: Some(source.into()),
            ..Volume::default()
        }
    });
    pod.spec.volumes.retain(|volume| templates.iter().all(|template| template.metadata.name != volume.name));
    pod.spec.volumes.splice(..0, mounted);
    (pod.spec.hostname, pod.spec.subdomain) = (name.clone(), set.spec.service_name.clone());
    pod.metadata.name = name;
    pod
}

pub fn claim_name(set: &StatefulSet, template: &PersistentVolumeClaim, ordinal: i64) -> String {
    format!("{}-{}-{ordinal}", template.metadata.name, set.metadata.name)
}

pub fn has_claim(set: &StatefulSet, name: &str) -> bool {
    let templates = &set.spec.volume_claim_templates;
    split(name).is_some_and(|(_, ordinal)| templates.iter().any(|template| claim_name(set, template, ordinal) == name))
}

pub fn new_claim(set: &StatefulSet, template: &PersistentVolumeClaim, ordinal: i64) -> PersistentVolumeClaim {
    let stated = template.metadata.clone();
    let mut metadata = ObjectMeta {
        labels: stated.labels,
        annotations: stated.annotations,
        finalizers: stated.finalizers,
        owner_references: stated.owner_references,
        ..ObjectMeta::named(&set.metadata.namespace, &claim_name(set, template, ordinal))
    };
    metadata.labels.extend(set.spec.selector.iter().flat_map(|selector| selector.match_labels.clone()));
    if metadata.controller().is_none() {
        metadata.owner_references.extend(claim_owner(set, None));
    }
    PersistentVolumeClaim { metadata, spec: template.spec.clone(), ..PersistentVolumeClaim::default() }
}

/// The object that a member's claims are to be collected with. `leaving` is its pod, if scaling removes it.
pub fn claim_owner(set: &StatefulSet, leaving: Option<&Pod>) -> Option<OwnerReference> {
    let policy = set.spec.persistent_volume_claim_retention_policy.as_ref()?;
    let with_pod = leaving.filter(|_| policy.when_scaled == "Delete").map(Pod::controller_reference);
    with_pod.or_else(|| (policy.when_deleted == "Delete").then(|| set.controller_reference()))
}

/// Whether a member that has no pod must wait for this claim to go, as its last pod's fate has been decided.
pub fn is_going(set: &StatefulSet, claim: &PersistentVolumeClaim, ordinal: i64) -> bool {
    let is_member =
        |owner: &OwnerReference| owner.kind == "Pod" && split(&owner.name) == Some((&set.metadata.name, ordinal));
    claim.metadata.is_deleting() || claim.metadata.owner_references.iter().any(is_member)
}
