//! The example operator, which is written with kube-rs.

use std::process::Command;

use keelson_e2e::{Background, Lab, Run, eventually, eventually_is, program};

#[test]
fn a_crontab_gets_a_cron_job_and_leaves_nothing_behind() {
    let (lab, operator) = (Lab::without_nodes(), || Command::new(program("crontab-operator")));
    lab.apply(&operator().arg("crd").succeeds());
    lab.kubectl(&["wait", "--for=condition=Established", "crd/crontabs.stable.example.com"]).succeeds();
    let _running = Background::start(operator().env("KUBECONFIG", lab.folder().join("kubeconfig")));

    let tab = |name: &str, when: &str| {
        let spec = format!("{{cronSpec: '{when}', image: task}}");
        lab.apply(&format!(
            "{{apiVersion: stable.example.com/v1, kind: CronTab, metadata: {{name: {name}}}, spec: {spec}}}"
        ))
    };
    tab("backup", "0 3 * * *");
    tab("report", "soon");
    eventually_is("Scheduled", || lab.field("ct/backup", ".status.state"));
    eventually_is(true, || Ok(lab.field("ct/report", ".status.state")?.contains("spec.schedule")));
    tab("report", "0 9 * * 1");
    lab.kubectl(&["scale", "ct/backup", "--replicas", "3"]).succeeds();
    eventually_is("3", || lab.field("cronjob/backup", ".spec.jobTemplate.spec.parallelism"));
    eventually_is(r#"{"backup":"0 3 * * * task","report":"0 9 * * 1 task"}"#, || {
        lab.field("configmap/crontabs", ".data")
    });

    lab.kubectl(&["delete", "ct/backup"]).succeeds();
    assert_eq!(lab.field("configmap/crontabs", ".data").unwrap(), r#"{"report":"0 9 * * 1 task"}"#);
    eventually(|| lab.field("cronjob/backup", ".kind").err().ok_or("the CronJob is still there"));
}
