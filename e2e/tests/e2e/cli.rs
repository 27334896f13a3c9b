//! What `keelson` says when it cannot do as asked, and what it leaves behind.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use keelson_e2e::{IMAGE, Lab, Run, eventually, eventually_is, program, send_signal};

const NOBODY: u32 = 65534;
const COMPONENTS: [&str; 5] =
    ["keelson-store", "keelson-apiserver", "keelson-scheduler", "keelson-controller-manager", "keelson-nodeagent"];

/// Copies programs into the lab's home, as `cargo install` would, and returns a way to run that `keelson`.
fn install<'a>(lab: &'a Lab, components: &[&str]) -> impl Fn(&[&str]) -> Command + use<'a> {
    let bin = lab.home().join("bin");
    fs::create_dir(&bin).unwrap();
    // By another process: a file that this one has open for writing while a test forks cannot be executed.
    Command::new("cp").arg(program("keelson")).args(components.iter().map(|name| program(name))).arg(&bin).succeeds();
    move |args| {
        let mut command = Command::new(bin.join("keelson"));
        command.args(args).env("KEELSON_HOME", lab.home()).env("PATH", "/usr/bin:/bin").current_dir("/");
        command
    }
}

/// Puts a shell script in a component's place.
fn install_script(lab: &Lab, component: &str, script: &str) {
    let path = lab.home().join("bin").join(component);
    Command::new("tee").arg(&path).input(&format!("#!/bin/sh\n{script}\n")).succeeds();
    fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
}

fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = folder.as_ref().read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().display().to_string()).collect()
}

/// The start of the names of the lab's namespaces and cgroups.
fn system_name(lab: &Lab) -> String {
    let record = eventually(|| fs::read(lab.folder().join("lab.json")));
    let record: serde_json::Value = serde_json::from_slice(&record).unwrap();
    format!("keelson-default-{:04x}.", record["layout"]["id"].as_u64().unwrap())
}

/// The lab's network namespaces and cgroups, and the processes that were given its home.
fn traces(lab: &Lab, system_name: &str) -> Vec<String> {
    let hierarchies = names("/sys/fs/cgroup").into_iter().map(|name| Path::new("/sys/fs/cgroup").join(name));
    let folders = hierarchies.chain(["/sys/fs/cgroup", "/run/netns"].map(PathBuf::from));
    let variable = format!("KEELSON_HOME={}\0", lab.home().display());
    let has_home =
        |pid: &String| fs::read_to_string(format!("/proc/{pid}/environ")).is_ok_and(|all| all.contains(&variable));
    folders
        .flat_map(names)
        .filter(|name| name.starts_with(system_name))
        .chain(names("/proc").into_iter().filter(has_home))
        .collect()
}

#[test]
fn bad_requests_are_explained() {
    let lab = Lab::vacant();
    lab.keelson(&["up", "--stores", "2"]).fails_with("1, 3, 5");
    lab.keelson(&["up", "--control-planes", "0"]).fails_with("1..=9");
    lab.keelson(&["up", "--name", "../up"]).fails_with("lower-case letters");
    lab.keelson(&["up", "--otlp-endpoint", "collector"]).fails_with("http://HOST:PORT");
    lab.keelson(&["up", "--isolated", "--otlp-endpoint", "http://127.0.0.1:4317"]).fails_with("cannot reach");
    for verb in [&["pids"][..], &["status"], &["exec", "true"], &["image", "import", "web.tar"]] {
        lab.keelson(verb).fails_with("there is no lab named default");
    }
    lab.keelson(&["status", "--compose"]).fails_with("holds no lab; run `docker compose up`");
    lab.keelson(&["down"]).env("KEELSON_COMPOSE", ".").fails_with("not a command for the compose lab");
    assert_eq!(lab.keelson(&["down"]).succeeds(), "There is no lab named default.");
    assert_eq!(names(lab.home()), [""; 0]);
}

#[test]
fn missing_programs_are_named() {
    let lab = Lab::vacant();
    let keelson = install(&lab, &["keelson-store"]);
    let error =
        keelson(&["up", "--nodes", "0"]).fails_with("keelson-apiserver, keelson-controller-manager, keelson-scheduler");
    assert!(!error.contains("keelson-store") && !error.contains("keelson-nodeagent"), "{error}");
    assert!(!lab.folder().exists());
}

#[test]
fn an_ordinary_user_gets_a_control_plane_but_no_nodes() {
    let lab = Lab::vacant();
    let keelson = install(&lab, &COMPONENTS[..4]);
    // The libraries of a build made by root may be out of this user's reach.
    let script = r#"ldd keelson-store | awk '$3 ~ "^/" && $3 !~ "^(/usr)?/lib" { print $1, $3 }' |
        while read -r name path; do cp "$path" "$name"; done"#;
    Command::new("sh").args(["-c", script]).current_dir(lab.home().join("bin")).succeeds();
    chown(lab.home(), Some(NOBODY), None).expect("this test needs root");
    let as_nobody = |args: &[&str]| {
        let mut command = keelson(args);
        command.uid(NOBODY).gid(NOBODY).env("LD_LIBRARY_PATH", lab.home().join("bin"));
        command
    };

    as_nobody(&["up"]).fails_with("need root");
    as_nobody(&["up", "--nodes", "0", "--isolated"]).fails_with("need root");
    as_nobody(&["up", "--nodes", "0"]).succeeds();
    lab.outer_kubectl(&["get", "namespace", "default"]).succeeds();
    as_nobody(&["up", "--nodes", "0"]).fails_with("a lab named default exists");
    as_nobody(&["image", "import", "web.tar"]).fails_with("has no nodes");
    as_nobody(&["down"]).succeeds();
    assert!(!lab.folder().exists());
}

