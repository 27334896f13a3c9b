//! StatefulSets.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use keelson_api::apps::{StatefulSet, StatefulSetSpec, StatefulSetUpdateStrategy};
use keelson_api::core::{PersistentVolumeClaim, PersistentVolumeClaimVolumeSource, PodTemplateSpec, Volume};
use keelson_api::names;
use keelson_api::volume::GROW_CLAIMS;
use serde_json::Value;

use super::amounts::{validate_collisions, validate_counts};
use super::template::{self, CONTAINERS, IMAGES};
use crate::storage::claim::{self, PersistentVolumeClaims};
use crate::strategy::or;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy, View, pod, scale};

pub(super) struct StatefulSets;

impl Strategy for StatefulSets {
    type Object = StatefulSet;
    const INFO: Info = Info { short_names: &["sts"], ..super::INFO };
    const NAME_RULE: fn(&str) -> names::Verdict = names::dns_label;
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Ready", "The pods that are ready, of those wanted."),
        AGE,
        CONTAINERS.wide(),
        IMAGES.wide(),
    ];

    fn views() -> Vec<Arc<dyn View>> {
        vec![scale::view::<StatefulSet>()]
    }

    fn fill_defaults(StatefulSet { spec, .. }: &mut StatefulSet) {
        spec.replicas.get_or_insert(1);
        spec.revision_history_limit.get_or_insert(10);
        or(&mut spec.pod_management_policy, "OrderedReady");
        let strategy = &mut spec.update_strategy;
        if strategy.r#type.is_empty() {
            strategy.r#type = "RollingUpdate".to_owned();
            strategy.rolling_update.get_or_insert_default();
        }
        if let ("RollingUpdate", Some(rolling)) = (strategy.r#type.as_str(), &mut strategy.rolling_update) {
            rolling.partition.get_or_insert(0);
        }
        let retention = spec.persistent_volume_claim_retention_policy.get_or_insert_default();
        or(&mut retention.when_deleted, "Retain");
        or(&mut retention.when_scaled, "Retain");
        spec.volume_claim_templates.iter_mut().for_each(PersistentVolumeClaims::fill_defaults);
        pod::fill_template_defaults(&mut spec.template.spec);
    }

    fn prepare_create(set: &mut StatefulSet) {
        set.status = Default::default();
        drop_disabled(&mut set.spec, None);
    }

    fn prepare_update(set: &mut StatefulSet, old: &StatefulSet, part: Part) {
        if part == Part::Status {
            return set.spec.clone_from(&old.spec);
        }
        set.status = old.status.clone();
        drop_disabled(&mut set.spec, Some(&old.spec));
    }

    fn is_new_generation(set: &StatefulSet, old: &StatefulSet) -> bool {
        set.spec != old.spec
    }

    fn validate(StatefulSet { spec, .. }: &StatefulSet, at: At<'_>) {
        validate_spec(spec, at.field("spec"));
        at.field("spec.serviceName").follows_if_set(&spec.service_name, names::dns_label);
        at.field("spec.volumeClaimTemplates")
            .each(&spec.volume_claim_templates, |claim, at| claim::validate_spec(&claim.spec, at.field("spec")));
    }

    /// What cannot change is not judged again.
    fn validate_change(set @ StatefulSet { spec, .. }: &StatefulSet, old: &StatefulSet, part: Part, at: At<'_>) {
        if part == Part::Status {
            return Self::validate_status(set, old, at);
        }
        validate_spec(spec, at.field("spec"));
        if spec.selector != old.spec.selector
            || spec.service_name != old.spec.service_name
            || spec.pod_management_policy != old.spec.pod_management_policy
            || spec.volume_claim_templates != permitted_claims(set, old)
        {
            at.field("spec").forbidden(
                "updates to statefulset spec may not change selector, serviceName, podManagementPolicy or \
                 volumeClaimTemplates",
            );
        }
    }

    fn validate_status(StatefulSet { status, .. }: &StatefulSet, old: &StatefulSet, at: At<'_>) {
        let at = at.field("status");
        at.field("observedGeneration").not_negative(status.observed_generation);
        let others = [("currentReplicas", status.current_replicas), ("updatedReplicas", status.updated_replicas)];
        validate_counts(status.replicas, status.ready_replicas, status.available_replicas, &others, at);
        validate_collisions(status.collision_count, old.status.collision_count, at);
    }

    fn warnings(set @ StatefulSet { spec, .. }: &StatefulSet, old: Option<&StatefulSet>) -> Vec<String> {
        let mut warnings = template::warnings(set, old, &spec.template);
        for (index, claim) in spec.volume_claim_templates.iter().enumerate() {
            let of_claim = claim::spec_warnings(&claim.spec);
            warnings.extend(of_claim.map(|text| format!("spec.volumeClaimTemplates[{index}].{text}")));
        }
        if spec.revision_history_limit.is_some_and(i32::is_negative) {
            warnings.push("spec.revisionHistoryLimit: a negative limit keeps every revision".to_owned());
        }
        warnings
    }

    fn row(StatefulSet { metadata, spec, status }: &StatefulSet, now: Timestamp) -> Vec<Value> {
        let ready = format!("{}/{}", status.ready_replicas, spec.replicas.unwrap_or(1));
        let head = cells![metadata.name, ready, age(metadata.creation_timestamp, now)];
        [head, template::container_cells(&spec.template)].concat()
    }
}

