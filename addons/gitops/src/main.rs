//! Keeps objects as a Git repository has them.
//!
//! For each GitSync, `git` fetches a commit, `render` turns a folder of it into objects, and `sync` applies those.
//!
//! Invariants:
//! - All that touches the objects is done as the GitSync's ServiceAccount.
//! - Only an object that an earlier round applied is pruned, and only after a whole commit has been applied.
//! - What a repository holds is read by no program that could reach anything else.

mod api;
mod git;
mod objects;
mod render;
mod sync;
mod tool;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use keelson_client::{Cache, Change, Client, ClientFlags, Election, ElectionFlags, Key, Query, Queue, Recorder};
use keelson_process::{ServingArgs, TelemetryArgs};

use crate::sync::Syncer;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PROGRAM: &str = "keelson-gitops";
const DEFAULT_PORT: u16 = 10262;
const WORKERS: usize = 4;
const RETRY_INSTALL: Duration = Duration::from_secs(1);

/// Applies what Git repositories hold
#[derive(Parser)]
#[command(version, args_override_self = true)]
struct Args {
    #[command(flatten)]
    client: ClientFlags,
    /// How repositories may be reached. With file or ssh, whoever may make a GitSync has this machine's files or keys
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', default_value = "https")]
    #[arg(value_parser = ["https", "http", "git", "ssh", "file"])]
    protocols: Vec<String>,
    #[command(flatten)]
    election: ElectionFlags,
    #[command(flatten)]
    serving: ServingArgs,
    #[command(flatten)]
    telemetry: TelemetryArgs,
}

fn main() -> ExitCode {
    let args = Args::parse();
    keelson_process::run(PROGRAM, &args.telemetry, async |process| {
        let (client, listener) = (args.client.client(PROGRAM)?, args.serving.bind(DEFAULT_PORT).await?);
        let election = Election::new(&process, client.clone(), Key::new("kube-system", PROGRAM), &args.election);
        let recorder = Recorder::new(&election.client(), PROGRAM, "");
        let syncer = Syncer { client: election.client(), recorder, protocols: args.protocols.join(":") };
        let control = async {
            process.shutdown().run_until_cancelled(install(&client)).await;
            process.set_ready(true);
            election.run(|| lead(&syncer)).await;
        };
        tokio::join!(listener.serve(process.routes(), process.shutdown()), control);
        Ok(())
    })
}

async fn install(client: &Client) {
    while let Err(error) = api::install(client).await {
        tracing::info!("GitSyncs are not defined yet: {error:#}");
        tokio::time::sleep(RETRY_INSTALL).await;
    }
}

async fn lead(syncer: &Syncer) {
    let (all, queue) = (Cache::start(syncer.client.metadata(api::resource()), Query::all()), Queue::new());
    let changed = queue.clone();
    let _subscription = all.subscribe(move |change| match change {
        // A new status is no news. Any new annotation asks for a round at once.
        Change::Modified { old, new }
            if (old.metadata.generation, &old.metadata.annotations)
                == (new.metadata.generation, &new.metadata.annotations) => {}
        _ => change.versions().for_each(|object| changed.add(Key::of(&**object))),
    });
    queue
        .work(
            WORKERS,
            |key: Key| async move { syncer.reconcile(&key).await.map_err(|error| format!("{key}: {error:#}")) },
        )
        .await;
}
