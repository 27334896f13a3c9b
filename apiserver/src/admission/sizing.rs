//! A new pod gets the requests that its VerticalPodAutoscaler recommends.

use keelson_api::core::Pod;
use keelson_api::meta::Unstructured;
use keelson_api::sizing::{Autoscaler, SELECTOR, SIZED_BY};
use keelson_api::{Message, Selector};

use crate::cache::Cache;

const AUTOSCALERS: &str = "autoscaling.k8s.io/verticalpodautoscalers";

/// Only an autoscaler that our controller has marked counts, so another installation keeps its own.
pub fn apply(cache: &Cache, pod: &mut Pod) {
    let stored = cache.custom_shelf(AUTOSCALERS).all(&pod.metadata.namespace);
    let all = stored.iter().filter_map(|entry| Autoscaler::read(&Unstructured::from_json(entry.json()).ok()?).ok());
    let selects = |autoscaler: &Autoscaler| {
        let selector = autoscaler.metadata.annotation(SELECTOR).and_then(|text| text.parse::<Selector>().ok());
        selector.is_some_and(|selector| !selector.is_empty() && selector.matches(&pod.metadata.labels))
    };
    let acting = all.filter(|it| it.spec.update_policy.update_mode != "Off" && selects(it));
    let Some(autoscaler) = acting.min_by_key(|it| it.metadata.creation_timestamp) else { return };
    // Resources of the whole pod would have to follow, or the pod be refused.
    if pod.spec.resources.is_some() || pod.is_mirror() {
        return;
    }
    for container in pod.spec.containers.iter_mut().filter(|it| autoscaler.advice(&it.name).is_some()) {
        container.resources = autoscaler.sized(container);
        pod.metadata.annotations.insert(SIZED_BY.to_owned(), autoscaler.metadata.name.clone());
    }
}
