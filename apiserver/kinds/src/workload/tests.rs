use jiff::Timestamp;
use serde_json::{Value, json};

use crate::Part;
use crate::testing::{read, updates, write};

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
            pod("env: [{name: A, valueFrom: {fieldRef: {fieldPath: status.phase}}}]", ""),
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
            "spec.volumes[0].hostPath Forbidden",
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
fn a_job_gets_a_new_start_time_only_as_it_resumes() {
    let (asleep, restarted) = ("'True'}], startTime: '2030", "'False'}], startTime: '2031");
    let job = format!(
        "metadata: {{name: job}}, spec: {{template: {{{}}}}}, status: {{conditions: [{{type: Suspended, status: {asleep}-01-01T00:00:00Z'}}",
        pod("", "restartPolicy: Never")
    );
    updates("Job", Part::Status, &job, &[(asleep, restarted, ""), ("2030", "2031", "status.startTime Required")]);
    updates("Job", Part::Status, &job.replace(asleep, restarted), &[("2031", "2032", "status.startTime Required")]);
}
