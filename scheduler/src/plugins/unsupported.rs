use keelson_api::Resource;
use keelson_api::core::PodSpec;
use keelson_client::Recorder;

use crate::{Cluster, Context, Plugin, PodInfo, Reuse};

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
    fn reuse<'a>(&'a self, _: &'a PodInfo, _: &'a Cluster) -> Reuse<'a> {
        Reuse::PerNode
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
    let claims =
        spec.volumes.iter().any(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some());
    let rules = [(!spec.resource_claims.is_empty(), "spec.resourceClaims"), (claims, "the claims in spec.volumes")];
    rules.into_iter().filter_map(|(stated, field)| stated.then_some(field)).collect()
}

#[cfg(test)]
mod tests {
    use keelson_api::Message;
    use serde_json::json;

    use super::*;

    #[test]
    fn names_each_rule_that_asks_for_something() {
        let spec = json!({
            "resourceClaims": [{"name": "gpu"}],
            "volumes": [{"emptyDir": {}}],
        });
        let found = ignored(&PodSpec::from_value(&spec).unwrap());
        assert_eq!(found, ["spec.resourceClaims"]);
    }
}
