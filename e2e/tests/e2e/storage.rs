//! Claims, CSI and the local driver, with real file systems.

use keelson_e2e::{IMAGE, Lab, Run, eventually, eventually_is};
use serde_json::{Value, json};

const LEFTOVERS: &str = "grep /var/lib/kubelet /proc/self/mountinfo; find /var/lib/kubelet/pods -mindepth 1; true";

fn container() -> Value {
    let (command, mounts) =
        (["sh", "-c", "trap exit TERM; sleep 86400 & wait"], json!([{"name": "data", "mountPath": "/data"}]));
    json!({"name": "app", "image": IMAGE, "command": command, "volumeMounts": mounts})
}

fn claim(size: &str) -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}})
}

fn database(size: &str) -> String {
    let pod = json!({"securityContext": {"runAsUser": 1000, "fsGroup": 3000}, "containers": [container()]});
    let set = json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet",
        "metadata": {"name": "db", "annotations": {"keelson.dev/grow-claims": "true"}},
        "spec": {
            "selector": {"matchLabels": {"app": "db"}}, "template": {"metadata": {"labels": {"app": "db"}}, "spec": pod},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim(size)}],
        },
    });
    set.to_string()
}

fn inside(lab: &Lab, pod: &str, script: &str) -> Result<String, String> {
    lab.kubectl(&["exec", pod, "--", "sh", "-c", script]).attempt()
}

fn on_node(lab: &Lab, script: &str) -> Result<String, String> {
    lab.on_node("node-1", &["sh", "-c", script]).attempt()
}

#[test]
fn a_volume_has_its_size_grows_and_outlives_the_whole_lab() {
    let lab = Lab::with_nodes(&["--nodes", "1"]);
    let fill = |mebibytes: u32| inside(&lab, "db-0", &format!("dd if=/dev/zero of=/data/fill bs=1M count={mebibytes}"));
    let is_intact =
        || eventually_is("3000 precious", || inside(&lab, "db-0", "echo $(stat -c %g /data/file) $(cat /data/file)"));
    lab.apply(&database("32Mi"));
    eventually(|| inside(&lab, "db-0", "echo precious >/data/file"));
    fill(20).unwrap();
    assert!(fill(34).unwrap_err().contains("No space left"));

    lab.apply(&database("64Mi"));
    eventually_is("64Mi", || lab.field("pvc/data-db-0", ".status.capacity.storage"));
    fill(48).unwrap();
    assert!(fill(66).is_err());
    assert_eq!(lab.field("pod/db-0", ".status.containerStatuses[0].restartCount").unwrap(), "0");
    assert!(lab.kubectl(&["apply", "-f", "-"]).input(&database("48Mi")).attempt().is_err());

    ["node-1.nodeagent", "node-1.local-storage"].into_iter().for_each(|process| lab.signal(process, "KILL"));
    is_intact();
    // This is further than a file system can always grow while it is mounted.
    lab.apply(&database("300Mi"));
    eventually_is("300Mi", || lab.field("pv", ".items[0].spec.capacity.storage"));
    lab.keelson(&["stop"]).succeeds();
    lab.keelson(&["start"]).succeeds();
    is_intact();
    eventually_is("300Mi", || lab.field("pvc/data-db-0", ".status.capacity.storage"));
    fill(260).unwrap();

    let volume = lab.field("pvc/data-db-0", ".spec.volumeName").unwrap();
    let set_policy = |policy| {
        let patch = json!({"spec": {"persistentVolumeReclaimPolicy": policy}}).to_string();
        lab.kubectl(&["patch", "pv", &volume, "-p", &patch]).succeeds()
    };
    set_policy("Retain");
    lab.kubectl(&["delete", "statefulset/db", "pvc/data-db-0"]).succeeds();
    eventually_is("Released", || lab.field("pv", ".items[0].status.phase"));
    eventually_is("", || on_node(&lab, LEFTOVERS));
    assert_eq!(on_node(&lab, "ls /var/lib/keelson/volumes").unwrap(), volume);
    set_policy("Delete");
    eventually_is("", || lab.field("pv", ".items[*].metadata.name"));
    assert_eq!(on_node(&lab, "ls /var/lib/keelson/volumes").unwrap(), "");
}

/// The test plays the attacher of a driver that needs one.
#[test]
fn an_ephemeral_volume_is_attached_and_is_let_go_after_its_pod_has_vanished() {
    let lab = Lab::with_nodes(&["--nodes", "1"]);
    lab.kubectl(&["delete", "csidriver", "local.keelson.dev"]).succeeds();
    let volume = json!({"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": claim("16Mi")}}});
    let spec = json!({"containers": [container()], "volumes": [volume]});
    lab.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "job"}, "spec": spec}).to_string());
    let attachment = eventually(|| lab.field("volumeattachments", ".items[0].metadata.name"));
    eventually(|| {
        lab.field("node/node-1", ".status.volumesInUse[0]")?
            .strip_prefix("kubernetes.io/csi/")
            .map(drop)
            .ok_or("unused".to_owned())
    });
    assert_eq!(on_node(&lab, "grep -c /var/lib/kubelet /proc/self/mountinfo || true").unwrap(), "0");
    let attached = json!({"status": {"attached": true}}).to_string();
    lab.kubectl(&["patch", "volumeattachment", &attachment, "--subresource=status", "-p", &attached]).succeeds();
    eventually(|| inside(&lab, "job", "touch /data/file"));

    lab.signal("node-1.nodeagent", "STOP");
    lab.kubectl(&["delete", "pod", "job", "--force"]).succeeds();
    eventually_is("", || lab.field("pvc", ".items[*].metadata.name"));
    assert_eq!(lab.field("volumeattachments", ".items[0].metadata.name").unwrap(), attachment);
    lab.signal("node-1.nodeagent", "KILL");
    eventually_is("", || lab.field("volumeattachments", ".items[*].metadata.name"));
    eventually_is("", || on_node(&lab, LEFTOVERS));
}
