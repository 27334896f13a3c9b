//! Starting members, and cutting their power.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use clap::Parser;
use keelson_process::{CancellationToken, Process};
use keelson_proto_peer::Profile;
use tempfile::TempDir;

use super::network::{Host, Listening, Network, url_of};
use crate::args::{Args, ClusterState};
use crate::member::Member;
use crate::storage::Folder;
use crate::{founding, grpc, serve};

#[derive(Clone)]
struct Running {
    folder: Folder,
    life: CancellationToken,
    /// Set once it has started.
    member: Arc<OnceLock<Arc<Member>>>,
}

pub struct Cluster {
    pub network: Network,
    founders: Host,
    disks: BTreeMap<Host, TempDir>,
    running: BTreeMap<Host, Running>,
}

impl Cluster {
    pub fn start(founders: Host) -> Self {
        let disks = (1..=founders).map(|host| (host, TempDir::new().unwrap())).collect();
        let mut cluster = Self { network: Network::default(), founders, disks, running: BTreeMap::new() };
        (1..=founders).for_each(|host| cluster.power_on(host));
        cluster
    }

    pub fn hosts(&self) -> Vec<Host> {
        self.disks.keys().copied().collect()
    }

    /// A host with an empty disk, which waits until it is made a member.
    pub fn add_host(&mut self) -> Host {
        let host = self.hosts().last().unwrap() + 1;
        self.disks.insert(host, TempDir::new().unwrap());
        self.power_on(host);
        host
    }

    pub fn members(&self) -> impl Iterator<Item = (Host, &Arc<Member>)> {
        self.running.iter().filter_map(|(host, running)| Some((*host, running.member.get()?)))
    }

    pub fn power_on(&mut self, host: Host) {
        if self.running.contains_key(&host) {
            return;
        }
        let (state, last) = if host <= self.founders {
            (ClusterState::New, self.founders)
        } else {
            (ClusterState::Existing, *self.hosts().last().unwrap())
        };
        let initial: Vec<_> = (1..=last).map(|each| format!("m{each}={}", url_of(each))).collect();
        let flags = format!(
            "keelson-store --name=m{host} --initial-cluster={} --min-free-bytes=0 --hash-check-interval=5s \
             --watch-progress-notify-interval=200ms --data-dir=- --cert-file=- --key-file=- --trusted-ca-file=-",
            initial.join(",")
        );
        let args = Args::parse_from(flags.split(' '));
        let folder = Folder::open(self.disks[&host].path(), args.tuning.limits).unwrap();
        let running = Running { folder, life: CancellationToken::new(), member: Arc::default() };
        tokio::spawn(live(host, args, state, running.clone(), self.network.clone()));
        self.running.insert(host, running);
    }

    /// What RocksDB has not been told to write out is lost: the member goes on from a copy of its files as they are.
    pub fn power_off(&mut self, host: Host) {
        let Some(running) = self.running.remove(&host) else { return };
        running.life.cancel();
        self.network.conditions().listening.remove(&host);
        running.folder.settle();
        let copy = TempDir::new().unwrap();
        copy_files(self.disks[&host].path(), copy.path());
        // The old files stay, for what is left of the member to wind down on.
        _ = self.disks.insert(host, copy).unwrap().keep();
    }
}

async fn live(host: Host, args: Args, state: ClusterState, running: Running, network: Network) {
    let Running { folder, life, member: started } = running;
    let (place, dial) = (args.place.unwrap(), network.dial_from(host, life.clone()));
    let Some(identity) = life.run_until_cancelled(founding::identify(&folder, &place, state, &dial)).await else {
        return;
    };
    let process = Process::default();
    let (member, mut tasks) = Member::start(identity.unwrap(), folder, dial, args.tuning, &process).await.unwrap();
    let profile = Profile { member: member.id(), name: place.name, client_urls: Vec::new() };
    tasks.spawn(serve::report_readiness(member.clone(), profile, process));
    if !life.is_cancelled() {
        let (clients, peers) = (grpc::client_routes(&member), grpc::peer_routes(&member));
        network.conditions().listening.insert(host, Listening { clients, peers, life: life.clone() });
        started.get_or_init(|| member.clone());
    }
    tokio::select! {
        biased;
        () = life.cancelled() => {}
        Some(ended) = tasks.join_next() => {
            let error = ended.unwrap().unwrap_err();
            assert!(error.to_string().contains("has been removed"), "m{host} ended: {error:#}");
            life.cancel();
            network.conditions().listening.remove(&host);
        }
    }
    tasks.shutdown().await;
    member.raft.shutdown().await.unwrap();
}

fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_files(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}
