//! A lab that lasts as long as a test.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::Run;

/// busybox, whose default command serves "v1" on port 8080.
pub const IMAGE: &str = "localhost/web:v1";
/// The same, serving "v2".
pub const NEXT_IMAGE: &str = "localhost/web:v2";
/// How much of each log a failed test shows.
const LOG_LINES: usize = 20;

pub struct Lab {
    home: TempDir,
}

/// The path of one of the workspace's programs.
pub fn program(name: &str) -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let path = test.ancestors().nth(2).expect("tests are in target/PROFILE/deps").join(name);
    assert!(path.exists(), "{} is missing: run scripts/test, or `cargo build` first", path.display());
    path
}

/// One of those in `scripts/`.
pub fn script(name: &str) -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts").join(name))
}

impl Lab {
    /// A home with no lab in it yet.
    pub fn vacant() -> Self {
        // /tmp is often in memory, or on a file system that containerd cannot use.
        Self { home: TempDir::with_prefix_in("keelson-e2e-", "/var/tmp").unwrap() }
    }

    /// One store and one control plane on loopback. It needs no root.
    pub fn without_nodes() -> Self {
        Self::up(&["--nodes", "0"])
    }

    /// An isolated lab whose nodes hold [`IMAGE`] and [`NEXT_IMAGE`].
    pub fn with_nodes(flags: &[&str]) -> Self {
        let lab = Self::up(&[&["--isolated"], flags].concat());
        lab.import_images();
        lab
    }

    pub fn up(flags: &[&str]) -> Self {
        let lab = Self::vacant();
        lab.keelson(&["up"]).args(flags).succeeds();
        lab
    }

    pub fn import_images(&self) {
        for version in ["v1", "v2"] {
            let archive = self.home().join(format!("{version}.tar"));
            script("web-image").args([&format!("localhost/web:{version}"), version]).arg(&archive).succeeds();
            self.keelson(&["image", "import"]).arg(archive).succeeds();
        }
    }

    /// `KEELSON_HOME`. Tests may keep their own files here too.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn folder(&self) -> PathBuf {
        self.home().join("labs/default")
    }

    pub fn keelson(&self, args: &[&str]) -> Command {
        let mut command = Command::new(program("keelson"));
        command.args(args).env("KEELSON_HOME", self.home()).env_remove("KEELSON_LAB").current_dir(self.home());
        command
    }

    /// A command in the lab's network.
    pub fn exec(&self, words: &[&str]) -> Command {
        self.keelson(&[&["exec", "--"], words].concat())
    }

    /// A command with a node's files, processes and containerd.
    pub fn on_node(&self, node: &str, words: &[&str]) -> Command {
        self.keelson(&[&["exec", "--node", node, "--"], words].concat())
    }

    pub fn kubectl(&self, args: &[&str]) -> Command {
        self.exec(&[&["kubectl"], args].concat())
    }

    /// kubectl as the user's own shell runs it: outside the lab's network, with the kubeconfig that `up` names.
    pub fn outer_kubectl(&self, args: &[&str]) -> Command {
        let mut command = Command::new("kubectl");
        command
            .args(args)
            .env("KUBECONFIG", self.folder().join("kubeconfig"))
            .env("KUBECACHEDIR", self.home().join("cache"));
        command
    }

    #[track_caller]
    pub fn apply(&self, manifests: &str) -> String {
        self.kubectl(&["apply", "-f", "-"]).input(manifests).succeeds()
    }

    /// A Node without an agent, whose Lease is long enough that it never counts as lost.
    pub fn add_idle_node(&self, name: &str) {
        self.apply(&format!(
            "---\n{{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {{name: {name}, namespace: kube-node-lease}},
              spec: {{leaseDurationSeconds: 86400}}}}\n---\n{{apiVersion: v1, kind: Node, metadata: {{name: {name}}}}}"
        ));
    }

    /// What `kubectl get ARGS` finds, as JSON.
    #[track_caller]
    pub fn get(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.kubectl(&["get", "-o", "json"]).args(args).succeeds()).unwrap()
    }

    /// For example, `field("pod/web", ".status.phase")`.
    pub fn field(&self, object: &str, path: &str) -> Result<String, String> {
        self.kubectl(&["get", object, "-o", &format!("jsonpath={{{path}}}")]).attempt()
    }

    /// The page that each pod of the default namespace serves on port 8080.
    pub fn pages(&self) -> Result<Vec<String>, String> {
        let fetch = |address| self.exec(&["curl", "-fsS", "-m", "2", &format!("http://{address}:8080/")]).attempt();
        self.field("pods", ".items[*].status.podIP")?.split_whitespace().map(fetch).collect()
    }

    /// The sum of the API server's series whose lines have all these parts.
    pub fn metric(&self, parts: &[&str]) -> u32 {
        let metrics = self.kubectl(&["get", "--raw", "/metrics"]).succeeds();
        let series = metrics.lines().filter(|line| parts.iter().all(|part| line.contains(part)));
        series.filter_map(|line| line.rsplit(' ').next()?.parse::<u32>().ok()).sum()
    }

    pub fn pids(&self) -> BTreeMap<String, u32> {
        let parse = |line: &str| line.split_once(' ').map(|(name, pid)| (name.into(), pid.parse().unwrap())).unwrap();
        self.keelson(&["pids"]).succeeds().lines().map(parse).collect()
    }

    /// Sends a signal, such as `KILL`, to a process by its name in `keelson pids`.
    pub fn signal(&self, process: &str, signal: &str) {
        crate::send_signal(self.pids()[process], signal);
    }

    /// For example, `fault("kill store-1")` or `fault("heal")`.
    #[track_caller]
    pub fn fault(&self, words: &str) -> String {
        self.keelson(&["fault"]).args(words.split(' ')).succeeds()
    }

    /// kubectl that talks to one API server, such as `apiserver-2`.
    pub fn kubectl_at(&self, server: &str, args: &[&str]) -> Command {
        self.kubectl(&[&["--server", &format!("https://{}", self.address(server))], args].concat())
    }

    /// Where a process listens, as `HOST:PORT`.
    pub fn address(&self, process: &str) -> String {
        self.status(process).unwrap()["address"].as_str().unwrap().to_owned()
    }

    /// What `keelson status` says of a process.
    pub fn status(&self, process: &str) -> Result<Value, String> {
        let status: Value = serde_json::from_str(&self.keelson(&["status", "--json"]).attempt()?).unwrap();
        let found = status["processes"].as_array().unwrap().iter().find(|each| each["name"] == process);
        found.cloned().ok_or_else(|| format!("{process} is not listed"))
    }

    /// The process of a role, such as `store` or `scheduler`, that `keelson status` shows as the leader.
    pub fn leader(&self, role: &str) -> String {
        crate::eventually(|| {
            let status = self.keelson(&["status"]).attempt()?;
            let line = status.lines().find(|line| line.starts_with(role) && line.contains(" leader"));
            line.and_then(|line| line.split(' ').next()).map(String::from).ok_or_else(|| status.clone())
        })
    }

    fn show_logs(&self) {
        for file in self.folder().join("logs").read_dir().into_iter().flatten().flatten() {
            let log = std::fs::read_to_string(file.path()).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- {}\n{}",
                file.file_name().display(),
                lines[lines.len().saturating_sub(LOG_LINES)..].join("\n")
            );
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.show_logs();
        }
        match self.keelson(&["down"]).attempt() {
            Ok(_) => {}
            Err(error) if std::thread::panicking() => eprintln!("{error}"),
            Err(error) => panic!("{error}"),
        }
    }
}
