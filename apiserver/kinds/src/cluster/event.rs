//! Events. They are stored in the core group's form, and served in that of `events.k8s.io` too.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use keelson_api::core::{Event, EventSeries};
use keelson_api::{MicroTime, Object, Time, events, names};
use serde_json::Value;

use crate::strategy::{erase, owned, typed};
use crate::table::{Column, NAME, age, cells};
use crate::{At, Fault, Info, Kind, Strategy, View};

pub(crate) struct Events;

impl Strategy for Events {
    type Object = Event;
    const INFO: Info = Info {
        short_names: &["ev"],
        fields: &[
            "involvedObject.kind",
            "involvedObject.namespace",
            "involvedObject.name",
            "involvedObject.uid",
            "involvedObject.apiVersion",
            "involvedObject.resourceVersion",
            "involvedObject.fieldPath",
            "reason",
            "reportingComponent",
            "source",
            "type",
        ],
        creates_on_update: true,
        lifetime: Some(Duration::from_secs(3600)),
        ..Info::PLAIN
    };
    const NAME_RULE: fn(&str) -> Result<(), String> = names::path_segment;
    const COLUMNS: &'static [Column] = &[
        Column::text("Last Seen", "The time since it last happened."),
        Column::text("Type", "Normal or Warning."),
        Column::text("Reason", "What happened, in a word."),
        Column::text("Object", "What it happened to."),
        Column::text("Subobject", "The part of the object, such as a container.").wide(),
        Column::text("Source", "Who reported it.").wide(),
        Column::text("Message", "What happened."),
        Column::text("First Seen", "The time since it first happened.").wide(),
        Column::text("Count", "How often it has happened.").wide(),
        NAME.wide(),
    ];

    fn views() -> Vec<Arc<dyn View>> {
        vec![Arc::new(NewerEvents)]
    }

    fn validate(event: &Event, at: At<'_>) {
        let (home, subject) = (&event.metadata.namespace, &event.involved_object.namespace);
        let is_newer = event.event_time.is_some();
        let belongs = match subject.as_str() {
            "" => home == "default" || (is_newer && home == "kube-system"),
            _ => is_newer || home == subject,
        };
        if !belongs {
            at.field("involvedObject.namespace").invalid(subject, "does not match event.namespace");
        }
        if is_newer {
            at.field("reportingComponent").present(&event.reporting_component);
            at.field("reportingComponent").follows(&event.reporting_component, names::qualified_name);
            for (field, text, most) in [
                ("reportingInstance", &event.reporting_instance, 128),
                ("action", &event.action, 128),
                ("reason", &event.reason, 128),
                ("message", &event.message, 1024),
            ] {
                if text.len() > most {
                    at.field(field).invalid("", &format!("can have at most {most} characters"));
                } else if field != "message" {
                    at.field(field).present(text);
                }
            }
        }
    }

    fn fields(event: &Event) -> Vec<String> {
        let about = &event.involved_object;
        let about = [
            &about.kind,
            &about.namespace,
            &about.name,
            &about.uid,
            &about.api_version,
            &about.resource_version,
            &about.field_path,
        ];
        let rest = [
            &event.reason,
            &event.reporting_component,
            either(&event.source.component, &event.reporting_component),
            &event.r#type,
        ];
        about.into_iter().chain(rest).cloned().collect()
    }

    fn row(event: &Event, now: Timestamp) -> Vec<Value> {
        let coarse = |time: Option<MicroTime>| time.map(|time| Time::from(time.timestamp()));
        let first = event.first_timestamp.or(coarse(event.event_time));
        let (last, count) = match &event.series {
            Some(series) => (coarse(series.last_observed_time), series.count),
            None => (event.last_timestamp.or(first), event.count.max(1)),
        };
        let joined = |head: &str, glue, tail: &str| {
            if tail.is_empty() { head.to_owned() } else { format!("{head}{glue}{tail}") }
        };
        let about = &event.involved_object;
        let component = either(&event.source.component, &event.reporting_component);
        cells![
            age(last, now),
            event.r#type,
            event.reason,
            joined(&about.kind.to_lowercase(), "/", &about.name),
            about.field_path,
            joined(component, ", ", either(&event.source.host, &event.reporting_instance)),
            event.message.trim(),
            age(first, now),
            count,
            event.metadata.name,
        ]
    }
}

