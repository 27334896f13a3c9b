//! Reads what a pod's status says of its containers, whichever list they are in.

use keelson_api::core::{ContainerStatus, PodStatus};

pub fn all(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    status.init_container_statuses.iter().chain(&status.container_statuses).chain(&status.ephemeral_container_statuses)
}

pub fn named<'a>(status: &'a PodStatus, name: &str) -> Option<&'a ContainerStatus> {
    all(status).find(|container| container.name == name)
}

/// The status whose latest run is the one that the runtime calls `id`.
pub fn of_run<'a>(status: &'a PodStatus, id: &str) -> Option<&'a ContainerStatus> {
    all(status).find(|container| runtime_id(&container.container_id) == id)
}

/// An id in a status begins with the runtime's name.
pub fn runtime_id(id: &str) -> &str {
    id.split_once("://").map_or(id, |(_, id)| id)
}
