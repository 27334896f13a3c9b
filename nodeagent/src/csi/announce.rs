//! Tells the cluster of the node's drivers, in its CSINode and in the Node's labels.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use keelson_api::Resource;
use keelson_api::core::Node;
use keelson_api::meta::{ObjectMeta, OwnerReference};
use keelson_api::storage::{CSINode, CSINodeDriver, CSINodeSpec, VolumeNodeResources};
use keelson_client::{Patch, ResultExt};
use serde_json::json;

use super::Driver;
use crate::agent::{Agent, persist};

const NODE_IDS: &str = "csi.volume.kubernetes.io/nodeid";
/// Upstream's controller manager attaches volumes only to a node with this.
const ATTACHED_BY_CONTROLLER: &str = "volumes.kubernetes.io/controller-managed-attach-detach";

pub async fn announce(agent: &Agent) {
    let mut drivers = agent.csi.drivers.subscribe();
    loop {
        drivers.mark_unchanged();
        let current = || agent.csi.drivers.borrow().clone();
        persist("announce the node's CSI drivers", || write(agent, current())).await;
        _ = drivers.changed().await;
    }
}

async fn write(agent: &Agent, drivers: BTreeMap<String, Arc<Driver>>) -> Result<()> {
    let (node, key) = (agent.node().context("the Node is gone")?, agent.node_key());
    let segments = |driver: &Driver| driver.info.accessible_topology.clone().unwrap_or_default().segments;
    let labels = BTreeMap::from_iter(drivers.values().flat_map(|driver| segments(driver)));
    let ids = BTreeMap::from_iter(drivers.iter().map(|(name, driver)| (name, &driver.info.node_id)));
    let annotations =
        json!({ATTACHED_BY_CONTROLLER: "true", NODE_IDS: (!ids.is_empty()).then(|| json!(ids).to_string())});
    let marks = Patch::Merge(json!({"metadata": {"labels": labels, "annotations": annotations}}));
    agent.client.api::<Node>().patch(&key, &marks).await?;

    let wanted = Vec::from_iter(drivers.iter().map(|(name, driver)| {
        let count = i32::try_from(driver.info.max_volumes_per_node).ok().filter(|count| *count > 0);
        CSINodeDriver {
            name: name.clone(),
            node_id: driver.info.node_id.clone(),
            topology_keys: segments(driver).into_keys().collect(),
            allocatable: count.map(|_| Box::new(VolumeNodeResources { count })),
        }
    }));
    let api = agent.client.api::<CSINode>();
    let owners = vec![OwnerReference { controller: None, block_owner_deletion: None, ..node.controller_reference() }];
    let Some(mut stored) = api.get(&key).await.optional()? else {
        let metadata = ObjectMeta { owner_references: owners, ..ObjectMeta::named("", &key.name) };
        return Ok(api.create(&CSINode { metadata, spec: CSINodeSpec { drivers: wanted } }).await.map(drop)?);
    };
    // An entry cannot change, so one that differs is first removed.
    let kept = Vec::from_iter(wanted.iter().filter(|it| stored.spec.drivers.contains(it)).cloned());
    for drivers in [kept, wanted] {
        if (&stored.spec.drivers, &stored.metadata.owner_references) != (&drivers, &owners) {
            (stored.spec.drivers, stored.metadata.owner_references) = (drivers, owners.clone());
            stored = api.update(&stored).await?;
        }
    }
    Ok(())
}
