//! Builds the controllers, and runs them while this process leads.

use std::sync::Arc;

use keelson_api::apps::ReplicaSet;
use keelson_api::core::{PersistentVolume, PersistentVolumeClaim, ReplicationController};
use keelson_api::storage::VolumeAttributesClass;
use keelson_client::{Caches, Election, Key};
use keelson_process::Process;
use tokio::task::JoinSet;

use crate::aggregation::Aggregation;
use crate::controller::{Context, Reconciles, Runnable};
use crate::deployment::Deployments;
use crate::garbage::GarbageCollector;
use crate::inventory::Inventory;
use crate::namespace::Namespaces;
use crate::node_lifecycle::NodeLifecycle;
use crate::node_taints::NodeTaints;
use crate::pod_collector::PodCollector;
use crate::pod_ranges::{PodRanges, Pool};
use crate::protection::Protection;
use crate::replica_set::ReplicaSets;
use crate::root_ca::RootCa;
use crate::service_account::DefaultAccounts;
use crate::taint_eviction::TaintEviction;
use crate::{Args, PROGRAM};

const DEFAULT_PORT: u16 = 10257;
const LEASE: &str = "kube-controller-manager";

fn controllers(args: &Args, context: &Context, process: &Process) -> anyhow::Result<Vec<Arc<dyn Runnable>>> {
    let mut all: Vec<Arc<dyn Runnable>> = vec![
        Arc::new(Deployments::new(context)),
        Arc::new(ReplicaSets::<ReplicaSet>::new(context)),
        Arc::new(ReplicaSets::<ReplicationController>::new(context)),
        Arc::new(GarbageCollector::new(context)),
        Arc::new(Namespaces::new(context)),
        Arc::new(DefaultAccounts::new(context)),
        Arc::new(RootCa::new(context, &args.root_ca_file)?),
        Arc::new(NodeLifecycle::new(context, process)),
        Arc::new(PodCollector::new(context)),
        Arc::new(NodeTaints::new(context)),
        Arc::new(TaintEviction::new(context)),
        Arc::new(Aggregation::new(context)),
        Arc::new(Protection::<PersistentVolume>::new(context)),
        Arc::new(Protection::<PersistentVolumeClaim>::new(context)),
        Arc::new(Protection::<VolumeAttributesClass>::new(context)),
    ];
    if let Some(range) = args.cluster_cidr {
        all.push(Arc::new(PodRanges::new(context, Pool::new(range, args.node_cidr_mask_size)?)));
    }
    Ok(all)
}

pub async fn run(args: &Args, process: Process) -> anyhow::Result<()> {
    let election =
        Election::new(&process, args.client.client(PROGRAM)?, Key::new("kube-system", LEASE), &args.election);
    let client = election.client();
    let context = Context { caches: Caches::new(client.clone()), inventory: Inventory::start(&client), client };
    let controllers = controllers(args, &context, &process)?;
    let listener = args.serving.bind(DEFAULT_PORT).await?;

    let reconciles = process.register("controller_reconciles", "Reconciliations of one key", Reconciles::default());
    let lead = async || {
        // What the last leader made must count, or we would make it again.
        context.caches.catch_up().await;
        let running: JoinSet<()> =
            controllers.iter().map(|controller| controller.clone().run(reconciles.clone())).collect();
        running.join_all().await;
    };
    let control = async {
        process.shutdown().run_until_cancelled(context.caches.synced()).await;
        process.set_ready(true);
        election.run(&lead).await;
    };
    tokio::join!(listener.serve(process.routes(), process.shutdown()), control);
    Ok(())
}
