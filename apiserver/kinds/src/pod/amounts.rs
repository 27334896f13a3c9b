//! Validation of the resources that a pod and its containers ask for.

use std::collections::HashSet;

use keelson_api::core::{Container, PodSpec, ResourceRequirements};
use keelson_api::{Quantity, names};

use crate::At;
use crate::resources::{self, is_huge_pages};

/// Whether a pod as a whole may state it.
pub(super) fn is_shared(name: &str) -> bool {
    ["cpu", "memory"].contains(&name) || is_huge_pages(name)
}

pub(super) fn validate_pod(spec: &PodSpec, at: At<'_>) {
    let mut seen = HashSet::new();
    at.field("resourceClaims").each(&spec.resource_claims, |claim, at| {
        at.field("name").present_and_follows(&claim.name, names::dns_label);
        if !claim.name.is_empty() {
            at.field("name").unique(&claim.name, &mut seen);
        }
        if claim.resource_claim_name.is_some() == claim.resource_claim_template_name.is_some() {
            at.invalid(claim, "must have exactly one of resourceClaimName and resourceClaimTemplateName");
        }
        let sources = [
            ("resourceClaimName", &claim.resource_claim_name),
            ("resourceClaimTemplateName", &claim.resource_claim_template_name),
        ];
        for (field, name) in sources {
            name.iter().for_each(|name| at.field(field).follows(name, names::dns_subdomain));
        }
    });
    resources::validate(&spec.overhead, resources::container_name, at.field("overhead.limits"));

    let (Some(own), at) = (&spec.resources, at.field("resources")) else { return };
    at.forbid_set(&[("claims", !own.claims.is_empty())], "may not be set for the pod as a whole");
    validate_amounts(own, at, |name, at| match names::qualified_name(name) {
        Err(why) => at.invalid(name, &why),
        Ok(()) if !is_shared(name) => at.one_of(name, &["cpu", "hugepages-", "memory"]),
        Ok(()) => {}
    });
    let huge_limits =
        spec.containers_peak(|all| &all.limits).into_iter().filter(|(name, _)| is_huge_pages(name)).collect();
    for (field, stated, needed) in
        [("requests", &own.requests, spec.containers_peak(|all| &all.requests)), ("limits", &own.limits, huge_limits)]
    {
        for (name, needed) in
            needed.iter().filter(|(name, needed)| stated.get(*name).is_some_and(|stated| stated < needed))
        {
            at.field(field)
                .key(name)
                .invalid(stated[name].to_string(), &format!("must cover the containers' {needed}"));
        }
    }
    at.field("containers").each(&spec.containers, |container, at| {
        for (name, limit) in &container.resources.limits {
            if let Some(most) = own.limits.get(name).filter(|most| limit > most) {
                at.key(name)
                    .field("limits")
                    .invalid(limit.to_string(), &format!("must be within the pod's limit of {most}"));
            }
        }
    });
}

pub(super) fn validate_container(container: &Container, pod: &PodSpec, at: At<'_>) {
    validate_amounts(&container.resources, at.field("resources"), |name, at| {
        at.follows(name, resources::container_name)
    });
    let mut seen = HashSet::new();
    at.field("resources.claims").each(&container.resources.claims, |claim, at| {
        if !at.present(&claim.name) {
            return;
        }
        let overlaps = |(name, request): &(&String, &String)| {
            **name == claim.name && (request.is_empty() || claim.request.is_empty() || **request == claim.request)
        };
        if seen.iter().any(overlaps) {
            at.duplicate(&claim.name);
        }
        seen.insert((&claim.name, &claim.request));
        at.field("request").follows_if_set(&claim.request, names::dns_label);
        if pod.resource_claims.iter().all(|offered| offered.name != claim.name) {
            at.not_found(&claim.name);
        }
    });

    let (mut seen, at) = (HashSet::new(), at.field("resizePolicy"));
    at.each(&container.resize_policy, |policy, item| {
        item.unique(&policy.resource_name, &mut seen);
        for (word, allowed) in
            [(&policy.resource_name, ["cpu", "memory"]), (&policy.restart_policy, ["NotRequired", "RestartContainer"])]
        {
            if at.present(word) {
                at.one_of(word, &allowed);
            }
        }
        if pod.restart_policy == "Never" && policy.restart_policy != "NotRequired" {
            at.invalid(&policy.restart_policy, "must be 'NotRequired' when `restartPolicy` is 'Never'");
        }
    });
}

fn validate_amounts(stated: &ResourceRequirements, at: At<'_>, validate_name: impl Fn(&str, At<'_>)) {
    for (field, amounts) in [("limits", &stated.limits), ("requests", &stated.requests)] {
        let at = at.field(field);
        for (name, amount) in amounts {
            validate_name(name, at.key(name));
            resources::validate_amount(name, *amount, at.key(name));
            let page = name.strip_prefix("hugepages-").map(|size| size.parse::<Quantity>().unwrap_or_default().value());
            if page.is_some_and(|page| page <= 0 || amount.value() % page != 0) {
                at.key(name).invalid(amount.to_string(), "must be a whole number of pages");
            }
        }
    }
    for (name, request) in &stated.requests {
        let refuse = |detail: String| at.field("requests").invalid(request.to_string(), &detail);
        match (stated.limits.get(name), resources::can_overcommit(name)) {
            (Some(limit), true) if request > limit => {
                refuse(format!("must be less than or equal to {name} limit of {limit}"))
            }
            (Some(limit), false) if request != limit => refuse(format!("must be equal to {name} limit of {limit}")),
            (None, false) => {
                at.field("limits").required(&format!("{name} cannot be overcommitted, so it needs a limit"))
            }
            _ => {}
        }
    }
    let has = |wanted: fn(&str) -> bool| stated.limits.keys().chain(stated.requests.keys()).any(|name| wanted(name));
    if has(is_huge_pages) && !has(|name| name == "cpu" || name == "memory") {
        at.forbidden("HugePages require cpu or memory");
    }
}
