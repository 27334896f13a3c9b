//! keelson-store: a key-value store that speaks etcd v3, replicated by Raft. It knows nothing of Kubernetes.
//!
//! A request passes from [`grpc`] to the [`member`], through the [`raft`] log, to the [`state`], which wraps the state
//! machine of `keelson-store-core`. [`storage`] keeps log and state on disk. The invariants:
//!
//! - A write is acknowledged only after a quorum has synced it. A failed write to the disk ends the process.
//! - `etcdserver: no leader` means that the request had no effect and never will.
//! - A read sees every write acknowledged before it, unless it asks to be `serializable`.
//! - No call is served without a certificate from the store's authority.

mod args;
mod blocking;
mod founding;
mod grpc;
mod member;
mod metrics;
mod migrate;
mod raft;
mod serve;
#[cfg(test)]
mod simulation;
mod state;
mod status;
mod storage;
mod url;

use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;

use crate::args::{Args, Tool};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let Args { tool, place, serve, tuning, telemetry } = Args::parse();
    let code = keelson_process::run("keelson-store", &telemetry, async |process| {
        let report = match tool {
            Some(Tool::Restore { backup, place }) => founding::restore(&backup, &place)?,
            Some(Tool::Recover { data_dir }) => founding::recover(&data_dir).await?,
            Some(Tool::Import { backup, etcd }) => migrate::import(&etcd, &backup).await?,
            Some(Tool::Export { backup, etcd }) => migrate::export(&backup, &etcd).await?,
            None => {
                let (place, serve) = place.zip(serve).context("flags are missing; see --help")?;
                return serve::serve(place, serve, tuning, process).await;
            }
        };
        println!("{report}");
        Ok(())
    });
    // An ordinary exit would destroy RocksDB's globals under the threads that still use them.
    signal_hook::low_level::exit((code != ExitCode::SUCCESS).into());
}
