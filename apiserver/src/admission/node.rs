//! A node writes only its own objects, and cannot draw other pods or their secrets to itself.

use keelson_api::Object;
use keelson_api::authentication::UserInfo;
use keelson_api::coordination::Lease;
use keelson_api::core::{Node, Pod, Taint};
use keelson_kinds::downcast;

use super::Attempt;
use crate::auth::{Scope, node_name};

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
    require(
        downcast::<Lease>(object).is_none_or(|lease| lease.metadata.name == node),
        node,
        "can only write its own lease",
    )
}

pub fn check_delete(user: &UserInfo, object: &dyn Object) -> Verdict {
    match (node_name(user), downcast::<Pod>(object)) {
        (Some(node), Some(pod)) => {
            require(pod.spec.node_name == node, node, "can only delete pods that are bound to it")
        }
        _ => Ok(()),
    }
}

pub fn check_token(user: &UserInfo, scope: &Scope) -> Verdict {
    let Some(node) = node_name(user) else { return Ok(()) };
    let is_own = scope.pod.is_some() && scope.node.as_ref().is_some_and(|host| host.name == node);
    require(is_own, node, "can only request a token that is bound to one of its pods")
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
    require(new.spec.node_name == node, node, "can only write pods that are bound to it")?;
    if let Some(old) = old {
        return require(new.metadata.labels == old.metadata.labels, node, "cannot change a pod's labels");
    }
    require(new.is_mirror(), node, "can only create mirror pods")?;
    let is_own = new.metadata.owner_references.iter().all(|owner| owner.kind == "Node" && owner.name == node);
    require(is_own, node, "can only create pods that it owns")?;
    let is_alone =
        new.spec.service_account_name.is_empty() && crate::auth::references(&mut new.spec.clone()).is_empty();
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
