//! `keelson cluster`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use keelson_client::Client;

use crate::commands::progress::{awaited, say};
use crate::commands::secrets;
use crate::machine::charter::{Charter, Seat};
use crate::machine::invitation::Token;
use crate::machine::keys::{Seal, Stage};
use crate::machine::report::Report;
use crate::machine::{ADMIN_KUBECONFIG, Machine, PATIENCE};
use crate::system::{self, parse_duration, parse_long_duration};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Show each machine's release, keys and health
    Status,
    /// Print a command with which another machine joins
    Token {
        /// For a control plane. Whoever holds such a token can have all the cluster's keys
        #[arg(long)]
        control_plane: bool,
        /// How long the token is good
        #[arg(long, value_name = "TIME", default_value = "1h", value_parser = parse_duration)]
        lifetime: Duration,
    },
    /// Take a machine that is lost out of the cluster, and revoke its key
    Remove { machine: String },
    /// Replace the authorities, the key that signs tokens and the key that encrypts Secrets, while all runs
    Rotate {
        /// How long the former keys are still believed. Pods need an hour to get new tokens
        #[arg(long, value_name = "TIME", default_value = "24h", value_parser = parse_long_duration)]
        overlap: Duration,
    },
    /// Save the store and the cluster's keys to a new file
    Backup { file: PathBuf },
}

pub async fn run(verb: Verb) -> Result<()> {
    let machine = &Machine::open_control_plane()?;
    let client = &machine.client()?;
    let report = match verb {
        Verb::Status => status(machine, client).await?,
        Verb::Token { control_plane, lifetime } => {
            let (token, hash) = (Token::create(client, lifetime, control_plane).await?, Charter::saved()?.signer);
            let role = if control_plane { " --control-plane" } else { "" };
            format!("keelson join {}{role} --token {token} --authority-hash sha256:{hash}", machine.address)
        }
        Verb::Remove { machine: name } => {
            ensure!(name != machine.name, "that is this machine; run `keelson leave`");
            let had_keys = Charter::read(client).await?.control_planes().any(|(plane, _)| *plane == name);
            machine.expel(client, &name).await?;
            let advice = " It had the cluster's keys: if others can read its disk, run `keelson cluster rotate`.";
            format!("{name} is removed.{}", if had_keys { advice } else { "" })
        }
        Verb::Rotate { overlap } => {
            rotate(client, overlap).await.context("the rotation is not finished; run it again")?
        }
        Verb::Backup { file } => {
            machine.back_up(&file).await?;
            format!("Saved {}. It holds the cluster's keys, so keep it as safe as this machine.", file.display())
        }
    };
    super::print(&format!("{}\n", report.trim_end()))
}

fn moment(second: i64) -> String {
    jiff::Timestamp::from_second(second).map_or("-".to_owned(), |time| time.to_string())
}

async fn status(machine: &Machine, client: &Client) -> Result<String> {
    let (charter, reports) = match tokio::try_join!(Charter::read(client), Report::all(client)) {
        Ok(both) => both,
        Err(error) => {
            say(&format!("The API does not answer, so this is what {} last knew: {error:#}", machine.name));
            (Charter::saved()?, Default::default())
        }
    };
    let row = async |(name, seat): (&String, &Seat)| {
        let like = Machine { is_control_plane: seat.is_control_plane, ..machine.clone() };
        let presumed = Report {
            release: "-".into(),
            units: like.units().map(|it| it.name().into()).collect(),
            ..Report::default()
        };
        let report = reports.get(name).unwrap_or(&presumed);
        let probes = report
            .served()
            .map(async |unit| machine.ask(seat.address, unit, "/readyz").await.err().map(|_| unit.name()));
        let unready = Vec::from_iter(join_all(probes).await.into_iter().flatten()).join(", ").replace("keelson-", "");
        let (keys, expires) = match report.generation {
            0 => ("-", "-".to_owned()),
            known => (if known == charter.generation { "current" } else { "behind" }, moment(report.expires)),
        };
        let role = if seat.is_control_plane { "control plane" } else { "node" };
        let state = if unready.is_empty() { "ready".to_owned() } else { format!("not ready: {unready}") };
        [name.clone(), role.into(), seat.address.to_string(), report.release.clone(), keys.into(), expires, state]
    };
    let mut rows =
        vec![["MACHINE", "ROLE", "ADDRESS", "RELEASE", "KEYS", "CERTIFIED UNTIL", "STATE"].map(String::from)];
    rows.extend(join_all(charter.machines.iter().map(row)).await);
    let keys = charter.keys(&Seal::saved()?)?;
    let note = match (keys.stage(), keys.next_end()) {
        (Stage::Settled, None) => String::new(),
        (Stage::Settled, Some(end)) => format!("Former keys are believed until {}.", moment(end)),
        _ => "A rotation is under way. If it was cut short, `keelson cluster rotate` finishes it.".to_owned(),
    };
    Ok(format!("{}\n{note}", super::table(&rows)))
}

async fn rotate(client: &Client, overlap: Duration) -> Result<String> {
    let (seal, end) = (&Seal::saved()?, || system::now() + overlap.as_secs().cast_signed());
    let first = Charter::read(client).await?.keys(seal)?.stage();
    let steps = [
        (Stage::Settled, "Making every machine believe the new keys"),
        (Stage::Introduced, "Making them the ones that sign, and renewing all certificates"),
        (Stage::Switched, "Giving the former keys their end"),
    ];
    awaited("Checking that every machine has the present keys", all_follow(client)).await?;
    for (stage, title) in steps.into_iter().skip_while(|(stage, _)| *stage != first) {
        if stage == Stage::Switched {
            awaited("Encrypting Secrets anew", secrets::rewrite(client)).await?;
        }
        let advance = |charter: &mut Charter| {
            charter.change_keys(seal, |keys| keys.advance(stage, end())).and_then(|()| charter.retire_keys(seal))
        };
        let work = async {
            system::persist(PATIENCE, async || Charter::amend(client, advance).await).await?;
            all_follow(client).await
        };
        awaited(title, work).await?;
    }
    Ok(format!(
        "The new keys are in use. The former ones are believed until {}: by then, copy {ADMIN_KUBECONFIG} anew, and \
         renew users' certificates and long-lived tokens.",
        moment(end())
    ))
}

async fn all_follow(client: &Client) -> Result<()> {
    system::persist(PATIENCE, async || {
        let (charter, reports) = (Charter::read(client).await?, Report::all(client).await?);
        let lags = |name: &&String| reports.get(*name).is_none_or(|report| report.generation != charter.generation);
        let lagging = Vec::from_iter(charter.machines.keys().filter(lags).cloned()).join(", ");
        ensure!(
            lagging.is_empty(),
            "no word from {lagging}; see `journalctl -u keelson-keeper` there, or remove what is lost"
        );
        Ok(())
    })
    .await
}
