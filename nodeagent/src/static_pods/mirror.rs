//! The pods by which the API shows static ones. Nothing that is done to a mirror reaches what runs.

use std::sync::Arc;

use anyhow::Result;
use keelson_api::Resource;
use keelson_api::core::{Node, Pod};
use keelson_api::meta::{DeleteOptions, OwnerReference};
use keelson_api::pod::MIRROR;
use keelson_client::{Key, ResultExt, delete_exactly};
use tokio::sync::Notify;

use crate::agent::{Agent, pause};

/// Whether `stored` is where the API shows the pod with this UID.
pub fn shows(stored: &Pod, uid: &str) -> bool {
    stored.metadata.annotation(MIRROR).unwrap_or(&stored.metadata.uid) == uid
}

pub async fn maintain(agent: &Agent) {
    agent.pods.synced().await;
    let (changed, mut wanted, mut failures) = (Arc::new(Notify::new()), agent.static_pods.subscribe(), 0);
    let notify = changed.clone();
    let _subscription = agent.pods.subscribe(move |change| {
        if change.versions().any(|pod| pod.is_mirror()) {
            notify.notify_one();
        }
    });
    loop {
        let pods = wanted.borrow_and_update().clone();
        if let Err(error) = sync(agent, &pods).await {
            pause("show a static pod in the API", &error, &mut failures).await;
            continue;
        }
        failures = 0;
        tokio::select! {
            () = changed.notified() => {}
            _ = wanted.changed() => {}
        }
    }
}

/// One failure spares no other pod.
async fn sync(agent: &Agent, wanted: &[Arc<Pod>]) -> Result<()> {
    let (api, mut outcome) = (agent.client.api::<Pod>(), Ok(()));
    let (current, stale): (Vec<_>, Vec<_>) =
        (agent.pods.all().into_iter().filter(|pod| pod.is_mirror())).partition(|mirror| {
            !mirror.metadata.is_deleting() && wanted.iter().any(|pod| shows(mirror, &pod.metadata.uid))
        });
    for mirror in stale {
        let options = DeleteOptions { grace_period_seconds: Some(0), ..delete_exactly(&mirror.metadata) };
        outcome = outcome.and(api.delete(&Key::of(&*mirror), &options).await.optional().map(drop));
    }
    let unshown = wanted.iter().filter(|pod| !current.iter().any(|mirror| shows(mirror, &pod.metadata.uid)));
    for mirror in unshown.filter_map(|pod| Some(mirror_of(pod, &*agent.node()?))) {
        outcome = outcome.and(agent.pods.settle(api.create(&mirror).await).await.map(drop));
    }
    Ok(outcome?)
}

fn mirror_of(pod: &Pod, node: &Node) -> Pod {
    let mut mirror = pod.clone();
    mirror.metadata.annotations.insert(MIRROR.to_owned(), std::mem::take(&mut mirror.metadata.uid));
    mirror.metadata.owner_references =
        vec![OwnerReference { block_owner_deletion: None, ..node.controller_reference() }];
    mirror
}
