//! The flags and wiring of a scheduler program.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use clap::{CommandFactory, Parser};
use keelson_client::{Client, ClientFlags, Election, ElectionFlags, Key, Recorder};
use keelson_process::{Process, ServingArgs, TelemetryArgs};

use crate::leader::Scheduler;
use crate::metrics::Metrics;
use crate::why::{self, Question};
use crate::{Configuration, Context, Profile};

const PROGRAM: &str = "keelson-scheduler";
const DEFAULT_NAME: &str = "default-scheduler";
const DEFAULT_PORT: u16 = 10259;

/// Chooses a node for each pod that has none
#[derive(Parser)]
#[command(
    version,
    args_override_self = true,
    after_help = "With `why` as its first word, it explains a pod's placement."
)]
struct Args {
    #[command(flatten)]
    rules: Rules,
    #[command(flatten)]
    election: ElectionFlags,
    #[command(flatten)]
    serving: ServingArgs,
    #[command(flatten)]
    telemetry: TelemetryArgs,
}

/// Says which rule keeps a pod off each node, or how the nodes score
#[derive(Parser)]
#[command(args_override_self = true)]
struct Why {
    #[command(flatten)]
    question: Question,
    #[command(flatten)]
    rules: Rules,
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
struct Rules {
    #[command(flatten)]
    client: ClientFlags,
    /// A KubeSchedulerConfiguration, with profiles and the plugins' settings. Flags win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Place the pods whose spec.schedulerName is this, unless the file names its profiles. Any other name than the
    /// default is also the Lease's
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAME, value_parser = name)]
    scheduler_name: String,
}

fn name(text: &str) -> Result<String, String> {
    keelson_api::names::dns_subdomain(text).map(|()| text.to_owned())
}

/// A whole scheduler: reads the command line, stands for election, and places pods by the profile.
///
/// Each profile of a configuration file is this one with that file's changes, and shares its plugins.
pub fn main(profile: impl FnOnce(&Context) -> Profile) -> ExitCode {
    let words = Vec::from_iter(std::env::args_os());
    let outcome = match words.get(1).is_some_and(|first| first == "why") {
        true => parse(&words[1..], false).and_then(|(args, file)| explain(&args, file, profile)),
        false => parse::<Args>(&words, true).map(|(args, file)| {
            keelson_process::run(PROGRAM, &args.telemetry, async |process| {
                schedule(process, &args, file, profile).await
            })
        }),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("{PROGRAM}: {error:#}");
        ExitCode::FAILURE
    })
}

/// What the file has in common with the flags goes before them, where they override it.
fn parse<T: Parser + CommandFactory>(words: &[OsString], is_elected: bool) -> Result<(T, Configuration)> {
    let first_look = T::command().mut_arg("kubeconfig", |flag| flag.required(false)).get_matches_from(words);
    let file =
        first_look.get_one::<PathBuf>("config").map(|path| Configuration::read(path)).transpose()?.unwrap_or_default();
    let lease = file.leader_election.lease_duration.as_ref().filter(|_| is_elected);
    let stated = [("kubeconfig", file.client_connection.kubeconfig.as_ref()), ("leader-elect-lease-duration", lease)];
    let flags = stated
        .into_iter()
        .filter_map(|(flag, value)| Some(format!("--{flag}={}", value.filter(|it| !it.is_empty())?).into()));
    let args = T::parse_from(words[..1].iter().cloned().chain(flags).chain(words[1..].iter().cloned()));
    Ok((args, file))
}

impl Rules {
    fn name<'a>(&'a self, file: &'a Configuration) -> &'a str {
        file.first_name().unwrap_or(&self.scheduler_name)
    }

    fn profiles(
        &self,
        file: &mut Configuration,
        client: &Client,
        base: impl FnOnce(&Context) -> Profile,
    ) -> Result<Vec<Arc<Profile>>> {
        let name = self.name(file).to_owned();
        let base = base(&Context { recorder: Recorder::new(client, &name, ""), name, client: client.clone() });
        let profiles =
            file.profiles(&base).with_context(|| self.config.clone().unwrap_or_default().display().to_string())?;
        Ok(profiles.into_iter().map(Arc::new).collect())
    }
}

async fn schedule(
    process: Process,
    args: &Args,
    mut file: Configuration,
    base: impl FnOnce(&Context) -> Profile,
) -> Result<()> {
    let client = args.rules.client.client(PROGRAM)?;
    let listener = args.serving.bind(DEFAULT_PORT).await?;
    let (name, stated) = (args.rules.name(&file), &file.leader_election);
    let lease = Key::new(
        stated.resource_namespace.as_deref().unwrap_or("kube-system"),
        stated.resource_name.as_deref().unwrap_or(if name == DEFAULT_NAME { "kube-scheduler" } else { name }),
    );
    let election =
        (stated.leader_elect != Some(false)).then(|| Election::new(&process, client.clone(), lease, &args.election));
    let client = election.as_ref().map_or(client, Election::client);
    let profiles = args.rules.profiles(&mut file, &client, base)?;
    file.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let scheduler = Scheduler::new(client, profiles, file.backoff(), Metrics::new(&process));

    let schedule = async {
        process.shutdown().run_until_cancelled(scheduler.synced()).await;
        process.set_ready(true);
        match election {
            Some(election) => election.run(|| scheduler.clone().lead()).await,
            None => _ = process.shutdown().run_until_cancelled(scheduler.clone().lead()).await,
        }
    };
    tokio::join!(listener.serve(process.routes(), process.shutdown()), schedule);
    Ok(())
}

fn explain(args: &Why, mut file: Configuration, base: impl FnOnce(&Context) -> Profile) -> Result<ExitCode> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let client = args.rules.client.client(PROGRAM)?;
        let profiles = args.rules.profiles(&mut file, &client, base)?;
        why::answer(&args.question, &client, &profiles).await.map(|()| ExitCode::SUCCESS)
    })
}
