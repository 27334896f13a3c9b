//! A real etcd, with the addresses and certificates that our members would have had.

use std::process::Command;

use crate::cluster::Cluster;

pub async fn start(size: usize) -> Cluster {
    let mut cluster = Cluster::prepare(size, &[]);
    for member in 0..size {
        let mut command = Command::new("etcd");
        command.args(cluster.place(member)).arg("--log-level=error");
        for flag in ["listen-client-urls", "advertise-client-urls"] {
            command.arg(format!("--{flag}=https://{}", cluster.members[member].client));
        }
        for flag in ["listen-peer-urls", "initial-advertise-peer-urls"] {
            command.arg(format!("--{flag}={}", cluster.peer_url(member)));
        }
        let tls = ["cert-file=member.crt", "key-file=member.key", "trusted-ca-file=ca.crt", "client-cert-auth"];
        command.args(tls.map(|flag| format!("--{flag}"))).args(tls.map(|flag| format!("--peer-{flag}")));
        // Members connect from 127.0.0.1, which their certificate does not name.
        command.arg("--experimental-peer-skip-client-san-verification");
        cluster.spawn_as(member, command);
    }
    for member in 0..size {
        cluster.client(member).get("any").await;
    }
    cluster
}
