//! `kubectl get componentstatuses`. The store is the only component that this server knows of.

use std::sync::Arc;

use axum::response::Response;
use http::StatusCode;
use jiff::Timestamp;
use keelson_api::Resource;
use keelson_api::core::{ComponentCondition, ComponentStatus};
use keelson_api::meta::{ListMeta, ObjectMeta};
use keelson_kinds::table::{Column, NAME};
use keelson_kinds::{Strategy, erase};
use serde_json::Value;

use crate::cache::{Entry, Shelf};
use crate::http::Call;
use crate::rest::{Presenter, Source};
use crate::status::{Result, Subject};

const STORE: &str = "etcd-0";

struct Components;

impl Strategy for Components {
    type Object = ComponentStatus;
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Status", "Whether it is healthy."),
        Column::text("Message", "What it answered."),
        Column::text("Error", "Why it did not."),
    ];

    fn row(ComponentStatus { metadata, conditions }: &ComponentStatus, _now: Timestamp) -> Vec<Value> {
        let ComponentCondition { status, message, error, .. } = conditions.first().cloned().unwrap_or_default();
        [metadata.name.as_str(), if status == "True" { "Healthy" } else { "Unhealthy" }, &message, &error]
            .map(Value::from)
            .into()
    }
}

pub async fn report(call: &Call) -> Result<Response> {
    call.warn("v1 ComponentStatus is deprecated in v1.19+".to_owned());
    let source = Source::from(&Shelf::new(ComponentStatus::TYPE.plural, erase::<Components>(), 0));
    let presenter = Presenter::negotiate(call, &source.clone().into())?;
    let [r#type, status, message, error] = match call.server.store.revision().await {
        Ok(_) => ["Healthy", "True", "ok", ""].map(str::to_owned),
        Err(error) => ["Healthy", "False", "", &error.to_string()].map(str::to_owned),
    };
    let conditions = vec![ComponentCondition { r#type, status, message, error }];
    let entry =
        Entry::new(&source.kind, &mut ComponentStatus { metadata: ObjectMeta::named("", STORE), conditions }, 0);
    match (call.access.verb.as_str(), call.access.name.as_str()) {
        ("list", _) => Ok(presenter.list(ListMeta::default(), &[Arc::new(entry)])),
        (_, STORE) => Ok(presenter.reply(StatusCode::OK, &entry)),
        (_, other) => Err(Subject::new(ComponentStatus::TYPE, other).not_found()),
    }
}
