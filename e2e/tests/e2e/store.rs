//! `keelson store`: a running cluster goes back to a backup, outlives its quorum, and moves its data.

use keelson_e2e::{Lab, Run, eventually, eventually_is};

fn three_members() -> Lab {
    Lab::up(&["--nodes", "0", "--stores", "3"])
}

fn note(lab: &Lab, name: &str) {
    eventually(|| lab.kubectl(&["apply", "-f", "-"]).input(&manifest(name)).attempt());
}

fn manifest(name: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, labels: {{note: a}}}}}}")
}

fn notes(lab: &Lab) -> Result<String, String> {
    lab.kubectl(&["get", "configmaps", "-l", "note", "-o", "jsonpath={.items[*].metadata.name}"]).attempt()
}

/// The controllers must have listed again, and their leader must write under the restored Lease.
fn controllers_work(lab: &Lab) {
    eventually(|| lab.kubectl(&["create", "deployment", "web", "--image", "web"]).attempt());
    eventually_is("web", || lab.field("pods", ".items[*].metadata.labels.app"));
}

#[test]
fn a_running_cluster_goes_back_to_its_backup() {
    let lab = three_members();
    note(&lab, "before");
    lab.keelson(&["store", "backup", "saved"]).succeeds();
    lab.keelson(&["store", "backup", "saved"]).fails_with("saved exists");
    note(&lab, "later");

    let mut damaged = std::fs::read(lab.home().join("saved")).unwrap();
    damaged[1000] ^= 1;
    std::fs::write(lab.home().join("damaged"), damaged).unwrap();
    lab.keelson(&["store", "restore", "damaged"]).fails_with("its checksum is wrong");
    assert_eq!(notes(&lab).unwrap(), "before later");

    lab.keelson(&["store", "restore", "saved"]).succeeds();
    eventually_is("before", || notes(&lab));
    controllers_work(&lab);
}

#[test]
fn one_survivor_is_enough() {
    let lab = three_members();
    note(&lab, "before");
    let survivor = lab.leader("store");
    lab.keelson(&["store", "recover", &survivor]).fails_with("the store has its quorum");
    let lost: Vec<_> = ["store-1", "store-2", "store-3"].into_iter().filter(|member| *member != survivor).collect();
    lab.fault(&format!("kill {}", lost.join(",")));
    lost.iter().for_each(|member| std::fs::remove_dir_all(lab.folder().join("hosts").join(member)).unwrap());
    eventually_is("not-ready", || Ok(lab.status(&survivor)?["state"].clone()));
    lab.keelson(&["store", "replace", lost[0]]).fails_with("has no quorum");

    let report = lab.keelson(&["store", "recover", &survivor]).succeeds();
    assert!(report.contains("Kept: all writes up to revision") && report.contains("Lost: "), "{report}");
    lab.fault(&format!("kill {survivor}"));
    note(&lab, "later");
    eventually_is("before later", || notes(&lab));
    controllers_work(&lab);
}

#[test]
fn members_are_replaced_one_by_one() {
    let lab = three_members();
    note(&lab, "before");
    lab.fault("kill store-1");
    for member in ["store-1", "store-2", "store-3"] {
        eventually(|| lab.keelson(&["store", "replace", member]).attempt());
    }
    note(&lab, "later");
    eventually_is("before later", || notes(&lab));
    assert_eq!(lab.fault("list"), "");
}

#[test]
fn a_cluster_takes_over_the_keys_of_another() {
    let (source, target) = (Lab::without_nodes(), Lab::without_nodes());
    note(&source, "moved");
    note(&target, "replaced");
    let flags = ["ENDPOINTS", "CACERT", "CERT", "KEY"].map(|name| {
        let value = source.exec(&["printenv", &format!("ETCDCTL_{name}")]).succeeds();
        format!("--{}={value}", name.to_lowercase().trim_end_matches('s'))
    });
    target.keelson(&["store", "export"]).args(&flags).fails_with("export needs an empty etcd");
    target.keelson(&["store", "import"]).args(&flags).succeeds();
    eventually_is("moved", || notes(&target));
}
