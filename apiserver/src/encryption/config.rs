//! Upstream's EncryptionConfiguration. No error quotes the file, which holds keys.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use keelson_api::yaml;
use serde_json::Value;

use super::cipher::Cipher;

pub const SEALED: &str = "k8s:enc:";

#[derive(Default)]
pub struct Config {
    /// The SHA-256 of the file, in hex.
    pub digest: String,
    rules: Vec<Rule>,
}

struct Rule {
    /// As `PLURAL.GROUP`, where either may be `*`.
    resources: Vec<(String, String)>,
    /// The first is written with.
    keys: Vec<Key>,
}

pub enum Key {
    Identity,
    Secret { prefix: String, cipher: Cipher },
}

impl Key {
    pub fn has_written(&self, value: &[u8]) -> bool {
        match self {
            Self::Identity => !value.starts_with(SEALED.as_bytes()),
            Self::Secret { prefix, .. } => value.starts_with(prefix.as_bytes()),
        }
    }
}

impl Config {
    pub fn parse(text: &[u8]) -> Result<Self> {
        Self::judge(text).map_err(|error| anyhow::anyhow!(yaml::located(text, error)))
    }

    fn judge(text: &[u8]) -> Result<Self> {
        let whole = yaml::document(text).ok().context("it is not one YAML document")?;
        let is_one = whole["kind"] == "EncryptionConfiguration" && whole["apiVersion"] == "apiserver.config.k8s.io/v1";
        ensure!(is_one, "it is no EncryptionConfiguration of apiserver.config.k8s.io/v1");
        only(&whole, &["apiVersion", "kind", "resources"])?;
        let read = |(index, rule)| read_rule(rule).with_context(|| format!("resources[{index}]"));
        let rules = items(&whole, "resources")?.iter().enumerate().map(read).collect::<Result<_>>()?;
        Ok(Self { digest: keelson_pki::sha256(text), rules })
    }

    /// Those of the first rule that names the resource.
    pub fn keys_for(&self, group: &str, plural: &str) -> &[Key] {
        let names = |(one, of): &(String, String)| (one == "*" || one == plural) && (of == "*" || of == group);
        self.rules.iter().find(|rule| rule.resources.iter().any(names)).map_or(&[Key::Identity], |rule| &rule.keys)
    }
}

fn items<'a>(parent: &'a Value, field: &str) -> Result<&'a Vec<Value>> {
    let found = parent[field].as_array().filter(|items| !items.is_empty());
    found.with_context(|| format!("{field} must be a list, and not empty"))
}

fn only(object: &Value, known: &[&str]) -> Result<()> {
    let fits = object.as_object().is_some_and(|fields| fields.keys().all(|field| known.contains(&field.as_str())));
    ensure!(fits, "only the fields {} may be there", known.join(", "));
    Ok(())
}

fn read_rule(rule: &Value) -> Result<Rule> {
    only(rule, &["resources", "providers"])?;
    let resource = |name: &Value| {
        let name = name.as_str().filter(|name| *name != "*" && **name == name.to_lowercase());
        let name = name.context("write a resource as secrets, deployments.apps, *.apps, *. or *.*")?;
        let (plural, group) = name.split_once('.').unwrap_or((name, ""));
        Ok((plural.to_owned(), group.to_owned()))
    };
    let mut keys = Vec::new();
    for (index, provider) in items(rule, "providers")?.iter().enumerate() {
        keys.extend(read_provider(provider).with_context(|| format!("providers[{index}]"))?);
    }
    Ok(Rule { resources: items(rule, "resources")?.iter().map(resource).collect::<Result<_>>()?, keys })
}

fn read_provider(provider: &Value) -> Result<Vec<Key>> {
    let one = provider.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.iter().next());
    let (kind, settings) = match one.map(|(kind, settings)| (kind.as_str(), settings)) {
        Some(("identity", _)) => return Ok(vec![Key::Identity]),
        Some(found @ ("aesgcm" | "aescbc" | "secretbox", _)) => found,
        _ => bail!("it must be one of aesgcm, aescbc, secretbox and identity; kms is not supported"),
    };
    let read = |key: &Value| {
        only(key, &["name", "secret"])?;
        let name = key["name"].as_str().filter(|name| !name.is_empty()).context("a key needs a name")?;
        let secret = key["secret"].as_str().and_then(|secret| BASE64_STANDARD.decode(secret).ok());
        let cipher = secret.ok_or("must be in base64").and_then(|secret| Cipher::new(kind, &secret));
        let cipher = cipher.map_err(|why| anyhow::anyhow!("the secret of the key {name:?} {why}"))?;
        Ok(Key::Secret { prefix: format!("{SEALED}{kind}:v1:{name}:"), cipher })
    };
    only(settings, &["keys"]).and_then(|()| items(settings, "keys"))?.iter().map(read).collect()
}
