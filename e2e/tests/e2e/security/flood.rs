use std::process::Stdio;

use keelson_e2e::{Lab, Run, eventually};

use super::{curl, kubectl};

/// Together they have more requests under way than one user's seats and queue hold.
const FLOODERS: usize = 3;

#[test]
fn a_flood_is_refused_while_leaders_nodes_and_other_users_go_on() {
    let lab = Lab::up(&["--isolated", "--nodes", "1"]);
    let [flooder, other] = ["flooder", "other"].map(|name| {
        kubectl(&lab, &format!("create serviceaccount {name}")).succeeds();
        kubectl(&lab, &format!("create rolebinding {name} --clusterrole edit --serviceaccount default:{name}"))
            .succeeds();
        kubectl(&lab, &format!("create token {name}")).succeeds()
    });
    let write = |token: &str, query: &str| {
        let mut write = curl(&lab, &format!("/api/v1/namespaces/default/configmaps?{query}"));
        write.args(["--oauth2-bearer", token, "--json", r#"{"metadata": {"generateName": "a-"}}"#]);
        write
    };
    eventually(|| write(&flooder, "").attempt());
    let ready_since =
        || lab.field("node/node-1", r#".status.conditions[?(@.type=="Ready")].lastTransitionTime"#).unwrap();
    let (before, answers) = (ready_since(), lab.home().join("answers"));

    let log = || std::fs::File::options().create(true).append(true).open(&answers).unwrap();
    let flags = ["-Z", "--parallel-max", "300", "-w", "%{stderr}%{http_code} %header{retry-after}\n"];
    let start =
        |_| write(&flooder, "round=[1-1000000]").args(flags).stdout(Stdio::null()).stderr(log()).spawn().unwrap();
    let mut floods = Floods(Vec::from_iter((0..FLOODERS).map(start)));
    eventually(|| {
        std::fs::read_to_string(&answers).unwrap().contains("429 1\n").then_some(()).ok_or("nothing is refused")
    });

    // Long enough for each Lease to run out, had it not been renewed.
    for lease in
        ["kube-node-lease/node-1", "kube-system/kube-scheduler", "kube-system/kube-controller-manager"].repeat(3)
    {
        let (namespace, name) = lease.split_once('/').unwrap();
        let renewed =
            || kubectl(&lab, &format!("get lease {name} -n {namespace} -o jsonpath={{.spec.renewTime}}")).succeeds();
        let last = renewed();
        write(&other, "").succeeds();
        eventually(|| (renewed() != last).then_some(()).ok_or(lease));
    }
    assert!(floods.0.iter_mut().all(|flood| flood.try_wait().unwrap().is_none()), "the flood has ended");
    drop(floods);

    assert_eq!(ready_since(), before);
    for program in ["scheduler-1", "controller-manager-1"] {
        let log = lab.keelson(&["logs", program]).succeeds();
        assert!(log.contains("leading") && !log.contains("lost the lead"), "{log}");
    }
}

struct Floods(Vec<std::process::Child>);

impl Drop for Floods {
    fn drop(&mut self) {
        for flood in &mut self.0 {
            _ = flood.kill().and_then(|()| flood.wait());
        }
    }
}
