//! What a control plane offers to Prometheus, and to whoever reads logs or asks for a trace.

use std::process::Command;

use keelson_e2e::{Host, Run, Site, eventually, eventually_is};
use serde_json::Value;

/// Three control planes and two nodes.
const PROGRAMS: usize = 3 * 8 + 2 * 4;
const PREFIXES: [&str; 9] =
    ["keelson", "apiserver", "scheduler", "controller", "workqueue", "kubelet", "leader", "process", "etcd"];

pub fn check(site: &Site, plane: &Host) {
    let [own, shipped] =
        ["/etc/keelson/monitoring", "/usr/share/keelson"].map(|it| move |file: &str| plane.path(it).join(file));
    let targets = || serde_json::from_slice::<Vec<Value>>(&std::fs::read(own("targets.json")).unwrap()).unwrap();
    eventually_is(PROGRAMS, || Ok(targets().len()));
    let mut all = String::new();
    for target in targets() {
        let [address, path] =
            [&target["targets"][0], &target["labels"]["__metrics_path__"]].map(|it| it.as_str().unwrap());
        let mut curl = site.command(&["curl", "-fsS", &format!("https://{address}{path}"), "--cacert"]);
        let metrics = curl.arg(own("ca.crt")).arg("--cert").arg(own("monitoring.pem")).succeeds() + "\n";
        if target["labels"]["instance"] == plane.name {
            Command::new("promtool").args(["check", "metrics"]).input(&metrics).succeeds();
        }
        all += &metrics;
    }

    Command::new("promtool").args(["check", "config", "--syntax-only"]).arg(shipped("prometheus.yaml")).succeeds();
    Command::new("promtool").args(["check", "rules"]).arg(shipped("alerts.yaml")).succeeds();
    Command::new("promtool")
        .args(["test", "rules", concat!(env!("CARGO_MANIFEST_DIR"), "/../monitoring/alerts.test.yaml")])
        .succeeds();
    let [alerts, dashboard] =
        ["alerts.yaml", "dashboard.json"].map(|file| std::fs::read_to_string(shipped(file)).unwrap());
    serde_json::from_str::<Value>(&dashboard).unwrap();
    for word in
        [&alerts, &dashboard].into_iter().flat_map(|text| text.split(|it: char| !it.is_alphanumeric() && it != '_'))
    {
        let is_metric = word.split_once('_').is_some_and(|(first, _)| PREFIXES.contains(&first));
        assert!(!is_metric || all.contains(&format!("\n{word}")), "no program has the metric {word}");
    }

    let log = plane
        .shell("journalctl --output=cat _SYSTEMD_UNIT=keelson-keeper.service _SYSTEMD_UNIT=keelson-store.service")
        .succeeds();
    log.lines().for_each(|line| {
        assert!(serde_json::from_str::<Value>(line).is_ok_and(|it| it["message"].is_string()), "{line}")
    });
    let trace = eventually(|| plane.shell("keelson trace deployment/web").attempt());
    assert!(trace.contains("plane-1.apiserver") && trace.contains("start container"), "{trace}");
    assert!(plane.shell("keelson why deployment/web").succeeds().contains("no fault"));
}
