//! What the node agent makes of a pod's spec, as seen from inside real containers.

use keelson_e2e::{Run, eventually_is};
use serde_json::{Value, json};

use super::{Node, SERVE, merged};

#[test]
fn pods_get_what_they_ask_for_and_leave_nothing() {
    let node = Node::with(&[]);
    volumes_hold_their_sources_and_follow_them(&node);
    probes_decide_readiness_and_restarts(&node);
    hooks_run_around_the_container(&node);
    limits_reach_the_kernel(&node);
    a_runtime_class_picks_the_handler(&node);
    what_is_not_honoured_is_told(&node);

    node.0.kubectl(&["delete", "pods", "--all", "--timeout", "120s"]).succeeds();
    node.becomes_empty();
}

fn volumes_hold_their_sources_and_follow_them(node: &Node) {
    let settings = |color| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"color": color}});
    node.0.apply(&settings("red").to_string());
    let volumes = json!([
        {"name": "settings", "configMap": {"name": "settings"}},
        {"name": "login", "secret": {"secretName": "login"}},
        {"name": "host", "hostPath": {"path": "/var/lib/for-pods", "type": "DirectoryOrCreate"}},
    ]);
    let mounts = json!([
        {"name": "settings", "mountPath": "/settings"},
        {"name": "settings", "mountPath": "/color", "subPath": "color"},
        {"name": "login", "mountPath": "/login"},
        {"name": "host", "mountPath": "/host"},
    ]);
    let script = format!("touch /login/new 2>/host/complaint; {SERVE}");
    node.create("files", json!({"volumes": volumes}), json!({"volumeMounts": mounts}), &script);
    node.is_told("files", "FailedMount", r#"secret "login" not found"#);
    node.0.kubectl(&["create", "secret", "generic", "login", "--from-literal", "password=open"]).succeeds();
    eventually_is("open", || node.read("files", "/login/password"));
    assert!(node.shell("cat /var/lib/for-pods/complaint").unwrap().contains("Read-only"));
    assert_eq!(node.shell("stat -f -c %T /var/lib/keelson/node/pods/*/volumes/login").unwrap(), "tmpfs");

    node.0.apply(&settings("blue").to_string());
    eventually_is("blue", || node.read("files", "/settings/color"));
    assert_eq!(node.read("files", "/color").unwrap(), "red");
}

fn probes_decide_readiness_and_restarts(node: &Node) {
    let agent = node.0.field("node/node-1", ".status.addresses[0].address").unwrap();
    let every_second = |action: Value| merged(action, json!({"periodSeconds": 1, "timeoutSeconds": 60}));
    let probes = json!({
        "startupProbe": every_second(json!({"httpGet": {"scheme": "HTTPS", "host": agent, "port": 10250, "path": "/livez"}})),
        "readinessProbe": every_second(json!({"httpGet": {"port": 8080, "path": "/data/ready"}})),
        "livenessProbe": every_second(json!({"exec": {"command": ["test", "!", "-e", "/data/sick"]}})),
    });
    node.create("probed", json!({}), probes, &format!("rm -f /data/sick; {SERVE}"));
    let state = |path: &str| node.0.field("pod/probed", &format!(".status.containerStatuses[0].{path}"));
    node.is_told("probed", "Unhealthy", "statuscode: 404");
    assert_eq!(state("ready").unwrap(), "false");

    let data = format!("/var/lib/keelson/node/pods/{}/volumes/data", node.uid("probed"));
    node.shell(&format!("touch {data}/ready")).unwrap();
    eventually_is("true", || state("ready"));
    assert_eq!(state("restartCount").unwrap(), "0");
    node.shell(&format!("touch {data}/sick")).unwrap();
    eventually_is("1", || state("restartCount"));
}

fn hooks_run_around_the_container(node: &Node) {
    let say = |word| json!({"exec": {"command": ["sh", "-c", format!("echo {word} >>/host/said")]}});
    let pod = json!({
        "terminationGracePeriodSeconds": 120,
        "volumes": [{"name": "host", "hostPath": {"path": "/var/lib/hooks", "type": "DirectoryOrCreate"}}],
    });
    let container = json!({
        "lifecycle": {"postStart": say("postStart"), "preStop": say("preStop")},
        "volumeMounts": [{"name": "host", "mountPath": "/host"}],
    });
    node.create("hooked", pod, container, "trap 'echo TERM >>/host/said; exit' TERM; httpd -f -p 8080 -h / & wait");
    eventually_is("postStart", || node.read("hooked", "/host/said"));
    eventually_is("Running", || node.0.field("pod/hooked", ".status.phase"));
    node.0.kubectl(&["delete", "pod", "hooked", "--timeout", "120s"]).succeeds();
    assert_eq!(node.shell("cat /var/lib/hooks/said").unwrap(), "postStart\npreStop\nTERM");
}

fn limits_reach_the_kernel(node: &Node) {
    let resources = json!({"requests": {"memory": "16Mi"}, "limits": {"memory": "32Mi"}});
    let script = "printf hungry >/dev/termination-log; exec dd if=/dev/zero of=/dev/null bs=64M count=1";
    node.create("greedy", json!({"restartPolicy": "Never"}), json!({"resources": resources}), script);
    let end = |path: &str| node.0.field("pod/greedy", &format!(".status.containerStatuses[0].state.terminated.{path}"));
    eventually_is("137", || end("exitCode"));
    assert_eq!(node.0.field("pod/greedy", ".status.qosClass").unwrap(), "Burstable");
    assert_eq!(end("message").unwrap(), "hungry");

    node.create("modest", json!({}), json!({"resources": resources}), SERVE);
    node.runs("modest");
    assert_eq!(node.memory_limit(&format!("pod{}", node.uid("modest"))).unwrap(), (32 << 20).to_string());
}

fn a_runtime_class_picks_the_handler(node: &Node) {
    for handler in ["runc", "absent"] {
        node.0.apply(&format!(
            "---\n{{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {{name: {handler}}}, handler: {handler}}}"
        ));
        node.create(handler, json!({"runtimeClassName": handler}), json!({}), SERVE);
    }
    node.runs("runc");
    node.is_told("absent", "FailedCreatePodSandBox", r#"no runtime for "absent""#);
}

fn what_is_not_honoured_is_told(node: &Node) {
    let share = json!([{"name": "disk", "nfs": {"server": "files.test", "path": "/"}}]);
    node.create("refused", json!({"volumes": share}), json!({}), SERVE);
    node.is_told("refused", "UnsupportedField", "spec.volumes[0].nfs");
    eventually_is("Failed", || node.0.field("pod/refused", ".status.phase"));
}
