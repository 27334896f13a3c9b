//! `keelson chaos` passes a sound cluster, fails a broken one, and always heals.

use std::fs;
use std::process::Stdio;

use keelson_e2e::{Lab, Run, eventually, eventually_is, send_signal};
use serde_json::Value;

fn report(lab: &Lab) -> Value {
    serde_json::from_slice(&fs::read(lab.home().join("chaos-report/report.json")).unwrap()).unwrap()
}

fn violated(lab: &Lab) -> Vec<String> {
    let checks = report(lab)["checks"].as_array().unwrap().clone();
    checks
        .iter()
        .filter(|check| !check["violation"].is_null())
        .map(|check| check["check"].as_str().unwrap().into())
        .collect()
}

#[test]
fn a_seed_passes() {
    let lab = Lab::up(&["--isolated", "--nodes", "2", "--stores", "3", "--control-planes", "2"]);
    let output = lab.keelson(&["chaos", "--seed", "1", "--duration", "1m"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stderr, output.stdout].concat()));
    let report = report(&lab);
    assert!(report["faults"].as_array().unwrap().iter().any(|fault| fault["fault"].is_string()));
    assert!(
        report["checks"].as_array().unwrap().iter().all(|check| !check["examined"].as_str().unwrap().starts_with("0 "))
    );
    assert_eq!(lab.fault("list"), "");
}

#[test]
fn no_request_fails_without_a_control_plane_or_in_a_rolling_update() {
    let lab = Lab::up(&["--isolated", "--nodes", "2"]);
    let scenario = "faults:\n- {at: 1s, for: 12s, do: kill control-planes}\n- {at: 1s, for: 12s, do: kill stores}\n";
    fs::write(lab.home().join("scenario.yaml"), scenario).unwrap();
    let verdicts = lab.keelson(&["chaos", "scenario.yaml"]).succeeds();
    assert!(verdicts.contains("✓ no request fails"), "{verdicts}");
    let history: Value =
        serde_json::from_slice(&fs::read(lab.home().join("chaos-report/history.json")).unwrap()).unwrap();
    assert!(history["traffic"]["excusedFrom"].is_null() && history["traffic"]["rolledFrom"].is_number());
}

#[test]
fn a_store_that_forgets_is_caught_and_ctrl_c_heals() {
    let lab = Lab::without_nodes();
    fs::write(lab.home().join("scenario.yaml"), "duration: 1h\nfaults:\n- {at: 0s, do: pause scheduler-1}\n").unwrap();
    let mut chaos =
        lab.keelson(&["chaos", "scenario.yaml"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually_is("fault 1: pause scheduler-1", || Ok(lab.fault("list")));
    lab.keelson(&["chaos"]).fails_with("has faults already");

    let versions = || {
        lab.kubectl(&[
            "get",
            "configmaps",
            "-A",
            "--field-selector",
            "metadata.name=register-a",
            "-o",
            "jsonpath={..data.count}",
        ])
        .attempt()
    };
    let count = || eventually(|| versions()?.parse::<u32>().map_err(|error| error.to_string()));
    let count_on = || {
        let start = count();
        eventually_is(true, || Ok(count() >= start + 5));
    };
    lab.keelson(&["store", "backup", "saved"]).succeeds();
    count_on();
    lab.keelson(&["store", "restore", "saved"]).succeeds();
    count_on();

    send_signal(chaos.id(), "INT");
    assert!(!chaos.wait().unwrap().success());
    assert_eq!(lab.fault("list"), "");
    assert_eq!(report(&lab)["interrupted"], true);
    assert!(violated(&lab).contains(&"reads and swaps are linearizable".into()));
}

#[test]
fn a_users_probe_is_held_to_its_limit() {
    let lab = Lab::without_nodes();
    lab.keelson(&["chaos", "--probe", "echo no luck; false"])
        .fails_with("the probe fails before any fault: exit status: 1; no luck");
    fs::write(lab.home().join("scenario.yaml"), "faults:\n- {at: 1s, do: kill node-1}\n").unwrap();
    lab.keelson(&["chaos", "scenario.yaml"]).fails_with("`kill node-1` does not fit this lab");

    // It passes before the run, fails twice, and passes again.
    let probe = "kubectl get namespaces && echo >>runs && case $(wc -l <runs) in 2 | 3) false ;; esac";
    let mut chaos = lab.keelson(&["chaos", "--duration", "4s", "--max-outage", "100ms", "--probe", probe]);
    chaos.fails_with("a check found a violation");
    assert_eq!(violated(&lab), ["the probe never fails for too long"]);
}
