use keelson_api::Resource;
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
        if !pod.pod.spec.resource_claims.is_empty() {
            let message = format!(
                "{node} was chosen without regard to spec.resourceClaims, which this scheduler does not support yet"
            );
            self.recorder.warning(pod.pod.object_reference(), REASON, message);
        }
    }
}
