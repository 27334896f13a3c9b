//! Finds the logins for an image in a pull secret.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keelson_proto_cri::AuthConfig;
use serde_json::Value;

/// Where an image without a registry in its name comes from.
const DEFAULT_REGISTRY: &str = "docker.io";

/// The most specific comes first.
pub fn for_image(secret: &BTreeMap<String, Vec<u8>>, image: &str) -> Result<Vec<AuthConfig>> {
    let (file, pointer) =
        if secret.contains_key(".dockercfg") { (".dockercfg", "") } else { (".dockerconfigjson", "/auths") };
    let bytes = secret.get(file).context("it has no key .dockerconfigjson")?;
    let config: Value = serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))?;
    let entries = config.pointer(pointer).and_then(Value::as_object).context("it lists no registries")?;
    let mut matching: Vec<_> = entries.iter().filter(|(pattern, _)| covers(pattern, image)).collect();
    matching.sort_by_key(|(pattern, _)| (pattern.contains('*'), std::cmp::Reverse(place(pattern).1.len())));
    matching.into_iter().map(|(_, entry)| login(entry)).collect()
}

fn login(entry: &Value) -> Result<AuthConfig> {
    let text = |key| entry[key].as_str().unwrap_or_default().to_owned();
    let (mut username, mut password) = (text("username"), text("password"));
    if !text("auth").is_empty() {
        let pair = STANDARD.decode(text("auth")).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let pair =
            pair.as_ref().and_then(|pair| pair.split_once(':')).context("auth is not USER:PASSWORD in base64")?;
        (username, password) = (pair.0.to_owned(), pair.1.to_owned());
    }
    Ok(AuthConfig { username, password, identity_token: text("identitytoken"), ..AuthConfig::default() })
}

/// The host and path of an entry's key, which may be a URL.
fn place(pattern: &str) -> (&str, &str) {
    let bare = pattern.split_once("://").map_or(pattern, |(_, rest)| rest);
    let (host, path) = bare.split_once('/').unwrap_or((bare, ""));
    let path = path.trim_matches('/');
    (canonical(host), if matches!(path, "v1" | "v2") { "" } else { path })
}

fn canonical(host: &str) -> &str {
    if host.strip_prefix("index.") == Some(DEFAULT_REGISTRY) { DEFAULT_REGISTRY } else { host }
}

fn covers(pattern: &str, image: &str) -> bool {
    let (host, path) = match image.split_once('/') {
        Some((first, rest)) if first.contains(['.', ':']) || first == "localhost" => (canonical(first), rest),
        _ => (DEFAULT_REGISTRY, image),
    };
    let (wanted_host, wanted_path) = place(pattern);
    let labels = |host| Vec::from_iter(str::split_inclusive(host, ['.', ':']));
    let (labels, wanted) = (labels(host), labels(wanted_host));
    let fits = |(label, wanted): (&&str, &&str)| match wanted.split_once('*') {
        Some((start, end)) => label.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => label == wanted,
    };
    let within = |rest: &str| wanted_path.is_empty() || rest.is_empty() || rest.starts_with(['/', ':', '@']);
    labels.len() == wanted.len()
        && labels.iter().zip(&wanted).all(fits)
        && path.strip_prefix(wanted_path).is_some_and(within)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        let legacy = format!("https://index.{DEFAULT_REGISTRY}/v1/");
        for (pattern, image, expected) in [
            ("registry.test", "registry.test/app:1", true),
            ("https://registry.test:5000/v2/", "registry.test:5000/app", true),
            ("registry.test", "registry.test:5000/app", false),
            ("registry.test", "registry.test.example/app", false),
            ("*.test", "registry.test/app", true),
            ("*.test", "a.registry.test/app", false),
            ("registry.test/team", "registry.test/team/app", true),
            ("registry.test/team", "registry.test/teammate/app", false),
            (&legacy, "team/app", true),
            (&legacy, "localhost/app", false),
        ] {
            assert_eq!(covers(pattern, image), expected, "{pattern} {image}");
        }
    }

    #[test]
    fn the_most_specific_login_comes_first() {
        let auths = json!({"auths": {
            "*.test": {"username": "wide"},
            "registry.test": {"auth": STANDARD.encode("near:pass:word")},
            "registry.test/team": {"username": "exact"},
        }});
        let secret = [(".dockerconfigjson".to_owned(), auths.to_string().into_bytes())].into();
        let logins = for_image(&secret, "registry.test/team/app").unwrap();
        assert_eq!(logins.iter().map(|login| login.username.as_str()).collect::<Vec<_>>(), ["exact", "near", "wide"]);
        assert_eq!(logins[1].password, "pass:word");
        assert!(for_image(&BTreeMap::new(), "app").is_err());
    }
}
