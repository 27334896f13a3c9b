//! The node agent, with the real containerd and kernel.

mod faults;
mod figures;
mod pods;
mod registry;
mod resources;
mod static_pods;

use std::fs;

use keelson_e2e::{IMAGE, Lab, Run, eventually, eventually_is};
use serde_json::{Value, json};

/// Serves the container's whole file system, which lets a test read it.
const SERVE: &str = "trap exit TERM; httpd -f -p 8080 -h / & wait";

/// A lab's only node.
struct Node(Lab);

impl Node {
    /// With these flags for its agent.
    fn with(flags: &[&str]) -> Self {
        let flags = Vec::from_iter(flags.iter().map(|flag| format!("--flag=nodeagent:{flag}")));
        Self(Lab::with_nodes(&Vec::from_iter(flags.iter().map(String::as_str).chain(["--nodes", "1"]))))
    }

    fn create(&self, name: &str, spec: Value, container: Value, script: &str) {
        self.0.apply(&pod(name, spec, container, script).to_string());
    }

    #[track_caller]
    fn runs(&self, pod: &str) {
        eventually_is("Running", || self.0.field(&format!("pod/{pod}"), ".status.phase"));
    }

    /// One field of a condition of an object such as `node/node-1`.
    fn condition(&self, object: &str, name: &str, field: &str) -> Result<String, String> {
        self.0.field(object, &format!(r#".status.conditions[?(@.type=="{name}")].{field}"#))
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

    /// A command that prints the cgroups whose name fits a pattern, in each hierarchy.
    fn list_cgroups(&self, pattern: &str) -> String {
        let flags = fs::read_to_string(format!("/proc/{}/cmdline", self.0.pids()["node-1.nodeagent"])).unwrap();
        let root = flags.split('\0').find_map(|flag| flag.strip_prefix("--cgroup-root=")).unwrap();
        format!("find /sys/fs/cgroup{root} /sys/fs/cgroup/*{root} -name '{pattern}' -type d 2>/dev/null")
    }

    fn memory_limit(&self, cgroup: &str) -> Result<String, String> {
        self.shell(&format!(
            "for at in $({}); do cat $at/memory.max $at/memory.limit_in_bytes; done; true",
            self.list_cgroups(cgroup)
        ))
    }

    #[track_caller]
    fn becomes_empty(&self) {
        let leftovers = [
            "ctr containers list --quiet",
            "find /var/lib/keelson/node/pods /var/log/pods -mindepth 1",
            "find /var/lib/cni/networks -name '10.*'",
            "grep /var/lib/keelson/node /proc/self/mountinfo",
            "ip -brief link show master cni0",
            "ip netns list",
            &self.list_cgroups("pod*"),
            "true",
        ];
        eventually_is("", || self.shell(&leftovers.join("; ")));
    }
}

/// A pod of one container. Unless it has volumes of its own, it gets an emptyDir at `/data`.
fn pod(name: &str, mut spec: Value, mut container: Value, script: &str) -> Value {
    if spec["volumes"].is_null() {
        spec["volumes"] = json!([{"name": "data", "emptyDir": {}}]);
        container["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    }
    let container = merged(json!({"name": "app", "image": IMAGE, "command": ["sh", "-c", script]}), container);
    let spec = merged(spec, json!({"nodeName": "node-1", "containers": [container]}));
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

fn merged(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}
