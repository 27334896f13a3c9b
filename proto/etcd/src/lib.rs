//! The etcd v3 gRPC contract: messages, clients and servers. Names and numbers are etcd's, so any etcd client fits.

/// The services, with their requests and responses.
pub mod etcdserverpb {
    tonic::include_proto!("etcdserverpb");
}

/// Keys and their changes.
pub mod mvccpb {
    tonic::include_proto!("mvccpb");
}
