//! What a node agent asks of a container runtime: messages and clients. Names and numbers are those of CRI v1.

tonic::include_proto!("runtime.v1");

/// What containerd offers beside CRI.
pub mod containerd {
    // Events, for the versions that have no `GetContainerEvents`.
    tonic::include_proto!("containerd.services.events.v1");
    tonic::include_proto!("containerd.services.tasks.v1");
}
