//! Starting, signalling and finding members.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use keelson_pki::{Authority, KeyPair, Pem, Subject};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::client::Client;

/// Far more than anything takes, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = attempt().await {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

pub fn program() -> Command {
    Command::new(env!("CARGO_BIN_EXE_keelson-store"))
}

/// Whether it succeeded, and all it said.
pub fn run(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
pub fn assert_says((succeeded, text): (bool, String), should_succeed: bool, expected: &str) {
    assert!(succeeded == should_succeed && text.contains(expected), "{text}");
}

pub struct Member {
    pub client: SocketAddr,
    pub peer: SocketAddr,
    process: Option<Child>,
}

pub struct Cluster {
    pub members: Vec<Member>,
    /// Given to each member that starts from now on.
    pub flags: Vec<&'static str>,
    host: Ipv4Addr,
    folder: TempDir,
}

impl Cluster {
    /// Certificates and addresses, but no process yet.
    pub fn prepare(size: usize, flags: &[&'static str]) -> Self {
        // On an address that no other test uses, a port stays free while its member is down.
        let host = Ipv4Addr::new(127, rand::random_range(1..255), rand::random(), rand::random_range(1..255));
        let mut cluster = Self { members: Vec::new(), flags: flags.into(), host, folder: tempfile::tempdir().unwrap() };
        let authority = Authority::generate("store").unwrap();
        fs::write(cluster.path("ca.crt"), authority.certificate_pem()).unwrap();
        cluster.certify("member", &authority, &Subject::peer("member", [host]));
        cluster.certify("client", &authority, &Subject::client("client"));
        cluster.certify("stranger", &Authority::generate("other").unwrap(), &Subject::client("client"));
        (0..size).for_each(|_| _ = cluster.reserve());
        cluster
    }

    pub async fn start(size: usize, flags: &[&'static str]) -> Self {
        let mut cluster = Self::prepare(size, flags);
        cluster.run_all(0..size).await;
        cluster
    }

    /// Finds addresses for one more member, and returns its number.
    pub fn reserve(&mut self) -> usize {
        let taken = |address| self.members.iter().any(|member| member.client == address || member.peer == address);
        let listeners = std::iter::repeat_with(|| TcpListener::bind((self.host, 0)).unwrap());
        let free: Vec<_> = listeners.filter(|listener| !taken(listener.local_addr().unwrap())).take(2).collect();
        let [client, peer] = [0, 1].map(|place| free[place].local_addr().unwrap());
        self.members.push(Member { client, peer, process: None });
        self.members.len() - 1
    }

    fn certify(&self, name: &str, authority: &Authority, subject: &Subject) {
        let issued = authority.issue(subject).unwrap();
        fs::write(self.path(&format!("{name}.crt")), issued.certificate).unwrap();
        fs::write(self.path(&format!("{name}.key")), issued.key).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn data_dir(&self, member: usize) -> PathBuf {
        self.path(&format!("data-{member}"))
    }

    pub fn peer_url(&self, member: usize) -> String {
        format!("https://{}", self.members[member].peer)
    }

    pub fn log(&self, member: usize) -> String {
        fs::read_to_string(self.path(&format!("{member}.log"))).unwrap_or_default()
    }

    /// The flags that say which member is meant.
    pub fn place(&self, member: usize) -> [String; 3] {
        let all: Vec<_> = (0..self.members.len()).map(|each| format!("m{each}={}", self.peer_url(each))).collect();
        let data_dir = format!("--data-dir={}", self.data_dir(member).display());
        [format!("--name=m{member}"), data_dir, format!("--initial-cluster={}", all.join(","))]
    }

    pub fn spawn(&mut self, member: usize) {
        let (Member { client, peer, .. }, mut command) = (&self.members[member], program());
        command.args(self.place(member)).args(&self.flags);
        command.args([format!("--listen-client={client}"), format!("--listen-peer={peer}")]);
        command.args(["--cert-file=member.crt", "--key-file=member.key", "--trusted-ca-file=ca.crt"]);
        self.spawn_as(member, command);
    }

    pub fn spawn_as(&mut self, member: usize, mut command: Command) {
        assert!(self.members[member].process.is_none(), "m{member} runs already");
        let log = File::options().create(true).append(true).open(self.path(&format!("{member}.log"))).unwrap();
        let spawned = command.current_dir(self.folder.path()).stderr(log).spawn();
        self.members[member].process = Some(spawned.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")));
    }

    /// Starts members, and waits until they are ready.
    pub async fn run_all(&mut self, members: impl IntoIterator<Item = usize> + Clone) {
        members.clone().into_iter().for_each(|member| self.spawn(member));
        for member in members {
            let client = self.client(member);
            eventually("a member to be ready", async || (client.http("/readyz").await?.0 == 200).then_some(())).await;
        }
    }

    pub fn pid(&self, member: usize) -> Pid {
        Pid::from_raw(self.members[member].process.as_ref().unwrap().id() as i32)
    }

    pub fn signal(&self, member: usize, signal: Signal) {
        kill(self.pid(member), signal).unwrap();
    }

    pub async fn exit_of(&mut self, member: usize) -> ExitStatus {
        let process = self.members[member].process.as_mut().unwrap();
        let status = eventually("a member to exit", async || process.try_wait().unwrap()).await;
        self.members[member].process = None;
        status
    }

    pub async fn kill(&mut self, member: usize) {
        self.signal(member, Signal::SIGKILL);
        self.exit_of(member).await;
    }

    /// Starts a member that must refuse to run, and checks the reason it gives.
    pub async fn assert_refuses(&mut self, member: usize, reason: &str) {
        let earlier = self.log(member).len();
        self.spawn(member);
        assert_eq!(self.exit_of(member).await.code(), Some(1));
        assert!(self.log(member)[earlier..].contains(reason), "the log should say: {reason}");
    }

    pub fn client(&self, member: usize) -> Client {
        self.client_as(Some("client"), self.members[member].client)
    }

    pub fn client_as(&self, name: Option<&str>, address: SocketAddr) -> Client {
        let files = |name| KeyPair::files(self.path(&format!("{name}.crt")), self.path(&format!("{name}.key")));
        Client::new(address, Pem::file(self.path("ca.crt")), name.map(files))
    }

    pub fn running(&self) -> Vec<usize> {
        (0..self.members.len()).filter(|member| self.members[*member].process.is_some()).collect()
    }

    /// The leader, then the other running members.
    pub async fn by_rank(&self) -> Vec<usize> {
        let mut members = self.running();
        let leader = eventually("a leader", async || {
            for member in &members {
                if self.client(*member).leads().await {
                    return Some(*member);
                }
            }
            None
        });
        let leader = leader.await;
        members.sort_by_key(|member| *member != leader);
        members
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for mut process in self.members.iter_mut().filter_map(|member| member.process.take()) {
            process.kill().and_then(|()| process.wait()).ok();
        }
        if std::thread::panicking() {
            (0..self.members.len()).for_each(|member| eprintln!("--- m{member}\n{}", self.log(member)));
        }
    }
}
