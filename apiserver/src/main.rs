use clap::Parser;
use keelson_apiserver::Flags;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    let flags = Flags::parse();
    keelson_process::run("keelson-apiserver", &flags.telemetry, async |process| {
        keelson_apiserver::run(&flags, process).await
    })
}
