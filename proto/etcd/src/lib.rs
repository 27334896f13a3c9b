//! The etcd v3 gRPC contract.