fn drop_disabled(spec: &mut StatefulSetSpec, old: Option<&StatefulSetSpec>) {
    pod::drop_disabled(&mut spec.template.spec, old.map(|old| &old.template.spec));
    let before = old.and_then(|old| old.update_strategy.rolling_update.as_ref()?.max_unavailable.as_ref());
    if let (Some(rolling), None) = (&mut spec.update_strategy.rolling_update, before) {
        rolling.max_unavailable = None;
    }
}

/// The old templates, with those larger sizes of the new ones that the set's annotation allows.
fn permitted_claims(set: &StatefulSet, old: &StatefulSet) -> Vec<PersistentVolumeClaim> {
    let mut claims = old.spec.volume_claim_templates.clone();
    if set.metadata.annotation(GROW_CLAIMS) == Some("true") {
        for (claim, new) in claims.iter_mut().zip(&set.spec.volume_claim_templates) {
            claim
                .spec
                .resources
                .requests
                .entry("storage".to_owned())
                .and_modify(|size| *size = new.requested().max(*size));
        }
    }
    claims
}

fn validate_spec(spec: &StatefulSetSpec, at: At<'_>) {
    at.field("replicas").not_negative(spec.replicas.unwrap_or(1));
    at.field("minReadySeconds").not_negative(spec.min_ready_seconds);
    at.field("ordinals.start").not_negative(spec.ordinals.as_ref().map_or(0, |ordinals| ordinals.start));
    if !["OrderedReady", "Parallel"].contains(&spec.pod_management_policy.as_str()) {
        at.field("podManagementPolicy").invalid(&spec.pod_management_policy, "must be OrderedReady or Parallel");
    }
    validate_strategy(&spec.update_strategy, at.field("updateStrategy"));
    if let Some(retention) = &spec.persistent_volume_claim_retention_policy {
        let at = at.field("persistentVolumeClaimRetentionPolicy");
        at.field("whenDeleted").one_of(&retention.when_deleted, &["Delete", "Retain"]);
        at.field("whenScaled").one_of(&retention.when_scaled, &["Delete", "Retain"]);
    }
    if template::validate_selector(spec.selector.as_deref(), at.field("selector")) {
        template::validate(spec.selector.as_deref(), &as_pods_get_it(spec), at.field("template"));
    } else {
        template::validate_lasting(&spec.template, at.field("template"));
    }
}

fn validate_strategy(strategy: &StatefulSetUpdateStrategy, at: At<'_>) {
    match (strategy.r#type.as_str(), &strategy.rolling_update) {
        ("OnDelete" | "RollingUpdate", None) => {}
        ("OnDelete", Some(rolling)) => at.field("rollingUpdate").invalid(rolling, "needs the type RollingUpdate"),
        ("RollingUpdate", Some(rolling)) => {
            at.field("rollingUpdate.partition").not_negative(rolling.partition.unwrap_or(0))
        }
        (other, _) => at.invalid(other, "must be RollingUpdate or OnDelete"),
    }
}

/// The controller adds a volume for each claim, and sets the host name and the subdomain.
fn as_pods_get_it(spec: &StatefulSetSpec) -> PodTemplateSpec {
    let mut pods = spec.template.clone();
    let claims: BTreeSet<_> = spec.volume_claim_templates.iter().map(|claim| &claim.metadata.name).collect();
    pods.spec.volumes.retain(|volume| !claims.contains(&volume.name));
    pods.spec.volumes.extend(claims.into_iter().map(|name| {
        let claim = PersistentVolumeClaimVolumeSource { claim_name: name.clone(), read_only: false };
        Volume { name: name.clone(), persistent_volume_claim: Some(Box::new(claim)), ..Volume::default() }
    }));
    (pods.spec.hostname, pods.spec.subdomain) = Default::default();
    pods
}
