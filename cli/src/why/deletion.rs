//! Objects and namespaces that do not finish deleting.

use keelson_api::meta::ObjectMeta;

use super::{Finding, Item, Scene};

/// Owners can form a circle.
const MAX_DEPTH: usize = 6;

impl Scene {
    pub(super) fn deletion(&self, item: &Item, depth: usize) -> Finding {
        let ObjectMeta { namespace, name, uid, finalizers, .. } = &item.metadata;
        let tell = |problem: &str| Finding::new(&item.kind, &item.metadata, format!("is being deleted, and {problem}"));
        let follow = |wanted: &dyn Fn(&Item) -> bool| {
            let left = self.items.iter().filter(|other| depth < MAX_DEPTH && wanted(other)).take(super::MAX_CAUSES);
            Vec::from_iter(left.map(|other| match other.metadata.is_deleting() {
                true => self.deletion(other, depth + 1),
                false => Finding::new(&other.kind, &other.metadata, "is still there"),
            }))
        };
        if item.resource == "namespaces" {
            let held = follow(&|other| other.metadata.namespace == *name && other.metadata.is_deleting());
            if !held.is_empty() {
                return tell("waits for what is in it").because(held);
            } else if !self.unavailable.is_empty() {
                let remedy = "bring that server back, or delete its APIService";
                return tell(&format!("cannot be emptied while {} does not answer", self.unavailable.join(" and ")))
                    .mend(remedy);
            }
        }
        let pod = self
            .pods
            .iter()
            .find(|pod| pod.metadata.uid == *uid && !pod.is_finished() && !pod.spec.node_name.is_empty());
        if let Some(node) = pod.and_then(|pod| self.lost_node(pod)) {
            return tell("waits for its node to stop it").because([node]);
        }
        match finalizers.first().map(String::as_str) {
            Some("foregroundDeletion") => {
                let blocks = |other: &Item| {
                    other
                        .metadata
                        .owner_references
                        .iter()
                        .any(|it| it.uid == *uid && it.block_owner_deletion == Some(true))
                };
                tell("waits for what it owns").because(follow(&blocks))
            }
            Some("kubernetes.io/pvc-protection") => {
                let users = Vec::from_iter(
                    self.users(name).filter(|pod| pod.metadata.namespace == *namespace).map(|pod| &pod.metadata.uid),
                );
                tell("is in use")
                    .because(follow(&|other| users.contains(&&other.metadata.uid)))
                    .mend("delete the pods that use it")
            }
            Some("kubernetes.io/pv-protection") => {
                let claim =
                    self.claims.iter().find(|claim| claim.spec.volume_name == *name).map(|claim| &claim.metadata.uid);
                tell("is bound").because(follow(&|other| Some(&other.metadata.uid) == claim)).mend("delete its claim")
            }
            Some("customresourcecleanup.apiextensions.k8s.io") => {
                tell("waits for its objects").because(follow(&|other| other.resource == *name))
            }
            Some(finalizer) => {
                let place = if namespace.is_empty() { String::new() } else { format!(" -n {namespace}") };
                tell(&format!("waits for the finalizer {finalizer}")).mend(format!(
                    "run the controller that added it, or skip its clean-up by removing it with `kubectl edit{place} {}/{name}`",
                    item.resource
                ))
            }
            None if pod.is_some() => match self.last_event(&item.metadata, &["FailedKillPod", "FailedCleanup"]) {
                Some(event) => tell(&format!("its node cannot finish: {}", event.message)),
                None => tell("its containers are being stopped").mend("wait for its grace period to end"),
            },
            None => tell("nothing holds it").mend("if it stays, check that the controller manager runs"),
        }
    }
}
