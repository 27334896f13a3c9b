//! The configuration file, by what it does to placement.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keelson_scheduler::{Configuration, Engine, Profile};
use serde_json::json;

use crate::{asking, decisions, node, pod};

fn read(body: &str) -> anyhow::Result<(Configuration, Vec<Profile>)> {
    let head =
        "\u{feff}# mine\r\n---\r\napiVersion: kubescheduler.config.k8s.io/v1\r\nkind: KubeSchedulerConfiguration";
    let mut file = Configuration::parse(format!("{head}\r\n{body}\r\n---\r\n").as_bytes())?;
    file.profiles(&Profile::rules("test")).map(|profiles| (file, profiles))
}

/// The node `a` is half full and has a label. `b` is empty.
fn place(profile: &str, requests: serde_json::Value) -> String {
    let (file, profiles) = read(&format!("profiles: [{{schedulerName: other}}, {{{profile}}}]")).unwrap();
    let mut engine = Engine::with_profiles(profiles.into_iter().map(Arc::new), file.backoff());
    engine.apply_node(&node("a", json!({"metadata": {"labels": {"disk": "ssd"}}})));
    engine.apply_node(&node("b", json!({})));
    let mut resident = asking(json!({"cpu": "500m", "memory": "512Mi"}));
    resident["nodeName"] = json!("a");
    engine.apply_pod(&pod("resident", resident));
    engine.apply_pod(&pod("new", asking(requests)));
    decisions(&mut engine, Instant::now()).concat().replacen("new: ", "", 1)
}

#[test]
fn each_setting_moves_the_pod() {
    let fit = |args: &str| format!("pluginConfig: [{{name: NodeResourcesFit, args: {{{args}}}}}]");
    let curve = "requestedToCapacityRatio: {shape: [{utilization: 0, score: 0}, {utilization: 100, score: 10}]}";
    let ssd = "{matchExpressions: [{key: disk, operator: Exists}]}";
    let added = |terms: String| format!("pluginConfig: [{{name: NodeAffinity, args: {{addedAffinity: {{{terms}}}}}}}]");
    let prefers = added(format!("preferredDuringSchedulingIgnoredDuringExecution: [{{weight: 1, preference: {ssd}}}]"));
    for (profile, expected) in [
        (String::new(), "b"),
        (fit("kind: NodeResourcesFitArgs, scoringStrategy: {type: MostAllocated}"), "a"),
        (fit(&format!("scoringStrategy: {{type: RequestedToCapacityRatio, {curve}}}")), "a"),
        (added(format!("requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{ssd}]}}")), "a"),
        (prefers.clone(), "a"),
        (format!("{prefers}, plugins: {{score: {{disabled: [{{name: NodeAffinity}}]}}}}"), "b"),
        (format!("{prefers}, plugins: {{multiPoint: {{enabled: [{{name: NodeResourcesFit, weight: 9}}]}}}}"), "b"),
    ] {
        assert_eq!(place(&profile, json!({"cpu": "100m", "memory": "100Mi"})), expected, "{profile}");
    }
    for (profile, fits) in [
        (String::new(), false),
        (fit("ignoredResources: [example.com/gpu]"), true),
        (fit("ignoredResourceGroups: [example.com]"), true),
        ("plugins: {filter: {disabled: [{name: '*'}]}}".to_owned(), true),
        (
            "plugins: {multiPoint: {disabled: [{name: '*'}]}, filter: {enabled: [{name: NodeResourcesFit}]}}"
                .to_owned(),
            false,
        ),
    ] {
        assert_eq!(place(&profile, json!({"example.com/gpu": 1})).len() == 1, fits, "{profile}");
    }
}

#[test]
fn what_has_no_effect_is_a_warning() {
    let body = "parallelism: 4\npodInitialBackoffSeconds: 2\nleaderElection:\n\
        profiles: [{plugins: {multiPoint: {enabled: [{name: DynamicResources}]}, preScore: {disabled: [{name: NodeAffinity}]}}}]";
    let (file, _) = read(body).unwrap();
    assert_eq!(file.backoff().first, Duration::from_secs(2));
    let named = ["parallelism", "DynamicResources", "NodeAffinity"];
    assert!(
        file.warnings.len() == 3 && file.warnings.iter().zip(named).all(|(it, name)| it.contains(name)),
        "{:?}",
        file.warnings
    );
}

#[test]
fn a_fault_is_named() {
    let args = |name: &str, args: &str| format!("profiles: [{{pluginConfig: [{{name: {name}, args: {{{args}}}}}]}}]");
    for (body, expected) in [
        ("profile: []".to_owned(), "unknown field `profile`"),
        ("extenders: [{urlPrefix: x}]".to_owned(), "extenders are not supported"),
        ("podInitialBackoffSeconds: 20".to_owned(), "no more than podMaxBackoffSeconds"),
        ("percentageOfNodesToScore: 101".to_owned(), "at most 100"),
        ("profiles: [{schedulerName: a}, {schedulerName: a}]".to_owned(), "two profiles"),
        (
            "profiles: [{plugins: {score: {enabled: [{name: Best}]}}}]".to_owned(),
            "profiles[0]: there is no plugin Best",
        ),
        ("profiles: [{plugins: {queueSort: {disabled: [{name: '*'}]}}}]".to_owned(), "queueSort must be PrioritySort"),
        (args("NodePorts", "a: 1"), "takes no settings"),
        (args("NodeResourcesFit", "scoringStrategy: {type: Most}"), "scoringStrategy.type: unknown variant"),
        (args("NodeResourcesFit", "scoringStrategy: {type: RequestedToCapacityRatio}"), "requestedToCapacityRatio"),
        (args("NodeAffinity", "addedAffinity: {required: {}}"), "unknown field"),
        (args("PodTopologySpread", "defaultConstraints: [{maxSkew: 1}]"), "defaultingType List"),
    ] {
        let error = format!("{:#}", read(&body).map(drop).unwrap_err());
        assert!(error.contains(expected), "{body}: {error}");
    }
}
