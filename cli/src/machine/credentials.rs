//! A machine's certificates, kubeconfigs and lists of servers, which all follow from the charter.

use std::fs::read_to_string;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use keelson_client::Client;
use keelson_pki::{Identity, Pem, Subject, sha256};
use rcgen::PublicKeyData;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::charter::{Charter, Seat};
use super::keys::{Keys, Seal};
use super::{ADMIN_KUBECONFIG, API_SERVERS, Machine, STORE_MEMBERS, monitoring, petition};
use crate::lab::credentials::embedding_kubeconfig;
use crate::lab::layout::{API_PORT, STORE_PORT};
use crate::subjects::{self, AGENT_CLIENT, FRONT_PROXY_CLIENT, GATEWAY_USER, GITOPS_USER, PROXY_USER, STORAGE_USER};
use crate::system;

pub const PKI: &str = "/etc/keelson/pki";
pub const MACHINE_KEY: &str = "/etc/keelson/pki/machine.key";
pub const ISSUE: &str = "/etc/keelson/pki/issue.json";
pub const SERVING: &str = "serving";
pub const NODE: &str = "node";
pub const KEEPER: &str = "keeper";
pub const STORE: &str = "store";
/// Clients ask for this name, which no node can get. So they may reach an API server by any address.
pub const API_NAME: &str = "kubernetes";

/// What is known of the certificates that the machine has.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Issue {
    /// A digest of all that they depend on.
    terms: String,
    pub renew_at: i64,
    pub expires: i64,
}

pub fn pki(file: &str) -> String {
    format!("{PKI}/{file}")
}

fn put(file: &str, content: impl AsRef<[u8]>) -> Result<()> {
    system::update(pki(file), content, 0o600)
}

/// When the machine's certificates end, in Unix time. They are all issued together.
pub fn expiry() -> Result<i64> {
    Ok(jiff::Timestamp::try_from(Identity::claimed_in(&Pem::file(pki("node.crt")))?.expires)?.as_second())
}

fn own_public_key() -> Result<Vec<u8>> {
    public_key_of(&read_to_string(MACHINE_KEY).context(MACHINE_KEY)?).context(MACHINE_KEY)
}

/// In DER, as a certificate holds it.
fn public_key_of(private_key: &str) -> Result<Vec<u8>> {
    Ok(rcgen::KeyPair::from_pem(private_key)?.subject_public_key_info())
}

