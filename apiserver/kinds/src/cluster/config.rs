//! ConfigMaps and Secrets.

use jiff::Timestamp;
use keelson_api::core::{ConfigMap, Secret};
use keelson_api::{Bytes, names};
use serde_json::{Map, Value};
use x509_parser::pem::Pem;

use crate::strategy::or;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Strategy};

const MAX_DATA_BYTES: usize = 1 << 20;

pub(crate) struct ConfigMaps;

impl Strategy for ConfigMaps {
    type Object = ConfigMap;
    const INFO: Info = Info { short_names: &["cm"], ..Info::PLAIN };
    const COLUMNS: &'static [Column] = &[NAME, Column::text("Data", "The number of keys."), AGE];

    fn validate(map: &ConfigMap, at: At<'_>) {
        for key in map.data.keys() {
            at.field("data").key(key).follows(key, names::data_key);
            if map.binary_data.contains_key(key) {
                at.field("data").key(key).invalid(key, "duplicate of key present in binaryData");
            }
        }
        map.binary_data.keys().for_each(|key| at.field("binaryData").key(key).follows(key, names::data_key));
        let sizes = map.data.values().map(String::len).chain(map.binary_data.values().map(|value| value.0.len()));
        at.key("").at_most_bytes(sizes.sum(), MAX_DATA_BYTES);
    }

    fn validate_update(map: &ConfigMap, old: &ConfigMap, at: At<'_>) {
        let changes = [
            ("immutable", map.immutable != old.immutable),
            ("data", map.data != old.data),
            ("binaryData", map.binary_data != old.binary_data),
        ];
        refuse_if_frozen(old.immutable, &changes, at);
    }

    fn row(map: &ConfigMap, now: Timestamp) -> Vec<Value> {
        cells![map.metadata.name, map.data.len() + map.binary_data.len(), age(map.metadata.creation_timestamp, now)]
    }
}

pub(crate) struct Secrets;

impl Strategy for Secrets {
    type Object = Secret;
    const INFO: Info = Info { fields: &["type"], ..Info::PLAIN };
    const COLUMNS: &'static [Column] =
        &[NAME, Column::text("Type", "What the secret is for."), Column::text("Data", "The number of keys."), AGE];

    fn fill_defaults(secret: &mut Secret) {
        or(&mut secret.r#type, "Opaque");
        let text = std::mem::take(&mut secret.string_data);
        secret.data.extend(text.into_iter().map(|(key, value)| (key, Bytes(value.into_bytes()))));
    }

    fn validate(secret: &Secret, at: At<'_>) {
        let data = at.field("data");
        secret.data.keys().for_each(|key| data.key(key).follows(key, names::data_key));
        data.at_most_bytes(secret.data.values().map(|value| value.0.len()).sum(), MAX_DATA_BYTES);

        let require = |keys: &[&str]| {
            keys.iter().filter(|&&key| !secret.data.contains_key(key)).for_each(|key| data.key(key).required(""));
        };
        let require_json = |key| match secret.data.get(key).map(|value| serde_json::from_slice::<Map<_, _>>(&value.0)) {
            None => data.key(key).required(""),
            Some(Err(_)) => data.key(key).invalid("<secret contents redacted>", "must be a JSON object"),
            Some(Ok(_)) => {}
        };
        match secret.r#type.strip_prefix("kubernetes.io/") {
            Some("tls") => require(&["tls.crt", "tls.key"]),
            Some("ssh-auth") if secret.data.get("ssh-privatekey").is_none_or(|key| key.0.is_empty()) => {
                data.key("ssh-privatekey").required("")
            }
            Some("basic-auth") if !secret.data.contains_key("username") && !secret.data.contains_key("password") => {
                require(&["username", "password"]);
            }
            Some("dockercfg") => require_json(".dockercfg"),
            Some("dockerconfigjson") => require_json(".dockerconfigjson"),
            Some("service-account-token") => {
                let key = "kubernetes.io/service-account.name";
                let account = secret.metadata.annotations.get(key).map_or("", String::as_str);
                at.field("metadata.annotations").key(key).present(account);
            }
            _ => {}
        }
    }

    fn validate_update(secret: &Secret, old: &Secret, at: At<'_>) {
        at.field("type").immutable(&secret.r#type, &old.r#type);
        let changes = [("immutable", secret.immutable != old.immutable), ("data", secret.data != old.data)];
        refuse_if_frozen(old.immutable, &changes, at);
    }

    fn warnings(secret: &Secret, _old: Option<&Secret>) -> Vec<String> {
        let is_pem = |key: &&str| {
            secret.data.get(*key).is_some_and(|text| Pem::iter_from_buffer(&text.0).any(|block| block.is_ok()))
        };
        let unreadable =
            ["tls.crt", "tls.key"].into_iter().filter(|key| secret.r#type == "kubernetes.io/tls" && !is_pem(key));
        unreadable.map(|key| format!("data[{key}]: holds no PEM data")).collect()
    }

    fn fields(secret: &Secret) -> Vec<String> {
        vec![secret.r#type.clone()]
    }

    fn row(secret: &Secret, now: Timestamp) -> Vec<Value> {
        cells![secret.metadata.name, secret.r#type, secret.data.len(), age(secret.metadata.creation_timestamp, now)]
    }
}

fn refuse_if_frozen(immutable: Option<bool>, changes: &[(&str, bool)], at: At<'_>) {
    for (field, _) in changes.iter().filter(|(_, changed)| *changed && immutable == Some(true)) {
        at.field(field).forbidden("field is immutable when `immutable` is set");
    }
}
