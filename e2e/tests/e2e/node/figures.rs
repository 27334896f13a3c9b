//! What the agent tells monitoring, and whom it tells.

use keelson_e2e::{Run, eventually, eventually_is};
use serde_json::{Value, json};

use super::{Node, SERVE};

#[test]
fn a_token_reads_the_figures_that_its_role_allows() {
    let node = Node::with(&[]);
    let script = format!(
        "dd if=/dev/zero of=/dev/shm/held bs=1M count=20; dd if=/dev/zero of=/data/held bs=1M count=3; {SERVE}"
    );
    node.create("web", json!({}), json!({"resources": {"limits": {"memory": "64Mi"}}}), &script);
    eventually_is("v1", || node.read("web", "/www/index.html"));
    node.runs("web");

    node.0
        .kubectl(&["create", "clusterrole", "watcher", "--verb", "get", "--resource", "nodes/stats,nodes/metrics"])
        .succeeds();
    node.0
        .kubectl(&[
            "create",
            "clusterrolebinding",
            "watcher",
            "--clusterrole",
            "watcher",
            "--serviceaccount",
            "default:default",
        ])
        .succeeds();
    let token = node.0.kubectl(&["create", "token", "default"]).succeeds();
    let address = node.0.field("node/node-1", ".status.addresses[0].address").unwrap();
    let ask = |token: &str, path: &str| {
        let url = format!("https://{address}:10250{path}");
        node.0.exec(&["curl", "-fsSk", "--oauth2-bearer", token, &url]).attempt()
    };
    assert!(ask("forged", "/stats/summary").unwrap_err().contains("error: 401"));
    for path in ["/pods", "/containerLogs/default/web/app", "/exec/default/web/app?command=true&output=1"] {
        assert!(ask(&token, path).unwrap_err().contains("error: 403"), "{path}");
    }

    let summary: Value = serde_json::from_str(&eventually(|| ask(&token, "/stats/summary"))).unwrap();
    let number = |pointer: &str| summary.pointer(pointer).and_then(Value::as_u64).expect(pointer);
    let used = number("/pods/0/containers/0/memory/workingSetBytes");
    assert!(used >= 20 << 20 && number("/pods/0/memory/workingSetBytes") >= 20 << 20);
    assert_eq!(used + number("/pods/0/containers/0/memory/availableBytes"), 64 << 20);
    assert!(number("/pods/0/ephemeral-storage/usedBytes") >= 3 << 20 && number("/pods/0/cpu/usageCoreNanoSeconds") > 0);
    assert!(number("/node/memory/workingSetBytes") > used && number("/node/cpu/usageNanoCores") > 0);

    let metrics = ask(&token, "/metrics/resource").unwrap();
    let series = r#"container_memory_working_set_bytes{container="app",namespace="default",pod="web"} "#;
    let (value, time) = metrics.lines().find_map(|line| line.strip_prefix(series)?.split_once(' ')).expect(&metrics);
    assert!(value.parse::<u64>().unwrap() >= 20 << 20 && time.len() == "1700000000000".len(), "{metrics}");
}
