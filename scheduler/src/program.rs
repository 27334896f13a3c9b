//! The flags and wiring of a scheduler program.

use std::process::ExitCode;

use clap::Parser;
use keelson_client::{ClientFlags, Election, ElectionFlags, Key, Recorder};
use keelson_process::{ServingArgs, TelemetryArgs};

use crate::leader::Scheduler;
use crate::metrics::Metrics;
use crate::{Context, Profile};

const PROGRAM: &str = "keelson-scheduler";
const DEFAULT_NAME: &str = "default-scheduler";
const DEFAULT_PORT: u16 = 10259;

/// Chooses a node for each pod that has none
#[derive(Parser)]
#[command(version)]
struct Args {
    #[command(flatten)]
    client: ClientFlags,
    /// Place the pods whose spec.schedulerName is this. Any other name than the default is also the Lease's
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAME, value_parser = name)]
    scheduler_name: String,
    #[command(flatten)]
    election: ElectionFlags,
    #[command(flatten)]
    serving: ServingArgs,
    #[command(flatten)]
    telemetry: TelemetryArgs,
}

fn name(text: &str) -> Result<String, String> {
    keelson_api::names::dns_subdomain(text).map(|()| text.to_owned())
}

/// A whole scheduler: reads the command line, stands for election, and places pods by the profile.
pub fn main(profile: impl FnOnce(&Context) -> Profile) -> ExitCode {
    let args = Args::parse();
    keelson_process::run(PROGRAM, &args.telemetry, async |process| {
        let (name, client) = (&args.scheduler_name, args.client.client(PROGRAM)?);
        let listener = args.serving.bind(DEFAULT_PORT).await?;
        let lease = if name == DEFAULT_NAME { "kube-scheduler" } else { name };
        let election = Election::new(&process, client, Key::new("kube-system", lease), &args.election);
        let client = election.client();
        let context = Context { name: name.clone(), recorder: Recorder::new(&client, name, ""), client };
        let profile = profile(&context);
        let scheduler = Scheduler::new(context, profile, Metrics::new(&process));

        let schedule = async {
            process.shutdown().run_until_cancelled(scheduler.synced()).await;
            process.set_ready(true);
            election.run(|| scheduler.clone().lead()).await;
        };
        tokio::join!(listener.serve(process.routes(), process.shutdown()), schedule);
        Ok(())
    })
}
