//! ResourceSlices: the devices that a driver offers.

use std::collections::HashSet;

use jiff::Timestamp;
use keelson_api::names::{self, Verdict};
use keelson_api::resource::{Device, DeviceAttribute, ResourceSlice, ResourceSliceSpec};
use serde_json::Value;

use super::parts::{self, MAX_ITEMS};
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy, pod};

const MAX_DEVICES: usize = 128;
const MAX_VALUE_BYTES: usize = 64;

pub(crate) struct Slices;

impl Strategy for Slices {
    type Object = ResourceSlice;
    const INFO: Info = Info { has_generation: true, fields: &["spec.nodeName", "spec.driver"], ..super::INFO };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Node", "The node that has the devices, if it is only one."),
        Column::text("Driver", "The driver that offers them."),
        Column::text("Pool", "The pool that they belong to."),
        AGE,
    ];

    fn prepare_create(ResourceSlice { spec, .. }: &mut ResourceSlice) {
        (spec.per_device_node_selection, spec.shared_counters) = Default::default();
        for device in &mut spec.devices {
            let Device { name, attributes, mut capacity, .. } = std::mem::take(device);
            capacity.values_mut().for_each(|capacity| capacity.request_policy = None);
            *device = Device { name, attributes, capacity, ..Device::default() };
        }
    }

    fn prepare_update(slice: &mut ResourceSlice, _old: &ResourceSlice, _part: Part) {
        Self::prepare_create(slice);
    }

    fn is_new_generation(slice: &ResourceSlice, old: &ResourceSlice) -> bool {
        slice.spec != old.spec
    }

    fn validate(ResourceSlice { spec, .. }: &ResourceSlice, at: At<'_>) {
        let at = at.field("spec");
        parts::driver_name(&spec.driver, at.field("driver"));
        parts::pool_name(&spec.pool.name, at.field("pool.name"));
        at.field("pool.generation").not_negative(spec.pool.generation);
        at.field("pool.resourceSliceCount").within(spec.pool.resource_slice_count, 1, i64::MAX);
        validate_reach(spec, at);
        let mut seen = HashSet::new();
        parts::each(&spec.devices, MAX_DEVICES, at.field("devices"), |device, at| {
            at.field("name").unique(&device.name, &mut seen);
            validate_device(device, at);
        });
    }

    fn validate_update(ResourceSlice { spec, .. }: &ResourceSlice, old: &ResourceSlice, at: At<'_>) {
        at.field("spec.driver").immutable(&spec.driver, &old.spec.driver);
        at.field("spec.pool.name").immutable(&spec.pool.name, &old.spec.pool.name);
        at.field("spec.nodeName").immutable(&spec.node_name, &old.spec.node_name);
    }

    fn fields(ResourceSlice { spec, .. }: &ResourceSlice) -> Vec<String> {
        vec![spec.node_name.clone().unwrap_or_default(), spec.driver.clone()]
    }

    fn row(ResourceSlice { metadata, spec }: &ResourceSlice, now: Timestamp) -> Vec<Value> {
        let node = spec.node_name.as_deref().unwrap_or_default();
        cells![metadata.name, node, spec.driver, spec.pool.name, age(metadata.creation_timestamp, now)]
    }
}

/// From which nodes the devices can be used.
fn validate_reach(spec: &ResourceSliceSpec, at: At<'_>) {
    spec.node_name.iter().for_each(|name| at.field("nodeName").follows(name, names::dns_subdomain));
    if let Some(selector) = &spec.node_selector {
        pod::node_selector(selector, at.field("nodeSelector"));
        if selector.node_selector_terms.len() != 1 {
            at.field("nodeSelector.nodeSelectorTerms")
                .invalid(selector.node_selector_terms.len(), "must have one term");
        }
    }
    if spec.all_nodes == Some(false) {
        at.field("allNodes").invalid(false, "must be true, or left out");
    }
    let ways = [
        spec.node_name.as_ref().is_some_and(|name| !name.is_empty()),
        spec.node_selector.is_some(),
        spec.all_nodes == Some(true),
    ];
    match ways.into_iter().filter(|is_set| *is_set).count() {
        0 => at.required("needs nodeName, nodeSelector or allNodes"),
        1 => {}
        count => at.invalid(count, "may have only one of nodeName, nodeSelector and allNodes"),
    }
}

fn validate_device(device: &Device, at: At<'_>) {
    at.field("name").follows(&device.name, names::dns_label);
    for (name, attribute) in &device.attributes {
        parts::attribute_name(name, at.field("attributes").key(name));
        validate_attribute(attribute, at.field("attributes").key(name));
    }
    device.capacity.keys().for_each(|name| parts::attribute_name(name, at.field("capacity").key(name)));
    let count = device.attributes.len() + device.capacity.len();
    if count > MAX_ITEMS {
        at.invalid(count, &format!("may have at most {MAX_ITEMS} attributes and capacities in all"));
    }
}

fn validate_attribute(DeviceAttribute { int, bool, string, version }: &DeviceAttribute, at: At<'_>) {
    string.iter().for_each(|text| at.field("string").at_most_bytes(text.len(), MAX_VALUE_BYTES));
    if let Some(text) = version {
        at.field("version").follows(text, semantic_version);
        at.field("version").at_most_bytes(text.len(), MAX_VALUE_BYTES);
    }
    match [int.is_some(), bool.is_some(), string.is_some(), version.is_some()]
        .into_iter()
        .filter(|is_set| *is_set)
        .count()
    {
        0 => at.required("needs a value"),
        1 => {}
        count => at.invalid(count, "may have only one value"),
    }
}

fn semantic_version(text: &str) -> Verdict {
    semver::Version::parse(text).map(drop).map_err(|error| format!("must be a semantic version: {error}"))
}
