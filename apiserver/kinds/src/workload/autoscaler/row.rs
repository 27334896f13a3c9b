//! An autoscaler's line in `kubectl get`.

use jiff::Timestamp;
use keelson_api::Quantity;
use keelson_api::autoscaling_v2::{HorizontalPodAutoscaler, MetricSpec, MetricStatus, MetricTarget, MetricValueStatus};
use serde_json::Value;

use crate::table::{AGE, Column, NAME, age, cells, or_none};

const SHOWN_METRICS: usize = 2;

pub(super) const COLUMNS: &[Column] = &[
    NAME,
    Column::text("Reference", "What is scaled."),
    Column::text("Targets", "Each metric's present value, and its target."),
    Column::text("MinPods", "The fewest replicas."),
    Column::text("MaxPods", "The most replicas."),
    Column::text("Replicas", "The replicas that were last seen."),
    AGE,
];

pub(super) fn row(
    HorizontalPodAutoscaler { metadata, spec, status }: &HorizontalPodAutoscaler,
    now: Timestamp,
) -> Vec<Value> {
    let shown = spec.metrics.iter().take(SHOWN_METRICS).enumerate();
    let shown: Vec<_> = shown.map(|(index, metric)| progress(metric, status.current_metrics.get(index))).collect();
    let more = match spec.metrics.len() - shown.len() {
        0 => String::new(),
        count => format!(" + {count} more..."),
    };
    cells![
        metadata.name,
        format!("{}/{}", spec.scale_target_ref.kind, spec.scale_target_ref.name),
        or_none(&(shown.join(", ") + &more)),
        spec.min_replicas.unwrap_or(1).to_string(),
        spec.max_replicas,
        status.current_replicas,
        age(metadata.creation_timestamp, now),
    ]
}

fn progress(metric: &MetricSpec, status: Option<&MetricStatus>) -> String {
    macro_rules! current {
        ($source:ident) => {
            status.and_then(|status| Some(&status.$source.as_ref()?.current))
        };
    }
    if let Some(source) = &metric.resource {
        format!("{}: {}", source.name, usage(current!(resource), &source.target))
    } else if let Some(source) = &metric.container_resource {
        format!("{}: {}", source.name, usage(current!(container_resource), &source.target))
    } else if let Some(source) = &metric.pods {
        usage(current!(pods), &source.target)
    } else if let Some(source) = &metric.object {
        total(current!(object), &source.target)
    } else if let Some(source) = &metric.external {
        total(current!(external), &source.target)
    } else {
        "<unknown type>".to_owned()
    }
}

fn usage(current: Option<&MetricValueStatus>, target: &MetricTarget) -> String {
    match (target.average_value, target.average_utilization) {
        (None, Some(percent)) => {
            let now = current.and_then(|current| current.average_utilization);
            format!("{}/{percent}%", now.map_or_else(|| "<unknown>".to_owned(), |now| format!("{now}%")))
        }
        (wanted, _) => ratio(current.and_then(|current| current.average_value), wanted),
    }
}

fn total(current: Option<&MetricValueStatus>, target: &MetricTarget) -> String {
    match target.average_value {
        Some(_) => format!("{} (avg)", usage(current, target)),
        None => ratio(current.and_then(|current| current.value), target.value),
    }
}

fn ratio(current: Option<Quantity>, wanted: Option<Quantity>) -> String {
    [current, wanted].map(|amount| amount.map_or_else(|| "<unknown>".to_owned(), |amount| amount.to_string())).join("/")
}
