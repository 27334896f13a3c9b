use keelson_api::Resource;
use keelson_api::core::PodSpec;
use keelson_client::Recorder;

use crate::{Cluster, Context, Diagnosis, Plugin, PodInfo};

const REASON: &str = "UnsupportedSchedulingRule";

/// Tells the user about each rule of a pod that no plugin honours.
pub struct UnsupportedRules {
    recorder: Recorder,
}

impl UnsupportedRules {
    pub fn new(context: &Context) -> Self {
        Self { recorder: context.recorder.clone() }
    }
}

impl Plugin for UnsupportedRules {
    fn post_filter(&self, pod: &PodInfo, _: &Cluster, _: &Diagnosis) {
        let spec = &pod.pod.spec;
        if spec.priority > Some(0) && spec.preemption_policy.as_deref() != Some("Never") {
            let message = "this scheduler does not preempt yet: no pod of lower priority makes room for this one";
            self.recorder.warning(pod.pod.object_reference(), REASON, message);
        }
    }

    fn post_bind(&self, pod: &PodInfo, node: &str) {
        let ignored = ignored(&pod.pod.spec).join(", ");
        if !ignored.is_empty() {
            let message =
                format!("{node} was chosen without regard to {ignored}, which this scheduler does not support yet");
            self.recorder.warning(pod.pod.object_reference(), REASON, message);
        }
    }
}

fn ignored(spec: &PodSpec) -> Vec<&'static str> {
    let affinity = spec.affinity.as_deref();
    let claims =
        spec.volumes.iter().any(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some());
    let rules = [
        (affinity.is_some_and(|affinity| is_stated(&affinity.pod_affinity)), "spec.affinity.podAffinity"),
        (affinity.is_some_and(|affinity| is_stated(&affinity.pod_anti_affinity)), "spec.affinity.podAntiAffinity"),
        (!spec.resource_claims.is_empty(), "spec.resourceClaims"),
        (claims, "the claims in spec.volumes"),
    ];
    rules.into_iter().filter_map(|(stated, field)| stated.then_some(field)).collect()
}

/// Charts often leave an empty `{}`, which asks for nothing.
fn is_stated<T: Default + PartialEq>(rule: &Option<Box<T>>) -> bool {
    rule.as_deref().is_some_and(|rule| *rule != T::default())
}

#[cfg(test)]
mod tests {
    use keelson_api::Message;
    use serde_json::json;

    use super::*;

    #[test]
    fn names_each_rule_that_asks_for_something() {
        let spec = json!({
            "affinity": {"podAffinity": {}, "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{}]}},
            "resourceClaims": [{"name": "gpu"}],
            "volumes": [{"emptyDir": {}}],
        });
        let found = ignored(&PodSpec::from_value(&spec).unwrap());
        assert_eq!(found, ["spec.affinity.podAntiAffinity", "spec.resourceClaims"]);
    }
}
