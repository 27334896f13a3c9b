//! The gateway in a lab, with both of its APIs on one address.

use keelson_e2e::{Lab, Run, eventually, eventually_is};
use keelson_pki::{Authority, Subject};
use serde_json::json;

use super::two_pods;

const OBJECTS: &str = "---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: old},
 spec: {tls: [{hosts: [old.test], secretName: old}], defaultBackend: {service: {name: web, port: {number: 80}}}}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: front},
 spec: {gatewayClassName: keelson, listeners: [{name: http, protocol: HTTP, port: 8000}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: new},
 spec: {parentRefs: [{name: front}], rules: [{matches: [{path: {value: /app}}], backendRefs: [{name: web, port: 80}],
   filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}}]}]}}
";

#[test]
fn an_ingress_and_a_gateway_are_served_through_a_new_certificate_and_the_loss_of_a_node() {
    let lab = Lab::with_nodes(&["--nodes", "2"]);
    two_pods(&lab);
    lab.apply(OBJECTS);
    lab.kubectl(&["wait", "gateway/front", "--for=condition=Programmed", "--timeout=120s"]).succeeds();
    let front = lab.field("gateway/front", ".status.addresses[0].value").unwrap();
    eventually_is(front.as_str(), || lab.field("ingress/old", ".status.loadBalancer.ingress[0].ip"));
    eventually_is(true, || Ok(lab.field("events", ".items[*].message")?.contains("there is no Secret default/old")));

    let fetch = |flags: &[&str]| lab.exec(&["curl", "-fsS", "-m", "5"]).args(flags).attempt();
    for name in ["first", "second"] {
        let authority = Authority::generate(name).unwrap();
        let issued = authority.issue(&Subject::server("old", ["old.test"])).unwrap();
        std::fs::write(lab.home().join(name), authority.certificate_pem()).unwrap();
        let data = json!({"tls.crt": issued.certificate, "tls.key": issued.key});
        lab.apply(&json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": {"name": "old"}, "stringData": data}).to_string());
        let flags = [
            "--cacert",
            name,
            "--resolve",
            &format!("old.test:443:{front}"),
            "-w",
            "%{http_version}",
            "-o",
            "/dev/null",
        ];
        eventually_is("2", || fetch(&[&flags[..], &["https://old.test/"]].concat()));
    }

    let url = format!("http://{front}:8000/app/?[1-20]");
    eventually(|| fetch(&["--fail-early", &url]));
    let holds = |node: &&str| {
        lab.on_node(node, &["ip", "route", "show", "table", "local"]).succeeds().contains(&format!("{front} "))
    };
    let holder = eventually(|| {
        Vec::from_iter(["node-1", "node-2"].into_iter().filter(holds))
            .try_into()
            .map(|[only]: [&str; 1]| only)
            .map_err(|all| format!("{all:?}"))
    });
    lab.fault(&format!("isolate {holder}"));
    eventually_is(if holder == "node-1" { "v2" } else { "v1" }, || super::pages(&lab, &format!("{front}:8000/app")));
}
