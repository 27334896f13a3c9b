//! Each fault does what it says, and is undone by healing.

use keelson_e2e::{IMAGE, Lab, Run, eventually, eventually_is};

fn state(lab: &Lab, process: &str) -> Result<String, String> {
    Ok(lab.status(process)?["state"].as_str().unwrap().into())
}

#[test]
fn processes_are_killed_paused_and_restarted_by_their_office() {
    let lab = Lab::up(&["--nodes", "0", "--stores", "3"]);
    let first = lab.leader("store");
    assert_eq!(lab.fault("kill store-leader"), format!("Injected fault 1: kill {first}"));
    eventually(|| lab.kubectl(&["create", "configmap", "note"]).attempt());
    let second = lab.leader("store");
    assert_ne!(first, second);

    // The supervisor gets to this one, and passes over the other.
    let scheduler = lab.pids()["scheduler-1"];
    lab.signal("scheduler-1", "KILL");
    eventually_is(true, || Ok(lab.pids().get("scheduler-1").is_some_and(|pid| *pid != scheduler)));
    assert_eq!(state(&lab, &first).unwrap(), "exited");

    lab.fault("pause apiserver-1");
    lab.fault("pause control-1");
    assert_eq!(lab.fault("heal 2"), "Healed fault 2: pause apiserver-1");
    assert_eq!(state(&lab, "apiserver-1").unwrap(), "silent");
    lab.fault("heal");
    eventually_is("ready", || state(&lab, "apiserver-1"));
    eventually_is("ready", || state(&lab, &first));
    eventually_is(0, || lab.status(&first).map(|status| status["lag"].clone()));

    let before = lab.pids()["store-1"];
    lab.fault("restart store-1");
    assert_ne!(lab.pids()["store-1"], before);
    assert!(lab.fault("pause store-1 --for 10ms").ends_with("Healed fault 1: pause store-1"));
    assert_eq!(lab.fault("list"), "");
    lab.keelson(&["fault", "isolate", "store-1"]).fails_with("--isolated");
    lab.fault("kill scheduler-1");
    lab.keelson(&["fault", "pause", "scheduler-leader"]).fails_with("there is no scheduler-leader now");
    lab.keelson(&["fault", "heal", "7"]).fails_with("no such fault");
}

#[test]
fn a_full_disk_refuses_writes_and_serves_reads() {
    let lab = Lab::without_nodes();
    lab.fault("disk-full store-1");
    eventually_is(true, || Ok(lab.status("store-1")?["note"].as_str().is_some_and(|note| note.contains("NOSPACE"))));
    lab.kubectl(&["create", "configmap", "note"]).fails_with("space exceeded");
    lab.kubectl(&["get", "namespace", "default"]).succeeds();
    lab.fault("heal");
    eventually(|| lab.kubectl(&["create", "configmap", "note"]).attempt());
}

#[test]
fn the_network_is_cut_and_slowed_for_pods_too() {
    let lab = Lab::with_nodes(&["--nodes", "2"]);
    let pin = r#"{"spec": {"nodeName": "node-1"}}"#;
    lab.kubectl(&["run", "web", "--image", IMAGE, "--overrides", pin]).succeeds();
    eventually_is(["v1"], || lab.pages());
    let url = format!("http://{}:8080/", lab.field("pod/web", ".status.podIP").unwrap());
    let fetch =
        |limit| lab.on_node("node-2", &["curl", "-fsS", "-o", "/dev/null", "-m", limit, "-w", "%{time_connect}", &url]);

    // Either direction alone is enough to stop TCP. Only the replies come from the pod's own address.
    for fault in ["partition node-1 node-2 --one-way", "partition node-2 node-1 --one-way", "loss node-2 --percent 100"]
    {
        lab.fault(fault);
        fetch("1").fails_with("(28)");
        eventually_is(["v1"], || lab.pages());
        lab.fault("heal");
        eventually(|| fetch("10").attempt());
    }
    lab.fault("delay node-2 --by 200ms");
    let round_trip: f64 = eventually(|| fetch("30").attempt()).parse().unwrap();
    assert!(round_trip >= 0.4, "{round_trip}");
    lab.fault("heal");
    fetch("30").succeeds();
}
