use serde_json::json;

use crate::Part;
use crate::testing::{creates, updates, write};

fn pod(container: &str, spec: &str) -> String {
    format!("spec: {{containers: [{{name: a, image: a, {container}}}], {spec}}}")
}

#[test]
fn a_pods_parts_must_agree() {
    let claim = "volumes: [{name: v, persistentVolumeClaim: {claimName: c}}]";
    let cases = [
        (pod("volumeDevices: [{name: v, devicePath: /dev/v}]", claim), ""),
        (
            pod("volumeDevices: [{name: v, devicePath: /dev/v}]", "volumes: [{name: v}]"),
            "spec.containers[0].volumeDevices[0].name Invalid",
        ),
        (pod("", "volumes: [{name: v, nfs: {server: s, path: p}}]"), "spec.volumes[0].nfs.path Invalid"),
        (pod("", "volumes: [{name: v, emptyDir: {}, nfs: {}}]"), "spec.volumes[0].nfs Forbidden"),
        (pod("resources: {claims: [{name: gpu}]}", ""), "spec.containers[0].resources.claims[0] NotFound"),
        (pod("resources: {limits: {hugepages-2Mi: 2Mi}}", ""), "spec.containers[0].resources Forbidden"),
        (
            pod("resources: {requests: {cpu: 2}}", "resources: {requests: {cpu: 1}}"),
            "spec.resources.requests[cpu] Invalid",
        ),
        (pod("securityContext: {procMount: Unmasked}", ""), "spec.containers[0].securityContext.procMount Invalid"),
        (
            pod("securityContext: {runAsUser: 1}", "os: {name: windows}"),
            "spec.containers[0].securityContext.runAsUser Forbidden",
        ),
        (pod("", "hostUsers: false, hostNetwork: true"), "spec.hostNetwork Forbidden"),
    ];
    cases.iter().for_each(|(fields, faults)| creates("Pod", &[(fields, faults)]));
}

#[test]
fn a_new_pod_binds_its_label_keys_and_loses_what_is_switched_off() {
    let spread =
        "{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {}, matchLabelKeys: [app]}";
    let spec = format!("hostnameOverride: x, topologySpreadConstraints: [{spread}]");
    let (made, faults) =
        write("Pod", None, &format!("metadata: {{labels: {{app: web}}}}, {}", pod("", &spec)), Part::Main);
    let bound = &made["spec"]["topologySpreadConstraints"][0]["labelSelector"]["matchExpressions"];
    assert_eq!((bound, &*faults), (&json!([{"key": "app", "operator": "In", "values": ["web"]}]), ""));
    assert_eq!(made["spec"].get("hostnameOverride"), None);
}

#[test]
fn each_subresource_changes_only_its_part() {
    let old = pod("resources: {requests: {cpu: 1, ephemeral-storage: 1G}}", "hostname: h")
        + ", status: {qosClass: Burstable}";
    updates("Pod", Part::Main, &old, &[("cpu: 1", "cpu: 2", "spec Forbidden")]);
    updates(
        "Pod",
        Part::Resize,
        &old,
        &[("cpu: 1", "cpu: 2", ""), ("hostname: h", "hostname: _", ""), ("1G", "2G", "spec Forbidden")],
    );
    updates(
        "Pod",
        Part::EphemeralContainers,
        &old,
        &[
            ("hostname: h", "ephemeralContainers: [{name: b, image: b}]", ""),
            ("hostname: h", "ephemeralContainers: [{name: a, image: b}]", "spec.ephemeralContainers[0].name Duplicate"),
        ],
    );
    let ended = pod("", "restartPolicy: Never") + ", status: {containerStatuses: [{name: a, state: {terminated: {}}}]}";
    updates("Pod", Part::Status, &ended, &[("terminated", "running", "status.containerStatuses[0].state Forbidden")]);
}
