//! ID tokens of an OpenID Connect provider.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use keelson_api::authentication::UserInfo;
use keelson_pki::Pem;
use parking_lot::Mutex;
use serde_json::Value;

use super::jwt::{ALGORITHMS, Jwk, Jwt, texts};
use super::{LEEWAY_SECONDS, user};
use crate::outgoing::{Outgoing, Peer, Trust};

/// A key that the provider has withdrawn holds for this long.
const KEYS_LAST: Duration = Duration::from_mins(10);
/// A token that no key verifies makes us ask the provider, but not more often than this.
const ASK_EVERY: Duration = Duration::from_secs(2);
const TIME_LIMIT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

#[derive(Clone, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "OpenID Connect")]
pub struct OidcFlags {
    /// The provider whose ID tokens are believed
    #[arg(long, value_name = "URL", requires = "oidc_client_id", value_parser = https_url)]
    oidc_issuer_url: Option<String>,
    /// The audience that they must have
    #[arg(long, value_name = "ID", requires = "oidc_issuer_url")]
    oidc_client_id: Option<String>,
    /// The authority of the provider's certificate [default: the system's]
    #[arg(long, value_name = "FILE", requires = "oidc_issuer_url")]
    oidc_ca_file: Option<PathBuf>,
    /// The claim that names the user
    #[arg(long, value_name = "CLAIM", default_value = "sub")]
    oidc_username_claim: String,
    /// Put before each user's name; `-` is nothing [default: ISSUER#, and nothing for the claim `email`]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    oidc_username_prefix: Option<String>,
    /// The claim that lists the user's groups
    #[arg(long, value_name = "CLAIM")]
    oidc_groups_claim: Option<String>,
    /// Put before each group's name
    #[arg(long, value_name = "TEXT", default_value = "")]
    oidc_groups_prefix: String,
    /// A claim that must have this value
    #[arg(long, value_name = "CLAIM=VALUE", value_parser = pair)]
    oidc_required_claim: Vec<(String, String)>,
    /// The algorithms that a token may be signed with
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', default_value = "RS256", value_parser = ALGORITHMS)]
    oidc_signing_algs: Vec<String>,
}

fn https_url(text: &str) -> Result<String, &'static str> {
    let is_secure = text.parse::<http::Uri>().is_ok_and(|url| url.scheme_str() == Some("https"));
    is_secure.then(|| text.to_owned()).ok_or("it must be an https:// URL")
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(claim, value)| (claim.to_owned(), value.to_owned())).ok_or("write it as CLAIM=VALUE")
}

pub struct Provider {
    pub issuer: String,
    flags: OidcFlags,
    peer: Peer,
    keys: Mutex<Option<(Instant, Arc<[Jwk]>)>>,
    /// Held while the provider is asked.
    last_asked: tokio::sync::Mutex<Option<Instant>>,
}

impl Provider {
    /// The provider is first asked when a token comes, since it may run in this very cluster.
    pub fn new(flags: &OidcFlags) -> anyhow::Result<Option<Self>> {
        let Some(issuer) = flags.oidc_issuer_url.clone() else { return Ok(None) };
        let bundle = flags.oidc_ca_file.as_ref().map(|file| Pem::file(file).read()).transpose()?;
        let peer = Peer::at_url(bundle.map_or(Trust::System, Trust::Bundle));
        Ok(Some(Self { issuer, flags: flags.clone(), peer, keys: Mutex::default(), last_asked: Default::default() }))
    }

