//! The GitSync kind. `definition.yaml` describes each field of its spec.

use std::fmt;

use anyhow::{Result, ensure};
use keelson_api::apiextensions::CustomResourceDefinition;
use keelson_api::{Message, Time, yaml};
use keelson_client::{ApiResource, Client, Key};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    pub repository: String,
    pub revision: String,
    pub path: String,
    pub service_account_name: String,
    pub secret_name: Option<String>,
    pub interval_seconds: u64,
    pub prune: bool,
    pub repair: bool,
    pub suspend: bool,
    pub values: Option<Value>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The last one that was applied whole, and the generation of the spec that it was applied under.
    pub commit: String,
    pub applied_generation: i64,
    pub applied: Vec<Reference>,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: String,
}

impl Reference {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub fn has_name_of(&self, other: &Self) -> bool {
        (&self.group, &self.kind, &self.namespace, &self.name)
            == (&other.group, &other.kind, &other.namespace, &other.name)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.kind, self.key())
    }
}

impl Status {
    /// Says whether that is news.
    pub fn set(&mut self, name: &str, holds: bool, reason: &str, message: &str) -> bool {
        let [r#type, status, reason, message] =
            [name, if holds { "True" } else { "False" }, reason, message].map(str::to_owned);
        let old = self.conditions.iter().position(|it| it.r#type == name).map(|at| self.conditions.remove(at));
        let since = old.as_ref().filter(|old| old.status == status).map(|old| old.last_transition_time.clone());
        let new = Condition {
            r#type,
            status,
            reason,
            message,
            last_transition_time: since.unwrap_or(Time::now().to_string()),
        };
        let is_news = old.as_ref() != Some(&new);
        self.conditions.push(new);
        self.conditions.sort_by(|one, other| other.r#type.cmp(&one.r#type));
        is_news
    }

    pub fn note_applied(&mut self, object: Reference) {
        match self.applied.iter_mut().find(|it| it.has_name_of(&object)) {
            Some(known) => *known = object,
            None => self.applied.push(object),
        }
    }
}

pub fn resource() -> ApiResource {
    let [group, version, kind, plural] = ["keelson.dev", "v1", "GitSync", "gitsyncs"].map(str::to_owned);
    ApiResource { group, version, kind, plural, namespaced: true }
}

pub async fn install(client: &Client) -> Result<()> {
    let wanted = CustomResourceDefinition::from_value(&yaml::document(include_bytes!("definition.yaml"))?)?;
    ensure!(client.define(&wanted).await?, "not established");
    Ok(())
}
