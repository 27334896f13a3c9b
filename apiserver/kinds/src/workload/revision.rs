//! ControllerRevisions: the earlier templates of StatefulSets and DaemonSets.

use jiff::Timestamp;
use keelson_api::apps::ControllerRevision;
use serde_json::Value;

use crate::table::{AGE, Column, NAME, age, cells, or_none};
use crate::{At, Strategy};

pub(super) struct ControllerRevisions;

impl Strategy for ControllerRevisions {
    type Object = ControllerRevision;
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Controller", "The object whose state it holds."),
        Column::text("Revision", "Its place in that object's history."),
        AGE,
    ];

    fn validate(revision: &ControllerRevision, at: At<'_>) {
        match data(revision) {
            Value::Object(_) => {}
            Value::Null => at.field("data").required(""),
            other => at.field("data").invalid(other.to_string(), "must be a JSON object"),
        }
        at.field("revision").not_negative(revision.revision);
    }

    fn validate_change(revision: &ControllerRevision, old: &ControllerRevision, _: crate::Part, at: At<'_>) {
        at.field("revision").not_negative(revision.revision);
        if revision.data != old.data {
            at.field("data").immutable(data(revision).to_string(), data(old).to_string());
        }
    }

    fn row(ControllerRevision { metadata, revision, .. }: &ControllerRevision, now: Timestamp) -> Vec<Value> {
        let controller = metadata.controller().map(|owner| {
            let group = owner.api_version.split_once('/').map(|(group, _)| format!(".{group}")).unwrap_or_default();
            format!("{}{group}/{}", owner.kind.to_lowercase(), owner.name)
        });
        cells![metadata.name, or_none(&controller.unwrap_or_default()), revision, age(metadata.creation_timestamp, now)]
    }
}

fn data(revision: &ControllerRevision) -> Value {
    serde_json::from_slice(&revision.data.0).unwrap_or_default()
}
