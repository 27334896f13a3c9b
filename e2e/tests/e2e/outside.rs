//! A lab that is not isolated. Both its machine and the world are namespaces of this test's, so nothing leaves.

use std::process::{Child, Command};

use keelson_e2e::{IMAGE, Lab, Run, eventually_is, program};

const MACHINE: &str = "203.0.113.1";
const SERVER: &str = "203.0.113.2";

/// A machine with a firewall like Docker's, and a web server that has a route to nothing but that machine.
struct World {
    lab: Lab,
    machine: String,
    far: String,
    server: Option<Child>,
}

fn enter(namespace: &str) -> Command {
    let mut command = Command::new("nsenter");
    command.arg(format!("--net=/run/netns/{namespace}"));
    command
}

fn shell(namespace: &str, script: &str) -> String {
    enter(namespace).args(["sh", "-ec", script]).succeeds()
}

impl World {
    fn new() -> Self {
        let [machine, far] = ["machine", "far"].map(|name| format!("keelson-e2e-{}-{name}", std::process::id()));
        let mut world = Self { lab: Lab::vacant(), machine: machine.clone(), far: far.clone(), server: None };
        for name in [&machine, &far] {
            Command::new("ip").args(["netns", "add", name]).succeeds();
        }
        shell(&machine, &format!("ip link add wan type veth peer name wan netns {far}; iptables -P FORWARD DROP"));
        for (name, address) in [(&machine, MACHINE), (&far, SERVER)] {
            shell(name, &format!("ip link set lo up; ip address add {address}/24 dev wan; ip link set wan up"));
        }
        let site = world.lab.home().join("site");
        std::fs::create_dir(&site).and_then(|()| std::fs::write(site.join("index.html"), "from afar\n")).unwrap();
        world.server = Some(enter(&far).args(["busybox", "httpd", "-f", "-p", "80", "-h"]).arg(site).spawn().unwrap());
        world
    }

    fn keelson(&self, args: &[&str]) -> Command {
        let mut command = enter(&self.machine);
        command.arg(program("keelson")).args(args).env("KEELSON_HOME", self.lab.home());
        command
    }

    fn machines_network(&self) -> String {
        shell(&self.machine, "iptables -S; iptables -t nat -S; ip -4 -brief address; ip route")
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let stopped = self.server.as_mut().map(|server| server.kill().and_then(|()| server.wait()));
        let deleted =
            [&self.machine, &self.far].map(|name| Command::new("ip").args(["netns", "delete", name]).attempt());
        assert!(
            std::thread::panicking() || stopped.is_some_and(|exit| exit.is_ok()) && deleted.iter().all(Result::is_ok)
        );
    }
}

#[test]
fn pods_reach_the_outside_and_down_restores_the_machine() {
    let world = World::new();
    let (lab, before) = (&world.lab, world.machines_network());
    world.keelson(&["up", "--nodes", "1"]).succeeds();
    lab.import_images();

    let script = format!("until wget -qO- http://{SERVER}/ 2>/dev/null; do sleep 1; done; sleep 600");
    lab.kubectl(&["run", "caller", "--image", IMAGE, "--", "sh", "-c", &script]).succeeds();
    eventually_is("from afar", || lab.kubectl(&["logs", "caller"]).attempt());
    // This is the way that containerd pulls images.
    assert_eq!(lab.on_node("node-1", &["curl", "-fsS", SERVER]).succeeds(), "from afar");

    world.keelson(&["down"]).succeeds();
    assert_eq!(world.machines_network(), before);
}
