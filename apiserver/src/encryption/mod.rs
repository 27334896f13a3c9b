//! Encryption at rest: values are sealed on their way to the store, and opened on their way back.

mod cipher;
mod config;

use std::borrow::Cow;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use keelson_pki::{Pem, Reloading};
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::gauge::ConstGauge;

use self::config::{Config, Key, SEALED};

/// The file is looked at this often at most, and whenever a value names a key that is not known.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Encryption {
    file: Option<Reloading<Config>>,
    last: Mutex<(Instant, Arc<Config>)>,
}

/// Where a value is kept.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub group: &'a str,
    pub plural: &'a str,
    pub key: &'a str,
}

impl Default for Encryption {
    fn default() -> Self {
        Self::fixed(Arc::default())
    }
}

impl Encryption {
    pub fn load(path: &Path, reloads: bool) -> Result<Self> {
        let source = Pem::file(path);
        let file = Reloading::new(vec![source.clone()], move || {
            Config::parse(&source.read()?).map_err(|error| source.invalid(format_args!("{error:#}")))
        })?;
        let first = Self::fixed(file.current());
        Ok(Self { file: reloads.then_some(file), ..first })
    }

    fn fixed(config: Arc<Config>) -> Self {
        Self { file: None, last: Mutex::new((Instant::now(), config)) }
    }

    fn config(&self, oldest: Duration) -> Arc<Config> {
        let mut last = self.last.lock();
        if let Some(file) = self.file.as_ref().filter(|_| last.0.elapsed() >= oldest) {
            *last = (Instant::now(), file.current());
        }
        last.1.clone()
    }

    /// Tells which version of the file is in use. Empty without one.
    pub fn digest(&self) -> String {
        self.config(Duration::ZERO).digest.clone()
    }

    pub fn seal(&self, place: Place<'_>, plain: Bytes) -> Result<Bytes> {
        let config = self.config(LOOK_EVERY);
        let Key::Secret { prefix, cipher } = &config.keys_for(place.group, place.plural)[0] else { return Ok(plain) };
        Ok([prefix.as_bytes(), &cipher.seal(place.key, &plain).context("it cannot be encrypted")?].concat().into())
    }

    pub fn open<'a>(&self, place: Place<'_>, value: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let attempt = |oldest| {
            let config = self.config(oldest);
            let mut fitting = config.keys_for(place.group, place.plural).iter().filter(|key| key.has_written(value));
            fitting.find_map(|key| match key {
                Key::Identity => Some(Cow::Borrowed(value)),
                Key::Secret { prefix, cipher } => cipher.open(place.key, &value[prefix.len()..]).map(Cow::Owned),
            })
        };
        attempt(LOOK_EVERY).or_else(|| attempt(Duration::ZERO)).with_context(|| {
            match value.strip_prefix(SEALED.as_bytes()) {
                Some(rest) => {
                    let words: Vec<_> = rest.split(|byte| *byte == b':').take(3).map(String::from_utf8_lossy).collect();
                    format!("no key of --encryption-provider-config opens it; it names {:.80}", words.join(":"))
                }
                None => {
                    "it is not encrypted, and --encryption-provider-config has no identity provider for it".to_owned()
                }
            }
        })
    }

    /// Whether values of this resource can have been written in more than one way.
    pub fn has_choice(&self, place: Place<'_>) -> bool {
        self.config(LOOK_EVERY).keys_for(place.group, place.plural).len() > 1
    }

    /// Whether it was written as it would be now.
    pub fn is_current(&self, place: Place<'_>, value: &[u8]) -> bool {
        self.config(LOOK_EVERY).keys_for(place.group, place.plural)[0].has_written(value)
    }
}

/// Shows in the metrics which version of the file is in use, so that a rotation can wait for every server.
pub struct Report(pub Arc<Encryption>);

impl fmt::Debug for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.digest())
    }
}

impl Collector for Report {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (name, help) =
            ("apiserver_encryption_config_controller_last_config_info", "The file of keys that is in use");
        let (gauge, labels) = (ConstGauge::new(1), [("hash", format!("sha256:{}", self.0.digest()))]);
        gauge.encode(encoder.encode_descriptor(name, help, None, gauge.metric_type())?.encode_family(&labels)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: Place<'_> = Place { group: "", plural: "secrets", key: "/registry/secrets/a/b" };
    const KEY: &str = "c2VjcmV0IGlzIHNlY3VyZSwgSSB0aGluaywgeWVzISE=";

    fn file(resource: &str, providers: &str) -> String {
        let head = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n";
        let keys = |name| format!("{{keys: [{{name: {name}, secret: {KEY}}}]}}");
        let providers = providers.replace("OLD", &keys("old")).replace("NEW", &keys("new"));
        format!("{head}resources:\n- resources: ['{resource}']\n  providers: [{providers}]\n")
    }

    fn with(resource: &str, providers: &str) -> Encryption {
        Encryption::fixed(Config::parse(file(resource, providers).as_bytes()).unwrap().into())
    }

    #[test]
    fn a_value_opens_under_any_listed_key_and_is_written_under_the_first() {
        for cipher in ["aesgcm", "aescbc", "secretbox"] {
            let sealed = with("secrets", &format!("{cipher}: OLD")).seal(SECRET, "hunter2".into()).unwrap();
            assert!(sealed.starts_with(format!("k8s:enc:{cipher}:v1:old:").as_bytes()));
            assert!(!sealed.windows(7).any(|part| part == b"hunter2"));
            let rotated = with("*.", &format!("aesgcm: NEW, {cipher}: OLD"));
            assert_eq!(
                (&*rotated.open(SECRET, &sealed).unwrap(), rotated.is_current(SECRET, &sealed)),
                (&b"hunter2"[..], false)
            );
            assert!(rotated.open(SECRET, &sealed[..sealed.len() - 1]).is_err());
            let error = with("secrets", "aesgcm: NEW").open(SECRET, &sealed).unwrap_err();
            assert!(error.to_string().ends_with(&format!("it names {cipher}:v1:old")), "{error}");
        }
    }

    #[test]
    fn a_value_cannot_be_planted_or_moved() {
        let strict = with("*.*", "aesgcm: NEW");
        assert!(strict.open(SECRET, b"k8s\0").is_err());
        assert!(with("secrets", "aesgcm: NEW, identity: {}").open(SECRET, b"k8s\0").is_ok());
        assert!(with("*.apps", "aesgcm: NEW").open(SECRET, b"k8s\0").is_ok());
        let sealed = strict.seal(SECRET, "hunter2".into()).unwrap();
        assert!(strict.open(Place { key: "/registry/secrets/a/c", ..SECRET }, &sealed).is_err());
    }

    #[test]
    fn a_bad_file_is_refused_without_showing_a_key() {
        let good = file("secrets", "aesgcm: NEW");
        assert!(Config::parse(format!("\u{feff}# ours\n---\n{good}").replace('\n', "\r\n").as_bytes()).is_ok());
        for (from, to, cause) in [
            ("aesgcm", "kms", "kms is not supported"),
            ("ISE=", "", "must have 16 or 32 bytes"),
            ("ISE=", "!", "must be in base64"),
            ("secret:", "secrt:", "only the fields name, secret"),
            ("'secrets'", "'*'", "write a resource as"),
            ("}]}]", "}", "not one YAML document"),
            ("kind: Enc", "kind: ", "no EncryptionConfiguration"),
        ] {
            let error = format!("{:#}", Config::parse(good.replace(from, to).as_bytes()).err().unwrap());
            assert!(error.contains(cause) && !error.contains(&KEY[..8]), "{to}: {error}");
        }
    }
}