#[test]
fn exec_and_import_pass_on_outcomes() {
    let lab = Lab::up(&["--isolated", "--nodes", "1"]);
    let on_node = |words: &[&str]| lab.on_node("node-1", words);
    let code = |mut command: Command| command.stderr(Stdio::null()).status().unwrap().code().unwrap();
    assert_eq!(on_node(&["uname", "-n"]).succeeds(), "node-1");
    assert_eq!(on_node(&["pwd"]).succeeds(), lab.home().display().to_string());
    assert_eq!(code(on_node(&["sh", "-c", "exit 7"])), 7);
    assert_eq!(code(on_node(&["sh", "-c", "kill -9 $$"])), 137);
    assert_eq!(code(on_node(&["no-such-program"])), 127);
    assert_eq!(code(lab.exec(&["sh", "-c", "exit 7"])), 7);
    lab.on_node("node-2", &["true"]).fails_with("it has node-1");
    assert_eq!(on_node(&["ip", "route", "show", "default"]).succeeds(), "");
    assert_eq!(lab.exec(&["ip", "route", "show", "default"]).succeeds(), "");

    fs::write(lab.home().join("notes.txt"), "no image").unwrap();
    lab.keelson(&["image", "import", "notes.txt"]).fails_with("as an OCI or Docker archive");
    lab.keelson(&["image", "import", "absent.tar"]).fails_with("cannot read absent.tar");
    lab.import_images();
    on_node(&["ctr", "images", "remove", IMAGE]).succeeds();
    Command::new("gzip").arg(lab.home().join("v1.tar")).succeeds();
    lab.keelson(&["image", "import", "v1.tar.gz"]).succeeds();
    assert!(on_node(&["ctr", "images", "list", "--quiet"]).succeeds().contains(IMAGE));
}

#[test]
fn a_node_that_lost_power_is_left_out() {
    let lab = Lab::up(&["--isolated", "--nodes", "2"]);
    let cut_power = |node: &str| {
        lab.fault(&format!("lose-node {node}"));
        assert!(!lab.pids().keys().any(|process| process.starts_with(node)));
    };
    cut_power("node-1");
    lab.on_node("node-1", &["true"]).fails_with("node-1 is not running");
    lab.import_images();
    assert!(lab.on_node("node-2", &["ctr", "images", "list", "--quiet"]).succeeds().contains(IMAGE));
    cut_power("node-2");
    lab.keelson(&["image", "import", "v1.tar"]).fails_with("no node of the lab default is running");
}

#[test]
fn down_removes_everything_after_a_crash() {
    let lab = Lab::with_nodes(&["--nodes", "1"]);
    lab.kubectl(&["run", "web", "--image", IMAGE]).succeeds();
    eventually_is(["v1"], || lab.pages());
    let name = system_name(&lab);
    assert!(traces(&lab, &name).contains(&format!("{name}node-1")));

    lab.signal("node-1.nodeagent", "STOP");
    lab.signal("node-1.containerd", "KILL");
    lab.signal("store-1", "KILL");
    lab.keelson(&["down"]).succeeds();
    eventually_is([""; 0], || Ok(traces(&lab, &name)));
    assert!(!lab.folder().exists());
}

#[test]
fn a_failed_up_leaves_only_its_logs() {
    let lab = Lab::vacant();
    let keelson = install(&lab, &[]);
    for name in &COMPONENTS[..4] {
        symlink(program(name), lab.home().join("bin").join(name)).unwrap();
    }
    install_script(&lab, "keelson-nodeagent", "echo out of luck >&2; exit 1");

    let name = std::thread::scope(|scope| {
        scope.spawn(|| {
            keelson(&["up", "--isolated", "--nodes", "1"])
                .fails_with("node-1.nodeagent has exited. Its log ends:\n  out of luck")
        });
        system_name(&lab)
    });
    eventually_is([""; 0], || Ok(traces(&lab, &name)));
    assert_eq!(names(lab.folder()), ["logs"]);
    lab.keelson(&["up", "--nodes", "0"]).succeeds();
}

#[test]
fn an_up_that_is_cut_short_can_be_undone() {
    for signal in ["INT", "KILL"] {
        let lab = Lab::vacant();
        let keelson = install(&lab, &[]);
        // Programs that never turn ready hold `up` at a known point.
        for name in COMPONENTS {
            install_script(&lab, name, "exec sleep 600");
        }
        let mut up = keelson(&["up", "--isolated"]).stderr(Stdio::null()).spawn().unwrap();
        let name = system_name(&lab);
        eventually_is(true, || Ok(lab.pids().contains_key("store-1")));
        lab.keelson(&["down"]).fails_with("another keelson is starting");

        send_signal(up.id(), signal);
        assert!(!up.wait().unwrap().success());
        if signal == "KILL" {
            lab.keelson(&["down"]).succeeds();
        }
        eventually_is([""; 0], || Ok(traces(&lab, &name)));
    }
}
