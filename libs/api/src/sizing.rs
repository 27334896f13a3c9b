//! What a VerticalPodAutoscaler's recommendation makes of a container, in a new pod and in a running one alike.

use crate::core::{Container, ResourceRequirements};
use crate::vertical::{ContainerPolicy, ContainerRecommendation, Spec, Status};
use crate::{Message, Quantity, meta};

/// The annotation by which the controller tells admission which pods an autoscaler has.
pub const SELECTOR: &str = "keelson.dev/selector";
/// On a pod, the name of the autoscaler that sized it.
pub const SIZED_BY: &str = "keelson.dev/sized-by";
pub const RESOURCES: [&str; 2] = ["cpu", "memory"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Autoscaler {
    pub metadata: meta::ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}

impl Autoscaler {
    pub fn read(object: &meta::Unstructured) -> Result<Self, crate::DecodeError> {
        let (spec, status) =
            (Spec::from_value(&object.spec.to_value())?, Status::from_value(&object.status.to_value())?);
        Ok(Self { metadata: object.metadata.clone(), spec, status })
    }

    /// `None` for a container that is left alone.
    pub fn policy(&self, container: &str) -> Option<ContainerPolicy> {
        let named = |name| self.spec.resource_policy.container_policies.iter().find(|it| it.container_name == name);
        Some(named(container).or(named("*")).cloned().unwrap_or_default()).filter(|policy| policy.mode != "Off")
    }

    pub fn advice(&self, container: &str) -> Option<&ContainerRecommendation> {
        self.status.recommendation.container_recommendations.iter().find(|it| it.container_name == container)
    }

    /// The container's resources with the target as their requests. A limit keeps its ratio to the request, or else
    /// caps it.
    pub fn sized(&self, Container { name, resources, .. }: &Container) -> ResourceRequirements {
        let mut sized = resources.clone();
        let Some((policy, advice)) = self.policy(name).zip(self.advice(name)) else { return sized };
        for (resource, target) in advice.target.iter().filter(|(resource, _)| policy.controls(resource)) {
            let mut request = policy.confine(resource, *target);
            if let Some(limit) = sized.limits.get_mut(resource) {
                if policy.controlled_values == "RequestsOnly" {
                    request = request.min(*limit);
                } else {
                    let before = resources.requests.get(resource).filter(|it| !it.is_zero()).unwrap_or(limit);
                    let [new, old, bound] = [request, *before, *limit].map(|it| amount(resource, it) as i128);
                    *limit = quantity(resource, (bound * new / old.max(1)).try_into().unwrap_or(i64::MAX));
                }
            }
            sized.requests.insert(resource.clone(), request);
        }
        sized
    }
}

impl ContainerPolicy {
    pub fn controls(&self, resource: &str) -> bool {
        let named = &self.controlled_resources;
        RESOURCES.contains(&resource) && (named.is_empty() || named.iter().any(|it| it == resource))
    }

    pub fn confine(&self, resource: &str, value: Quantity) -> Quantity {
        let raised = self.min_allowed.get(resource).map_or(value, |least| value.max(*least));
        self.max_allowed.get(resource).filter(|most| !most.is_zero()).map_or(raised, |most| raised.min(*most))
    }
}

/// In thousandths of a core, or in bytes.
pub fn amount(resource: &str, quantity: Quantity) -> i64 {
    if resource == "cpu" { quantity.milli_value() } else { quantity.value() }
}

pub fn quantity(resource: &str, amount: i64) -> Quantity {
    if resource == "cpu" { Quantity::from_milli(amount) } else { Quantity::from_bytes(amount) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_container_gets_the_target_within_its_policy() {
        let advice = json!({"containerName": "app", "target": {"cpu": "300m", "memory": "1Gi"}});
        let status = Status::from_value(&json!({"recommendation": {"containerRecommendations": [advice]}})).unwrap();
        let has = json!({"requests": {"cpu": "100m"}, "limits": {"cpu": "200m"}});
        let container = Container::from_value(&json!({"name": "app", "resources": has})).unwrap();
        for (mut policy, requests, limit) in [
            (json!({}), json!({"cpu": "300m", "memory": "1Gi"}), "600m"),
            (json!({"mode": "Off"}), json!({"cpu": "100m"}), "200m"),
            (json!({"controlledResources": ["memory"]}), json!({"cpu": "100m", "memory": "1Gi"}), "200m"),
            (json!({"controlledValues": "RequestsOnly"}), json!({"cpu": "200m", "memory": "1Gi"}), "200m"),
            (
                json!({"minAllowed": {"cpu": 1}, "maxAllowed": {"memory": "10Mi"}}),
                json!({"cpu": "1", "memory": "10Mi"}),
                "2",
            ),
        ] {
            policy["containerName"] = json!("*");
            let spec = Spec::from_value(&json!({"resourcePolicy": {"containerPolicies": [policy]}})).unwrap();
            let sized = Autoscaler { spec, status: status.clone(), ..Autoscaler::default() }.sized(&container);
            assert_eq!(sized.to_value(), json!({"requests": requests, "limits": {"cpu": limit}}), "{policy}");
        }
    }
}
