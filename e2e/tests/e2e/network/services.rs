//! Services' traffic through our node agent.

use keelson_e2e::{IMAGE, Lab, NEXT_IMAGE, Run, eventually, eventually_is};
use serde_json::{Value, json};

use super::{pages, two_pods};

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

    // As a firewall's reload does.
    lab.on_node("node-2", &["nft", "flush", "ruleset"]).succeeds();
    eventually_is("v1 v2", || pages(&lab, "10.200.0.102:30080"));

    publish(&lab, json!({"externalTrafficPolicy": "Local", "sessionAffinity": "ClientIP"}), &both);
    eventually_is("v2", || pages(&lab, "10.200.0.102:30080"));
    let chosen =
        eventually(|| pages(&lab, CLUSTER_IP).and_then(|seen| if seen.len() == 2 { Ok(seen) } else { Err(seen) }));
    lab.fault("restart node-1.nodeagent");
    assert_eq!(pages(&lab, CLUSTER_IP).unwrap(), chosen);

    // More than there are slots for.
    let crowd = Vec::from_iter((1..=20).map(|last| format!("10.244.9.{last}")));
    publish(&lab, json!({}), &Vec::from_iter(crowd.iter().map(|address| (address.as_str(), "node-2"))));
    eventually_is(true, || {
        Ok(lab.on_node("node-1", &["nft", "list", "ruleset"]).attempt()?.contains("19 : 10.244.9.20 . 8080"))
    });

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

#[test]
fn a_load_balancer_outlives_each_node_and_tells_where_it_has_endpoints() {
    let lab = Lab::with_nodes(&["--nodes", "2"]);
    two_pods(&lab);
    lab.apply(
        "---\n{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: LoadBalancer, loadBalancerIP: 10.200.0.50,
          externalTrafficPolicy: Local, healthCheckNodePort: 30100, selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}}",
    );
    eventually_is(true, || Ok(pages(&lab, "10.200.0.101:30100")?.contains(r#""localEndpoints":1"#)));
    let (holder, other) =
        if eventually(|| pages(&lab, "10.200.0.50")) == "v1" { ("node-1", "v2") } else { ("node-2", "v1") };
    // The node's own ports are not to be had there.
    lab.exec(&["curl", "-ksS", "-m", "5", "https://10.200.0.50:10250/healthz"]).fails_with("connect");
    lab.fault(&format!("lose-node {holder}"));
    eventually_is(other, || pages(&lab, "10.200.0.50"));
}
