use std::collections::BTreeMap;
use std::sync::Arc;

use keelson_api::apps::StatefulSet;
use keelson_api::core::{PersistentVolumeClaim, Pod};
use serde_json::{Value, json};

use super::member::{self, Version};
use super::plan::{Observed, Plan, RECOVER, plan};
use crate::testing::{at, object, parse, pod_in};

fn set(spec: Value) -> Arc<StatefulSet> {
    let stated = json!({"metadata": {"name": "db", "uid": "set"}, "spec": {"replicas": 3, "serviceName": "peers"}});
    object(stated, json!({"spec": spec}))
}

/// `pods` has a word for each ordinal: `-`, or a revision's letter and a state. The current revision is `a`.
fn observe<T>(
    set: &StatefulSet,
    (pods, update): (&str, &str),
    claims: &[Arc<PersistentVolumeClaim>],
    then: impl Fn(&Observed<'_>) -> T,
) -> T {
    let version = |name| Version { name, template: &set.spec.template };
    let pod = |(word, ordinal): (&str, i64)| {
        let mut pod = member::new_pod(set, ordinal, Version { name: &word[..1], template: &set.spec.template });
        pod.metadata.uid = format!("pod-{ordinal}");
        (ordinal, pod_in(&word[1..], pod))
    };
    let pods: BTreeMap<_, _> = pods.split_whitespace().zip(0..).filter(|(word, _)| *word != "-").map(pod).collect();
    let claim = |name: &str| claims.iter().find(|claim| claim.metadata.name == name).cloned();
    then(&Observed { set, pods: &pods, claim: &claim, current: version("a"), update: version(update), now: at(100) })
}

fn steps(set: &StatefulSet, pods: &str, update: &str) -> String {
    let Plan { delete, create, .. } = observe(set, (pods, update), &[], plan);
    let deleted = delete.iter().map(|pod| format!("-{}", &pod.metadata.name[3..]));
    let created = create.iter().map(|pod| format!("+{}{}", &pod.metadata.name[3..], member::revision(pod)));
    deleted.chain(created).collect::<Vec<_>>().join(" ")
}

#[test]
fn members_come_upwards_and_go_downwards_one_at_a_time_unless_parallel() {
    let parallel = set(json!({"podManagementPolicy": "Parallel"}));
    for (pods, in_order, at_once) in [
        ("", "+0a", "+0a +1a +2a"),
        ("a?", "", "+1a +2a"),
        ("a - a", "+1a", "+1a"),
        ("a a~ -", "", "+2a"),
        ("a a! -", "-1", "-1 +2a"),
        ("a a a a a", "-4", "-4 -3"),
        ("a a a a a~", "", "-3"),
        ("a? a a a", "", "-3"),
        ("a a a a? a?", "", "-4 -3"),
        ("a a a a a?", "-4", "-4 -3"),
    ] {
        assert_eq!([steps(&set(json!({})), pods, "a"), steps(&parallel, pods, "a")], [in_order, at_once], "{pods}");
    }
}

#[test]
fn a_rollout_goes_downwards_to_the_partition() {
    let partition = |at: i32| json!({"updateStrategy": {"rollingUpdate": {"partition": at}}});
    let on_delete = json!({"updateStrategy": {"type": "OnDelete"}});
    for (spec, pods, expected) in [
        (json!({}), "a a a", "-2"),
        (json!({}), "a a b?", ""),
        (json!({}), "a a b", "-1"),
        (json!({"minReadySeconds": 500}), "a a b", ""),
        (json!({"podManagementPolicy": "Parallel"}), "a a a~", ""),
        (partition(2), "a a b", ""),
        (partition(2), "- a b", "+0a"),
        (partition(9), "a a a", ""),
        (on_delete.clone(), "a a a", ""),
        (on_delete, "a - a", "+1b"),
        (json!({"ordinals": {"start": 1}}), "a a a", "+3b"),
        (json!({"ordinals": {"start": 1}}), "a a a b", "-0"),
    ] {
        assert_eq!(steps(&set(spec.clone()), pods, "b"), expected, "{spec} {pods}");
    }
}

#[test]
fn a_broken_pod_is_replaced_only_on_request_and_only_once_there_is_another_template() {
    let asking = object::<StatefulSet>(
        json!({"metadata": {"name": "db", "annotations": {RECOVER: "true"}}}),
        json!({"spec": {"replicas": 3}}),
    );
    for (pods, update, expected) in [
        ("a a b?", "b", ""),
        ("a a b?", "c", "-2"),
        ("a a b?", "a", "-2"),
        ("a? - -", "b", "-0"),
        // It may only be slow, and its successor may be the broken one.
        ("a? a b", "b", ""),
        ("a? a? b?", "b", ""),
    ] {
        assert_eq!([steps(&asking, pods, update), steps(&set(json!({})), pods, update)], [expected, ""], "{pods}");
    }
}

#[test]
fn the_current_revision_moves_on_when_all_are_updated_and_ready() {
    let status = |pods| {
        let (status, _) = observe(&set(json!({})), (pods, "b"), &[], |observed| observed.status());
        (status.current_revision, [status.current_replicas, status.updated_replicas, status.ready_replicas])
    };
    assert_eq!(status("a a~ b"), ("a".into(), [1, 1, 2]));
    assert_eq!(status("b? b b"), ("a".into(), [0, 3, 2]));
    assert_eq!(status("b b b"), ("b".into(), [3, 3, 3]));
}

fn storing(when_deleted: &str, when_scaled: &str) -> Arc<StatefulSet> {
    set(json!({
        "replicas": 1,
        "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted, "whenScaled": when_scaled},
    }))
}

#[test]
fn a_claim_belongs_to_what_it_is_to_go_with() {
    for (policy, expected) in [
        (["Retain", "Retain"], ["", ""]),
        (["Delete", "Retain"], ["set", "set"]),
        (["Retain", "Delete"], ["", "pod-1"]),
        (["Delete", "Delete"], ["set", "pod-1"]),
    ] {
        let (set, before) = (storing(policy[0], policy[1]), storing("Delete", "Retain"));
        let claims =
            [0, 1].map(|ordinal| Arc::new(member::new_claim(&before, &before.spec.volume_claim_templates[0], ordinal)));
        let changed = observe(&set, ("a a", "a"), &claims, plan).change_claims;
        let owners = claims.map(|claim| {
            let now = changed.iter().find(|new| new.metadata.name == claim.metadata.name).unwrap_or(&claim);
            now.metadata.owner_references.iter().map(|owner| owner.uid.as_str()).collect::<String>()
        });
        assert_eq!(owners, expected, "{policy:?}");
    }
}

#[test]
fn a_member_gets_its_name_and_its_claim_but_not_one_that_is_going() {
    let set = storing("Retain", "Delete");
    let Plan { create, create_claims, .. } = observe(&set, ("", "a"), &[], plan);
    let Pod { spec, .. } = &create[0];
    let mounted = &spec.volumes[0].persistent_volume_claim.as_ref().unwrap().claim_name;
    assert_eq!([&spec.hostname, &spec.subdomain, mounted], ["db-0", "peers", "data-db-0"]);
    assert_eq!(create_claims[0].metadata.name, *mounted);

    let going = parse(json!({"metadata": {"name": mounted, "ownerReferences": [{"kind": "Pod", "name": "db-0"}]}}));
    assert_eq!(observe(&set, ("", "a"), &[going], plan).create, []);
}

#[test]
fn only_a_plain_number_is_an_ordinal() {
    let names = ["a-b-12", "db-01", "db-+1", "db-", "db", "db-4294967296"];
    assert_eq!(names.map(member::split), [Some(("a-b", 12)), None, None, None, None, None]);
}
