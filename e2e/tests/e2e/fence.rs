//! A leader that has been replaced changes nothing.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::spawn;

use keelson_e2e::{Background, Lab, PATIENCE, Run, eventually, eventually_is, program};

const LAB_MANAGER: &str = "controller-manager-1";
/// Only a pod with this much padding makes a TLS record of this size, and it still fits in one.
const LARGE: usize = 8000;

/// A request that has left its client, and the connection on which the server still waits for it.
type Delayed = (Vec<u8>, TcpStream);

fn api_server(lab: &Lab) -> String {
    lab.kubectl(&["config", "view", "-o", "jsonpath={.clusters[0].cluster.server}"]).succeeds()
}

/// Relays connections, and hands each large request to the test instead.
fn relay(server: SocketAddr) -> (SocketAddr, Receiver<Delayed>) {
    let (listener, (sender, receiver)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let address = listener.local_addr().unwrap();
    spawn(move || {
        for client in listener.incoming().flatten() {
            let sender = sender.clone();
            spawn(move || forward(client, TcpStream::connect(server)?, &sender));
        }
    });
    (address, receiver)
}

fn forward(mut client: TcpStream, mut server: TcpStream, delayed: &Sender<Delayed>) -> io::Result<()> {
    let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
    spawn(move || io::copy(&mut answers, &mut back));
    loop {
        let mut record = vec![0; 5];
        client.read_exact(&mut record)?;
        record.resize(5 + usize::from(u16::from_be_bytes([record[3], record[4]])), 0);
        client.read_exact(&mut record[5..])?;
        if record.len() > LARGE {
            return delayed.send((record, server)).map_err(io::Error::other);
        }
        server.write_all(&record)?;
    }
}

/// A second controller manager, with the flags of the lab's own.
fn start_manager(lab: &Lab, server: SocketAddr, fence: bool) -> Background {
    let line = std::fs::read_to_string(format!("/proc/{}/cmdline", lab.pids()[LAB_MANAGER])).unwrap();
    let is_shared = |flag: &&str| !flag.starts_with("--api-servers") && !flag.starts_with("--secure-port");
    let mut command = Command::new(program("keelson-controller-manager"));
    command.args(line.split_terminator('\0').skip(1).filter(is_shared));
    command.args([format!("--api-servers=https://{server}"), format!("--leader-elect-fence={fence}")]);
    Background::start(command.args(["--secure-port=0", "--leader-elect-lease-duration=4s"]).stderr(Stdio::null()))
}

/// How many creations of a pod were granted, and how many fenced off.
fn creations(lab: &Lab) -> [u32; 2] {
    ["201", "412"].map(|code| {
        lab.metric(&["apiserver_request_total", r#"verb="create""#, r#"resource="pods""#, &format!("code=\"{code}\"")])
    })
}

/// A leader is paused while it creates a ReplicaSet's only pod, and its request arrives after its successor's.
/// Returns how many pods were made in all.
fn pods_made_around_a_paused_leader(fence: bool) -> u32 {
    let lab = Lab::without_nodes();
    eventually(|| lab.kubectl(&["get", "serviceaccount", "default"]).attempt());
    let (address, delayed) = relay(api_server(&lab).trim_start_matches("https://").parse().unwrap());
    lab.signal(LAB_MANAGER, "STOP");
    let leader = start_manager(&lab, address, fence);
    lab.apply(&format!(
        "---\n{{apiVersion: apps/v1, kind: ReplicaSet, metadata: {{name: web}}, spec: {{selector: {{matchLabels: {{app: web}}}},
          template: {{metadata: {{labels: {{app: web}}, annotations: {{padding: {}}}}},
                      spec: {{containers: [{{name: web, image: web}}]}}}}}}}}",
        "x".repeat(LARGE)
    ));
    let (request, mut server) = delayed.recv_timeout(PATIENCE).unwrap();
    leader.signal("STOP");

    lab.signal(LAB_MANAGER, "CONT");
    eventually_is("1", || lab.field("replicaset/web", ".status.replicas"));
    let before = creations(&lab);
    assert_eq!(before[0], 1);

    leader.signal("CONT");
    server.write_all(&request).unwrap();
    eventually(|| Some(creations(&lab)).filter(|now| *now != before).ok_or("the late write has no answer"))[0]
}