fn either<'a>(first: &'a String, second: &'a String) -> &'a String {
    if first.is_empty() { second } else { first }
}

struct NewerEvents;

impl Strategy for NewerEvents {
    type Object = events::Event;
    const INFO: Info = Events::INFO;
}

impl View for NewerEvents {
    fn kind(&self) -> Arc<dyn Kind> {
        erase::<Self>()
    }

    fn subresource(&self) -> Option<&'static str> {
        None
    }

    fn show(&self, stored: &dyn Object) -> Box<dyn Object> {
        let event = typed::<Event>(stored).clone();
        let series = |old: Box<EventSeries>| events::EventSeries {
            count: old.count,
            last_observed_time: old.last_observed_time,
        };
        Box::new(events::Event {
            metadata: event.metadata,
            event_time: event.event_time,
            series: event.series.map(series).map(Box::new),
            reporting_controller: event.reporting_component,
            reporting_instance: event.reporting_instance,
            action: event.action,
            reason: event.reason,
            regarding: event.involved_object,
            related: event.related,
            note: event.message,
            r#type: event.r#type,
            deprecated_source: event.source,
            deprecated_first_timestamp: event.first_timestamp,
            deprecated_last_timestamp: event.last_timestamp,
            deprecated_count: event.count,
        })
    }

    fn absorb(&self, shown: Box<dyn Object>, _stored: Box<dyn Object>) -> Box<dyn Object> {
        let event = owned::<events::Event>(shown);
        let series = |new: Box<events::EventSeries>| EventSeries {
            count: new.count,
            last_observed_time: new.last_observed_time,
        };
        Box::new(Event {
            metadata: event.metadata,
            event_time: event.event_time,
            series: event.series.map(series).map(Box::new),
            reporting_component: event.reporting_controller,
            reporting_instance: event.reporting_instance,
            action: event.action,
            reason: event.reason,
            involved_object: event.regarding,
            related: event.related,
            message: event.note,
            r#type: event.r#type,
            source: event.deprecated_source,
            first_timestamp: event.deprecated_first_timestamp,
            last_timestamp: event.deprecated_last_timestamp,
            count: event.deprecated_count,
        })
    }

    /// The newer group is stricter: only the series of an event may change.
    fn validate(&self, object: &dyn Object, old: Option<&dyn Object>, at: At<'_>) {
        let (event, old) = (typed::<Event>(object), old.map(typed::<Event>));
        if let Some(series) = event.series.as_ref().filter(|_| old.is_none_or(|old| old.series != event.series)) {
            at.field("series.count").within(series.count, 2, i32::MAX.into());
            if series.last_observed_time.is_none() {
                at.field("series.lastObservedTime").required("");
            }
        }
        let blank = Event::default();
        macro_rules! unchanged {
            ($from:expr; $($name:literal $field:ident)*) => {{ $(at.field($name).immutable(&event.$field, &$from.$field);)* }};
        }
        unchanged!(old.unwrap_or(&blank); "source" source "firstTimestamp" first_timestamp "lastTimestamp" last_timestamp "count" count);
        if let Some(old) = old {
            return unchanged!(old; "involvedObject" involved_object "reason" reason "message" message "type" r#type "eventTime" event_time
                "action" action "related" related "reportingController" reporting_component "reportingInstance" reporting_instance);
        }
        at.field("metadata.name").follows_if_set(&event.metadata.name, names::dns_subdomain);
        if event.event_time.is_none() {
            at.field("eventTime").required("");
        }
        if !["Normal", "Warning"].contains(&event.r#type.as_str()) {
            at.field("type").invalid(&event.r#type, "must be Normal or Warning");
        }
    }

    fn rename(&self, fault: &mut Fault) {
        if fault.field == "reportingComponent" {
            "reportingController".clone_into(&mut fault.field);
        }
    }

    fn stored_field<'a>(&self, field: &'a str) -> &'a str {
        let Some(part) = field.strip_prefix("regarding.") else {
            return if field == "reportingController" { "reportingComponent" } else { field };
        };
        let stored = Events::INFO.fields.iter().find(|stored| stored.strip_prefix("involvedObject.") == Some(part));
        stored.copied().unwrap_or(field)
    }
}
