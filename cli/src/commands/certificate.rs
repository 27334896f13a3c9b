//! `keelson certificate`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use keelson_pki::{Identity, Pem};

use crate::lab::AnyChoice;
use crate::lab::inspect::Inspector;
use crate::machine::members::revoke;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: AnyChoice,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Refuse a client certificate from now on, and end what it has open
    Revoke {
        /// The certificate, in PEM
        file: PathBuf,
    },
}

pub fn run(Args { lab, verb: Verb::Revoke { file } }: Args) -> Result<()> {
    let (lab, holder) = (&lab.open()?, Identity::claimed_in(&Pem::file(file))?);
    let own = Identity::claimed_in(&Pem::file(lab.certificate("admin")))?;
    ensure!(
        holder.key_digest != own.key_digest,
        "that is the administrator's certificate, without which the lab cannot be run"
    );
    let inspector = Inspector::new(lab)?;
    let note = format!("{}, valid until {}", holder.name, jiff::Timestamp::try_from(holder.expires)?);
    inspector
        .run(async { revoke(&inspector.client(lab.layout.shape.control_hosts())?, &holder.key_digest, &note).await })?;
    super::print(&format!("Revoked the key of {:?}: {}\n", holder.name, holder.key_digest))
}
