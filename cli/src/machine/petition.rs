//! How a node gets its certificates: one CertificateSigningRequest, which any control plane answers with all of them.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use keelson_api::certificates::{
    CertificateSigningRequest as Request, CertificateSigningRequestCondition as Condition,
};
use keelson_api::{Bytes, Message};
use keelson_client::{Client, Key};
use keelson_pki::{Pem, SigningRequest};
use serde_json::json;

use super::Machine;
use super::charter::{Charter, Objection, Seat};
use super::credentials::node_subjects;
use super::invitation::GUESTS;
use super::keys::Seal;
use crate::system;

pub const SIGNER: &str = "keelson.dev/machine";
const ADDRESS: &str = "keelson.dev/address";
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

fn refusal(request: &Request) -> Option<&Condition> {
    request.status.conditions.iter().find(|it| ["Denied", "Failed"].contains(&it.r#type.as_str()))
}

pub fn is_answered(request: &Request) -> bool {
    refusal(request).is_some() || !request.status.certificate.0.is_empty()
}

/// The certificates, in PEM.
pub async fn make(machine: &Machine, client: &Client) -> Result<Vec<String>> {
    let mut request = Request::from_value(&json!({
        "metadata": {"generateName": "machine-", "annotations": {ADDRESS: machine.address}},
        "spec": {"signerName": SIGNER, "usages": ["digital signature", "client auth", "server auth"]},
    }))?;
    request.spec.request = Bytes(machine.signing_request()?.into());
    let key = Key::of(&client.api().create(&request).await?);
    let answered =
        async || Some(client.api().get(&key).await?).filter(is_answered).context("no keelson-keeper answers");
    let answer = system::persist(ANSWER_LIMIT, answered).await.context("cannot get certificates")?;
    if let Some(Condition { message, .. }) = refusal(&answer) {
        bail!("{message}");
    }
    Ok(Pem::Data(answer.status.certificate.0).split()?)
}

pub async fn answer(client: &Client, mut request: Request) -> Result<()> {
    let condition = |kind: &str, message: String| {
        let [r#type, status, reason] = [kind, "True", "Charter"].map(str::to_owned);
        Condition { r#type, status, reason, message, ..Condition::default() }
    };
    match certify(client, &request).await {
        Ok(certificates) => {
            if request.status.conditions.is_empty() {
                request.status.conditions.push(condition("Approved", "It has this machine's key".to_owned()));
                request = client.api().update_subresource("approval", &request).await?;
            }
            request.status.certificate = Bytes(certificates.into());
        }
        Err(error) => request.status.conditions.push(condition("Failed", error.downcast::<Objection>()?.0)),
    }
    client.api().update_status(&request).await?;
    Ok(())
}

async fn certify(client: &Client, request: &Request) -> Result<String> {
    let asked = SigningRequest::from_pem(&request.spec.request.0).map_err(|error| Objection(error.to_string()))?;
    let address = request.metadata.annotation(ADDRESS).and_then(|text| text.parse().ok());
    let address = address.ok_or_else(|| Objection(format!("{ADDRESS} must be an IPv4 address")))?;
    let seat = Seat { address, key: asked.key_digest(), is_control_plane: false };
    let is_invited = request.spec.groups.iter().any(|group| group == GUESTS);
    let charter = Charter::amend(client, |charter| Ok(charter.admit(&asked.name, seat.clone(), is_invited)?)).await?;
    let authority = charter.keys(&Seal::saved()?)?.current.cluster.authority()?;
    let certify = |(_, subject): (_, keelson_pki::Subject)| {
        authority.certify(&subject.valid_for(charter.lifetime()), asked.public_key())
    };
    let certificates: Result<String, _> = node_subjects(&asked.name, address).into_iter().map(certify).collect();
    Ok(certificates.map_err(|error| Objection(error.to_string()))?)
}
