//! Random NetworkPolicies on real pods, against a model of what they should allow.

use std::collections::BTreeSet;

use keelson_e2e::{IMAGE, Lab, Run, eventually, eventually_is};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

const NAMESPACES: [&str; 2] = ["east", "west"];
const APPS: [&str; 2] = ["a", "b"];
const PORTS: [u16; 2] = [8080, 9090];

struct Pod {
    name: String,
    namespace: &'static str,
    app: &'static str,
    /// The one of [`PORTS`] that it calls `web`.
    web: u16,
    address: String,
    service: String,
}

enum Peer {
    /// A namespace and an app. With no namespace, the policy's own.
    Pods(Option<Option<&'static str>>, Option<&'static str>),
    /// Every address but that of the pod with this number.
    AllBut(usize),
}

enum Port {
    Range(u16, u16),
    Named,
    OfUdp,
}

type Rule = (Vec<Peer>, Vec<Port>);

struct Policy {
    namespace: &'static str,
    app: Option<&'static str>,
    is_egress: bool,
    rules: Vec<Rule>,
}

fn draw(random: &mut StdRng, pods: usize) -> Policy {
    let one_of = |random: &mut StdRng, names: [&'static str; 2]| names.get(random.random_range(0..3)).copied();
    let rule = |random: &mut StdRng| {
        let peers = Vec::from_iter((0..random.random_range(0..3)).map(|_| match random.random_range(0..4) {
            0 => Peer::AllBut(random.random_range(0..pods)),
            1 => Peer::Pods(None, one_of(random, APPS)),
            _ => Peer::Pods(Some(one_of(random, NAMESPACES)), one_of(random, APPS)),
        }));
        let ports = (0..random.random_range(0..3)).map(|_| match random.random_range(0..4) {
            0 => Port::Range(8080, 8080),
            1 => Port::Range(9000, 9100),
            2 => Port::Named,
            _ => Port::OfUdp,
        });
        (peers, ports.collect())
    };
    let rules = (0..random.random_range(0..3)).map(|_| rule(random)).collect();
    Policy {
        namespace: NAMESPACES.choose(random).unwrap(),
        app: one_of(random, APPS),
        is_egress: random.random(),
        rules,
    }
}

fn manifest(number: usize, policy: &Policy, pods: &[Pod]) -> Value {
    let having = |key: &str, value: Option<&str>| value.map_or(json!({}), |value| json!({"matchLabels": {key: value}}));
    let peer = |peer: &Peer| match peer {
        Peer::AllBut(number) => {
            json!({"ipBlock": {"cidr": "10.0.0.0/8", "except": [format!("{}/32", pods[*number].address)]}})
        }
        Peer::Pods(namespace, app) => {
            json!({"namespaceSelector": namespace.map(|it| having("kubernetes.io/metadata.name", it)), "podSelector": having("app", *app)})
        }
    };
    let port = |port: &Port| match port {
        Port::Range(first, last) => json!({"port": first, "endPort": last}),
        Port::Named => json!({"port": "web"}),
        Port::OfUdp => json!({"protocol": "UDP"}),
    };
    let (word, field, side) =
        if policy.is_egress { ("Egress", "egress", "to") } else { ("Ingress", "ingress", "from") };
    let rules = policy.rules.iter().map(|(peers, ports)| json!({side: Vec::from_iter(peers.iter().map(peer)), "ports": Vec::from_iter(ports.iter().map(port))}));
    json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"namespace": policy.namespace, "name": format!("p{number}")},
        "spec": {"podSelector": having("app", policy.app), "policyTypes": [word], field: Vec::from_iter(rules)},
    })
}

/// Both ends must consent. One that no policy selects does.
fn allows(policies: &[Policy], pods: &[Pod], from: usize, to: usize, port: u16) -> bool {
    [(true, from, to), (false, to, from)].into_iter().all(|(is_egress, own, other)| {
        let is = |wanted: Option<&str>, actual| wanted.is_none_or(|wanted| wanted == actual);
        let selects = |it: &&Policy| {
            it.is_egress == is_egress && it.namespace == pods[own].namespace && is(it.app, pods[own].app)
        };
        let is_peer = |peer: &Peer| match peer {
            Peer::AllBut(number) => *number != other,
            Peer::Pods(namespace, app) => {
                is(namespace.unwrap_or(Some(pods[own].namespace)), pods[other].namespace) && is(*app, pods[other].app)
            }
        };
        let is_port = |stated: &Port| match stated {
            Port::Range(first, last) => (*first..=*last).contains(&port),
            Port::Named => pods[to].web == port,
            Port::OfUdp => false,
        };
        let mut rules = policies.iter().filter(selects).flat_map(|policy| &policy.rules);
        !policies.iter().any(|it| selects(&it))
            || rules.any(|(peers, ports)| {
                (peers.is_empty() || peers.iter().any(is_peer)) && (ports.is_empty() || ports.iter().any(is_port))
            })
    })
}

