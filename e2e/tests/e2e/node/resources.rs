//! Allocatable, eviction, resizing and unused images.

use std::fs;

use keelson_api::Quantity;
use keelson_e2e::{Lab, Run, eventually, eventually_is};
use serde_json::{Value, json};

use super::{Node, SERVE, merged};

const MIB: i64 = 1 << 20;

/// Its pods together are held to 700 MiB, of which 400 are allocatable.
fn small_node() -> Node {
    let memory = fs::read_to_string("/proc/meminfo").unwrap();
    let total = memory.split_whitespace().nth(1).unwrap().parse::<i64>().unwrap() << 10;
    Node::with(&[
        "--kube-reserved=cpu=100m,memory=100Mi,ephemeral-storage=1Gi",
        &format!("--system-reserved=cpu=150m,memory={}", total - 800 * MIB),
        "--eviction-hard=memory.available<300Mi",
        "--eviction-pressure-transition-seconds=1",
    ])
}

/// A pod that fills memory which the kernel cannot take back.
fn hold(node: &Node, name: &str, spec: Value, resources: Value, mebibytes: u32) {
    let volumes = ["a", "b"].map(|name| json!({"name": name, "emptyDir": {"medium": "Memory"}}));
    let mounts = ["a", "b"].map(|name| json!({"name": name, "mountPath": format!("/{name}")}));
    let script = format!("for at in a b; do dd if=/dev/zero of=/$at/held bs=512K count={mebibytes}; done; {SERVE}");
    node.create(
        name,
        merged(spec, json!({"volumes": volumes})),
        json!({"resources": resources, "volumeMounts": mounts}),
        &script,
    );
    eventually_is("v1", || node.read(name, "/www/index.html"));
}

