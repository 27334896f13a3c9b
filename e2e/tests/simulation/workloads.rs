//! What the cluster starts with. Each pod's `app` label is the name of its workload.

use fastrand::Rng;
use keelson_api::core::Pod;
use keelson_api::json;
use serde_json::{Value, json};

use crate::store::{Objects, Store, USER};

pub const NODES: [&str; 4] = ["node-1", "node-2", "node-3", "node-4"];
/// The image whose pods never become ready.
pub const BROKEN: &str = "broken";
/// The bad workloads: no pod of theirs is ever accepted, or ever answered for.
pub const REFUSED: &str = "refused";
pub const HANGING: &str = "hanging";

/// Only their templates change, so whatever breaks a bound of theirs is a controller's doing.
pub const GUARDED: [(&str, &str); 5] = [
    ("deployments", "rolling"),
    ("deployments", "recreating"),
    ("statefulsets", "ordered"),
    ("daemonsets", "replacing"),
    ("daemonsets", "surging"),
];
/// These are also scaled, deleted and made again, and their pods fail.
pub const BATTERED: [(&str, &str); 3] =
    [("deployments", "web"), ("statefulsets", "parallel"), ("daemonsets", "roaming")];
pub const JOBS: [&str; 4] = ["plain", "patient", "indexed", "retrying"];

pub fn install(store: &mut Store, random: &mut Rng) {
    let others = [
        ("configmaps", "settings"),
        ("deployments", "configured"),
        ("cronjobs", "minutely"),
        ("services", "web"),
        ("poddisruptionbudgets", "web"),
        ("deployments", REFUSED),
        ("statefulsets", HANGING),
    ];
    let (nodes, jobs) = (NODES.map(|name| ("nodes", name)), JOBS.map(|name| ("jobs", name)));
    for (plural, name) in [&nodes[..], &GUARDED, &BATTERED, &jobs, &others].concat() {
        create(store, plural, name, random);
    }
}

pub fn create(store: &mut Store, plural: &str, name: &str, random: &mut Rng) {
    let mut whole = common(plural, name, random);
    json_patch::merge(&mut whole, &particular(plural, name, random));
    let mut object = store.kinds[plural].blank();
    assert_eq!(json::decode_value(&whole, &mut *object).unwrap().faults, [""; 0]);
    store.create(USER, plural, object).unwrap();
}

fn common(plural: &str, name: &str, random: &mut Rng) -> Value {
    let template = |restart: &str| {
        let spec = json!({"restartPolicy": restart, "containers": [{"name": "main", "image": "first"}]});
        json!({"metadata": {"labels": {"app": name}}, "spec": spec})
    };
    let selector = json!({"matchLabels": {"app": name}});
    let mut spec = json!({
        "selector": selector,
        "template": template("Always"),
        "minReadySeconds": random.u32(..2) * 3,
        "revisionHistoryLimit": random.u32(..3),
    });
    let job = |completions, parallelism| json!({"template": template("Never"), "completions": completions, "parallelism": parallelism, "backoffLimit": 999});
    match plural {
        "deployments" | "statefulsets" => spec["replicas"] = json!(random.u32(2..6)),
        "daemonsets" => {}
        "jobs" => spec = job(random.u32(8..20), random.u32(2..5)),
        "cronjobs" => spec = json!({"schedule": "* * * * *", "jobTemplate": {"spec": job(4, 1)}}),
        "services" => {
            spec = json!({"clusterIP": "None", "clusterIPs": ["None"], "ipFamilies": ["IPv4"], "ipFamilyPolicy": "SingleStack", "selector": {"app": name}})
        }
        "poddisruptionbudgets" => spec = json!({"selector": selector, "maxUnavailable": 1}),
        _ => return json!({"metadata": {"name": name}}),
    }
    json!({"metadata": {"name": name}, "spec": spec})
}

fn particular(plural: &str, name: &str, random: &mut Rng) -> Value {
    let rolling =
        |surge: u32, unavailable: u32| json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
    let asking = |annotation: &str, spec| json!({"metadata": {"annotations": {annotation: "true"}}, "spec": spec});
    let spec = match (plural, name) {
        (_, "rolling") => {
            let (surge, unavailable) = [(1, 0), (0, 1), (2, 1), (1, 2)][random.usize(..4)];
            json!({"strategy": rolling(surge, unavailable)})
        }
        (_, "recreating") => json!({"strategy": {"type": "Recreate"}}),
        (_, "ordered") => return asking("keelson.dev/replace-broken-pods", json!({})),
        (_, "configured") => {
            let volumes = json!([{"name": "settings", "configMap": {"name": "settings"}}]);
            return asking("keelson.dev/roll-on-config-change", json!({"template": {"spec": {"volumes": volumes}}}));
        }
        (_, "replacing") => json!({"updateStrategy": rolling(0, random.u32(1..3))}),
        (_, "surging") => json!({"updateStrategy": rolling(random.u32(1..3), 0)}),
        (_, "roaming") => json!({"template": {"spec": {"nodeSelector": {"roam": "here"}}}}),
        (_, "parallel") => {
            let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
            json!({
                "podManagementPolicy": "Parallel",
                "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
                "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete", "whenScaled": "Delete"},
            })
        }
        (_, "patient") => json!({"podReplacementPolicy": "Failed"}),
        (_, "indexed") => json!({"completionMode": "Indexed"}),
        (_, "retrying") => json!({"completionMode": "Indexed", "backoffLimitPerIndex": 1}),
        (_, "minutely") => {
            let policy = ["Forbid", "Replace"][random.usize(..2)];
            json!({"concurrencyPolicy": policy, "successfulJobsHistoryLimit": random.u32(..2)})
        }
        _ => return json!({}),
    };
    json!({"spec": spec})
}

pub fn is_active(pod: &Pod) -> bool {
    !pod.is_finished() && !pod.metadata.is_deleting()
}

pub fn pods_of<'a>(objects: &'a Objects, app: &'a str) -> impl Iterator<Item = &'a Pod> {
    objects.all::<Pod>().filter(move |pod| pod.metadata.label("app") == Some(app))
}

/// The node that a DaemonSet's pod is meant for.
pub fn node_of(pod: &Pod) -> Option<&str> {
    Some(&pod.spec.required_nodes()?.node_selector_terms[0].match_fields[0].values[0])
}