    pub async fn review(&self, outgoing: &Outgoing, token: &Jwt<'_>) -> Result<UserInfo, &'static str> {
        if !self.flags.oidc_signing_algs.contains(&token.algorithm) {
            return Err("the token's algorithm is not among --oidc-signing-algs");
        }
        let holder = self.holder(&token.claims, Timestamp::now().as_second())?;
        let verifies = |keys: &[Jwk]| keys.iter().any(|key| key.verifies(token));
        let known = || self.keys.lock().clone();
        if !known().is_some_and(|(since, keys)| since.elapsed() < KEYS_LAST && verifies(&keys)) {
            self.refresh(outgoing).await;
            // While the provider is away, the last keys stand.
            let (_, keys) = known().ok_or("the token's provider cannot be reached")?;
            return verifies(&keys).then_some(holder).ok_or("no key of the provider has signed the token");
        }
        Ok(holder)
    }

    async fn refresh(&self, outgoing: &Outgoing) {
        let mut last_asked = self.last_asked.lock().await;
        if last_asked.is_some_and(|last| last.elapsed() < ASK_EVERY) {
            return;
        }
        match tokio::time::timeout(TIME_LIMIT, self.fetch_keys(outgoing)).await.context("no answer").flatten() {
            Ok(keys) => *self.keys.lock() = Some((Instant::now(), keys.into())),
            Err(error) => tracing::warn!(issuer = self.issuer, "cannot get the provider's keys: {error:#}"),
        }
        *last_asked = Some(Instant::now());
    }

    async fn fetch_keys(&self, outgoing: &Outgoing) -> anyhow::Result<Vec<Jwk>> {
        let get = async |url: &str| -> anyhow::Result<Value> {
            let request = http::Request::get(https_url(url).map_err(anyhow::Error::msg)?).body(Default::default())?;
            Ok(serde_json::from_slice(&outgoing.fetch(&self.peer, request, MAX_DOCUMENT_BYTES).await?)?)
        };
        let about = get(&format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'))).await?;
        ensure!(about["issuer"] == *self.issuer, "it calls itself {}", about["issuer"]);
        let set = get(about["jwks_uri"].as_str().context("it names no jwks_uri")?).await?;
        Ok(serde_json::from_value(set["keys"].clone())?)
    }

    fn holder(&self, claims: &Value, now: i64) -> Result<UserInfo, &'static str> {
        let (flags, time) = (&self.flags, |name: &str| claims[name].as_f64().map(|seconds| seconds as i64));
        let require = |holds: bool, why| holds.then_some(()).ok_or(why);
        let is_current = time("exp").is_some_and(|end| now < end) && time("nbf") <= Some(now + LEEWAY_SECONDS);
        require(is_current, "the token has expired, or is not valid yet")?;
        let is_ours = flags.oidc_client_id.as_ref().is_some_and(|id| texts(&claims["aud"]).contains(id));
        require(is_ours, "the token is for another audience")?;
        let has_all = flags.oidc_required_claim.iter().all(|(claim, value)| claims[claim] == **value);
        require(has_all, "the token lacks a required claim")?;
        let is_email = flags.oidc_username_claim == "email";
        let is_doubted = is_email && claims.get("email_verified").is_some_and(|verified| verified != true);
        require(!is_doubted, "the token's email address is not verified")?;

        let name = claims[&flags.oidc_username_claim].as_str().filter(|name| !name.is_empty());
        let name = name.ok_or("the token names no user")?;
        let name = match flags.oidc_username_prefix.as_deref() {
            None | Some("") if !is_email => format!("{}#{name}", self.issuer),
            None | Some("-") => name.to_owned(),
            Some(prefix) => format!("{prefix}{name}"),
        };
        let groups = flags.oidc_groups_claim.iter().flat_map(|claim| texts(&claims[claim]));
        Ok(user(&name, groups.map(|group| format!("{}{group}", flags.oidc_groups_prefix)).collect()))
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::json;

    use super::*;

    #[derive(Parser)]
    struct Args {
        #[command(flatten)]
        oidc: OidcFlags,
    }

    #[test]
    fn claims_name_a_user_only_if_they_meet_the_flags() {
        for (flags, changes, expected) in [
            ("", json!({}), "https://id#7 system:authenticated"),
            (
                "--oidc-username-prefix - --oidc-groups-claim team --oidc-groups-prefix id:",
                json!({}),
                "7 id:ops system",
            ),
            ("--oidc-username-claim email", json!({}), "a@example.com system"),
            ("--oidc-username-claim email", json!({"email_verified": false}), "the token's email"),
            ("--oidc-required-claim team=dev", json!({}), "the token lacks"),
            ("", json!({"aud": ["other"]}), "the token is for another"),
            ("", json!({"exp": null}), "the token has expired"),
            ("", json!({"nbf": 500}), "the token has expired"),
            ("", json!({"sub": 7}), "the token names no user"),
        ] {
            let words = format!("test --oidc-issuer-url https://id --oidc-client-id k {flags}");
            let provider = Provider::new(&Args::parse_from(words.split_whitespace()).oidc).unwrap().unwrap();
            let mut claims = json!({"sub": "7", "aud": "k", "exp": 900, "email": "a@example.com", "team": "ops"});
            json_patch::merge(&mut claims, &changes);
            let found =
                provider.holder(&claims, 100).map(|user| format!("{} {}", user.username, user.groups.join(" ")));
            let found = found.unwrap_or_else(str::to_owned);
            assert!(found.starts_with(expected), "{flags} {changes}: {found}");
        }
    }
}
