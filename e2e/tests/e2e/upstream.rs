//! Upstream's programs in a lab. They must be in `PATH`; `scripts/test` sees to that.

use std::collections::BTreeSet;

use keelson_e2e::{IMAGE, Lab, Run, eventually, eventually_is};
use serde_json::Value;

/// One object of each stored kind. `WHO` and `NUMBER` tell two sets apart.
const KINDS: &str = include_str!("kinds.yaml");

#[test]
fn upstreams_api_server_and_ours_read_what_the_other_wrote() {
    let lab = Lab::up(&["--isolated", "--nodes", "0", "--control-planes", "2", "--upstream", "apiserver-2"]);
    let servers = ["apiserver-1", "apiserver-2"];
    let mut written = BTreeSet::new();
    for (number, writer) in [1, 2].into_iter().zip(servers) {
        let manifests = KINDS.replace("WHO", writer).replace("NUMBER", &number.to_string());
        // The custom object has to wait for its definition.
        eventually(|| lab.kubectl_at(writer, &["apply", "--server-side", "-f", "-"]).input(&manifests).attempt());
        let read = |server| {
            lab.kubectl_at(server, &["get", "-f", "-", "-o", "json", "--show-managed-fields"])
                .input(&manifests)
                .attempt()
        };
        // A controller may write between the two reads.
        let objects = eventually(|| {
            let [ours, theirs] = servers
                .map(|server| read(server).map(|list| serde_json::from_str::<Value>(&list).unwrap()["items"].take()));
            let (ours, theirs) = (ours?, theirs?);
            match ours.as_array().unwrap().iter().zip(theirs.as_array().unwrap()).find(|(ours, theirs)| ours != theirs)
            {
                Some((ours, theirs)) => Err(format!("{writer} wrote it. Ours reads\n{ours}\nand theirs\n{theirs}")),
                None => Ok(ours),
            }
        });
        written.extend(objects.as_array().unwrap().iter().map(|object| object["kind"].as_str().unwrap().to_owned()));
    }
    let served =
        lab.kubectl_at("apiserver-2", &["api-resources", "--verbs", "create,watch", "--no-headers"]).succeeds();
    assert_eq!(written, served.lines().filter_map(|line| line.split(' ').next_back()).map(str::to_owned).collect());

    // Each knows what the other has given out.
    for (server, taken) in [("apiserver-1", "30002"), ("apiserver-2", "30001")] {
        let mut create =
            lab.kubectl_at(server, &["create", "service", "nodeport", "late", "--tcp", "80", "--node-port", taken]);
        create.fails_with("already allocated");
    }
    eventually_is(2, || Ok(lab.field("endpointslice/kubernetes", ".endpoints[*].addresses[0]")?.split(' ').count()));
}

#[test]
fn our_api_server_serves_a_cluster_of_upstreams_programs() {
    let lab = Lab::with_nodes(&["--nodes", "1", "--upstream", "store,scheduler,controller-manager,nodeagent"]);
    for (process, executable) in
        [("store-1", "etcd"), ("apiserver-1", "keelson-apiserver"), ("node-1.nodeagent", "kubelet")]
    {
        let status = lab.status(process).unwrap();
        assert_eq!([&status["executable"], &status["state"]], [executable, "ready"]);
    }

    lab.kubectl(&["create", "deployment", "web", "--image", IMAGE]).succeeds();
    lab.kubectl(&["expose", "deployment", "web", "--port", "80", "--target-port", "8080"]).succeeds();
    let address = lab.field("service/web", ".spec.clusterIP").unwrap();
    eventually_is("v1", || lab.exec(&["curl", "-fsS", "-m", "1", &address]).attempt());

    lab.keelson(&["store", "restore", "backup"]).fails_with("this lab's store is etcd");
    lab.fault("restart node-1.proxy");
    assert_eq!(lab.status("node-1.proxy").unwrap()["state"], "running");
}
