//! The resource. Its definition, with the schema, is derived from these types and their comments.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An image that runs on a schedule.
#[derive(Clone, Debug, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(group = "stable.example.com", version = "v1", kind = "CronTab", shortname = "ct", namespaced)]
#[kube(status = "CronTabStatus")]
#[kube(scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.active"))]
#[kube(printcolumn = r#"{"name": "Schedule", "type": "string", "jsonPath": ".spec.cronSpec"}"#)]
#[kube(printcolumn = r#"{"name": "Replicas", "type": "integer", "jsonPath": ".spec.replicas"}"#)]
#[kube(printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#)]
#[serde(rename_all = "camelCase")]
pub struct CronTabSpec {
    /// When it runs, as five fields: minute, hour, day of the month, month and day of the week.
    pub cron_spec: String,
    /// What runs.
    pub image: String,
    /// How many copies run each time.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 10))]
    pub replicas: i32,
}

fn one() -> i32 {
    1
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CronTabStatus {
    /// The generation of the spec that the rest speaks of.
    pub observed_generation: Option<i64>,
    /// `Scheduled`, or why the CronJob was refused.
    pub state: String,
    /// How many runs are under way.
    pub active: i32,
    pub last_schedule_time: Option<Time>,
}
