//! A claim's status: the devices that it got, who uses them, and what their drivers report.

use std::collections::HashSet;

use keelson_api::names;
use keelson_api::resource::{
    AllocatedDeviceStatus, AllocationResult, NetworkDeviceData, ResourceClaim, ResourceClaimStatus as Status,
};

use super::claim::Requests;
use super::parts::{self, MAX_ITEMS};
use crate::address;
use crate::{At, metadata, pod};

const MAX_USERS: usize = 256;
const MAX_CONFIGURATIONS: usize = 64;
const MAX_CONDITIONS: usize = 8;
const MAX_ADDRESSES: usize = 16;

/// A driver, a pool and a name.
type DeviceId<'a> = [&'a str; 3];

fn allocated(allocation: Option<&AllocationResult>) -> HashSet<DeviceId<'_>> {
    let results = allocation.into_iter().flat_map(|allocation| &allocation.devices.results);
    results.map(|result| [&*result.driver, &result.pool, &result.device]).collect()
}

fn id(report: &AllocatedDeviceStatus) -> DeviceId<'_> {
    [&report.driver, &report.pool, &report.device]
}

pub(super) fn prepare(status: &mut Status, old: &Status) {
    if let Some(allocation) = &mut status.allocation {
        allocation.allocation_timestamp = None;
        for result in &mut allocation.devices.results {
            (result.tolerations, result.binding_conditions, result.binding_failure_conditions) = Default::default();
            (result.share_id, result.consumed_capacity) = Default::default();
        }
    }
    status.devices.iter_mut().for_each(|report| report.share_id = None);
    // Whoever frees a device need not know of its driver's report.
    let (before, after) = (allocated(old.allocation.as_deref()), allocated(status.allocation.as_deref()));
    status.devices.retain(|report| after.contains(&id(report)) || !before.contains(&id(report)));
}

pub(super) fn validate(claim: &ResourceClaim, old: &Status, at: At<'_>) {
    validate_users(claim, old, at.field("reservedFor"));
    let allocation = claim.status.allocation.as_deref();
    match (allocation, old.allocation.as_deref()) {
        (Some(new), None) => validate_allocation(new, &Requests::of(&claim.spec.devices), at.field("allocation")),
        (Some(new), Some(old)) if new != old => at.field("allocation").invalid("<value omitted>", "field is immutable"),
        _ => {}
    }
    let (allocated, mut seen) = (allocated(allocation), HashSet::new());
    at.field("devices").each(&claim.status.devices, |report, at| {
        validate_id(id(report), at);
        at.field("deviceID").unique(id(report), &mut seen);
        if !allocated.contains(&id(report)) {
            at.invalid(id(report), "must be a device that is allocated to the claim");
        }
        at.field("conditions").at_most_items(report.conditions.len(), MAX_CONDITIONS);
        metadata::conditions(&report.conditions, at.field("conditions"));
        report
            .data
            .iter()
            .filter(|data| !data.0.is_empty())
            .for_each(|data| parts::json_object(data, at.field("data")));
        report.network_data.iter().for_each(|network| validate_network(network, at.field("networkData")));
    });
}

fn validate_users(ResourceClaim { metadata, status, .. }: &ResourceClaim, old: &Status, at: At<'_>) {
    let mut seen = HashSet::new();
    parts::each(&status.reserved_for, MAX_USERS, at, |user, at| {
        at.field("resource").present(&user.resource);
        at.field("name").present(&user.name);
        at.field("uid").present(&user.uid);
        at.field("uid").unique(&user.uid, &mut seen);
    });
    if status.allocation.is_none() && !status.reserved_for.is_empty() {
        at.forbidden("a claim without an allocation cannot be reserved");
    } else if metadata.is_deleting() && status.reserved_for.iter().any(|user| !old.reserved_for.contains(user)) {
        at.forbidden("a claim that is being deleted gets no new users");
    }
}

fn validate_allocation(allocation: &AllocationResult, requests: &Requests<'_>, at: At<'_>) {
    parts::each(&allocation.devices.results, MAX_ITEMS, at.field("devices.results"), |result, at| {
        requests.validate(&result.request, at.field("request"));
        validate_id([&result.driver, &result.pool, &result.device], at);
    });
    parts::each(&allocation.devices.config, MAX_CONFIGURATIONS, at.field("devices.config"), |config, at| {
        if at.field("source").present(&config.source) {
            at.field("source").one_of(&config.source, &["FromClaim", "FromClass"]);
        }
        requests.validate_all(&config.requests, at.field("requests"));
        parts::configuration(config.opaque.as_deref(), at);
    });
    allocation.node_selector.iter().for_each(|selector| pod::node_selector(selector, at.field("nodeSelector")));
}

fn validate_id([driver, pool, device]: DeviceId<'_>, at: At<'_>) {
    parts::driver_name(driver, at.field("driver"));
    parts::pool_name(pool, at.field("pool"));
    at.field("device").follows(device, names::dns_label);
}

fn validate_network(network: &NetworkDeviceData, at: At<'_>) {
    at.field("interfaceName").at_most_bytes(network.interface_name.len(), 256);
    at.field("hardwareAddress").at_most_bytes(network.hardware_address.len(), 128);
    let mut seen = HashSet::new();
    parts::each(&network.ips, MAX_ADDRESSES, at.field("ips"), |text, at| {
        if address::parse_cidr(text).is_none_or(|parsed| parsed.to_string() != *text) {
            at.invalid(text, "must be an address and its prefix's length in canonical form, such as 10.9.8.7/24");
        }
        at.unique(text, &mut seen);
    });
}
