//! The list of controllers, and a term in which they run.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use keelson_api::Time;
use keelson_api::apps::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use keelson_api::core::{PersistentVolume, PersistentVolumeClaim, ReplicationController};
use keelson_api::storage::VolumeAttributesClass;
use keelson_client::Client;
use keelson_process::Process;
use tokio::task::JoinSet;

use crate::account_tokens::AccountTokens;
use crate::aggregation::Aggregation;
use crate::bootstrap_tokens::BootstrapTokens;
use crate::certificates::{Certificates, SigningFlags};
use crate::config_rollout::ConfigRollout;
use crate::controller::{Context, Runnable};
use crate::cron_job::CronJobs;
use crate::daemon_set::DaemonSets;
use crate::deployment::Deployments;
use crate::disruption::{Budgets, StaleDisruptions};
use crate::ended_pods::EndedPods;
use crate::endpoints::{Mirrors, OlderEndpoints, Slices};
use crate::garbage::GarbageCollector;
use crate::horizontal::HorizontalScaling;
use crate::job::{JobExpiry, JobLeftovers, Jobs};
use crate::load_balancers::{Addresses, LoadBalancers};
use crate::metrics::Metrics;
use crate::namespace::Namespaces;
use crate::node_lifecycle::NodeLifecycle;
use crate::node_taints::NodeTaints;
use crate::pod_collector::PodCollector;
use crate::pod_ranges::{PodRanges, Pool};
use crate::protection::Protection;
use crate::quota::Quotas;
use crate::replica_set::ReplicaSets;
use crate::root_ca::RootCa;
use crate::service_account::DefaultAccounts;
use crate::stateful_set::{ClaimGrowth, StatefulSets};
use crate::taint_eviction::TaintEviction;
use crate::vertical::VerticalScaling;
use crate::volumes::{Attachments, Binder, EphemeralClaims};

/// Controllers and the caches that they share. The caches fill from the start, and the controllers wait for a term.
pub struct Manager {
    context: Context,
    controllers: Vec<Arc<dyn Runnable>>,
    pub(crate) metrics: Metrics,
}

impl Manager {
    /// The controllers that need nothing but an API server and the time, and so can run against simulated ones.
    pub fn for_workloads(client: Client, now: fn() -> Time, ended_pods_kept: usize) -> Self {
        let context = Context::new(client, now);
        let controllers: Vec<Arc<dyn Runnable>> = vec![
            Arc::new(Deployments::new(&context)),
            Arc::new(ReplicaSets::<ReplicaSet>::new(&context)),
            Arc::new(ReplicaSets::<ReplicationController>::new(&context)),
            Arc::new(StatefulSets::new(&context)),
            Arc::new(DaemonSets::new(&context)),
            Arc::new(Jobs::new(&context)),
            Arc::new(JobLeftovers::new(&context)),
            Arc::new(JobExpiry::new(&context)),
            Arc::new(CronJobs::new(&context)),
            Arc::new(ConfigRollout::<Deployment>::new(&context)),
            Arc::new(ConfigRollout::<StatefulSet>::new(&context)),
            Arc::new(ConfigRollout::<DaemonSet>::new(&context)),
            Arc::new(Budgets::new(&context)),
            Arc::new(StaleDisruptions::new(&context)),
            Arc::new(EndedPods::new(&context, ended_pods_kept)),
            Arc::new(GarbageCollector::new(&context)),
            Arc::new(Slices::new(&context)),
            Arc::new(Mirrors::new(&context)),
            Arc::new(OlderEndpoints::new(&context)),
        ];
        Self { context, controllers, metrics: Metrics::register(&Process::default()) }
    }

    /// Adds those that look after namespaces, nodes, credentials, quotas and volumes.
    pub(crate) fn add_cluster(
        &mut self,
        process: &Process,
        root_ca: &Path,
        pool: Option<Pool>,
        addresses: &Addresses,
        signing: &SigningFlags,
    ) -> anyhow::Result<()> {
        let context = &self.context;
        self.controllers.extend::<Vec<Arc<dyn Runnable>>>(vec![
            Arc::new(Namespaces::new(context)),
            Arc::new(DefaultAccounts::new(context)),
            Arc::new(RootCa::new(context, root_ca)?),
            Arc::new(NodeLifecycle::new(context, process)),
            Arc::new(PodCollector::new(context)),
            Arc::new(NodeTaints::new(context)),
            Arc::new(TaintEviction::new(context)),
            Arc::new(Aggregation::new(context)),
            Arc::new(AccountTokens::new(context, root_ca)),
            Arc::new(BootstrapTokens::new(context)),
            Arc::new(Certificates::new(context, signing)?),
            Arc::new(Quotas::new(context)),
            Arc::new(Binder::new(context)),
            Arc::new(EphemeralClaims::new(context)),
            Arc::new(Attachments::new(context)),
            Arc::new(ClaimGrowth::new(context)),
            Arc::new(Protection::<PersistentVolume>::new(context)),
            Arc::new(Protection::<PersistentVolumeClaim>::new(context)),
            Arc::new(Protection::<VolumeAttributesClass>::new(context)),
        ]);
        self.controllers.extend(pool.map(|pool| Arc::new(PodRanges::new(context, pool)) as _));
        self.controllers
            .extend((!addresses.is_empty()).then(|| Arc::new(LoadBalancers::new(context, addresses.clone())) as _));
        Ok(())
    }

    /// Each looks at its autoscalers once in its period.
    pub(crate) fn add_autoscaling(&mut self, horizontal: Duration, vertical: Option<Duration>) {
        self.controllers.push(Arc::new(HorizontalScaling::new(&self.context, horizontal)));
        self.controllers.extend(vertical.map(|period| Arc::new(VerticalScaling::new(&self.context, period)) as _));
    }

    pub(crate) async fn synced(&self) {
        self.context.caches.synced().await;
    }

    /// Runs the controllers until it is dropped.
    pub async fn lead(&self) {
        // What the last leader made must count, or we would make it again.
        self.context.caches.catch_up().await;
        let run = |controller: &Arc<dyn Runnable>| controller.clone().run(&self.metrics);
        self.controllers.iter().map(run).collect::<JoinSet<()>>().join_all().await;
    }
}
