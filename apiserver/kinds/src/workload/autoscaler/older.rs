//! `autoscaling/v1`, which has a field only for CPU. All else travels in annotations, so that nothing is lost.

use std::sync::Arc;

use keelson_api::meta::ObjectMeta;
use keelson_api::{Object, autoscaling as v1, autoscaling_v2 as v2};

use super::{Autoscalers, annotation, metric};
use crate::strategy::{erase, owned, typed};
use crate::{Info, Kind, Strategy, View};

const METRICS: &str = "autoscaling.alpha.kubernetes.io/metrics";
const CURRENT_METRICS: &str = "autoscaling.alpha.kubernetes.io/current-metrics";
const CONDITIONS: &str = "autoscaling.alpha.kubernetes.io/conditions";
const BEHAVIOR: &str = "autoscaling.alpha.kubernetes.io/behavior";

pub(super) fn drop_annotations(metadata: &mut ObjectMeta) {
    metadata.annotations.retain(|key, _| ![METRICS, CURRENT_METRICS, CONDITIONS, BEHAVIOR].contains(&key.as_str()));
}

pub(super) struct FirstVersion;

impl Strategy for FirstVersion {
    type Object = v1::HorizontalPodAutoscaler;
    const INFO: Info = Autoscalers::INFO;

    fn fill_defaults(scaler: &mut Self::Object) {
        scaler.spec.min_replicas.get_or_insert(1);
        if !scaler.metadata.annotations.contains_key(METRICS) {
            scaler.spec.target_cpu_utilization_percentage.get_or_insert(super::DEFAULT_CPU_PERCENT);
        }
    }
}

impl View for FirstVersion {
    fn kind(&self) -> Arc<dyn Kind> {
        erase::<Self>()
    }

    fn subresource(&self) -> Option<&'static str> {
        None
    }

    fn show(&self, stored: &dyn Object) -> Box<dyn Object> {
        let v2::HorizontalPodAutoscaler { mut metadata, spec, status } =
            typed::<v2::HorizontalPodAutoscaler>(stored).clone();
        let others = spec.metrics.iter().filter(|metric| cpu_target(metric).is_none());
        let annotations = [
            (METRICS, annotation::write_metrics(others, annotation::TARGETS)),
            (CURRENT_METRICS, annotation::write_metrics(status.current_metrics.iter(), annotation::READINGS)),
            (CONDITIONS, annotation::write_conditions(&status.conditions)),
            (BEHAVIOR, spec.behavior.as_deref().map(annotation::write_behavior)),
        ];
        metadata.annotations.extend(annotations.into_iter().filter_map(|(key, text)| Some((key.to_owned(), text?))));
        let readings = status.current_metrics.iter().filter_map(|metric| metric.resource.as_ref());
        let mut cpu = readings.filter(|one| one.name == "cpu").filter_map(|one| one.current.average_utilization);
        let v2::CrossVersionObjectReference { kind, name, api_version } = spec.scale_target_ref;
        Box::new(v1::HorizontalPodAutoscaler {
            metadata,
            spec: v1::HorizontalPodAutoscalerSpec {
                scale_target_ref: v1::CrossVersionObjectReference { kind, name, api_version },
                min_replicas: spec.min_replicas,
                max_replicas: spec.max_replicas,
                target_cpu_utilization_percentage: spec.metrics.iter().find_map(cpu_target),
            },
            status: v1::HorizontalPodAutoscalerStatus {
                observed_generation: status.observed_generation,
                last_scale_time: status.last_scale_time,
                current_replicas: status.current_replicas,
                desired_replicas: status.desired_replicas,
                current_cpu_utilization_percentage: cpu.next_back(),
            },
        })
    }

    /// An annotation that cannot be read is ignored.
    fn absorb(&self, shown: Box<dyn Object>, _stored: Box<dyn Object>) -> Box<dyn Object> {
        let v1::HorizontalPodAutoscaler { mut metadata, spec, status } = owned(shown);
        let [metrics, readings, conditions, behavior] = [METRICS, CURRENT_METRICS, CONDITIONS, BEHAVIOR]
            .map(|key| metadata.annotations.remove(key).unwrap_or_default());
        let mut metrics = annotation::read_metrics(&metrics, annotation::TARGETS).unwrap_or_default();
        metrics.iter_mut().for_each(name_target_types);
        metrics.extend(spec.target_cpu_utilization_percentage.map(metric::cpu));
        let readings = annotation::read_metrics(&readings, annotation::READINGS);
        let cpu = status.current_cpu_utilization_percentage.map(cpu_reading);
        let v1::CrossVersionObjectReference { kind, name, api_version } = spec.scale_target_ref;
        Box::new(v2::HorizontalPodAutoscaler {
            metadata,
            spec: v2::HorizontalPodAutoscalerSpec {
                scale_target_ref: v2::CrossVersionObjectReference { kind, name, api_version },
                min_replicas: spec.min_replicas,
                max_replicas: spec.max_replicas,
                metrics,
                behavior: annotation::read_behavior(&behavior).map(Box::new),
            },
            status: v2::HorizontalPodAutoscalerStatus {
                observed_generation: status.observed_generation,
                last_scale_time: status.last_scale_time,
                current_replicas: status.current_replicas,
                desired_replicas: status.desired_replicas,
                current_metrics: readings.unwrap_or_else(|| Vec::from_iter(cpu)),
                conditions: annotation::read_conditions(&conditions).unwrap_or_default(),
            },
        })
    }
}

fn cpu_target(metric: &v2::MetricSpec) -> Option<i32> {
    metric.resource.as_ref().filter(|source| source.name == "cpu")?.target.average_utilization
}

fn cpu_reading(percent: i32) -> v2::MetricStatus {
    let current = v2::MetricValueStatus { average_utilization: Some(percent), ..Default::default() };
    let resource = Some(Box::new(v2::ResourceMetricStatus { name: "cpu".to_owned(), current }));
    v2::MetricStatus { r#type: "Resource".to_owned(), resource, ..Default::default() }
}

/// The older form has no type of target: the amount that is set implies it.
fn name_target_types(metric: &mut v2::MetricSpec) {
    let targets = [
        metric.object.as_mut().map(|source| &mut source.target),
        metric.pods.as_mut().map(|source| &mut source.target),
        metric.resource.as_mut().map(|source| &mut source.target),
        metric.container_resource.as_mut().map(|source| &mut source.target),
        metric.external.as_mut().map(|source| &mut source.target),
    ];
    for target in targets.into_iter().flatten() {
        // An object's `targetValue` is written even where it has none.
        target.value.take_if(|value| value.is_zero() && target.average_value.is_some());
        let name = match (target.average_utilization, target.average_value) {
            (Some(_), _) => "Utilization",
            (None, Some(_)) => "AverageValue",
            (None, None) => "Value",
        };
        target.r#type = name.to_owned();
    }
}
