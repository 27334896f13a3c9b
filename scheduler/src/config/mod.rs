//! Upstream's `KubeSchedulerConfiguration` file.

mod profile;

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keelson_api::{Message, json, yaml};
use keelson_client::Backoff;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::profile::StatedProfile;
use crate::Profile;
use crate::engine::BACKOFF;

const API_VERSION: &str = "kubescheduler.config.k8s.io/v1";
const KIND: &str = "KubeSchedulerConfiguration";
/// Fields that tune what this scheduler does in another way.
const WITHOUT_EFFECT: [&str; 10] = [
    "parallelism",
    "enableProfiling",
    "enableContentionProfiling",
    "delayCacheUntilActive",
    "clientConnection.qps",
    "clientConnection.burst",
    "clientConnection.contentType",
    "clientConnection.acceptContentTypes",
    "leaderElection.renewDeadline",
    "leaderElection.retryPeriod",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Configuration {
    pub(crate) client_connection: ClientConnection,
    pub(crate) leader_election: LeaderElection,
    percentage_of_nodes_to_score: Option<usize>,
    pod_initial_backoff_seconds: Option<u32>,
    pod_max_backoff_seconds: Option<u32>,
    profiles: Vec<StatedProfile>,
    extenders: Vec<Value>,
    /// What the file asks for in vain, for the log.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ClientConnection {
    pub kubeconfig: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct LeaderElection {
    pub leader_elect: Option<bool>,
    pub lease_duration: Option<String>,
    resource_lock: Option<String>,
    pub resource_name: Option<String>,
    pub resource_namespace: Option<String>,
}

impl Configuration {
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(&text)
            .map_err(|error| anyhow::anyhow!(yaml::located(&text, error)))
            .with_context(|| path.display().to_string())
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        let mut whole = yaml::document(text)?;
        ensure!(whole["apiVersion"] == API_VERSION && whole["kind"] == KIND, "it is no {KIND} of {API_VERSION}");
        let idle = WITHOUT_EFFECT.into_iter().filter(|path| take(&mut whole, path).is_some());
        let warnings = idle.map(|path| format!("{path} has no effect on this scheduler")).collect();
        let parsed = Self { warnings, ..settings(whole)? };
        ensure!(parsed.extenders.is_empty(), "extenders are not supported: write a plugin instead");
        ensure!(
            parsed.leader_election.resource_lock.as_deref().is_none_or(|it| it == "leases"),
            "resourceLock must be leases"
        );
        let Backoff { first, longest } = parsed.backoff();
        ensure!(
            !first.is_zero() && first <= longest,
            "podInitialBackoffSeconds must be above 0, and no more than podMaxBackoffSeconds"
        );
        Ok(parsed)
    }

    pub fn backoff(&self) -> Backoff {
        let or = |seconds: Option<u32>, default| seconds.map_or(default, |seconds| Duration::from_secs(seconds.into()));
        Backoff {
            first: or(self.pod_initial_backoff_seconds, BACKOFF.first),
            longest: or(self.pod_max_backoff_seconds, BACKOFF.longest),
        }
    }

    pub(crate) fn first_name(&self) -> Option<&str> {
        self.profiles.first()?.scheduler_name.as_deref()
    }

    /// Each profile of the file is `base` with its changes. A file with none gives `base`.
    pub fn profiles(&mut self, base: &Profile) -> Result<Vec<Profile>> {
        if self.profiles.is_empty() {
            self.profiles.push(StatedProfile::default());
        }
        let (mut names, mut profiles) = (HashSet::new(), Vec::new());
        for (index, stated) in self.profiles.iter().enumerate() {
            let profile = stated.apply(base, self.percentage_of_nodes_to_score, &mut self.warnings);
            let profile = profile.with_context(|| format!("profiles[{index}]"))?;
            ensure!(names.insert(profile.name.clone()), "two profiles have the schedulerName {}", profile.name);
            profiles.push(profile);
        }
        Ok(profiles)
    }
}

/// Reads a plugin's `args`. An error names the field.
pub fn settings<T: DeserializeOwned>(mut args: Value) -> Result<T> {
    // The type says what they would.
    ["apiVersion", "kind"].into_iter().for_each(|field| _ = take(&mut args, field));
    drop_nulls(&mut args);
    Ok(serde_path_to_error::deserialize(if args.is_null() { serde_json::json!({}) } else { args })?)
}

/// Reads one of the API's types, and refuses fields that it does not have.
pub(crate) fn message<M: Message>(value: &Value) -> Result<M> {
    let mut message = M::default();
    let faults = if value.is_null() { Vec::new() } else { json::decode_value(value, &mut message)?.faults };
    ensure!(faults.is_empty(), "{}", faults.join(", "));
    Ok(message)
}

/// A key with nothing after it, as when its entries are commented out, states nothing.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn take(value: &mut Value, path: &str) -> Option<Value> {
    match path.split_once('.') {
        Some((first, rest)) => take(value.get_mut(first)?, rest),
        None => value.as_object_mut()?.remove(path),
    }
}
