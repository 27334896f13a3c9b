//! Services' traffic through our node agent, with EndpointSlices that the test writes.

use std::collections::BTreeSet;

use keelson_e2e::{IMAGE, Lab, NEXT_IMAGE, Run, eventually, eventually_is};
use serde_json::{Value, json};

const CLUSTER_IP: &str = "10.96.7.7";

/// Gives the Service `web` these further fields, and these endpoints by address and node.
fn publish(lab: &Lab, mut spec: Value, endpoints: &[(&str, &str)]) {
    let ports = |port| json!([{"name": "web", "port": port}, {"name": "datagrams", "port": port, "protocol": "UDP"}]);
    (spec["type"], spec["clusterIP"], spec["ports"]) = (json!("NodePort"), json!(CLUSTER_IP), ports(80));
    spec["ports"][0]["nodePort"] = json!(30080);
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec});
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "web", "labels": {"kubernetes.io/service-name": "web"}},
        "addressType": "IPv4",
        "ports": ports(8080),
        "endpoints": Vec::from_iter(endpoints.iter().map(|(ip, node)| json!({"addresses": [ip], "nodeName": node}))),
    });
    lab.apply(&format!("{service}\n{slice}"));
}

/// The different pages that 20 connections get.
fn pages(lab: &Lab, address: &str) -> Result<String, String> {
    let pages =
        lab.exec(&["curl", "-fsS", "-m", "1", "--fail-early", &format!("http://{address}/?[1-20]")]).attempt()?;
    Ok(Vec::from_iter(BTreeSet::from_iter(pages.lines())).join(" "))
}

#[test]
fn a_service_leads_to_its_endpoints() {
    let lab = Lab::with_nodes(&["--nodes", "2"]);
    publish(&lab, json!({}), &[]);
    let connect = || lab.exec(&["timeout", "1", "bash", "-c", &format!("exec 3<>/dev/tcp/{CLUSTER_IP}/80")]).attempt();
    for node in ["node-1", "node-2"] {
        eventually_is(true, || Ok(lab.on_node(node, &["nft", "list", "ruleset"]).attempt()?.contains(CLUSTER_IP)));
    }
    assert!(connect().unwrap_err().contains("Connection refused"));

    // Each pod asks the Service until it has reached itself, and asks for its name.
    for (name, node, image) in [("v1", "node-1", IMAGE), ("v2", "node-2", NEXT_IMAGE)] {
        let script = format!(
            "timeout 1 wget -qO- $WEB_SERVICE_HOST | grep {name} && nslookup web.default.svc.cluster.local | grep {CLUSTER_IP}"
        );
        let probe = json!({"exec": {"command": ["sh", "-c", script]}, "periodSeconds": 1, "timeoutSeconds": 5});
        let spec = json!({"nodeName": node, "containers": [{"name": "web", "image": image, "readinessProbe": probe}]});
        lab.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}).to_string());
    }
    eventually_is(["v1", "v2"], || lab.pages());
    let [first, second] = ["pod/v1", "pod/v2"].map(|pod| lab.field(pod, ".status.podIP").unwrap());
    let both = [(first.as_str(), "node-1"), (second.as_str(), "node-2")];
    publish(&lab, json!({}), &both);
    eventually_is("v1 v2", || pages(&lab, CLUSTER_IP));
    eventually_is("v1 v2", || pages(&lab, "10.200.0.102:30080"));
    lab.kubectl(&["wait", "pods", "--all", "--for=condition=Ready", "--timeout=120s"]).succeeds();

    publish(&lab, json!({"externalTrafficPolicy": "Local", "sessionAffinity": "ClientIP"}), &both);
    eventually_is("v2", || pages(&lab, "10.200.0.102:30080"));
    let chosen =
        eventually(|| pages(&lab, CLUSTER_IP).and_then(|seen| if seen.len() == 2 { Ok(seen) } else { Err(seen) }));
    lab.fault("restart node-1.nodeagent");
    assert_eq!(pages(&lab, CLUSTER_IP).unwrap(), chosen);

    // A flow that never pauses is refused only if the node forgets where it led. No host has this address.
    publish(&lab, json!({}), &[("10.200.0.99", "node-1")]);
    eventually_is(true, || Ok(pages(&lab, CLUSTER_IP).is_err()));
    let script = format!(
        "exec 3<>/dev/udp/{CLUSTER_IP}/80 && echo >&3 && kubectl delete endpointslice web &&
         until echo 2>&1 >&3 | grep refused; do sleep 0.2; done"
    );
    lab.exec(&["timeout", "120", "bash", "-c", &script]).succeeds();

    lab.keelson(&["node", "remove", "node-1"]).succeeds();
    publish(&lab, json!({}), &both[1..]);
    eventually_is("v2", || pages(&lab, CLUSTER_IP));
}
