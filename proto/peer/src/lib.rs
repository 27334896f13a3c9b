//! What store members send to one another and write to disk. A field's number and meaning never change.

tonic::include_proto!("keelson.store.v1");
