//! What a node agent asks of a container runtime: messages and clients. Names and numbers are those of CRI v1.

tonic::include_proto!("runtime.v1");

/// containerd's own events, for the versions that have no `GetContainerEvents`.
pub mod containerd {
    tonic::include_proto!("containerd.services.events.v1");
}
