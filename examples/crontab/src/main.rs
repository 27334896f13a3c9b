//! An operator for CronTabs. It keeps a CronJob for each, and lists them all in their namespace's ConfigMap `crontabs`.
//!
//! `crontab-operator crd` prints the definition. Without arguments it runs, with the usual kubeconfig.

mod crontab;
mod reconcile;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::batch::v1::CronJob;
use kube::runtime::controller::{Action, Controller};
use kube::runtime::watcher::Config;
use kube::{Api, Client, CustomResourceExt};

use crontab::CronTab;

const RETRY_AFTER: Duration = Duration::from_secs(5);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("crd") => println!("{}", serde_json::to_string_pretty(&CronTab::crd())?),
        Some(other) => anyhow::bail!("unknown argument {other:?}: give `crd`, or none"),
        None => run(Client::try_default().await?).await,
    }
    Ok(())
}

async fn run(client: Client) {
    Controller::new(Api::<CronTab>::all(client.clone()), Config::default())
        // A change to a CronJob wakes the CronTab that its owner reference names.
        .owns(Api::<CronJob>::all(client.clone()), Config::default())
        .shutdown_on_signal()
        .run(reconcile::reconcile, |_, _, _| Action::requeue(RETRY_AFTER), Arc::new(client))
        .for_each(async |outcome| match outcome {
            Ok((tab, _)) => println!("reconciled {tab}"),
            Err(error) => eprintln!("{:#}", anyhow::Error::new(error)),
        })
        .await;
}
