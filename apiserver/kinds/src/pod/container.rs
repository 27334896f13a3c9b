//! Validation of one container, of any sort.

use std::collections::{HashMap, HashSet};

use keelson_api::core::{Container, PodSpec, Volume};
use keelson_api::names;

use super::{amounts, enumerations, environment, mounts, security};
use crate::At;

/// What a container is judged against.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub pod: &'a PodSpec,
    /// Those that are valid, by name.
    pub volumes: &'a HashMap<&'a str, &'a Volume>,
}

pub(super) fn validate(container: &Container, setting: Setting<'_>, at: At<'_>) {
    at.field("name").present_and_follows(&container.name, names::dns_label);
    at.field("image").present(&container.image);
    enumerations(container, at);
    validate_ports(container, at.field("ports"));
    mounts::validate(container, setting, at);
    amounts::validate_container(container, setting.pod, at);
    environment::validate(container, at);
    if let Some(context) = &container.security_context {
        security::validate_container(context, setting.pod, at.field("securityContext"));
    }
}

fn validate_ports(container: &Container, at: At<'_>) {
    let mut seen = HashSet::new();
    at.each(&container.ports, |port, at| {
        at.field("name").follows_if_set(&port.name, names::port_name);
        if names::port_name(&port.name).is_ok() {
            at.field("name").unique(&port.name, &mut seen);
        }
        match port.container_port {
            0 => at.field("containerPort").required(""),
            number => at.field("containerPort").within(number, 1, 65535),
        }
        at.field("hostPort").within(port.host_port, 0, 65535);
        enumerations(port, at);
    });
}

pub(super) fn claim_host_ports(container: &Container, taken: &mut HashSet<String>, at: At<'_>) {
    at.field("ports").each(&container.ports, |port, at| {
        if port.host_port != 0 {
            at.field("hostPort").unique(format!("{}/{}/{}", port.protocol, port.host_ip, port.host_port), taken);
        }
    });
}
