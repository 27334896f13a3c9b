//! What the node agent makes of a pod's spec, as seen from inside real containers.

use std::fs;

use keelson_e2e::{IMAGE, Lab, Run, eventually, eventually_is};
use serde_json::{Value, json};

/// Serves the container's whole file system, which lets a test read it.
const SERVE: &str = "trap exit TERM; httpd -f -p 8080 -h / & wait";

#[test]
fn pods_get_what_they_ask_for_and_leave_nothing() {
    let node = Node(Lab::with_nodes(&["--nodes", "1"]));
    volumes_hold_their_sources_and_follow_them(&node);
    probes_decide_readiness_and_restarts(&node);
    hooks_run_around_the_container(&node);
    limits_reach_the_kernel(&node);
    what_is_not_honoured_is_told(&node);

    node.0.kubectl(&["delete", "pods", "--all", "--timeout", "120s"]).succeeds();
    node.becomes_empty();
}

#[test]
fn pods_outlive_faults_around_them() {
    let node = Node(Lab::with_nodes(&["--nodes", "1"]));
    node.create("web", json!({}), json!({}), &format!("echo run >>/data/runs; {SERVE}"));
    eventually_is("run", || node.read("web", "/data/runs"));

    node.kill("sandbox");
    eventually_is("run\nrun", || node.read("web", "/data/runs"));

    node.0.signal("apiserver-1", "STOP");
    node.kill("container");
    eventually_is("run\nrun\nrun", || node.shell("cat /var/lib/keelson/node/pods/*/volumes/data/runs"));
    node.0.signal("apiserver-1", "CONT");
    eventually_is("2", || node.0.field("pod/web", ".status.containerStatuses[0].restartCount"));

    // A process that the runtime knows nothing of must not hold the pod on the node.
    let stray = node.shell(&format!("{} | grep -v cpuset | tail -n 1", node.list_cgroups())).unwrap() + "/stray";
    assert!(stray.starts_with("/sys/fs/cgroup/"), "{stray}");
    node.shell(&format!("mkdir {stray}; sleep 3600 >/dev/null 2>&1 & echo $! >{stray}/cgroup.procs")).unwrap();
    node.0.kubectl(&["delete", "pod", "web", "--force"]).succeeds();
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
    eventually_is("Running", || node.0.field("pod/modest", ".status.phase"));
    let folders = format!("{} | grep burstable/pod{}", node.list_cgroups(), node.uid("modest"));
    let limits = format!("for at in $({folders}); do cat $at/memory.max $at/memory.limit_in_bytes; done; true");
    assert_eq!(node.shell(&limits).unwrap(), (32 << 20).to_string());
}

fn what_is_not_honoured_is_told(node: &Node) {
    node.create("warned", json!({}), json!({"resources": {"limits": {"ephemeral-storage": "1Mi"}}}), SERVE);
    node.is_told("warned", "UnsupportedField", "spec.containers[0].resources.limits.ephemeral-storage");
    eventually_is("Running", || node.0.field("pod/warned", ".status.phase"));

    let claim = json!([{"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}}]);
    node.create("refused", json!({"volumes": claim}), json!({}), SERVE);
    node.is_told("refused", "UnsupportedField", "spec.volumes[0].persistentVolumeClaim");
    eventually_is("Failed", || node.0.field("pod/refused", ".status.phase"));
}

/// A lab's only node.
struct Node(Lab);

impl Node {
    /// A pod of one container. Unless it has volumes of its own, it gets an emptyDir at `/data`.
    fn create(&self, name: &str, mut spec: Value, mut container: Value, script: &str) {
        if spec["volumes"].is_null() {
            spec["volumes"] = json!([{"name": "data", "emptyDir": {}}]);
            container["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
        }
        let container = merged(container, json!({"name": "app", "image": IMAGE, "command": ["sh", "-c", script]}));
        let spec = merged(spec, json!({"nodeName": "node-1", "containers": [container]}));
        self.0.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}).to_string());
    }

    fn uid(&self, pod: &str) -> String {
        self.0.field(&format!("pod/{pod}"), ".metadata.uid").unwrap()
    }

    fn read(&self, pod: &str, path: &str) -> Result<String, String> {
        let address = self.0.field(&format!("pod/{pod}"), ".status.podIP")?;
        if address.is_empty() {
            return Err(format!("{pod} has no address"));
        }
        self.0.exec(&["curl", "-fsS", "-m", "2", &format!("http://{address}:8080{path}")]).attempt()
    }

    fn shell(&self, script: &str) -> Result<String, String> {
        self.0.on_node("node-1", &["sh", "-c", script]).attempt()
    }

    /// Kills the running task of a kind: `sandbox` or `container`.
    fn kill(&self, kind: &str) {
        let of_kind = format!(r#"ctr containers list --quiet 'labels."io.cri-containerd.kind"=={kind}'"#);
        let running = self.shell(&format!(r#"ctr tasks list --quiet | grep -F "$({of_kind})""#)).unwrap();
        self.0.on_node("node-1", &["ctr", "tasks", "kill", "--signal", "KILL", &running]).succeeds();
    }

    #[track_caller]
    fn is_told(&self, pod: &str, reason: &str, text: &str) {
        let selector = format!("involvedObject.name={pod},reason={reason}");
        let query = ["get", "events", "--field-selector", &selector, "-o", "jsonpath={.items[*].message}"];
        eventually(|| {
            let messages = self.0.kubectl(&query).attempt()?;
            if messages.contains(text) { Ok(()) } else { Err(format!("{pod} was told {messages:?}")) }
        });
    }

    /// A command that prints each pod's cgroup, in each hierarchy.
    fn list_cgroups(&self) -> String {
        let flags = fs::read_to_string(format!("/proc/{}/cmdline", self.0.pids()["node-1.nodeagent"])).unwrap();
        let root = flags.split('\0').find_map(|flag| flag.strip_prefix("--cgroup-root=")).unwrap();
        format!("find /sys/fs/cgroup{root} /sys/fs/cgroup/*{root} -name 'pod*' -type d 2>/dev/null")
    }

    #[track_caller]
    fn becomes_empty(&self) {
        let leftovers = [
            "ctr containers list --quiet",
            "find /var/lib/keelson/node/pods /var/log/pods -mindepth 1",
            "find /var/lib/cni/networks -name '10.*'",
            "grep /var/lib/keelson/node /proc/self/mountinfo",
            &self.list_cgroups(),
            "true",
        ];
        eventually_is("", || self.shell(&leftovers.join("; ")));
    }
}

fn merged(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}
