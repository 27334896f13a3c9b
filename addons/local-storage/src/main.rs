//! The local storage driver: volumes on a node's own disk, each a file system in a file.
//!
//! `disks` keeps the files, `driver` serves them over CSI, and `claims` and `volumes` do for this node what a driver's
//! sidecars do, through that same socket.
//!
//! Invariants:
//! - Nothing is erased but a volume that the API server, asked just then, calls released with the policy Delete.
//! - A volume stays mounted, and its pods run on, while this program is away.

mod claims;
mod disks;
mod driver;
mod install;
mod volumes;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Parser;
use keelson_api::core::{PersistentVolume, PersistentVolumeClaim};
use keelson_api::storage::StorageClass;
use keelson_client::{Cache, Caches, Client, ClientFlags, Key, Queue, Recorder};
use keelson_process::{Process, ServingArgs, TelemetryArgs};
use keelson_proto_csi::controller_client::ControllerClient;
use keelson_proto_csi::controller_server::ControllerServer;
use keelson_proto_csi::identity_server::IdentityServer;
use keelson_proto_csi::node_server::NodeServer;
use keelson_proto_csi::registration::registration_server::RegistrationServer;
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::{Channel, Endpoint, Server};

use crate::disks::Disks;
use crate::driver::Driver;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PROGRAM: &str = "keelson-local-storage";
const DEFAULT_PORT: u16 = 10261;
const DRIVER: &str = "local.keelson.dev";
/// The label by which a volume's node affinity names its node.
const TOPOLOGY: &str = "local.keelson.dev/node";

/// Provides volumes on this node's disk
#[derive(Parser)]
#[command(version, args_override_self = true)]
struct Args {
    #[command(flatten)]
    client: ClientFlags,
    /// The name of the Node that this runs on
    #[arg(long, value_name = "NAME")]
    node_name: String,
    /// Holds the volumes
    #[arg(long, value_name = "DIR", default_value = "/var/lib/keelson/volumes")]
    data_dir: PathBuf,
    /// Where the node's agent meets CSI drivers
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet")]
    csi_dir: PathBuf,
    #[command(flatten)]
    serving: ServingArgs,
    #[command(flatten)]
    telemetry: TelemetryArgs,
}

/// What the work on claims and on volumes needs.
struct Sidecar {
    node: String,
    client: Client,
    driver: ControllerClient<Channel>,
    claims: Cache<PersistentVolumeClaim>,
    volumes: Cache<PersistentVolume>,
    classes: Cache<StorageClass>,
    recorder: Recorder,
}

fn main() -> ExitCode {
    let args = Args::parse();
    keelson_process::run(PROGRAM, &args.telemetry, async |process| {
        let (client, probes) = (args.client.client(PROGRAM)?, args.serving.bind(DEFAULT_PORT).await?);
        let socket = std::path::absolute(&args.csi_dir)?.join(format!("plugins/{DRIVER}/csi.sock"));
        let (disks, node) = (Arc::new(Disks::open(&args.data_dir)?), args.node_name.clone());
        let driver = Driver { disks, node, socket: socket.display().to_string() };
        let (for_csi, for_agent) =
            (listen(&socket)?, listen(&args.csi_dir.join(format!("plugins_registry/{DRIVER}-reg.sock")))?);
        let csi = Server::builder()
            .add_service(IdentityServer::new(driver.clone()))
            .add_service(ControllerServer::new(driver.clone()))
            .add_service(NodeServer::new(driver.clone()));
        tokio::select! {
            () = probes.serve(process.routes(), process.shutdown()) => Ok(()),
            outcome = csi.serve_with_incoming(for_csi) => Ok(outcome?),
            outcome = Server::builder().serve_with_incoming(RegistrationServer::new(driver.clone()), for_agent) => Ok(outcome?),
            outcome = follow_cluster(&process, client, &driver) => outcome,
        }
    })
}

fn listen(socket: &Path) -> Result<UnixListenerStream> {
    socket.parent().map_or(Ok(()), fs::create_dir_all)?;
    let _was_absent = fs::remove_file(socket);
    Ok(UnixListenerStream::new(UnixListener::bind(socket).with_context(|| format!("listen on {}", socket.display()))?))
}

async fn follow_cluster(process: &Process, client: Client, driver: &Driver) -> Result<()> {
    let (caches, queue) = (Caches::new(client.clone()), Queue::<Key>::new());
    let sidecar = &Sidecar {
        node: driver.node.clone(),
        driver: ControllerClient::new(Endpoint::from_shared(format!("unix://{}", driver.socket))?.connect_lazy()),
        claims: caches.of(),
        volumes: caches.of(),
        classes: caches.of(),
        recorder: Recorder::new(&client, DRIVER, &driver.node),
        client,
    };
    caches.synced().await;
    install::install(sidecar).await;
    process.set_ready(true);
    let claims = sidecar.claims.clone();
    let _subscriptions = [
        sidecar.claims.feed(&queue, |claim| [Key::of(claim)]),
        sidecar.volumes.feed(&queue, |volume| {
            [Key::of(volume)]
                .into_iter()
                .chain(volume.spec.claim_ref.as_ref().map(|it| Key::new(&it.namespace, &it.name)))
        }),
        sidecar.classes.feed(&queue, move |_| Vec::from_iter(claims.all().iter().map(|claim| Key::of(&**claim)))),
    ];
    // A volume's key has no namespace.
    let reconcile = |key: Key| async move {
        let outcome = if key.namespace.is_empty() { sidecar.reclaim(&key).await } else { sidecar.provide(&key).await };
        outcome.map(|()| None).map_err(|error| format!("{key}: {error:#}"))
    };
    queue.work(1, reconcile).await;
    Ok(())
}
