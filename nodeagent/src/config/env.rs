//! A container's environment, and `$(NAME)` references to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use keelson_api::core::{Container, EnvVarSource, Pod, Service};

use super::fields::Downward;
use crate::sources::{Contents, Source};

pub type Env = BTreeMap<String, String>;

/// Later sources win: `links`, then `envFrom`, then `env`.
pub fn environment(container: &Container, downward: Downward<'_>, contents: &Contents, links: Env) -> Result<Env> {
    let mut env = links;
    for from in &container.env_from {
        let config_map = from.config_map_ref.as_ref().map(|it| (Source::config_map(&it.name), it.optional));
        let secret = from.secret_ref.as_ref().map(|it| (Source::secret(&it.name), it.optional));
        for (source, optional) in config_map.into_iter().chain(secret) {
            for (key, value) in contents.get(&source, optional)?.into_iter().flat_map(|data| &data.values) {
                env.insert(format!("{}{key}", from.prefix), text(value, key, &source)?);
            }
        }
    }
    for variable in &container.env {
        let value = match &variable.value_from {
            Some(from) => value_from(from, container, downward, contents)?,
            None => Some(expand(&variable.value, &env)),
        };
        env.extend(value.map(|value| (variable.name.clone(), value)));
    }
    Ok(env)
}

fn value_from(
    from: &EnvVarSource,
    container: &Container,
    downward: Downward<'_>,
    contents: &Contents,
) -> Result<Option<String>> {
    let (source, key, optional) = match from {
        EnvVarSource { field_ref: Some(it), .. } => return downward.field(&it.field_path).map(Some),
        EnvVarSource { resource_field_ref: Some(it), .. } => return downward.resource(it, &container.name).map(Some),
        EnvVarSource { config_map_key_ref: Some(it), .. } => (Source::config_map(&it.name), &it.key, it.optional),
        EnvVarSource { secret_key_ref: Some(it), .. } => (Source::secret(&it.name), &it.key, it.optional),
        _ => bail!("a variable's valueFrom names no source that this node supports"),
    };
    match contents.get(&source, optional)?.and_then(|data| data.values.get(key)) {
        Some(value) => text(value, key, &source).map(Some),
        None if optional == Some(true) => Ok(None),
        None => bail!("couldn't find key {key} in {source}"),
    }
}

fn text(value: &[u8], key: &str, source: &Source) -> Result<String> {
    let text = str::from_utf8(value).ok().filter(|text| !text.contains('\0'));
    text.map(str::to_owned)
        .with_context(|| format!("the key {key} of {source} is not text, so it cannot be a variable"))
}

/// Replaces `$(NAME)` where the name is defined, and `$$` by `$`. All else stays as it is.
pub fn expand(mut text: &str, env: &Env) -> String {
    let mut out = String::with_capacity(text.len());
    while let Some((before, after)) = text.split_once('$') {
        out.push_str(before);
        if let Some((name, rest)) = after.strip_prefix('(').and_then(|inside| inside.split_once(')')) {
            out.push_str(env.get(name).map_or(&text[before.len()..text.len() - rest.len()], String::as_str));
            text = rest;
        } else {
            out.push('$');
            text = after.strip_prefix('$').unwrap_or(after);
        }
    }
    out + text
}

