//! Nodes.

use std::collections::{BTreeSet, HashSet};

use ipnet::IpNet;
use jiff::Timestamp;
use keelson_api::core::Node;
use keelson_api::names;
use serde_json::Value;

use crate::table::{AGE, Column, NAME, age, cells, or_none};
use crate::{At, Info, Part, Strategy, pod};

const TAINT_EFFECTS: &[&str] = &["NoSchedule", "PreferNoSchedule", "NoExecute"];

pub(crate) struct Nodes;

impl Strategy for Nodes {
    type Object = Node;
    const INFO: Info = Info {
        short_names: &["no"],
        folder: Some("minions"),
        parts: &[Part::Status],
        fields: &["spec.unschedulable"],
        ..Info::PLAIN
    };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Status", "Whether the node is ready, and takes new pods."),
        Column::text("Roles", "The roles that its labels name."),
        AGE,
        Column::text("Version", "The node agent's version."),
        Column::text("Internal-IP", "Its address within the cluster.").wide(),
        Column::text("External-IP", "Its address from outside.").wide(),
        Column::text("OS-Image", "Its operating system.").wide(),
        Column::text("Kernel-Version", "Its kernel's release.").wide(),
        Column::text("Container-Runtime", "Its container runtime and version.").wide(),
    ];

    fn fill_defaults(node: &mut Node) {
        [&mut node.status.capacity, &mut node.status.allocatable].into_iter().for_each(crate::resources::round_up);
        if node.status.allocatable.is_empty() {
            node.status.allocatable = node.status.capacity.clone();
        }
        pod::reconcile_first(&mut node.spec.pod_cidr, &mut node.spec.pod_cidrs, |range| range);
    }

    fn prepare_update(node: &mut Node, old: &Node, part: Part) {
        match part {
            Part::Status => node.spec = old.spec.clone(),
            _ => node.status = old.status.clone(),
        }
    }

    fn validate(node: &Node, at: At<'_>) {
        let mut seen = HashSet::new();
        // Upstream reports them under this path.
        at.field("metadata.taints").each(&node.spec.taints, |taint, at| {
            at.field("key").follows(&taint.key, names::qualified_name);
            at.field("value").follows(&taint.value, names::label_value);
            if at.field("effect").present(&taint.effect) {
                at.field("effect").one_of(&taint.effect, TAINT_EFFECTS);
            }
            at.unique((&taint.key, &taint.effect), &mut seen);
        });
        let mut families = HashSet::new();
        at.field("spec.podCIDRs").each(&node.spec.pod_cidrs, |range, item| match range.parse::<IpNet>() {
            Err(_) => item.invalid(range, "must be a valid CIDR value, such as 10.9.8.0/24"),
            Ok(parsed) if !families.insert(parsed.addr().is_ipv4()) => {
                at.field("spec.podCIDRs").invalid(&node.spec.pod_cidrs, "may hold only one range of each IP family");
            }
            Ok(_) => {}
        });
        validate_amounts(node, at);
    }

    fn validate_update(node: &Node, old: &Node, at: At<'_>) {
        if !old.spec.pod_cidrs.is_empty() && node.spec.pod_cidrs != old.spec.pod_cidrs {
            at.field("spec.podCIDRs").forbidden("may not change once it is set");
        }
        if !old.spec.provider_id.is_empty() && node.spec.provider_id != old.spec.provider_id {
            at.field("spec.providerID").forbidden("may not change once it is set");
        }
    }

    fn validate_status(node: &Node, _old: &Node, at: At<'_>) {
        validate_amounts(node, at);
        let mut seen = HashSet::new();
        at.field("status.addresses")
            .each(&node.status.addresses, |one, at| at.unique((&one.r#type, &one.address), &mut seen));
    }

    fn fields(node: &Node) -> Vec<String> {
        vec![node.spec.unschedulable.to_string()]
    }

    fn row(node: &Node, now: Timestamp) -> Vec<Value> {
        let ready = node.status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let state = ready.map_or("Unknown", |ready| if ready.status == "True" { "Ready" } else { "NotReady" });
        let roles: BTreeSet<&str> = (node.metadata.labels.iter())
            .filter_map(|(key, value)| match key.as_str() {
                "kubernetes.io/role" => Some(value.as_str()),
                _ => key.strip_prefix("node-role.kubernetes.io/"),
            })
            .filter(|role| !role.is_empty())
            .collect();
        let address =
            |kind| node.status.addresses.iter().find(|one| one.r#type == kind).map_or("<none>", |one| &one.address);
        let known = |text: &str| if text.is_empty() { "<unknown>" } else { text }.to_owned();
        let system = &node.status.node_info;
        cells![
            node.metadata.name,
            format!("{state}{}", if node.spec.unschedulable { ",SchedulingDisabled" } else { "" }),
            or_none(&Vec::from_iter(roles).join(",")),
            age(node.metadata.creation_timestamp, now),
            system.kubelet_version,
            address("InternalIP"),
            address("ExternalIP"),
            known(&system.os_image),
            known(&system.kernel_version),
            known(&system.container_runtime_version),
        ]
    }
}

fn validate_amounts(Node { status, .. }: &Node, at: At<'_>) {
    for (field, amounts) in [("status.capacity", &status.capacity), ("status.allocatable", &status.allocatable)] {
        amounts
            .iter()
            .for_each(|(name, amount)| crate::resources::validate_amount(name, *amount, at.field(field).field(name)));
    }
}
