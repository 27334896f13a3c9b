//! What an autoscaler measures, and what it aims for.

use keelson_api::autoscaling_v2::{
    CrossVersionObjectReference, MetricIdentifier, MetricSpec, MetricTarget, ResourceMetricSource,
};
use keelson_api::{Quantity, names};

use crate::{At, pod};

/// Each type of metric, and the field that describes it.
const TYPES: [&str; 5] = ["Object", "External", "Pods", "Resource", "ContainerResource"];
const FIELDS: [&str; 5] = ["object", "external", "pods", "resource", "containerResource"];

pub(super) fn cpu(percent: i32) -> MetricSpec {
    let target =
        MetricTarget { r#type: "Utilization".to_owned(), average_utilization: Some(percent), ..Default::default() };
    let resource = Some(Box::new(ResourceMetricSource { name: "cpu".to_owned(), target }));
    MetricSpec { r#type: "Resource".to_owned(), resource, ..MetricSpec::default() }
}

pub(super) fn validate(metric: &MetricSpec, at: At<'_>) {
    at.field("type").present(&metric.r#type);
    at.field("type").one_of(&metric.r#type, &TYPES);
    let named = TYPES.into_iter().zip(FIELDS).find(|(name, _)| *name == metric.r#type).map(|(_, field)| field);
    let set: Vec<_> = pod::chosen(metric).map(|(field, _)| field).collect();
    if let Some(field) = named.filter(|field| !set.contains(field)) {
        at.field(field).required("the metric's type needs it");
    }
    for field in set.iter().filter(|field| set.len() > 1 && Some(**field) != named) {
        at.field(field).forbidden("does not belong to the metric's type");
    }
    validate_source(metric, at);
}

/// Of several sources, only the first is judged.
fn validate_source(metric: &MetricSpec, at: At<'_>) {
    if let (Some(source), at) = (&metric.object, at.field("object")) {
        validate_reference(&source.described_object, at.field("describedObject"));
        validate_custom(&source.metric, &source.target, source.target.value.or(source.target.average_value), at);
    } else if let (Some(source), at) = (&metric.external, at.field("external")) {
        validate_custom(&source.metric, &source.target, source.target.value.or(source.target.average_value), at);
        if source.target.value.is_some() && source.target.average_value.is_some() {
            at.field("target.value").forbidden("value and averageValue exclude each other");
        }
    } else if let Some(source) = &metric.pods {
        validate_custom(&source.metric, &source.target, source.target.average_value, at.field("pods"));
    } else if let Some(source) = &metric.resource {
        validate_resource(&source.name, &source.target, at.field("resource"));
    } else if let (Some(source), at) = (&metric.container_resource, at.field("containerResource")) {
        validate_resource(&source.name, &source.target, at);
        at.field("name").follows_if_set(&source.name, crate::resources::container_name);
        at.field("container").present_and_follows(&source.container, names::dns_label);
    }
}

pub(super) fn validate_reference(reference: &CrossVersionObjectReference, at: At<'_>) {
    at.field("kind").present_and_follows(&reference.kind, names::path_segment);
    at.field("name").present_and_follows(&reference.name, names::path_segment);
    if reference.api_version.matches('/').count() > 1 {
        at.field("apiVersion").invalid(&reference.api_version, "must be a group and a version, such as apps/v1");
    }
}

fn validate_custom(metric: &MetricIdentifier, target: &MetricTarget, amount: Option<Quantity>, at: At<'_>) {
    at.field("metric.name").present_and_follows(&metric.name, names::path_segment);
    validate_target(target, at.field("target"));
    if amount.is_none() {
        at.field("target.averageValue").required("the target needs an amount");
    }
}

fn validate_resource(name: &str, target: &MetricTarget, at: At<'_>) {
    at.field("name").present(name);
    let at = at.field("target");
    validate_target(target, at);
    match (target.average_utilization, target.average_value) {
        (None, None) => at.field("averageUtilization").required("averageUtilization or averageValue is needed"),
        (Some(_), Some(_)) => {
            at.field("averageValue").forbidden("averageUtilization and averageValue exclude each other")
        }
        _ => {}
    }
}

fn validate_target(target: &MetricTarget, at: At<'_>) {
    at.field("type").present(&target.r#type);
    if !["Utilization", "Value", "AverageValue"].contains(&target.r#type.as_str()) {
        at.field("type").invalid(&target.r#type, "must be Utilization, Value or AverageValue");
    }
    for (field, amount) in [("value", target.value), ("averageValue", target.average_value)] {
        if let Some(amount) = amount.filter(|amount| *amount <= Quantity::default()) {
            at.field(field).invalid(amount.to_string(), "must be greater than zero");
        }
    }
    at.field("averageUtilization").within(target.average_utilization.unwrap_or(1), 1, i32::MAX.into());
}
