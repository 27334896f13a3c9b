//! Each case is a manifest in YAML's flow style, and what becomes of it.

use jiff::Timestamp;
use keelson_api::{Object, json, yaml};
use serde_json::{Value, json};

use super::*;

fn read(name: &str, fields: &str) -> (Arc<dyn Kind>, Box<dyn Object>) {
    let kind = stored().into_iter().find(|kind| kind.resource().kind == name).unwrap();
    let mut object = kind.blank();
    let report =
        json::decode_value(&yaml::document(format!("{{{fields}}}").as_bytes()).unwrap(), &mut *object).unwrap();
    assert_eq!(report.faults, [""; 0]);
    strategy::or(&mut object.metadata_mut().name, "web");
    if kind.resource().namespaced {
        "default".clone_into(&mut object.metadata_mut().namespace);
    }
    kind.fill_defaults(&mut *object);
    (kind, object)
}

/// The result of a create, or of an update from `old`, and its faults as `FIELD PROBLEM, ...`.
fn write(name: &str, old: Option<&str>, new: &str, part: Part) -> (Value, String) {
    let (kind, mut object) = read(name, new);
    let old = old.map(|old| read(name, old).1);
    kind.prepare(&mut *object, old.as_deref(), part);
    let faults = kind.validate(&*object, old.as_deref(), part);
    let faults: Vec<_> = faults.iter().map(|fault| format!("{} {:?}", fault.field, fault.problem)).collect();
    (json::to_value(&*object), faults.join(", "))
}

fn pod(container: &str, spec: &str) -> String {
    format!("spec: {{containers: [{{name: web, image: web, {container}}}], {spec}}}")
}

fn deployment(spec: &str) -> String {
    let template = format!("{{metadata: {{labels: {{app: web}}}}, {}}}", pod("", ""));
    format!("spec: {{selector: {{matchLabels: {{app: web}}}}, template: {template}, {spec}}}")
}

#[test]
fn a_new_object_is_judged_field_by_field() {
    let cases = [
        ("Pod", pod("", ""), ""),
        ("ReplicationController", deployment("").replace("selector: {matchLabels: {app: web}},", ""), ""),
        (
            "ReplicationController",
            deployment("").replace("{matchLabels: {app: web}}", "{app: db}"),
            "spec.template.metadata.labels Invalid",
        ),
        ("ReplicationController", String::new(), "spec.selector Required, spec.template Required"),
        ("Pod", format!("metadata: {{name: Bad_Name}}, {}", pod("", "")), "metadata.name Invalid"),
        ("Pod", String::new(), "spec.containers Required"),
        (
            "Pod",
            pod("imagePullPolicy: Often", "restartPolicy: Maybe"),
            "spec.restartPolicy Unsupported, spec.containers[0].imagePullPolicy Unsupported",
        ),
        ("Pod", pod("ports: [{containerPort: 70000}]", ""), "spec.containers[0].ports[0].containerPort Invalid"),
        (
            "Pod",
            pod("resources: {requests: {cpu: 2}, limits: {cpu: 1}}", ""),
            "spec.containers[0].resources.requests Invalid",
        ),
        (
            "Pod",
            pod("volumeMounts: [{name: v, mountPath: /v}]", ""),
            "spec.containers[0].volumeMounts[0].name NotFound",
        ),
        (
            "Pod",
            pod("volumeMounts: [{name: v, mountPath: /v, subPath: ../x}]", "volumes: [{name: v}]"),
            "spec.containers[0].volumeMounts.subPath Invalid",
        ),
        ("Pod", pod("livenessProbe: {}", ""), "spec.containers[0].livenessProbe Required"),
        (
            "Pod",
            pod("env: [{name: A, valueFrom: {fieldRef: {fieldPath: spec.os}}}]", ""),
            "spec.containers[0].env[0].valueFrom.fieldRef.fieldPath Unsupported",
        ),
        ("Pod", pod("", "initContainers: [{name: web, image: web}]"), "spec.initContainers[0].name Duplicate"),
        (
            "Pod",
            pod("", "volumes: [{name: v, secret: {secretName: s, items: [{key: k, path: /etc/x}]}}]"),
            "spec.volumes[0].secret.items[0].path Invalid",
        ),
        (
            "Pod",
            pod("", "volumes: [{name: v, hostPath: {path: /}, emptyDir: {}}]"),
            "spec.volumes[0].emptyDir Forbidden",
        ),
        ("Pod", pod("", "tolerations: [{value: x}]"), "spec.tolerations[0].operator Invalid"),
        ("Pod", pod("", "dnsPolicy: None"), "spec.dnsConfig Required"),
        ("Deployment", deployment(""), ""),
        ("Deployment", deployment("replicas: -1"), "spec.replicas Invalid"),
        ("Deployment", deployment("").replacen("app: web", "app: other", 1), "spec.template.metadata.labels Invalid"),
        (
            "Deployment",
            deployment("strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 0%}}"),
            "spec.strategy.rollingUpdate.maxUnavailable Invalid",
        ),
        ("ConfigMap", "data: {a/b: x}".to_owned(), "data[a/b] Invalid"),
        ("Secret", "type: kubernetes.io/tls, stringData: {tls.crt: x}".to_owned(), "data[tls.key] Required"),
        ("Namespace", "metadata: {name: a.b}".to_owned(), "metadata.name Invalid"),
        ("Node", "spec: {podCIDR: nowhere}".to_owned(), "spec.podCIDRs[0] Invalid"),
        ("Role", "rules: [{verbs: [get], nonResourceURLs: [/x]}]".to_owned(), "rules[0].nonResourceURLs Invalid"),
        ("ClusterRoleBinding", "roleRef: {kind: Role, name: r}".to_owned(), "roleRef.kind Unsupported"),
        ("Event", "involvedObject: {namespace: other}".to_owned(), "involvedObject.namespace Invalid"),
    ];
    for (kind, fields, expected) in cases {
        assert_eq!(write(kind, None, &fields, Part::Main).1, expected, "{kind} {fields}");
    }
}

