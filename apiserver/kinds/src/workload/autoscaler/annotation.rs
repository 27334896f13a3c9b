//! The JSON in the annotations of `autoscaling/v1`. Its members keep upstream's order, since clients compare the text.

use std::collections::BTreeMap;

use keelson_api::Message;
use keelson_api::autoscaling_v2::{HPAScalingRules, HorizontalPodAutoscalerBehavior, HorizontalPodAutoscalerCondition};
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// For each source of a metric, its members as `OLDER=NEWER.PATH`. A `!` marks an amount that is 0 when absent.
type Layout = [(&'static str, &'static str); 5];

pub(super) const TARGETS: &Layout = &[
    (
        "object",
        "target=describedObject metricName=metric.name targetValue=!target.value selector=metric.selector \
                averageValue=target.averageValue",
    ),
    ("pods", "metricName=metric.name targetAverageValue=!target.averageValue selector=metric.selector"),
    ("resource", "name=name targetAverageUtilization=target.averageUtilization targetAverageValue=target.averageValue"),
    (
        "containerResource",
        "name=name targetAverageUtilization=target.averageUtilization \
                           targetAverageValue=target.averageValue container=container",
    ),
    (
        "external",
        "metricName=metric.name metricSelector=metric.selector targetValue=target.value \
                  targetAverageValue=target.averageValue",
    ),
];

pub(super) const READINGS: &Layout = &[
    (
        "object",
        "target=describedObject metricName=metric.name currentValue=!current.value selector=metric.selector \
                averageValue=current.averageValue",
    ),
    ("pods", "metricName=metric.name currentAverageValue=!current.averageValue selector=metric.selector"),
    (
        "resource",
        "name=name currentAverageUtilization=current.averageUtilization \
                  currentAverageValue=!current.averageValue",
    ),
    (
        "containerResource",
        "name=name currentAverageUtilization=current.averageUtilization \
                           currentAverageValue=!current.averageValue container=container",
    ),
    (
        "external",
        "metricName=metric.name metricSelector=metric.selector currentValue=!current.value \
                  currentAverageValue=current.averageValue",
    ),
];

fn members(layout: &str) -> impl Iterator<Item = (&str, &str)> {
    layout.split(' ').filter_map(|member| member.split_once('='))
}

fn text(message: &impl Message) -> String {
    String::from_utf8_lossy(&message.to_json()).into_owned()
}

/// The text of the member at `path`.
fn pick<'a>(json: &'a str, path: &str) -> Option<&'a str> {
    path.split('.').try_fold(json, |json, name| {
        Some(serde_json::from_str::<BTreeMap<&str, &RawValue>>(json).ok()?.get(name)?.get())
    })
}

fn object<'a>(members: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let members: Vec<_> = members.into_iter().map(|(name, json)| format!("\"{name}\":{json}")).collect();
    format!("{{{}}}", members.join(","))
}

fn list(items: impl Iterator<Item = String>) -> Option<String> {
    let items: Vec<_> = items.collect();
    (!items.is_empty()).then(|| format!("[{}]", items.join(",")))
}

pub(super) fn write_metrics<'a, T: Message>(metrics: impl Iterator<Item = &'a T>, layout: &Layout) -> Option<String> {
    list(metrics.map(text).map(|metric| {
        let sources = layout.iter().filter_map(|&(name, layout)| {
            let source = pick(&metric, name)?;
            let member = |path: &str| match path.strip_prefix('!') {
                Some(path) => Some(pick(source, path).unwrap_or("\"0\"").to_owned()),
                None => pick(source, path).map(str::to_owned),
            };
            Some((name, object(members(layout).filter_map(|(older, path)| Some((older, member(path)?))))))
        });
        object(pick(&metric, "type").map(|name| ("type", name.to_owned())).into_iter().chain(sources))
    }))
}

pub(super) fn read_metrics<T: Message>(json: &str, layout: &Layout) -> Option<Vec<T>> {
    let read = |older: &Value| {
        let mut metric = json!({"type": older["type"]});
        for &(name, layout) in layout.iter().filter(|(name, _)| older[name].is_object()) {
            for (member, path) in members(layout) {
                let place = path.trim_start_matches('!').split('.').fold(&mut metric[name], |at, step| &mut at[step]);
                *place = older[name][member].clone();
            }
        }
        T::from_value(&metric).ok()
    };
    serde_json::from_str::<Vec<Value>>(json).ok()?.iter().map(read).collect()
}

pub(super) fn write_conditions(conditions: &[HorizontalPodAutoscalerCondition]) -> Option<String> {
    list(conditions.iter().map(text))
}

pub(super) fn read_conditions(json: &str) -> Option<Vec<HorizontalPodAutoscalerCondition>> {
    serde_json::from_str::<Vec<Value>>(json).ok()?.iter().map(|one| Message::from_value(one).ok()).collect()
}

/// Here each name starts with a capital, and nothing is left out.
pub(super) fn write_behavior(behavior: &HorizontalPodAutoscalerBehavior) -> String {
    let rules = |rules: &HPAScalingRules| {
        let policies = rules.policies.iter().map(|policy| {
            let (value, period) = (policy.value.to_string(), policy.period_seconds.to_string());
            object([("Type", json!(policy.r#type).to_string()), ("Value", value), ("PeriodSeconds", period)])
        });
        object([
            ("StabilizationWindowSeconds", json!(rules.stabilization_window_seconds).to_string()),
            ("SelectPolicy", json!(rules.select_policy).to_string()),
            ("Policies", list(policies).unwrap_or_else(|| "null".to_owned())),
            ("Tolerance", json!(rules.tolerance.map(|amount| amount.to_string())).to_string()),
        ])
    };
    let directions = [("ScaleUp", &behavior.scale_up), ("ScaleDown", &behavior.scale_down)];
    object(directions.map(|(name, one)| (name, one.as_deref().map_or_else(|| "null".to_owned(), rules))))
}

pub(super) fn read_behavior(json: &str) -> Option<HorizontalPodAutoscalerBehavior> {
    let behavior = Message::from_value(&without_capitals(serde_json::from_str(json).ok()?)).ok();
    behavior.filter(|behavior| *behavior != HorizontalPodAutoscalerBehavior::default())
}

/// The parser has bounded the depth.
fn without_capitals(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_capitals).collect(),
        Value::Object(members) => Value::from_iter(members.into_iter().map(|(mut name, member)| {
            name.get_mut(..1).into_iter().for_each(str::make_ascii_lowercase);
            (name, without_capitals(member))
        })),
        other => other,
    }
}
