use std::process::ExitCode;

use clap::Parser;
use keelson_nodeagent::Options;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let options = Options::parse();
    keelson_process::run(keelson_nodeagent::PROGRAM, &options.telemetry, async |process| {
        keelson_nodeagent::run(options.clone(), process).await
    })
}
