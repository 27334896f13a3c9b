//! A cluster at rest.

use keelson_e2e::{IMAGE, Lab, Run, eventually, eventually_is};

/// The API server's counters of every request that could have changed something, but for those to Leases.
fn writes(lab: &Lab) -> Vec<String> {
    let metrics = lab.kubectl(&["get", "--raw", "/metrics"]).succeeds();
    let is_write = |line: &str| {
        ["create", "update", "patch", "delete"].iter().any(|verb| line.contains(&format!("verb=\"{verb}")))
    };
    let counters = metrics.lines().filter(|line| line.starts_with("apiserver_request_total") && is_write(line));
    counters.filter(|line| !line.contains("resource=\"leases\"")).map(str::to_owned).collect()
}

#[test]
fn it_writes_nothing_but_its_leases() {
    let lab = Lab::with_nodes(&["--nodes", "1"]);
    let template = |app: &str, spec: &str, container: &str| {
        format!(
            "template: {{metadata: {{labels: {{app: {app}}}}}, spec: {{containers: [{{name: web, image: '{IMAGE}', {container}}}], {spec}}}}}"
        )
    };
    for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
        let name = kind.to_lowercase();
        lab.apply(&format!(
            "---\n{{apiVersion: apps/v1, kind: {kind}, metadata: {{name: {name}, annotations: {{keelson.dev/roll-on-config-change: 'true'}}}},
              spec: {{selector: {{matchLabels: {{app: {name}}}}}, {}}}}}",
            template(&name, "volumes: [{name: trust, configMap: {name: kube-root-ca.crt}}]", "readinessProbe: {tcpSocket: {port: 8080}}")
        ));
    }
    let task = template("task", "restartPolicy: Never", "command: [sh, -c, 'true']");
    lab.apply(&format!("---\n{{apiVersion: batch/v1, kind: Job, metadata: {{name: task}}, spec: {{{task}}}}}"));
    lab.kubectl(&["create", "cronjob", "rare", "--image", IMAGE, "--schedule", "0 0 29 2 *"]).succeeds();
    lab.kubectl(&["expose", "deployment", "deployment", "--port", "8080"]).succeeds();
    lab.kubectl(&["create", "pdb", "budget", "--selector", "app=deployment", "--min-available", "1"]).succeeds();
    eventually_is("1", || lab.field("job/task", ".status.succeeded"));
    eventually_is("true true true false", || lab.field("pods", ".items[*].status.containerStatuses[0].ready"));
    eventually_is("1", || lab.field("pdb/budget", ".status.currentHealthy"));

    // Long enough for each loop that runs by the clock. The first try may still catch the end of the start.
    let renewals = || lab.metric(&["apiserver_request_total", r#"resource="leases""#]);
    eventually(|| {
        let (before, renewed) = (writes(&lab), renewals());
        std::thread::sleep(std::time::Duration::from_secs(35));
        assert!(!before.is_empty() && renewals() > renewed, "the counters do not count");
        let grown: Vec<_> = writes(&lab).into_iter().filter(|line| !before.contains(line)).collect();
        if grown.is_empty() { Ok(()) } else { Err(grown.join("\n")) }
    });
}