#[test]
fn the_pending_write_of_a_replaced_leader_is_refused() {
    assert_eq!(pods_made_around_a_paused_leader(true), 1);
}

#[test]
fn without_the_fence_the_pending_write_of_a_replaced_leader_lands() {
    assert_eq!(pods_made_around_a_paused_leader(false), 2);
}

#[test]
fn every_verb_that_writes_is_fenced() {
    let lab = Lab::without_nodes();
    let server = api_server(&lab);
    lab.apply(
        "---\n{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: till}, spec: {holderIdentity: ann}}",
    );
    lab.apply("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {mine: ''}}}");
    eventually(|| lab.kubectl(&["run", "web", "--image", "web"]).attempt());
    let uid = lab.field("lease/till", ".metadata.uid").unwrap();
    let send = |term: &str, (method, path, body): (&str, &str, &str)| {
        let media = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let mut curl = Command::new("curl");
        curl.current_dir(lab.folder().join("pki"));
        curl.args(
            "-sS --noproxy * --cacert ca.crt --cert admin.crt --key admin.key -o /dev/null -w %{http_code}".split(' '),
        );
        curl.args(["-H", &format!("Content-Type: application/{media}"), "-X", method, "-d", body]);
        curl.args(["-H", &format!("Keelson-Fence: namespace=default&name=till&uid={uid}&{term}")]);
        curl.arg(format!("{server}/api/v1/namespaces/default/{path}")).succeeds()
    };
    let writes = [
        ("POST", "configmaps", r#"{"metadata": {"name": "b"}}"#),
        ("PUT", "configmaps/b", r#"{"metadata": {"name": "b"}, "data": {"a": "1"}}"#),
        ("PATCH", "configmaps/b", r#"{"data": {"a": "2"}}"#),
        ("DELETE", "configmaps/b", ""),
        ("DELETE", "configmaps?labelSelector=mine", ""),
        ("POST", "pods/web/binding", r#"{"metadata": {"name": "web"}, "target": {"name": "a"}}"#),
    ];
    for write in writes {
        assert_eq!(send("holder=ann", write), "400");
        assert_eq!(["holder=bob&transitions=0", "holder=ann&transitions=1"].map(|term| send(term, write)), ["412"; 2]);
        assert!(send("holder=ann&transitions=0", write).starts_with("20"), "{write:?}");
    }

    // Changes that keep the term race with the writes, and must fail none.
    std::thread::scope(|scope| {
        let renew = |round| lab.kubectl(&["label", "lease/till", "--overwrite", &format!("round={round}")]).succeeds();
        let renewals = scope.spawn(move || (0..20).map(renew).count());
        while !renewals.is_finished() {
            let create = ("POST", "configmaps", r#"{"metadata": {"generateName": "c"}}"#);
            assert_eq!(send("holder=ann&transitions=0", create), "201");
        }
    });
    lab.kubectl(&["delete", "lease/till"]).succeeds();
    assert_eq!(send("holder=ann&transitions=0", writes[0]), "412");
    assert!(lab.metric(&["apiserver_fenced_writes_total"]) > 2 * writes.len() as u32);
}

#[test]
fn a_server_that_has_lost_its_store_sends_watchers_away() {
    let lab = Lab::without_nodes();
    let mut watch =
        lab.kubectl(&["get", "--raw", "/api/v1/namespaces?watch=true"]).stdout(Stdio::piped()).spawn().unwrap();
    watch.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    lab.signal("store-1", "STOP");
    eventually(|| watch.try_wait().unwrap().ok_or("the watch goes on"));
    lab.kubectl(&["get", "--raw", "/readyz"]).fails_with("ServiceUnavailable");
    lab.signal("store-1", "CONT");
    eventually(|| lab.kubectl(&["get", "--raw", "/readyz"]).attempt());
}
