//! A Service's IP families, and its address in each.

use std::collections::HashSet;

use keelson_api::core::ServiceSpec;

use super::{Pool, is_alias, is_headless};
use crate::address::{family_of, lenient_ip, parse_ip};
use crate::{At, Problem, or};

const FAMILIES: [&str; 2] = ["IPv4", "IPv6"];
const SINGLE: &str = "SingleStack";

pub(super) fn assign(spec: &mut ServiceSpec, old: Option<&ServiceSpec>, pool: &Pool<'_>, at: At<'_>) {
    reconcile(spec, old);
    if is_alias(spec) {
        return;
    }
    let old = old.filter(|old| !is_alias(old));
    choose_families(spec, old, pool, at);
    if at.fault_count() > 0 || is_headless(spec) || old.is_some_and(is_headless) {
        return;
    }
    // Validation refuses a change to the addresses that it has.
    for (index, family) in spec.ip_families.iter().enumerate().skip(old.map_or(0, |old| old.cluster_ips.len())) {
        match spec.cluster_ips.get(index).and_then(|text| parse_ip(text)) {
            Some(asked) => pool.check_address(asked).unwrap_or_else(|why| {
                at.field("clusterIPs").invalid(&spec.cluster_ips, &format!("failed to allocate IP {asked}: {why}"));
            }),
            None => match pool.free_address(family) {
                Some(free) => spec.cluster_ips.push(free.to_string()),
                None => at.field("clusterIPs").report(
                    Problem::Internal,
                    None,
                    "failed to allocate a serviceIP: range is full",
                ),
            },
        }
    }
    spec.cluster_ips.iter().take(1).for_each(|first| or(&mut spec.cluster_ip, first));
}

/// A client may know only `clusterIP`, and may leave out what it was given before.
fn reconcile(spec: &mut ServiceSpec, old: Option<&ServiceSpec>) {
    if let Some(old) = old.filter(|old| !is_alias(old) && !is_alias(spec)) {
        or(&mut spec.cluster_ip, &old.cluster_ip);
        if spec.cluster_ips.is_empty() {
            spec.cluster_ips.clone_from(&old.cluster_ips);
        }
    }
    let changes_only_one =
        old.is_some_and(|old| old.cluster_ip != spec.cluster_ip && old.cluster_ips == spec.cluster_ips);
    if spec.cluster_ips.is_empty() || changes_only_one {
        spec.cluster_ips = Vec::from_iter(Some(spec.cluster_ip.clone()).filter(|text| !text.is_empty()));
    }
}

fn choose_families(spec: &mut ServiceSpec, old: Option<&ServiceSpec>, pool: &Pool<'_>, at: At<'_>) {
    // Nothing is allocated for it, so it may speak of families that the cluster lacks.
    let is_manual = is_headless(spec) && spec.selector.is_empty();
    let usual = || if is_manual { "RequireDualStack" } else { SINGLE }.to_owned();
    let policy = spec.ip_family_policy.take().or_else(|| old?.ip_family_policy.clone()).unwrap_or_else(usual);
    spec.ip_family_policy = Some(policy.clone());
    validate(spec, at);
    if at.fault_count() > 0 {
        return;
    }
    for (list, before) in [
        (&mut spec.cluster_ips, old.map(|old| &old.cluster_ips)),
        (&mut spec.ip_families, old.map(|old| &old.ip_families)),
    ] {
        if policy == SINGLE && before == Some(list) {
            list.truncate(1);
        }
        let has_shrunk = list.len() == 1 && before.is_some_and(|before| before.len() == 2);
        if (policy == SINGLE && list.len() == 2) || (policy != SINGLE && has_shrunk) {
            at.field("ipFamilyPolicy")
                .invalid(&policy, "must be SingleStack for one IP family, and dual-stack for two");
        }
    }
    let lacks = |family: &str| !pool.families.contains(&family);
    for (index, address) in
        spec.cluster_ips.iter().map_while(|text| parse_ip(text)).enumerate().skip(spec.ip_families.len())
    {
        if lacks(family_of(address)) {
            at.field("clusterIPs").index(index).invalid(address, "its family is not configured on this cluster");
        }
        spec.ip_families.push(family_of(address).to_owned());
    }
    if !is_manual && at.fault_count() == 0 {
        if policy == "RequireDualStack" && pool.families.len() < 2 {
            at.field("ipFamilyPolicy").invalid(&policy, "this cluster is not configured for dual-stack services");
        }
        at.field("ipFamilies").each(&spec.ip_families, |family, at| {
            if lacks(family) {
                at.invalid(family, "not configured on this cluster");
            }
        });
    }
    let wanted = if policy == SINGLE { 1 } else { 2 };
    for family in pool.families.iter().chain(FAMILIES.iter().filter(|_| is_manual)) {
        if spec.ip_families.len() < wanted && !spec.ip_families.iter().any(|has| has == family) {
            spec.ip_families.push((*family).to_owned());
        }
    }
}

fn validate(spec: &ServiceSpec, at: At<'_>) {
    let (addresses, list) = (&spec.cluster_ips, at.field("clusterIPs"));
    if addresses.first().map_or("", String::as_str) != spec.cluster_ip
        || (spec.cluster_ip.is_empty() && !addresses.is_empty())
    {
        list.invalid(addresses, "the first value must match `clusterIP`");
    }
    let mut seen = HashSet::new();
    at.field("ipFamilies").each(&spec.ip_families, |family, at| {
        at.one_of(family, &FAMILIES);
        at.unique(family, &mut seen);
    });
    spec.ip_family_policy
        .iter()
        .for_each(|policy| at.field("ipFamilyPolicy").one_of(policy, &["PreferDualStack", "RequireDualStack", SINGLE]));
    let is_none = addresses.first().is_some_and(|first| first == "None");
    addresses
        .iter()
        .enumerate()
        .skip(is_none.into())
        .for_each(|(index, text)| list.index(index).follows(text, lenient_ip));
    let families: Option<Vec<_>> = addresses.iter().map(|text| parse_ip(text).map(family_of)).collect();
    let families = families.unwrap_or_default();
    if addresses.len() > if is_none { 1 } else { 2 } || (families.len() == 2 && families[0] == families[1]) {
        list.invalid(addresses, "may hold only None, or one address of each IP family");
    }
    for (index, (found, stated)) in families.iter().zip(&spec.ip_families).enumerate() {
        if found != stated && FAMILIES.contains(&stated.as_str()) {
            list.index(index).invalid(
                &addresses[index],
                &format!("expected an {stated} address as indicated by `ipFamilies[{index}]`"),
            );
        }
    }
}
