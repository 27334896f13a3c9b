fn main() -> Result<(), Box<dyn std::error::Error>> {
    for file in ["disk.proto", "log.proto", "peer.proto"] {
        println!("cargo::rerun-if-changed={file}");
    }
    let files = protox::compile(["peer.proto"], [".", "../etcd"])?;
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .extern_path(".etcdserverpb", "::keelson_proto_etcd::etcdserverpb")
        .extern_path(".mvccpb", "::keelson_proto_etcd::mvccpb")
        .compile_fds(files)?;
    Ok(())
}
