//! Both autoscalers, under real load.

use keelson_e2e::{IMAGE, Lab, Run, eventually, eventually_is};
use serde_json::{Value, json};

/// Each pod is busy for as long as it has the file `/tmp/work`.
fn lab_with_workers(request: &str) -> Lab {
    let often = ["horizontal", "vertical"]
        .map(|way| format!("--flag=controller-manager:--{way}-pod-autoscaler-sync-period=2s"));
    let lab = Lab::with_nodes(&["--nodes", "1", &often[0], &often[1]]);
    let script = "trap exit TERM; mkdir -p /tmp; while :; do [ -e /tmp/work ] || sleep 1; done";
    let resources = json!({"requests": {"cpu": request}, "limits": {"cpu": "200m"}});
    let container = json!({"name": "app", "image": IMAGE, "command": ["sh", "-c", script], "resources": resources});
    let template = json!({"metadata": {"labels": {"app": "worker"}}, "spec": {"containers": [container]}});
    let spec = json!({"selector": {"matchLabels": {"app": "worker"}}, "template": template});
    lab.apply(
        &json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "worker"}, "spec": spec})
            .to_string(),
    );
    eventually(|| lab.kubectl(&["exec", "deployment/worker", "--", "touch", "/tmp/work"]).attempt());
    lab
}

fn target() -> Value {
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "worker"})
}

fn apply_autoscaler(lab: &Lab, updates: Value) {
    let policy = json!({"containerName": "*", "controlledResources": ["cpu"], "controlledValues": "RequestsOnly", "maxAllowed": {"cpu": "20m"}});
    let spec =
        json!({"targetRef": target(), "updatePolicy": updates, "resourcePolicy": {"containerPolicies": [policy]}});
    let autoscaler = json!({"apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscaler", "metadata": {"name": "worker"}, "spec": spec});
    eventually(|| lab.kubectl(&["apply", "-f", "-"]).input(&autoscaler.to_string()).attempt());
}

#[test]
fn load_adds_replicas_and_rest_takes_them_away() {
    let lab = lab_with_workers("40m");
    let busy = lab.field("pods", ".items[0].metadata.name").unwrap();
    let metric = json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}});
    let behavior = json!({"scaleDown": {"stabilizationWindowSeconds": 0}});
    let spec = json!({"scaleTargetRef": target(), "maxReplicas": 3, "metrics": [metric], "behavior": behavior});
    lab.apply(&json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "worker"}, "spec": spec}).to_string());
    eventually_is("3", || lab.field("deployment/worker", ".status.readyReplicas"));
    assert!(lab.kubectl(&["top", "pods"]).succeeds().contains(&busy));
    assert!(lab.kubectl(&["get", "nodemetrics"]).succeeds().contains("node-1"));

    lab.kubectl(&["exec", &busy, "--", "rm", "/tmp/work"]).succeeds();
    eventually_is("1", || lab.field("deployment/worker", ".spec.replicas"));
}

#[test]
fn a_busy_pod_is_resized_as_it_runs_and_its_successors_start_at_that_size() {
    let lab = lab_with_workers("5m");
    let before = lab.field("pods", ".items[0].status.containerStatuses[0].containerID").unwrap();
    apply_autoscaler(&lab, json!({"updateMode": "InPlaceOrRecreate"}));
    eventually_is("20m", || lab.field("pods", ".items[0].status.containerStatuses[0].resources.requests.cpu"));
    assert_eq!(lab.field("pods", ".items[0].status.containerStatuses[0].containerID").unwrap(), before);

    let checkpoint = |field: &str| lab.field("vpacheckpoint/worker-app", &format!(".status.{field}")).unwrap();
    let first_sample = checkpoint("firstSampleStart");
    lab.signal("controller-manager-1", "KILL");
    let samples = checkpoint("totalSamplesCount");
    eventually_is(true, || Ok(checkpoint("totalSamplesCount") != samples));
    assert_eq!(checkpoint("firstSampleStart"), first_sample);

    let pod = json!({"containers": [{"name": "app", "image": IMAGE}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "next", "labels": {"app": "worker"}}, "spec": pod});
    let rehearsal =
        ["create", "--dry-run=server", "-f", "-", "-o", "jsonpath={.spec.containers[0].resources.requests.cpu}"];
    assert_eq!(lab.kubectl(&rehearsal).input(&pod.to_string()).succeeds(), "20m");
}

#[test]
fn a_pod_is_recreated_at_its_new_size_once_its_budget_allows() {
    let lab = lab_with_workers("5m");
    lab.kubectl(&["create", "pdb", "worker", "--selector=app=worker", "--min-available=1"]).succeeds();
    let first = lab.field("pods", ".items[0].metadata.name").unwrap();
    apply_autoscaler(&lab, json!({"updateMode": "Recreate", "minReplicas": 1}));
    eventually_is(true, || Ok(lab.metric(&["eviction", "429"]) > 0));
    assert_eq!(lab.field("pods", ".items[*].metadata.name").unwrap(), first);

    lab.kubectl(&["delete", "pdb", "worker"]).succeeds();
    eventually_is("20m", || lab.field("pods", ".items[*].spec.containers[0].resources.requests.cpu"));
}
