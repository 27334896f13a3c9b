//! The ports that a Service has open on every node.

use keelson_api::core::{ServicePort, ServiceSpec};

use super::{Pool, gets_node_ports, has_health_port, is_on_nodes, node_ports};
use crate::{At, Problem};

pub(super) fn assign(spec: &mut ServiceSpec, old: Option<&ServiceSpec>, pool: &Pool<'_>, at: At<'_>) {
    old.into_iter().for_each(|old| keep_given(spec, old));
    let held: Vec<_> = old.into_iter().flat_map(node_ports).collect();
    let mut chosen: Vec<_> = node_ports(spec).collect();
    let mut settle = |port: &mut i32, is_due: bool, at: At<'_>| match *port {
        0 if is_due => match pool.free_port(&chosen) {
            Some(free) => *port = *chosen.push_mut(free),
            None => at.report(Problem::Internal, None, "failed to allocate a nodePort: range is full"),
        },
        asked if asked == 0 || held.contains(&asked) => {}
        asked => pool.check_port(asked, &[]).unwrap_or_else(|why| at.invalid(asked, &why)),
    };
    let (is_due, list) = (gets_node_ports(spec), at.field("ports"));
    for index in 0..if is_on_nodes(spec) { spec.ports.len() } else { 0 } {
        let ServicePort { port, node_port, .. } = spec.ports[index];
        if old.is_none()
            && node_port != 0
            && spec.ports[..index].iter().any(|other| other.node_port == node_port && other.port != port)
        {
            list.index(index).field("nodePort").invalid(node_port, "provided port is already allocated");
        }
        // One port in two protocols gets one node port.
        let twin = spec.ports.iter().find(|other| other.port == port && other.node_port != 0);
        match twin.map(|twin| twin.node_port).filter(|_| is_due && node_port == 0) {
            Some(shared) => spec.ports[index].node_port = shared,
            None => settle(&mut spec.ports[index].node_port, is_due, list.index(index).field("nodePort")),
        }
    }
    if has_health_port(spec) {
        let at = at.field("healthCheckNodePort");
        settle(&mut spec.health_check_node_port, true, at);
        if spec.ports.iter().any(|port| port.node_port == spec.health_check_node_port) {
            at.invalid(spec.health_check_node_port, "provided port is already allocated");
        }
    }
}

/// A client may leave out what it was given before.
fn keep_given(spec: &mut ServiceSpec, old: &ServiceSpec) {
    if has_health_port(old) && has_health_port(spec) && spec.health_check_node_port == 0 {
        spec.health_check_node_port = old.health_check_node_port;
    }
    if gets_node_ports(old) && gets_node_ports(spec) {
        let stated: Vec<_> = node_ports(spec).collect();
        for port in spec.ports.iter_mut().filter(|port| port.node_port == 0) {
            let given = old.ports.iter().find(|old| old.name == port.name && !stated.contains(&old.node_port));
            port.node_port = given.map_or(0, |old| old.node_port);
        }
    }
}
