fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=runtime.proto");
    println!("cargo::rerun-if-changed=containerd_events.proto");
    let files = protox::compile(["runtime.proto", "containerd_events.proto"], ["."])?;
    tonic_prost_build::configure().btree_map(".").build_server(false).compile_fds(files)?;
    Ok(())
}
