//! What CSI drivers say of themselves: their abilities, their nodes, and the room that they have left.

use std::collections::HashSet;

use jiff::Timestamp;
use keelson_api::names;
use keelson_api::storage::{CSIDriver, CSINode, CSINodeDriver, CSIStorageCapacity};
use serde_json::Value;

use super::or_unset;
use crate::pod::{self, source};
use crate::table::{AGE, Column, NAME, age, cells, or_none};
use crate::{At, Info, Part, Strategy, metadata};

const INFO: Info = Info { update_needs_version: true, returns_deleted: true, ..Info::PLAIN };
const MAX_NODE_ID_BYTES: usize = 256;

pub(super) struct CsiDrivers;

impl Strategy for CsiDrivers {
    type Object = CSIDriver;
    const INFO: Info = INFO;
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::flag("AttachRequired", "Whether a volume is attached before it is mounted."),
        Column::flag("PodInfoOnMount", "Whether the driver is told of the pod."),
        Column::flag("StorageCapacity", "Whether the scheduler asks how much room is left."),
        Column::text("TokenRequests", "The audiences of the pod's tokens that it is given."),
        Column::flag("RequiresRepublish", "Whether a mounted volume is published again from time to time."),
        Column::text("Modes", "Whether its volumes are persistent or live with a pod."),
        AGE,
    ];

    fn fill_defaults(CSIDriver { spec, .. }: &mut CSIDriver) {
        spec.attach_required.get_or_insert(true);
        spec.pod_info_on_mount.get_or_insert(false);
        spec.storage_capacity.get_or_insert(false);
        spec.requires_republish.get_or_insert(false);
        spec.se_linux_mount.get_or_insert(false);
        spec.fs_group_policy.get_or_insert_with(|| "ReadWriteOnceWithFSType".to_owned());
        if spec.volume_lifecycle_modes.is_empty() {
            spec.volume_lifecycle_modes.push("Persistent".to_owned());
        }
    }

    /// The period's feature gate is off.
    fn prepare_create(driver: &mut CSIDriver) {
        driver.spec.node_allocatable_update_period_seconds = None;
    }

    fn prepare_update(driver: &mut CSIDriver, old: &CSIDriver, _: Part) {
        if old.spec.node_allocatable_update_period_seconds.is_none() {
            Self::prepare_create(driver);
        }
    }

    fn is_new_generation(driver: &CSIDriver, old: &CSIDriver) -> bool {
        driver.spec != old.spec
    }

    fn validate(CSIDriver { spec, .. }: &CSIDriver, at: At<'_>) {
        let policy = spec.fs_group_policy.as_deref().unwrap_or_default();
        at.field("spec.fsGroupPolicy").one_of(policy, &["File", "None", "ReadWriteOnceWithFSType"]);
        for mode in &spec.volume_lifecycle_modes {
            at.field("spec.volumeLifecycleModes").one_of(mode, &["Ephemeral", "Persistent"]);
        }
        let mut audiences = HashSet::new();
        at.field("spec.tokenRequests").each(&spec.token_requests, |request, at| {
            if !audiences.insert(&request.audience) {
                at.field("audience").duplicate(&request.audience);
            } else if let Some(seconds) = request.expiration_seconds {
                at.field("expirationSeconds").within(seconds, 600, 1 << 32);
            }
        });
    }

    fn validate_update(CSIDriver { spec, .. }: &CSIDriver, old: &CSIDriver, at: At<'_>) {
        // Upstream misspells the path.
        at.field("spec.attachedRequired").immutable(spec.attach_required, old.spec.attach_required);
        at.field("spec.volumeLifecycleModes").immutable(&spec.volume_lifecycle_modes, &old.spec.volume_lifecycle_modes);
    }

    fn row(CSIDriver { metadata, spec }: &CSIDriver, now: Timestamp) -> Vec<Value> {
        let audiences: Vec<_> = spec.token_requests.iter().map(|request| request.audience.as_str()).collect();
        cells![
            metadata.name,
            spec.attach_required,
            spec.pod_info_on_mount,
            spec.storage_capacity,
            or_unset((!audiences.is_empty()).then(|| audiences.join(",")).as_deref()),
            spec.requires_republish,
            or_none(&spec.volume_lifecycle_modes.join(",")),
            age(metadata.creation_timestamp, now),
        ]
    }
}

pub(super) struct CsiNodes;

impl Strategy for CsiNodes {
    type Object = CSINode;
    const INFO: Info = INFO;
    const COLUMNS: &'static [Column] = &[NAME, Column::number("Drivers", "How many drivers the node has."), AGE];

    fn validate(node: &CSINode, at: At<'_>) {
        let mut seen = HashSet::new();
        at.field("spec.drivers").each(&node.spec.drivers, |driver, at| {
            at.field("name").unique(&driver.name, &mut seen);
            validate_node_driver(driver, at);
        });
    }

    fn validate_update(node: &CSINode, old: &CSINode, at: At<'_>) {
        for driver in &node.spec.drivers {
            let before = old.spec.drivers.iter().find(|before| before.name == driver.name);
            at.field("CSINodeDriver").immutable(driver, before.unwrap_or(driver));
        }
    }

    fn row(CSINode { metadata, spec }: &CSINode, now: Timestamp) -> Vec<Value> {
        cells![metadata.name, spec.drivers.len(), age(metadata.creation_timestamp, now)]
    }
}

fn validate_node_driver(driver: &CSINodeDriver, at: At<'_>) {
    source::validate_driver_name(&driver.name, at.field("name"));
    if at.field("nodeID").present(&driver.node_id) && driver.node_id.len() > MAX_NODE_ID_BYTES {
        at.field("nodeID").invalid(&driver.node_id, &format!("must be at most {MAX_NODE_ID_BYTES} bytes"));
    }
    at.field("allocatable.count").not_negative(driver.allocatable.as_ref().and_then(|most| most.count).unwrap_or(0));
    let mut keys = HashSet::new();
    for key in &driver.topology_keys {
        at.present(key);
        at.unique(key, &mut keys);
        at.follows(key, names::qualified_name);
    }
}

pub(super) struct CsiStorageCapacities;

impl Strategy for CsiStorageCapacities {
    type Object = CSIStorageCapacity;
    const INFO: Info = Info { returns_deleted: false, ..INFO };

    fn validate(room: &CSIStorageCapacity, at: At<'_>) {
        room.node_topology.iter().for_each(|selector| metadata::selector(selector, at.field("nodeTopology")));
        at.field("storageClassName").follows(&room.storage_class_name, names::dns_subdomain);
        at.field("capacity").not_negative(room.capacity.unwrap_or_default().value());
    }

    fn validate_update(room: &CSIStorageCapacity, old: &CSIStorageCapacity, at: At<'_>) {
        at.field("nodeTopology").immutable(&room.node_topology, &old.node_topology);
        at.field("storageClassName").immutable(&room.storage_class_name, &old.storage_class_name);
    }

    fn warnings(room: &CSIStorageCapacity, _: Option<&CSIStorageCapacity>) -> Vec<String> {
        let keys = room.node_topology.iter().flat_map(|selector| {
            selector.match_labels.keys().chain(selector.match_expressions.iter().map(|rule| &rule.key))
        });
        keys.filter_map(|key| pod::label_warning("nodeTopology", key)).collect()
    }
}
