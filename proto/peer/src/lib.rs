//! The gRPC contract between store members.
