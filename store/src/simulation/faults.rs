//! What goes wrong, and what operators do meanwhile.

use keelson_proto_etcd::etcdserverpb::cluster_client::ClusterClient;
use keelson_proto_etcd::etcdserverpb::{Member, MemberAddRequest, MemberListRequest, MemberRemoveRequest};
use openraft::LogIdOptionExt;
use rand::seq::IndexedRandom;

use super::clients::Clients;
use super::cluster::Cluster;
use super::network::{Host, Network, url_of};
use super::pause;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Crash,
    Blackout,
    Isolate,
    /// Cuts some links, each in one direction.
    Fray,
    Loss,
    /// Leaves a member that is behind in need of a snapshot.
    TrimLogs,
    Compact,
    HandOver,
    AddMember,
    RemoveMember,
    Mend,
}

pub async fn strike(cluster: &mut Cluster, clients: &Clients) {
    use Fault::*;
    let faults = [Crash, Blackout, Isolate, Fray, Loss, TrimLogs, Compact, HandOver, AddMember, RemoveMember];
    let fault = if rand::random_ratio(1, 4) { Mend } else { pick(&faults) };
    let (hosts, network) = (cluster.hosts(), cluster.network.clone());
    let leader = cluster.members().find(|(_, member)| member.leading().is_some());
    let victim = leader.filter(|_| rand::random()).map_or_else(|| pick(&hosts), |(host, _)| host);
    tracing::info!(?fault, victim);
    match fault {
        Crash => cluster.power_off(victim),
        Blackout => {
            hosts.iter().for_each(|host| cluster.power_off(*host));
            pause(0..100).await;
            hosts.iter().for_each(|host| cluster.power_on(*host));
        }
        Isolate => {
            network.conditions().cuts = hosts.iter().flat_map(|host| [(victim, *host), (*host, victim)]).collect()
        }
        Fray => network.conditions().cuts = hosts.iter().map(|_| (pick(&hosts), pick(&hosts))).collect(),
        Loss => network.conditions().loss = rand::random_range(0.0..0.1),
        TrimLogs => {
            for (_, member) in cluster.members() {
                member.raft.trigger().snapshot().await.ok();
                pause(20..40).await;
                member.raft.trigger().purge_log(member.state.progress().applied.index().unwrap_or(0)).await.ok();
            }
        }
        Compact => clients.compact(),
        HandOver => {
            if let Some((_, leader)) = leader
                && let Some(successor) = leader.successors().first()
            {
                leader.transfer_to(*successor).await;
            }
        }
        AddMember => drop(tokio::spawn(add_member(network, cluster.add_host()))),
        RemoveMember => drop(tokio::spawn(remove_member(network, victim))),
        Mend => mend(cluster),
    }
}

pub fn mend(cluster: &mut Cluster) {
    cluster.network.conditions().cuts.clear();
    cluster.network.conditions().loss = 0.0;
    cluster.hosts().into_iter().for_each(|host| cluster.power_on(host));
}

fn pick<T: Copy>(choices: &[T]) -> T {
    *choices.choose(&mut rand::rng()).unwrap()
}

async fn add_member(network: Network, host: Host) {
    let request = MemberAddRequest { peer_ur_ls: vec![url_of(host)], is_learner: false };
    ClusterClient::new(network.connect().await.0).member_add(request).await.ok();
}

/// The member is left running, to find out by itself.
async fn remove_member(network: Network, host: Host) {
    let mut client = ClusterClient::new(network.connect().await.0);
    let listed = client.member_list(MemberListRequest::default()).await.map(|list| list.into_inner().members);
    let started = |member: &&Member| member.name == format!("m{host}");
    if let Some(member) = listed.iter().flatten().find(started) {
        client.member_remove(MemberRemoveRequest { id: member.id }).await.ok();
    }
}
