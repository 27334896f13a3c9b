//! Every port of a lab and every route, with no credential, a bad one, and each component's.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use base64::prelude::*;
use keelson_e2e::{IMAGE, Lab, Run, eventually_is};
use keelson_pki::{Authority, Subject};
use serde_json::Value;

use super::{authority, certify, kubectl, save};

/// A method, a URL, and what to call the route.
type Route = (&'static str, String, String);

const PROBES: &str = "healthz livez readyz";
const FOR_ALL_USERS: &str = "api apis healthz livez openapi/v2 openapi/v3 readyz selfsubjectaccessreviews selfsubjectreviews \
    selfsubjectrulesreviews version";
const REVIEWS: &str = "events subjectaccessreviews tokenreviews";

/// The names of the routes that let a client in. Each request has an empty message of gRPC, or is a dry run.
fn let_in(lab: &Lab, certificate: Option<&str>, routes: &[Route]) -> BTreeSet<String> {
    let request = |(method, url, name): &Route| {
        let shown = certificate.map(|file| format!("cert {file}\n")).unwrap_or_default();
        let call =
            if name.contains("pb.") || name.contains(".Peer/") { "header content-type:application/grpc\n" } else { "" };
        let report = format!("write-out \"%{{http_code}} %header{{grpc-status}}|{name}\\n\"");
        format!(
            "url {url}\nrequest {method}\n{shown}{call}insecure\nsilent\nnoproxy *\nmax-time 60\noutput /dev/null\n{report}\n"
        )
    };
    let config = save(lab, "requests", &Vec::from_iter(routes.iter().map(request)).join("next\n"));
    let answers = String::from_utf8(lab.exec(&["curl", "-K", &config]).output().unwrap().stdout).unwrap();
    assert_eq!(answers.lines().count(), routes.len());
    // No handshake, no user, no right, and the last two again as gRPC says them.
    let is_refusal = |answer: &str| ["000 ", "401 ", "403 ", "200 16", "200 7"].contains(&answer);
    answers
        .lines()
        .filter_map(|line| line.split_once('|'))
        .filter(|(answer, _)| !is_refusal(answer))
        .map(|(_, name)| name.to_owned())
        .collect()
}

fn names(lists: &[&str]) -> BTreeSet<String> {
    lists.iter().flat_map(|list| list.split_whitespace()).map(str::to_owned).collect()
}

fn routes(method: &'static str, address: &str, paths: &str) -> Vec<Route> {
    paths.split_whitespace().map(|path| (method, format!("https://{address}/{path}"), path.to_owned())).collect()
}

/// Each verb of each resource that discovery names, on somebody else's object.
fn api_routes(lab: &Lab, address: &str) -> Vec<Route> {
    let paths = "api apis healthz livez readyz version metrics openapi/v2 openapi/v3 openid/v1/jwks .well-known/openid-configuration";
    let mut all = routes("GET", address, paths);
    for version in kubectl(lab, "api-versions").succeeds().lines() {
        let root = format!("{}/{version}", if version == "v1" { "/api" } else { "/apis" });
        let served: Value = serde_json::from_str(&lab.kubectl(&["get", "--raw", &root]).succeeds()).unwrap();
        for resource in served["resources"].as_array().unwrap() {
            let name = resource["name"].as_str().unwrap();
            let (plural, part) = name.split_at(name.find('/').unwrap_or(name.len()));
            let collection =
                format!("{root}{}/{plural}", if resource["namespaced"] == true { "/namespaces/default" } else { "" });
            for verb in resource["verbs"].as_array().unwrap().iter().filter_map(Value::as_str) {
                let (method, is_of_one) = match verb {
                    "get" => ("GET", true),
                    "update" => ("PUT", true),
                    "patch" => ("PATCH", true),
                    "create" => ("POST", !part.is_empty()),
                    "delete" | "deletecollection" => ("DELETE", verb == "delete"),
                    _ => ("GET", false),
                };
                let one = if is_of_one { format!("/other{part}") } else { String::new() };
                // This watch is refused for its options, and so ends at once, but only after the user has been let in.
                let watch = if verb == "watch" { "&watch=1&resourceVersionMatch=Exact" } else { "" };
                all.push((method, format!("https://{address}{collection}{one}?dryRun=All{watch}"), name.to_owned()));
            }
        }
    }
    all
}

/// In the network of each process, all that listens beyond a node's own loopback.
fn listening(lab: &Lab) -> BTreeSet<String> {
    let of_process = |pid: u32| Command::new("nsenter").args(["-n", "-t", &pid.to_string(), "ss", "-Hltn"]).succeeds();
    let tables =
        Vec::from_iter(lab.pids().into_iter().filter(|(name, _)| name != "supervisor").map(|(_, pid)| of_process(pid)));
    let addresses = tables.iter().flat_map(|table| table.lines()).filter_map(|line| line.split_whitespace().nth(3));
    addresses.filter(|address| !address.starts_with("127.")).map(str::to_owned).collect()
}

#[test]
fn each_port_and_route_gives_a_credential_only_what_its_role_needs() {
    let lab = Lab::with_nodes(&["--nodes", "2", "--gitops"]);
    let root = Subject::client("admin").in_group("system:masters");
    let [expired, expired_for_store] = ["ca", "store-ca"]
        .map(|name| certify(&lab, name, &authority(&lab, name), &root.clone().valid_for(Duration::ZERO)));
    let foreign = certify(&lab, "foreign", &Authority::generate("keelson-default-ca").unwrap(), &root);
    let of_component = |name: &str| {
        let config =
            keelson_api::yaml::document(&std::fs::read(super::pki(&lab, &format!("{name}.kubeconfig"))).unwrap())
                .unwrap();
        let part = |field: &str| BASE64_STANDARD.decode(config["users"][0]["user"][field].as_str().unwrap()).unwrap();
        save(
            &lab,
            name,
            &String::from_utf8([part("client-certificate-data"), part("client-key-data")].concat()).unwrap(),
        )
    };
    let [admin, node, other_node, scheduler, manager, proxy, gateway] =
        ["admin", "node-1", "node-2", "scheduler", "controller-manager", "kube-proxy", "keelson-gateway"]
            .map(of_component);
    let [storage, gitops] = ["keelson-local-storage", "keelson-gitops"].map(of_component);
    let of_store = certify(&lab, "of-store", &authority(&lab, "store-ca"), &Subject::client("store-client"));
    kubectl(&lab, "create secret generic other").succeeds();
    let spec = format!(
        "{{nodeName: node-2, containers: [{{name: a, image: '{IMAGE}', envFrom: [secretRef: {{name: other}}]}}]}}"
    );
    lab.apply(&format!("---\n{{apiVersion: v1, kind: Pod, metadata: {{name: other}}, spec: {spec}}}"));
    eventually_is("Running", || lab.field("pod/other", ".status.phase"));

    let strangers = [None, Some(&*expired), Some(&*expired_for_store), Some(&*foreign)];
    let components = [&node, &scheduler, &manager, &proxy, &gateway, &storage, &gitops].map(|file| Some(file.as_str()));
    let mut seen = BTreeSet::new();
    for address in listening(&lab) {
        let port = address.rsplit(':').next().unwrap().to_owned();
        let (mut all, owner) = match port.as_str() {
            "2379" => (
                routes(
                    "POST",
                    &address,
                    "etcdserverpb.KV/Range etcdserverpb.Watch/Watch etcdserverpb.Maintenance/Snapshot",
                ),
                &of_store,
            ),
            "2380" => (
                routes("POST", &address, "keelson.store.v1.Peer/Describe keelson.store.v1.Peer/RequestVote"),
                &of_store,
            ),
            "10250" => (
                routes(
                    "GET",
                    &address,
                    "pods stats/summary metrics/resource containerLogs/default/other/a exec/default/other/a attach/default/other/a portForward/default/other",
                ),
                &admin,
            ),
            "10257" | "10259" | "10260" | "10261" | "10262" => (Vec::new(), &admin),
            // The API is walked below, the balancer only passes its bytes on, and names are for every pod to know.
            "6443" | "6440" | "53" => continue,
            _ => panic!("{address} listens, and nothing here says for whom"),
        };
        all.extend(routes("GET", &address, if port == "2380" { "" } else { "healthz livez readyz metrics" }));
        assert_eq!(let_in(&lab, Some(owner), &all).len(), all.len(), "{address}");
        for certificate in strangers.into_iter().chain(components) {
            let open = let_in(&lab, certificate, &all);
            assert!(open.is_subset(&names(&[PROBES])), "{address} gives {certificate:?} {open:?}");
        }
        seen.insert(port);
    }
    assert_eq!(seen, names(&["2379 2380 10250 10257 10259 10260 10261 10262"]));

    let address = lab.address("apiserver-1");
    let all = api_routes(&lab, &address);
    assert!(all.len() > 500, "{}", all.len());
    assert_eq!(let_in(&lab, None, &all), names(&[PROBES, "version"]));
    for certificate in [&expired, &foreign, &of_store] {
        assert_eq!(let_in(&lab, Some(certificate), &all), names(&[]));
    }
    let of_nodes = "certificatesigningrequests csidrivers csinodes endpoints localsubjectaccessreviews nodes nodes/status pods \
        pods/eviction pods/status runtimeclasses services";
    assert_eq!(let_in(&lab, Some(&node), &all), names(&[FOR_ALL_USERS, REVIEWS, of_nodes]));
    let of_proxies = "endpoints endpointslices events namespaces networkpolicies nodes pods servicecidrs services";
    assert_eq!(let_in(&lab, Some(&proxy), &all), names(&[FOR_ALL_USERS, of_proxies]));
    let writes =
        Vec::from_iter(all.iter().filter(|(method, _, name)| *method != "GET" && !name.starts_with("self")).cloned());
    let of_schedulers = "bindings leases pods pods/binding pods/status persistentvolumes persistentvolumeclaims resourceclaims resourceclaims/status";
    assert_eq!(let_in(&lab, Some(&scheduler), &writes), names(&[REVIEWS, of_schedulers]));
    assert_eq!(
        let_in(&lab, Some(&manager), &writes),
        names(&[REVIEWS, "leases secrets serviceaccounts serviceaccounts/token"])
    );
    let of_storage = "csidrivers events persistentvolumeclaims/status persistentvolumes storageclasses";
    assert_eq!(let_in(&lab, Some(&storage), &writes), names(&[of_storage]));
    let of_gitops = "customresourcedefinitions events gitsyncs/status leases serviceaccounts/token";
    assert_eq!(let_in(&lab, Some(&gitops), &writes), names(&[of_gitops]));

    let secret = routes("GET", &address, "api/v1/namespaces/default/secrets/other");
    assert_eq!([&other_node, &node, &scheduler].map(|file| let_in(&lab, Some(file), &secret).len()), [1, 0, 0]);
    let (of_tls, all) = ("api/v1/secrets?fieldSelector=type=kubernetes.io/tls", "api/v1/secrets");
    let by_name = "api/v1/namespaces/default/secrets/other?fieldSelector=type=kubernetes.io/tls";
    assert_eq!(
        let_in(&lab, Some(&gateway), &routes("GET", &address, &[of_tls, all, by_name].join(" "))),
        names(&[of_tls])
    );
    let watched =
        "/api/v1/watch/namespaces/default/secrets/other?fieldSelector=type=kubernetes.io/tls&timeoutSeconds=1";
    let seen = lab.kubectl(&["get", "--as=system:keelson-gateway", "--raw", watched]).attempt();
    assert_eq!(seen.unwrap_or_default(), "");
}
