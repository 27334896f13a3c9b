//! Writes one pod's status to the API, and completes its deletion. It runs beside the worker, which never waits for it.

use std::sync::Arc;

use anyhow::Result;
use keelson_api::core::{Pod, PodStatus};
use keelson_api::meta::DeleteOptions;
use keelson_client::{Key, delete_exactly};
use tokio::sync::watch;

use super::status::merged;
use crate::agent::{Agent, pause};
use crate::static_pods::mirror;

#[derive(Clone, PartialEq)]
pub struct Report {
    pub status: Arc<PodStatus>,
    /// Whether the pod holds nothing on the node any more.
    pub released: bool,
}

/// Only the newest report is written. It returns only when both of its senders are gone.
pub async fn run(agent: Arc<Agent>, mut pods: watch::Receiver<Arc<Pod>>, mut reports: watch::Receiver<Option<Report>>) {
    let (key, uid) = (Key::of(&**pods.borrow()), pods.borrow().metadata.uid.clone());
    let mut failures = 0;
    loop {
        pods.mark_unchanged();
        let report = reports.borrow_and_update().clone();
        if let Some(report) = report
            && let Some(stored) = agent.pods.get(&key).filter(|stored| mirror::shows(stored, &uid))
            && let Err(error) = write(&agent, &stored, &report).await
        {
            pause(&format!("report the status of the pod {key}"), &error, &mut failures).await;
            continue;
        }
        failures = 0;
        tokio::select! {
            Ok(()) = pods.changed() => {}
            Ok(()) = reports.changed() => {}
            else => return,
        }
    }
}

async fn write(agent: &Agent, stored: &Pod, report: &Report) -> Result<()> {
    let api = agent.client.api::<Pod>();
    let status = merged(&report.status, &stored.status);
    if status != stored.status {
        agent.pods.settle(api.update_status(&Pod { status, ..stored.clone() }).await).await?;
    }
    // With no grace left, only finalizers hold the pod.
    if report.released && stored.metadata.is_deleting() && stored.metadata.deletion_grace_period_seconds != Some(0) {
        let options = DeleteOptions { grace_period_seconds: Some(0), ..delete_exactly(&stored.metadata) };
        api.delete(&Key::of(stored), &options).await?;
    }
    Ok(())
}