#[test]
fn some_fields_cannot_change() {
    let cases = [
        ("Pod", pod("", ""), pod("", "tolerations: [{operator: Exists}]").replace("image: web", "image: other"), ""),
        ("Pod", pod("", ""), pod("args: [x]", ""), "spec Forbidden"),
        ("Deployment", deployment(""), deployment("").replace("app: web", "app: other"), "spec.selector Invalid"),
        ("ConfigMap", "immutable: true".to_owned(), "immutable: true, data: {a: b}".to_owned(), "data Forbidden"),
        ("Node", "spec: {podCIDR: 10.0.0.0/24}".to_owned(), String::new(), "spec.podCIDRs Forbidden"),
        (
            "Lease",
            "metadata: {deletionTimestamp: '2025-01-01T00:00:00Z'}".to_owned(),
            "metadata: {finalizers: [a/b]}".to_owned(),
            "metadata.finalizers Forbidden",
        ),
    ];
    for (kind, old, new, expected) in cases {
        assert_eq!(write(kind, Some(&old), &new, Part::Main).1, expected, "{kind} {new}");
    }
}

#[test]
fn spec_and_status_are_written_apart() {
    let (old, new) = (deployment("replicas: 1"), deployment("replicas: 2") + ", status: {replicas: 5}");
    let facts = |part| {
        let written = write("Deployment", Some(&old), &new, part).0;
        json!([written["spec"]["replicas"], written["status"]["replicas"], written["metadata"]["generation"]])
    };
    assert_eq!(facts(Part::Main), json!([2, null, 1]));
    assert_eq!(facts(Part::Status), json!([1, 5, null]));
}

#[test]
fn a_pod_requests_its_limits() {
    let written = write("Pod", None, &pod("resources: {limits: {cpu: 1, memory: 1Gi}}", ""), Part::Main).0;
    assert_eq!(written["spec"]["containers"][0]["resources"]["requests"], json!({"cpu": "1", "memory": "1Gi"}));
    assert_eq!(written["status"], json!({"phase": "Pending", "qosClass": "Guaranteed"}));
}

#[test]
fn a_pods_line_names_its_trouble() {
    let cases = [
        ("phase: Pending", "0/1 Pending 0"),
        ("phase: Running, containerStatuses: [{ready: true, state: {running: {}}}]", "1/1 Running 0"),
        ("phase: Failed, containerStatuses: [{state: {terminated: {exitCode: 3, reason: Error}}}]", "0/1 Error 0"),
        (
            "containerStatuses: [{restartCount: 2, state: {waiting: {reason: CrashLoopBackOff}}}]",
            "0/1 CrashLoopBackOff 2",
        ),
        ("initContainerStatuses: [{state: {running: {}}}]", "0/1 Init:0/1 0"),
    ];
    for (status, expected) in cases {
        let (kind, pod) = read("Pod", &format!("{}, status: {{{status}}}", pod("", "initContainers: [{name: first}]")));
        let row = kind.row(&*pod, Timestamp::UNIX_EPOCH);
        assert_eq!(row[1..4].iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" "), expected);
    }
}

#[test]
fn every_kind_fills_its_columns_and_fields() {
    for kind in stored() {
        assert_eq!(kind.row(&*kind.blank(), Timestamp::UNIX_EPOCH).len(), kind.columns().len());
        assert_eq!(kind.fields(&*kind.blank()).len(), kind.info().fields.len());
    }
}
