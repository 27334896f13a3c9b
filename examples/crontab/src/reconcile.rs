//! Makes the cluster match one CronTab. Each write is an apply of the whole wish, so it can run any number of times.

use std::sync::Arc;

use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::Action;
use kube::runtime::finalizer::{self, Event, finalizer};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};

use crate::crontab::{CronTab, CronTabStatus};

const FINALIZER: &str = "stable.example.com/listing";
const LISTING: &str = "crontabs";

pub async fn reconcile(tab: Arc<CronTab>, client: Arc<Client>) -> Result<Action, finalizer::Error<kube::Error>> {
    let work = async |event| {
        match event {
            Event::Apply(tab) => apply(&tab, &client).await?,
            // The garbage collector deletes the CronJob, but a line in a shared object has no owner reference.
            Event::Cleanup(tab) => list(&tab, &client, json!({})).await?,
        }
        Ok(Action::await_change())
    };
    finalizer(&beside(&tab, &client), FINALIZER, tab.clone(), work).await
}

async fn apply(tab: &CronTab, client: &Client) -> kube::Result<()> {
    let (name, manager) = (tab.name_any(), PatchParams::apply("crontab-operator").force());
    let mut status = CronTabStatus { observed_generation: tab.metadata.generation, ..CronTabStatus::default() };
    match beside::<CronJob>(tab, client).patch(&name, &manager, &Patch::Apply(cron_job(tab))).await {
        Ok(job) => {
            let seen = job.status.unwrap_or_default();
            (status.active, status.last_schedule_time) =
                (seen.active.unwrap_or_default().len() as i32, seen.last_schedule_time);
            status.state = "Scheduled".to_owned();
            list(tab, client, json!({&name: format!("{} {}", tab.spec.cron_spec, tab.spec.image)})).await?;
        }
        // Another try would fare no better, so the owner is told instead.
        Err(kube::Error::Api(refusal)) if refusal.code == 422 => status.state = refusal.message.clone(),
        Err(error) => return Err(error),
    }
    let status = json!({"apiVersion": CronTab::api_version(&()), "kind": CronTab::kind(&()), "status": status});
    beside::<CronTab>(tab, client).patch_status(&name, &manager, &Patch::Apply(status)).await.map(drop)
}

fn cron_job(tab: &CronTab) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "task", "image": tab.spec.image}]});
    let job = json!({"parallelism": tab.spec.replicas, "completions": tab.spec.replicas, "template": {"spec": pod}});
    json!({
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": {"name": tab.name_any(), "ownerReferences": [tab.controller_owner_ref(&())]},
        "spec": {"schedule": tab.spec.cron_spec, "jobTemplate": {"spec": job}},
    })
}

/// Each CronTab applies as a manager of its own, so it adds and removes only its own line.
async fn list(tab: &CronTab, client: &Client, line: Value) -> kube::Result<()> {
    let manager = PatchParams::apply(&format!("crontab-{}", tab.uid().unwrap_or_default())).force();
    let listing = Patch::Apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "data": line}));
    match beside::<ConfigMap>(tab, client).patch(LISTING, &manager, &listing).await {
        // In a namespace that is going, the listing has gone already.
        Err(kube::Error::Api(refusal))
            if refusal
                .details
                .iter()
                .flat_map(|all| &all.causes)
                .any(|cause| cause.reason == "NamespaceTerminating") =>
        {
            Ok(())
        }
        outcome => outcome.map(drop),
    }
}

/// The objects of a kind in the CronTab's namespace.
fn beside<K: Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>>(
    tab: &CronTab,
    client: &Client,
) -> Api<K> {
    Api::namespaced(client.clone(), &tab.namespace().unwrap_or_default())
}
