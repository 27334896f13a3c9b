//! Upstream's programs in a lab. They must be in `PATH`; `scripts/test` sees to that.

use keelson_e2e::{IMAGE, Lab, Run, eventually_is};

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
