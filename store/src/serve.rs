//! A member's life, from its data folder to a clean stop.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use keelson_pki::{ClientAuth, KeyPair, Pem, Protocol, ServerTls, client_config};
use keelson_process::{CancellationToken, Connector, Listener, Process};
use keelson_proto_peer::Profile;
use keelson_proto_peer::command::Kind;
use tokio::time::sleep;

use crate::args::{Place, Serve, Tuning};
use crate::member::{Leadership, Member};
use crate::raft::dial_with;
use crate::storage::Folder;
use crate::{founding, grpc};

const PUBLISH_PAUSE: Duration = Duration::from_millis(100);

pub async fn serve(place: Place, args: Serve, tuning: Tuning, process: Process) -> anyhow::Result<()> {
    let credential = || KeyPair::files(&args.cert_file, &args.key_file);
    let authority = || Pem::file(&args.trusted_ca_file);
    // Probes bring no certificate. Every gRPC call is checked for one.
    let client_tls = ServerTls::new(credential(), authority(), ClientAuth::Optional)?;
    let peer_tls = ServerTls::new(credential(), authority(), ClientAuth::Required)?;
    let dial = dial_with(Connector::new(client_config(authority(), Some(credential()), Protocol::Http2)?));
    let default_url = place.peer_url()?.with_port(args.listen_client.port());
    let client_url = args.advertise_client_url.unwrap_or(default_url);

    let shutdown = process.shutdown();
    let folder = Folder::open(&place.data_dir, tuning.limits)?;
    // Before listening, so that members which start together refuse one another's questions at once.
    let identify = founding::identify(&folder, &place, args.initial_cluster_state, &dial);
    let Some(identity) = shutdown.run_until_cancelled(identify).await.transpose()? else { return Ok(()) };
    tracing::info!("member {:x} of cluster {:x}", identity.member, identity.cluster);
    let profile = Profile { member: identity.member, name: place.name, client_urls: vec![client_url.to_string()] };

    let clients = Listener::bind(args.listen_client, client_tls).await?;
    let peers = Listener::bind(args.listen_peer, peer_tls).await?;
    let started = Member::start(identity, folder, dial, tuning, &process).await;
    let (member, mut tasks) = started.with_context(|| format!("cannot start from {}", place.data_dir.display()))?;
    let peers_closing = CancellationToken::new();
    tokio::spawn(peers.serve(grpc::peer_routes(&member), peers_closing.clone()));
    let routes = grpc::client_routes(&member).merge(process.routes());
    let clients = tokio::spawn(clients.serve(routes, member.closing.clone()));
    tasks.spawn(report_readiness(member.clone(), profile, process));

    tokio::select! {
        () = shutdown.cancelled() => {}
        Some(ended) = tasks.join_next() => return ended?,
    }
    // Requests under way finish through the next leader, so Raft stops last.
    member.step_down().await;
    member.closing.cancel();
    clients.await?;
    tasks.shutdown().await;
    peers_closing.cancel();
    member.raft.shutdown().await?;
    Ok(member.state.folder.sync()?)
}

/// A member is ready once it has caught up and is listed by name, for as long as it has a leader.
pub async fn report_readiness(member: Arc<Member>, profile: Profile, process: Process) -> anyhow::Result<()> {
    loop {
        let publish = async {
            member.catch_up().await?;
            if !member.state.read().await.profiles().contains(&profile) {
                member.write(Kind::Publish(profile.clone())).await?;
            }
            Ok::<_, tonic::Status>(())
        };
        if publish.await.is_ok() {
            process.set_ready(true);
            member.until(|now| *now == Leadership::Lost).await;
            process.set_ready(false);
        }
        sleep(PUBLISH_PAUSE).await;
    }
}
