//! The part of CSI v1 that a node agent and the local driver use. Names and numbers are the specification's.

tonic::include_proto!("csi.v1");

/// How a driver makes itself known to its node's agent.
pub mod registration {
    tonic::include_proto!("pluginregistration");
}
