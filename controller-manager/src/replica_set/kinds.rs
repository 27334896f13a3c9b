//! The two kinds that keep a number of pods. A ReplicationController is planned as the ReplicaSet that it amounts to.

use std::borrow::Cow;

use keelson_api::apps::{ReplicaSet, ReplicaSetSpec, ReplicaSetStatus};
use keelson_api::core::ReplicationController;
use keelson_api::meta::LabelSelector;
use keelson_api::{Message, protobuf};

use crate::ownership::Owner;

pub trait Replicated: Owner {
    const CONTROLLER: &'static str;
    const ACCOUNT: &'static str;

    fn as_set(&self) -> Cow<'_, ReplicaSet>;
    fn with_status(&self, status: ReplicaSetStatus) -> Self;
}

impl Replicated for ReplicaSet {
    const CONTROLLER: &'static str = "replicaset";
    const ACCOUNT: &'static str = "replicaset-controller";

    fn as_set(&self) -> Cow<'_, ReplicaSet> {
        Cow::Borrowed(self)
    }

    fn with_status(&self, status: ReplicaSetStatus) -> Self {
        Self { status, ..self.clone() }
    }
}

impl Owner for ReplicationController {
    fn selector(&self) -> Option<Cow<'_, LabelSelector>> {
        Some(Cow::Owned(LabelSelector { match_labels: self.spec.selector.clone(), ..LabelSelector::default() }))
    }
}

impl Replicated for ReplicationController {
    const CONTROLLER: &'static str = "replicationcontroller";
    const ACCOUNT: &'static str = "replication-controller";

    fn as_set(&self) -> Cow<'_, ReplicaSet> {
        let spec = ReplicaSetSpec {
            replicas: self.spec.replicas,
            min_ready_seconds: self.spec.min_ready_seconds,
            selector: self.selector().map(|selector| Box::new(selector.into_owned())),
            template: self.spec.template.as_deref().cloned().unwrap_or_default(),
        };
        Cow::Owned(ReplicaSet { metadata: self.metadata.clone(), spec, status: recast(&self.status) })
    }

    fn with_status(&self, status: ReplicaSetStatus) -> Self {
        Self { status: recast(&status), ..self.clone() }
    }
}

/// The two statuses have the same fields under the same numbers.
fn recast<M: Message>(status: &impl Message) -> M {
    M::from_protobuf(&protobuf::encode(status)).expect("both have one form on the wire")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::parse;

    #[test]
    fn a_replication_controller_keeps_every_count_and_condition() {
        let status = json!({
            "replicas": 5, "fullyLabeledReplicas": 4, "readyReplicas": 3, "availableReplicas": 2,
            "observedGeneration": 1, "conditions": [{"type": "ReplicaFailure", "status": "True", "reason": "a"}],
        });
        let controller = parse::<ReplicationController>(json!({"status": status}));
        let set = controller.as_set();
        assert_eq!(set.status, *parse(status));
        assert_eq!(ReplicationController::default().with_status(set.status.clone()), *controller);
    }
}
