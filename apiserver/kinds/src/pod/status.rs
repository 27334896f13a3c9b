//! What a write to a pod's status may do.

use std::collections::HashSet;

use keelson_api::core::{ContainerStatus, Pod};
use keelson_api::names;

use crate::strategy::or;
use crate::{At, address};

pub(super) fn prepare(pod: &mut Pod, old: &Pod) {
    pod.spec = old.spec.clone();
    pod.metadata.owner_references = old.metadata.owner_references.clone();
    let status = &mut pod.status;
    or(&mut status.qos_class, &old.status.qos_class);
    // An older client does not know these numbers.
    if status.observed_generation == 0 {
        status.observed_generation = old.status.observed_generation;
    }
    for condition in status.conditions.iter_mut().filter(|condition| condition.observed_generation == 0) {
        condition.observed_generation =
            old.status.condition(&condition.r#type).map_or(0, |old| old.observed_generation);
    }
}

pub(super) fn validate(Pod { spec, status, .. }: &Pod, old: &Pod, at: At<'_>) {
    at.field("qosClass").immutable(&status.qos_class, &old.status.qos_class);
    at.field("observedGeneration").not_negative(status.observed_generation);
    at.field("nominatedNodeName").follows_if_set(&status.nominated_node_name, names::dns_subdomain);
    at.field("conditions").each(&status.conditions, |condition, at| {
        at.field("Type").follows(&condition.r#type, names::qualified_name);
        at.field("observedGeneration").not_negative(condition.observed_generation);
    });
    validate_addresses(&status.pod_ips.iter().map(|one| &one.ip).collect::<Vec<_>>(), at.field("podIPs"));
    validate_addresses(&status.host_ips.iter().map(|one| &one.ip).collect::<Vec<_>>(), at.field("hostIPs"));
    if let Some(first) = status.host_ips.first().filter(|first| first.ip != status.host_ip) {
        at.field("hostIPs[0].ip").invalid(&first.ip, "must be equal to `hostIP`");
    }
    let mut seen = HashSet::new();
    at.field("resourceClaimStatuses").each(&status.resource_claim_statuses, |claim, at| {
        if spec.resource_claims.iter().all(|stated| stated.name != claim.name) {
            at.field("name").invalid(&claim.name, "must match the name of an entry in `spec.resourceClaims`");
        }
        at.field("name").unique(&claim.name, &mut seen);
        claim.resource_claim_name.iter().for_each(|name| at.field("name").follows(name, names::dns_subdomain));
    });

    let before = &old.status;
    for (field, new, old, policy) in [
        ("containerStatuses", &status.container_statuses, &before.container_statuses, spec.restart_policy.as_str()),
        (
            "initContainerStatuses",
            &status.init_container_statuses,
            &before.init_container_statuses,
            &spec.restart_policy,
        ),
        (
            "ephemeralContainerStatuses",
            &status.ephemeral_container_statuses,
            &before.ephemeral_container_statuses,
            "Never",
        ),
    ] {
        let has_ended_for_good = |one: &ContainerStatus| {
            let is_sidecar = spec.init_containers.iter().any(|stated| stated.name == one.name && stated.is_sidecar());
            let is_last = |code| policy == "Never" || (policy == "OnFailure" && code == 0);
            !is_sidecar && one.state.terminated.as_ref().is_some_and(|end| is_last(end.exit_code))
        };
        at.field(field).each(new, |one, at| {
            if one.state.terminated.is_none() && old.iter().any(|old| old.name == one.name && has_ended_for_good(old)) {
                at.field("state").forbidden("may not be transitioned to non-terminated state");
            }
        });
    }
}

fn validate_addresses(addresses: &[&String], at: At<'_>) {
    at.each(addresses, |text, at| at.follows(text, address::lenient_ip));
    let families: Option<HashSet<_>> = addresses.iter().map(|text| Some(address::parse_ip(text)?.is_ipv4())).collect();
    if addresses.len() > 1 && families.as_ref().is_none_or(|families| families.len() < addresses.len()) {
        at.invalid(addresses, "may specify no more than one IP for each IP family");
    }
}
