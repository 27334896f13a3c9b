//! The tutorial and the benchmark work as the manual has them.

use std::process::Command;

use keelson_e2e::{Lab, Run, program};

#[test]
fn each_command_of_the_tutorial_succeeds() {
    let blocks = include_str!("../../../docs/tutorial.md").split("```sh\n").skip(1);
    let (lab, script) = (Lab::vacant(), String::from_iter(blocks.filter_map(|block| block.split("```").next())));
    let path = format!("{}:{}", program("keelson").parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("timeout");
    shell.args(["600", "bash", "-exc", &script]).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    let output = shell
        .env("PATH", path)
        .env("KEELSON_HOME", lab.home())
        .env("KUBECACHEDIR", lab.home().join("cache"))
        .succeeds();
    assert!(output.contains("three") && output.ends_with("Removed the lab default."), "{output}");
}

#[test]
fn the_benchmark_runs_its_pods_on_simulated_nodes() {
    let lab = Lab::without_nodes();
    lab.keelson(&["bench", "--nodes=1", "--pods=100"]).fails_with("do not fit");
    let table = lab.keelson(&["bench", "--nodes=3", "--pods=100", "--rest=100ms"]).succeeds();
    assert!(table.contains("\n50 pods ") && table.contains("\n100 pods "), "{table}");
    let phases = lab.kubectl(&["get", "pods", "-n", "bench", "-o", "jsonpath={.items[*].status.phase}"]).succeeds();
    assert_eq!(phases, ["Running"; 100].join(" "));
}