/// The variables that lead to the API's Service and, unless the pod declines, to those of its namespace.
pub fn service_links(pod: &Pod, services: &[Arc<Service>]) -> Env {
    let is_api = |it: &&Arc<Service>| it.metadata.namespace == "default" && it.metadata.name == "kubernetes";
    let is_near = |it: &&Arc<Service>| {
        pod.spec.enable_service_links != Some(false) && it.metadata.namespace == pod.metadata.namespace
    };
    let shout = |name: &str| name.to_ascii_uppercase().replace('-', "_");
    let mut env = Env::new();
    for service in services.iter().filter(is_api).chain(services.iter().filter(is_near)) {
        let Ok(address) = service.spec.cluster_ip.parse::<std::net::IpAddr>() else { continue };
        let mut set =
            |suffix: &str, value: String| env.insert(shout(&format!("{}_{suffix}", service.metadata.name)), value);
        set("SERVICE_HOST", address.to_string());
        for (index, port) in service.spec.ports.iter().enumerate() {
            let (number, protocol) = (port.port, port.protocol.to_ascii_lowercase());
            let url = format!("{protocol}://{}", std::net::SocketAddr::new(address, number as u16));
            if index == 0 {
                set("SERVICE_PORT", number.to_string());
                set("PORT", url.clone());
            }
            if !port.name.is_empty() {
                set(&format!("SERVICE_PORT_{}", port.name), number.to_string());
            }
            let parts = [
                ("", url),
                ("_PROTO", protocol.clone()),
                ("_PORT", number.to_string()),
                ("_ADDR", address.to_string()),
            ];
            for (part, value) in parts {
                set(&format!("PORT_{number}_{protocol}{part}"), value);
            }
        }
    }
    env
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::object;

    #[test]
    fn expansion_leaves_what_it_does_not_know() {
        let env = [("A".to_owned(), "$(B)".to_owned()), ("B".to_owned(), "é".to_owned())].into();
        for (text, expected) in [
            ("$(A)-$(B)", "$(B)-é"),
            ("$$(B) $$$(B)", "$(B) $é"),
            ("é$(UNSET)é", "é$(UNSET)é"),
            ("$B $( $$ $", "$B $( $ $"),
            ("$()", "$()"),
        ] {
            assert_eq!(expand(text, &env), expected);
        }
    }

    fn resolve(container: Value) -> Result<String> {
        let contents = Contents::with([(Source::config_map("settings"), &[("COLOR", "red"), ("SIZE", "small")][..])]);
        let (pod, allocatable) = Default::default();
        let downward = Downward { pod: &pod, pod_addresses: &[], host_address: "", allocatable: &allocatable };
        let env = environment(&object(container), downward, &contents, Env::new())?;
        Ok(env.iter().map(|(name, value)| format!("{name}={value};")).collect())
    }

    #[test]
    fn variables_see_only_those_before_them() {
        let env = resolve(json!({
            "envFrom": [{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "absent", "optional": true}}],
            "env": [
                {"name": "SIZE", "value": "$(COLOR) $(Z)"},
                {"name": "MAYBE", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "no", "optional": true}}},
                {"name": "Z", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "SIZE"}}},
            ],
        }));
        assert_eq!(env.unwrap(), "COLOR=red;SIZE=red $(Z);Z=small;");
    }

    #[test]
    fn what_is_missing_is_named() {
        let error = |from| resolve(json!({"env": [{"name": "A", "valueFrom": from}]})).unwrap_err().to_string();
        assert_eq!(error(json!({"secretKeyRef": {"name": "login", "key": "k"}})), r#"secret "login" not found"#);
        let key = json!({"configMapKeyRef": {"name": "settings", "key": "k"}});
        assert_eq!(error(key), r#"couldn't find key k in configmap "settings""#);
    }

    #[test]
    fn links_lead_to_the_api_and_to_neighbours() {
        let service = |namespace, name, ip| {
            let spec = json!({"clusterIP": ip, "ports": [{"name": "http", "port": 80, "protocol": "TCP"}]});
            Arc::new(object(json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec})))
        };
        let services = [
            service("default", "kubernetes", "10.96.0.1"),
            service("ns", "back-end", "10.96.0.2"),
            service("ns", "headless", "None"),
            service("other", "far", "10.96.0.3"),
        ];
        let env = service_links(&object(json!({"metadata": {"namespace": "ns"}})), &services);
        assert_eq!(env["KUBERNETES_SERVICE_HOST"], "10.96.0.1");
        assert_eq!(env["BACK_END_SERVICE_PORT_HTTP"], "80");
        assert_eq!(env["BACK_END_PORT_80_TCP"], "tcp://10.96.0.2:80");
        assert_eq!(env.len(), 16);
    }
}
