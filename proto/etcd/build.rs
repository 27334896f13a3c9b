fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=etcdserverpb.proto");
    println!("cargo::rerun-if-changed=mvccpb.proto");
    let files = protox::compile(["etcdserverpb.proto"], ["."])?;
    tonic_prost_build::configure().bytes(".").compile_fds(files)?;
    Ok(())
}
