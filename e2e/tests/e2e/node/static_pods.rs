//! Pods from files on the node.

use keelson_e2e::{Run, eventually, eventually_is};
use serde_json::json;

use super::{Node, pod};

#[test]
fn a_static_pod_follows_its_file_and_nothing_else() {
    let node = Node::with(&["--pod-manifest-path=/var/lib/manifests"]);
    let save = |text: &str| {
        let script = "mkdir -p /var/lib/manifests && cat >/var/lib/manifests/web.yaml";
        node.0.on_node("node-1", &["sh", "-c", script]).input(text).succeeds();
    };
    let manifest = |word: &str| {
        let host = json!([{"name": "host", "hostPath": {"path": "/var/lib/said", "type": "DirectoryOrCreate"}}]);
        let script = format!(
            "trap 'sleep 3; echo end >>/host/log; exit' TERM; echo {word} | tee -a /host/log; sleep 3600 & wait"
        );
        let container = json!({"volumeMounts": [{"name": "host", "mountPath": "/host"}]});
        pod("web", json!({"hostNetwork": true, "volumes": host}), container, &script).to_string()
    };
    let (said, logs) =
        (|| node.shell("xargs </var/lib/said/log"), || node.0.kubectl(&["logs", "web-node-1"]).attempt());

    save(&manifest("first"));
    node.runs("web-node-1");
    eventually_is("first", logs);
    let failed = r#"{"status": {"phase": "Failed"}}"#;
    node.0.kubectl(&["patch", "pod", "web-node-1", "--subresource", "status", "-p", failed]).succeeds();
    node.runs("web-node-1");
    // kubectl would wait for ever if the next mirror came before its watch.
    let mirror = node.uid("web-node-1");
    node.0.kubectl(&["delete", "pod", "web-node-1", "--wait=false"]).succeeds();
    eventually_is(false, || Ok(node.0.field("pod/web-node-1", ".metadata.uid")? == mirror));
    node.runs("web-node-1");
    save(&manifest("first").replace("hostNetwork", "hostNetwerk"));
    node.is_told("node-1", "InvalidStaticPod", "hostNetwerk");
    save(&manifest("second"));
    eventually_is("second", logs);
    assert_eq!(said().unwrap(), "first end second");

    node.0.fault("kill apiserver-1");
    node.0.fault("restart node-1.nodeagent");
    // Only an agent that has taken the pod up again restarts its container.
    node.kill("container");
    eventually_is("first end second second", said);
    save(&manifest("third"));
    eventually_is("first end second second end third", said);
    node.0.fault("heal");
    eventually_is("third", logs);

    eventually(|| node.shell("rm /var/lib/manifests/web.yaml"));
    eventually_is("", || node.0.field("pods", ".items[*].metadata.name"));
    node.becomes_empty();
}
