//! Machines that run systemd, each with a disk of its own, on a link that leads nowhere else.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::{IMAGE, Run, eventually, program, script};

const BOOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/boot");

/// The link, and the files that every host sees in `/mnt`: the package, and an image.
pub struct Site {
    home: TempDir,
    name: String,
}

/// It loses its power when it is dropped.
pub struct Host {
    pub name: String,
    pub address: String,
    /// Of its network namespace and its cgroup.
    system_name: String,
    launcher: Child,
    init: String,
}

fn shell(text: &str) -> String {
    Command::new("sh").args(["-ec", text]).succeeds()
}

fn in_network(name: &str, words: &[&str]) -> Command {
    let mut command = Command::new("nsenter");
    command.arg(format!("--net=/run/netns/{name}")).args(words);
    command
}

impl Site {
    pub fn build() -> Self {
        let home = TempDir::with_prefix_in("keelson-e2e-", "/var/tmp").unwrap();
        let site = Self { name: home.path().file_name().unwrap().display().to_string(), home };
        shell(&format!("ip netns add {}", site.name));
        let link =
            "ip link add hub type bridge; ip address add 192.0.2.1/24 dev hub; ip link set hub up; ip link set lo up";
        site.command(&["sh", "-ec", link]).succeeds();
        script("release").arg("--from").arg(program("keelson").parent().unwrap()).arg(site.shared()).succeeds();
        script("web-image").args([IMAGE, "v1"]).arg(site.shared().join("image.tar")).succeeds();
        site
    }

    pub fn shared(&self) -> PathBuf {
        self.home.path().join("shared")
    }

    /// A command on the link, at 192.0.2.1.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = in_network(&self.name, words);
        command.env("KUBECACHEDIR", self.home.path().join("cache")).env("no_proxy", "*");
        command
    }

    /// A new Debian at 192.0.2.`number`, with the package installed.
    pub fn boot(&self, name: &str, number: u8) -> Host {
        let root = std::env::var("KEELSON_DEBIAN_ROOT").expect("scripts/test makes the hosts' Debian");
        let (own, address) = (format!("{}-{name}", self.name), format!("192.0.2.{number}"));
        shell(&format!(
            "ip netns add {own}; ip -n {own} link add eth0 type veth peer name host{number} netns {0}
             ip -n {0} link set host{number} master hub up; ip -n {own} address add {address}/24 dev eth0
             ip -n {own} link set eth0 up; ip -n {own} link set lo up; ip -n {own} route add default via 192.0.2.1",
            self.name
        ));
        let mut launch = in_network(&own, &[BOOT, &root]);
        let launcher = launch.arg(self.home.path().join(name)).arg(&own).stdin(Stdio::null()).spawn().unwrap();
        let children = format!("/proc/{0}/task/{0}/children", launcher.id());
        let mut host = Host { name: name.to_owned(), address, system_name: own, launcher, init: String::new() };
        host.init = eventually(|| {
            let child = std::fs::read_to_string(&children).unwrap_or_default().trim().to_owned();
            let program = std::fs::read_to_string(format!("/proc/{child}/comm")).unwrap_or_default();
            if program.trim() == "systemd" { Ok(child) } else { Err("systemd has not started") }
        });
        eventually(|| host.shell("systemctl is-active multi-user.target").attempt());
        host.install();
        host
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        shell(&format!("ip netns delete {}", self.name));
    }
}

impl Host {
    /// As root, with an environment like that of a login.
    pub fn shell(&self, text: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--all", "--target", &self.init, "env", "-i", "PATH=/usr/sbin:/usr/bin", "sh", "-ec", text]);
        command
    }

    pub fn install(&self) -> String {
        self.shell("dpkg --force-unsafe-io --install /mnt/keelson_*.deb").succeeds()
    }

    /// One of its files, as the test reaches it.
    pub fn path(&self, own: &str) -> PathBuf {
        Path::new("/proc").join(&self.init).join("root").join(own.trim_start_matches('/'))
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let journal = self
                .shell("journalctl --unit 'keelson-*' --no-hostname | grep -v ' containerd' | tail -n 40")
                .attempt();
            eprintln!("--- {}\n{}", self.name, journal.unwrap_or_else(|error| error));
        }
        self.launcher.kill().and_then(|()| self.launcher.wait()).unwrap();
        let groups = format!("find /sys/fs/cgroup -depth -type d -path '*/{}*' -delete", self.system_name);
        eventually(|| Command::new("sh").args(["-c", &groups]).attempt());
        shell(&format!("ip netns delete {}", self.system_name));
    }
}
