//! A node writes only its own objects, and cannot draw other pods or their secrets to itself.

use keelson_api::Object;
use keelson_api::authentication::UserInfo;
use keelson_api::certificates::CertificateSigningRequest;
use keelson_api::coordination::Lease;
use keelson_api::core::{Node, PersistentVolumeClaim, Pod, Taint, Volume};
use keelson_api::storage::{CSIDriver, CSINode};
use keelson_kinds::downcast;
use keelson_pki::SigningRequest;

use super::Attempt;
use crate::auth::{Scope, node_name};
use crate::http::Call;

type Verdict = Result<(), String>;

const NOT_READY: &str = "node.kubernetes.io/not-ready";

pub fn taint_until_ready(node: &mut Node) {
    let taint = Taint { key: NOT_READY.to_owned(), effect: "NoSchedule".to_owned(), ..Taint::default() };
    if !node.spec.taints.iter().any(|held| (&held.key, &held.effect) == (&taint.key, &taint.effect)) {
        node.spec.taints.push(taint);
    }
}

fn require(holds: bool, node: &str, rule: &str) -> Verdict {
    if holds { Ok(()) } else { Err(format!("node {node:?} {rule}")) }
}

pub fn check_write(attempt: Attempt<'_>, object: &dyn Object) -> Verdict {
    let Some(node) = node_name(attempt.user) else { return Ok(()) };
    if let Some(new) = downcast::<Node>(object) {
        return check_node(node, new, attempt.old.and_then(downcast));
    }
    if let Some(new) = downcast::<Pod>(object) {
        return check_pod(node, new, attempt.old.and_then(downcast));
    }
    if let Some((new, old)) = downcast::<PersistentVolumeClaim>(object).zip(attempt.old.and_then(downcast)) {
        return require(without_growth(new) == without_growth(old), node, "can only report how a claim grows");
    }
    if let Some(request) = downcast::<CertificateSigningRequest>(object) {
        let asked = SigningRequest::from_pem(&request.spec.request.0).map(|asked| asked.name).unwrap_or_default();
        let is_for_nodes =
            ["kubelet-serving", "client-kubelet"].iter().any(|it| request.spec.signer_name.ends_with(it));
        return require(!is_for_nodes || asked == attempt.user.username, node, "can only ask for its own certificate");
    }
    let bears_its_name = downcast::<Lease>(object).is_some() || downcast::<CSINode>(object).is_some();
    require(!bears_its_name || object.metadata().name == node, node, "can only write the one that has its name")
}

fn without_growth(claim: &PersistentVolumeClaim) -> PersistentVolumeClaim {
    let PersistentVolumeClaim { mut metadata, spec, mut status } = claim.clone();
    (metadata.managed_fields, metadata.resource_version, status.capacity, status.conditions) = Default::default();
    (status.allocated_resources, status.allocated_resource_statuses) = Default::default();
    PersistentVolumeClaim { metadata, spec, status }
}

pub fn check_delete(user: &UserInfo, object: &dyn Object) -> Verdict {
    match (node_name(user), downcast::<Pod>(object)) {
        (Some(node), Some(pod)) => {
            require(pod.spec.node_name == node, node, "can only delete pods that are bound to it")
        }
        _ => Ok(()),
    }
}

pub fn check_token(Call { server, user, .. }: &Call, scope: &Scope, audiences: &[String]) -> Verdict {
    let Some(node) = node_name(user) else { return Ok(()) };
    let pod = scope.pod.as_ref().filter(|_| scope.node.as_ref().is_some_and(|host| host.name == node));
    require(pod.is_some(), node, "can only request a token that is bound to one of its pods")?;

    let pod = pod.and_then(|pod| server.cache.of::<Pod>().get(&scope.namespace, &pod.name));
    let volumes = pod.map(|pod| pod.owned::<Pod>().spec.volumes).unwrap_or_default();
    let sources = volumes.into_iter().filter_map(|volume| volume.projected).flat_map(|projected| projected.sources);
    let mut known: Vec<_> = sources.filter_map(|source| Some(source.service_account_token?.audience)).collect();
    for driver in server.cache.of::<CSIDriver>().all("") {
        known.extend(driver.owned::<CSIDriver>().spec.token_requests.into_iter().map(|request| request.audience));
    }
    known.push(server.authenticator.tokens.issuer.clone());
    require(audiences.iter().all(|one| known.contains(one)), node, "can only request the audiences that its pod names")
}

fn check_node(node: &str, new: &Node, old: Option<&Node>) -> Verdict {
    require(new.metadata.name == node, node, &format!("is not allowed to modify node {:?}", new.metadata.name))?;
    if let Some(old) = old {
        require(new.spec.taints == old.spec.taints, node, "is not allowed to modify taints")?;
        require(
            new.metadata.owner_references == old.metadata.owner_references,
            node,
            "is not allowed to modify ownerReferences",
        )?;
    }
    let (after, before) = (&new.metadata.labels, old.map(|old| old.metadata.labels.clone()).unwrap_or_default());
    let mut changed = after.keys().chain(before.keys()).filter(|key| after.get(*key) != before.get(*key));
    changed.try_for_each(|key| require(may_label_itself(key), node, &format!("is not allowed to set the label {key}")))
}

/// Kubernetes' own domains are for administrators, but for the labels that describe the machine.
fn may_label_itself(key: &str) -> bool {
    let Some((domain, name)) = key.split_once('/') else { return true };
    let within = |parent: &str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    match domain {
        "kubernetes.io" => ["hostname", "os", "arch"].contains(&name),
        "beta.kubernetes.io" => ["instance-type", "os", "arch"].contains(&name),
        "topology.kubernetes.io" | "failure-domain.beta.kubernetes.io" => ["zone", "region"].contains(&name),
        _ => {
            within("node.kubernetes.io")
                || within("kubelet.kubernetes.io")
                || !(within("kubernetes.io") || within("k8s.io"))
        }
    }
}

fn check_pod(node: &str, new: &Pod, old: Option<&Pod>) -> Verdict {
    require(old.is_some() || new.is_mirror(), node, "can only create mirror pods")?;
    require(new.spec.node_name == node, node, "can only write pods that are bound to it")?;
    if let Some(old) = old {
        // They decide which claims it may read.
        let has_same_claims = new.status.resource_claim_statuses == old.status.resource_claim_statuses;
        require(has_same_claims, node, "cannot change a pod's resource claims")?;
        return require(new.metadata.labels == old.metadata.labels, node, "cannot change a pod's labels");
    }
    let is_own = new.metadata.owner_references.iter().all(|owner| owner.kind == "Node" && owner.name == node);
    require(is_own, node, "can only create pods that it owns")?;
    let is_claim = |volume: &Volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some();
    let is_alone = new.spec.service_account_name.is_empty()
        && new.spec.resource_claims.is_empty()
        && !new.spec.volumes.iter().any(is_claim)
        && crate::auth::references(&mut new.spec.clone()).is_empty();
    require(is_alone, node, "cannot create pods that refer to other objects")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_node_cannot_give_itself_a_role() {
        for key in
            ["disk", "example.com/disk", "kubernetes.io/hostname", "node.kubernetes.io/instance-type", "notk8s.io/x"]
        {
            assert!(super::may_label_itself(key), "{key}");
        }
        for key in [
            "node-role.kubernetes.io/control-plane",
            "node-restriction.kubernetes.io/x",
            "kubernetes.io/role",
            "a.k8s.io/x",
        ] {
            assert!(!super::may_label_itself(key), "{key}");
        }
    }
}
