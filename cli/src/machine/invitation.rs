//! Tokens with which machines join, and the first contact of one that has a token.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use keelson_api::core::Secret;
use keelson_api::credential::BOOTSTRAP_TOKEN;
use keelson_api::rbac::{ClusterRoleBinding, Role, RoleBinding};
use keelson_api::{Message, Resource};
use keelson_client::{Client, Config, Key};
use keelson_pki::{Identity, Pem, Protocol, certificate_text, unverified_client_config};
use keelson_process::Connector;
use rand::distr::{Alphanumeric, SampleString};
use serde_json::{Value, json};

use super::charter::{self, Charter};
use super::credentials::API_NAME;
use super::keys::Seal;

/// The group of those who hold such a token.
pub const GUESTS: &str = "system:bootstrappers:keelson";
const CONNECT_LIMIT: Duration = Duration::from_secs(10);

/// A bootstrap token. A control plane's has a third part, which opens the seal that is kept in the token's Secret.
#[derive(Clone)]
pub struct Token {
    id: String,
    secret: String,
    opener: Option<Seal>,
}

impl FromStr for Token {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = Vec::from_iter(text.trim().splitn(3, '.'));
        let opener = parts.get(2).map(|it| Seal::parse(it.as_bytes())).transpose();
        match (&parts[..], opener) {
            ([id, secret, ..], Ok(opener)) if (id.len(), secret.len()) == (6, 16) => {
                Ok(Self { id: id.to_string(), secret: secret.to_string(), opener })
            }
            _ => Err("copy the whole token that `keelson cluster token` prints".to_owned()),
        }
    }
}

async fn ensure<K: Resource>(client: &Client, object: Value) -> Result<()> {
    Ok(client.api().ensure(&K::from_value(&object)?).await?)
}

async fn let_read(client: &Client, metadata: Value, [resource, name]: [&str; 2], subjects: Value) -> Result<()> {
    let rule =
        json!({"apiGroups": [""], "resources": [resource], "resourceNames": [name], "verbs": ["get", "list", "watch"]});
    ensure::<Role>(client, json!({"metadata": metadata, "rules": [rule]})).await?;
    let role = json!({"kind": "Role", "name": metadata["name"]});
    ensure::<RoleBinding>(client, json!({"metadata": metadata, "roleRef": role, "subjects": subjects})).await
}

/// Lets machines and guests read the charter, and guests ask for certificates.
pub async fn grant_rights(client: &Client) -> Result<()> {
    let [guests, nodes] = [GUESTS, "system:nodes"].map(|name| json!({"kind": "Group", "name": name}));
    let metadata = json!({"namespace": "kube-system", "name": "keelson:machines"});
    let_read(client, metadata, ["configmaps", charter::NAME], json!([guests, nodes])).await?;
    let role = json!({"kind": "ClusterRole", "name": "system:node-bootstrapper"});
    ensure::<ClusterRoleBinding>(
        client,
        json!({"metadata": {"name": "keelson:guests"}, "roleRef": role, "subjects": [guests]}),
    )
    .await
}

impl Token {
    /// Returns it as the user gives it to `keelson join`.
    pub async fn create(client: &Client, lifetime: Duration, is_for_control_plane: bool) -> Result<String> {
        let [id, secret] = [6, 16].map(|length| Alphanumeric.sample_string(&mut rand::rng(), length).to_lowercase());
        let (name, opener) = (format!("bootstrap-token-{id}"), is_for_control_plane.then(Seal::generate));
        let seal = opener.as_ref().map(|opener| opener.close(Seal::saved()?.text().into())).transpose()?;
        let data = json!({
            "token-id": id, "token-secret": secret, "expiration": format!("{:.0}", jiff::Timestamp::now().checked_add(lifetime)?),
            "usage-bootstrap-authentication": "true", "auth-extra-groups": GUESTS, "seal": seal.unwrap_or_default(),
        });
        let stated = json!({"metadata": {"namespace": "kube-system", "name": name}, "type": BOOTSTRAP_TOKEN, "stringData": data});
        grant_rights(client).await?;
        let uid = client.api().create(&Secret::from_value(&stated)?).await?.metadata.uid;
        let Some(opener) = opener else { return Ok(format!("{id}.{secret}")) };
        let owner = json!({"apiVersion": "v1", "kind": "Secret", "name": name, "uid": uid});
        let metadata =
            json!({"namespace": "kube-system", "name": format!("keelson:{name}"), "ownerReferences": [owner]});
        let_read(
            client,
            metadata,
            ["secrets", &name],
            json!([{"kind": "User", "name": format!("system:bootstrap:{id}")}]),
        )
        .await?;
        Ok(format!("{id}.{secret}.{}", opener.text()))
    }

    pub fn is_for_control_plane(&self) -> bool {
        self.opener.is_some()
    }

    /// The token is shown only to a server that the authority with this digest has certified.
    pub async fn present(&self, url: &str, digest: &str) -> Result<(Client, Charter)> {
        let connector = Connector::new(unverified_client_config(None, Protocol::Http2)?);
        let connected = tokio::time::timeout(CONNECT_LIMIT, connector.connect(&url.parse()?)).await;
        let stream = connected.map_err(Into::into).flatten().with_context(|| format!("cannot reach {url}"))?;
        let mut shown = stream
            .inner()
            .get_ref()
            .1
            .peer_certificates()
            .into_iter()
            .flatten()
            .map(|der| Pem::text(&certificate_text(der)));
        let Some(authority) = shown.find(|pem| Identity::claimed_in(pem).is_ok_and(|it| it.key_digest == digest))
        else {
            bail!("{url} has another authority than the one of that hash; the token was not sent");
        };
        let (servers, server_name) = (vec![url.parse().map_err(anyhow::Error::msg)?], Some(API_NAME.to_owned()));
        let token = Some(keelson_client::Token::Text(format!("{}.{}", self.id, self.secret)));
        let client = Client::new(Config { servers, authority, server_name, identity: None, token }, "keelson")?;
        match client.api().get(&charter::key()).await {
            Err(error) if error.code() == Some(401) => {
                Err(anyhow!("the token is wrong, or has expired; `keelson cluster token` makes another"))
            }
            found => Ok((client, Charter::held_in(&found?)?)),
        }
    }

    pub async fn fetch_seal(&self, client: &Client) -> Result<Seal> {
        let opener = self.opener.as_ref().context("this is a node's token")?;
        let held: Secret = client.api().get(&Key::new("kube-system", &format!("bootstrap-token-{}", self.id))).await?;
        Seal::parse(&opener.open(held.text("seal")).ok().context("the last part of the token is wrong")?)
    }
}
