//! APIServices: one for each version that this server has, and the health of those that others serve.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use keelson_api::Time;
use keelson_api::apiregistration::{APIService, APIServiceCondition, APIServiceSpec};
use keelson_api::core::ConfigMap;
use keelson_pki::Pem;
use serde_json::json;

use crate::catalog::{self, CUSTOM_PRIORITY};
use crate::outgoing::{Remote, Unreachable};
use crate::rest::amend;
use crate::server::Server;
use crate::status::{Error, Result};

const MANAGED: &str = "kube-aggregator.kubernetes.io/automanaged";
const PROBE_LIMIT: Duration = Duration::from_secs(5);

pub async fn register(server: &Server) -> Result<()> {
    let edition = server.edition();
    let mut wanted = BTreeMap::new();
    let stands_in = |api| server.catalog.stand_ins.iter().any(|it| Arc::ptr_eq(it, api));
    for api in edition.apis.iter().filter(|api| api.remote.is_none() && !stands_in(api)) {
        let built_in = catalog::priority(api.name()).filter(|_| server.catalog.built_in(api.name()).is_some());
        let (group_priority_minimum, version_priority) = built_in.unwrap_or(CUSTOM_PRIORITY);
        let (group, version) = (api.group.clone(), api.version.clone());
        let mut service = APIService {
            spec: APIServiceSpec { group, version, group_priority_minimum, version_priority, ..Default::default() },
            ..Default::default()
        };
        service
            .metadata
            .labels
            .insert(MANAGED.to_owned(), if built_in.is_some() { "onstart" } else { "true" }.to_owned());
        wanted.insert(api.service_name(), service);
    }
    // The aggregator is not behind itself.
    wanted.remove("v1.apiregistration.k8s.io");
    for (name, service) in &wanted {
        amend(server, "", name, |held| held.or_else(|| Some(service.clone()))).await?;
    }
    for entry in server.cache.of::<APIService>().all("") {
        if entry.label(MANAGED) == Some("true") && !wanted.contains_key(&*entry.name) {
            // Its definition may be newer than the edition.
            let is_ours = |held: &APIService| held.metadata.labels.get(MANAGED).is_some_and(|mark| mark == "true");
            let is_spare = server.fresh_edition().await.apis.iter().all(|api| api.service_name() != *entry.name);
            amend(server, "", &entry.name, |held| held.filter(|held| !is_spare || !is_ours(held))).await?;
        }
    }
    Ok(())
}

pub async fn probe(server: &Server) -> Result<()> {
    let edition = server.edition();
    let remotes =
        edition.apis.iter().filter_map(|api| Some(probe_one(server, api.service_name(), api.remote.as_ref()?)));
    try_join_all(remotes).await.map(drop)
}

async fn probe_one(server: &Server, name: String, remote: &Remote) -> Result<()> {
    let found =
        tokio::time::timeout(PROBE_LIMIT, remote.discover(server)).await.unwrap_or_else(|late| Err(late.into()));
    let (status, reason, message) = match &found {
        Ok(_) => ("True", "Passed", "all checks passed".to_owned()),
        Err(error) => {
            let reason = error.downcast_ref::<Unreachable>().map_or("FailedDiscoveryCheck", |error| error.reason);
            ("False", reason, format!("failing or missing response: {error:#}"))
        }
    };
    // Servers that see it differently would otherwise wake one another without end.
    let was_up = std::mem::replace(&mut *remote.resources.lock(), found.ok()).is_some();
    let is_due = remote.is_report_due(was_up != (status == "True"));
    let note = |held: Option<APIService>| {
        let mut held = held?;
        let old = held.status.conditions.iter().find(|condition| condition.r#type == "Available");
        if is_due && old.is_none_or(|old| (&*old.status, &*old.reason) != (status, reason)) {
            let since =
                old.filter(|old| old.status == status).map_or(Some(Time::now()), |old| old.last_transition_time);
            let [r#type, status, reason, message] = ["Available", status, reason, &message].map(str::to_owned);
            held.status.conditions =
                vec![APIServiceCondition { r#type, status, last_transition_time: since, reason, message }];
        }
        Some(held)
    };
    amend(server, "", &name, note).await
}

/// Tells aggregated APIs whom to believe. What other servers have published stays, so that an authority can be replaced
/// one server at a time.
pub async fn publish_authentication(server: &Server) -> Result<()> {
    let read = |pem: &Pem| pem.read().map(|text| String::from_utf8_lossy(&text).into_owned()).map_err(Error::internal);
    let mut bundles = vec![("client-ca-file", read(&server.client_authority)?)];
    let mut lists = Vec::new();
    if let Some(file) = &server.front_proxy.requestheader_client_ca_file {
        bundles.push(("requestheader-client-ca-file", read(&Pem::file(file))?));
        lists = vec![
            (
                "requestheader-allowed-names",
                server.front_proxy.requestheader_allowed_names.iter().map(String::as_str).collect(),
            ),
            ("requestheader-extra-headers-prefix", vec!["X-Remote-Extra-"]),
            ("requestheader-group-headers", vec!["X-Remote-Group"]),
            ("requestheader-username-headers", vec!["X-Remote-User"]),
        ];
    }
    let complete = |held: Option<ConfigMap>| {
        let mut map = held.unwrap_or_default();
        for (key, bundle) in &bundles {
            let all = map.data.entry((*key).to_owned()).or_default();
            if !all.contains(bundle.trim()) {
                all.push_str(&format!("{}\n", bundle.trim()));
            }
        }
        for (key, ours) in &lists {
            let text = map.data.entry((*key).to_owned()).or_default();
            let mut all: Vec<String> = serde_json::from_str(text).unwrap_or_default();
            all.extend(ours.iter().map(|&name| name.to_owned()).filter(|name| !all.contains(name)).collect::<Vec<_>>());
            *text = json!(all).to_string();
        }
        Some(map)
    };
    amend(server, "kube-system", "extension-apiserver-authentication", complete).await
}
