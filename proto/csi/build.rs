const FILES: [&str; 2] = ["csi.proto", "registration.proto"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for file in FILES {
        println!("cargo::rerun-if-changed={file}");
    }
    tonic_prost_build::configure().btree_map(".").compile_fds(protox::compile(FILES, ["."])?)?;
    Ok(())
}
