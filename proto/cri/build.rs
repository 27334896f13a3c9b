const FILES: [&str; 3] = ["runtime.proto", "containerd_events.proto", "containerd_tasks.proto"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for file in FILES {
        println!("cargo::rerun-if-changed={file}");
    }
    tonic_prost_build::configure().btree_map(".").build_server(false).compile_fds(protox::compile(FILES, ["."])?)?;
    Ok(())
}
