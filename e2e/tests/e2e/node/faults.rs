//! Pods while the things around them fail.

use std::thread::sleep;
use std::time::Duration;

use keelson_e2e::{Run, eventually_is};
use serde_json::json;

use super::{Node, SERVE, pod};

#[test]
fn pods_outlive_faults_around_them() {
    let node = Node::with(&[]);
    node.create("web", json!({}), json!({}), &format!("echo run >>/data/runs; {SERVE}"));
    eventually_is("run", || node.read("web", "/data/runs"));

    node.0.fault("restart node-1.containerd");
    node.0.fault("restart node-1.nodeagent");
    eventually_is("run", || node.0.kubectl(&["exec", "web", "--", "cat", "/data/runs"]).attempt());

    node.kill("sandbox");
    eventually_is("run\nrun", || node.read("web", "/data/runs"));

    node.0.signal("apiserver-1", "STOP");
    node.kill("container");
    eventually_is("run\nrun\nrun", || node.shell("cat /var/lib/keelson/node/pods/*/volumes/data/runs"));
    node.0.signal("apiserver-1", "CONT");
    eventually_is("2", || node.0.field("pod/web", ".status.containerStatuses[0].restartCount"));

    // A process that the runtime knows nothing of must not hold the pod on the node.
    let stray = node.shell(&format!("{} | grep -v cpuset | tail -n 1", node.list_cgroups("pod*"))).unwrap() + "/stray";
    assert!(stray.starts_with("/sys/fs/cgroup/"), "{stray}");
    node.shell(&format!("mkdir {stray}; sleep 3600 >/dev/null 2>&1 & echo $! >{stray}/cgroup.procs")).unwrap();
    node.0.kubectl(&["delete", "pod", "web", "--force"]).succeeds();
    node.becomes_empty();
}

#[test]
fn two_hundred_pods_leave_nothing_though_the_agent_keeps_dying() {
    const WAVES: usize = 10;
    const PODS: usize = 20;
    let (node, mut random) = (Node::with(&[]), fastrand::Rng::with_seed(1));
    let volumes = json!([{"name": "data", "emptyDir": {"medium": "Memory"}}]);
    let mounts = json!([{"name": "data", "mountPath": "/data", "subPath": "part"}]);
    let mut kill_soon = || {
        sleep(Duration::from_millis(random.u64(..2500)));
        node.0.fault("restart node-1.nodeagent");
    };
    for wave in 0..WAVES {
        let spec = json!({"volumes": volumes, "restartPolicy": "OnFailure", "terminationGracePeriodSeconds": 1});
        let make = |at: usize| {
            pod(&format!("p-{wave}-{at}"), spec.clone(), json!({"volumeMounts": mounts}), [SERVE, "true"][at % 2])
        };
        node.0.apply(
            &json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter((0..PODS).map(make))}).to_string(),
        );
        kill_soon();
        // The others are deleted wherever their start has got to.
        if wave % 3 == 0 {
            eventually_is(0, || Ok(node.0.field("pods", ".items[*].status.phase")?.matches("Pending").count()));
        }
        let force = format!("--force={}", wave % 2 == 1);
        node.0.kubectl(&["delete", "pods", "--all", "--wait=false", &force]).succeeds();
        kill_soon();
    }
    eventually_is("", || node.0.field("pods", ".items[*].metadata.name"));
    node.becomes_empty();
}
