//! What the API itself keeps in order. Every server does all of it, and each step is safe to repeat or to run twice at
//! once, so there is no leader to lose.

mod addresses;
mod aggregation;
mod definitions;
mod presence;

use std::time::Duration;

use futures::future::select_all;
use keelson_api::apiextensions::CustomResourceDefinition;
use keelson_api::apiregistration::APIService;
use keelson_api::core::{ConfigMap, Service};
use keelson_api::discovery::EndpointSlice;
use keelson_api::flowcontrol::{FlowSchema, PriorityLevelConfiguration as Level};
use keelson_api::networking::ServiceCIDR;
use tokio::time::{sleep, timeout};

use crate::cache::Shelf;
use crate::fairness;
use crate::server::Server;
use crate::status::Result;

const PAUSE: Duration = Duration::from_secs(1);
const SELDOM: Duration = Duration::from_secs(60);
const RARELY: Duration = Duration::from_hours(1);
const PROBE_EVERY: Duration = Duration::from_secs(10);
const LEAVE_LIMIT: Duration = Duration::from_secs(1);

/// What must be there before the first request.
pub async fn prepare(server: &Server) -> Result<()> {
    fairness::keep(server).await?;
    keep_first_objects(server).await
}

async fn keep_first_objects(server: &Server) -> Result<()> {
    presence::keep_service(server).await?;
    aggregation::publish_authentication(server).await
}

pub async fn run(server: &Server) {
    let cache = &server.cache;
    let (definitions, apis, services) =
        (cache.of::<CustomResourceDefinition>(), cache.of::<APIService>(), cache.of::<Service>());
    let all = async {
        tokio::join!(
            keep("name definitions", [definitions], SELDOM, || definitions::name(server)),
            keep("delete custom objects", [definitions], PAUSE, || definitions::clean_up(server)),
            keep("register APIs", [definitions, apis], SELDOM, || aggregation::register(server)),
            keep("probe aggregated APIs", [apis, services, cache.of::<EndpointSlice>()], PROBE_EVERY, || {
                aggregation::probe(server)
            }),
            keep("keep the first objects", [services, cache.of::<ServiceCIDR>()], SELDOM, || keep_first_objects(
                server
            )),
            keep("keep flow control's objects", [cache.of::<FlowSchema>(), cache.of::<Level>()], RARELY, || {
                fairness::keep(server)
            }),
            keep("end revoked streams", [cache.of::<ConfigMap>()], RARELY, || async {
                server.authenticator.sessions.end_revoked(cache);
                Ok(())
            }),
            keep("announce this server", [], presence::RENEW_EVERY, || presence::announce(server)),
            keep("repair addresses", [], SELDOM, || addresses::repair(server)),
        )
    };
    server.process.shutdown().run_until_cancelled(all).await;
}

/// Once the server is told to stop, pods are sent to the others.
pub async fn leave(server: &Server) {
    server.process.shutdown().cancelled().await;
    let outcome = timeout(LEAVE_LIMIT, presence::withdraw(server)).await;
    tracing::debug!(?outcome, "left the kubernetes Service");
}

/// Does `work` now, after any change on the shelves, and at the latest after `every`.
async fn keep<const N: usize, F: Future<Output = Result<()>>>(
    what: &str,
    shelves: [&std::sync::Arc<Shelf>; N],
    every: Duration,
    work: impl Fn() -> F,
) {
    let (mut changes, mut has_failed) = (shelves.map(|shelf| shelf.changed.subscribe()), false);
    loop {
        changes.iter_mut().for_each(|changes| changes.mark_unchanged());
        if let Err(error) = work().await {
            // Once for each outage.
            if !std::mem::replace(&mut has_failed, true) {
                tracing::warn!(%error, "cannot {what}");
            }
            sleep(PAUSE).await;
            continue;
        }
        has_failed = false;
        match N {
            0 => sleep(every).await,
            _ => _ = timeout(every, select_all(changes.iter_mut().map(|changes| Box::pin(changes.changed())))).await,
        }
    }
}
