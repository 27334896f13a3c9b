use std::sync::Arc;

use keelson_api::core::{Node, PersistentVolume, PersistentVolumeClaim};
use keelson_api::storage::{StorageClass, VolumeAttachment};
use keelson_api::volume::{BIND_COMPLETED, BOUND_BY_CONTROLLER, PROVISIONED_BY, SELECTED_NODE, attachment_name};
use serde_json::{Value, json};

use super::attachments::Observed;
use super::binding::{Write, for_claim, for_volume};
use crate::testing::{at, object, parse};

fn claim(changes: Value) -> Arc<PersistentVolumeClaim> {
    let spec = json!({"storageClassName": "disk", "resources": {"requests": {"storage": "1Gi"}}});
    let metadata = json!({"namespace": "n", "name": "data", "uid": "c"});
    object(json!({"metadata": metadata, "spec": spec, "status": {"phase": "Pending"}}), changes)
}

fn volume(changes: Value) -> Arc<PersistentVolume> {
    let spec = json!({
        "storageClassName": "disk", "capacity": {"storage": "2Gi"}, "persistentVolumeReclaimPolicy": "Retain",
        "accessModes": ["ReadWriteOnce"], "csi": {"driver": "d", "volumeHandle": "h"},
    });
    object(json!({"metadata": {"name": "v"}, "spec": spec, "status": {"phase": "Pending"}}), changes)
}

/// Takes steps until none is left. Gives the claim's phase, class and last notice, and the volume's phase and holder.
fn settle(mut claim: Option<Arc<PersistentVolumeClaim>>, mut volume: Arc<PersistentVolume>, class: Value) -> String {
    let classes: [Arc<StorageClass>; 1] = [object(json!({"metadata": {"name": "disk"}, "provisioner": "d"}), class)];
    let mut told = String::new();
    for _ in 0..10 {
        let mut step = for_volume(&volume, claim.as_deref());
        if let (None, Some(claim)) = (&step.write, &claim) {
            step = for_claim(claim, &[volume.clone()], &classes);
        }
        step.notice.into_iter().for_each(|notice| told = notice.reason);
        match step.write {
            Some(Write::Claim(new) | Write::ClaimStatus(new)) => claim = Some(new.into()),
            Some(Write::Volume(new) | Write::VolumeStatus(new)) => volume = new.into(),
            None => {
                let claim = claim.map_or("-".to_owned(), |it| format!("{} {}", it.status.phase, it.class()));
                let holder = volume.spec.claim_ref.as_ref().map_or("-", |held| &held.uid);
                return format!("{claim}, {} {holder} {told}", volume.status.phase).trim().to_owned();
            }
        }
    }
    panic!("the steps do not end");
}

