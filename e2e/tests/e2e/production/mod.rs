//! A cluster's life on machines that run systemd: from the package, through its upkeep, to a restore elsewhere.

mod monitoring;
mod traffic;

use std::fs;
use std::process::Command;

use keelson_e2e::{Host, IMAGE, Run, Site, eventually, eventually_is};

use self::traffic::Writer;

const KUBECONFIG: &str = "/etc/keelson/admin.kubeconfig";
const SETTINGS: &str = "backups: {every: 20s, keep: 2}\r\nflags: {all: [--log-format=json, --tracing]}\r\n";

fn kubectl(site: &Site, plane: &Host, words: &str) -> Command {
    let mut command = site.command(&["kubectl", "--request-timeout=20s"]);
    command.args(words.split(' ')).env("KUBECONFIG", plane.path(KUBECONFIG));
    command
}

fn invitation(plane: &Host, flags: &str) -> String {
    plane.shell(&format!("keelson cluster token {flags}")).succeeds()
}

fn configure(host: &Host, settings: &str) {
    host.shell("mkdir -p /etc/keelson; cat >/etc/keelson/config.yaml").input(settings).succeeds();
}

/// With the command that makes it a machine of the cluster.
fn enlist(host: Host, command: &str) -> Host {
    configure(&host, SETTINGS);
    host.shell(command).succeeds();
    host.shell("ctr -a /run/keelson/containerd/containerd.sock -n k8s.io images import /mnt/image.tar").succeeds();
    host
}

fn process_ids(host: &Host) -> Vec<String> {
    let shown = host.shell("systemctl show --value --property MainPID 'keelson-*'").succeeds();
    shown.split_whitespace().map(String::from).collect()
}

/// Each container, as it has run since its pod was made.
fn containers(site: &Site, plane: &Host) -> String {
    let path = "{.items[*].status.containerStatuses[*]['containerID','restartCount','state']}";
    eventually(|| kubectl(site, plane, &format!("get pods -o jsonpath={path}")).attempt())
}

fn await_service(site: &Site, plane: &Host) {
    eventually(|| kubectl(site, plane, "rollout status deployment/web --timeout=20s").attempt());
    eventually_is("v1", || kubectl(site, plane, "exec deployment/web -- timeout 2 wget -qO- web:8080").attempt());
}

fn await_health(plane: &Host, machines: usize) {
    let well =
        |status: String| status.lines().filter(|line| line.contains(" current ") && line.ends_with("  ready")).count();
    eventually_is(machines, || plane.shell("keelson cluster status").attempt().map(well));
}

#[test]
fn a_cluster_is_installed_kept_alive_and_restored_elsewhere() {
    let site = &Site::build();
    let first = found(site);
    // The nodes come first, and so must learn of the other control planes by themselves.
    let nodes = [join_despite_mistakes(site, &first), enlist(site.boot("node-2", 22), &invitation(&first, ""))];
    let [second, third] =
        [2, 3].map(|it| enlist(site.boot(&format!("plane-{it}"), 10 + it), &invitation(&first, "--control-plane")));
    await_health(&first, 5);

    kubectl(site, &first, "cordon plane-1").succeeds();
    kubectl(site, &first, "create secret generic word --from-literal=word=swordfish").succeeds();
    kubectl(site, &first, &format!("create deployment web --image {IMAGE} --replicas 4")).succeeds();
    kubectl(site, &first, "expose deployment web --port 8080").succeeds();
    await_service(site, &first);
    monitoring::check(site, &second);

    let before = containers(site, &first);
    let (acknowledged, fourth) = std::thread::scope(|scope| {
        let writer = Writer::start(scope, site, [&second, &third]);
        writer.through(|| rotate(site, &first));
        let fourth = writer.through(|| replace(site, first, &second));
        for host in [&second, &third, &fourth].into_iter().chain(&nodes) {
            writer.through(|| upgrade(host));
        }
        (writer.finish(), fourth)
    });
    await_health(&fourth, 5);
    await_service(site, &fourth);
    assert_eq!(containers(site, &fourth), before);
    traffic::check_kept(site, &fourth, &acknowledged);
    await_renewal(&nodes[0]);

    leave(site, &third, &second);
    save_next_backup(site, &fourth);
    drop((second, third, fourth, nodes));
    restore(site, &acknowledged);
}

fn found(site: &Site) -> Host {
    let (host, init) = (site.boot("plane-1", 11), "keelson init --certificate-lifetime 2m");
    configure(&host, "flags:\n  nodeagent:\n  - --max-pods=50\n  - --max-pods=many\n");
    host.shell(init).fails_with("/etc/keelson/config.yaml: line 4: flags.nodeagent[1]: ");
    configure(&host, "");
    host.shell("keelson init --address 192.0.2.99").fails_with("192.0.2.99 is not an address of this machine");
    host.shell("keelson init --from-backup /mnt/image.tar").fails_with("it has no cluster.json");

    let host = enlist(host, init);
    let before = process_ids(&host);
    host.shell(init).succeeds();
    assert_eq!(process_ids(&host), before);
    host.shell("keelson init --pod-range 10.0.0.0/16").fails_with("cannot change");
    host.shell("keelson leave").fails_with("the only control plane");
    host
}

