//! `keelson certificate`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use keelson_api::core::ConfigMap;
use keelson_api::credential::REVOKED_KEYS;
use keelson_api::meta::ObjectMeta;
use keelson_client::{Key, Patch};
use keelson_pki::{Identity, Pem};
use serde_json::json;

use crate::lab::AnyChoice;
use crate::lab::inspect::Inspector;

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
    inspector.run(async {
        let api = inspector.client(lab.layout.shape.control_hosts())?.api::<ConfigMap>();
        let empty = ConfigMap { metadata: ObjectMeta::named("kube-system", REVOKED_KEYS), ..ConfigMap::default() };
        match api.create(&empty).await {
            Err(error) if !error.is_already_exists() => return Err(error.into()),
            _ => {}
        }
        let note = format!("{}, valid until {}", holder.name, jiff::Timestamp::try_from(holder.expires)?);
        Ok(api.patch(&Key::of(&empty), &Patch::Merge(json!({"data": {&holder.key_digest: note}}))).await?)
    })?;
    super::print(&format!("Revoked the key of {:?}: {}\n", holder.name, holder.key_digest))
}
