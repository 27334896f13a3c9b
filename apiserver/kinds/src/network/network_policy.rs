//! NetworkPolicies.

use jiff::Timestamp;
use keelson_api::networking::{IPBlock, NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort};
use keelson_api::{IntOrString, Selector};
use serde_json::Value;

use super::PROTOCOLS;
use crate::address;
use crate::table::{AGE, Column, NAME, age, cells, or_none};
use crate::{At, Info, Strategy, metadata, pod};

pub(crate) struct NetworkPolicies;

impl Strategy for NetworkPolicies {
    type Object = NetworkPolicy;
    const INFO: Info = Info { short_names: &["netpol"], has_generation: true, ..Info::PLAIN };
    const COLUMNS: &'static [Column] = &[NAME, Column::text("Pod-Selector", "The pods that it applies to."), AGE];

    fn fill_defaults(NetworkPolicy { spec, .. }: &mut NetworkPolicy) {
        let inward = spec.ingress.iter_mut().flat_map(|rule| &mut rule.ports);
        for port in inward.chain(spec.egress.iter_mut().flat_map(|rule| &mut rule.ports)) {
            port.protocol.get_or_insert_with(|| "TCP".to_owned());
        }
        if spec.policy_types.is_empty() {
            spec.policy_types.push("Ingress".to_owned());
            spec.policy_types.extend(spec.egress.first().map(|_| "Egress".to_owned()));
        }
    }

    fn is_new_generation(policy: &NetworkPolicy, old: &NetworkPolicy) -> bool {
        policy.spec != old.spec
    }

    fn validate(NetworkPolicy { spec, .. }: &NetworkPolicy, at: At<'_>) {
        metadata::selector(&spec.pod_selector, at.field("spec.podSelector"));
        at.field("spec.ingress").each(&spec.ingress, |rule, at| {
            at.field("ports").each(&rule.ports, validate_port);
            at.field("from").each(&rule.from, validate_peer);
        });
        at.field("spec.egress").each(&spec.egress, |rule, at| {
            at.field("ports").each(&rule.ports, validate_port);
            at.field("to").each(&rule.to, validate_peer);
        });
        if spec.policy_types.len() > 2 {
            return at.field("spec.policyTypes").invalid(&spec.policy_types, "may hold only two types");
        }
        at.field("spec.policyTypes").each(&spec.policy_types, |name, at| at.one_of(name, &["Ingress", "Egress"]));
    }

    fn warnings(NetworkPolicy { spec, .. }: &NetworkPolicy, _old: Option<&NetworkPolicy>) -> Vec<String> {
        let inward = spec.ingress.iter().enumerate().map(|(at, rule)| (format!("spec.ingress[{at}].from"), &rule.from));
        let outward = spec.egress.iter().enumerate().map(|(at, rule)| (format!("spec.egress[{at}].to"), &rule.to));
        let mut warnings = Vec::new();
        for (path, peers) in inward.chain(outward) {
            for (index, peer) in peers.iter().enumerate() {
                let Some(block) = &peer.ip_block else { continue };
                let path = format!("{path}[{index}].ipBlock");
                warnings.extend(address::cidr_warning(&format!("{path}.cidr"), &block.cidr));
                let holes = block.except.iter().enumerate();
                warnings.extend(
                    holes.filter_map(|(at, hole)| address::cidr_warning(&format!("{path}.except[{at}]"), hole)),
                );
            }
        }
        warnings
    }

    fn row(policy: &NetworkPolicy, now: Timestamp) -> Vec<Value> {
        let selector = Selector::try_from(&policy.spec.pod_selector).map_or("<error>".to_owned(), |it| it.to_string());
        cells![policy.metadata.name, or_none(&selector), age(policy.metadata.creation_timestamp, now)]
    }
}

fn validate_port(port: &NetworkPolicyPort, at: At<'_>) {
    port.protocol.iter().for_each(|protocol| at.field("protocol").one_of(protocol, PROTOCOLS));
    port.port.iter().for_each(|first| pod::validate_port(first, at.field("port")));
    match (port.end_port, &port.port) {
        (Some(last), Some(IntOrString::Int(first))) => at.field("endPort").within(last, (*first).max(1).into(), 65535),
        (Some(last), _) => at.field("endPort").invalid(last, "needs a port that is a number"),
        (None, _) => {}
    }
}

fn validate_peer(peer: &NetworkPolicyPeer, at: At<'_>) {
    peer.pod_selector.iter().for_each(|selector| metadata::selector(selector, at.field("podSelector")));
    peer.namespace_selector.iter().for_each(|selector| metadata::selector(selector, at.field("namespaceSelector")));
    peer.ip_block.iter().for_each(|block| validate_block(block, at.field("ipBlock")));
    match (peer.ip_block.is_some(), peer.pod_selector.is_some() || peer.namespace_selector.is_some()) {
        (false, false) => at.required("needs a selector or an ipBlock"),
        (true, true) => at.forbidden("cannot have both a selector and an ipBlock"),
        _ => {}
    }
}

fn validate_block(block: &IPBlock, at: At<'_>) {
    at.field("cidr").present_and_follows(&block.cidr, address::lenient_cidr);
    let Some(range) = address::parse_cidr(&block.cidr) else { return };
    at.field("except").each(&block.except, |text, at| match address::parse_cidr(text) {
        None => at.follows(text, address::lenient_cidr),
        Some(hole) if range.contains(&hole) && hole.prefix_len() > range.prefix_len() => {}
        Some(_) => at.invalid(text, "must be a strict subset of cidr"),
    });
}
