//! Real traffic between pods, through Services, and through the gateway.

mod gateway;
mod policies;
mod services;

use std::collections::BTreeSet;

use keelson_e2e::{IMAGE, Lab, NEXT_IMAGE, Run, eventually_is};

/// The different pages that 20 connections get.
fn pages(lab: &Lab, address: &str) -> Result<String, String> {
    let pages =
        lab.exec(&["curl", "-fsS", "-m", "1", "--fail-early", &format!("http://{address}/?[1-20]")]).attempt()?;
    Ok(Vec::from_iter(BTreeSet::from_iter(pages.lines())).join(" "))
}

/// The pod `v1` on the first node, and `v2` on the second. Each serves its name, and has the label `app=web`.
fn two_pods(lab: &Lab) {
    for (name, node, image) in [("v1", "node-1", IMAGE), ("v2", "node-2", NEXT_IMAGE)] {
        lab.apply(&format!(
            "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, labels: {{app: web}}}},
              spec: {{nodeName: {node}, containers: [{{name: web, image: '{image}'}}]}}}}"
        ));
    }
    eventually_is(["v1", "v2"], || lab.pages());
}

#[test]
fn pods_of_nodes_in_different_subnets_meet_through_a_tunnel() {
    let lab = Lab::with_nodes(&["--nodes", "2"]);
    two_pods(&lab);
    for (node, address) in [("node-1", "10.200.0.101"), ("node-2", "10.200.0.102")] {
        let script = format!(
            "ip address add {address}/32 dev eth0 && ip address delete {address}/24 dev eth0 && ip route add 10.200.0.0/24 dev eth0"
        );
        lab.on_node(node, &["sh", "-c", &script]).succeeds();
        lab.fault(&format!("restart {node}.nodeagent"));
        eventually_is(true, || Ok(lab.on_node(node, &["ip", "route"]).attempt()?.contains("dev keelson-vxlan")));
    }
    // A long transfer shows a wrong MTU.
    let url = format!("http://{}:8080/busybox", lab.field("pod/v2", ".status.podIP").unwrap());
    lab.kubectl(&["exec", "v2", "--", "cp", "/bin/busybox", "/www/"]).succeeds();
    let script = format!("timeout 20 wget -qO- {url} | cmp - /bin/busybox && echo same");
    eventually_is("same", || lab.kubectl(&["exec", "v1", "--", "sh", "-c", &script]).attempt());
    lab.on_node("node-1", &["curl", "-fsS", "-m", "20", "-o", "/dev/null", &url]).succeeds();
}