/// Every machine's, in the order in which a petition is answered.
pub fn node_subjects(name: &str, address: Ipv4Addr) -> [(&'static str, Subject); 5] {
    let user = |user| (user, subjects::user(user));
    [
        (NODE, subjects::node(name)),
        (SERVING, Subject::server(name, [address])),
        user(PROXY_USER),
        user(GATEWAY_USER),
        user(STORAGE_USER),
    ]
}

impl Machine {
    /// A request for a certificate of the machine's key, in PEM.
    pub fn signing_request(&self) -> Result<String> {
        Ok(keelson_pki::signing_request(&Pem::file(MACHINE_KEY), &self.name)?)
    }

    pub fn seat(&self) -> Result<Seat> {
        let key = sha256(&own_public_key()?);
        Ok(Seat { address: self.address, key, is_control_plane: self.is_control_plane })
    }

    /// Brings the files in line with `seen`, or with the last charter. A node asks for certificates as `petitioner`, or
    /// else as itself.
    pub async fn follow(&self, seen: Option<Charter>, petitioner: Option<&Client>) -> Result<(Charter, Issue)> {
        let _lock = super::lock(PKI).await?;
        let last = Charter::saved()?;
        let charter = seen.unwrap_or(last.clone());
        ensure!(charter.id == last.id, "the charter is that of another cluster");
        ensure!(charter.generation >= last.generation, "the charter has older keys than this machine");
        let keys = self.is_control_plane.then(|| charter.keys(&Seal::saved()?)).transpose()?;
        charter.save()?;
        self.write_lists(&charter)?;
        put("ca.crt", keys.as_ref().map_or(charter.authorities.clone(), |keys| keys.bundle(|set| &set.cluster)))?;
        keys.iter().try_for_each(write_keys)?;

        let terms = sha256(json!([charter.signer, self.seat()?, self.settings.api_names]).to_string().as_bytes());
        let mut issue: Issue = system::read_json(ISSUE.as_ref()).ok().flatten().unwrap_or_default();
        if issue.terms != terms || issue.renew_at <= system::now() {
            match (&keys, petitioner) {
                (Some(keys), _) => self.issue_own(&charter, keys)?,
                (None, Some(client)) => self.obtain(client).await?,
                (None, None) => self.obtain(&self.client()?).await?,
            }
            let expires = expiry()?;
            issue = Issue { terms, renew_at: system::now().midpoint(expires), expires };
            system::update(ISSUE, serde_json::to_vec(&issue)?, 0o600)?;
        }
        if self.is_control_plane {
            self.write_admin_kubeconfig()?;
            monitoring::publish_credential()?;
        }
        Ok((charter, issue))
    }

    /// A control plane prefers its own servers.
    fn write_lists(&self, charter: &Charter) -> Result<()> {
        let mut addresses = Vec::from_iter(charter.control_planes().map(|(_, address)| address));
        let first = addresses.iter().position(|it| *it == self.address).unwrap_or(self.address.to_bits() as usize);
        let count = Some(addresses.len()).filter(|count| *count > 0).context("the charter names no control plane")?;
        addresses.rotate_left(first % count);
        let list = |port| String::from_iter(addresses.iter().map(|address| format!("https://{address}:{port}\n")));
        system::update(API_SERVERS, list(API_PORT), 0o644)?;
        if self.is_control_plane { system::update(STORE_MEMBERS, list(STORE_PORT), 0o644) } else { Ok(()) }
    }

    async fn obtain(&self, client: &Client) -> Result<()> {
        let (certificates, wanted) = (petition::make(self, client).await?, node_subjects(&self.name, self.address));
        ensure!(certificates.len() >= wanted.len(), "a control plane of an earlier release has answered; upgrade it");
        wanted.iter().zip(certificates).try_for_each(|((name, _), certificate)| save(name, &certificate))
    }

    /// A control plane needs no API server for this, so it comes back after any time.
    fn issue_own(&self, charter: &Charter, keys: &Keys) -> Result<()> {
        let (public_key, lifetime) = (own_public_key()?, charter.lifetime());
        let (cluster, set) = (keys.current.cluster.authority()?, &keys.current);
        let certify =
            |by: &keelson_pki::Authority, subject: Subject| by.certify(&subject.valid_for(lifetime), &public_key);
        let users = [
            (KEEPER, subjects::master(&format!("keelson-keeper:{}", self.name))),
            (AGENT_CLIENT, subjects::agent_client()),
            (GITOPS_USER, subjects::user(GITOPS_USER)),
        ];
        for (name, subject) in
            node_subjects(&self.name, self.address).into_iter().chain(users).chain(subjects::elected())
        {
            save(name, &certify(&cluster, subject)?)?;
        }
        let service = charter.service_range.hosts().next().context("the range of Services is empty")?;
        let hosts = [service, self.address].map(|it| it.to_string()).into_iter().chain(self.settings.api_names.clone());
        put("apiserver.crt", certify(&cluster, subjects::api_server(hosts))? + &keys.chain())?;
        put("store.crt", certify(&set.store.authority()?, Subject::peer(&self.name, [self.address]))?)?;
        put("front-proxy-client.crt", certify(&set.front_proxy.authority()?, Subject::client(FRONT_PROXY_CLIENT))?)?;

        // These are copied elsewhere, and so have keys of their own.
        let observer = Subject::client("monitoring").in_group("system:monitoring");
        for (file, subject) in [("admin.pem", subjects::master("admin")), ("monitoring.pem", observer)] {
            let issued = cluster.issue(&subject.valid_for(lifetime))?;
            put(file, issued.certificate + &issued.key)?;
        }
        Ok(())
    }

    fn write_admin_kubeconfig(&self) -> Result<()> {
        let both = read_to_string(pki("admin.pem"))?;
        let (certificate, key) = both.split_at(both.find("-----BEGIN PRIVATE").context("admin.pem has no key")?);
        let cluster = format!("server: https://{}:{API_PORT}\n    tls-server-name: {API_NAME}", self.address);
        let text = embedding_kubeconfig("keelson", &cluster, [&read_to_string(pki("ca.crt"))?, certificate, key]);
        system::update(ADMIN_KUBECONFIG, text, 0o600)
    }
}

impl Charter {
    pub fn lifetime(&self) -> std::time::Duration {
        std::time::Duration::from_secs(self.certificate_seconds.unsigned_abs())
    }
}

/// What is believed is written before what signs.
fn write_keys(keys: &Keys) -> Result<()> {
    put("store-ca.crt", keys.bundle(|set| &set.store))?;
    put("front-proxy-ca.crt", keys.bundle(|set| &set.front_proxy))?;
    let public = keys.believed().map(|set| Ok(rcgen::KeyPair::from_pem(&set.token)?.public_key_pem()));
    put("service-accounts.pub", public.collect::<Result<String>>()?)?;
    put("service-accounts.key", &keys.current.token)?;
    put("signer.pem", [&*keys.current.cluster.certificate, &keys.current.cluster.key].concat())?;
    put("encryption.yaml", &keys.keyring)
}

/// With a kubeconfig that names the files, so that programs follow them. The server comes from a flag.
fn save(name: &str, certificate: &str) -> Result<()> {
    let cluster = json!({"server": format!("https://{API_NAME}"), "tls-server-name": API_NAME, "certificate-authority": "ca.crt"});
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"client-certificate": format!("{name}.crt"), "client-key": MACHINE_KEY}}],
    });
    put(&format!("{name}.crt"), certificate)?;
    if name == SERVING { Ok(()) } else { put(&format!("{name}.kubeconfig"), format!("{kubeconfig:#}\n")) }
}

#[cfg(test)]
mod tests {
    use keelson_pki::SigningRequest;

    use super::*;

    #[test]
    fn a_machine_knows_its_key_by_the_digest_that_its_petition_shows() {
        let key = keelson_pki::generate_key().unwrap();
        let request = keelson_pki::signing_request(&Pem::text(&key), "a").unwrap();
        let shown = SigningRequest::from_pem(request.as_bytes()).unwrap().key_digest();
        assert_eq!(sha256(&public_key_of(&key).unwrap()), shown);
    }
}