#[test]
fn a_node_promises_what_is_left_and_evicts_the_least_deserving_first() {
    let node = small_node();
    let status = &node.0.get(&["node/node-1"])["status"];
    let amount = |list: &str, name: &str| status[list][name].as_str().unwrap().parse::<Quantity>().unwrap();
    let withheld = |name| amount("capacity", name) - amount("allocatable", name);
    assert_eq!((withheld("cpu").milli_value(), withheld("ephemeral-storage").value()), (250, (1024 + 256) * MIB));
    assert_eq!(amount("allocatable", "memory").value(), 400 * MIB);
    assert_eq!(node.memory_limit("kubepods").unwrap(), (700 * MIB).to_string());
    node.create("large", json!({}), json!({"resources": {"requests": {"memory": "401Mi"}}}), SERVE);
    eventually_is("OutOfmemory", || node.0.field("pod/large", ".status.reason"));

    // The more a pod holds, the better its class: size alone would give the opposite order.
    hold(&node, "guaranteed", json!({}), json!({"limits": {"cpu": "500m", "memory": "100Mi"}}), 60);
    hold(&node, "burstable", json!({}), json!({"requests": {"memory": "40Mi"}}), 50);
    hold(&node, "best-effort", json!({}), json!({}), 40);
    hold(&node, "critical", json!({"priorityClassName": "system-node-critical"}), json!({}), 450);
    eventually_is("TerminationByKubelet", || node.condition("pod/guaranteed", "DisruptionTarget", "reason"));
    node.is_told("guaranteed", "Evicted", "The node was low on resource: memory.");
    let mut events = node.0.get(&["events", "--field-selector", "reason=Evicted"])["items"].as_array().unwrap().clone();
    events.sort_by_key(|event| event["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap());
    let order = Vec::from_iter(events.iter().map(|event| &event["involvedObject"]["name"]));
    assert_eq!(order, ["best-effort", "burstable", "guaranteed"]);

    eventually_is("node.kubernetes.io/memory-pressure", || node.0.field("node/node-1", ".spec.taints[*].key"));
    node.create("late", json!({}), json!({}), SERVE);
    node.is_told("late", "Evicted", "the node has the condition MemoryPressure");
    assert_eq!(node.0.field("pod/critical", ".status.phase").unwrap(), "Running");
    node.0.kubectl(&["delete", "pod", "critical"]).succeeds();
    eventually_is("", || node.0.field("node/node-1", ".spec.taints"));
}

#[test]
fn a_pod_that_fills_the_disk_or_its_own_share_is_evicted() {
    let node = Node::with(&["--eviction-hard=nodefs.available<24Mi"]);
    node.shell("mount -t tmpfs -o size=64m tmpfs /var/lib/keelson/node").unwrap();
    node.0.fault("restart node-1.nodeagent");
    eventually_is("40Mi", || node.0.field("node/node-1", ".status.allocatable.ephemeral-storage"));
    let fill = |name, resources: Value, mebibytes: u32| {
        let script = format!("dd if=/dev/zero of=/data/held bs=1M count={mebibytes}; {SERVE}");
        node.create(name, json!({}), json!({"resources": resources}), &script);
    };
    fill("modest", json!({"limits": {"ephemeral-storage": "8Mi"}}), 4);
    fill("bounded", json!({"limits": {"ephemeral-storage": "1Mi"}}), 2);
    node.is_told("bounded", "Evicted", "over its limit of 1Mi");
    assert_eq!(node.condition("node/node-1", "DiskPressure", "status").unwrap(), "False");

    fill("greedy", json!({}), 48);
    node.is_told("greedy", "Evicted", "The node was low on resource: ephemeral-storage.");
    eventually_is("True", || node.condition("node/node-1", "DiskPressure", "status"));
    eventually_is("Failed Failed Running", || node.0.field("pods", ".items[*].status.phase"));
}

#[test]
fn a_resize_waits_for_room_on_the_node_and_in_the_container() {
    let node = small_node();
    let sized = |memory: &str| json!({"requests": {"memory": memory}, "limits": {"memory": memory}});
    let resize = |memory| {
        let patch = json!({"spec": {"containers": [{"name": "app", "resources": sized(memory)}]}}).to_string();
        node.0.kubectl(&["patch", "pod", "elastic", "--subresource", "resize", "-p", &patch]).succeeds();
    };
    let has = |mebibytes: i64| {
        eventually_is(format!("{mebibytes}Mi"), || {
            node.0.field("pod/elastic", ".status.containerStatuses[0].resources.limits.memory")
        });
        eventually_is((mebibytes * MIB).to_string(), || node.memory_limit(&format!("pod{}", node.uid("elastic"))));
    };
    hold(&node, "elastic", json!({}), sized("100Mi"), 40);
    hold(&node, "neighbour", json!({}), sized("250Mi"), 0);
    resize("200Mi");
    eventually_is("Deferred", || node.condition("pod/elastic", "PodResizePending", "reason"));
    node.0.fault("restart node-1.nodeagent");
    eventually(|| node.0.kubectl(&["exec", "elastic", "--", "true"]).attempt());
    has(100);
    node.0.kubectl(&["delete", "pod", "neighbour"]).succeeds();
    has(200);

    resize("24Mi");
    eventually_is("Error", || node.condition("pod/elastic", "PodResizeInProgress", "reason"));
    node.is_told("elastic", "ResizeError", "uses more memory than its new limit of 24Mi");
    node.0.kubectl(&["exec", "elastic", "--", "rm", "/a/held", "/b/held"]).succeeds();
    has(24);
    eventually_is("", || node.condition("pod/elastic", "PodResizeInProgress", "status"));
    assert_eq!(node.0.field("pod/elastic", ".status.containerStatuses[0].restartCount").unwrap(), "0");
}

#[test]
fn images_go_when_they_are_unused() {
    let node = Node(Lab::up(&["--isolated", "--nodes", "1", "--flag", "nodeagent:--image-maximum-gc-age-seconds=1"]));
    // The pod names its image before that is there, and so keeps it.
    node.create("user", json!({}), json!({"imagePullPolicy": "Never"}), SERVE);
    node.is_told("user", "Failed", "is not present");
    node.0.import_images();
    node.runs("user");
    let images = || node.shell("ctr images list --quiet | grep -oE 'web:v.|pause' | sort -u | xargs");
    eventually_is("pause web:v1", images);
    node.0.kubectl(&["delete", "pod", "user"]).succeeds();
    eventually_is("pause", images);
}