fn join_despite_mistakes(site: &Site, plane: &Host) -> Host {
    let (host, join) = (site.boot("node-1", 21), invitation(plane, ""));
    host.shell(&format!("{}{}", &join[..join.len() - 8], "0".repeat(8))).fails_with("the token was not sent");
    host.shell(&invitation(plane, "--lifetime 0s")).fails_with("has expired");
    host.shell(&format!("{join} --control-plane")).fails_with("a node's token");
    host.shell(&format!("{join} --name plane-1")).fails_with("another machine is called plane-1");
    let host = enlist(host, &join);
    host.shell(&join).succeeds();
    host.shell("grep -rl 'PRIVATE KEY' /etc/keelson")
        .attempt()
        .inspect(|keys| assert_eq!(keys, "/etc/keelson/pki/machine.key"))
        .unwrap();
    host
}

fn rotate(site: &Site, plane: &Host) {
    let token = || kubectl(site, plane, "create token default").succeeds();
    let [authority, admin] = ["pki/ca.crt", "pki/admin.pem"].map(|file| {
        let copy = site.shared().join(file.replace('/', "-"));
        fs::copy(plane.path(&format!("/etc/keelson/{file}")), &copy).map(|_| copy.display().to_string()).unwrap()
    });
    let ask = |credential: [&str; 2]| {
        let mut curl = site.command(&[
            "curl",
            "-sS",
            "--http1.1",
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
            "--cacert",
            &authority,
        ]);
        curl.args(credential).arg(format!("https://{}:6443/api", plane.address)).attempt()
    };
    let bearing = |token: &str| ask(["--oauth2-bearer", token]);
    let old = token();
    assert_eq!(ask(["--cert", &admin]).unwrap(), "200");

    plane.shell("keelson cluster rotate").succeeds();
    assert_eq!(bearing(&old).unwrap(), "200", "the keys overlap");
    plane.shell("keelson cluster rotate --overlap 0s").succeeds();
    // A client that knows only the first authority still believes the server.
    assert_eq!([bearing(&old), ask(["--cert", &admin]), bearing(&token())].map(Result::unwrap), ["401", "401", "200"]);
}

fn replace(site: &Site, lost: Host, survivor: &Host) -> Host {
    let name = lost.name.clone();
    drop(lost);
    eventually(|| survivor.shell(&format!("keelson cluster remove {name}")).attempt());
    enlist(site.boot("plane-4", 14), &invitation(survivor, "--control-plane"))
}

fn upgrade(host: &Host) {
    let stale = || host.shell("ls -l /proc/[0-9]*/exe 2>/dev/null | grep -c 'keelson.*(deleted)' || true").succeeds();
    assert!(host.install().contains("keelson upgrade"));
    assert_ne!(stale(), "0");
    host.shell("systemctl stop keelson-containerd; keelson upgrade").succeeds();
    assert_eq!(stale(), "0");
}

fn await_renewal(host: &Host) {
    let certificate = || fs::read_to_string(host.path("/etc/keelson/pki/node.crt")).unwrap();
    let first = certificate();
    eventually_is(true, || Ok(certificate() != first));
}

fn leave(site: &Site, host: &Host, plane: &Host) {
    kubectl(site, plane, &format!("run last-on-{0} --image {IMAGE} --overrides", host.name))
        .arg(format!(r#"{{"spec": {{"nodeName": "{}"}}}}"#, host.name))
        .succeeds();
    eventually_is("Running", || {
        kubectl(site, plane, &format!("get pod last-on-{} -o jsonpath={{.status.phase}}", host.name)).attempt()
    });
    host.shell("touch /etc/keelson/mine.yaml; keelson leave; keelson leave; dpkg --remove keelson").succeeds();
    let remains = "ls /etc/keelson /etc/cni/net.d | grep '\\.[a-z]*$'; ls /etc/systemd/system | grep keelson; nft list tables | grep keelson
        ip -o link | grep -e cni0 -e veth; ip route show proto 107; findmnt -rn -o TARGET | grep -e /keelson/ -e netns/cni
        cat /proc/[0-9]*/comm | grep -e keelson -e shim -e httpd";
    assert_eq!(host.shell(&format!("set +e; {remains}; true")).succeeds(), "config.yaml\nmine.yaml");
    assert!(!plane.shell("keelson cluster status").succeeds().contains(&host.name));
    kubectl(site, plane, &format!("get node {}", host.name)).fails_with("NotFound");
}

fn save_next_backup(site: &Site, plane: &Host) {
    let listed = || Vec::from_iter(plane.shell("ls /var/lib/keelson/backups/*").succeeds().lines().map(String::from));
    let known = listed();
    let next = eventually(|| match &listed()[..] {
        [_, next] if !known.contains(next) => Ok(next.clone()),
        all => Err(format!("the backups are {all:?}")),
    });
    fs::copy(plane.path(&next), site.shared().join("backup.tar")).unwrap();
}

fn restore(site: &Site, acknowledged: &[String]) {
    let plane = enlist(site.boot("fresh-1", 31), "keelson init --from-backup /mnt/backup.tar");
    let node = enlist(site.boot("fresh-2", 32), &invitation(&plane, ""));
    plane.shell("keelson cluster remove node-1; keelson cluster remove node-2").succeeds();
    await_health(&plane, 2);
    traffic::check_kept(site, &plane, acknowledged);
    assert_eq!(kubectl(site, &plane, "get secret word -o jsonpath={.data.word}").succeeds(), "c3dvcmRmaXNo");
    await_service(site, &plane);
    leave(site, &node, &plane);
}