#[test]
fn a_claim_is_bound_or_told_why_not() {
    let (none, late) = (json!({}), json!({"volumeBindingMode": "WaitForFirstConsumer"}));
    let default = json!({"metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}});
    let (small, named) = (json!({"spec": {"capacity": {"storage": "1Mi"}}}), json!({"spec": {"volumeName": "v"}}));
    let held = |name, uid| json!({"spec": {"claimRef": {"namespace": "n", "name": name, "uid": uid}}});
    let chosen = json!({"metadata": {"annotations": {SELECTED_NODE: "a"}}});
    let orphan = json!({"metadata": {"annotations": {BIND_COMPLETED: "yes"}}, "spec": {"volumeName": "gone"}});
    for (of_claim, of_volume, class, expected) in [
        (&none, &none, &none, "Bound disk, Bound c"),
        (&none, &none, &late, "Pending disk, Available - WaitForFirstConsumer"),
        (&none, &held("data", ""), &late, "Bound disk, Bound c"),
        (&chosen, &none, &late, "Pending disk, Available - ExternalProvisioning"),
        (
            &none,
            &small,
            &json!({"provisioner": "kubernetes.io/no-provisioner"}),
            "Pending disk, Available - ProvisioningFailed",
        ),
        (&named, &small, &none, "Pending disk, Available - VolumeMismatch"),
        (&named, &held("other", ""), &none, "Pending disk, Available  FailedBinding"),
        (&none, &held("data", "earlier"), &late, "Pending disk, Released earlier WaitForFirstConsumer"),
        (&json!({"spec": {"storageClassName": null}}), &none, &default, "Bound disk, Bound c"),
        (&json!({"spec": {"storageClassName": ""}}), &none, &default, "Pending , Available - FailedBinding"),
        (&orphan, &none, &none, "Lost disk, Available - ClaimLost"),
    ] {
        let found = settle(Some(claim(of_claim.clone())), volume(of_volume.clone()), class.clone());
        assert_eq!(found, expected, "{of_claim} {of_volume} {class}");
    }
}

#[test]
fn a_volume_that_its_claim_has_left_follows_its_policy() {
    let elsewhere = claim(json!({"spec": {"volumeName": "other"}}));
    for (claim, policy, mark, expected) in [
        (None, "Retain", PROVISIONED_BY, "-, Released c"),
        (None, "Delete", PROVISIONED_BY, "-, Released c"),
        (None, "Delete", BOUND_BY_CONTROLLER, "-, Failed c VolumeFailedDelete"),
        (None, "Recycle", PROVISIONED_BY, "-, Failed c VolumeFailedDelete"),
        (Some(&elsewhere), "Delete", PROVISIONED_BY, "Pending disk, Released c FailedBinding"),
        (Some(&elsewhere), "Delete", BOUND_BY_CONTROLLER, "Pending disk, Available - FailedBinding"),
    ] {
        let spec = json!({"persistentVolumeReclaimPolicy": policy, "claimRef": {"namespace": "n", "name": "data", "uid": "c"}});
        let volume = volume(json!({"metadata": {"annotations": {mark: "yes"}}, "spec": spec}));
        assert_eq!(settle(claim.cloned(), volume, json!({})), expected, "{policy} {mark}");
    }
}

#[test]
fn a_volume_stays_attached_while_it_is_wanted_or_mounted_and_serves_one_node() {
    let volume = volume(json!({}));
    let mounted = json!({"status": {"volumesInUse": ["kubernetes.io/csi/d^h"]}});
    let lost =
        |since| json!({"status": {"conditions": [{"type": "Ready", "lastTransitionTime": at(since).to_string()}]}});
    let retired = json!({"spec": {"taints": [{"key": "node.kubernetes.io/out-of-service"}]}});
    for (is_wanted, attached_to, node, expected) in [
        (true, None, parse::<Node>(json!({})), "attach"),
        (true, Some("a"), parse(json!({})), "list"),
        (true, Some("b"), parse(json!({})), "refuse"),
        (false, Some("a"), parse(json!({})), "detach"),
        (false, Some("a"), parse(mounted.clone()), "list"),
        (false, Some("a"), object(mounted.clone(), lost(900)), "list"),
        (false, Some("a"), object(mounted.clone(), lost(600)), "detach"),
        (false, Some("a"), object(mounted.clone(), retired), "detach"),
    ] {
        let all = Vec::from_iter(attached_to.map(|node| {
            let spec = json!({"nodeName": node, "source": {"persistentVolumeName": "v"}});
            parse::<VolumeAttachment>(json!({"metadata": {"name": attachment_name("kubernetes.io/csi/d^h", node)}, "spec": spec, "status": {"attached": true}}))
        }));
        let plan = Observed {
            name: "a",
            node: Some(&node),
            wanted: &Vec::from_iter(is_wanted.then(|| volume.clone())),
            here: if attached_to == Some("a") { &all } else { &[] },
            volume: &|_| Some(volume.clone()),
            attachments_of: &|_| all.clone(),
            now: at(1000),
        }
        .plan();
        let counts = [plan.attach.len(), plan.listed.len(), plan.notices.len(), plan.detach.len()];
        let done = ["attach", "list", "refuse", "detach"].iter().zip(counts).map(|(word, count)| word.repeat(count));
        assert_eq!(done.collect::<String>(), expected, "{is_wanted} {attached_to:?} {node:?}");
    }
}
