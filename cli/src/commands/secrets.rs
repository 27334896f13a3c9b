//! `keelson secrets`

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use keelson_api::Resource;
use keelson_api::core::Secret;
use keelson_client::{Client, Key, Patch, Query, ResultExt};
use serde_json::json;

use crate::commands::progress::{count, step};
use crate::lab::AnyChoice;
use crate::lab::inspect::Inspector;
use crate::lab::keyring::{self, Keyring};
use crate::lab::programs::Role;
use crate::system;

/// Upstream's API server looks at the file once a minute.
const RELOAD_LIMIT: Duration = Duration::from_secs(90);
const REWRITE_LIMIT: Duration = Duration::from_hours(1);
const AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: AnyChoice,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Encrypt every Secret with a new key, while the lab runs
    Rotate,
}

pub fn run(Args { lab, verb: Verb::Rotate }: Args) -> Result<()> {
    let lab = &lab.open()?;
    let inspector = Inspector::new(lab)?;
    let servers = || lab.layout.shape.programs_of(Role::ApiServer);
    for server in servers() {
        inspector
            .ask_if_ready(server)
            .with_context(|| format!("every API server must run, and {} does not", server.name()))?;
    }
    // Before the keys are read, or the key of a rotation that ends meanwhile would be written over.
    let _lock = lab.lock()?;
    let (mut keyring, new) = (lab.keyring()?, keyring::new_provider());
    let publish = |keyring: &Keyring| {
        let digest = lab.save_keyring(keyring)?;
        servers().try_for_each(|server| {
            system::retry(RELOAD_LIMIT, || {
                ensure!(
                    inspector.ask(server, "/metrics")?.contains(&digest),
                    "{} has not taken the keys; see its log",
                    server.name()
                );
                Ok(())
            })
        })
    };
    // No server may write with a key that another cannot read with yet.
    keyring.read_with(&new);
    step("Giving each API server the new key", || publish(&keyring))?;
    keyring.write_with(&new);
    step("Making it the one to write with", || publish(&keyring))?;
    let done = inspector
        .run_for(REWRITE_LIMIT, async { rewrite(&inspector.client(lab.layout.shape.control_hosts())?).await })
        .context("some Secrets are still under an older key")?;
    super::print(&format!("The new key protects {}. The older keys stay, for backups.\n", count(done, "Secret")))
}

/// A write that changes nothing still moves a Secret to the current key.
pub async fn rewrite(client: &Client) -> Result<usize> {
    let api = &client.metadata(Secret::TYPE.into());
    let keys: Vec<_> = api.list(&Query::all()).await?.items.iter().map(Key::of).collect();
    let touch = |key: Key| async move {
        api.patch(&key, &Patch::Merge(json!({}))).await.optional().map(drop).with_context(|| key.to_string())
    };
    stream::iter(keys.clone()).map(Ok).try_for_each_concurrent(AT_ONCE, touch).await.map(|()| keys.len())
}
