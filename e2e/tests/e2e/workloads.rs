//! Pods as real containers: rollouts, logs, the network between nodes, and an agent that restarts.

use keelson_e2e::{IMAGE, Lab, NEXT_IMAGE, Run, eventually, eventually_is};

#[test]
fn a_rollout_replaces_every_pod_and_can_be_undone() {
    let lab = Lab::with_nodes(&["--nodes", "2"]);
    lab.kubectl(&["create", "deployment", "web", "--image", IMAGE, "--replicas", "3"]).succeeds();
    eventually_is(["v1"; 3], || lab.pages());

    lab.kubectl(&["set", "image", "deployment/web", &format!("web={NEXT_IMAGE}")]).succeeds();
    lab.kubectl(&["rollout", "status", "deployment/web", "--timeout", "120s"]).succeeds();
    eventually_is(["v2"; 3], || lab.pages());

    lab.kubectl(&["rollout", "undo", "deployment/web"]).succeeds();
    eventually_is(["v1"; 3], || lab.pages());

    lab.kubectl(&["delete", "deployment", "web"]).succeeds();
    eventually_is("", || lab.field("pods,replicasets", ".items[*].metadata.name"));
    for node in ["node-1", "node-2"] {
        eventually_is("", || lab.on_node(node, &["ctr", "tasks", "list", "--quiet"]).attempt());
    }
}

#[test]
fn a_pod_reaches_one_on_another_node_and_its_log_says_so() {
    let lab = Lab::with_nodes(&["--nodes", "2"]);
    lab.apply(&format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: server}},
          spec: {{nodeName: node-1, containers: [{{name: web, image: '{IMAGE}'}}]}}}}"
    ));
    eventually_is(["v1"], || lab.pages());
    let address = lab.field("pod/server", ".status.podIP").unwrap();

    // containerd 1.6 can lose the last lines of a container that exits at once.
    let script =
        format!("echo asking; until wget -qO- http://{address}:8080/ 2>/dev/null; do sleep 1; done; sleep 1; exit 3");
    lab.apply(&format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: client}},
          spec: {{nodeName: node-2, restartPolicy: Never,
                  containers: [{{name: ask, image: '{IMAGE}', command: [sh, -c, '{script}']}}]}}}}"
    ));
    eventually_is("Failed", || lab.field("pod/client", ".status.phase"));
    assert_eq!(lab.field("pod/client", ".status.containerStatuses[0].state.terminated.exitCode").unwrap(), "3");
    assert_eq!(lab.kubectl(&["logs", "client"]).succeeds(), "asking\nv1");
    assert_eq!(lab.outer_kubectl(&["logs", "client", "--tail", "1", "--follow"]).succeeds(), "v1");
}

#[test]
fn a_restarted_agent_adopts_what_runs() {
    let lab = Lab::with_nodes(&["--nodes", "1"]);
    lab.kubectl(&["run", "old", "--image", IMAGE]).succeeds();
    eventually_is("Running", || lab.field("pod/old", ".status.phase"));
    let container = || lab.field("pod/old", ".status.containerStatuses[0].containerID").unwrap();
    let before = container();

    lab.fault("kill node-1.nodeagent");
    eventually_is(["v1"], || lab.pages());
    lab.kubectl(&["run", "new", "--image", NEXT_IMAGE]).succeeds();

    lab.fault("heal");
    eventually_is(["v2", "v1"], || lab.pages());
    assert_eq!(container(), before);
    assert_eq!(lab.field("pod/old", ".status.containerStatuses[0].restartCount").unwrap(), "0");

    lab.kubectl(&["delete", "pod", "old", "--timeout", "120s"]).succeeds();
    let running = || lab.on_node("node-1", &["ctr", "tasks", "list", "--quiet"]).attempt();
    eventually(|| running().and_then(|ids| if ids.lines().any(|id| before.ends_with(id)) { Err(ids) } else { Ok(()) }));
}

#[test]
fn kubectl_runs_a_command_in_a_pod_and_fetches_its_page() {
    let lab = Lab::with_nodes(&["--nodes", "1"]);
    eventually(|| lab.kubectl(&["run", "web", "--image", IMAGE]).attempt());
    let page = || lab.kubectl(&["get", "--raw", "/api/v1/namespaces/default/pods/web:8080/proxy/"]).attempt();
    eventually_is("v1", page);
    let curl = |path: &str, flags: &[&str]| {
        let [authority, certificate, key] =
            ["ca.crt", "admin.crt", "admin.key"].map(|file| lab.folder().join("pki").join(file));
        let mut curl = lab.exec(&[
            "curl",
            "-si",
            "--http1.1",
            &format!("https://10.200.0.1:6443/api/v1/namespaces/default/{path}"),
        ]);
        let output = curl
            .args(flags)
            .arg("--cacert")
            .arg(authority)
            .arg("--cert")
            .arg(certificate)
            .arg("--key")
            .arg(key)
            .output();
        String::from_utf8_lossy(&output.unwrap().stdout).into_owned()
    };
    lab.kubectl(&["exec", "web", "--", "sh", "-c", "echo '<a href=\"/b\">' >/www/a.html; echo logged >/proc/1/fd/1"])
        .succeeds();
    assert!(
        curl("pods/web:8080/proxy/a.html", &[])
            .contains(r#"<a href="/api/v1/namespaces/default/pods/web:8080/proxy/b">"#)
    );
    assert!(curl("pods/web:8080/proxy?a", &[]).contains("location: /api/v1/namespaces/default/pods/web:8080/proxy/?a"));
    let socket = ["-HConnection: Upgrade", "-HUpgrade: websocket", "-HSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ=="];
    for (path, message) in [("pods/web/log", "\u{7}logged\n"), ("pods?watch=1&timeoutSeconds=1", r#"{"type":"ADDED""#)]
    {
        eventually(|| {
            Some(curl(path, &socket)).filter(|it| it.starts_with("HTTP/1.1 101") && it.contains(message)).ok_or(path)
        });
    }
    let command = ["exec", "-i", "web", "--", "sh", "-c", "cat >&2; exit 3"];
    lab.kubectl(&command).input("said").fails_with("saidcommand terminated with exit code 3");
}
