use crate::Part;
use crate::testing::{creates, updates};

#[test]
fn a_volume_has_one_source_for_good() {
    let volume = |source: &str| format!("spec: {{accessModes: [ReadWriteOnce], capacity: {{storage: 1Gi}}, {source}}}");
    creates(
        "PersistentVolume",
        &[
            (&volume("hostPath: {path: /a}"), ""),
            (&volume(""), "spec Required"),
            (&volume("local: {path: /a}"), "spec.nodeAffinity Required"),
        ],
    );
    updates(
        "PersistentVolume",
        Part::Main,
        &volume("hostPath: {path: /a}"),
        &[("1Gi", "2Gi", ""), ("/a", "/b", "spec.persistentvolumesource Forbidden")],
    );
}

#[test]
fn a_bound_claim_may_only_grow() {
    let claim = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}}}, status: {phase: Bound, capacity: {storage: 2Gi}}";
    updates(
        "PersistentVolumeClaim",
        Part::Main,
        claim,
        &[
            ("2Gi", "3Gi", ""),
            ("2Gi", "1Gi", "spec.resources.requests.storage Forbidden"),
            ("ReadWriteOnce", "ReadWriteMany", "spec Forbidden"),
        ],
    );
}