fn start_pods(lab: &Lab) -> Vec<Pod> {
    NAMESPACES.into_iter().for_each(|name| _ = lab.kubectl(&["create", "namespace", name]).succeeds());
    let mut pods = Vec::new();
    for (number, (namespace, app, node)) in
        [(0, 0, 1), (0, 1, 1), (0, 1, 2), (1, 0, 1), (1, 1, 2)].into_iter().enumerate()
    {
        let (name, namespace, app, web) = (format!("p{number}"), NAMESPACES[namespace], APPS[app], PORTS[number % 2]);
        let metadata = json!({"namespace": namespace, "name": name, "labels": {"app": app, "own": name}});
        let command = ["sh", "-c", "httpd -p 9090 -h /www; httpd -f -p 8080 -h /www"];
        let container = json!({"name": "web", "image": IMAGE, "command": command, "ports": [{"name": "web", "containerPort": web}]});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": format!("node-{node}"), "containers": [container]}});
        let (service, ports) =
            (format!("10.96.7.{}", number + 1), PORTS.map(|port| json!({"name": format!("p{port}"), "port": port})));
        let spec = json!({"clusterIP": service, "selector": {"own": name}, "ports": ports});
        let objects =
            format!("{pod}\n{}", json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}));
        eventually(|| lab.kubectl(&["apply", "-f", "-"]).input(&objects).attempt());
        pods.push(Pod { name, namespace, app, web, address: String::new(), service });
    }
    lab.kubectl(&["wait", "pods", "-A", "--all", "--for=condition=Ready", "--timeout=120s"]).succeeds();
    for pod in &mut pods {
        pod.address =
            lab.kubectl(&["get", "pod", "-n", pod.namespace, &pod.name, "-o", "jsonpath={.status.podIP}"]).succeeds();
    }
    pods
}

/// Each pod tries each port of each other, directly and through its Service. Gives the tries that get through.
fn open(lab: &Lab, pods: &[Pod], tries: &[(usize, usize, String, u16)]) -> Result<BTreeSet<usize>, String> {
    let from = |number: usize| {
        let own = tries.iter().enumerate().filter(|(_, it)| it.0 == number);
        let script = own.map(|(index, (.., address, port))| {
            format!("(timeout 2 wget -qO /dev/null {address}:{port} && echo {index}) &\n")
        });
        let Pod { namespace, name, .. } = &pods[number];
        lab.kubectl(&["exec", "-n", namespace, name, "--", "sh", "-c", &(String::from_iter(script) + "wait")]).attempt()
    };
    let outputs: Result<Vec<String>, String> = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..pods.len()).map(|number| scope.spawn(move || from(number))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    Ok(outputs?.iter().flat_map(|output| output.lines()).map(|line| line.parse().unwrap()).collect())
}

#[test]
fn real_connections_are_those_that_the_model_allows_and_no_pod_starts_open() {
    let lab = Lab::with_nodes(&["--nodes", "2"]);
    let pods = start_pods(&lab);
    let pairs =
        (0..pods.len()).flat_map(|from| (0..pods.len()).map(move |to| (from, to))).filter(|(from, to)| from != to);
    let ways = pairs.flat_map(|(from, to)| [&pods[to].address, &pods[to].service].map(|address| (from, to, address)));
    let tries =
        Vec::from_iter(ways.flat_map(|(from, to, address)| PORTS.map(|port| (from, to, address.clone(), port))));
    let mut outcomes = BTreeSet::new();
    for seed in 0..8 {
        let mut random = StdRng::seed_from_u64(seed);
        let policies = Vec::from_iter((0..4).map(|_| draw(&mut random, pods.len())));
        lab.kubectl(&["delete", "networkpolicies", "-A", "--all"]).succeeds();
        let manifests = String::from_iter(
            policies.iter().enumerate().map(|(number, it)| format!("{}\n", manifest(number, it, &pods))),
        );
        eprintln!("seed {seed}:\n{manifests}");
        lab.apply(&manifests);
        let allowed =
            tries.iter().enumerate().filter(|(_, (from, to, _, port))| allows(&policies, &pods, *from, *to, *port));
        let allowed = BTreeSet::from_iter(allowed.map(|(index, _)| index));
        eventually_is(allowed.clone(), || open(&lab, &pods, &tries));
        outcomes.insert(allowed);
    }
    assert!(outcomes.len() >= 7, "the seeds must differ in what they allow");

    // Its first act is to connect, and its policy is made in the same breath.
    lab.kubectl(&["delete", "networkpolicies", "-A", "--all"]).succeeds();
    lab.apply(&format!(
        "---\n{{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {{name: shut}}, spec: {{policyTypes: [Egress]}}}}
---\n{{apiVersion: v1, kind: Pod, metadata: {{name: eager}}, spec: {{restartPolicy: Never,
  containers: [{{name: a, image: '{IMAGE}', command: [sh, -c, 'timeout 1 wget -qO- {}:8080; exit $?']}}]}}}}",
        pods[0].address
    ));
    let timed_out = "143";
    eventually_is(timed_out, || lab.field("pod/eager", ".status.containerStatuses[0].state.terminated.exitCode"));
}
