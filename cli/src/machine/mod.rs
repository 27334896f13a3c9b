//! A machine of a cluster that `keelson init` has founded: its record, its files and its services.
//!
//! What machines share is the [`charter`], which is kept in the API. On each, a [`keeper`] follows it.
//!
//! Invariants:
//! - The machine's key is made here, and is never sent or copied.
//! - Each step is safe to repeat, so a command that was cut short is finished by running it again.
//! - Only a command restarts a program. The keeper changes files, which programs follow.

pub mod backup;
pub mod charter;
pub mod credentials;
pub mod invitation;
pub mod keeper;
pub mod keys;
pub mod members;
mod monitoring;
pub mod petition;
pub mod preflight;
pub mod report;
pub mod services;
pub mod settings;
pub mod units;

use std::fs::File;
use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use keelson_client::{Client, Config};
use keelson_pki::KeyPair;
use keelson_process::Connector;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::credentials::{KEEPER, MACHINE_KEY, NODE, STORE, pki};
use self::settings::Settings;
use self::units::Unit;
use crate::lab::programs::Role;
use crate::{remote, system};

pub const FOLDER: &str = "/etc/keelson";
pub const RECORD: &str = "/etc/keelson/machine.json";
pub const ADMIN_KUBECONFIG: &str = "/etc/keelson/admin.kubeconfig";
pub const STORE_DATA: &str = "/var/lib/keelson/store";
const API_SERVERS: &str = "/etc/keelson/api-servers";
const STORE_MEMBERS: &str = "/etc/keelson/store-members";
/// Of the record, and of the charter.
pub const FORMAT: u32 = 1;
/// For how long a command waits for the cluster.
pub const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Serialize, Deserialize)]
pub struct Machine {
    pub format: u32,
    pub name: String,
    pub address: Ipv4Addr,
    pub is_control_plane: bool,
    /// Until `init` has published the charter.
    pub is_founding: bool,
    /// The store's members when this one was added, as `--initial-cluster` takes them.
    pub first_peers: String,
    /// As they were last applied, so that a fault in the user's file stops nothing.
    pub settings: Settings,
}

impl Machine {
    pub fn find() -> Result<Option<Self>> {
        match std::fs::read(RECORD) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!("this needs root; run it with sudo"),
            text => parse_record(&text.context(RECORD)?).context(RECORD).map(Some),
        }
    }

    pub fn open() -> Result<Self> {
        Self::find()?.context("this machine is in no cluster; see `keelson init` and `keelson join`")
    }

    pub fn open_control_plane() -> Result<Self> {
        Some(Self::open()?)
            .filter(|it| it.is_control_plane)
            .context("this machine is a node; run this on a control plane")
    }

    pub fn save(&self) -> Result<()> {
        system::update(RECORD, serde_json::to_vec_pretty(self)?, 0o600)
    }

    fn user(&self) -> &'static str {
        if self.is_control_plane { KEEPER } else { NODE }
    }

    /// On a control plane, it may do anything.
    pub fn client(&self) -> Result<Client> {
        let config = Config::from_kubeconfig(pki(&format!("{}.kubeconfig", self.user())).as_ref())?;
        Ok(Client::following(API_SERVERS.as_ref(), config, "keelson")?)
    }

    /// For the port of a unit, on any machine.
    pub fn connector(&self, unit: Unit) -> Result<Connector> {
        let (authority, user) =
            if unit == Unit::Of(Role::Store) { ("store-ca.crt", STORE) } else { ("ca.crt", self.user()) };
        remote::connector(&pki(authority), Some(KeyPair::files(pki(&format!("{user}.crt")), MACHINE_KEY)))
    }

    pub async fn ask(&self, address: Ipv4Addr, unit: Unit, path: &str) -> Result<String> {
        let url = format!("https://{address}:{}{path}", unit.port().context("it has no port")?).parse()?;
        let answer =
            tokio::time::timeout(Duration::from_secs(5), async { remote::get(&self.connector(unit)?, url).await });
        answer.await.ok().context("no answer")?
    }
}

/// Refuses by name what a later release has written.
fn parse_record<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    let record: serde_json::Value = serde_json::from_slice(text).context("it is damaged")?;
    ensure!(record["format"] == FORMAT, "it has the format {}, which this release cannot read", record["format"]);
    serde_json::from_value(record).context("it is damaged")
}

/// Keeps others out of a folder until the file is dropped.
pub async fn lock(folder: &str) -> Result<File> {
    let file = File::open(folder).with_context(|| format!("cannot use {folder}"))?;
    let locked = system::persist(PATIENCE, async || Ok(file.try_lock()?)).await;
    locked.context("another keelson is changing this machine").map(|()| file)
}
